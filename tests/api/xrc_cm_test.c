/* XRC through rdma_cm, which keeps one domain for each device. */
#include "xrc.h"

#include <rdma/rdma_cma.h>
#include <rdma/rdma_verbs.h>

/* An id in the IB port space, listening on this side's address or routed to the other's. */
static struct rdma_cm_id *cm_endpoint(enum ibv_qp_type type, int flags, uint16_t net_port,
				      struct ibv_qp_init_attr *qp_attr)
{
	struct rdma_addrinfo hints = {
		.ai_flags = flags | RAI_NUMERICHOST,
		.ai_qp_type = type,
		.ai_port_space = RDMA_PS_IB,
	};
	struct rdma_addrinfo *info;
	struct rdma_cm_id *id;
	char service[8];

	snprintf(service, sizeof(service), "%u", ntohs(net_port));
	OK(rdma_getaddrinfo(address_of(flags & RAI_PASSIVE ? &here.gid : &there.gid), service, &hints, &info));
	OK(rdma_create_ep(&id, info, NULL, qp_attr));
	rdma_freeaddrinfo(info);
	EQ(id->qp_type, type);
	return id;
}

/* Bound to the device, but never connected. */
static struct rdma_cm_id *cm_idle_target(void)
{
	return cm_endpoint(IBV_QPT_XRC_RECV, 0, htons(1), NULL);
}

/* Gives the id an XRC SRQ; returns the domain, which the call writes back. */
static struct ibv_xrcd *cm_add_srq(struct rdma_cm_id *id, struct ibv_xrcd *xrcd)
{
	struct ibv_srq_init_attr_ex attr = {
		.attr = { .max_wr = 4, .max_sge = 1 },
		.srq_type = IBV_SRQT_XRC,
		.xrcd = xrcd,
		.comp_mask = IBV_SRQ_INIT_ATTR_TYPE | (xrcd ? IBV_SRQ_INIT_ATTR_XRCD : 0),
	};

	OK(rdma_create_srq_ex(id, &attr));
	CHECK(id->srq && id->recv_cq && attr.cq == id->recv_cq && attr.pd == id->pd);
	return MADE(attr.xrcd);
}

TEST(cm_xrcd_shared)
{
	for (int round = 0; round < 2; round++) { /* the last id closes the domain; the next gets a new one */
		struct ibv_qp_init_attr_ex qp_attr = { .qp_type = IBV_QPT_XRC_RECV };
		struct ibv_xrcd_init_attr own_attr = { IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS, -1, O_CREAT };
		struct ibv_xrcd *shared, *own;
		struct rdma_cm_id *id[4];

		for (int i = 0; i < 4; i++)
			id[i] = cm_idle_target();
		shared = cm_add_srq(id[0], NULL);
		OK(rdma_create_qp_ex(id[1], &qp_attr));
		CHECK(qp_attr.xrcd == shared);
		rdma_destroy_ep(id[0]); /* it outlives the id that caused it to be opened */
		CHECK(cm_add_srq(id[2], NULL) == shared);
		OK(ibv_destroy_qp(MADE(open_target(shared, id[1]->qp->qp_num))));
		own = MADE(ibv_open_xrcd(id[3]->verbs, &own_attr));
		CHECK(cm_add_srq(id[3], own) == own);
		rdma_destroy_srq(id[3]);
		OK(ibv_close_xrcd(own));
		for (int i = 1; i < 4; i++)
			rdma_destroy_ep(id[i]);
	}
}

TEST(cm_xrc_srq_gets_a_cq_that_survives_the_qp)
{
	struct ibv_srq_init_attr_ex untyped = { .attr = { .max_wr = 4, .max_sge = 1 }, .srq_type = IBV_SRQT_XRC };
	struct ibv_qp_init_attr_ex qp_attr = { .qp_type = IBV_QPT_XRC_RECV };
	struct rdma_cm_id *id = cm_idle_target();
	struct ibv_cq *cq;

	EQ(rdma_create_srq_ex(id, &untyped), -1);
	EQ(errno, EINVAL);
	OK(rdma_create_qp_ex(id, &qp_attr));
	CHECK(cm_add_srq(id, NULL) == qp_attr.xrcd);
	cq = id->recv_cq;
	CHECK(cq->cqe >= 4 && cq->cq_context == id && cq->channel && cq->channel == id->recv_cq_channel);
	rdma_destroy_qp(id);
	CHECK(id->recv_cq == cq);
	EMPTY(cq);
	rdma_destroy_srq(id);
	CHECK(!id->srq && !id->recv_cq && !id->recv_cq_channel);
	OK(rdma_destroy_id(id));
}

static void connect_twice_and_cross_over(uint16_t net_port)
{
	struct rdma_cm_id *id[2];
	uint32_t srq[2];

	for (int i = 0; i < 2; i++) {
		struct ibv_qp_init_attr attr = { .cap = { .max_send_wr = 4, .max_send_sge = 1 } };

		id[i] = cm_endpoint(IBV_QPT_XRC_SEND, 0, net_port, &attr);
		OK(rdma_connect(id[i], NULL));
		memcpy(&srq[i], MADE(id[i]->event->param.conn.private_data), 4);
	}
	for (int i = 0; i < 2; i++) {
		here.tx_mr = MADE(rdma_reg_msgs(id[i], here.tx, SLOT));
		EQ(xrc_send_from(id[i]->qp, srq[!i], !i), IBV_WC_SUCCESS);
	}
}

static void accept_twice(struct rdma_cm_id *listener)
{
	struct rdma_cm_id *id[2];

	for (int i = 0; i < 2; i++) {
		uint32_t srq;
		struct rdma_conn_param param = { .private_data = &srq, .private_data_len = 4, .rnr_retry_count = 7 };
		struct ibv_srq_init_attr srq_attr = { .attr = { .max_wr = 4, .max_sge = 1 } };

		OK(rdma_get_request(listener, &id[i]));
		EQ(id[i]->qp->qp_type, IBV_QPT_XRC_RECV);
		OK(rdma_create_srq(id[i], NULL, &srq_attr));
		OK(ibv_get_srq_num(id[i]->srq, &srq));
		post_srq(id[i]->srq, i, span(MADE(rdma_reg_msgs(id[i], here.rx, 2 * SLOT)), i * SLOT, SLOT));
		OK(rdma_accept(id[i], &param));
	}
	for (int i = 0; i < 2; i++)
		EQ(xrc_received((struct xrc_srq){ .cq = id[i]->recv_cq }, i).qp_num, id[!i]->qp->qp_num);
}

/* Both sides call it. Returns A's listener. */
static struct rdma_cm_id *listen_on_a(uint16_t *net_port)
{
	struct ibv_qp_init_attr attr = { 0 };
	struct rdma_cm_id *listener = NULL;

	if (am(A)) {
		listener = cm_endpoint(IBV_QPT_XRC_RECV, RAI_PASSIVE, 0, &attr);
		OK(rdma_listen(listener, 4));
		*net_port = rdma_get_src_port(listener);
	}
	SHARE(A, *net_port);
	return listener;
}

/* Two accepted connections share the domain, so either one reaches the other's SRQ. */
PROCESS_PAIR_TEST(cm_xrc_traffic)
{
	uint16_t net_port = 0;
	struct rdma_cm_id *listener = listen_on_a(&net_port);

	if (am(A))
		accept_twice(listener);
	else
		connect_twice_and_cross_over(net_port);
}

PROCESS_PAIR_TEST(cm_xrc_listener_turns_rc_away)
{
	struct ibv_qp_init_attr attr = { .cap = { 1, 1, 1, 1, 0 } };
	uint16_t net_port = 0;
	struct rdma_cm_id *listener = listen_on_a(&net_port);

	if (on(B))
		EQ(rdma_connect(cm_endpoint(IBV_QPT_RC, 0, net_port, &attr), NULL), -1);
	if (on(A))
		CHECK(!readable_within(listener->channel->fd, 0));
}
