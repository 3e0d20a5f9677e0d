#include "conn.h"

#include "memory.h"
#include "peer.h"
#include "work.h"

#include <fcntl.h>

static uint64_t operations_of(enum ibv_qp_type type)
{
	uint64_t operations = IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_SEND_WITH_IMM;

	if (type == IBV_QPT_UD)
		return operations;
	operations |= IBV_QP_EX_WITH_RDMA_WRITE | IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM;
	if (type == IBV_QPT_UC)
		return operations;
	operations |= IBV_QP_EX_WITH_RDMA_READ | IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP |
		      IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD | IBV_QP_EX_WITH_SEND_WITH_INV | IBV_QP_EX_WITH_LOCAL_INV |
		      IBV_QP_EX_WITH_BIND_MW;
	return type == IBV_QPT_RC ? operations | IBV_QP_EX_WITH_ATOMIC_WRITE : operations;
}

static struct conn_options with_defaults(struct conn_options options)
{
	options.type = options.type ? options.type : IBV_QPT_RC;
	options.tuning = options.tuning ? options.tuning : &patient;
	options.send_cq = options.send_cq ? options.send_cq : here.cq;
	options.recv_cq = options.recv_cq ? options.recv_cq : here.cq;
	options.pd = options.pd ? options.pd : here.pd;
	options.depth = options.depth ? options.depth : CONN_DEPTH;
	return options;
}

static void make_qp(struct conn *conn, const struct conn_options *options)
{
	struct ibv_qp_init_attr_ex attr = {
		.send_cq = options->send_cq,
		.recv_cq = options->recv_cq,
		.srq = options->srq,
		.cap = { options->depth, options->depth, CONN_SGES, CONN_SGES, CONN_INLINE },
		.qp_type = options->type,
		.sq_sig_all = options->signal_all,
		.comp_mask = IBV_QP_INIT_ATTR_PD | (options->builder ? IBV_QP_INIT_ATTR_SEND_OPS_FLAGS : 0),
		.pd = options->pd,
		.send_ops_flags = operations_of(options->type),
	};

	conn->qp = conn->responder = MADE(ibv_create_qp_ex(here.ctx, &attr));
	conn->cap = attr.cap;
}

static void make_xrc_responder(struct conn *conn, const struct conn_options *options)
{
	struct ibv_xrcd *xrcd = MADE(open_xrcd(-1, O_CREAT));
	struct ibv_srq_init_attr_ex attr = xrc_srq_attr(xrcd, options->pd, options->recv_cq);

	attr.attr = (struct ibv_srq_attr){ .max_wr = options->depth, .max_sge = CONN_SGES };
	conn->srq = MADE(ibv_create_srq_ex(here.ctx, &attr));
	conn->responder = xrc_target(xrcd);
	OK(ibv_get_srq_num(conn->srq, &conn->far.srq_num));
}

struct conn conn_open(struct conn_options options)
{
	struct conn conn = { .srq = options.srq, .builder = options.builder };

	options = with_defaults(options);
	make_qp(&conn, &options);
	if (options.type == IBV_QPT_XRC_SEND)
		make_xrc_responder(&conn, &options);
	if (options.type == IBV_QPT_UD)
		conn.ah = ah_there();
	conn.far.qp_num = conn.qp->qp_num;
	conn.far.responder_num = conn.responder->qp_num;
	swap(&conn.far, sizeof(conn.far));
	bring_up(conn.qp, conn.far.responder_num, *options.tuning);
	if (conn.responder != conn.qp)
		bring_up(conn.responder, conn.far.qp_num, *options.tuning);
	meet();
	return conn;
}

int conn_post_list(const struct conn *conn, struct ibv_send_wr wr, struct ibv_sge *sges, int count)
{
	struct ibv_send_wr *bad = NULL;
	struct ibv_qp_ex *builder;

	wr.sg_list = sges;
	wr.num_sge = count;
	if (conn->qp->qp_type == IBV_QPT_UD)
		wr.wr = datagram(0, conn->ah, conn->far.qp_num, QKEY).wr;
	if (conn->qp->qp_type == IBV_QPT_XRC_SEND)
		wr.qp_type.xrc.remote_srqn = conn->far.srq_num;
	if (!conn->builder)
		return ibv_post_send(conn->qp, &wr, &bad);
	builder = MADE(ibv_qp_to_qp_ex(conn->qp));
	ibv_wr_start(builder);
	build(builder, &wr);
	return ibv_wr_complete(builder);
}

int conn_post(const struct conn *conn, struct ibv_send_wr wr, struct ibv_sge sge)
{
	return conn_post_list(conn, wr, &sge, sge.length != 0);
}

enum ibv_wc_status conn_run(const struct conn *conn, struct ibv_send_wr wr, struct ibv_sge sge)
{
	struct ibv_wc wc;

	OK(conn_post(conn, wr, sge));
	wc = NEXT(conn->qp->send_cq);
	EQ(wc.wr_id, wr.wr_id);
	EQ(wc.qp_num, conn->qp->qp_num);
	return wc.status;
}

void conn_recv_list(const struct conn *conn, uint64_t id, struct ibv_sge *sges, int count)
{
	struct ibv_recv_wr wr = { .wr_id = id, .sg_list = sges, .num_sge = count }, *bad;

	OK(conn->srq ? ibv_post_srq_recv(conn->srq, &wr, &bad) : ibv_post_recv(conn->qp, &wr, &bad));
}

void conn_recv(const struct conn *conn, uint64_t id, struct ibv_sge sge)
{
	conn_recv_list(conn, id, &sge, sge.length != 0);
}

void conn_prove(const struct conn *conn)
{
	enum {
		ID = 777,
		LENGTH = 100,
		OFFSET = BUF - SLOT,
	};
	size_t header = conn->qp->qp_type == IBV_QPT_UD ? GRH : 0;

	if (on(B)) {
		memset(here.rx + OFFSET, GUARD, SLOT);
		conn_recv(conn, ID, span(here.rx_mr, OFFSET, SLOT));
	}
	if (on(A)) {
		fill(here.tx + OFFSET, LENGTH, ID);
		EQ(conn_run(conn, request(IBV_WR_SEND, ID), span(here.tx_mr, OFFSET, LENGTH)), IBV_WC_SUCCESS);
	}
	if (on(B)) {
		EQ(DONE(here.cq, ID).byte_len, header + LENGTH);
		CHECK(filled(here.rx + OFFSET + header, LENGTH, ID));
	}
	meet();
}
