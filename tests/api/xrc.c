#include "xrc.h"

struct xrc_srq xrc_srq(struct ibv_xrcd *xrcd, struct ibv_mr *mr, int first_id)
{
	struct xrc_srq made = { .cq = plain_cq(16) };
	struct ibv_srq_init_attr_ex attr = xrc_srq_attr(xrcd, mr->pd, made.cq);

	made.srq = MADE(ibv_create_srq_ex(here.ctx, &attr));
	OK(ibv_get_srq_num(made.srq, &made.number));
	CHECK(made.number < 1 << 24);
	for (int id = first_id; id < first_id + XRC_RECEIVES; id++)
		post_srq(made.srq, id, span(mr, id * SLOT, SLOT));
	return made;
}

struct ibv_xrcd *private_xrcd(void)
{
	CHECK(here.dev.device_cap_flags & IBV_DEVICE_XRC);
	return MADE(open_xrcd(-1, O_CREAT));
}

struct ibv_qp *open_target(struct ibv_xrcd *xrcd, uint32_t qp_num)
{
	struct ibv_qp_open_attr attr = {
		.comp_mask = IBV_QP_OPEN_ATTR_NUM | IBV_QP_OPEN_ATTR_XRCD | IBV_QP_OPEN_ATTR_TYPE,
		.qp_num = qp_num,
		.xrcd = xrcd,
		.qp_type = IBV_QPT_XRC_RECV,
	};

	return ibv_open_qp(xrcd->context, &attr);
}

struct puppet_qp xrc_join(struct ibv_qp *target)
{
	struct puppet_qp initiator = puppet_connect(IBV_QPT_XRC_SEND, target->qp_num, patient);

	bring_up(target, initiator.qp_num, patient);
	return initiator;
}

enum ibv_wc_status xrc_run(struct puppet_qp initiator, uint32_t srq, struct ibv_send_wr wr, size_t offset,
			   uint32_t length)
{
	struct ibv_wc wc;

	wr.qp_type.xrc.remote_srqn = srq;
	puppet_post(initiator, wr, offset, length);
	CHECK(puppet_poll(&wc, WAIT_MS));
	return wc.status;
}

enum ibv_wc_status xrc_send(struct puppet_qp initiator, uint32_t srq, int id)
{
	fill(here.tx, XRC_LENGTH, id);
	puppet_put(0, XRC_LENGTH);
	return xrc_run(initiator, srq, request(IBV_WR_SEND, 1), 0, XRC_LENGTH);
}

enum ibv_wc_status xrc_send_from(struct ibv_qp *initiator, uint32_t srq, int id)
{
	struct ibv_send_wr wr = request(IBV_WR_SEND, 1);

	wr.qp_type.xrc.remote_srqn = srq;
	fill(here.tx, XRC_LENGTH, id);
	OK(post(initiator, wr, tx_span(XRC_LENGTH)));
	return NEXT(initiator->send_cq).status;
}

struct ibv_wc xrc_received(struct xrc_srq srq, int id)
{
	struct ibv_wc wc = DONE(srq.cq, id);

	EQ(wc.opcode, IBV_WC_RECV);
	EQ(wc.byte_len, XRC_LENGTH);
	CHECK(filled(here.rx + id * SLOT, XRC_LENGTH, id));
	return wc;
}
