/* The rsocket protocol's bytes and flow control, without a device. */
#include "rsocket/flow.h"
#include "support/unit.h"

#include <string.h>

static const struct sv_rs_hello hello = {
	.credits = 384,
	.mapping_slots = 512,
	.table = { 0x1122334455667788, 0xa1a2a3a4, 2 },
	.first = { 0x7f0000001000, 0xb1b2b3b4, 0x10000 },
};

static void a_hello_is_big_endian_with_a_scaled_mapping_count(void **state)
{
	uint8_t bytes[SV_RS_HELLO_BYTES];
	struct sv_rs_hello decoded;

	(void)state;
	sv_rs_hello_encode(&hello, bytes);
	assert_memory_equal(bytes,
			    "\x01\x02\x01\x80\0\0\0\x82"
			    "\x11\x22\x33\x44\x55\x66\x77\x88\xa1\xa2\xa3\xa4\0\0\0\x02"
			    "\0\0\x7f\0\0\0\x10\0\xb1\xb2\xb3\xb4\0\x01\0\0",
			    sizeof(bytes));
	assert_true(sv_rs_hello_decode(bytes, sizeof(bytes), &decoded));
	assert_int_equal(decoded.mapping_slots, 512);
	assert_false(sv_rs_hello_decode(bytes, sizeof(bytes) - 1, &decoded));
	bytes[0] = 2;
	assert_false(sv_rs_hello_decode(bytes, sizeof(bytes), &decoded));
}

static void table_entries_follow_the_reader_s_byte_order(void **state)
{
	struct sv_rs_mapping mapping = { 0x0102, { 0x0304, 0x0506, 0x0708 } };
	uint8_t bytes[SV_RS_MAPPING_BYTES];

	(void)state;
	sv_rs_mapping_encode(&mapping, false, bytes);
	assert_memory_equal(bytes, "\2\1\0\0\0\0\0\0\4\3\0\0\0\0\0\0\6\5\0\0\10\7\0\0", sizeof(bytes));
	sv_rs_mapping_encode(&mapping, true, bytes);
	assert_memory_equal(bytes, "\0\0\0\0\0\0\1\2\0\0\0\0\0\0\3\4\0\0\5\6\0\0\7\10", sizeof(bytes));
}

static void datagram_headers_name_the_source(void **state)
{
	struct sv_rs_address source = { .ip = { [10] = 0xff, 0xff, 10, 0, 0, 1 }, .port = 0x1c06 };
	uint8_t bytes[SV_RS_INTRO_MAX_BYTES];

	(void)state;
	assert_int_equal(sv_rs_source_encode(&source, bytes), 8);
	assert_memory_equal(bytes, "\x04\x08\x1c\x06\x0a\0\0\x01", 8);
	assert_int_equal(sv_rs_intro_encode(&(struct sv_rs_intro){ false, 0x123456 }, &source, bytes), 16);
	assert_memory_equal(bytes, "UUUU\x04\x07\x10\0\0\x12\x34\x56\x0a\0\0\x01", 16);
	source.ip[0] = 0xfd;
	assert_int_equal(sv_rs_source_encode(&source, bytes), 24);
	assert_memory_equal(bytes, "\x06\x18\x1c\x06\0\0\0\0\xfd", 9);
	assert_int_equal(sv_rs_intro_encode(&(struct sv_rs_intro){ true, 1 }, &source, bytes), 28);
	assert_memory_equal(bytes, "UUUU\x06\0\x1c\0\0\0\0\x01\xfd", 13);
}

static uint8_t table[SV_RS_WINDOWS * SV_RS_WINDOW_BYTES + 512 * SV_RS_MAPPING_BYTES];
static struct sv_rs_mapping mappings[512];

static struct sv_rs_flow new_flow(void)
{
	struct sv_rs_flow flow;

	sv_rs_flow_init(&flow, &hello, table, mappings);
	sv_rs_flow_meet(&flow, &hello);
	return flow;
}

static void a_half_is_lent_again_only_once_all_of_it_is_read(void **state)
{
	struct sv_rs_flow flow = new_flow();
	struct sv_rs_credit credit;

	(void)state;
	assert_true(sv_rs_flow_take_credit(&flow, &credit));
	assert_true(credit.has_window && credit.half == 1);
	assert_int_equal(credit.slot_addr, hello.table.addr + SV_RS_WINDOW_BYTES);
	assert_int_equal(credit.message, 0x80000000 + 384);
	assert_true(sv_rs_flow_input(&flow, 0x10000, 0x10000));
	flow.bytes_read = 0xffff;
	assert_false(sv_rs_flow_take_credit(&flow, &credit));
	flow.bytes_read++;
	assert_true(sv_rs_flow_take_credit(&flow, &credit));
	assert_true(credit.has_window && credit.half == 0);
	assert_int_equal(credit.slot_addr, hello.table.addr);
	assert_int_equal(credit.message, 0x80000000 + 385);
}

static void what_breaks_the_protocol_is_refused(void **state)
{
	struct sv_rs_flow flow = new_flow();

	(void)state;
	assert_false(sv_rs_flow_input(&flow, sv_rs_message(SV_RS_DATA, 0x10001), 0));
	assert_false(sv_rs_flow_input(&flow, sv_rs_message(SV_RS_MAPPING, 512), SV_RS_MAPPING_BYTES));
	assert_false(sv_rs_flow_input(&flow, 0x20000000, 0));
	memset(table, 1, sizeof(table));
	assert_true(sv_rs_flow_input(&flow, sv_rs_message(SV_RS_CREDIT, 9), SV_RS_WINDOW_BYTES));
	assert_false(sv_rs_flow_input(&flow, sv_rs_message(SV_RS_CREDIT, 9), SV_RS_WINDOW_BYTES));
	assert_true(sv_rs_flow_input(&flow, 0xe0000002, 0));
	assert_true(flow.peer_ended && !flow.peer_gone);
	assert_false(sv_rs_flow_input(&flow, sv_rs_message(SV_RS_DATA, 1), 1));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_hello_is_big_endian_with_a_scaled_mapping_count),
		cmocka_unit_test(table_entries_follow_the_reader_s_byte_order),
		cmocka_unit_test(datagram_headers_name_the_source),
		cmocka_unit_test(a_half_is_lent_again_only_once_all_of_it_is_read),
		cmocka_unit_test(what_breaks_the_protocol_is_refused),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
