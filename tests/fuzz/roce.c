/* Any UDP payload: the decoder stays inside it, and what it accepts encodes to a packet that decodes alike. */
#include "packet/roce.h"

#include "fuzz.h"

static void round_trip(const struct sv_pkt *pkt, size_t size, const struct sv_path *path, uint16_t id)
{
	static struct sv_icrc_memo memo;
	struct sv_envelope sent = { .path = path, .id = id }, received = { .path = path };
	uint8_t first[SV_ROCE_MAX_SIZE], second[SV_ROCE_MAX_SIZE];
	struct sv_pkt again;

	fuzz_check(sv_roce_size(pkt) == size && size <= sizeof(first));
	fuzz_check(sv_roce_encode(pkt, &sent, first));
	fuzz_check(sv_icrc_check(&received, first, size, &memo));
	fuzz_check(sv_roce_decode(first, size, &again) == SV_ROCE_GOOD);
	fuzz_check(again.length == pkt->length && !memcmp(again.data, pkt->data, pkt->length));
	fuzz_check(sv_roce_encode(&again, &received, second) && !memcmp(first, second, size));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static const struct sv_path ipv4 = { .dgid = { [10] = 0xff, 0xff, 10, 0, 0, 1 } }, ipv6 = { .dgid = { 0xfd } };
	struct sv_pkt pkt;

	if (sv_roce_decode(data, size, &pkt) != SV_ROCE_GOOD)
		return 0;
	fuzz_check(pkt.data >= data && pkt.data + pkt.length + SV_ICRC_SIZE <= data + size);
	fuzz_check(!(pkt.flags & SV_PKT_BY_REF) && !(sv_traits[pkt.opcode] & SV_IS_NOTE));
	(void)sv_icrc_check(&(struct sv_envelope){ .path = &ipv4 }, data, size, &(struct sv_icrc_memo){ 0 });
	round_trip(&pkt, size, &ipv4, (uint16_t)pkt.psn);
	round_trip(&pkt, size, &ipv6, 0);
	return 0;
}
