/* Signals: they interrupt what blocks, never reach the library's threads, and harm no traffic. */
#include "crowd.h"

#include <rdma/rdma_cma.h>
#include <sys/time.h>

static atomic_int signals_seen;

static void count_signal(int number)
{
	(void)number;
	signals_seen++;
}

static void start_ticking(int flags, long period_us)
{
	struct sigevent event = { .sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGUSR1 };
	struct timespec period = { 0, period_us * 1000 };
	timer_t timer;

	OK(sigaction(SIGUSR1, &(struct sigaction){ .sa_handler = count_signal, .sa_flags = flags }, NULL));
	OK(timer_create(CLOCK_MONOTONIC, &event, &timer));
	OK(timer_settime(timer, 0, &(struct itimerspec){ period, period }, NULL));
}

static void check_interrupted(int result)
{
	int error = errno;

	EQ(result, -1);
	EQ(error, EINTR);
}

TEST(signal_interrupts_each_blocking_call)
{
	struct ibv_comp_channel *completions = MADE(ibv_create_comp_channel(here.ctx));
	struct rdma_event_channel *connections = MADE(rdma_create_event_channel());
	struct ibv_async_event async_event;
	struct rdma_cm_event *cm_event;
	struct ibv_cq *cq;
	void *context;

	looped_qp(here.cq, IBV_QPT_RC);
	start_ticking(0, 5000);
	check_interrupted(ibv_get_cq_event(completions, &cq, &context));
	check_interrupted(ibv_get_async_event(here.ctx, &async_event));
	check_interrupted(rdma_get_cm_event(connections, &cm_event));
}

PROCESS_PAIR_TEST(signal_with_sa_restart_does_not_end_a_wait)
{
	struct ibv_comp_channel *channel = MADE(ibv_create_comp_channel(here.ctx));
	struct ibv_cq *cq = MADE(ibv_create_cq(here.ctx, 4, NULL, channel, 0));
	struct conn conn = CONNECT(.recv_cq = cq);
	void *context;

	if (on(A)) {
		usleep(100000);
		EQ(conn_run(&conn, request(IBV_WR_SEND, 1), tx_span(8)), IBV_WC_SUCCESS);
	} else {
		OK(ibv_req_notify_cq(cq, 0));
		conn_recv(&conn, 2, rx_slot(0));
		start_ticking(SA_RESTART, 1000);
		OK(ibv_get_cq_event(channel, &cq, &context));
	}
}

PROCESS_PAIR_TEST(signal_that_the_application_blocks_stays_pending)
{
	sigset_t blocked;

	connect_and_prove();
	sigemptyset(&blocked);
	sigaddset(&blocked, SIGTERM);
	OK(pthread_sigmask(SIG_BLOCK, &blocked, NULL));
	OK(kill(getpid(), SIGTERM));
	connect_and_prove();
	EQ(sigtimedwait(&blocked, NULL, &(struct timespec){ 0, 0 }), SIGTERM);
}

static void open_close_and_serve(void)
{
	CONNECT();
	start_ticking(0, 200);
	for (;;) {
		struct ibv_device **list = MADE(ibv_get_device_list(NULL));

		OK(ibv_close_device(MADE(ibv_open_device(list[0]))));
		ibv_free_device_list(list);
		OK(ibv_dereg_mr(MADE(ibv_reg_mr(here.pd, here.tx, BUF, ACCESS_ALL))));
		pause();
	}
}

TEST(signal_storms_on_both_sides_harm_no_traffic)
{
	struct peer peer = start_peer(open_close_and_serve);
	struct conn conn = CONNECT();
	uint64_t *fetched = (uint64_t *)(void *)(here.rx + BUF - sizeof(uint64_t));
	uint64_t first = 0;

	start_ticking(0, 200);
	for (unsigned round = 0; signals_seen < 1000; round++) {
		fill(here.tx, BUF / 2, round);
		EQ(conn_run(&conn, rdma_request(IBV_WR_RDMA_WRITE, 1, there.rx), tx_span(BUF / 2)), IBV_WC_SUCCESS);
		EQ(conn_run(&conn, rdma_request(IBV_WR_RDMA_READ, 2, there.rx), span(here.rx_mr, 0, BUF / 2)),
		   IBV_WC_SUCCESS);
		CHECK(filled(here.rx, BUF / 2, round));
		EQ(conn_run(&conn, rdma_request(IBV_WR_ATOMIC_FETCH_AND_ADD, 3, there.tx),
			    span(here.rx_mr, BUF - sizeof(uint64_t), sizeof(uint64_t))),
		   IBV_WC_SUCCESS);
		first = round ? first : *fetched;
		EQ(*fetched, first + round);
	}
	signal(SIGUSR1, SIG_IGN);
	kill_peer(&peer);
}
