/* Setting up verbs objects, for the benchmark's programs. */
#include "device.h"

struct bench_device bench_open(void)
{
	struct ibv_device **list = ibv_get_device_list(NULL);
	struct bench_device device;
	struct ibv_port_attr port;

	CHECK(list && list[0]);
	device.context = ibv_open_device(list[0]);
	CHECK(device.context && !ibv_query_port(device.context, 1, &port));
	ibv_free_device_list(list);
	device.pd = ibv_alloc_pd(device.context);
	CHECK(device.pd);
	device.lid = port.lid;
	return device;
}

struct ibv_cq_ex *bench_cq(const struct bench_device *device, unsigned entries)
{
	struct ibv_cq_init_attr_ex attr = { .cqe = entries };
	struct ibv_cq_ex *cq = ibv_create_cq_ex(device->context, &attr);

	CHECK(cq);
	return cq;
}

struct ibv_qp *bench_rc_qp(const struct bench_device *device, struct ibv_cq_ex *send_cq, struct ibv_cq_ex *recv_cq,
			   struct ibv_srq *srq, unsigned depth)
{
	struct ibv_qp_init_attr attr = {
		.send_cq = ibv_cq_ex_to_cq(send_cq),
		.recv_cq = ibv_cq_ex_to_cq(recv_cq),
		.srq = srq,
		.cap = { .max_send_wr = depth,
			 .max_recv_wr = srq ? 0 : depth,
			 .max_send_sge = 1,
			 .max_recv_sge = !srq },
		.qp_type = IBV_QPT_RC,
	};
	struct ibv_qp *qp = ibv_create_qp(device->pd, &attr);

	CHECK(qp);
	return qp;
}

void bench_connect(const struct bench_device *device, struct ibv_qp *qp, uint32_t dest_qp_num)
{
	struct ibv_qp_attr attr = {
		.port_num = 1,
		.path_mtu = IBV_MTU_4096,
		.dest_qp_num = dest_qp_num,
		.ah_attr = { .dlid = device->lid, .port_num = 1 },
		.max_dest_rd_atomic = 1,
		.max_rd_atomic = 1,
		.min_rnr_timer = 1,
		.timeout = 14,
		.retry_cnt = 7,
		.rnr_retry = 7,
	};
	int to_rtr = IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN;
	int to_rts = IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_TIMEOUT;

	if (qp->qp_type != IBV_QPT_XRC_SEND)
		to_rtr |= IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
	if (qp->qp_type != IBV_QPT_XRC_RECV)
		to_rts |= IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC;

	attr.qp_state = IBV_QPS_INIT;
	CHECK(!ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS));
	attr.qp_state = IBV_QPS_RTR;
	CHECK(!ibv_modify_qp(qp, &attr, to_rtr));
	attr.qp_state = IBV_QPS_RTS;
	CHECK(!ibv_modify_qp(qp, &attr, to_rts));
}

void bench_idle_qps(const struct bench_device *device, unsigned count)
{
	struct ibv_cq_ex *cq = bench_cq(device, 16);

	for (unsigned i = 0; i < count; i += 2) {
		struct ibv_qp *a = bench_rc_qp(device, cq, cq, NULL, 1), *b = bench_rc_qp(device, cq, cq, NULL, 1);

		bench_connect(device, a, b->qp_num);
		bench_connect(device, b, a->qp_num);
	}
}
