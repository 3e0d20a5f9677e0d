/*
 * sanitized written|unwritten|freed: a peer WRITEs and SENDs into heap memory, and this process then branches on what
 * was written, or on what was not; or it has freed the block first.
 */
#include <infiniband/verbs.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#define MUST(condition) ((condition) ? (void)0 : (perror(#condition), _exit(3)))

enum {
	SIZE = 65536,
	WRITTEN_AT = 4096,
	WRITTEN = 32768
};

/* Static, since MSan does not see a library that was built without it fill in a structure on the stack. */
static struct card {
	uint64_t address;
	uint32_t rkey, qp_num;
} mine, theirs;
static struct ibv_port_attr port;
static int line;

static void trade(void)
{
	MUST(write(line, &mine, sizeof(mine)) == sizeof(mine) && read(line, &theirs, sizeof(theirs)) == sizeof(theirs));
}

static void connect_qp(struct ibv_qp *qp)
{
	struct ibv_qp_attr attr = {
		.qp_state = IBV_QPS_INIT,
		.port_num = 1,
		.qp_access_flags = IBV_ACCESS_REMOTE_WRITE,
		.path_mtu = IBV_MTU_1024,
		.dest_qp_num = theirs.qp_num,
		.ah_attr = { .dlid = port.lid, .port_num = 1 },
		.min_rnr_timer = 12,
		.timeout = 18,
		.retry_cnt = 7,
		.rnr_retry = 7,
	};

	MUST(!ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS));
	attr.qp_state = IBV_QPS_RTR;
	MUST(!ibv_modify_qp(qp, &attr,
			    IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
				    IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER));
	attr.qp_state = IBV_QPS_RTS;
	MUST(!ibv_modify_qp(qp, &attr,
			    IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
				    IBV_QP_MAX_QP_RD_ATOMIC));
}

static void complete(struct ibv_cq *cq)
{
	struct ibv_wc wc;

	while (!ibv_poll_cq(cq, 1, &wc))
		usleep(100);
	MUST(wc.status == IBV_WC_SUCCESS);
}

static void write_and_send(struct ibv_qp *qp, const struct ibv_mr *mr)
{
	struct ibv_sge sge = { (uintptr_t)memset(mr->addr, 1, SIZE), WRITTEN, mr->lkey };
	struct ibv_send_wr *bad, wr = { .opcode = IBV_WR_RDMA_WRITE,
					.sg_list = &sge,
					.num_sge = 1,
					.wr.rdma = { theirs.address + WRITTEN_AT, theirs.rkey } };

	MUST(!ibv_post_send(qp, &wr, &bad));
	complete(qp->send_cq);
	wr.opcode = IBV_WR_SEND;
	sge.length = 64;
	MUST(!ibv_post_send(qp, &wr, &bad));
	complete(qp->send_cq);
}

static __attribute__((noinline)) void branch_on(const volatile char *byte)
{
	if (*byte == 1)
		puts("one");
}

int main(int argc, char **argv)
{
	int ends[2];

	MUST(argc == 2 && !socketpair(AF_UNIX, SOCK_STREAM, 0, ends));

	pid_t peer = fork();
	struct ibv_context *context = ibv_open_device(*ibv_get_device_list(NULL));
	struct ibv_pd *pd = ibv_alloc_pd(context);
	struct ibv_cq *cq = ibv_create_cq(context, 8, NULL, NULL, 0);
	struct ibv_qp *qp = ibv_create_qp(pd, &(struct ibv_qp_init_attr){ .send_cq = cq,
									  .recv_cq = cq,
									  .sq_sig_all = 1,
									  .cap = { 4, 4, 1, 1, 0 },
									  .qp_type = IBV_QPT_RC });
	struct ibv_mr *mr = ibv_reg_mr(pd, malloc(SIZE), SIZE, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE);
	struct ibv_recv_wr *bad;

	line = ends[!peer];
	close(ends[!!peer]);
	MUST(qp && mr && !ibv_query_port(context, 1, &port));
	mine = (struct card){ (uintptr_t)mr->addr, mr->rkey, qp->qp_num };
	trade();
	connect_qp(qp);
	MUST(!ibv_post_recv(
		qp, &(struct ibv_recv_wr){ .sg_list = &(struct ibv_sge){ mine.address, 64, mr->lkey }, .num_sge = 1 },
		&bad));
	if (peer && strcmp(argv[1], "freed") == 0)
		free(mr->addr);
	trade();
	if (!peer) {
		write_and_send(qp, mr);
		_exit(0);
	}
	complete(cq);
	branch_on((char *)mine.address + 63);
	branch_on((char *)mine.address + WRITTEN_AT + WRITTEN - (strcmp(argv[1], "written") == 0));
	MUST(wait(NULL) == peer);
	fflush(stdout);
	_exit(0);
}
