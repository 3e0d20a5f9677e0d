/* XRC: requests that reach one process's SRQs. */
#include "xrc.h"

PUPPET_TEST(xrc_two_srqs)
{
	struct ibv_xrcd *xrcd = private_xrcd();
	struct xrc_srq srqs[2] = { xrc_srq(xrcd, here.rx_mr, 0), xrc_srq(xrcd, here.rx_mr, 4) };
	struct ibv_qp *target = xrc_target(xrcd);
	struct puppet_qp initiator = xrc_join(target);

	CHECK(srqs[0].number != srqs[1].number);
	for (int i = 0; i < 6; i++) {
		int id = i % 2 * 4 + i / 2;
		struct ibv_wc wc;

		EQ(xrc_send(initiator, srqs[i % 2].number, id), IBV_WC_SUCCESS);
		wc = xrc_received(srqs[i % 2], id);
		EQ(wc.qp_num, target->qp_num);
		EQ(wc.src_qp, srqs[i % 2].number);
	}
	QUIET(srqs[0].cq);
	QUIET(srqs[1].cq);
}

/* One-sided requests name an SRQ too, and their rkey is checked against its PD. */
PUPPET_TEST(xrc_rdma)
{
	struct ibv_xrcd *xrcd = private_xrcd();
	struct ibv_mr *mr = MADE(ibv_reg_mr(MADE(ibv_alloc_pd(here.ctx)), here.rx, BUF, ACCESS_ALL));
	struct xrc_srq srq = xrc_srq(xrcd, mr, 0), other = xrc_srq(xrcd, here.rx_mr, 4);
	struct puppet_qp initiator = xrc_join(xrc_target(xrcd));
	struct target at = target_in(mr, 8192);
	uint64_t *word = (uint64_t *)(here.rx + 8192);

	fill(here.tx, 9000, 1);
	puppet_put(0, 9000);
	EQ(xrc_run(initiator, srq.number, rdma_request(IBV_WR_RDMA_WRITE, 1, at), 0, 9000), IBV_WC_SUCCESS);
	EQ(xrc_run(initiator, srq.number, rdma_request(IBV_WR_RDMA_READ, 1, at), 16384, 9000), IBV_WC_SUCCESS);
	puppet_get(16384, 9000);
	CHECK(filled(here.rx + 8192, 9000, 1) && filled(here.tx + 16384, 9000, 1));
	*word = 41;
	EQ(xrc_run(initiator, srq.number, rdma_request(IBV_WR_ATOMIC_FETCH_AND_ADD, 1, at), 0, 8), IBV_WC_SUCCESS);
	puppet_get(0, 8);
	EQ(*(uint64_t *)here.tx, 41);
	QUIET(srq.cq);
	EQ(xrc_run(initiator, other.number, rdma_request(IBV_WR_RDMA_WRITE, 1, at), 0, 8), IBV_WC_REM_ACCESS_ERR);
	EQ(*word, 42);
}

static void expect_both_failed(struct puppet_qp initiator, struct ibv_qp *target)
{
	CHECK(expect_event(IBV_EVENT_QP_ACCESS_ERR).element.qp == target);
	EQ(state_of(target), IBV_QPS_ERR);
	EQ(puppet_state(initiator), IBV_QPS_ERR);
	OK(ibv_destroy_qp(target));
}

/* Every fd = -1 domain is a new one, and a target reaches no SRQ outside its own. */
PUPPET_TEST(xrc_other_domain)
{
	struct ibv_xrcd *mine = private_xrcd(), *other = private_xrcd();
	struct xrc_srq srq = xrc_srq(other, here.rx_mr, 0);
	struct ibv_qp *target = xrc_target(mine);
	struct puppet_qp initiator = xrc_join(target);

	REFUSED(open_target(other, target->qp_num), EINVAL);
	EQ(xrc_send(initiator, srq.number, 0), IBV_WC_REM_INV_REQ_ERR);
	QUIET(srq.cq);
	CHECK(untouched(here.rx, BUF));
	expect_both_failed(initiator, target);
}

PUPPET_TEST(xrc_missing_srq_fails_both_ends)
{
	static const enum ibv_wr_opcode opcodes[] = { IBV_WR_SEND, IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ };
	struct ibv_xrcd *xrcd = private_xrcd();
	struct xrc_srq gone = xrc_srq(xrcd, here.rx_mr, 0);
	const uint32_t numbers[] = { gone.number, 0, 0xfefefe };

	OK(ibv_destroy_srq(gone.srq));
	for (size_t i = 0; i < COUNT(numbers) * COUNT(opcodes); i++) {
		struct ibv_send_wr wr = rdma_request(opcodes[i % COUNT(opcodes)], 1, target_in(here.rx_mr, 0));
		struct ibv_qp *target = xrc_target(xrcd);
		struct puppet_qp initiator = xrc_join(target);

		trying("SRQ %#x, opcode %d", numbers[i / COUNT(opcodes)], wr.opcode);
		EQ(xrc_run(initiator, numbers[i / COUNT(opcodes)], wr, 0, 8), IBV_WC_REM_INV_REQ_ERR);
		expect_both_failed(initiator, target);
	}
}

PUPPET_TEST(xrc_target_responds_from_rtr_without_read_resources)
{
	struct ibv_xrcd *xrcd = private_xrcd();
	struct xrc_srq srq = xrc_srq(xrcd, here.rx_mr, 0);
	struct ibv_qp *target = xrc_target(xrcd);
	struct tuning no_reads = patient;
	struct puppet_qp initiator;

	no_reads.rd_atomic = 0;
	initiator = puppet_connect(IBV_QPT_XRC_SEND, target->qp_num, no_reads);
	bring_to(target, IBV_QPS_RTR, initiator.qp_num, no_reads);
	EQ(xrc_send(initiator, srq.number, 0), IBV_WC_SUCCESS);
	xrc_received(srq, 0);
}

PUPPET_TEST(xrc_empty_srq_stalls_the_whole_connection)
{
	struct ibv_xrcd *xrcd = private_xrcd();
	struct xrc_srq srqs[2] = { xrc_srq(xrcd, here.rx_mr, 0), xrc_srq(xrcd, here.rx_mr, 5) };
	struct puppet_qp initiator = xrc_join(xrc_target(xrcd));

	for (int id = 0; id < XRC_RECEIVES; id++) {
		EQ(xrc_send(initiator, srqs[0].number, id), IBV_WC_SUCCESS);
		xrc_received(srqs[0], id);
	}
	for (int i = 0; i < 2; i++) {
		struct ibv_send_wr wr = request(IBV_WR_SEND, i);

		wr.qp_type.xrc.remote_srqn = srqs[i].number;
		puppet_post(initiator, wr, 0, 8);
	}
	QUIET(srqs[1].cq);
	post_srq(srqs[0].srq, 4, rx_slot(4));
	for (int i = 0; i < 2; i++) {
		PUPPET_DONE(i);
		DONE(srqs[i].cq, 4 + i);
	}
}

PUPPET_TEST(xrc_target_starts_afresh_after_reset)
{
	struct ibv_xrcd *xrcd = private_xrcd();
	struct xrc_srq srq = xrc_srq(xrcd, here.rx_mr, 0);
	struct ibv_qp *target = xrc_target(xrcd);

	for (int id = 0; id < 2; id++) {
		EQ(xrc_send(xrc_join(target), srq.number, id), IBV_WC_SUCCESS);
		xrc_received(srq, id);
		force_state(target, IBV_QPS_RESET);
		QUIET(srq.cq); /* on the wire a late repeat would pass for the next initiator's, at the same PSN */
	}
}

PUPPET_TEST(xrc_failed_target_leaves_the_srq_alone)
{
	struct ibv_xrcd *xrcd = private_xrcd();
	struct xrc_srq srq = xrc_srq(xrcd, here.rx_mr, 0);
	struct ibv_qp *target = xrc_target(xrcd);

	EQ(xrc_run(xrc_join(target), srq.number, request(IBV_WR_SEND, 1), 0, SLOT + 1), IBV_WC_REM_INV_REQ_ERR);
	EQ(EXPECT(srq.cq, 0, IBV_WC_LOC_LEN_ERR).qp_num, target->qp_num);
	EQ(state_of(target), IBV_QPS_ERR);
	EQ(xrc_send(xrc_join(xrc_target(xrcd)), srq.number, 1), IBV_WC_SUCCESS);
	xrc_received(srq, 1);
}

PUPPET_TEST(xrc_srq_has_a_limit_event)
{
	struct ibv_xrcd *xrcd = private_xrcd();
	struct xrc_srq srq = xrc_srq(xrcd, here.rx_mr, 0);

	OK(ibv_modify_srq(srq.srq, &(struct ibv_srq_attr){ .srq_limit = XRC_RECEIVES }, IBV_SRQ_LIMIT));
	EQ(xrc_send(xrc_join(xrc_target(xrcd)), srq.number, 0), IBV_WC_SUCCESS);
	CHECK(expect_event(IBV_EVENT_SRQ_LIMIT_REACHED).element.srq == srq.srq);
}

PUPPET_TEST(xrc_target_takes_requests_only_from_its_initiator)
{
	struct ibv_xrcd *xrcd = private_xrcd();
	struct xrc_srq srq = xrc_srq(xrcd, here.rx_mr, 0);
	struct ibv_qp *target = xrc_target(xrcd);
	struct puppet_qp initiator = xrc_join(target);
	struct tuning hasty = patient;

	hasty.timeout = 10;
	EQ(xrc_run(puppet_connect(IBV_QPT_RC, target->qp_num, hasty), srq.number, request(IBV_WR_SEND, 1), 0, 8),
	   IBV_WC_RETRY_EXC_ERR);
	EQ(xrc_send(initiator, srq.number, 0), IBV_WC_SUCCESS);
	xrc_received(srq, 0);
}
