/* Many QPs on one path, through a bottleneck and with delay, with the timeout and retries that perftest uses. */
#include "sim/world.h"
#include "support/unit.h"

#define TIMEOUT_14 (UINT64_C(4096) << 14)
#define MIB (1U << 20)

enum {
	MOST_QPS = 1000,
	MTU = 1024,
	HUNDRED_MBIT = 80, /* nanoseconds for each byte */
	GIGABIT = 8,
};

static struct sim *sim;
static struct sv_qp *senders[MOST_QPS], *receivers[MOST_QPS];
static struct sim_buffer *local, *remote;
static unsigned qp_count;

static void start(unsigned qps, sv_time round_trip, uint32_t ns_per_byte, uint32_t queue_bytes)
{
	struct ibv_qp_attr attr = sim_attr(IBV_MTU_1024);

	sim = sim_create(qps, true);
	sim->link.capacity = UINT32_MAX;
	sim->link.max_window = 2 * MIB / MTU;
	sim->link.delay = round_trip / 2;
	sim->link.ns_per_byte = ns_per_byte;
	sim->link.queue_bytes = queue_bytes;
	local = sim_buffer(&sim->nodes[0], 4 * MIB, 1);
	remote = sim_buffer(&sim->nodes[1], 4 * MIB, 1);
	attr.timeout = 14;
	for (qp_count = 0; qp_count < qps; qp_count++) {
		senders[qp_count] = sim_qp(&sim->nodes[0], IBV_QPT_RC, NULL, 4);
		receivers[qp_count] = sim_qp(&sim->nodes[1], IBV_QPT_RC, NULL, 4);
		sim_connect(senders[qp_count], receivers[qp_count], attr);
	}
}

static int finish(void **state sv_unused)
{
	sim_destroy(sim);
	return 0;
}

static void post(struct sv_qp *qp, enum ibv_wr_opcode opcode, uint32_t length)
{
	struct ibv_sge sge = { local->sge[0].addr, length, local->mr->lkey };
	struct ibv_send_wr wr = { .sg_list = &sge, .num_sge = 1, .opcode = opcode, .send_flags = IBV_SEND_SIGNALED };

	wr.wr.rdma.remote_addr = remote->sge[0].addr;
	wr.wr.rdma.rkey = remote->mr->rkey;
	assert_int_equal(sim_post_send(qp, wr), 0);
}

static void post_on_all(enum ibv_wr_opcode opcode, uint32_t length)
{
	for (unsigned i = 0; i < qp_count; i++)
		post(senders[i], opcode, length);
}

static void expect_status(struct sv_qp *qp, enum ibv_wc_status status)
{
	struct ibv_wc wc;

	while (!sim_poll(qp->send_cq, &wc, NULL))
		assert_true(sim_step(sim));
	assert_int_equal(wc.status, status);
}

/* Returns how long that took. */
static sv_time expect_on_all(enum ibv_wc_status status)
{
	sv_time began = sim->now;

	for (unsigned i = 0; i < qp_count; i++)
		expect_status(senders[i], status);
	return sim->now - began;
}

static uint64_t counted(int node, enum sv_counter which)
{
	return sv_counter_read(&sim->nodes[node].counters, which);
}

static void run_for(sv_time duration)
{
	for (sv_time end = sim->now + duration; sim->now < end && sim_step(sim);)
		;
}

static void break_receiver(unsigned index)
{
	assert_int_equal(sv_qp_modify(receivers[index], &(struct ibv_qp_attr){ .qp_state = IBV_QPS_ERR }, IBV_QP_STATE),
			 0);
}

/* The wait for the window is many times the QPs' whole allowance of retries. */
static void crowd_a_slow_link(enum ibv_wr_opcode opcode)
{
	const uint32_t length = 96 << 10;
	const sv_time ideal = (sv_time)MOST_QPS * length * HUNDRED_MBIT;

	start(MOST_QPS, 200 * SV_US, HUNDRED_MBIT, 200 << 10);
	post_on_all(opcode, length);
	assert_true(ideal > 10 * 8 * TIMEOUT_14);
	assert_in_range(expect_on_all(IBV_WC_SUCCESS), ideal, ideal * 5 / 4);
}

static void a_thousand_qps_write_through_a_slow_link(void **state sv_unused)
{
	crowd_a_slow_link(IBV_WR_RDMA_WRITE);
}

static void a_thousand_qps_read_through_a_slow_link(void **state sv_unused)
{
	crowd_a_slow_link(IBV_WR_RDMA_READ);
}

static void a_queue_that_is_longer_than_all_retries_uses_up_none(void **state sv_unused)
{
	start(16, 200 * SV_US, 20 * HUNDRED_MBIT, 4 * MIB);
	post_on_all(IBV_WR_RDMA_WRITE, 256 << 10);
	expect_on_all(IBV_WC_SUCCESS);
}

static void qps_share_a_bottleneck_evenly(void **state sv_unused)
{
	uint32_t least = UINT32_MAX, total = 0;

	start(64, SV_MS, HUNDRED_MBIT, 100 << 10);
	post_on_all(IBV_WR_RDMA_WRITE, 4 * MIB);
	run_for(2 * SV_SEC);
	for (unsigned i = 0; i < qp_count; i++) {
		least = (uint32_t)sv_min(least, receivers[i]->resp.received);
		total += receivers[i]->resp.received;
	}
	assert_true(total > 2 * SV_SEC / HUNDRED_MBIT * 3 / 4);
	assert_true(least > total / qp_count * 2 / 3);
}

static void a_short_request_does_not_wait_for_a_round_of_bulk(void **state sv_unused)
{
	sv_time began;

	start(200, 200 * SV_US, GIGABIT, MIB);
	for (unsigned i = 1; i < qp_count; i++)
		post(senders[i], IBV_WR_RDMA_WRITE, 4 * MIB);
	run_for(20 * SV_MS);
	began = sim->now;
	post(senders[0], IBV_WR_RDMA_WRITE, 8);
	expect_status(senders[0], IBV_WC_SUCCESS);
	assert_in_range(sim->now - began, 0, MIB * GIGABIT);
}

static void a_long_path_is_filled_and_nothing_is_repeated(void **state sv_unused)
{
	start(1, 50 * SV_MS, 1, 16 * MIB);
	post_on_all(IBV_WR_RDMA_WRITE, 4 * MIB);
	assert_in_range(expect_on_all(IBV_WC_SUCCESS), 0, 9 * 50 * SV_MS);
	post_on_all(IBV_WR_RDMA_READ, 4 * MIB);
	assert_in_range(expect_on_all(IBV_WC_SUCCESS), 0, 5 * 50 * SV_MS);
	assert_int_equal(counted(0, SV_COUNT_RETRIES), 0);
}

static void pause_the_peer(enum ibv_wr_opcode opcode)
{
	const struct sv_cc_path *path;
	uint32_t window;

	start(8, 200 * SV_US, 1, 64 * MIB);
	post_on_all(opcode, 4 * MIB);
	run_for(5 * SV_MS);
	path = senders[0]->req.flow.path;
	window = path->window;
	sim->nodes[1].link_free_at = sim->now + 30 * SV_MS;
	expect_on_all(IBV_WC_SUCCESS);
	assert_true(counted(0, SV_COUNT_RETRIES) > 0);
	assert_true(path->window >= window);
	/* Each probe is one packet, and is answered by one. */
	assert_in_range(counted(0, SV_COUNT_TX_BYTES) + counted(1, SV_COUNT_TX_BYTES), 0,
			(uint64_t)qp_count * 4 * MIB + counted(0, SV_COUNT_RETRIES) * MTU);
}

static void a_peer_that_waits_for_a_processor_costs_writers_only_their_probes(void **state sv_unused)
{
	pause_the_peer(IBV_WR_RDMA_WRITE);
}

static void a_peer_that_waits_for_a_processor_costs_readers_only_their_probes(void **state sv_unused)
{
	pause_the_peer(IBV_WR_RDMA_READ);
}

static void every_qp_finds_a_dead_host_in_about_its_own_time(void **state sv_unused)
{
	start(MOST_QPS, 200 * SV_US, 1, MIB);
	sim->link.drop = 100;
	post_on_all(IBV_WR_RDMA_WRITE, MIB);
	assert_in_range(expect_on_all(IBV_WC_RETRY_EXC_ERR), 8 * TIMEOUT_14, 12 * TIMEOUT_14);
}

static void dead_qps_leave_the_path_to_a_healthy_one(void **state sv_unused)
{
	sv_time began;

	start(200, 200 * SV_US, 1, 16 * MIB);
	post_on_all(IBV_WR_RDMA_WRITE, 8);
	expect_on_all(IBV_WC_SUCCESS);
	for (unsigned i = 0; i < qp_count - 1; i++)
		break_receiver(i);
	began = sim->now;
	post_on_all(IBV_WR_RDMA_WRITE, 4 * MIB);
	expect_status(senders[--qp_count], IBV_WC_SUCCESS);
	assert_in_range(sim->now - began, 0, 2 * TIMEOUT_14);
	assert_in_range(expect_on_all(IBV_WC_RETRY_EXC_ERR), 0, 10 * TIMEOUT_14);
}

static void the_window_passes_on_from_a_qp_that_is_reset(void **state sv_unused)
{
	start(2, 200 * SV_US, 1, MIB);
	sim->link.drop = 100;
	post_on_all(IBV_WR_RDMA_WRITE, MIB);
	sim->link.drop = 0;
	assert_true(senders[1]->req.flow.waiting);
	assert_int_equal(sv_qp_modify(senders[0], &(struct ibv_qp_attr){ .qp_state = IBV_QPS_RESET }, IBV_QP_STATE), 0);
	expect_status(senders[1], IBV_WC_SUCCESS);
	assert_int_equal(senders[1]->req.flow.path->in_flight, 0);
}

static void a_loss_halves_the_window_which_then_grows_again(void **state sv_unused)
{
	const struct sv_cc_path *path;
	uint32_t window;

	start(1, 200 * SV_US, 1, 16 * MIB);
	post_on_all(IBV_WR_RDMA_WRITE, 4 * MIB);
	expect_on_all(IBV_WC_SUCCESS);
	path = senders[0]->req.flow.path;
	window = path->window;
	sim->link.drop_next = SV_WRITE_MIDDLE;
	post_on_all(IBV_WR_RDMA_WRITE, 4 * MIB);
	while (!counted(0, SV_COUNT_RETRIES))
		assert_true(sim_step(sim));
	assert_int_equal(path->window, window / 2);
	expect_on_all(IBV_WC_SUCCESS);
	assert_in_range(path->window, window / 2 + 1, window - 1);
}

static void the_cnps_of_one_round_trip_halve_the_window_once(void **state sv_unused)
{
	uint32_t window;

	start(2, SV_MS, 1, 16 * MIB);
	post_on_all(IBV_WR_RDMA_WRITE, 4 * MIB);
	run_for(4 * SV_MS);
	window = senders[0]->req.flow.path->window;
	sv_engine_congested(senders[0]);
	sv_engine_congested(senders[1]);
	assert_int_equal(senders[0]->req.flow.path->window, window / 2);
	expect_on_all(IBV_WC_SUCCESS);
	assert_int_equal(counted(0, SV_COUNT_RETRIES), 0);
}

#define TEST(name) cmocka_unit_test_teardown(name, finish)

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(a_thousand_qps_write_through_a_slow_link),
		TEST(a_thousand_qps_read_through_a_slow_link),
		TEST(a_queue_that_is_longer_than_all_retries_uses_up_none),
		TEST(qps_share_a_bottleneck_evenly),
		TEST(a_short_request_does_not_wait_for_a_round_of_bulk),
		TEST(a_long_path_is_filled_and_nothing_is_repeated),
		TEST(a_peer_that_waits_for_a_processor_costs_writers_only_their_probes),
		TEST(a_peer_that_waits_for_a_processor_costs_readers_only_their_probes),
		TEST(every_qp_finds_a_dead_host_in_about_its_own_time),
		TEST(dead_qps_leave_the_path_to_a_healthy_one),
		TEST(the_window_passes_on_from_a_qp_that_is_reset),
		TEST(a_loss_halves_the_window_which_then_grows_again),
		TEST(the_cnps_of_one_round_trip_halve_the_window_once),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
