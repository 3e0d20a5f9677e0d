/* Objects that the holders of one context's descriptor share. The exporter is a child, so that it can be killed. */
#include "harness/harness.h"

#include <signal.h>
#include <sys/socket.h>
#include <sys/wait.h>

enum {
	LONG = 100000 /* by reference, if it were this process's memory */
};

struct offer {
	uint32_t pd, mr, dm, rkey;
	uint64_t address;
};

struct exporter {
	pid_t pid;
	int sock;
	struct offer offer;
	struct ibv_context *context;
};

/* Sends `fd` if it is not negative, and otherwise receives one. */
static int pass_descriptor(int sock, int fd)
{
	_Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))] = { 0 }, byte = 0;
	struct msghdr message = { .msg_iov = &(struct iovec){ &byte, 1 },
				  .msg_iovlen = 1,
				  .msg_control = control,
				  .msg_controllen = sizeof(control) };
	struct cmsghdr *header = (struct cmsghdr *)control;

	*header = (struct cmsghdr){ .cmsg_len = CMSG_LEN(sizeof(int)),
				    .cmsg_level = SOL_SOCKET,
				    .cmsg_type = SCM_RIGHTS };
	memcpy(CMSG_DATA(header), &fd, sizeof(fd));
	EQ(fd < 0 ? recvmsg(sock, &message, 0) : sendmsg(sock, &message, 0), 1);
	memcpy(&fd, CMSG_DATA(header), sizeof(fd));
	return fd;
}

/* The child offers here.rx, which is private memory, and has no QP. Both return; `pid` is 0 in the child. */
static struct exporter start_exporter(void)
{
	struct exporter exporter;

	exporter.pid = fork_peer(&exporter.sock);
	open_side();
	if (exporter.pid) {
		hear(exporter.sock, &exporter.offer, sizeof(exporter.offer));
		exporter.context = MADE(ibv_import_device(pass_descriptor(exporter.sock, -1)));
		return exporter;
	}
	struct ibv_dm *dm = MADE(ibv_alloc_dm(here.ctx, &(struct ibv_alloc_dm_attr){ .length = 64 }));

	OK(ibv_memcpy_to_dm(dm, 0, "shared!", 8));
	fill(here.rx, LONG, 1);
	exporter.offer = (struct offer){ here.pd->handle, here.rx_mr->handle, SV_DM_HANDLE(dm), here.rx_mr->rkey,
					 (uintptr_t)here.rx };
	tell(exporter.sock, &exporter.offer, sizeof(exporter.offer));
	pass_descriptor(exporter.sock, here.ctx->cmd_fd);
	return exporter;
}

/* A QP in the imported PD, connected to one in here.pd. Both complete on a CQ of their own. */
struct qps {
	struct ibv_qp *imported, *own;
};

static struct qps connect_to_own(struct ibv_pd *pd)
{
	struct qps qps = { plain_qp(pd, MADE(ibv_create_cq(pd->context, 16, NULL, NULL, 0)), IBV_QPT_RC),
			   plain_qp(here.pd, here.cq, IBV_QPT_RC) };

	bring_up(qps.imported, qps.own->qp_num, patient);
	bring_up(qps.own, qps.imported->qp_num, patient);
	return qps;
}

static enum ibv_wc_status run(struct ibv_qp *qp, enum ibv_wr_opcode opcode, struct target target, struct ibv_sge sge)
{
	OK(post(qp, rdma_request(opcode, 1, target), sge));
	return NEXT(qp->send_cq).status;
}

BARE_TEST(import_reaches_the_exporters_memory_by_both_keys)
{
	struct exporter exporter = start_exporter();

	if (!exporter.pid) {
		meet_over(exporter.sock);
		CHECK(filled(here.rx, LONG, 2) && filled(here.rx + LONG, LONG, 3) &&
		      untouched(here.rx + 2 * (size_t)LONG, 64));
		_exit(0);
	}
	struct ibv_pd *pd = MADE(ibv_import_pd(exporter.context, exporter.offer.pd));
	struct ibv_mr *mr = MADE(ibv_import_mr(pd, exporter.offer.mr));
	struct target theirs = { exporter.offer.address, mr->rkey };
	struct ibv_sge second = { theirs.addr + LONG, LONG, mr->lkey }, first = { theirs.addr, LONG, mr->lkey };
	struct qps qps = connect_to_own(pd);

	CHECK(mr->rkey == exporter.offer.rkey && mr->length == BUF && !mr->addr && mr->handle == exporter.offer.mr);
	OK(run(qps.own, IBV_WR_RDMA_READ, theirs, tx_span(LONG)));
	CHECK(filled(here.tx, LONG, 1));
	OK(run(qps.imported, IBV_WR_RDMA_WRITE, target_in(here.rx_mr, 0), first));
	CHECK(filled(here.rx, LONG, 1));
	post_recv(qps.own, 2, span(here.rx_mr, LONG, LONG));
	OK(run(qps.imported, IBV_WR_SEND, theirs, first));
	DONE(here.cq, 2);
	CHECK(filled(here.rx + LONG, LONG, 1));

	fill(here.tx, LONG, 4);
	OK(run(qps.imported, IBV_WR_RDMA_READ, target_in(here.tx_mr, 0), first));
	OK(run(qps.own, IBV_WR_RDMA_READ, theirs, span(here.rx_mr, 0, LONG)));
	CHECK(filled(here.rx, LONG, 4));
	fill(here.tx, LONG, 2);
	OK(run(qps.own, IBV_WR_RDMA_WRITE, theirs, tx_span(LONG)));
	fill(here.tx, LONG, 3);
	post_recv(qps.imported, 3, second);
	OK(run(qps.own, IBV_WR_SEND, theirs, tx_span(LONG)));
	DONE(qps.imported->recv_cq, 3);

	/* The two processes gave their first PD the same handle, and neither's keys may work in the other's. */
	EQ(run(qps.own, IBV_WR_RDMA_WRITE, offset_by(theirs, BUF - 1), tx_span(2)), IBV_WC_REM_ACCESS_ERR);
	EQ(run(connect_to_own(pd).imported, IBV_WR_SEND, theirs, tx_span(1)), IBV_WC_LOC_PROT_ERR);
	EQ(run(connect_to_own(pd).own, IBV_WR_SEND, theirs, first), IBV_WC_LOC_PROT_ERR);
	EQ(run(connect_to_own(pd).own, IBV_WR_ATOMIC_FETCH_AND_ADD, theirs, tx_span(8)), IBV_WC_REM_ACCESS_ERR);
	meet_over(exporter.sock);
	reap(exporter.pid);
	OK(ibv_close_device(exporter.context));
}

BARE_TEST(import_outlives_the_exporter_but_for_its_regions)
{
	struct exporter exporter = start_exporter();
	char bytes[8];

	if (!exporter.pid)
		pause(); /* until it is killed */
	struct ibv_pd *pd = MADE(ibv_import_pd(exporter.context, exporter.offer.pd));
	struct ibv_mr *mr = MADE(ibv_import_mr(pd, exporter.offer.mr));
	struct qps qps = connect_to_own(pd);

	OK(kill(exporter.pid, SIGKILL));
	EQ(waitpid(exporter.pid, NULL, 0), exporter.pid);
	struct ibv_dm *dm = MADE(ibv_import_dm(exporter.context, exporter.offer.dm));
	struct ibv_mr *mine = MADE(ibv_reg_mr(pd, here.tx, 8, 0));

	OK(ibv_memcpy_from_dm(bytes, dm, 0, sizeof(bytes)));
	CHECK(!strcmp(bytes, "shared!"));
	OK(run(qps.imported, IBV_WR_RDMA_WRITE, target_in(here.rx_mr, 0), span(mine, 0, 8)));
	EQ(run(qps.imported, IBV_WR_RDMA_WRITE, target_in(here.rx_mr, 0),
	       (struct ibv_sge){ exporter.offer.address, 8, mr->lkey }),
	   IBV_WC_LOC_PROT_ERR);
	CHECK(strstr(case_output(), "that process has ended"));
	REFUSED(ibv_import_mr(pd, exporter.offer.mr), ENOENT);
	ibv_unimport_mr(mr);
	OK(ibv_free_dm(dm));
	REFUSED(ibv_import_dm(exporter.context, exporter.offer.dm), ENOENT);
}

BARE_TEST(import_then_deregister_ends_the_region_for_its_exporter)
{
	struct exporter exporter = start_exporter();

	if (!exporter.pid) {
		meet_over(exporter.sock);
		EQ(run(looped_qp(here.cq, IBV_QPT_RC), IBV_WR_RDMA_WRITE, there.rx, tx_span(8)), IBV_WC_REM_ACCESS_ERR);
		ibv_unimport_mr(here.rx_mr);
		_exit(0);
	}
	struct ibv_pd *pd = MADE(ibv_import_pd(exporter.context, exporter.offer.pd));

	ibv_unimport_mr(MADE(ibv_import_mr(pd, exporter.offer.mr)));
	OK(ibv_dereg_mr(MADE(ibv_import_mr(pd, exporter.offer.mr))));
	REFUSED(ibv_import_mr(pd, exporter.offer.mr), ENOENT);
	meet_over(exporter.sock);
	reap(exporter.pid);
	OK(ibv_dealloc_pd(pd));
	REFUSED(ibv_import_pd(exporter.context, exporter.offer.pd), ENOENT);
}

TEST(import_takes_only_handles_of_the_context)
{
	struct ibv_context *context = MADE(ibv_import_device(dup(here.ctx->cmd_fd))),
			   *other = MADE(ibv_open_device(here.ctx->device));
	struct ibv_pd *pd = MADE(ibv_import_pd(context, here.pd->handle)), *second = MADE(ibv_alloc_pd(context));

	EQ(pd->handle, here.pd->handle);
	ibv_unimport_pd(MADE(ibv_import_pd(here.ctx, second->handle)));
	OK(run(connect_to_own(pd).imported, IBV_WR_RDMA_WRITE, there.rx, tx_span(8)));
	REFUSED(ibv_import_pd(other, here.pd->handle), ENOENT);
	REFUSED(ibv_import_dm(context, here.pd->handle), ENOENT);
	REFUSED(ibv_import_mr(second, here.tx_mr->handle), ENOENT);
	REFUSED(ibv_import_mr(pd, UINT32_MAX), ENOENT);
	REFUSED(ibv_import_device(scratch_file()), EINVAL);
	REFUSED(ibv_import_device(-1), EBADF);
	OK(ibv_close_device(context));
	ibv_unimport_pd(MADE(ibv_import_pd(here.ctx, here.pd->handle)));
}

TEST(import_by_a_forked_child_uses_its_parents_region)
{
	int sock;

	fill(here.tx, 64, 5);
	pid_t child = fork_peer(&sock);

	if (!child) {
		struct ibv_context *context = MADE(ibv_import_device(dup(here.ctx->cmd_fd)));
		struct ibv_pd *pd = MADE(ibv_import_pd(context, here.pd->handle));
		struct ibv_qp *qp = plain_qp(pd, MADE(ibv_create_cq(context, 4, NULL, NULL, 0)), IBV_QPT_RC);

		EQ(pd->handle, here.pd->handle);
		bring_up(qp, qp->qp_num, patient);
		OK(run(qp, IBV_WR_RDMA_WRITE, there.rx, tx_span(64)));
		_exit(!untouched(here.rx, 64));
	}
	reap(child);
	CHECK(filled(here.rx, 64, 5));
}
