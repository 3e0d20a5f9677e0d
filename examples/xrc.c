/*
 * XRC across three processes: a sender reaches two receivers over one connection. The receivers share a domain by
 * opening one file. The first of them makes the target QP, and the second has nothing but an SRQ.
 */
#include "loopback.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
	RECEIVERS = 2,
};

static char text[64];

/* QP and SRQ numbers travel outside RDMA: here, over a socket. */
static void tell(int sock, uint32_t number)
{
	require(write(sock, &number, sizeof(number)) == sizeof(number), "writing to the other process");
}

static uint32_t hear(int sock)
{
	uint32_t number;

	require(read(sock, &number, sizeof(number)) == sizeof(number), "reading from the other process");
	return number;
}

static struct ibv_sge register_text(struct ibv_pd *pd)
{
	struct ibv_mr *mr = ibv_reg_mr(pd, text, sizeof(text), IBV_ACCESS_LOCAL_WRITE);

	require(mr, "ibv_reg_mr");
	return (struct ibv_sge){ (uintptr_t)text, sizeof(text), mr->lkey };
}

static void make_target(struct ibv_xrcd *domain, int sock)
{
	struct ibv_qp_init_attr_ex attr = { .qp_type = IBV_QPT_XRC_RECV,
					    .comp_mask = IBV_QP_INIT_ATTR_XRCD,
					    .xrcd = domain };
	struct ibv_qp *target = ibv_create_qp_ex(domain->context, &attr);

	require(target, "making the target");
	connect_qp(target, hear(sock));
	tell(sock, target->qp_num);
}

static void run_receiver(int index, int domain_file, int sock)
{
	struct ibv_pd *pd = open_pd();
	struct ibv_xrcd_init_attr domain_attr = { IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS, domain_file,
						  O_CREAT };
	struct ibv_srq_init_attr_ex attr = {
		.attr = { .max_wr = 1, .max_sge = 1 },
		.comp_mask =
			IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD | IBV_SRQ_INIT_ATTR_XRCD | IBV_SRQ_INIT_ATTR_CQ,
		.srq_type = IBV_SRQT_XRC,
		.pd = pd,
		.xrcd = ibv_open_xrcd(pd->context, &domain_attr),
		.cq = ibv_create_cq(pd->context, 1, NULL, NULL, 0),
	};
	struct ibv_sge sge = register_text(pd);
	struct ibv_recv_wr wr = { .sg_list = &sge, .num_sge = 1 }, *bad;
	struct ibv_srq *srq;
	uint32_t number = 0;

	require(attr.xrcd && attr.cq, "opening the domain");
	srq = ibv_create_srq_ex(pd->context, &attr);
	require(srq && !ibv_get_srq_num(srq, &number) && !ibv_post_srq_recv(srq, &wr, &bad), "making the SRQ");
	if (index == 0)
		make_target(attr.xrcd, sock);
	tell(sock, number);

	number = wait_for(attr.cq).qp_num;
	printf("receiver %d got '%s' through QP %u\n", index, text, number);
	hear(sock); /* the target goes with its last holder, so stay until the sender has finished */
}

static void run_sender(const int socks[RECEIVERS])
{
	struct ibv_pd *pd = open_pd();
	struct ibv_qp_init_attr_ex attr = {
		.qp_type = IBV_QPT_XRC_SEND,
		.send_cq = ibv_create_cq(pd->context, 1, NULL, NULL, 0),
		.cap = { .max_send_wr = 1, .max_send_sge = 1 },
		.sq_sig_all = 1,
		.comp_mask = IBV_QP_INIT_ATTR_PD,
		.pd = pd,
	};
	struct ibv_qp *initiator = ibv_create_qp_ex(pd->context, &attr);
	struct ibv_sge sge = register_text(pd);

	require(initiator, "making the initiator");
	tell(socks[0], initiator->qp_num);
	connect_qp(initiator, hear(socks[0]));
	for (int i = 0; i < RECEIVERS; i++) {
		struct ibv_send_wr wr = { .opcode = IBV_WR_SEND, .sg_list = &sge, .num_sge = 1 }, *bad;

		wr.qp_type.xrc.remote_srqn = hear(socks[i]); /* each request names its SRQ */
		snprintf(text, sizeof(text), "hello, %d", i);
		require(!ibv_post_send(initiator, &wr, &bad), "ibv_post_send");
		wait_for(attr.send_cq);
	}
}

int main(void)
{
	FILE *domain_file = tmpfile();
	int socks[RECEIVERS], status;

	require(domain_file, "tmpfile");
	for (int i = 0; i < RECEIVERS; i++) {
		int ends[2];
		pid_t pid;

		require(!socketpair(AF_UNIX, SOCK_STREAM, 0, ends), "socketpair");
		pid = fork();
		require(pid >= 0, "fork");
		close(ends[pid != 0]);
		if (!pid) {
			run_receiver(i, fileno(domain_file), ends[1]);
			return 0;
		}
		socks[i] = ends[0];
	}
	run_sender(socks);
	for (int i = 0; i < RECEIVERS; i++) {
		tell(socks[i], 0);
		require(wait(&status) > 0 && !status, "a receiver");
	}
	return 0;
}
