/* XRC: one domain, and one target, shared by several processes. */
#include "xrc.h"

#include <signal.h>
#include <sys/wait.h>

/* Forks a process beside side A, with a device of its own and the same `there`. Returns 0 in it. */
static pid_t fork_sibling(int *sock)
{
	struct far_side far = there;
	pid_t pid = fork_peer(sock);

	if (!pid) {
		open_side();
		there = far;
	}
	return pid;
}

static void tell_number(int sock, uint32_t number)
{
	tell(sock, &number, sizeof(number));
}

static uint32_t hear_number(int sock)
{
	uint32_t number;

	hear(sock, &number, sizeof(number));
	return number;
}

/* One connection, owned by this process, feeds its own SRQ and another process's. */
PROCESS_PUPPET_TEST(xrcd_two_processes)
{
	int fd = scratch_file(), sock;
	pid_t sibling = fork_sibling(&sock);
	struct puppet_qp initiator;
	struct ibv_xrcd *xrcd;
	struct ibv_qp *target;
	struct xrc_srq srq;
	uint32_t theirs;

	if (!sibling) {
		uint32_t target_num = hear_number(sock);

		REFUSED(open_xrcd(fd, O_CREAT | O_EXCL), EINVAL);
		srq = xrc_srq(MADE(open_xrcd(fd, 0)), here.rx_mr, 4);
		tell_number(sock, srq.number);
		meet_over(sock); /* both sends have completed with this process asleep */
		EQ(xrc_received(srq, 4).qp_num, target_num);
		xrc_received(srq, 5);
		_exit(0);
	}
	xrcd = MADE(open_xrcd(fd, O_CREAT | O_EXCL));
	srq = xrc_srq(xrcd, here.rx_mr, 0);
	target = xrc_target(xrcd);
	initiator = xrc_join(target);
	tell_number(sock, target->qp_num);
	theirs = hear_number(sock);
	CHECK(theirs != srq.number);
	EQ(xrc_send(initiator, theirs, 4), IBV_WC_SUCCESS);
	EQ(xrc_send(initiator, srq.number, 0), IBV_WC_SUCCESS);
	EQ(xrc_send(initiator, theirs, 5), IBV_WC_SUCCESS);
	xrc_received(srq, 0);
	meet_over(sock);
	reap(sibling);
	EQ(xrc_send(initiator, srq.number, 1), IBV_WC_SUCCESS);
	xrc_received(srq, 1);

	EQ(xrc_send(initiator, theirs, 6), IBV_WC_REM_INV_REQ_ERR); /* that SRQ went with its process */
	CHECK(expect_event(IBV_EVENT_QP_ACCESS_ERR).element.qp == target);
}

/* No event reports this failure, yet every process must know of it. */
PROCESS_PUPPET_TEST(xrc_target_that_fails_in_one_process_fails_in_all)
{
	int fd = scratch_file(), sock;
	pid_t sibling = fork_sibling(&sock);
	struct ibv_xrcd *xrcd = MADE(open_xrcd(fd, O_CREAT));
	struct xrc_srq srq = xrc_srq(xrcd, here.rx_mr, 0);
	struct ibv_qp *target;

	if (!sibling) {
		tell_number(sock, srq.number);
		EXPECT(srq.cq, 0, IBV_WC_LOC_LEN_ERR);
		meet_over(sock);
		_exit(0);
	}
	target = xrc_target(xrcd);
	EQ(xrc_run(xrc_join(target), hear_number(sock), request(IBV_WR_SEND, 1), 0, SLOT + 1), IBV_WC_REM_INV_REQ_ERR);
	meet_over(sock);
	EQ(state_of(target), IBV_QPS_ERR);
	reap(sibling);
}

/* In a sibling: makes a target, connects it as told, and exits at a sign without destroying anything. */
static _Noreturn void create_target_and_leave(int fd, int sock)
{
	struct ibv_qp *target = xrc_target(MADE(open_xrcd(fd, O_CREAT)));

	tell_number(sock, target->qp_num);
	bring_up(target, hear_number(sock), patient);
	meet_over(sock);
	meet_over(sock);
	_exit(0);
}

/* A target that another process made and still holds, and that has delivered one message to this one. */
struct borrowed {
	pid_t creator;
	int sock;
	uint32_t qp_num;
	struct ibv_xrcd *xrcd;
	struct xrc_srq srq;
	struct puppet_qp initiator;
};

static struct borrowed borrow_target(struct tuning tuning)
{
	int fd = scratch_file();
	struct borrowed it;

	it.creator = fork_sibling(&it.sock);
	if (!it.creator)
		create_target_and_leave(fd, it.sock);
	it.xrcd = MADE(open_xrcd(fd, O_CREAT));
	it.srq = xrc_srq(it.xrcd, here.rx_mr, 0);
	it.qp_num = hear_number(it.sock);
	it.initiator = puppet_connect(IBV_QPT_XRC_SEND, it.qp_num, tuning);
	tell_number(it.sock, it.initiator.qp_num);
	meet_over(it.sock);
	EQ(xrc_send(it.initiator, it.srq.number, 0), IBV_WC_SUCCESS);
	xrc_received(it.srq, 0);
	return it;
}

/* A target QP lives as long as any handle to it, even beyond the process that made it. */
PROCESS_PUPPET_TEST(xrc_open_qp_lifetime)
{
	struct borrowed it = borrow_target(patient);
	struct ibv_qp *first, *second;

	REFUSED(open_target(it.xrcd, xrc_initiator()->qp_num), EINVAL);
	first = MADE(open_target(it.xrcd, it.qp_num));
	EQ(first->qp_num, it.qp_num);
	EQ(first->qp_type, IBV_QPT_XRC_RECV);
	meet_over(it.sock);
	reap(it.creator);
	EQ(xrc_send(it.initiator, it.srq.number, 1), IBV_WC_SUCCESS);
	xrc_received(it.srq, 1);
	second = MADE(open_target(it.xrcd, it.qp_num));
	OK(ibv_destroy_qp(first));
	EQ(state_of(second), IBV_QPS_RTS);
	EQ(xrc_send(it.initiator, it.srq.number, 2), IBV_WC_SUCCESS);
	xrc_received(it.srq, 2);
	OK(ibv_destroy_qp(second));
	REFUSED(open_target(it.xrcd, it.qp_num), EINVAL);
}

PROCESS_PUPPET_TEST(xrc_target_dies_with_its_only_holder)
{
	struct tuning hasty = patient;
	struct borrowed it;

	hasty.timeout = 15;
	hasty.retry_cnt = 3;
	it = borrow_target(hasty);
	OK(kill(it.creator, SIGKILL));
	EQ(waitpid(it.creator, NULL, 0), it.creator);
	QUIET(it.srq.cq); /* and the news of the death has spread */
	EQ(xrc_send(it.initiator, it.srq.number, 1), IBV_WC_RETRY_EXC_ERR);
	EMPTY(it.srq.cq);
	REFUSED(open_target(it.xrcd, it.qp_num), EINVAL);
}

PROCESS_PUPPET_TEST(xrc_every_handle_may_modify_and_gets_the_events)
{
	int fd = scratch_file(), sock;
	pid_t sibling = fork_sibling(&sock);
	struct ibv_xrcd *xrcd = MADE(open_xrcd(fd, O_CREAT));
	struct ibv_qp *made, *opened, *first;
	struct puppet_qp initiator;

	if (!sibling) {
		opened = MADE(open_target(xrcd, hear_number(sock)));
		bring_up(opened, hear_number(sock), patient);
		meet_over(sock);
		CHECK(expect_event(IBV_EVENT_QP_ACCESS_ERR).element.qp == opened);
		EQ(state_of(opened), IBV_QPS_ERR);
		_exit(0);
	}
	made = xrc_target(xrcd);
	opened = MADE(open_target(xrcd, made->qp_num));
	initiator = puppet_connect(IBV_QPT_XRC_SEND, made->qp_num, patient);
	tell_number(sock, made->qp_num);
	tell_number(sock, initiator.qp_num);
	meet_over(sock);
	EQ(state_of(made), IBV_QPS_RTS);
	EQ(xrc_send(initiator, 0, 0), IBV_WC_REM_INV_REQ_ERR);
	first = expect_event(IBV_EVENT_QP_ACCESS_ERR).element.qp;
	CHECK(first == made || first == opened);
	CHECK(expect_event(IBV_EVENT_QP_ACCESS_ERR).element.qp == (first == made ? opened : made));
	reap(sibling);
}

enum {
	OWNERS = 3,
	ROUNDS = 5,
	STRIDE = 40000, /* each message has many packets */
	COUNTER = ROUNDS * STRIDE,
};

struct owner {
	uint32_t srq;
	struct target rx;
};

static _Noreturn void own_an_srq(int fd, int sock)
{
	struct ibv_srq_init_attr_ex attr = xrc_srq_attr(MADE(open_xrcd(fd, 0)), here.pd, here.cq);
	struct ibv_srq *srq = MADE(ibv_create_srq_ex(here.ctx, &attr));
	struct owner owner = { .rx = target_in(here.rx_mr, COUNTER) };

	memset(here.rx + COUNTER, 0, 8);
	for (int round = 0; round < ROUNDS; round++)
		post_srq(srq, round, span(here.rx_mr, round * STRIDE, STRIDE));
	OK(ibv_get_srq_num(srq, &owner.srq));
	tell(sock, &owner, sizeof(owner));
	meet_over(sock);
	for (int round = 0; round < ROUNDS; round++) {
		EQ(DONE(here.cq, round).byte_len, STRIDE - round);
		CHECK(filled(here.rx + round * STRIDE, STRIDE - round, 1));
	}
	EQ(*(uint64_t *)(here.rx + COUNTER), ROUNDS);
	_exit(0);
}

/* Requests for three other processes alternate in one send queue, all posted before any completes. */
PROCESS_PUPPET_TEST(xrc_one_queue_feeds_several_processes_in_order)
{
	int fd = scratch_file(), socks[OWNERS];
	struct puppet_qp initiator = xrc_join(xrc_target(MADE(open_xrcd(fd, O_CREAT))));
	struct owner owners[OWNERS];
	pid_t pids[OWNERS];

	for (int i = 0; i < OWNERS; i++) {
		pids[i] = fork_sibling(&socks[i]);
		if (!pids[i])
			own_an_srq(fd, socks[i]);
		hear(socks[i], &owners[i], sizeof(owners[i]));
	}
	fill(here.tx, STRIDE, 1);
	puppet_put(0, STRIDE);
	for (int i = 0; i < OWNERS * ROUNDS; i++) {
		struct ibv_send_wr send = request(IBV_WR_SEND, 2 * i);
		struct ibv_send_wr add = rdma_request(IBV_WR_ATOMIC_FETCH_AND_ADD, 2 * i + 1, owners[i % OWNERS].rx);

		send.qp_type.xrc.remote_srqn = add.qp_type.xrc.remote_srqn = owners[i % OWNERS].srq;
		puppet_post(initiator, send, 0, STRIDE - i / OWNERS);
		puppet_post(initiator, add, COUNTER + 8 * i, 8);
	}
	for (int i = 0; i < 2 * OWNERS * ROUNDS; i++)
		PUPPET_DONE(i);
	puppet_get(COUNTER, 8 * OWNERS * ROUNDS);
	for (int i = 0; i < OWNERS * ROUNDS; i++)
		EQ(((uint64_t *)(here.tx + COUNTER))[i], i / OWNERS);
	for (int i = 0; i < OWNERS; i++) {
		meet_over(socks[i]);
		reap(pids[i]);
	}
}
