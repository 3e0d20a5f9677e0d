#include "loopback.h"

#include <stdio.h>
#include <stdlib.h>

void require(bool condition, const char *what)
{
	if (condition)
		return;
	fprintf(stderr, "failed: %s\n", what);
	exit(EXIT_FAILURE);
}

struct ibv_pd *open_pd(void)
{
	struct ibv_device **devices = ibv_get_device_list(NULL);
	struct ibv_context *context;
	struct ibv_pd *pd;

	require(devices && devices[0], "finding an RDMA device; try `softverbs run -- PROGRAM`");
	context = ibv_open_device(devices[0]);
	require(context, "ibv_open_device");
	ibv_free_device_list(devices);
	pd = ibv_alloc_pd(context);
	require(pd, "ibv_alloc_pd");
	return pd;
}

static void move_to(struct ibv_qp *qp, struct ibv_qp_attr *attr, enum ibv_qp_state state, int mask)
{
	attr->qp_state = state;
	require(!ibv_modify_qp(qp, attr, IBV_QP_STATE | mask), "ibv_modify_qp");
}

void connect_qp(struct ibv_qp *qp, uint32_t peer_qp_num)
{
	/* XRC splits RC in two, and each half takes only its own attributes. */
	int responder = qp->qp_type == IBV_QPT_XRC_SEND ? 0 : IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
	int requester =
		qp->qp_type == IBV_QPT_XRC_RECV ? 0 : IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC;
	struct ibv_qp_attr attr = {
		.port_num = 1,
		.qp_access_flags = IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE,
		.ah_attr = { .port_num = 1, .is_global = 1, .grh.hop_limit = 1 },
		.dest_qp_num = peer_qp_num,
		.max_dest_rd_atomic = 1,
		.max_rd_atomic = 1,
		.min_rnr_timer = 12,
		.timeout = 14,
		.retry_cnt = 7,
		.rnr_retry = 7,
	};
	struct ibv_port_attr port;

	require(!ibv_query_port(qp->context, 1, &port), "ibv_query_port");
	require(!ibv_query_gid(qp->context, 1, 0, &attr.ah_attr.grh.dgid), "ibv_query_gid");
	attr.ah_attr.dlid = port.lid;
	attr.path_mtu = port.active_mtu;
	move_to(qp, &attr, IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS);
	move_to(qp, &attr, IBV_QPS_RTR, IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN | responder);
	move_to(qp, &attr, IBV_QPS_RTS, IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | requester);
}

struct ibv_wc wait_for(struct ibv_cq *cq)
{
	struct ibv_wc wc;
	int count;

	while (!(count = ibv_poll_cq(cq, 1, &wc)))
		continue;
	require(count > 0, "ibv_poll_cq");
	require(wc.status == IBV_WC_SUCCESS, ibv_wc_status_str(wc.status));
	return wc;
}
