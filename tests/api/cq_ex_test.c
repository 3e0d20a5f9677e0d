/* Extended CQs: batches, readers, timestamps and creation flags. */
#include "harness/harness.h"

#include <pthread.h>
#include <stdatomic.h>
#include <time.h>

/* Compares the current completion with `wc` in the fields that were asked for and are defined. */
static void same_as(struct ibv_cq_ex *cq, uint64_t asked, const struct ibv_wc *wc, bool is_ud)
{
	EQ(cq->status, wc->status);
	if (asked & IBV_WC_EX_WITH_QP_NUM)
		EQ(ibv_wc_read_qp_num(cq), wc->qp_num);
	if (wc->status) {
		EQ(ibv_wc_read_vendor_err(cq), wc->vendor_err);
		return;
	}
	EQ(ibv_wc_read_opcode(cq), wc->opcode);
	if (!(wc->opcode & IBV_WC_RECV))
		return;
	EQ(ibv_wc_read_wc_flags(cq), wc->wc_flags);
	if (asked & IBV_WC_EX_WITH_BYTE_LEN)
		EQ(ibv_wc_read_byte_len(cq), wc->byte_len);
	if (asked & IBV_WC_EX_WITH_IMM)
		EQ(ibv_wc_read_imm_data(cq), wc->imm_data);
	if (!is_ud)
		return;
	if (asked & IBV_WC_EX_WITH_SRC_QP)
		EQ(ibv_wc_read_src_qp(cq), wc->src_qp);
	if (asked & IBV_WC_EX_WITH_SLID)
		EQ(ibv_wc_read_slid(cq), wc->slid);
	if (asked & IBV_WC_EX_WITH_SL)
		EQ(ibv_wc_read_sl(cq), wc->sl);
	if (asked & IBV_WC_EX_WITH_DLID_PATH_BITS)
		EQ(ibv_wc_read_dlid_path_bits(cq), wc->dlid_path_bits);
}

/* An RC and a UD message: receives 0 and 2, sends 1 and 3. */
static void send_two(struct ibv_qp *const qp[2], struct ibv_ah *ah, uint32_t imm)
{
	for (int ud = 0; ud < 2; ud++) {
		struct ibv_send_wr wr = ud ? datagram(3, ah, qp[1]->qp_num, QKEY) : request(IBV_WR_SEND, 1);

		wr.opcode = IBV_WR_SEND_WITH_IMM;
		wr.imm_data = htobe32(imm + ud);
		post_recv(qp[ud], 2 * ud, rx_slot(ud));
		OK(post(qp[ud], wr, tx_span(77)));
	}
}

/* Runs the same traffic twice on one CQ, polled the old way and then the new. */
static void poll_both_ways(uint64_t asked, uint32_t flags, struct ibv_ah *ah)
{
	struct ibv_cq_ex *x = extended_cq(asked, flags);
	struct ibv_cq *cq = ibv_cq_ex_to_cq(x);
	struct ibv_qp *qp[2] = { looped_qp(cq, IBV_QPT_RC), looped_qp(cq, IBV_QPT_UD) };
	unsigned seen_old = 0, seen_new = 0;
	struct ibv_wc old[4], flushed;

	send_two(qp, ah, 0x1000 + asked);
	for (int i = 0; i < 4; i++) {
		struct ibv_wc wc = NEXT(cq);

		CHECK(!wc.status && wc.wr_id < 4);
		old[wc.wr_id] = wc;
		seen_old |= 1 << wc.wr_id;
	}
	EQ(seen_old, 15);
	send_two(qp, ah, 0x1000 + asked);
	for (int i = 0; i < 4; i++) {
		CHECK(start_batch(x, WAIT_MS) && x->wr_id < 4);
		same_as(x, asked, &old[x->wr_id], x->wr_id >= 2);
		seen_new |= 1 << x->wr_id;
		ibv_end_poll(x);
	}
	EQ(seen_new, 15);
	EQ(old[0].byte_len, 77);
	EQ(old[2].byte_len, GRH + 77);
	EQ(be32toh(old[0].imm_data), 0x1000 + asked);

	post_recv(qp[0], 8, rx_slot(0));
	post_recv(qp[0], 9, rx_slot(0));
	force_state(qp[0], IBV_QPS_ERR);
	flushed = FLUSHED(cq, 8);
	CHECK(start_batch(x, WAIT_MS) && x->wr_id == 9);
	same_as(x, asked, &flushed, false);
	ibv_end_poll(x);
	OK(ibv_destroy_qp(qp[0]));
	OK(ibv_destroy_qp(qp[1]));
	OK(ibv_destroy_cq(cq));
}

TEST(cq_ex_every_flag_subset)
{
	struct ibv_ah *ah = ah_there();

	for (uint64_t asked = 0; asked <= IBV_WC_STANDARD_FLAGS; asked++)
		poll_both_ways(asked, 0, ah);
}

TEST(cq_ex_single_threaded)
{
	poll_both_ways(IBV_WC_STANDARD_FLAGS, IBV_CREATE_CQ_ATTR_SINGLE_THREADED, ah_there());
}

static void post_write(struct ibv_qp *qp, uint64_t id)
{
	OK(post(qp, rdma_request(IBV_WR_RDMA_WRITE, id, there.rx), tx_span(8)));
}

/* Leaves completions first, first + 1, ... on the QP's CQ, without polling it. */
static void produce(struct ibv_qp *qp, int first, int count)
{
	for (int id = first; id < first + count; id++)
		post_write(qp, id);
	usleep(2 * QUIET_MS * 1000);
}

/* A batch takes exactly the completions it visited. */
TEST(cq_ex_batches)
{
	struct ibv_cq_ex *x = extended_cq(IBV_WC_STANDARD_FLAGS, 0);

	CHECK(!start_batch(x, 0));
	CHECK(!start_batch(x, 0)); /* ENOENT kept no lock */
	produce(looped_qp(ibv_cq_ex_to_cq(x), IBV_QPT_RC), 0, 5);
	CHECK(start_batch(x, WAIT_MS));
	for (int id = 0; id < 3; id++) {
		if (id)
			OK(ibv_next_poll(x));
		EQ(x->wr_id, id);
	}
	ibv_end_poll(x);
	DONE(ibv_cq_ex_to_cq(x), 3);
	CHECK(start_batch(x, WAIT_MS));
	EQ(x->wr_id, 4);
	ibv_end_poll(x);
	CHECK(!start_batch(x, 0));
}

/* ENOENT from ibv_next_poll leaves the batch open; ending it loses and invents nothing. */
TEST(cq_ex_batch_runs_dry)
{
	struct ibv_cq_ex *x = extended_cq(IBV_WC_STANDARD_FLAGS, 0);
	struct ibv_qp *qp = looped_qp(ibv_cq_ex_to_cq(x), IBV_QPT_RC);

	for (int id = 0; id < 3; id++) {
		produce(qp, id, 1);
		CHECK(start_batch(x, WAIT_MS));
		EQ(x->wr_id, id);
		EQ(ibv_next_poll(x), ENOENT);
		ibv_end_poll(x);
		CHECK(!start_batch(x, 0));
	}
}

TEST(cq_ex_bad_poll_mask)
{
	static const uint32_t flags[] = { 0, IBV_CREATE_CQ_ATTR_SINGLE_THREADED };
	struct ibv_poll_cq_attr attr = { .comp_mask = 1 };

	for (size_t i = 0; i < COUNT(flags); i++) {
		struct ibv_cq_ex *x = extended_cq(IBV_WC_STANDARD_FLAGS, flags[i]);

		EQ(ibv_start_poll(x, &attr), EINVAL);
		produce(looped_qp(ibv_cq_ex_to_cq(x), IBV_QPT_RC), 7, 1);
		EQ(ibv_start_poll(x, &attr), EINVAL);
		CHECK(start_batch(x, WAIT_MS)); /* nothing was taken, no lock kept */
		EQ(x->wr_id, 7);
		ibv_end_poll(x);
	}
}

static struct ibv_cq_ex *try_cq(struct ibv_cq_init_attr_ex attr)
{
	attr.cqe = 16;
	return ibv_create_cq_ex(here.ctx, &attr);
}

TEST(cq_ex_bad_create_mask)
{
	REFUSED(try_cq((struct ibv_cq_init_attr_ex){ .wc_flags = 1U << 30 }), EOPNOTSUPP);
	REFUSED(try_cq((struct ibv_cq_init_attr_ex){ .wc_flags = 1ULL << 40 }), EOPNOTSUPP);
	REFUSED(try_cq((struct ibv_cq_init_attr_ex){ .comp_mask = 1U << 30 }), EOPNOTSUPP);
}

TEST(cq_ex_bad_create_flags)
{
	struct ibv_cq_init_attr_ex attr = { .flags = 1U << 30, .parent_domain = (struct ibv_pd *)8 };

	MADE(try_cq(attr)); /* neither is looked at without its mask bit */
	attr.comp_mask = IBV_CQ_INIT_ATTR_MASK_FLAGS;
	REFUSED(try_cq(attr), EOPNOTSUPP);
}

/* Completions are stamped as they happen, not as they are polled. */
TEST(cq_ex_timestamps)
{
	struct ibv_device_attr_ex attr = device_attr_ex();
	struct ibv_cq_ex *x = extended_cq(IBV_WC_EX_WITH_COMPLETION_TIMESTAMP, 0);
	struct ibv_qp *qp = looped_qp(ibv_cq_ex_to_cq(x), IBV_QPT_RC);
	uint64_t stamp[2], apart_ms;

	CHECK(attr.completion_timestamp_mask && attr.hca_core_clock);
	produce(qp, 0, 1);
	produce(qp, 1, 1);
	for (int i = 0; i < 2; i++) {
		CHECK(start_batch(x, WAIT_MS));
		stamp[i] = ibv_wc_read_completion_ts(x);
		ibv_end_poll(x);
	}
	apart_ms = ((stamp[1] - stamp[0]) & attr.completion_timestamp_mask) / attr.hca_core_clock;
	CHECK(apart_ms >= QUIET_MS && apart_ms < CASE_SECONDS * 1000);
}

static uint64_t nanoseconds(struct timespec time)
{
	return time.tv_sec * 1000000000ULL + time.tv_nsec;
}

static uint64_t system_clock(clockid_t clock)
{
	struct timespec now;

	clock_gettime(clock, &now);
	return nanoseconds(now);
}

static uint64_t device_clock(void)
{
	struct ibv_values_ex values = { .comp_mask = IBV_VALUES_MASK_RAW_CLOCK };

	OK(ibv_query_rt_values_ex(here.ctx, &values));
	EQ(values.comp_mask, IBV_VALUES_MASK_RAW_CLOCK);
	return nanoseconds(values.raw_clock);
}

TEST(cq_ex_clocks_are_monotonic_and_real_nanoseconds)
{
	struct ibv_cq_ex *x =
		extended_cq(IBV_WC_EX_WITH_COMPLETION_TIMESTAMP | IBV_WC_EX_WITH_COMPLETION_TIMESTAMP_WALLCLOCK, 0);
	struct ibv_qp *qp = looped_qp(ibv_cq_ex_to_cq(x), IBV_QPT_RC);
	uint64_t monotonic = system_clock(CLOCK_MONOTONIC), real = system_clock(CLOCK_REALTIME);
	uint64_t before = device_clock(), stamp, wall;

	EQ(device_attr_ex().hca_core_clock, 1000000);
	post_write(qp, 1);
	CHECK(start_batch(x, WAIT_MS));
	stamp = ibv_wc_read_completion_ts(x);
	wall = ibv_wc_read_completion_wallclock_ns(x);
	ibv_end_poll(x);
	CHECK(monotonic <= before && before <= stamp && stamp <= device_clock());
	CHECK(stamp <= system_clock(CLOCK_MONOTONIC));
	CHECK(real <= wall && wall <= system_clock(CLOCK_REALTIME));
}

TEST(cq_ex_has_every_reader_even_unasked)
{
	struct ibv_cq_ex *x = extended_cq(0, 0);
	struct ibv_wc_tm_info info = { 1, 1 };

	post_write(looped_qp(ibv_cq_ex_to_cq(x), IBV_QPT_RC), 1);
	CHECK(start_batch(x, WAIT_MS));
	CHECK(x->read_byte_len && x->read_imm_data && x->read_qp_num && x->read_src_qp && x->read_slid && x->read_sl);
	EQ(ibv_wc_read_dlid_path_bits(x) | ibv_wc_read_cvlan(x) | ibv_wc_read_flow_tag(x), 0);
	EQ(ibv_wc_read_completion_ts(x) | ibv_wc_read_completion_wallclock_ns(x), 0);
	ibv_wc_read_tm_info(x, &info);
	CHECK(!info.tag && !info.priv);
	ibv_end_poll(x);
}

TEST(cq_ex_readers_follow_a_resize_inside_the_batch)
{
	struct ibv_cq_ex *x = extended_cq(IBV_WC_EX_WITH_QP_NUM, IBV_CREATE_CQ_ATTR_SINGLE_THREADED);
	struct ibv_qp *qp = looped_qp(ibv_cq_ex_to_cq(x), IBV_QPT_RC);

	post_write(qp, 1);
	CHECK(start_batch(x, WAIT_MS));
	OK(ibv_resize_cq(ibv_cq_ex_to_cq(x), 16 * CQ_SIZE));
	OK(ibv_resize_cq(ibv_cq_ex_to_cq(x), 4));
	EQ(ibv_wc_read_opcode(x), IBV_WC_RDMA_WRITE);
	EQ(ibv_wc_read_qp_num(x), qp->qp_num);
	ibv_end_poll(x);
}

/* One batch stays open throughout, and each completion in it answers a post made inside it. */
PAIR_TEST(cq_ex_posting_inside_a_batch_makes_progress)
{
	struct ibv_cq_ex *x = extended_cq(0, 0);
	struct conn conn = CONNECT(.send_cq = ibv_cq_ex_to_cq(x), .depth = 1);

	if (!on(A))
		return;
	post_write(conn.qp, 0);
	CHECK(start_batch(x, WAIT_MS));
	for (int id = 1; id < 20; id++) {
		post_write(conn.qp, id);
		EVENTUALLY(ibv_next_poll(x) == 0);
		EQ(x->wr_id, id);
	}
	ibv_end_poll(x);
	CHECK(!start_batch(x, 0));
}

TEST(cq_ex_ignoring_overrun_drops_the_newest)
{
	struct ibv_cq_init_attr_ex attr = {
		.cqe = 4,
		.comp_mask = IBV_CQ_INIT_ATTR_MASK_FLAGS,
		.flags = IBV_CREATE_CQ_ATTR_IGNORE_OVERRUN,
	};
	struct ibv_cq *cq = ibv_cq_ex_to_cq(MADE(ibv_create_cq_ex(here.ctx, &attr)));
	struct ibv_qp *qp = looped_qp(cq, IBV_QPT_RC);

	produce(qp, 0, cq->cqe + 3);
	CHECK(!readable_within(here.ctx->async_fd, 0));
	for (int id = 0; id < cq->cqe; id++)
		DONE(cq, id);
	EMPTY(cq);
	post_write(qp, 99);
	DONE(cq, 99);
}

enum {
	SHARED_WORK = 5000,
};

struct pollers {
	struct ibv_cq_ex *cq;
	atomic_int taken;
	atomic_char seen[SHARED_WORK];
};

static void *poll_batches(void *argument)
{
	struct pollers *pollers = argument;

	while (pollers->taken < SHARED_WORK) {
		if (!start_batch(pollers->cq, 1))
			continue;
		do {
			EQ(pollers->seen[pollers->cq->wr_id]++, 0);
			pollers->taken++;
		} while (!ibv_next_poll(pollers->cq));
		ibv_end_poll(pollers->cq);
	}
	return NULL;
}

TEST(cq_ex_threads_share_batches_without_repeats)
{
	static struct pollers pollers;
	pthread_t threads[3];
	struct ibv_qp *qp;

	pollers.cq = extended_cq(0, 0);
	qp = looped_qp(ibv_cq_ex_to_cq(pollers.cq), IBV_QPT_RC);
	for (size_t i = 0; i < COUNT(threads); i++)
		OK(pthread_create(&threads[i], NULL, poll_batches, &pollers));
	for (int id = 0; id < SHARED_WORK; id++)
		EVENTUALLY(post(qp, rdma_request(IBV_WR_RDMA_WRITE, id, there.rx), tx_span(8)) == 0);
	for (size_t i = 0; i < COUNT(threads); i++)
		OK(pthread_join(threads[i], NULL));
	EQ(pollers.taken, SHARED_WORK);
}
