/* The fast path remembers its last keys, and takes large messages in lists. It must still notice every fault. */
#include "harness/harness.h"

#include <sys/mman.h>

enum {
	SMALL = 8,
	STREAM = 48,
	PAGE = 4096,
	LARGE = 5 * PAGE,
	LIST = 12,
	ODD_ONE = 3,
};

enum change {
	DEREGISTERED,
	REPLACED, /* by a region over the same bytes */
	SHRUNK,
	MOVED_TO_OTHER_PD,
	UNMAPPED,
	READ_ONLY,
	CHANGES,
};

static void spoil(struct ibv_mr *mr, enum change change)
{
	void *address = mr->addr;

	if (change == DEREGISTERED || change == REPLACED)
		OK(ibv_dereg_mr(mr));
	if (change == REPLACED)
		MADE(ibv_reg_mr(here.pd, address, PAGE, ACCESS_ALL));
	else if (change == SHRUNK)
		OK(ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_TRANSLATION, NULL, address, SMALL - 1, 0));
	else if (change == MOVED_TO_OTHER_PD)
		OK(ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_PD, MADE(ibv_alloc_pd(here.ctx)), NULL, 0, 0));
	else if (change == UNMAPPED)
		OK(mprotect(address, PAGE, PROT_NONE));
	else if (change == READ_ONLY)
		OK(ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_ACCESS, NULL, NULL, 0, 0));
}

PAIR_TEST(fastpath_send_notices_a_change_to_its_region)
{
	for (enum change change = 0; change < READ_ONLY; change++) {
		struct conn conn = CONNECT(.type = IBV_QPT_RC);
		struct ibv_mr *mr = region(PAGE, ACCESS_ALL);
		struct ibv_sge from = span(mr, 0, SMALL);

		trying("change %d", change);
		if (on(B)) {
			conn_recv(&conn, 1, rx_slot(0));
			conn_recv(&conn, 2, rx_slot(1));
		}
		if (on(A)) {
			EQ(conn_run(&conn, request(IBV_WR_SEND, 1), from), IBV_WC_SUCCESS);
			spoil(mr, change);
			EQ(conn_run(&conn, request(IBV_WR_SEND, 2), from), IBV_WC_LOC_PROT_ERR);
		}
		if (on(B)) {
			DONE(here.cq, 1);
			EMPTY(here.cq);
		}
	}
}

PAIR_TEST(fastpath_receive_notices_a_change_to_its_region)
{
	for (enum change change = 0; change < CHANGES; change++) {
		struct conn conn = CONNECT(.type = IBV_QPT_RC);
		struct ibv_mr *mr = region(PAGE, ACCESS_ALL);
		uint8_t *bytes = mr->addr;

		trying("change %d", change);
		fill(here.tx, SMALL, 1);
		if (on(B)) {
			conn_recv(&conn, 1, span(mr, 0, SMALL));
			conn_recv(&conn, 2, span(mr, 0, SMALL));
		}
		if (on(A))
			EQ(conn_run(&conn, request(IBV_WR_SEND, 1), tx_span(SMALL)), IBV_WC_SUCCESS);
		if (on(B)) {
			DONE(here.cq, 1);
			spoil(mr, change);
		}
		fill(here.tx, SMALL, 2);
		if (on(A))
			EQ(conn_run(&conn, request(IBV_WR_SEND, 2), tx_span(SMALL)), IBV_WC_REM_OP_ERR);
		if (on(B)) {
			EXPECT(here.cq, 2, IBV_WC_LOC_PROT_ERR);
			CHECK(change == UNMAPPED || filled(bytes, SMALL, 1));
		}
	}
}

/* Behind a SEND that has yet to be acknowledged, each WRITE goes as a packet. Returns the first one's status. */
static enum ibv_wc_status write_in_a_stream(const struct conn *conn, struct target target)
{
	struct ibv_sge from = tx_span(SMALL);
	struct ibv_send_wr chain[STREAM], *bad;
	enum ibv_wc_status status;

	for (int i = 0; i < STREAM; i++) {
		chain[i] = i ? rdma_request(IBV_WR_RDMA_WRITE, i, target) : request(IBV_WR_SEND, 0);
		chain[i].sg_list = &from;
		chain[i].num_sge = 1;
		chain[i].next = i + 1 < STREAM ? &chain[i + 1] : NULL;
	}
	OK(ibv_post_send(conn->qp, chain, &bad));
	DONE(here.cq, 0);
	status = NEXT(here.cq).status;
	for (int i = 2; i < STREAM; i++)
		EXPECT(here.cq, i, status ? IBV_WC_WR_FLUSH_ERR : IBV_WC_SUCCESS);
	return status;
}

PAIR_TEST(fastpath_write_notices_a_change_to_its_target)
{
	for (enum change change = 0; change < UNMAPPED; change++) {
		struct conn conn = CONNECT(.type = IBV_QPT_RC);
		struct ibv_mr *mr = region(PAGE, ACCESS_ALL);
		struct target target = target_in(mr, 0);
		uint8_t *bytes = mr->addr;

		trying("change %d", change);
		SHARE(B, target);
		for (unsigned round = 1; round <= 2; round++) {
			fill(here.tx, SMALL, round);
			if (on(B))
				conn_recv(&conn, round, rx_slot(0));
			if (on(A))
				EQ(write_in_a_stream(&conn, target),
				   round == 1 ? IBV_WC_SUCCESS : IBV_WC_REM_ACCESS_ERR);
			if (on(B)) {
				DONE(here.cq, round);
				CHECK(filled(bytes, SMALL, 1));
				if (round == 1)
					spoil(mr, change);
				else
					expect_event(IBV_EVENT_QP_ACCESS_ERR);
			}
		}
	}
}

PAIR_TEST(fastpath_write_with_immediate_stores_nothing_until_it_has_a_receive)
{
	struct conn conn = CONNECT(.type = IBV_QPT_RC);

	conn_prove(&conn);
	fill(here.tx, SMALL, 1);
	if (on(A)) {
		OK(conn_post(&conn, rdma_request(IBV_WR_RDMA_WRITE_WITH_IMM, 1, offset_by(there.rx, PAGE)),
			     tx_span(SMALL)));
		QUIET(here.cq);
	}
	if (on(B)) {
		CHECK(untouched(here.rx + PAGE, SMALL));
		conn_recv(&conn, 2, rx_slot(0));
		EQ(DONE(here.cq, 2).byte_len, SMALL);
		CHECK(filled(here.rx + PAGE, SMALL, 1));
	}
	if (on(A))
		DONE(here.cq, 1);
}

PAIR_TEST(fastpath_sends_wait_while_the_queue_drains)
{
	struct conn conn = CONNECT(.type = IBV_QPT_RC);

	conn_prove(&conn);
	if (on(B))
		conn_recv(&conn, 2, rx_slot(0));
	if (on(A)) {
		force_state(conn.qp, IBV_QPS_SQD);
		OK(conn_post(&conn, request(IBV_WR_SEND, 1), tx_span(SMALL)));
		QUIET(here.cq);
	}
	if (on(B))
		EMPTY(here.cq);
	if (on(A)) {
		force_state(conn.qp, IBV_QPS_RTS);
		DONE(here.cq, 1);
	}
	if (on(B))
		DONE(here.cq, 2);
}

static uint32_t large_length(int i)
{
	return LARGE - 100 * (uint32_t)i;
}

/* One chain, so that all are in the ring before the receiver wakes. */
static void send_large_list(const struct conn *conn, const struct ibv_mr *from)
{
	struct ibv_send_wr chain[LIST], *bad;
	struct ibv_sge sges[LIST];

	for (int i = 0; i < LIST; i++) {
		sges[i] = span(from, (size_t)i * LARGE, large_length(i));
		chain[i] = request(IBV_WR_SEND, i);
		chain[i].sg_list = &sges[i];
		chain[i].num_sge = 1;
		chain[i].next = i + 1 < LIST ? &chain[i + 1] : NULL;
	}
	OK(ibv_post_send(conn->qp, chain, &bad));
}

static struct ibv_mr *large_messages(void)
{
	struct ibv_mr *mr = region((size_t)LIST * LARGE, ACCESS_ALL);

	for (int i = 0; i < LIST; i++)
		fill((uint8_t *)mr->addr + (size_t)i * LARGE, LARGE, i);
	return mr;
}

static void expect_large(int count)
{
	for (int i = 0; i < count; i++) {
		const uint8_t *bytes = here.rx + (size_t)i * LARGE;

		EQ(DONE(here.cq, i).byte_len, large_length(i));
		CHECK(filled(bytes, large_length(i), i) && untouched(bytes + large_length(i), LARGE - large_length(i)));
	}
}

/* The odd one's receive holds `room` bytes. */
static struct conn await_large_list(uint32_t room, struct ibv_srq *srq)
{
	struct conn conn = CONNECT(.srq = srq);

	if (on(B))
		for (int i = 0; i < LIST; i++)
			conn_recv(&conn, i, span(here.rx_mr, (size_t)i * LARGE, i == ODD_ONE ? room : LARGE));
	return conn;
}

static void expect_sent(int count)
{
	for (int i = 0; i < count; i++)
		DONE(here.cq, i);
}

PAIR_TEST(fastpath_large_sends_each_reach_their_own_buffer)
{
	struct ibv_mr *from = large_messages();

	for (int shared = 0; shared < 2; shared++) {
		struct conn conn = await_large_list(LARGE, shared ? plain_srq(LIST, 1) : NULL);

		if (on(A)) {
			send_large_list(&conn, from);
			expect_sent(LIST);
		}
		if (on(B)) {
			expect_large(LIST);
			memset(here.rx, GUARD, BUF);
		}
	}
}

PAIR_TEST(fastpath_large_sends_stop_at_a_short_receive)
{
	struct conn conn = await_large_list(PAGE, NULL);

	if (on(A)) {
		send_large_list(&conn, large_messages());
		expect_sent(ODD_ONE);
		EXPECT(here.cq, ODD_ONE, IBV_WC_REM_INV_REQ_ERR);
	}
	if (on(B)) {
		expect_large(ODD_ONE);
		EXPECT(here.cq, ODD_ONE, IBV_WC_LOC_LEN_ERR);
		CHECK(untouched(here.rx + (size_t)ODD_ONE * LARGE + PAGE, (size_t)(LIST - ODD_ONE) * LARGE - PAGE));
	}
}

PAIR_TEST(fastpath_large_sends_stop_at_a_source_that_is_gone)
{
	struct conn conn = await_large_list(LARGE, NULL);

	if (on(A)) {
		struct ibv_mr *from = large_messages();

		OK(mprotect((char *)from->addr + (size_t)ODD_ONE * LARGE + PAGE, PAGE, PROT_NONE));
		send_large_list(&conn, from);
		expect_sent(ODD_ONE);
		EXPECT(here.cq, ODD_ONE, IBV_WC_LOC_PROT_ERR);
	}
	if (on(B)) {
		expect_large(ODD_ONE);
		EMPTY(here.cq);
		CHECK(untouched(here.rx + (size_t)(ODD_ONE + 1) * LARGE, LARGE));
	}
}
