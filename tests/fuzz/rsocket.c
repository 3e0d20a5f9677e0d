/* Everything that an rsocket's peer controls: datagram headers, the hello, the table and the stream's messages. */
#include "fuzz.h"
#include "rsocket/flow.h"

#include <string.h>

enum {
	HALF_BYTES = 100,
	MAPPING_SLOTS = 3
};

static void check_datagram_headers(const uint8_t *data, size_t size)
{
	uint8_t again[SV_RS_INTRO_MAX_BYTES];
	struct sv_rs_address source;
	struct sv_rs_address same;
	struct sv_rs_intro intro;
	size_t header = sv_rs_source_decode(data, size, &source);

	fuzz_check(header <= size);
	if (header > 0) {
		fuzz_check(sv_rs_source_decode(again, sv_rs_source_encode(&source, again), &same) > 0);
		fuzz_check(sv_rs_address_equal(&source, &same));
	}
	for (int ipv4 = 0; ipv4 < 2; ipv4++) {
		header = sv_rs_intro_decode(data, size, ipv4, &intro);
		fuzz_check(header == 0 || (header <= size && intro.qpn < 1 << 24));
	}
}

static void send_some(struct sv_rs_flow *flow, uint32_t wanted)
{
	uint32_t length = (uint32_t)sv_min(sv_rs_flow_room(flow).length, wanted);

	if (length > 0)
		sv_rs_flow_sent(flow, length);
}

static void lend(struct sv_rs_flow *flow)
{
	struct sv_rs_credit credit;

	for (int count = 0; sv_rs_flow_take_credit(flow, &credit); count++) {
		fuzz_check(count < SV_RS_WINDOWS && credit.half < SV_RS_WINDOWS);
		fuzz_check(credit.slot_addr - flow->peer.table.addr <
			   (uint64_t)flow->peer.table.length * SV_RS_WINDOW_BYTES);
	}
}

static bool take_step(struct sv_rs_flow *flow, uint8_t *table, struct fuzz_input *input)
{
	uint64_t step = fuzz_take(input, 1);
	uint32_t number = (uint32_t)fuzz_take(input, 4);

	switch (step % 6) {
	case 0:
		return sv_rs_flow_input(flow, number, (uint32_t)step / 128);
	case 1:
		table[(number >> 8) % sv_rs_table_bytes(MAPPING_SLOTS)] = (uint8_t)number;
		break;
	case 2:
		send_some(flow, number);
		break;
	case 3:
		flow->bytes_read += sv_min(sv_rs_flow_unread(flow), number);
		break;
	case 4:
		lend(flow);
		break;
	default:
		fuzz_check(sv_rs_flow_mapped(flow, number).length <=
			   sv_max(sv_max(flow->mappings[0].window.length, flow->mappings[1].window.length),
				  flow->mappings[2].window.length));
	}
	return true;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct sv_rs_hello own = { .credits = 16, .mapping_slots = MAPPING_SLOTS, .first.length = HALF_BYTES };
	uint8_t table[SV_RS_WINDOWS * SV_RS_WINDOW_BYTES + MAPPING_SLOTS * SV_RS_MAPPING_BYTES] = { 0 };
	struct sv_rs_mapping mappings[MAPPING_SLOTS] = { 0 };
	struct sv_rs_hello peer;
	struct sv_rs_flow flow;

	check_datagram_headers(data, size);
	if (!sv_rs_hello_decode(data, size, &peer))
		return 0;
	fuzz_check(sv_rs_mapping_slots(peer.mapping_slots) == peer.mapping_slots);
	struct fuzz_input input = { data + SV_RS_HELLO_BYTES, size - SV_RS_HELLO_BYTES };

	sv_rs_flow_init(&flow, &own, table, mappings);
	sv_rs_flow_meet(&flow, &peer);
	while (input.size > 0 && take_step(&flow, table, &input)) {
		/* A reader never leaves the ring, and no unread byte is lent out. */
		fuzz_check(flow.bytes_read <= flow.bytes_arrived &&
			   flow.bytes_arrived <= flow.halves_lent * HALF_BYTES);
		fuzz_check(flow.halves_lent * HALF_BYTES - flow.bytes_read <= sv_rs_flow_ring_bytes(&flow));
		fuzz_check(flow.windows_got - flow.windows_filled <= SV_RS_WINDOWS);
	}
	return 0;
}
