/* Each packet takes a PSN and must have the expected one, however its bytes travel. */
#include "robust/crowd.h"

static const enum ibv_wr_opcode one_sided[] = { IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ, IBV_WR_ATOMIC_FETCH_AND_ADD };

static struct ibv_qp_attr psns_of(struct ibv_qp *qp)
{
	struct ibv_qp_init_attr init;
	struct ibv_qp_attr attr;

	OK(ibv_query_qp(qp, &attr, IBV_QP_SQ_PSN | IBV_QP_RQ_PSN, &init));
	return attr;
}

PAIR_TEST(psn_advances_at_both_ends_by_one_for_each_packet)
{
	static const uint32_t lengths[] = { 0, 8, 4096, 4097, 8192, 100000 };
	uint32_t mtu = 128U << path_mtu(), psn = FIRST_PSN;
	struct conn conn = CONNECT();

	for (size_t i = 0; i < COUNT(one_sided) * COUNT(lengths); i++) {
		enum ibv_wr_opcode opcode = one_sided[i % COUNT(one_sided)];
		uint32_t length = opcode == IBV_WR_ATOMIC_FETCH_AND_ADD ? 8 : lengths[i / COUNT(one_sided)];

		trying("opcode %d, %u bytes", opcode, length);
		psn = (psn + (length ? (length + mtu - 1) / mtu : 1)) & 0xffffff;
		if (on(A)) {
			EQ(conn_run(&conn, rdma_request(opcode, i, there.rx), tx_span(length)), IBV_WC_SUCCESS);
			EQ(psns_of(conn.qp).sq_psn, psn);
		}
		if (on(B))
			EQ(psns_of(conn.qp).rq_psn, psn);
	}
}

/* The responder starts again at its first PSN, while the requester has gone further. */
PAIR_TEST(psn_ahead_of_a_responder_that_was_reset_touches_nothing)
{
	for (size_t i = 0; i < COUNT(one_sided); i++) {
		struct conn conn = CONNECT(.tuning = &hasty);

		trying("opcode %d", one_sided[i]);
		conn_prove(&conn);
		if (on(B)) {
			force_state(conn.qp, IBV_QPS_RESET);
			bring_up(conn.qp, conn.far.qp_num, patient);
		}
		if (on(A)) {
			fill(here.tx, 8, 1);
			EQ(conn_run(&conn, rdma_request(one_sided[i], 1, there.rx), tx_span(8)), IBV_WC_RETRY_EXC_ERR);
			CHECK(filled(here.tx, 8, 1));
		}
		if (on(B))
			CHECK(untouched(here.rx, 8));
	}
}
