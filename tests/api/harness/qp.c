#include "qp.h"

#include "check.h"
#include "side.h"

const struct tuning patient = {
	.timeout = 18,
	.retry_cnt = 7,
	.rnr_retry = 7,
	.min_rnr_timer = 18,
	.rd_atomic = 4,
	.access = REMOTE_ALL,
};

int init_mask(enum ibv_qp_type type)
{
	return IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT |
	       (type == IBV_QPT_UD ? IBV_QP_QKEY : IBV_QP_ACCESS_FLAGS);
}

int rtr_mask(enum ibv_qp_type type)
{
	int mask = IBV_QP_STATE;

	if (type != IBV_QPT_UD)
		mask |= IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN;
	if (type == IBV_QPT_RC || type == IBV_QPT_XRC_RECV)
		mask |= IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
	return mask;
}

int rts_mask(enum ibv_qp_type type)
{
	int mask = IBV_QP_STATE | IBV_QP_SQ_PSN;

	if (type == IBV_QPT_RC || type == IBV_QPT_XRC_SEND)
		mask |= IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC;
	if (type == IBV_QPT_XRC_RECV)
		mask |= IBV_QP_TIMEOUT;
	return mask;
}

struct ibv_qp_attr qp_attr(const struct ibv_qp *qp, enum ibv_qp_state to, uint32_t peer, struct tuning tuning)
{
	return (struct ibv_qp_attr){
		.qp_state = to,
		.port_num = PORT,
		.qkey = QKEY,
		.qp_access_flags = qp->qp_type == IBV_QPT_UC ? tuning.access & IBV_ACCESS_REMOTE_WRITE : tuning.access,
		.ah_attr = path_there(needs_grh()),
		.path_mtu = path_mtu(),
		.dest_qp_num = peer,
		.rq_psn = FIRST_PSN,
		.sq_psn = FIRST_PSN,
		.max_dest_rd_atomic = tuning.rd_atomic,
		.max_rd_atomic = tuning.rd_atomic,
		.min_rnr_timer = tuning.min_rnr_timer,
		.timeout = tuning.timeout,
		.retry_cnt = tuning.retry_cnt,
		.rnr_retry = tuning.rnr_retry,
	};
}

int move_qp(struct ibv_qp *qp, enum ibv_qp_state to, int mask, uint32_t peer, struct tuning tuning)
{
	struct ibv_qp_attr attr = qp_attr(qp, to, peer, tuning);

	return ibv_modify_qp(qp, &attr, mask);
}

void bring_to(struct ibv_qp *qp, enum ibv_qp_state to, uint32_t peer, struct tuning tuning)
{
	if (to >= IBV_QPS_INIT)
		OK(move_qp(qp, IBV_QPS_INIT, init_mask(qp->qp_type), peer, tuning));
	if (to >= IBV_QPS_RTR)
		OK(move_qp(qp, IBV_QPS_RTR, rtr_mask(qp->qp_type), peer, tuning));
	if (to >= IBV_QPS_RTS)
		OK(move_qp(qp, IBV_QPS_RTS, rts_mask(qp->qp_type), peer, tuning));
}

void bring_up(struct ibv_qp *qp, uint32_t peer, struct tuning tuning)
{
	bring_to(qp, IBV_QPS_RTS, peer, tuning);
}

void force_state(struct ibv_qp *qp, enum ibv_qp_state to)
{
	OK(move_qp(qp, to, IBV_QP_STATE, 0, patient));
}

enum ibv_qp_state state_of(struct ibv_qp *qp)
{
	struct ibv_qp_init_attr init;
	struct ibv_qp_attr attr;

	OK(ibv_query_qp(qp, &attr, IBV_QP_STATE, &init));
	return attr.qp_state;
}

struct ibv_qp *plain_qp(struct ibv_pd *pd, struct ibv_cq *cq, enum ibv_qp_type type)
{
	struct ibv_qp_init_attr attr = { .send_cq = cq, .recv_cq = cq, .qp_type = type, .cap = { 16, 16, 1, 1, 0 } };

	return MADE(ibv_create_qp(pd, &attr));
}

struct ibv_qp *looped_qp(struct ibv_cq *cq, enum ibv_qp_type type)
{
	struct ibv_qp *qp = plain_qp(here.pd, cq, type);

	bring_up(qp, qp->qp_num, patient);
	return qp;
}

struct ibv_cq *plain_cq(int size)
{
	return MADE(ibv_create_cq(here.ctx, size, NULL, NULL, 0));
}

struct ibv_cq_ex *extended_cq(uint64_t wc_flags, uint32_t flags)
{
	struct ibv_cq_init_attr_ex attr = {
		.cqe = CQ_SIZE,
		.wc_flags = wc_flags,
		.comp_mask = flags ? IBV_CQ_INIT_ATTR_MASK_FLAGS : 0,
		.flags = flags,
	};

	return MADE(ibv_create_cq_ex(here.ctx, &attr));
}

struct ibv_srq *plain_srq(uint32_t max_wr, uint32_t max_sge)
{
	struct ibv_srq_init_attr attr = { .attr = { .max_wr = max_wr, .max_sge = max_sge } };

	return MADE(ibv_create_srq(here.pd, &attr));
}

struct ibv_ah *ah_there(void)
{
	struct ibv_ah_attr path = path_there(needs_grh());

	return MADE(ibv_create_ah(here.pd, &path));
}

struct ibv_xrcd *open_xrcd(int fd, int oflags)
{
	struct ibv_xrcd_init_attr attr = { IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS, fd, oflags };

	return ibv_open_xrcd(here.ctx, &attr);
}

struct ibv_qp *xrc_initiator(void)
{
	struct ibv_qp_init_attr_ex attr = {
		.send_cq = here.cq,
		.cap = { .max_send_wr = 64, .max_send_sge = 1 },
		.qp_type = IBV_QPT_XRC_SEND,
		.comp_mask = IBV_QP_INIT_ATTR_PD,
		.pd = here.pd,
	};

	return MADE(ibv_create_qp_ex(here.ctx, &attr));
}

struct ibv_qp *xrc_target(struct ibv_xrcd *xrcd)
{
	struct ibv_qp_init_attr_ex attr = { .qp_type = IBV_QPT_XRC_RECV,
					    .comp_mask = IBV_QP_INIT_ATTR_XRCD,
					    .xrcd = xrcd };

	return MADE(ibv_create_qp_ex(here.ctx, &attr));
}

struct ibv_srq_init_attr_ex xrc_srq_attr(struct ibv_xrcd *xrcd, struct ibv_pd *pd, struct ibv_cq *cq)
{
	return (struct ibv_srq_init_attr_ex){
		.attr = { .max_wr = 8, .max_sge = 1 },
		.comp_mask =
			IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD | IBV_SRQ_INIT_ATTR_XRCD | IBV_SRQ_INIT_ATTR_CQ,
		.srq_type = IBV_SRQT_XRC,
		.pd = pd,
		.xrcd = xrcd,
		.cq = cq,
	};
}
