/* The send and receive queues: flags, depth, chains, ordering and the ibv_wr_* calls. */
#include "harness/harness.h"

static struct ibv_send_wr write_request(uint64_t id, unsigned flags)
{
	struct ibv_send_wr wr = rdma_request(IBV_WR_RDMA_WRITE, id, there.rx);

	wr.send_flags = flags;
	return wr;
}

/* The key is not looked at, and the bytes are free once the call returns. */
static void send_inline(const struct conn *conn, uint32_t length, int pieces)
{
	struct ibv_send_wr wr = request(IBV_WR_SEND, length);
	uint8_t bytes[2048];
	struct ibv_sge sges[] = {
		{ (uintptr_t)bytes, pieces == 1 ? length : length / 7, 0 },
		{ (uintptr_t)bytes + length / 7, length / 2, 0 },
		{ (uintptr_t)bytes + length / 7 + length / 2, length - length / 7 - length / 2, 0 },
	};

	CHECK(length <= sizeof(bytes));
	fill(bytes, length, length);
	wr.send_flags |= IBV_SEND_INLINE;
	EQ(conn_post_list(conn, wr, sges, pieces), length <= conn->cap.max_inline_data ? 0 : EINVAL);
	explicit_bzero(bytes, length);
}

PAIR_TEST(post_inline_up_to_the_reported_limit)
{
	static const enum ibv_qp_type types[] = { IBV_QPT_RC, IBV_QPT_UC, IBV_QPT_UD, IBV_QPT_XRC_SEND };

	for (size_t form = 0; form < 4 * COUNT(types); form++) {
		struct conn conn = CONNECT(.type = types[form / 4], .builder = form & 1);
		uint32_t lengths[] = { 0, 1, 61, conn.cap.max_inline_data }, header = conn.ah ? GRH : 0;
		int pieces = form & 2 ? 3 : 1;

		trying("form %zu", form);
		for (size_t i = 0; am(B) && i < COUNT(lengths); i++)
			conn_recv(&conn, i, span(here.rx_mr, 4096 * i, 4096));
		if (on(A)) {
			send_inline(&conn, conn.cap.max_inline_data + 1, pieces);
			for (size_t i = 0; i < COUNT(lengths); i++)
				send_inline(&conn, lengths[i], pieces);
		}
		for (size_t i = 0; i < COUNT(lengths); i++) {
			struct ibv_wc wc = DONE(here.cq, am(A) ? lengths[i] : i);

			if (am(B))
				CHECK(wc.byte_len == header + lengths[i] &&
				      filled(here.rx + 4096 * i + header, lengths[i], lengths[i]));
		}
	}
}

PAIR_TEST(post_inline_bytes_survive_retransmission)
{
	struct conn conn = CONNECT(.type = IBV_QPT_RC);

	if (on(A)) {
		send_inline(&conn, 100, 3);
		QUIET(here.cq);
	}
	if (on(B)) {
		conn_recv(&conn, 1, rx_slot(0));
		DONE(here.cq, 1);
		CHECK(filled(here.rx, 100, 100));
	}
}

PAIR_TEST(post_unsignaled_completes_only_under_sq_sig_all)
{
	for (int all = 0; all < 2; all++) {
		struct conn conn = CONNECT(.signal_all = all);

		if (!on(A))
			continue;
		OK(conn_post(&conn, write_request(1, 0), tx_span(8)));
		OK(conn_post(&conn, write_request(2, IBV_SEND_SIGNALED), tx_span(8)));
		if (all)
			DONE(here.cq, 1);
		DONE(here.cq, 2);
	}
}

PAIR_TEST(post_send_slot_is_free_only_after_a_poll)
{
	for (int builder = 0; builder < 2; builder++) {
		struct conn conn = CONNECT(.depth = 5, .builder = builder);
		uint32_t depth = conn.cap.max_send_wr;

		if (!on(A))
			continue;
		for (uint32_t id = 0; id < depth; id++)
			OK(conn_post(&conn, write_request(id, id == 2 ? IBV_SEND_SIGNALED : 0), tx_span(8)));
		usleep(QUIET_MS * 1000);
		EQ(conn_post(&conn, write_request(99, 0), tx_span(8)), ENOMEM);
		DONE(here.cq, 2); /* frees itself and the two before it */
		for (int i = 0; i < 3; i++)
			OK(conn_post(&conn, write_request(99, 0), tx_span(8)));
		QUIET(here.cq);
		EQ(conn_post(&conn, write_request(99, IBV_SEND_SIGNALED), tx_span(8)), ENOMEM);
	}
}

TEST(post_chain_stops_at_its_first_bad_request)
{
	struct ibv_qp *qp = looped_qp(here.cq, IBV_QPT_RC);
	struct ibv_sge sges[64] = { tx_span(8) };
	struct ibv_send_wr sends[3], *bad_send = NULL;
	struct ibv_recv_wr receives[3], *bad_receive = NULL;

	for (int i = 0; i < 3; i++) {
		sends[i] = write_request(i, IBV_SEND_SIGNALED);
		sends[i].sg_list = sges;
		sends[i].num_sge = i == 1 ? COUNT(sges) : 1;
		sends[i].next = i < 2 ? &sends[i + 1] : NULL;
		receives[i] = (struct ibv_recv_wr){ 10 + i, i < 2 ? &receives[i + 1] : NULL, sges, sends[i].num_sge };
	}
	EQ(ibv_post_send(qp, sends, &bad_send), EINVAL);
	EQ(ibv_post_recv(qp, receives, &bad_receive), EINVAL);
	CHECK(bad_send == &sends[1] && bad_receive == &receives[1]);
	sends[2].num_sge = receives[2].num_sge = -1;
	EQ(ibv_post_send(qp, &sends[2], &bad_send), EINVAL);
	EQ(ibv_post_recv(qp, &receives[2], &bad_receive), EINVAL);
	DONE(here.cq, 0);
	force_state(qp, IBV_QPS_ERR);
	FLUSHED(here.cq, 10);
	EMPTY(here.cq);
}

TEST(post_receive_queue_is_as_deep_as_reported)
{
	struct ibv_qp_init_attr attr = {
		.send_cq = here.cq, .recv_cq = here.cq, .cap = { 1, 5, 1, 1, 0 }, .qp_type = IBV_QPT_RC
	};
	struct ibv_qp *qp = MADE(ibv_create_qp(here.pd, &attr));

	bring_to(qp, IBV_QPS_INIT, 0, patient);
	for (uint32_t i = 0; i <= attr.cap.max_recv_wr; i++)
		EQ(try_recv(qp, i, rx_slot(0)), i < attr.cap.max_recv_wr ? 0 : ENOMEM);
}

TEST(post_refuses_what_the_transport_lacks)
{
	struct ibv_qp *rc = looped_qp(here.cq, IBV_QPT_RC), *uc = looped_qp(here.cq, IBV_QPT_UC);
	struct ibv_qp *ud = looped_qp(here.cq, IBV_QPT_UD);
	struct ibv_send_wr read = rdma_request(IBV_WR_RDMA_READ, 1, there.rx);

	EQ(post(uc, read, tx_span(8)), EINVAL);
	EQ(post(uc, rdma_request(IBV_WR_ATOMIC_FETCH_AND_ADD, 1, there.rx), tx_span(8)), EINVAL);
	EQ(post(ud, write_request(1, IBV_SEND_SIGNALED), tx_span(8)), EINVAL);
	EQ(post(ud, datagram(1, NULL, ud->qp_num, QKEY), tx_span(8)), EINVAL);
	EQ(post(rc, request(IBV_WR_TSO, 1), tx_span(8)), EINVAL);
	EQ(post(rc, request(99, 1), tx_span(8)), EINVAL);
	QUIET(here.cq);
	EQ(state_of(rc), IBV_QPS_RTS);
}

/* Without the fence, the WRITE could take the buffer before the READ has filled it. */
PAIR_TEST(post_fence_waits_for_earlier_reads)
{
	enum {
		LENGTH = BUF / 2,
	};
	struct conn conn = CONNECT(.type = IBV_QPT_RC);

	for (int round = 0; round < 10; round++) {
		if (on(B))
			fill(here.tx, LENGTH, round);
		if (on(A)) {
			OK(conn_post(&conn, rdma_request(IBV_WR_RDMA_READ, 1, there.tx), tx_span(LENGTH)));
			OK(conn_post(&conn, write_request(2, IBV_SEND_SIGNALED | IBV_SEND_FENCE),
				     span(here.tx_mr, LENGTH - 100, 100)));
			DONE(here.cq, 1);
			DONE(here.cq, 2);
		}
		if (on(B))
			CHECK(!memcmp(here.rx, here.tx + LENGTH - 100, 100));
	}
}

/* Small and large requests take different paths, yet act on the target in the order posted. */
PAIR_TEST(post_order_holds_across_sizes_and_opcodes)
{
	static const uint32_t lengths[] = { 8, 100000, 16, 5000, 64, 60000, 8 };
	struct conn conn = CONNECT(.type = IBV_QPT_RC);

	for (int round = 0; round < 20; round++) {
		if (on(B))
			conn_recv(&conn, 1, span(here.rx_mr, 0, BUF));
		if (!on(A))
			continue;
		for (size_t i = 0; i < COUNT(lengths); i++) {
			bool send = i == round % COUNT(lengths);

			((uint64_t *)here.tx)[i] = round * 100 + i;
			OK(conn_post(&conn, rdma_request(send ? IBV_WR_SEND : IBV_WR_RDMA_WRITE, i, there.rx),
				     span(here.tx_mr, 8 * i, lengths[i])));
			OK(conn_post(&conn,
				     rdma_request(i % 2 ? IBV_WR_ATOMIC_FETCH_AND_ADD : IBV_WR_RDMA_READ, i, there.rx),
				     span(here.rx_mr, 8 * i, 8)));
			/* A READ may see later writes, unless they are fenced. */
			OK(conn_post(&conn, write_request(0, IBV_SEND_FENCE), tx_span(0)));
		}
		for (size_t i = 0; i < COUNT(lengths); i++) {
			DONE(here.cq, i);
			DONE(here.cq, i);
			EQ(((uint64_t *)here.rx)[i], round * 100 + i);
		}
	}
}

PAIR_TEST(post_more_reads_than_max_rd_atomic)
{
	struct tuning one_at_a_time = patient;
	struct conn conn;

	one_at_a_time.rd_atomic = 1;
	fill(here.tx, BUF, 1);
	conn = CONNECT(.tuning = &one_at_a_time);
	for (int i = 0; i < CONN_DEPTH; i++)
		OK(conn_post(&conn, rdma_request(IBV_WR_RDMA_READ, i, offset_by(there.tx, 4096 * i)),
			     span(here.rx_mr, 4096 * i, 4096)));
	for (int i = 0; i < CONN_DEPTH; i++)
		DONE(here.cq, i);
	CHECK(filled(here.rx, 4096 * CONN_DEPTH, 1));
}

static void build_write(struct ibv_qp_ex *qp, uint64_t id, int sge_count)
{
	struct ibv_sge sges[64] = { tx_span(8) };
	struct ibv_send_wr wr = write_request(id, IBV_SEND_SIGNALED);

	wr.sg_list = sges;
	wr.num_sge = sge_count;
	build(qp, &wr);
}

PAIR_TEST(post_builder_batch_is_all_or_nothing)
{
	struct conn conn = CONNECT(.builder = true, .depth = 4);
	struct ibv_qp_ex *qp = MADE(ibv_qp_to_qp_ex(conn.qp));

	ibv_wr_start(qp);
	build_write(qp, 100, 1);
	ibv_wr_abort(qp);

	ibv_wr_start(qp);
	build_write(qp, 101, 1);
	build_write(qp, 102, (int)conn.cap.max_send_sge + 1);
	build_write(qp, 103, 1);
	EQ(ibv_wr_complete(qp), EINVAL);

	ibv_wr_start(qp);
	for (uint32_t i = 0; i <= conn.cap.max_send_wr; i++)
		build_write(qp, 104, 1);
	EQ(ibv_wr_complete(qp), ENOMEM);

	ibv_wr_start(qp);
	OK(ibv_wr_complete(qp));

	ibv_wr_start(qp);
	for (uint32_t id = 0; id < conn.cap.max_send_wr; id++)
		build_write(qp, id, 1);
	QUIET(here.cq);
	OK(ibv_wr_complete(qp));
	for (uint32_t id = 0; id < conn.cap.max_send_wr; id++)
		DONE(here.cq, id);
	OK(post(conn.qp, write_request(9, IBV_SEND_SIGNALED), tx_span(8))); /* the two calls share one queue */
	DONE(here.cq, 9);
}

TEST(post_builder_exists_only_when_asked_and_possible)
{
	struct ibv_qp_init_attr_ex attr = {
		.send_cq = here.cq,
		.recv_cq = here.cq,
		.qp_type = IBV_QPT_UD,
		.comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
		.pd = here.pd,
		.send_ops_flags = IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_RDMA_READ,
	};

	CHECK(!ibv_qp_to_qp_ex(plain_qp(here.pd, here.cq, IBV_QPT_RC)));
	REFUSED(ibv_create_qp_ex(here.ctx, &attr), EOPNOTSUPP);
	attr.send_ops_flags = IBV_QP_EX_WITH_TSO;
	REFUSED(ibv_create_qp_ex(here.ctx, &attr), EOPNOTSUPP);
}

/* Headers before rdma-core 45 lack it, so it is spelled out. It is the second after wr_abort in struct ibv_qp_ex. */
TEST(post_flush_needs_its_right)
{
	enum {
		WITH_FLUSH = 1 << 11,
		ACCESS_FLUSH_GLOBAL = 1 << 8,
		FLUSH_GLOBAL = 1,
		WC_FLUSH = 8,
	};
	struct ibv_qp_init_attr_ex attr = {
		.send_cq = here.cq,
		.recv_cq = here.cq,
		.cap = { .max_send_wr = 2 },
		.qp_type = IBV_QPT_RC,
		.sq_sig_all = 1,
		.comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
		.pd = here.pd,
		.send_ops_flags = WITH_FLUSH,
	};
	struct ibv_qp_ex *qp = MADE(ibv_qp_to_qp_ex(MADE(ibv_create_qp_ex(here.ctx, &attr))));
	struct target targets[] = { target_in(region(4096, ACCESS_ALL | ACCESS_FLUSH_GLOBAL), 0), there.rx };
	void (*flush)(struct ibv_qp_ex *, uint32_t, uint64_t, size_t, uint8_t, uint8_t);

	memcpy(&flush, (char *)&qp->wr_abort + 2 * sizeof(flush), sizeof(flush));
	bring_up(&qp->qp_base, qp->qp_base.qp_num, patient);
	for (size_t i = 0; i < COUNT(targets); i++) {
		ibv_wr_start(qp);
		qp->wr_id = i;
		flush(qp, targets[i].rkey, targets[i].addr, 4096, FLUSH_GLOBAL, 0);
		OK(ibv_wr_complete(qp));
		EQ(EXPECT(here.cq, i, i ? IBV_WC_REM_ACCESS_ERR : IBV_WC_SUCCESS).opcode, WC_FLUSH);
	}
}
