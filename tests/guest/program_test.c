/* Programs that close their descriptors, block their signals, lose their threads or crash. */
#include "robust/crowd.h"

#include <dlfcn.h>
#include <execinfo.h>
#include <rdma/rdma_cma.h>
#include <rdma/rsocket.h>
#include <sched.h>
#include <setjmp.h>
#include <sys/epoll.h>
#include <sys/stat.h>
#include <ucontext.h>

static bool is_sanitized(void)
{
	return *MADE(getenv("SV_SANITIZE"));
}

BARE_TEST(a_bad_setting_is_an_error_with_a_message)
{
	OK(setenv("SOFTVERBS_DEVICES", "99", 1));
	REFUSED(ibv_get_device_list(NULL), EINVAL);
	REFUSED(rdma_create_event_channel(), EINVAL);
	EQ(rsocket(AF_INET, SOCK_STREAM, 0), -1);
	EQ(access("/sys/class/infiniband/softverbs0", F_OK), -1);
	CHECK(strstr(case_output(), "SOFTVERBS_DEVICES"));
}

BARE_TEST(closed_standard_streams_stay_closed)
{
	int sock, report;
	pid_t peer = fork_peer(&sock);

	become(peer ? A : B, sock);
	report = dup(STDERR_FILENO);
	for (int fd = 0; fd <= STDERR_FILENO; fd++)
		close(fd);
	open_side();
	swap(&there, sizeof(there));
	connect_and_prove();
	MADE(ibv_create_comp_channel(here.ctx));
	MADE(rdma_create_event_channel());
	MADE(open_xrcd(-1, O_CREAT));

	int lowest = open("/dev/null", O_RDONLY), second = dup(lowest), third = dup2(report, dup(lowest));

	CHECK(lowest == 0 && second == 1 && third == 2);
	meet();
	if (peer)
		reap(peer);
}

BARE_TEST(a_child_keeps_the_files_that_took_our_numbers)
{
	struct stat status;
	int last;

	OK(setenv("SOFTVERBS_FAULT", "port=down@100ms", 1));
	open_side();
	last = MADE(ibv_create_comp_channel(here.ctx))->fd + 8;

	pid_t child = fork();

	if (child) {
		reap(child);
		return;
	}
	for (int fd = STDERR_FILENO + 1; fd <= last; fd++)
		close(fd);
	while (scratch_file() < last)
		continue;
	open_side();
	plain_qp(here.pd, here.cq, IBV_QPT_RC);
	expect_event(IBV_EVENT_PORT_ERR);
	for (int fd = STDERR_FILENO + 1; fd <= last; fd++)
		CHECK(!fstat(fd, &status) && S_ISREG(status.st_mode) && !status.st_size);
}

static void *send_from_unmapped_memory(void *side)
{
	struct ibv_qp *qp = ((struct ibv_qp **)side)[0];
	struct ibv_mr *mr = ((struct ibv_mr **)side)[1];

	OK(post(qp, request(IBV_WR_SEND, 1), span(mr, 0, 64)));
	EXPECT(qp->send_cq, 1, IBV_WC_LOC_PROT_ERR);
	return NULL;
}

/* The thread inherits its mask, and makes no call but to post and poll. */
BARE_TEST(a_thread_that_blocks_all_signals_survives_unmapped_memory)
{
	pthread_t thread;
	sigset_t all;

	sigfillset(&all);
	sigdelset(&all, SIGALRM);
	open_side();
	OK(pthread_sigmask(SIG_BLOCK, &all, NULL));

	struct ibv_mr *mr = region(BUF, ACCESS_ALL);
	void *side[] = { looped_qp(here.cq, IBV_QPT_RC), mr };

	OK(mprotect(mr->addr, BUF, PROT_NONE));
	OK(pthread_create(&thread, NULL, send_from_unmapped_memory, side));
	OK(pthread_join(thread, NULL));
}

static sigjmp_buf after_fault;
static volatile bool we_were_blamed;

static void look_at_backtrace(int number)
{
	void *frames[32];
	Dl_info info;

	for (int i = backtrace(frames, COUNT(frames)); i--;)
		we_were_blamed |= dladdr(frames[i], &info) && strstr(info.dli_fname, "libibverbs");
	siglongjmp(after_fault, number);
}

BARE_TEST(the_backtrace_of_the_programs_own_fault_has_no_frame_of_ours)
{
	backtrace((void *[1]){ NULL }, 1); /* the first call loads libgcc, which a handler must not do */
	OK(sigaction(SIGSEGV, &(struct sigaction){ .sa_handler = look_at_backtrace }, NULL));
	open_side();

	struct ibv_mr *mr = region(BUF, ACCESS_ALL);

	OK(mprotect(mr->addr, BUF, PROT_NONE));
	if (!sigsetjmp(after_fault, 1)) {
		*(volatile char *)mr->addr = 1;
		FAIL("no fault");
	}
	/* A sanitizer's build makes no tail calls. */
	CHECK(!we_were_blamed || is_sanitized());
	send_from_unmapped_memory((void *[]){ looped_qp(here.cq, IBV_QPT_RC), mr });
}

/* The sanitizers have threads of their own, and large frames. */
#if !defined(__SANITIZE_THREAD__) && !defined(__SANITIZE_ADDRESS__)
static int *outlived;

static void *outlive_main(void *qp)
{
	struct ibv_qp *looped = qp;

	usleep(300000);
	OK(post(looped, rdma_request(IBV_WR_RDMA_WRITE, 1, (struct target){ 0 }), (struct ibv_sge){ 0 }));
	DONE(looped->send_cq, 1);
	*outlived = 1;
	return NULL;
}

BARE_TEST(a_process_ends_with_the_last_thread_of_the_program)
{
	outlived = shared_zeros(sizeof(*outlived));

	pid_t child = fork();

	if (!child) {
		die_with_parent();
		open_side();
		CHECK(rsocket(AF_INET, SOCK_STREAM, 0) >= 0);
		OK(pthread_create(&(pthread_t){ 0 }, NULL, outlive_main, looped_qp(here.cq, IBV_QPT_RC)));
		pthread_exit(NULL);
	}
	reap(child);
	EQ(*outlived, 1);
}

static void open_and_talk(void)
{
	open_side();
	OK(post(looped_qp(here.cq, IBV_QPT_RC), rdma_request(IBV_WR_RDMA_WRITE, 1, there.rx), tx_span(BUF)));
	DONE(here.cq, 1);
}

BARE_TEST(a_coroutine_of_16_kib_can_open_the_device_and_talk)
{
	static uint8_t stack[256 << 10];
	static ucontext_t caller, coroutine;

	memset(stack, GUARD, sizeof(stack));
	OK(getcontext(&coroutine));
	coroutine.uc_stack = (stack_t){ .ss_sp = stack, .ss_size = sizeof(stack) };
	coroutine.uc_link = &caller;
	makecontext(&coroutine, open_and_talk, 0);
	OK(swapcontext(&caller, &coroutine));
	CHECK(untouched(stack, sizeof(stack) - (16 << 10)));
}
#endif

static int edge_poller(int fd)
{
	int poller = epoll_create1(EPOLL_CLOEXEC);

	OK(epoll_ctl(poller, EPOLL_CTL_ADD, fd, &(struct epoll_event){ .events = EPOLLIN | EPOLLET }));
	return poller;
}

static void expect_edge(int poller)
{
	EQ(epoll_wait(poller, &(struct epoll_event){ 0 }, 1, WAIT_MS), 1);
}

TEST(each_event_makes_an_edge_though_older_ones_are_unread)
{
	struct ibv_comp_channel *channel = MADE(ibv_create_comp_channel(here.ctx));
	struct rdma_event_channel *connections = MADE(rdma_create_event_channel());
	struct ibv_cq *cq = MADE(ibv_create_cq(here.ctx, 4, NULL, channel, 0));
	struct sockaddr_in loopback = { .sin_family = AF_INET, .sin_addr.s_addr = htobe32(INADDR_LOOPBACK) };
	int pollers[] = { edge_poller(channel->fd), edge_poller(here.ctx->async_fd), edge_poller(connections->fd) };
	struct rdma_cm_id *id;
	void *context;

	for (int i = 0; i < 3; i++) {
		struct ibv_qp *qp = looped_qp(cq, IBV_QPT_RC);

		OK(ibv_req_notify_cq(cq, 0));
		OK(post(qp, rdma_request(IBV_WR_RDMA_WRITE, 1, there.rx), tx_span(8)));
		expect_edge(pollers[0]);
		DONE(cq, 1);
		OK(ibv_modify_qp(qp, &(struct ibv_qp_attr){ .qp_state = IBV_QPS_SQD, .en_sqd_async_notify = 1 },
				 IBV_QP_STATE | IBV_QP_EN_SQD_ASYNC_NOTIFY));
		expect_edge(pollers[1]);
		OK(rdma_create_id(connections, &id, NULL, RDMA_PS_TCP));
		OK(rdma_resolve_addr(id, NULL, (struct sockaddr *)&loopback, 1000));
		expect_edge(pollers[2]);
	}
	for (int i = 0; i < 3; i++) {
		CHECK(readable_within(channel->fd, 0));
		OK(ibv_get_cq_event(channel, &cq, &context));
	}
	CHECK(!readable_within(channel->fd, 0));
}
