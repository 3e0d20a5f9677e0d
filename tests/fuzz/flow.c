/* Frames and flow specs. The first byte is the frame's length; a struct ibv_flow_attr and its specs follow the frame.
 */
#include "flow/offload.h"
#include "flow/rule.h"
#include "fuzz.h"

#include <string.h>

/* Filling in the checksums makes them right, and changes nothing that a rule sees. */
static void check_frame(uint8_t *frame, uint32_t length, struct sv_headers *headers)
{
	static const uint8_t secret[SV_RSS_KEY_BYTES] = { 1 };
	struct sv_headers after;

	sv_headers_parse(frame, length, headers);
	uint32_t layers = headers->key.layers;

	fuzz_check(headers->network <= length && headers->transport <= headers->end && headers->end <= length);
	sv_checksums_fill(frame, headers);
	sv_headers_parse(frame, length, &after);
	fuzz_check(!memcmp(headers, &after, sizeof(after)));
	fuzz_check(sv_checksums_are_ok(frame, headers) ==
		   ((layers & SV_LAYER_IPV4) && (layers & (SV_LAYER_TCP | SV_LAYER_UDP))));
	fuzz_check((layers & (SV_LAYER_IPV4 | SV_LAYER_IPV6)) || !sv_rss_hash(secret, SV_RSS_FIELDS, &headers->key));
}

/* A rule that is accepted takes its own value, and takes a frame only if they agree under its mask. */
static void check_rule(const struct ibv_flow_attr *attr, const struct sv_flow_key *key)
{
	struct sv_flow_actions actions;
	const struct sv_flow_rule *taken;
	struct sv_flow_rule rule;
	struct sv_why why = { 0 };
	bool agrees = true;

	if (sv_flow_rule_read(attr, &rule, &actions, &why)) {
		fuzz_check(why.text[0]);
		return;
	}
	struct sv_flow_query query = { .key = &rule.value, .sender = 1, .egress = rule.egress };

	fuzz_check(sv_flow_steer(&rule, 1, &query, &taken) == 1);
	for (size_t i = 0; i < sizeof(*key); i++)
		agrees &= (((uint8_t *)key)[i] & ((uint8_t *)&rule.mask)[i]) == ((uint8_t *)&rule.value)[i];
	query.key = key;
	fuzz_check(sv_flow_steer(&rule, 1, &query, &taken) == agrees);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct ibv_flow_attr specs[64] = { 0 }; /* room for more than the longest list that is accepted */
	struct sv_headers headers;
	uint32_t length = size ? data[0] : 0;
	uint8_t *frame;

	if (length < SV_ETHERNET_HEADER || length >= size || !(frame = malloc(length)))
		return 0;
	check_frame(memcpy(frame, data + 1, length), length, &headers);
	free(frame);
	memcpy(specs, data + 1 + length, sv_min(size - 1 - length, sizeof(specs)));
	check_rule(specs, &headers.key);
	return 0;
}
