/* Creating QPs, and every cell of their state machine. */
#include "harness/harness.h"

static const enum ibv_qp_type types[] = { IBV_QPT_RC, IBV_QPT_UC, IBV_QPT_UD, IBV_QPT_XRC_SEND, IBV_QPT_XRC_RECV };

static struct ibv_qp *qp_of_type(enum ibv_qp_type type)
{
	if (type == IBV_QPT_XRC_RECV)
		return xrc_target(MADE(open_xrcd(-1, O_CREAT)));
	return type == IBV_QPT_XRC_SEND ? xrc_initiator() : plain_qp(here.pd, here.cq, type);
}

static void put_in(struct ibv_qp *qp, enum ibv_qp_state state)
{
	force_state(qp, IBV_QPS_RESET);
	bring_to(qp, state, qp->qp_num, patient);
	if (state > IBV_QPS_RTS)
		force_state(qp, state);
}

static int required_mask(enum ibv_qp_type type, enum ibv_qp_state from, enum ibv_qp_state to)
{
	if (from == IBV_QPS_RESET && to == IBV_QPS_INIT)
		return init_mask(type);
	if (from == IBV_QPS_INIT && to == IBV_QPS_RTR)
		return rtr_mask(type);
	return from == IBV_QPS_RTR && to == IBV_QPS_RTS ? rts_mask(type) : IBV_QP_STATE;
}

static int drained_mask(enum ibv_qp_type type)
{
	const int connected =
		IBV_QP_AV | IBV_QP_ALT_PATH | IBV_QP_ACCESS_FLAGS | IBV_QP_PKEY_INDEX | IBV_QP_PATH_MIG_STATE;
	const int requester =
		IBV_QP_PORT | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC;
	const int responder = IBV_QP_PORT | IBV_QP_TIMEOUT | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;

	if (type == IBV_QPT_UD)
		return IBV_QP_PKEY_INDEX | IBV_QP_QKEY;
	return connected | (type == IBV_QPT_RC || type == IBV_QPT_XRC_SEND ? requester : 0) |
	       (type == IBV_QPT_RC || type == IBV_QPT_XRC_RECV ? responder : 0);
}

static int optional_mask(enum ibv_qp_type type, enum ibv_qp_state from, enum ibv_qp_state to)
{
	bool ud = type == IBV_QPT_UD, responds = type == IBV_QPT_RC || type == IBV_QPT_XRC_RECV;

	if (to == IBV_QPS_INIT)
		return init_mask(type);
	if (to == IBV_QPS_RTR)
		return IBV_QP_PKEY_INDEX | (ud ? IBV_QP_QKEY : IBV_QP_ALT_PATH | IBV_QP_ACCESS_FLAGS);
	if (to == IBV_QPS_RTS)
		return IBV_QP_CUR_STATE | (responds ? IBV_QP_MIN_RNR_TIMER : 0) |
		       (ud ? IBV_QP_QKEY : IBV_QP_ALT_PATH | IBV_QP_ACCESS_FLAGS | IBV_QP_PATH_MIG_STATE);
	if (to == IBV_QPS_SQD)
		return from == IBV_QPS_RTS ? IBV_QP_EN_SQD_ASYNC_NOTIFY : drained_mask(type);
	return 0;
}

static int ignored_mask(enum ibv_qp_type type)
{
	if (type == IBV_QPT_XRC_SEND)
		return IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
	return type == IBV_QPT_XRC_RECV ? IBV_QP_MAX_QP_RD_ATOMIC | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY : 0;
}

static bool is_legal(enum ibv_qp_state from, enum ibv_qp_state to)
{
	if (to == IBV_QPS_RESET || to == IBV_QPS_ERR)
		return true;
	if (from == IBV_QPS_RTS || from == IBV_QPS_SQD)
		return to == IBV_QPS_RTS || to == IBV_QPS_SQD;
	return (from < IBV_QPS_RTS && to == from + 1) || (from == IBV_QPS_INIT && to == from);
}

static void try_transition(struct ibv_qp *qp, enum ibv_qp_state from, enum ibv_qp_state to, int mask, bool allowed)
{
	struct ibv_qp_attr attr = qp_attr(qp, to, qp->qp_num, patient);

	trying("type %d from state %d to %d with mask %#x", qp->qp_type, from, to, mask);
	attr.cur_qp_state = from;
	attr.alt_ah_attr = attr.ah_attr;
	attr.alt_port_num = PORT;
	EQ(ibv_modify_qp(qp, &attr, mask), allowed ? 0 : EINVAL);
	EQ(state_of(qp), allowed ? to : from);
	if (allowed)
		put_in(qp, from);
}

static void try_every_mask(struct ibv_qp *qp, enum ibv_qp_state from, enum ibv_qp_state to)
{
	int required = required_mask(qp->qp_type, from, to);
	int optional = optional_mask(qp->qp_type, from, to) | ignored_mask(qp->qp_type);

	try_transition(qp, from, to, required, true);
	try_transition(qp, from, to, required | optional, true);
	for (int bit = IBV_QP_CUR_STATE; bit <= IBV_QP_DEST_QPN; bit <<= 1)
		try_transition(qp, from, to, required ^ bit, optional & ~required & bit);
}

TEST(qp_transitions_take_exactly_their_attributes)
{
	for (size_t i = 0; i < COUNT(types); i++) {
		struct ibv_qp *qp = qp_of_type(types[i]);

		for (enum ibv_qp_state from = IBV_QPS_RESET; from <= IBV_QPS_ERR; from++) {
			if (from == IBV_QPS_SQE) /* only an error leads there */
				continue;
			put_in(qp, from);
			for (enum ibv_qp_state to = IBV_QPS_RESET; to <= IBV_QPS_UNKNOWN; to++) {
				if (from == IBV_QPS_RESET && to == IBV_QPS_ERR) /* adapters disagree */
					continue;
				if (is_legal(from, to))
					try_every_mask(qp, from, to);
				else
					try_transition(qp, from, to, required_mask(types[i], to - 1, to), false);
			}
		}
	}
}

static void expect_refusal(struct ibv_qp *qp, struct ibv_qp_attr attr)
{
	enum ibv_qp_state from = attr.qp_state - 1;

	put_in(qp, from);
	EQ(ibv_modify_qp(qp, &attr, required_mask(qp->qp_type, from, attr.qp_state)), EINVAL);
	EQ(state_of(qp), from);
}

#define OUT_OF_RANGE(to, field, value)                                                                                 \
	do {                                                                                                           \
		struct ibv_qp_attr attr = qp_attr(qp, to, 1000, patient);                                              \
		trying(#field " = " #value);                                                                           \
		attr.field = value;                                                                                    \
		expect_refusal(qp, attr);                                                                              \
	} while (0)

TEST(qp_attributes_out_of_range_are_refused)
{
	struct ibv_qp *qp = qp_of_type(IBV_QPT_RC);

	OUT_OF_RANGE(IBV_QPS_INIT, port_num, 0);
	OUT_OF_RANGE(IBV_QPS_INIT, port_num, 2);
	OUT_OF_RANGE(IBV_QPS_INIT, pkey_index, here.port.pkey_tbl_len);
	OUT_OF_RANGE(IBV_QPS_RTR, path_mtu, 0);
	OUT_OF_RANGE(IBV_QPS_RTR, path_mtu, IBV_MTU_4096 + 1);
	OUT_OF_RANGE(IBV_QPS_RTR, ah_attr.port_num, 2);
	OUT_OF_RANGE(IBV_QPS_RTR, max_dest_rd_atomic, here.dev.max_qp_rd_atom + 1);
	OUT_OF_RANGE(IBV_QPS_RTS, max_rd_atomic, here.dev.max_qp_init_rd_atom + 1);
	if (needs_grh()) {
		OUT_OF_RANGE(IBV_QPS_RTR, ah_attr.is_global, 0);
		OUT_OF_RANGE(IBV_QPS_RTR, ah_attr.grh.sgid_index, here.port.gid_tbl_len - 1);
	}
}

TEST(qp_query_returns_what_was_set)
{
	struct ibv_qp_init_attr made = {
		.qp_context = &made,
		.send_cq = here.cq,
		.recv_cq = plain_cq(4),
		.cap = { 5, 6, 2, 3, 40 },
		.qp_type = IBV_QPT_RC,
		.sq_sig_all = 1,
	};
	const struct tuning odd = { 19, 5, 3, 11, 2, IBV_ACCESS_REMOTE_READ };
	struct ibv_qp *qp = MADE(ibv_create_qp(here.pd, &made));
	struct ibv_qp_init_attr init;
	struct ibv_qp_attr attr;

	CHECK(qp->qp_num > 1 && qp->qp_num < 1 << 24 && qp->state == IBV_QPS_RESET && qp->qp_context == &made);
	bring_up(qp, 0xabcde, odd);
	EQ(qp->state, IBV_QPS_RTS);
	OK(ibv_query_qp(qp, &attr, 0x1fffff, &init));
	CHECK(init.qp_context == &made && init.send_cq == here.cq && init.recv_cq == made.recv_cq && !init.srq);
	CHECK(init.qp_type == IBV_QPT_RC && init.sq_sig_all);
	CHECK(!memcmp(&init.cap, &made.cap, sizeof(made.cap)) && !memcmp(&attr.cap, &made.cap, sizeof(made.cap)));
	CHECK(attr.qp_state == IBV_QPS_RTS && attr.cur_qp_state == IBV_QPS_RTS && attr.port_num == PORT);
	CHECK(attr.dest_qp_num == 0xabcde && attr.path_mtu == path_mtu() && attr.qp_access_flags == odd.access);
	CHECK(attr.timeout == 19 && attr.retry_cnt == 5 && attr.rnr_retry == 3 && attr.min_rnr_timer == 11);
	CHECK(attr.max_rd_atomic == 2 && attr.max_dest_rd_atomic == 2);
	CHECK(attr.sq_psn == FIRST_PSN && attr.rq_psn == FIRST_PSN);
	CHECK(attr.ah_attr.dlid == there.lid && attr.ah_attr.port_num == PORT && attr.ah_attr.is_global == needs_grh());
}

TEST(qp_creation_reaches_each_limit_and_no_further)
{
	const uint32_t wrs = here.dev.max_qp_wr, sges = here.dev.max_sge;
	const struct ibv_qp_cap too_much[] = {
		{ wrs + 1, 1, 1, 1, 0 },    { 1, wrs + 1, 1, 1, 0 },  { 1, 1, sges + 1, 1, 0 },
		{ 1, 1, 1, sges + 1, 0 },   { 1, 1, 1, 1, 1U << 20 }, { UINT32_MAX, 1, 1, 1, 0 },
		{ 1, 1, 1, 1, UINT32_MAX },
	};
	struct ibv_qp_init_attr attr = { .send_cq = here.cq, .recv_cq = here.cq, .qp_type = IBV_QPT_RC };

	for (size_t i = 0; i < COUNT(too_much); i++) {
		trying("row %zu", i);
		attr.cap = too_much[i];
		REFUSED(ibv_create_qp(here.pd, &attr), EINVAL);
	}
	attr.cap = (struct ibv_qp_cap){ wrs, wrs, sges, sges, 0 };
	OK(ibv_destroy_qp(MADE(ibv_create_qp(here.pd, &attr))));
	CHECK(attr.cap.max_inline_data >= 16); /* some programs send inline without asking */
	attr.recv_cq = NULL;
	REFUSED(ibv_create_qp(here.pd, &attr), EINVAL);
}

TEST(qp_posting_needs_the_right_state)
{
	struct ibv_qp *qp = qp_of_type(IBV_QPT_RC);

	for (enum ibv_qp_state state = IBV_QPS_RESET; state < IBV_QPS_RTS; state++) {
		put_in(qp, state);
		EQ(try_recv(qp, 1, rx_slot(0)), state == IBV_QPS_RESET ? EINVAL : 0);
		EQ(post(qp, request(IBV_WR_SEND, 2), tx_span(8)), EINVAL);
	}
	EMPTY(here.cq);
}

TEST(qp_in_error_flushes_old_and_new_work_in_order)
{
	for (size_t i = 0; i < 3; i++) {
		struct ibv_qp *qp = looped_qp(here.cq, types[i]);
		struct ibv_send_wr unsignaled = datagram(4, ah_there(), qp->qp_num, QKEY);

		unsignaled.send_flags = 0;
		post_recv(qp, 1, rx_slot(0));
		post_recv(qp, 2, rx_slot(0));
		force_state(qp, IBV_QPS_ERR);
		post_recv(qp, 3, rx_slot(0));
		OK(post(qp, unsignaled, tx_span(8)));
		for (int id = 1; id <= 4; id++)
			EQ(FLUSHED(here.cq, id).qp_num, qp->qp_num);
	}
	QUIET(here.cq);
	CHECK(!readable_within(here.ctx->async_fd, 0));
}

TEST(qp_reset_and_destroy_drop_only_their_own_completions)
{
	struct ibv_qp *qp[3];

	for (int i = 0; i < 3; i++) {
		qp[i] = looped_qp(here.cq, IBV_QPT_RC);
		force_state(qp[i], IBV_QPS_ERR);
	}
	for (int id = 0; id < 9; id++)
		post_recv(qp[id % 3], id, rx_slot(0));
	force_state(qp[0], IBV_QPS_RESET);
	OK(ibv_destroy_qp(qp[2]));
	for (int id = 1; id < 9; id += 3)
		FLUSHED(here.cq, id);
	EMPTY(here.cq);
}

PAIR_TEST(qp_works_again_after_reset)
{
	struct conn conn = CONNECT(.type = IBV_QPT_RC);

	for (int round = 0; round < 3; round++) {
		conn_prove(&conn);
		if (on(B))
			conn_recv(&conn, 1, rx_slot(0));
		if (on(B))
			OK(conn_post(&conn, request(IBV_WR_SEND, 2), tx_span(8))); /* waits for a receive in vain */
		usleep(20000);
		meet();
		force_state(conn.qp, IBV_QPS_RESET);
		usleep(20000);
		meet();
		bring_up(conn.qp, conn.far.qp_num, patient);
	}
	QUIET(here.cq);
}

PAIR_TEST(qp_in_sqd_finishes_old_sends_and_holds_new_ones)
{
	struct conn conn = CONNECT(.type = IBV_QPT_RC);
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_SQD, .en_sqd_async_notify = 1 };
	struct ibv_qp_init_attr init;

	if (on(A)) {
		OK(conn_post(&conn, request(IBV_WR_SEND, 1), tx_span(8)));
		QUIET(here.cq);
		OK(ibv_modify_qp(conn.qp, &attr, IBV_QP_STATE | IBV_QP_EN_SQD_ASYNC_NOTIFY));
		OK(conn_post(&conn, request(IBV_WR_SEND, 2), tx_span(8)));
		OK(ibv_query_qp(conn.qp, &attr, IBV_QP_STATE, &init));
		CHECK(attr.sq_draining && !readable_within(here.ctx->async_fd, 0));
		conn_recv(&conn, 5, rx_slot(0));
	}
	if (on(B)) {
		conn_recv(&conn, 3, rx_slot(0));
		conn_recv(&conn, 4, rx_slot(1));
		DONE(here.cq, 3);
	}
	if (on(A)) {
		CHECK(expect_event(IBV_EVENT_SQ_DRAINED).element.qp == conn.qp);
		DONE(here.cq, 1);
		OK(ibv_query_qp(conn.qp, &attr, IBV_QP_STATE, &init));
		CHECK(attr.qp_state == IBV_QPS_SQD && !attr.sq_draining);
	}
	if (on(B)) {
		QUIET(here.cq);
		EQ(conn_run(&conn, request(IBV_WR_SEND, 6), tx_span(8)), IBV_WC_SUCCESS);
	}
	if (on(A)) {
		DONE(here.cq, 5); /* it still receives */
		force_state(conn.qp, IBV_QPS_RTS);
		DONE(here.cq, 2);
	}
	if (on(B))
		DONE(here.cq, 4);
}

PAIR_TEST(qp_in_rtr_reports_its_first_packet_once)
{
	struct ibv_qp *qp = plain_qp(here.pd, here.cq, IBV_QPT_RC);
	uint32_t peer = qp->qp_num;

	swap(&peer, sizeof(peer));
	bring_to(qp, am(A) ? IBV_QPS_RTS : IBV_QPS_RTR, peer, patient);
	for (int id = 0; id < 2; id++) {
		if (on(A)) {
			OK(post(qp, rdma_request(IBV_WR_RDMA_WRITE, id, there.rx), tx_span(8)));
			DONE(here.cq, id);
		}
	}
	if (on(B)) {
		CHECK(expect_event(IBV_EVENT_COMM_EST).element.qp == qp);
		CHECK(!readable_within(here.ctx->async_fd, 0));
	}
}

PAIR_TEST(qp_retries_until_its_peer_is_ready)
{
	struct ibv_qp *qp = plain_qp(here.pd, here.cq, IBV_QPT_RC);
	struct tuning brisk = patient;
	uint32_t peer = qp->qp_num;

	brisk.timeout = 17;
	swap(&peer, sizeof(peer));
	if (on(A)) {
		bring_up(qp, peer, brisk);
		OK(post(qp, rdma_request(IBV_WR_RDMA_WRITE, 1, there.rx), tx_span(8)));
		QUIET(here.cq);
	}
	if (on(B))
		bring_up(qp, peer, brisk);
	if (on(A))
		DONE(here.cq, 1);
}
