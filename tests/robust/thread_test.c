/* Many threads on the same objects. These cases mean most under ThreadSanitizer. */
#include "crowd.h"

enum {
	THREADS = 4,
	EACH = 3000,
	TOTAL = THREADS * EACH
};

static struct conn shared;
static atomic_uchar times_seen[TOTAL];
static atomic_int completed;

static void note(uint32_t number)
{
	CHECK(number < TOTAL);
	EQ(times_seen[number]++, 0);
	completed++;
}

static void poll_sends(void)
{
	struct ibv_wc wcs[3];
	int count = ibv_poll_cq(here.cq, COUNT(wcs), wcs);

	CHECK(count >= 0);
	for (int i = 0; i < count; i++) {
		EQ(wcs[i].status, IBV_WC_SUCCESS);
		note((uint32_t)wcs[i].wr_id);
	}
}

/* Half the threads use ibv_wr_*, and the others ibv_post_send. */
static void send_numbers(unsigned index)
{
	struct conn conn = shared;

	conn.builder = index % 2;
	for (uint32_t number = index * EACH; number < (index + 1) * EACH;) {
		struct ibv_send_wr wr = request(IBV_WR_SEND_WITH_IMM, number);

		wr.imm_data = number;
		int error = conn_post(&conn, wr, tx_span(number % 100));

		CHECK(error == 0 || error == ENOMEM);
		number += !error;
		poll_sends();
	}
	while (completed < TOTAL)
		poll_sends();
}

static void receive_numbers(unsigned index)
{
	(void)index;
	while (completed < TOTAL) {
		struct ibv_wc wc;

		if (ibv_poll_cq(here.cq, 1, &wc) != 1)
			continue;
		EQ(wc.status, IBV_WC_SUCCESS);
		EQ(wc.byte_len, wc.imm_data % 100);
		note(wc.imm_data);
		conn_recv(&shared, wc.wr_id, rx_slot(wc.wr_id));
	}
}

static void trade_numbers(struct ibv_srq *srq)
{
	struct tuning eager = patient;

	eager.min_rnr_timer = 1;
	shared = CONNECT(.builder = true, .srq = srq, .tuning = &eager);
	for (int i = 0; am(B) && i < CONN_DEPTH; i++)
		conn_recv(&shared, i, rx_slot(i));
	run_threads(THREADS, on(A) ? send_numbers : receive_numbers);
}

PROCESS_PAIR_TEST(thread_groups_share_one_qp_and_one_cq)
{
	trade_numbers(NULL);
}

PROCESS_PAIR_TEST(thread_groups_share_one_srq)
{
	trade_numbers(plain_srq(CONN_DEPTH, 1));
}

static struct ibv_cq_ex *shared_cq;

static void write_and_poll_in_batches(unsigned index)
{
	struct ibv_qp *qp = looped_qp(ibv_cq_ex_to_cq(shared_cq), IBV_QPT_RC);
	struct target target = offset_by(there.rx, (size_t)index * SLOT);

	for (uint32_t number = index * EACH; completed < TOTAL;) {
		if (number < (index + 1) * EACH)
			number += post(qp, rdma_request(IBV_WR_RDMA_WRITE, number, target), tx_span(8)) == 0;
		if (ibv_start_poll(shared_cq, &(struct ibv_poll_cq_attr){ 0 }) != 0)
			continue;
		do {
			EQ(shared_cq->status, IBV_WC_SUCCESS);
			note((uint32_t)shared_cq->wr_id);
		} while (ibv_next_poll(shared_cq) == 0);
		ibv_end_poll(shared_cq);
	}
}

TEST(thread_batches_on_an_extended_cq_do_not_overlap)
{
	shared_cq = extended_cq(0, 0);
	run_threads(THREADS, write_and_poll_in_batches);
}

static void make_use_and_destroy(unsigned index)
{
	for (unsigned round = 0; round < 150; round++) {
		struct ibv_comp_channel *channel = MADE(ibv_create_comp_channel(here.ctx));
		struct ibv_cq *cq = MADE(ibv_create_cq(here.ctx, 4, NULL, channel, 0));
		struct ibv_mr *mr = MADE(ibv_reg_mr(here.pd, here.rx + (size_t)index * SLOT, SLOT, ACCESS_ALL));
		struct ibv_qp *qp = looped_qp(cq, IBV_QPT_RC);
		struct ibv_srq *srq = plain_srq(4, 1);
		struct ibv_ah *ah = ah_there();
		void *context;

		OK(ibv_req_notify_cq(cq, 0));
		OK(post(qp, rdma_request(IBV_WR_RDMA_WRITE, round, target_in(mr, 0)), tx_span(SLOT)));
		OK(ibv_get_cq_event(channel, &cq, &context));
		ibv_ack_cq_events(cq, 1);
		OK(ibv_resize_cq(cq, 40));
		DONE(cq, round);
		EQ(state_of(qp), IBV_QPS_RTS);
		OK(ibv_destroy_ah(ah));
		OK(ibv_destroy_srq(srq));
		OK(ibv_destroy_qp(qp));
		OK(ibv_dereg_mr(mr));
		OK(ibv_destroy_cq(cq));
		OK(ibv_destroy_comp_channel(channel));
	}
}

TEST(thread_churn_of_objects_in_one_context)
{
	run_threads(THREADS, make_use_and_destroy);
}

static void open_use_and_close(unsigned index)
{
	for (unsigned round = 0; round < 40; round++) {
		open_side();
		struct ibv_qp *qp = looped_qp(here.cq, IBV_QPT_RC);

		OK(post(qp, rdma_request(IBV_WR_RDMA_WRITE, 1, there.rx), tx_span(8)));
		DONE(here.cq, 1);
		OK(ibv_destroy_qp(qp));
		OK(ibv_dereg_mr(here.tx_mr));
		OK(ibv_dereg_mr(here.rx_mr));
		OK(ibv_destroy_cq(here.cq));
		OK(ibv_dealloc_pd(here.pd));
		OK(ibv_close_device(here.ctx));
		usleep(100 * index);
	}
}

BARE_TEST(thread_races_between_the_first_open_and_the_last_close)
{
	run_threads(THREADS, open_use_and_close);
}

static void change_or_use(unsigned index)
{
	struct ibv_wc wc;

	for (unsigned round = 0; index == 0 && round < 200; round++) {
		force_state(shared.qp, round % 2 ? IBV_QPS_ERR : IBV_QPS_SQD);
		OK(ibv_resize_cq(here.cq, CQ_SIZE + (int)round));
		force_state(shared.qp, IBV_QPS_RESET);
		bring_up(shared.qp, shared.qp->qp_num, patient);
	}
	completed += index == 0;
	while (!completed) {
		conn_post(&shared, rdma_request(IBV_WR_RDMA_WRITE, 1, there.rx), tx_span(SLOT));
		if (ibv_poll_cq(here.cq, 1, &wc) == 1)
			EQ(wc.wr_id, 1);
	}
}

TEST(thread_changes_a_qp_s_state_while_others_post_and_poll)
{
	shared.qp = looped_qp(here.cq, IBV_QPT_RC);
	run_threads(3, change_or_use);
	EQ(state_of(shared.qp), IBV_QPS_RTS);
}

static void *wait_for_completion_event(void *channel)
{
	struct ibv_cq *cq;
	void *context;

	ibv_get_cq_event(channel, &cq, &context);
	return NULL;
}

TEST(thread_that_is_cancelled_in_a_wait_leaves_nothing_locked)
{
	struct ibv_comp_channel *channel = MADE(ibv_create_comp_channel(here.ctx));
	pthread_t thread;
	void *how;

	for (unsigned round = 0; round < 20; round++) {
		OK(pthread_create(&thread, NULL, wait_for_completion_event, channel));
		usleep(round * 20);
		OK(pthread_cancel(thread));
		OK(pthread_join(thread, &how));
		CHECK(how == PTHREAD_CANCELED);
	}
	OK(ibv_destroy_comp_channel(channel));
	run_threads(1, make_use_and_destroy);
}
