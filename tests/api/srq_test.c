/* Shared receive queues. */
#include "harness/harness.h"

static struct ibv_srq_attr query(struct ibv_srq *srq)
{
	struct ibv_srq_attr attr;

	OK(ibv_query_srq(srq, &attr));
	return attr;
}

static int modify(struct ibv_srq *srq, int mask, uint32_t value)
{
	return ibv_modify_srq(srq, &(struct ibv_srq_attr){ .max_wr = value, .srq_limit = value }, mask);
}

/* Both sides call it. */
static void deliver(const struct conn *conn, uint64_t id)
{
	if (on(A))
		EQ(conn_run(conn, request(IBV_WR_SEND, 1), tx_span(8)), IBV_WC_SUCCESS);
	if (on(B))
		EQ(DONE(here.cq, id).qp_num, conn->qp->qp_num);
}

TEST(srq_limits)
{
	struct ibv_srq_init_attr init = { .attr = { .max_wr = here.dev.max_srq_wr + 1, .max_sge = 1 } };
	struct ibv_sge sges[64] = { 0 };
	struct ibv_recv_wr wr = { .sg_list = sges }, *bad = NULL;
	struct ibv_srq *srq;

	REFUSED(ibv_create_srq(here.pd, &init), EINVAL);
	init.attr = (struct ibv_srq_attr){ .max_wr = 1, .max_sge = here.dev.max_srq_sge + 1 };
	REFUSED(ibv_create_srq(here.pd, &init), EINVAL);
	OK(ibv_destroy_srq(plain_srq(here.dev.max_srq_wr, here.dev.max_srq_sge)));
	init = (struct ibv_srq_init_attr){ .srq_context = &init, .attr = { .max_wr = 5, .max_sge = 2 } };
	srq = MADE(ibv_create_srq(here.pd, &init));
	CHECK(srq->srq_context == &init && srq->pd == here.pd && srq->context == here.ctx);
	CHECK(query(srq).max_wr == init.attr.max_wr && query(srq).max_sge == init.attr.max_sge &&
	      !query(srq).srq_limit);
	wr.num_sge = (int)init.attr.max_sge + 1;
	EQ(ibv_post_srq_recv(srq, &wr, &bad), EINVAL);
	for (uint32_t i = 0; i <= init.attr.max_wr; i++)
		EQ(try_srq(srq, i, rx_slot(0)), i < init.attr.max_wr ? 0 : ENOMEM);
	EQ(modify(srq, IBV_SRQ_LIMIT, init.attr.max_wr + 1), EINVAL);
}

PAIR_TEST(srq_serves_several_transports_in_order)
{
	struct ibv_srq *srq = plain_srq(16, 1);
	struct conn conns[3];

	conns[0] = CONNECT(.srq = srq);
	conns[1] = CONNECT(.srq = srq, .type = IBV_QPT_UD);
	conns[2] = CONNECT(.srq = srq, .type = IBV_QPT_UC);
	CHECK(!conns[0].cap.max_recv_wr);
	EQ(try_recv(conns[0].qp, 1, rx_slot(0)), EINVAL);
	for (int id = 0; id < 9; id++)
		post_srq(srq, id, rx_slot(id));
	for (int id = 0; id < 9; id++)
		deliver(&conns[id % 3], id);
	meet();
	for (int i = 0; i < 3; i++) {
		EQ(ibv_destroy_srq(srq), EBUSY);
		OK(ibv_destroy_qp(conns[i].qp));
	}
	OK(ibv_destroy_srq(srq));
}

PAIR_TEST(srq_keeps_interleaved_long_messages_apart)
{
	enum {
		QPS = 4,
		LENGTH = BUF / QPS,
	};
	struct ibv_srq *srq = plain_srq(QPS, 1);
	struct conn conns[QPS];

	for (int i = 0; i < QPS; i++) {
		fill(here.tx + i * LENGTH, LENGTH, i);
		post_srq(srq, i, span(here.rx_mr, i * LENGTH, LENGTH));
		conns[i] = CONNECT(.srq = srq);
	}
	for (int i = 0; am(A) && i < QPS; i++)
		OK(conn_post(&conns[i], request(IBV_WR_SEND, i), span(here.tx_mr, i * LENGTH, LENGTH - i)));
	for (int i = 0; i < QPS; i++) {
		struct ibv_wc wc = NEXT(here.cq);

		EQ(wc.status, IBV_WC_SUCCESS);
		if (am(B)) {
			EQ(wc.qp_num, conns[LENGTH - wc.byte_len].qp->qp_num);
			CHECK(filled(here.rx + wc.wr_id * LENGTH, wc.byte_len, LENGTH - wc.byte_len));
		}
	}
}

PAIR_TEST(srq_limit_fires_once_when_fewer_remain)
{
	struct conn conn = CONNECT(.srq = plain_srq(8, 1));

	for (int id = 0; id < 5; id++)
		conn_recv(&conn, id, rx_slot(id));
	OK(modify(conn.srq, IBV_SRQ_LIMIT, 3));
	EQ(query(conn.srq).srq_limit, 3);
	for (int id = 0; id < 5; id++) {
		deliver(&conn, id);
		if (am(B) && id == 2) {
			CHECK(expect_event(IBV_EVENT_SRQ_LIMIT_REACHED).element.srq == conn.srq);
			EQ(query(conn.srq).srq_limit, 0);
		}
		CHECK(!readable_within(here.ctx->async_fd, 0));
	}
}

PAIR_TEST(srq_resize_keeps_what_was_posted)
{
	struct conn conn = CONNECT(.srq = plain_srq(4, 1));

	for (int id = 0; id < 3; id++)
		conn_recv(&conn, id, rx_slot(id));
	deliver(&conn, 0);
	deliver(&conn, 1);
	if (on(B)) {
		for (int id = 3; id < 6; id++) /* so that the queue has wrapped */
			conn_recv(&conn, id, rx_slot(id));
		EQ(modify(conn.srq, IBV_SRQ_MAX_WR, 3), EINVAL);
		EQ(modify(conn.srq, IBV_SRQ_MAX_WR, here.dev.max_srq_wr + 1), EINVAL);
		OK(modify(conn.srq, IBV_SRQ_MAX_WR, 40));
		CHECK(query(conn.srq).max_wr >= 40);
		for (int id = 6; id < 42; id++)
			conn_recv(&conn, id, rx_slot(id));
	}
	for (int id = 2; id < 42; id++)
		deliver(&conn, id);
}

PAIR_TEST(srq_outlives_a_failed_qp)
{
	struct ibv_srq *srq = plain_srq(8, 1);
	struct conn conns[3];

	for (int i = 0; i < 3; i++) {
		post_srq(srq, i, rx_slot(i));
		conns[i] = CONNECT(.srq = srq);
	}
	if (on(B)) {
		force_state(conns[0].qp, IBV_QPS_ERR);
		CHECK(expect_event(IBV_EVENT_QP_LAST_WQE_REACHED).element.qp == conns[0].qp);
		EMPTY(here.cq);
	}
	if (on(A))
		EQ(conn_run(&conns[1], request(IBV_WR_SEND, 1), tx_span(SLOT + 1)), IBV_WC_REM_INV_REQ_ERR);
	CHECK(on(A) || EXPECT(here.cq, 0, IBV_WC_LOC_LEN_ERR).qp_num == conns[1].qp->qp_num);
	CHECK(expect_event(IBV_EVENT_QP_LAST_WQE_REACHED).element.qp == conns[1].qp);
	deliver(&conns[2], 1);
}
