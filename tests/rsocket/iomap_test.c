/* Buffers that the peer writes directly. */
#include "sockets.h"

enum {
	HALF = 150000
};

static uint8_t source[2 * HALF];
static uint8_t target[2 * HALF];

static void allow_two_mappings(int fd)
{
	set_option(fd, SOL_RDMA, RDMA_IOMAPSIZE, 2);
}

/* What one side did before this is known to the other after it. */
static void signal_peer(int from, int to)
{
	assert_int_equal(rsend(from, "x", 1, 0), 1);
	assert_int_equal(receive_byte(to), 1);
}

static void a_write_spans_adjacent_mappings_and_stops_at_their_end(void **state)
{
	struct pair pair = connect_pair(allow_two_mappings);

	(void)state;
	assert_fails(riowrite(pair.client, source, 1, 1000, 0), EINVAL);
	assert_int_equal(riomap(pair.server, target + HALF, HALF, PROT_WRITE, 0, 1000), 1000);
	assert_int_equal(riomap(pair.server, target, HALF - 1, PROT_WRITE, 0, 1000 + HALF), 1000 + HALF);
	signal_peer(pair.server, pair.client);
	fill(source, sizeof(source), 0);
	assert_int_equal(riowrite(pair.client, source, sizeof(source), 1000, 0), sizeof(source) - 1);
	assert_fails(riowrite(pair.client, source, 1, 999, 0), EINVAL);
	signal_peer(pair.client, pair.server);
	assert_true(is_filled(target + HALF, HALF, 0));
	assert_true(is_filled(target, HALF - 1, HALF));
	assert_int_equal(target[HALF - 1], 0);
	close_pair(pair);
}

static void the_peer_s_table_limits_writable_mappings_only(void **state)
{
	struct pair pair = connect_pair(allow_two_mappings);

	(void)state;
	assert_int_equal(riomap(pair.server, target, 8, PROT_WRITE, 0, -1), (uintptr_t)target);
	assert_int_equal(riomap(pair.server, source, 8, PROT_NONE, 0, 64), 64);
	assert_int_equal(riomap(pair.server, target + 8, 8, PROT_WRITE, 0, 8), 8);
	assert_fails(riomap(pair.server, target + 16, 8, PROT_WRITE, 0, 16), ENOMEM);
	assert_fails(riomap(pair.server, target, 8, PROT_EXEC, 0, 0), EINVAL);
	assert_fails(riounmap(pair.server, target, 7), EINVAL);
	assert_int_equal(riounmap(pair.server, target, 8), 0);
	assert_int_equal(riomap(pair.server, target + 16, 8, PROT_WRITE, 0, 16), 16);
	close_pair(pair);
}

static void mappings_use_up_no_credits(void **state)
{
	struct pair pair = connect_pair(allow_two_mappings);
	int rounds = 2 * get_option(pair.client, SOL_RDMA, RDMA_RQSIZE);

	(void)state;
	for (int round = 0; round < rounds; round++) {
		int cell = -1;

		assert_int_equal(riomap(pair.server, &cell, sizeof(cell), PROT_WRITE, 0, round), round);
		signal_peer(pair.server, pair.client);
		assert_int_equal(riowrite(pair.client, &round, sizeof(round), round, 0), sizeof(round));
		signal_peer(pair.client, pair.server);
		assert_int_equal(cell, round);
		assert_int_equal(riounmap(pair.server, &cell, sizeof(cell)), 0);
	}
	close_pair(pair);
}

static void a_write_to_an_unmapped_buffer_breaks_the_stream_and_not_the_buffer(void **state)
{
	struct pair pair = connect_pair(allow_two_mappings);
	char text[4] = "old";

	(void)state;
	assert_int_equal(riomap(pair.server, text, sizeof(text), PROT_WRITE, 0, 0), 0);
	signal_peer(pair.server, pair.client);
	assert_int_equal(riounmap(pair.server, text, sizeof(text)), 0);
	assert_int_equal(riowrite(pair.client, "new", 3, 0, 0), 3);
	assert_fails(receive_byte(pair.client), ECONNRESET);
	assert_string_equal(text, "old");
	close_pair(pair);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_write_spans_adjacent_mappings_and_stops_at_their_end),
		cmocka_unit_test(the_peer_s_table_limits_writable_mappings_only),
		cmocka_unit_test(mappings_use_up_no_credits),
		cmocka_unit_test(a_write_to_an_unmapped_buffer_breaks_the_stream_and_not_the_buffer),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
