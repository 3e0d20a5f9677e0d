/* fork, exec and exit around an open device. */
#include "crowd.h"

#include <rdma/rdma_cma.h>

static void in_child(void (*body)(void))
{
	int sock;
	pid_t child = fork_peer(&sock);

	if (!child) {
		body();
		_exit(0);
	}
	reap(child);
	close(sock);
}

static void talk_to_self(void)
{
	struct ibv_qp *qp = looped_qp(here.cq, IBV_QPT_RC);

	fill(here.tx, SLOT, 1);
	OK(post(qp, rdma_request(IBV_WR_RDMA_WRITE, 1, target_in(here.rx_mr, 0)), tx_span(SLOT)));
	DONE(here.cq, 1);
	CHECK(filled(here.rx, SLOT, 1));
	OK(ibv_destroy_qp(qp));
}

static void open_and_talk_to_self(void)
{
	open_side();
	talk_to_self();
}

BARE_TEST(fork_before_and_after_listing_devices)
{
	in_child(open_and_talk_to_self);
	ibv_free_device_list(MADE(ibv_get_device_list(NULL)));
	in_child(open_and_talk_to_self);
	open_and_talk_to_self();
}

static struct conn inherited;

static void check_memory_and_exit(void)
{
	CHECK(filled(here.tx, BUF, 5));
	memset(here.rx, 0, BUF);
	exit(0);
}

static void destroy_what_was_inherited(void)
{
	OK(ibv_destroy_qp(inherited.qp));
	OK(ibv_dereg_mr(here.rx_mr));
	OK(ibv_dereg_mr(here.tx_mr));
	OK(ibv_destroy_cq(here.cq));
	OK(ibv_dealloc_pd(here.pd));
	OK(ibv_close_device(here.ctx));
	open_and_talk_to_self();
}

static void post_on_what_was_inherited(void)
{
	struct ibv_wc wc;

	conn_post(&inherited, rdma_request(IBV_WR_RDMA_WRITE, 9, there.rx), tx_span(SLOT));
	ibv_poll_cq(here.cq, 1, &wc);
}

PROCESS_PAIR_TEST(fork_leaves_the_parent_s_connection_alone_whatever_the_child_does)
{
	void (*const deeds[])(void) = { post_on_what_was_inherited, check_memory_and_exit, destroy_what_was_inherited,
					open_and_talk_to_self };

	inherited = CONNECT();
	conn_prove(&inherited);
	for (size_t i = 0; i < COUNT(deeds); i++) {
		trying("deed %zu", i);
		fill(here.tx, BUF, 5);
		in_child(deeds[i]);
		conn_prove(&inherited);
		CHECK(untouched(here.rx, SLOT));
	}
}

static void connect_fork_and_idle(void)
{
	CONNECT();
	pid_t grandchild = fork();

	if (grandchild)
		SHARE(B, grandchild);
	alarm(CASE_SECONDS);
	for (;;)
		pause();
}

TEST(fork_does_not_keep_a_dead_parent_alive)
{
	struct peer peer = start_peer(connect_fork_and_idle);
	pid_t grandchild;

	struct conn conn = CONNECT(.tuning = &hasty);

	SHARE(B, grandchild);
	kill_peer(&peer);
	enum ibv_wc_status status = conn_run(&conn, request(IBV_WR_SEND, 1), tx_span(8));

	OK(kill(grandchild, SIGKILL));
	EQ(status, IBV_WC_RETRY_EXC_ERR);
}

static int count_inheritable(void)
{
	int count = 0;

	for (int fd = 0; fd < 1024; fd++)
		count += fcntl(fd, F_GETFD) == 0;
	return count;
}

BARE_TEST(fork_and_exec_pass_on_no_descriptor_of_ours)
{
	int before = count_inheritable();
	struct rdma_cm_id *id;

	open_side();
	MADE(ibv_create_comp_channel(here.ctx));
	MADE(open_xrcd(-1, O_CREAT));
	OK(rdma_create_id(MADE(rdma_create_event_channel()), &id, NULL, RDMA_PS_TCP));
	struct peer peer = start_peer(connect_and_prove);

	OK(fcntl(peer.sock, F_SETFD, FD_CLOEXEC));
	connect_and_prove();
	EQ(count_inheritable(), before);
	EQ(system("true"), 0);
	talk_to_self();
}

static atomic_bool forking_is_over;

static void fork_or_churn(unsigned index)
{
	if (index > 0) {
		here.cq = plain_cq(4);
		here.tx_mr = here.rx_mr = region(SLOT, ACCESS_ALL);
		here.tx = here.rx = here.tx_mr->addr;
		while (!forking_is_over)
			talk_to_self();
		return;
	}
	for (int i = 0; i < 30; i++)
		in_child(open_and_talk_to_self);
	forking_is_over = true;
}

TEST(fork_while_other_threads_are_inside_the_library)
{
	run_threads(3, fork_or_churn);
}

static void exit_or_send(unsigned index)
{
	if (index == 0) {
		usleep(5000);
		exit(0);
	}
	for (;;) {
		struct ibv_wc wc;

		conn_post(&inherited, rdma_request(IBV_WR_RDMA_WRITE, 1, there.rx), tx_span(BUF));
		ibv_poll_cq(here.cq, 1, &wc);
	}
}

static void exit_in_mid_traffic(void)
{
	inherited = CONNECT();
	run_threads(3, exit_or_send);
}

TEST(fork_then_exit_with_threads_still_sending)
{
	for (int i = 0; i < 10; i++) {
		struct peer peer = start_peer(exit_in_mid_traffic);

		CONNECT();
		reap(peer.pid);
	}
}
