/* A small, correct verbs program: a QP connected to itself sends, writes and reads. With an argument it overflows. */
#include <infiniband/verbs.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define SIZE 100000
#define ACCESS (IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ)

static void check(int ok, const char *what)
{
	if (!ok) {
		perror(what);
		exit(2);
	}
}

static void connect_to_itself(struct ibv_qp *qp)
{
	struct ibv_port_attr port;

	check(!ibv_query_port(qp->context, 1, &port), "ibv_query_port");
	struct ibv_qp_attr attr = {
		.qp_state = IBV_QPS_INIT,
		.port_num = 1,
		.qp_access_flags = ACCESS,
		.path_mtu = IBV_MTU_1024,
		.dest_qp_num = qp->qp_num,
		.max_dest_rd_atomic = 1,
		.max_rd_atomic = 1,
		.timeout = 18,
		.retry_cnt = 7,
		.ah_attr = { .dlid = port.lid, .port_num = 1 },
	};

	check(!ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS), "INIT");
	attr.qp_state = IBV_QPS_RTR;
	check(!ibv_modify_qp(qp, &attr,
			     IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
				     IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER),
	      "RTR");
	attr.qp_state = IBV_QPS_RTS;
	check(!ibv_modify_qp(qp, &attr,
			     IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
				     IBV_QP_MAX_QP_RD_ATOMIC),
	      "RTS");
}

/* Copies the first part of the region to another part, and checks it. */
static void transfer(struct ibv_qp *qp, struct ibv_mr *mr, enum ibv_wr_opcode opcode, int part)
{
	char *from = mr->addr, *to = from + part * SIZE;
	int reads = opcode == IBV_WR_RDMA_READ;
	struct ibv_sge source = { (uintptr_t)from, SIZE, mr->lkey }, target = { (uintptr_t)to, SIZE, mr->lkey };
	struct ibv_recv_wr receive = { .sg_list = &target, .num_sge = 1 }, *bad_receive;
	struct ibv_send_wr send = {
		.sg_list = reads ? &target : &source, .num_sge = 1, .opcode = opcode, .send_flags = IBV_SEND_SIGNALED,
		.wr.rdma = { reads ? source.addr : target.addr, mr->rkey },
	}, *bad_send;
	int awaited = opcode == IBV_WR_SEND ? 2 : 1;

	check(awaited == 1 || !ibv_post_recv(qp, &receive, &bad_receive), "ibv_post_recv");
	check(!ibv_post_send(qp, &send, &bad_send), "ibv_post_send");
	while (awaited) {
		struct ibv_wc wc;
		int polled = ibv_poll_cq(qp->send_cq, 1, &wc);

		check(polled == 0 || (polled == 1 && wc.status == IBV_WC_SUCCESS), "ibv_poll_cq");
		awaited -= polled;
		if (!polled)
			usleep(100);
	}
	check(memcmp(from, to, SIZE) == 0, "comparing");
}

int main(int argc, char **argv)
{
	struct ibv_device **devices = ibv_get_device_list(NULL);

	check(devices && devices[0], argv[0]);
	struct ibv_context *context = ibv_open_device(devices[0]);

	check(context != NULL, "ibv_open_device");
	char *buffer = malloc(4 * SIZE);
	struct ibv_pd *pd = ibv_alloc_pd(context);
	struct ibv_mr *mr = ibv_reg_mr(pd, buffer, 4 * SIZE, ACCESS);
	struct ibv_cq *cq = ibv_create_cq(context, 8, NULL, NULL, 0);
	struct ibv_qp_init_attr init = {
		.send_cq = cq, .recv_cq = cq, .cap = { 4, 4, 1, 1, 0 }, .qp_type = IBV_QPT_RC
	};
	struct ibv_qp *qp = ibv_create_qp(pd, &init);

	check(mr && qp, "creating");
	connect_to_itself(qp);
	memset(buffer, 'x', SIZE);
	transfer(qp, mr, IBV_WR_SEND, 1);
	transfer(qp, mr, IBV_WR_RDMA_WRITE, 2);
	transfer(qp, mr, IBV_WR_RDMA_READ, 3);
	if (argc > 1)
		printf("%d\n", ((char *)mr->addr)[mr->length]);
	check(!ibv_destroy_qp(qp) && !ibv_destroy_cq(cq) && !ibv_dereg_mr(mr) && !ibv_dealloc_pd(pd) &&
		      !ibv_close_device(context),
	      "destroying");
	ibv_free_device_list(devices);
	free(buffer);
	puts("transferred");
	return 0;
}
