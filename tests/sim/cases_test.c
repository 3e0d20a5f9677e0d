/* Single losses and refusals, whose outcome and timing the specification fixes. */
#include "sim/world.h"
#include "support/unit.h"

#define TIMEOUT_14 (UINT64_C(4096) << 14)

static struct sim *sim;
static struct sv_qp *sender, *receiver;
static struct sim_buffer *local, *remote;

static void start(bool wire, struct ibv_qp_attr attr)
{
	sim = sim_create(1, wire);
	sender = sim_qp(&sim->nodes[0], IBV_QPT_RC, NULL, 16);
	receiver = sim_qp(&sim->nodes[1], IBV_QPT_RC, NULL, 16);
	local = sim_buffer(&sim->nodes[0], 1 << 20, 1);
	remote = sim_buffer(&sim->nodes[1], 1 << 20, 1);
	sim_connect(sender, receiver, attr);
}

static int finish(void **state)
{
	(void)state;
	sim_destroy(sim);
	return 0;
}

static void post(enum ibv_wr_opcode opcode, uint32_t length)
{
	struct ibv_sge sge = { local->sge[0].addr, length, local->mr->lkey };
	struct ibv_send_wr wr = { .sg_list = &sge, .num_sge = 1, .opcode = opcode, .send_flags = IBV_SEND_SIGNALED };

	wr.wr.rdma.remote_addr = remote->sge[0].addr;
	wr.wr.rdma.rkey = remote->mr->rkey;
	if (opcode == IBV_WR_ATOMIC_FETCH_AND_ADD) {
		wr.wr.atomic.rkey = remote->mr->rkey;
		wr.wr.atomic.compare_add = 5;
	}
	assert_int_equal(sim_post_send(sender, wr), 0);
}

static enum ibv_wc_status next_status(struct sv_cq *cq)
{
	struct ibv_wc wc;

	while (!sim_poll(cq, &wc, NULL))
		assert_true(sim_step(sim));
	return wc.status;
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

static void a_lost_atomic_ack_does_not_add_twice(void **state)
{
	(void)state;
	start(true, sim_attr(IBV_MTU_1024));
	*(uint64_t *)remote->sge[0].addr = 100;
	sim->link.drop_next = SV_RC | SV_ATOMIC_ACK;
	post(IBV_WR_ATOMIC_FETCH_AND_ADD, 8);
	assert_int_equal(next_status(sender->send_cq), IBV_WC_SUCCESS);
	assert_int_equal(counted(1, SV_COUNT_DUPLICATES), 1);
	assert_int_equal(*(uint64_t *)local->sge[0].addr, 100);
	assert_int_equal(*(uint64_t *)remote->sge[0].addr, 105);
}

static void a_lost_ack_does_not_use_a_second_receive(void **state)
{
	(void)state;
	start(true, sim_attr(IBV_MTU_1024));
	sim_post_recv(receiver, NULL, 1, remote);
	sim_post_recv(receiver, NULL, 2, remote);
	sim->link.drop_next = SV_RC | SV_ACK;
	post(IBV_WR_SEND, 8);
	sim_run_until_idle(sim);
	assert_int_equal(next_status(sender->send_cq), IBV_WC_SUCCESS);
	assert_int_equal(counted(1, SV_COUNT_DUPLICATES), 1);
	assert_int_equal(sv_cq_fill(receiver->recv_cq), 1);
}

static void a_gap_is_mended_without_waiting_for_the_timer(void **state)
{
	static const struct {
		enum ibv_wr_opcode opcode;
		int lost;
	} gaps[] = { { IBV_WR_RDMA_WRITE, SV_WRITE_MIDDLE }, { IBV_WR_RDMA_READ, SV_READ_RESPONSE_MIDDLE } };

	(void)state;
	start(true, sim_attr(IBV_MTU_1024));
	for (size_t i = 0; i < SV_COUNT(gaps); i++) {
		const uint8_t *bytes = sim_bytes(sim, 1 << 20);
		sv_time began = sim->now;

		sim_buffer_fill(i ? remote : local, bytes);
		sim->link.drop_next = gaps[i].lost;
		post(gaps[i].opcode, 8192);
		assert_int_equal(next_status(sender->send_cq), IBV_WC_SUCCESS);
		assert_int_equal(sim->link.drop_next, -1);
		assert_in_range(sim->now - began, 0, 100 * SV_US);
		assert_true(sim_buffer_begins(i ? local : remote, bytes, 8192));
	}
}

static void a_silent_peer_gives_retry_exceeded_after_the_timeouts_and_then_flushes(void **state)
{
	struct ibv_qp_attr attr = sim_attr(IBV_MTU_1024);

	(void)state;
	attr.retry_cnt = 3;
	start(true, attr);
	sim->link.drop = 100;
	post(IBV_WR_RDMA_WRITE, 8);
	post(IBV_WR_RDMA_WRITE, 8);
	assert_int_equal(next_status(sender->send_cq), IBV_WC_RETRY_EXC_ERR);
	assert_in_range(sim->now - SV_SEC, 4 * TIMEOUT_14, 5 * TIMEOUT_14);
	assert_int_equal(next_status(sender->send_cq), IBV_WC_WR_FLUSH_ERR);
	assert_int_equal(sender->state, IBV_QPS_ERR);
}

static void rnr_retries_are_counted_and_paced(void **state)
{
	struct ibv_qp_attr attr = sim_attr(IBV_MTU_1024);

	(void)state;
	attr.rnr_retry = 2;
	attr.min_rnr_timer = 20; /* 10.24 ms */
	start(false, attr);
	post(IBV_WR_SEND, 8);
	assert_int_equal(next_status(sender->send_cq), IBV_WC_RNR_RETRY_EXC_ERR);
	assert_int_equal(counted(1, SV_COUNT_RNR_SENT), 3);
	assert_in_range(sim->now - SV_SEC, 20480 * SV_US, 21 * SV_MS);
	assert_int_equal(receiver->state, IBV_QPS_RTS);
}

static void endless_rnr_is_explained_once_and_ends_when_a_receive_comes(void **state)
{
	(void)state;
	start(false, sim_attr(IBV_MTU_1024));
	post(IBV_WR_SEND, 8);
	run_for(10 * SV_SEC);
	assert_int_equal(sv_cq_fill(sender->send_cq), 0);
	assert_int_equal(sim->nodes[0].explanations, 1);
	sim_post_recv(receiver, NULL, 1, remote);
	assert_int_equal(next_status(sender->send_cq), IBV_WC_SUCCESS);
}

static void a_stopped_local_peer_uses_up_no_retries(void **state)
{
	(void)state;
	start(false, sim_attr(IBV_MTU_1024));
	post(IBV_WR_RDMA_WRITE, 8);
	assert_int_equal(sv_timers_next(&sim->nodes[0].shard.timers), SV_NEVER);
	sim->now += 3600 * SV_SEC;
	assert_int_equal(next_status(sender->send_cq), IBV_WC_SUCCESS);
	assert_int_equal(counted(0, SV_COUNT_RETRIES), 0);
}

static void a_local_peer_that_is_not_ready_gives_retry_exceeded(void **state)
{
	(void)state;
	start(false, sim_attr(IBV_MTU_1024));
	assert_int_equal(sv_qp_modify(receiver, &(struct ibv_qp_attr){ .qp_state = IBV_QPS_RESET }, IBV_QP_STATE), 0);
	post(IBV_WR_RDMA_WRITE, 8);
	assert_int_equal(next_status(sender->send_cq), IBV_WC_RETRY_EXC_ERR);
	assert_true(sim_buffer_clean_after(remote, 0));
}

static void a_region_deregistered_during_a_write_is_not_stored_to_again(void **state)
{
	(void)state;
	start(true, sim_attr(IBV_MTU_1024));
	sim_buffer_fill(local, sim_bytes(sim, 1 << 20));
	post(IBV_WR_RDMA_WRITE, 1 << 20);
	while (counted(1, SV_COUNT_RX_PACKETS) < 10)
		assert_true(sim_step(sim));
	assert_int_equal(sv_mr_destroy(sv_mr_of(remote->mr)), 0);
	assert_int_equal(next_status(sender->send_cq), IBV_WC_REM_ACCESS_ERR);
	assert_true(sim_buffer_clean_after(remote, 10 * 1024));
	assert_int_equal(sim->nodes[1].async_events[IBV_EVENT_QP_ACCESS_ERR], 1);
}

static void draining_finishes_what_was_started_and_holds_the_rest(void **state)
{
	struct ibv_qp_attr drain = { .qp_state = IBV_QPS_SQD, .en_sqd_async_notify = 1 };

	(void)state;
	start(true, sim_attr(IBV_MTU_1024));
	post(IBV_WR_RDMA_WRITE, 1 << 20);
	assert_int_equal(sv_qp_modify(sender, &drain, IBV_QP_STATE | IBV_QP_EN_SQD_ASYNC_NOTIFY), 0);
	post(IBV_WR_RDMA_WRITE, 8);
	assert_int_equal(sim->nodes[0].async_events[IBV_EVENT_SQ_DRAINED], 0);
	sim_run_until_idle(sim);
	assert_int_equal(sim->nodes[0].async_events[IBV_EVENT_SQ_DRAINED], 1);
	assert_int_equal(sv_cq_fill(sender->send_cq), 1);
	assert_int_equal(sv_qp_modify(sender, &(struct ibv_qp_attr){ .qp_state = IBV_QPS_RTS }, IBV_QP_STATE), 0);
	sv_engine_transmit(sender);
	sim_run_until_idle(sim);
	assert_int_equal(sv_cq_fill(sender->send_cq), 2);
}

#define TEST(name) cmocka_unit_test_teardown(name, finish)

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(a_lost_atomic_ack_does_not_add_twice),
		TEST(a_lost_ack_does_not_use_a_second_receive),
		TEST(a_gap_is_mended_without_waiting_for_the_timer),
		TEST(a_silent_peer_gives_retry_exceeded_after_the_timeouts_and_then_flushes),
		TEST(rnr_retries_are_counted_and_paced),
		TEST(endless_rnr_is_explained_once_and_ends_when_a_receive_comes),
		TEST(a_stopped_local_peer_uses_up_no_retries),
		TEST(a_local_peer_that_is_not_ready_gives_retry_exceeded),
		TEST(a_region_deregistered_during_a_write_is_not_stored_to_again),
		TEST(draining_finishes_what_was_started_and_holds_the_rest),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
