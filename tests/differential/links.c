/* Making the connections, and resetting and reconnecting their ends. */
#include "script.h"

enum {
	PSN_MASK = 0xffffff,
	BANDS = 8,
};

/* Outlasts a loaded machine, and soon tries again after an RNR NAK. */
const struct tuning steady = {
	.timeout = 19,
	.retry_cnt = 7,
	.rnr_retry = 7,
	.min_rnr_timer = 8,
	.rd_atomic = 4,
	.access = REMOTE_ALL,
};

static struct ibv_srq *tagged_srq(struct ibv_cq *cq)
{
	struct ibv_srq_init_attr_ex attr = {
		.attr = { .max_wr = DEPTH, .max_sge = MAX_PIECES },
		.comp_mask =
			IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD | IBV_SRQ_INIT_ATTR_CQ | IBV_SRQ_INIT_ATTR_TM,
		.srq_type = IBV_SRQT_TM,
		.pd = here.pd,
		.cq = cq,
		.tm_cap = { .max_num_tags = DEPTH, .max_ops = DEPTH },
	};

	return MADE(ibv_create_srq_ex(here.ctx, &attr));
}

void open_link(struct link *link, enum kind kind)
{
	struct conn_options options = {
		.type = kind == KIND_XRC  ? IBV_QPT_XRC_SEND
			: kind == KIND_UC ? IBV_QPT_UC
					  : IBV_QPT_RC,
		.depth = DEPTH,
		.builder = kind == KIND_RC_BUILDER,
	};

	*link = (struct link){
		.kind = kind,
		.send_cq = plain_cq(CQ_SIZE),
		.recv_cq = extended_cq(IBV_WC_STANDARD_FLAGS | IBV_WC_EX_WITH_TM_INFO, 0),
	};
	options.send_cq = link->send_cq;
	options.recv_cq = ibv_cq_ex_to_cq(link->recv_cq);
	if (kind == KIND_SRQ)
		options.srq = plain_srq(DEPTH, MAX_PIECES);
	if (kind == KIND_TAGGED)
		options.srq = tagged_srq(options.recv_cq);
	link->conn = conn_open(options);
	reconnect(link, fresh_terms(link));
}

/*
 * On the wire a packet may outlive its connection, and only its PSN keeps it out of the next. So each life has a band
 * of PSNs to itself. One of the bands begins just before the wrap.
 */
struct terms fresh_terms(struct link *link)
{
	uint32_t band = link->lives++ % BANDS * ((PSN_MASK + 1) / BANDS);
	uint32_t a = (band - draw(64)) & PSN_MASK, b = (band - draw(64)) & PSN_MASK;

	link->mtu = IBV_MTU_256 + draw(5);
	return (struct terms){ am(A) ? a : b, am(A) ? b : a, link->mtu, steady, false };
}

/* Both sides call it. Each gets the terms that fit where the other has got to. */
struct terms current_terms(const struct link *link)
{
	struct ibv_qp_attr sender, responder;
	struct ibv_qp_init_attr init;
	struct terms terms;

	OK(ibv_query_qp(link->conn.qp, &sender, IBV_QP_SQ_PSN, &init));
	OK(ibv_query_qp(link->conn.responder, &responder, IBV_QP_RQ_PSN, &init));
	terms = (struct terms){ responder.rq_psn, sender.sq_psn, link->mtu, steady, false };
	swap(&terms, sizeof(terms));
	return terms;
}

void reset_end(const struct link *link)
{
	force_state(link->conn.qp, IBV_QPS_RESET);
	force_state(link->conn.responder, IBV_QPS_RESET);
}

static void connect_qp(struct ibv_qp *qp, uint32_t peer, struct terms terms)
{
	struct ibv_qp_attr attr = qp_attr(qp, IBV_QPS_RTR, peer, terms.tuning);

	bring_to(qp, IBV_QPS_INIT, peer, terms.tuning);
	attr.path_mtu = terms.mtu;
	attr.sq_psn = terms.sq_psn & PSN_MASK;
	attr.rq_psn = terms.rq_psn & PSN_MASK;
	OK(ibv_modify_qp(qp, &attr, rtr_mask(qp->qp_type)));
	attr.qp_state = IBV_QPS_RTS;
	if (!terms.stay_in_rtr)
		OK(ibv_modify_qp(qp, &attr, rts_mask(qp->qp_type)));
}

void connect_end(const struct link *link, struct terms terms)
{
	const struct conn *conn = &link->conn;

	connect_qp(conn->qp, conn->far.responder_num, terms);
	if (conn->responder != conn->qp)
		connect_qp(conn->responder, conn->far.qp_num, terms);
}

/* Both sides call it. Neither is reset while the other still waits for an ACK. */
void reconnect(struct link *link, struct terms terms)
{
	meet();
	reset_end(link);
	connect_end(link, terms);
	meet();
}
