/*
 * A small program for the scripts to run and look at. `lucky` has a bug that passes by luck, `untidy` destroys nothing,
 * and `busy NAME` takes that name, listens, and writes to itself until it is killed.
 */
#include <arpa/inet.h>
#include <rdma/rdma_cma.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

static char buffer[2][4096];
static struct ibv_qp *qp;
static struct ibv_mr *mr;

static void require(int holds, const char *step)
{
	if (holds)
		return;
	perror(step);
	exit(1);
}

static void connect_to_self(void)
{
	struct ibv_device **devices = ibv_get_device_list(NULL);
	struct ibv_context *context = devices && *devices ? ibv_open_device(*devices) : NULL;
	struct ibv_qp_init_attr init = { .qp_type = IBV_QPT_RC, .cap = { 4, 8, 1, 1, 0 }, .sq_sig_all = 1 };
	struct ibv_port_attr port;

	require(context && ibv_query_port(context, 1, &port) == 0, "opening the device");
	ibv_free_device_list(devices);
	struct ibv_pd *pd = ibv_alloc_pd(context);

	init.send_cq = init.recv_cq = ibv_create_cq(context, 31, NULL, NULL, 0);
	mr = ibv_reg_mr(pd, buffer, sizeof(buffer), IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE);
	qp = ibv_create_qp(pd, &init);
	require(mr && qp, "creating a QP");
	struct ibv_qp_attr attr = { .port_num = 1,
				    .qp_access_flags = IBV_ACCESS_REMOTE_WRITE,
				    .path_mtu = IBV_MTU_1024,
				    .dest_qp_num = qp->qp_num,
				    .ah_attr = { .dlid = port.lid, .port_num = 1 },
				    .timeout = 18 };
	const int masks[] = {
		[IBV_QPS_INIT] = IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS,
		[IBV_QPS_RTR] = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
				IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER,
		[IBV_QPS_RTS] =
			IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC,
	};

	for (attr.qp_state = IBV_QPS_INIT; attr.qp_state <= IBV_QPS_RTS; attr.qp_state++)
		require(ibv_modify_qp(qp, &attr, IBV_QP_STATE | masks[attr.qp_state]) == 0, "ibv_modify_qp");
}

/* Changes the buffer without waiting for the completion. */
static void send_too_soon(void)
{
	struct ibv_sge sge = { (uintptr_t)buffer[0], sizeof(buffer[0]), mr->lkey };
	struct ibv_send_wr wr = { .wr_id = 7,
				  .sg_list = &sge,
				  .num_sge = 1,
				  .opcode = IBV_WR_RDMA_WRITE,
				  .wr.rdma = { (uintptr_t)buffer[1], mr->rkey } },
			   *bad;
	struct ibv_wc wc;

	require(ibv_post_send(qp, &wr, &bad) == 0, "ibv_post_send");
	buffer[0][0]++;
	while (ibv_poll_cq(qp->send_cq, 1, &wc) == 0)
		usleep(100);
	require(wc.status == IBV_WC_SUCCESS, "the completion");
}

static void stay_busy(const char *name)
{
	struct sockaddr_in address = { AF_INET, htons(7471), { htonl(INADDR_LOOPBACK) }, { 0 } };
	struct ibv_recv_wr wr = { 0 }, *bad;
	struct rdma_cm_id *id;

	prctl(PR_SET_NAME, name);
	for (int i = 0; i < 3; i++)
		require(ibv_post_recv(qp, &wr, &bad) == 0, "ibv_post_recv");
	require(rdma_create_id(NULL, &id, NULL, RDMA_PS_TCP) == 0 &&
			rdma_bind_addr(id, (struct sockaddr *)&address) == 0 && rdma_listen(id, 5) == 0,
		"listening");
	printf("%u 0x%x %p\n", qp->qp_num, mr->rkey, mr->addr);
	fflush(stdout);
	for (;; usleep(1000))
		send_too_soon();
}

int main(int argc, char **argv)
{
	connect_to_self();
	if (argc == 3 && strcmp(argv[1], "busy") == 0)
		stay_busy(argv[2]);
	if (argc == 2 && strcmp(argv[1], "lucky") == 0)
		send_too_soon();
	return 0;
}
