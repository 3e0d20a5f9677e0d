/*
 * The self-test of `softverbs doctor`: an ordinary verbs program, in two processes that each check the other's work.
 * `self-test 0` and `self-test 1` are the two, with a socket between them as standard input. With no argument it forks.
 */
#include <errno.h>
#include <infiniband/verbs.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#define LARGE (1 << 20)
#define PATIENCE_SECONDS 30
#define ACCESS (IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC)

static struct {
	uint64_t counter, old_counter;
	char own[LARGE], written[LARGE], read[LARGE], received[64];
} memory;

struct address {
	uint64_t memory;
	uint32_t qp_num, rkey;
	uint16_t lid;
};

static struct ibv_qp *qp;
static struct ibv_mr *mr;
static struct address peer;

static void require(int holds, const char *step)
{
	if (holds)
		return;
	fprintf(stderr, "self-test: %s failed (errno is %d)\n", step, errno);
	exit(1);
}

static void create_qp(void)
{
	struct ibv_device **devices = ibv_get_device_list(NULL);

	require(devices && devices[0], "ibv_get_device_list");
	struct ibv_context *context = ibv_open_device(devices[0]);

	require(context != NULL, "ibv_open_device");
	ibv_free_device_list(devices);
	struct ibv_pd *pd = ibv_alloc_pd(context);
	struct ibv_qp_init_attr init = { .cap = { 1, 1, 1, 1, 0 }, .qp_type = IBV_QPT_RC, .sq_sig_all = 1 };

	init.send_cq = ibv_create_cq(context, 1, NULL, NULL, 0);
	init.recv_cq = ibv_create_cq(context, 1, NULL, NULL, 0);
	require(pd && init.send_cq && init.recv_cq, "creating a PD and CQs");
	mr = ibv_reg_mr(pd, &memory, sizeof(memory), ACCESS);
	qp = ibv_create_qp(pd, &init);
	require(mr && qp, "creating an MR and a QP");
}

/* Also serves as a barrier. */
static void exchange_addresses(int socket)
{
	struct ibv_port_attr port;

	require(ibv_query_port(qp->context, 1, &port) == 0, "ibv_query_port");
	struct address own = { (uintptr_t)&memory, qp->qp_num, mr->rkey, port.lid };

	require(write(socket, &own, sizeof(own)) == sizeof(own) && read(socket, &peer, sizeof(peer)) == sizeof(peer),
		"meeting the other process");
}

static void enter(enum ibv_qp_state state, int mask)
{
	struct ibv_qp_attr attr = {
		.qp_state = state,
		.port_num = 1,
		.qp_access_flags = ACCESS,
		.path_mtu = IBV_MTU_1024,
		.dest_qp_num = peer.qp_num,
		.ah_attr = { .dlid = peer.lid, .port_num = 1 },
		.max_dest_rd_atomic = 1,
		.max_rd_atomic = 1,
		.min_rnr_timer = 12,
		.timeout = 18,
		.retry_cnt = 7,
		.rnr_retry = 7,
	};

	require(ibv_modify_qp(qp, &attr, IBV_QP_STATE | mask) == 0, "ibv_modify_qp");
}

static void complete(struct ibv_cq *cq, const char *step)
{
	struct ibv_wc wc;
	int count;

	while ((count = ibv_poll_cq(cq, 1, &wc)) == 0)
		usleep(100);
	require(count == 1 && wc.status == IBV_WC_SUCCESS, step);
}

/* `remote` is our own copy of the peer's field. */
static void perform(enum ibv_wr_opcode opcode, void *local, void *remote, uint32_t length, const char *step)
{
	struct ibv_sge sge = { (uintptr_t)local, length, mr->lkey };
	struct ibv_send_wr wr = { .opcode = opcode, .sg_list = &sge, .num_sge = 1 }, *bad;
	uint64_t remote_addr = peer.memory + ((uintptr_t)remote - (uintptr_t)&memory);

	if (opcode == IBV_WR_ATOMIC_FETCH_AND_ADD) {
		wr.wr.atomic.remote_addr = remote_addr;
		wr.wr.atomic.rkey = peer.rkey;
		wr.wr.atomic.compare_add = 5;
	} else {
		wr.wr.rdma.remote_addr = remote_addr;
		wr.wr.rdma.rkey = peer.rkey;
	}
	require(ibv_post_send(qp, &wr, &bad) == 0, step);
	complete(qp->send_cq, step);
}

static int is_filled(const char *bytes, size_t length, char value)
{
	return bytes[0] == value && memcmp(bytes, bytes + 1, length - 1) == 0;
}

static void run_side(int socket, char own, char other)
{
	alarm(PATIENCE_SECONDS);
	memset(memory.own, own, LARGE);
	create_qp();
	exchange_addresses(socket);
	enter(IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS);
	enter(IBV_QPS_RTR, IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC |
				   IBV_QP_MIN_RNR_TIMER);
	enter(IBV_QPS_RTS,
	      IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC);
	struct ibv_sge sge = { (uintptr_t)memory.received, sizeof(memory.received), mr->lkey };
	struct ibv_recv_wr wr = { .sg_list = &sge, .num_sge = 1 }, *bad;

	require(ibv_post_recv(qp, &wr, &bad) == 0, "ibv_post_recv");
	exchange_addresses(socket);

	perform(IBV_WR_RDMA_WRITE, memory.own, memory.written, LARGE, "WRITE");
	perform(IBV_WR_RDMA_READ, memory.read, memory.own, LARGE, "READ");
	perform(IBV_WR_ATOMIC_FETCH_AND_ADD, &memory.old_counter, &memory.counter, 8, "fetch-and-add");
	perform(IBV_WR_SEND, memory.own, NULL, sizeof(memory.received), "SEND");
	complete(qp->recv_cq, "receiving");
	require(is_filled(memory.written, LARGE, other) && is_filled(memory.read, LARGE, other) &&
			is_filled(memory.received, sizeof(memory.received), other) && memory.counter == 5,
		"comparing the data");
	exchange_addresses(socket);
}

int main(int argc, char **argv)
{
	int sockets[2], status;

	if (argc > 1) {
		run_side(STDIN_FILENO, argv[1][0], argv[1][0] == '0' ? '1' : '0');
		return 0;
	}
	require(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, sockets) == 0, "socketpair");
	pid_t child = fork();

	require(child >= 0, "fork");
	close(sockets[child == 0]);
	run_side(sockets[child != 0], child ? 'p' : 'c', child ? 'c' : 'p');
	require(child == 0 || (waitpid(child, &status, 0) == child && status == 0), "the second process");
	return 0;
}
