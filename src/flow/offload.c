/* Checksums and the RSS hash. */
#include "flow/offload.h"

#include <infiniband/verbs.h>
#include <string.h>

enum {
	IPV4_CHECKSUM = 10,
	TCP_CHECKSUM = 16,
	UDP_CHECKSUM = 6,
	ALL_ONES = 0xffff,
};

static uint32_t add(uint32_t sum, const uint8_t *bytes, size_t length)
{
	for (size_t i = 0; i + 1 < length; i += 2)
		sum += (uint32_t)bytes[i] << 8 | bytes[i + 1];
	if (length & 1)
		sum += (uint32_t)bytes[length - 1] << 8;
	while (sum > ALL_ONES)
		sum = (sum & ALL_ONES) + (sum >> 16);
	return sum;
}

static uint32_t network_sum(const uint8_t *frame, const struct sv_headers *headers)
{
	return add(0, frame + headers->network, headers->transport - headers->network);
}

static uint32_t transport_sum(const uint8_t *frame, const struct sv_headers *headers)
{
	const struct sv_flow_key *key = &headers->key;
	uint32_t length = headers->end - headers->transport, sum = key->protocol + length;

	sum = add(sum, key->src_ip, sizeof(key->src_ip));
	sum = add(sum, key->dst_ip, sizeof(key->dst_ip));
	return add(sum, frame + headers->transport, length);
}

static void store(uint8_t *field, uint32_t checksum)
{
	field[0] = (uint8_t)(checksum >> 8);
	field[1] = (uint8_t)checksum;
}

void sv_checksums_fill(uint8_t *frame, const struct sv_headers *headers)
{
	uint32_t layers = headers->key.layers;

	if (layers & SV_LAYER_IPV4) {
		store(frame + headers->network + IPV4_CHECKSUM, 0);
		store(frame + headers->network + IPV4_CHECKSUM, ~network_sum(frame, headers));
	}
	if (!(layers & (SV_LAYER_TCP | SV_LAYER_UDP)))
		return;
	uint8_t *field = frame + headers->transport + (layers & SV_LAYER_TCP ? TCP_CHECKSUM : UDP_CHECKSUM);

	store(field, 0);
	uint32_t sum = transport_sum(frame, headers);

	/* To UDP, 0 means that there is no checksum. */
	store(field, sum == ALL_ONES && (layers & SV_LAYER_UDP) ? ALL_ONES : ~sum);
}

bool sv_checksums_are_ok(const uint8_t *frame, const struct sv_headers *headers)
{
	const uint8_t *transport = frame + headers->transport;
	uint32_t layers = headers->key.layers;

	if (!(layers & SV_LAYER_IPV4) || !(layers & (SV_LAYER_TCP | SV_LAYER_UDP)) ||
	    network_sum(frame, headers) != ALL_ONES)
		return false;
	return ((layers & SV_LAYER_UDP) && !transport[UDP_CHECKSUM] && !transport[UDP_CHECKSUM + 1]) ||
	       transport_sum(frame, headers) == ALL_ONES;
}

/* Each set bit of the input adds the 32 bits of the secret that start at its place. */
static uint32_t toeplitz(const uint8_t *secret, const uint8_t *input, size_t length)
{
	uint64_t window = (uint64_t)secret[0] << 24 | secret[1] << 16 | secret[2] << 8 | secret[3];
	uint32_t hash = 0;

	for (size_t i = 0; i < length; i++) {
		window = window << 8 | secret[i + 4];
		for (unsigned bit = 0; bit < 8; bit++)
			if (input[i] & (0x80 >> bit))
				hash ^= (uint32_t)(window >> (8 - bit));
	}
	return hash;
}

uint32_t sv_rss_hash(const uint8_t secret[SV_RSS_KEY_BYTES], uint64_t fields, const struct sv_flow_key *key)
{
	const struct {
		uint32_t field, layer;
		const void *bytes;
		size_t length;
	} parts[] = {
		{ IBV_RX_HASH_SRC_IPV4, SV_LAYER_IPV4, key->src_ip, 4 },
		{ IBV_RX_HASH_DST_IPV4, SV_LAYER_IPV4, key->dst_ip, 4 },
		{ IBV_RX_HASH_SRC_IPV6, SV_LAYER_IPV6, key->src_ip, 16 },
		{ IBV_RX_HASH_DST_IPV6, SV_LAYER_IPV6, key->dst_ip, 16 },
		{ IBV_RX_HASH_SRC_PORT_TCP, SV_LAYER_TCP, &key->src_port, 2 },
		{ IBV_RX_HASH_DST_PORT_TCP, SV_LAYER_TCP, &key->dst_port, 2 },
		{ IBV_RX_HASH_SRC_PORT_UDP, SV_LAYER_UDP, &key->src_port, 2 },
		{ IBV_RX_HASH_DST_PORT_UDP, SV_LAYER_UDP, &key->dst_port, 2 },
	};
	uint8_t input[SV_RSS_KEY_BYTES - sizeof(uint32_t)];
	size_t length = 0;

	for (size_t i = 0; i < SV_COUNT(parts); i++) {
		if ((fields & parts[i].field) && (key->layers & parts[i].layer)) {
			memcpy(input + length, parts[i].bytes, parts[i].length);
			length += parts[i].length;
		}
	}
	return toeplitz(secret, input, length);
}
