/* Failures as hardware reports them: the status at each end, the event, and the flush that follows. */
#include "harness/harness.h"

enum {
	LENGTH = 100000,
};

static const enum ibv_wr_opcode one_sided[] = {
	IBV_WR_RDMA_WRITE,
	IBV_WR_RDMA_READ,
	IBV_WR_ATOMIC_FETCH_AND_ADD,
	IBV_WR_ATOMIC_CMP_AND_SWP,
};

static const struct tuning hasty = { .timeout = 12, .retry_cnt = 7, .rd_atomic = 1, .access = REMOTE_ALL };

static unsigned right_for(enum ibv_wr_opcode opcode)
{
	if (opcode == IBV_WR_RDMA_WRITE)
		return IBV_ACCESS_REMOTE_WRITE;
	return opcode == IBV_WR_RDMA_READ ? IBV_ACCESS_REMOTE_READ : IBV_ACCESS_REMOTE_ATOMIC;
}

/* A good request succeeds; the bad one fails though it is unsignaled; all behind it are flushed. */
static void expect_failure(const struct conn *conn, struct ibv_send_wr wr, struct ibv_sge sge,
			   enum ibv_wc_status status)
{
	struct ibv_send_wr harmless = rdma_request(IBV_WR_RDMA_READ, 1, there.tx);

	OK(conn_post(conn, harmless, tx_span(0)));
	DONE(here.cq, 1);
	wr.wr_id = 2;
	wr.send_flags = 0;
	harmless.wr_id = 3;
	OK(conn_post(conn, wr, sge));
	OK(conn_post(conn, harmless, tx_span(0)));
	EQ(EXPECT(here.cq, 2, status).qp_num, conn->qp->qp_num);
	FLUSHED(here.cq, 3);
	EQ(state_of(conn->qp), IBV_QPS_ERR);
}

static void expect_responder_failure(const struct conn *conn, enum ibv_event_type event)
{
	CHECK(expect_event(event).element.qp == conn->responder);
	EQ(state_of(conn->responder), IBV_QPS_ERR);
	OK(ibv_destroy_qp(conn->responder));
}

enum mistake {
	WRONG_TAG,
	SWAPPED_KEY,
	STALE_KEY,
	OTHER_PD,
	NO_RIGHT,
	BEFORE_START,
	PAST_END,
	WRAPPING,
	MISTAKES,
};

/* A range of `length` bytes with the mistake in it. `local` picks the lkey rather than the rkey. */
static struct target spoiled(enum mistake mistake, uint32_t length, unsigned right, bool local)
{
	struct ibv_pd *pd = mistake == OTHER_PD ? MADE(ibv_alloc_pd(here.ctx)) : here.pd;
	unsigned access = mistake != NO_RIGHT ? ACCESS_ALL : local ? 0 : ACCESS_ALL & ~right;
	struct ibv_mr *mr = MADE(ibv_reg_mr(pd, here.rx + 4096, length, access));
	struct target target = { (uintptr_t)mr->addr, local != (mistake == SWAPPED_KEY) ? mr->lkey : mr->rkey };

	if (mistake == STALE_KEY) {
		OK(ibv_dereg_mr(mr));
		MADE(ibv_reg_mr(pd, here.rx + 4096, length, access));
	}
	target.rkey ^= mistake == WRONG_TAG;
	target.addr += mistake == BEFORE_START ? -8 : mistake == PAST_END ? 8 : 0;
	if (mistake == WRAPPING)
		target.addr = -8;
	return target;
}

static void try_every_bad_rkey(enum ibv_qp_type type)
{
	for (size_t i = 0; i < MISTAKES * (COUNT(one_sided) + 2); i++) {
		enum ibv_wr_opcode opcode = one_sided[i / MISTAKES % COUNT(one_sided)];
		uint32_t length = i / MISTAKES < COUNT(one_sided) ? 8 : LENGTH;
		struct target target = spoiled(i % MISTAKES, length, right_for(opcode), false);
		struct conn conn = CONNECT(.type = type);

		trying("opcode %d, %u bytes, mistake %zu", opcode, length, i % MISTAKES);
		SHARE(B, target);
		if (on(A))
			expect_failure(&conn, rdma_request(opcode, 0, target), tx_span(length), IBV_WC_REM_ACCESS_ERR);
		if (on(B)) {
			expect_responder_failure(&conn, IBV_EVENT_QP_ACCESS_ERR);
			CHECK(untouched(here.rx, BUF));
		} else {
			fill(here.tx, LENGTH, 1);
		}
	}
}

PAIR_TEST(error_bad_rkey_on_rc)
{
	try_every_bad_rkey(IBV_QPT_RC);
}

PAIR_TEST(error_bad_rkey_on_xrc)
{
	try_every_bad_rkey(IBV_QPT_XRC_SEND);
}

PAIR_TEST(error_bad_lkey_in_a_request)
{
	static const enum ibv_wr_opcode opcodes[] = {
		IBV_WR_SEND,
		IBV_WR_RDMA_WRITE,
		IBV_WR_RDMA_READ,
		IBV_WR_ATOMIC_FETCH_AND_ADD,
	};

	for (size_t i = 0; i < MISTAKES * COUNT(opcodes); i++) {
		enum ibv_wr_opcode opcode = opcodes[i / MISTAKES];
		struct target local = spoiled(i % MISTAKES, 8, 0, true);
		struct conn conn = CONNECT(.type = IBV_QPT_RC);

		trying("opcode %d, mistake %zu", opcode, i % MISTAKES);
		if (i % MISTAKES == NO_RIGHT && i / MISTAKES < 2)
			continue; /* local read is implied */
		if (on(A))
			expect_failure(&conn, rdma_request(opcode, 0, there.tx),
				       (struct ibv_sge){ local.addr, 8, local.rkey }, IBV_WC_LOC_PROT_ERR);
		if (on(B))
			EQ(state_of(conn.qp), IBV_QPS_RTS);
	}
	CHECK(untouched(here.rx, BUF));
}

static void expect_bad_receive(struct ibv_sge buffer, uint32_t length, enum ibv_wc_status at_b, enum ibv_wc_status at_a)
{
	struct conn conn = CONNECT(.type = IBV_QPT_RC);

	if (on(B)) {
		conn_recv(&conn, 1, buffer);
		conn_recv(&conn, 2, rx_slot(0));
	}
	if (on(A))
		expect_failure(&conn, request(IBV_WR_SEND, 0), tx_span(length), at_a);
	if (on(B)) {
		EQ(EXPECT(here.cq, 1, at_b).qp_num, conn.qp->qp_num);
		FLUSHED(here.cq, 2);
		EQ(state_of(conn.qp), IBV_QPS_ERR);
	}
}

PAIR_TEST(error_bad_lkey_in_a_receive)
{
	fill(here.tx, LENGTH, 1);
	for (int i = 0; i < 2 * MISTAKES; i++) {
		uint32_t length = i < MISTAKES ? 8 : LENGTH;
		struct target local = spoiled(i % MISTAKES, length, 0, true);

		trying("%u bytes, mistake %d", length, i % MISTAKES);
		expect_bad_receive((struct ibv_sge){ local.addr, length, local.rkey }, length, IBV_WC_LOC_PROT_ERR,
				   IBV_WC_REM_OP_ERR);
		CHECK(untouched(here.rx, 4096) && untouched(here.rx + 4096 + length, SLOT));
	}
}

PAIR_TEST(error_short_receive)
{
	static const uint32_t rooms[] = { 0, 99, 4096, LENGTH };

	fill(here.tx, BUF, 1);
	for (size_t i = 0; i < COUNT(rooms); i++) {
		trying("room for %u bytes", rooms[i]);
		expect_bad_receive(span(here.rx_mr, 0, rooms[i]), rooms[i] + 1, IBV_WC_LOC_LEN_ERR,
				   IBV_WC_REM_INV_REQ_ERR);
		CHECK(untouched(here.rx + rooms[i], SLOT));
	}
}

TEST(error_keeps_its_status_on_a_qp_that_is_its_own_peer)
{
	struct ibv_qp *qp = looped_qp(here.cq, IBV_QPT_RC);

	post_recv(qp, 1, rx_slot(0));
	OK(post(qp, request(IBV_WR_SEND, 2), tx_span(SLOT + 1)));
	EXPECT(here.cq, 1, IBV_WC_LOC_LEN_ERR);
	EXPECT(here.cq, 2, IBV_WC_REM_INV_REQ_ERR);
	qp = looped_qp(here.cq, IBV_QPT_RC);
	OK(post(qp, rdma_request(IBV_WR_RDMA_WRITE, 3, offset_by(there.rx, BUF)), tx_span(8)));
	EXPECT(here.cq, 3, IBV_WC_REM_ACCESS_ERR);
	CHECK(expect_event(IBV_EVENT_QP_ACCESS_ERR).element.qp == qp);
	QUIET(here.cq);
}

PAIR_TEST(error_right_missing_from_the_qp)
{
	for (size_t i = 0; i < COUNT(one_sided); i++) {
		struct tuning tuning = patient;
		struct conn conn;

		trying("opcode %d", one_sided[i]);
		tuning.access &= ~right_for(one_sided[i]);
		conn = CONNECT(.tuning = &tuning);
		if (on(A))
			EQ(conn_run(&conn, rdma_request(one_sided[i], 1, there.rx), tx_span(8)),
			   IBV_WC_REM_INV_REQ_ERR);
		if (on(B))
			expect_responder_failure(&conn, IBV_EVENT_QP_REQ_ERR);
	}
}

PAIR_TEST(error_misaligned_atomic)
{
	struct conn conn = CONNECT(.type = IBV_QPT_RC);

	if (on(A))
		expect_failure(&conn, rdma_request(IBV_WR_ATOMIC_FETCH_AND_ADD, 0, offset_by(there.rx, 4)), tx_span(8),
			       IBV_WC_REM_INV_REQ_ERR);
	if (on(B)) {
		expect_responder_failure(&conn, IBV_EVENT_QP_REQ_ERR);
		CHECK(untouched(here.rx, SLOT));
	}
}

PAIR_TEST(error_different_path_mtus)
{
	struct conn conn;

	there.mtu = am(A) ? IBV_MTU_1024 : IBV_MTU_256;
	conn = CONNECT(.type = IBV_QPT_RC);
	conn_prove(&conn); /* a small message hides it */
	if (on(A))
		EQ(conn_run(&conn, rdma_request(IBV_WR_RDMA_WRITE, 1, there.rx), tx_span(3000)),
		   IBV_WC_REM_INV_REQ_ERR);
}

PAIR_TEST(error_message_above_two_gib)
{
	struct ibv_mr *all = MADE(ibv_reg_mr(here.pd, NULL, SIZE_MAX, IBV_ACCESS_ON_DEMAND));
	struct ibv_sge sges[] = { { (uintptr_t)here.tx, 1U << 31, all->lkey },
				  { (uintptr_t)here.tx, 1U << 31, all->lkey } };
	struct conn conn = CONNECT(.type = IBV_QPT_RC);
	int error = conn_post_list(&conn, request(IBV_WR_SEND, 1), sges, 2); /* the sum is 0 in 32 bits */

	if (error)
		EQ(error, EINVAL);
	else
		EXPECT(here.cq, 1, IBV_WC_LOC_LEN_ERR);
}

PAIR_TEST(error_rnr_retries_run_out_unless_seven)
{
	for (uint8_t retries = 0; retries <= 7; retries++) {
		struct tuning tuning = patient;
		struct conn conn;

		trying("rnr_retry %d", retries);
		tuning.rnr_retry = retries;
		tuning.min_rnr_timer = 10;
		conn = CONNECT(.tuning = &tuning);
		if (on(A) && retries < 7)
			expect_failure(
				&conn,
				rdma_request(retries % 2 ? IBV_WR_SEND : IBV_WR_RDMA_WRITE_WITH_IMM, 0, there.rx),
				tx_span(8), IBV_WC_RNR_RETRY_EXC_ERR);
		if (on(B))
			EQ(state_of(conn.qp), IBV_QPS_RTS);
		if (retries < 7)
			continue;
		if (on(A)) {
			OK(conn_post(&conn, request(IBV_WR_SEND, 1), tx_span(8)));
			QUIET(here.cq);
		}
		if (on(B))
			conn_recv(&conn, 1, rx_slot(0));
		DONE(here.cq, 1);
	}
}

/* A message waits a moment for a receiver that is only behind with its completions, but not for ever. */
PAIR_TEST(error_rnr_comes_although_completions_are_unpolled)
{
	struct tuning tuning = patient;
	struct conn conn;

	tuning.rnr_retry = 0;
	conn = CONNECT(.tuning = &tuning);
	if (on(B))
		for (int i = 0; i < CONN_DEPTH; i++)
			conn_recv(&conn, i, rx_slot(i));
	if (on(A)) {
		for (int i = 0; i < CONN_DEPTH; i++)
			EQ(conn_run(&conn, request(IBV_WR_SEND, i), tx_span(8)), IBV_WC_SUCCESS);
		EQ(conn_run(&conn, request(IBV_WR_SEND, 0), tx_span(8)), IBV_WC_RNR_RETRY_EXC_ERR);
	}
	if (on(B))
		for (int i = 0; i < CONN_DEPTH; i++)
			DONE(here.cq, i);
}

PAIR_TEST(error_min_rnr_timer_zero_is_the_longest)
{
	struct tuning tuning = patient;
	long long start = now_ms();
	struct conn conn;

	tuning.rnr_retry = 1;
	tuning.min_rnr_timer = am(B) ? 0 : 1; /* the responder's counts */
	conn = CONNECT(.tuning = &tuning);
	if (on(A)) {
		EQ(conn_run(&conn, request(IBV_WR_SEND, 1), tx_span(8)), IBV_WC_RNR_RETRY_EXC_ERR);
		CHECK(now_ms() - start >= 655);
	}
}

enum absence {
	IN_RESET,
	IN_INIT,
	IN_ERROR,
	DESTROYED,
	JOINED_ELSEWHERE,
	ABSENCES,
};

static void make_absent(struct ibv_qp *qp, enum absence absence)
{
	force_state(qp, absence == IN_ERROR ? IBV_QPS_ERR : IBV_QPS_RESET);
	if (absence == IN_INIT)
		bring_to(qp, IBV_QPS_INIT, 0, patient);
	if (absence == DESTROYED)
		OK(ibv_destroy_qp(qp));
	if (absence == JOINED_ELSEWHERE) {
		struct far_side far = there;

		there.lid++;
		there.gid.raw[15] += 100;
		bring_up(qp, qp->qp_num, patient);
		there = far;
	}
}

/* Seven retries are finite, and nothing succeeds once the far QP has stopped. */
PAIR_TEST(error_retries_run_out_without_a_peer)
{
	for (int i = 0; i < 2 * ABSENCES; i++) {
		struct conn conn = CONNECT(.tuning = &hasty);

		trying("absence %d", i / 2);
		if (on(B))
			make_absent(conn.qp, i / 2);
		if (on(A)) {
			fill(here.tx, 8, 1);
			EQ(conn_run(&conn, rdma_request(i % 2 ? IBV_WR_SEND : IBV_WR_RDMA_WRITE, 1, there.rx),
				    tx_span(8)),
			   IBV_WC_RETRY_EXC_ERR);
			EQ(state_of(conn.qp), IBV_QPS_ERR);
		}
		if (on(B))
			CHECK(untouched(here.rx, 8));
	}
}

PAIR_TEST(error_wrong_psn_is_never_accepted)
{
	struct ibv_qp *qp = plain_qp(here.pd, here.cq, IBV_QPT_RC);
	struct ibv_qp_attr attr = qp_attr(qp, IBV_QPS_RTS, 0, hasty);
	uint32_t peer = qp->qp_num;

	swap(&peer, sizeof(peer));
	bring_to(qp, IBV_QPS_RTR, peer, hasty);
	attr.sq_psn = 1000;
	OK(ibv_modify_qp(qp, &attr, rts_mask(IBV_QPT_RC)));
	fill(here.tx, 8, 1);
	if (on(A)) {
		OK(post(qp, rdma_request(IBV_WR_RDMA_WRITE, 1, there.rx), tx_span(8)));
		EXPECT(here.cq, 1, IBV_WC_RETRY_EXC_ERR);
	}
	if (on(B))
		CHECK(untouched(here.rx, 8));
}

PAIR_TEST(error_on_uc_costs_only_that_message)
{
	struct conn conn = CONNECT(.type = IBV_QPT_UC);
	struct target bad = { there.rx.addr, there.rx.rkey ^ 1 };

	fill(here.tx, 20000, 1);
	if (on(A)) {
		EQ(conn_run(&conn, request(IBV_WR_SEND, 1), tx_span(20000)), IBV_WC_SUCCESS); /* no receive */
		EQ(conn_run(&conn, rdma_request(IBV_WR_RDMA_WRITE, 2, bad), tx_span(20000)), IBV_WC_SUCCESS);
	}
	if (on(B))
		QUIET(here.cq);
	conn_prove(&conn);
	CHECK(untouched(here.rx, 20000));
}

/* A send error stops only the send queue of an unreliable QP. */
PAIR_TEST(error_in_an_unreliable_send_leads_to_sqe)
{
	static const enum ibv_qp_type types[] = { IBV_QPT_UC, IBV_QPT_UD };

	for (size_t i = 0; i < COUNT(types); i++) {
		struct conn conn = CONNECT(.type = types[i]);

		if (on(B)) {
			EQ(conn_run(&conn, request(IBV_WR_SEND, 1), span(here.tx_mr, BUF, 8)), IBV_WC_LOC_PROT_ERR);
			EQ(state_of(conn.qp), IBV_QPS_SQE);
			EQ(conn_run(&conn, request(IBV_WR_SEND, 2), tx_span(8)), IBV_WC_WR_FLUSH_ERR);
		}
		conn_prove(&conn);
		if (on(A))
			conn_recv(&conn, 3, rx_slot(0));
		if (on(B)) {
			force_state(conn.qp, IBV_QPS_RTS);
			OK(conn_post(&conn, request(IBV_WR_SEND, 3), tx_span(8)));
		}
		DONE(here.cq, 3);
	}
}
