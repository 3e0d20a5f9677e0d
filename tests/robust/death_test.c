/* Peers that are killed or stopped. tests/soak does the same at random instants. */
#include "crowd.h"

static const enum ibv_wr_opcode opcodes[] = { IBV_WR_SEND, IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ,
					      IBV_WR_ATOMIC_FETCH_AND_ADD };

/* Far more than a ring holds. */
enum {
	HUGE = 32 << 20
};

TEST(death_fails_each_kind_of_later_request_with_retry_exceeded)
{
	for (size_t i = 0; i < COUNT(opcodes); i++) {
		trying("opcode %d", opcodes[i]);
		struct peer peer = start_peer(connect_and_idle);
		struct conn conn = CONNECT(.tuning = &hasty);

		EQ(conn_run(&conn, rdma_request(IBV_WR_RDMA_WRITE, 1, there.rx), tx_span(8)), IBV_WC_SUCCESS);
		kill_peer(&peer);
		EQ(conn_run(&conn, rdma_request(opcodes[i], 2, there.rx), tx_span(8)), IBV_WC_RETRY_EXC_ERR);
		EQ(state_of(conn.qp), IBV_QPS_ERR);
	}
}

TEST(death_ends_an_endless_wait_for_a_receive_and_flushes_the_rest)
{
	struct peer peer = start_peer(connect_and_idle);
	struct conn conn = CONNECT(.tuning = &hasty);

	OK(conn_post(&conn, request(IBV_WR_SEND, 1), tx_span(BUF)));
	OK(conn_post(&conn, request(IBV_WR_SEND, 2), tx_span(8)));
	QUIET(here.cq);
	kill_peer(&peer);
	EXPECT(here.cq, 1, IBV_WC_RETRY_EXC_ERR);
	FLUSHED(here.cq, 2);
}

TEST(death_leaves_a_qp_that_only_receives_as_it_was)
{
	struct peer peer = start_peer(connect_and_idle);
	struct conn conn = CONNECT();

	conn_recv(&conn, 1, rx_slot(0));
	EQ(conn_run(&conn, rdma_request(IBV_WR_ATOMIC_FETCH_AND_ADD, 2, there.rx), tx_span(8)), IBV_WC_SUCCESS);
	kill_peer(&peer);
	QUIET(here.cq);
	EQ(state_of(conn.qp), IBV_QPS_RTS);
}

static void receive_many(void)
{
	struct conn conn = CONNECT();

	for (int i = 0; i < CONN_DEPTH; i++)
		conn_recv(&conn, i, span(here.rx_mr, 0, BUF));
	meet();
	meet();
}

TEST(death_is_not_assumed_of_a_stopped_peer_nor_does_it_hold_up_others)
{
	struct peer stopped = start_peer(receive_many);
	struct conn conn = CONNECT(.tuning = &hasty, .send_cq = plain_cq(CONN_DEPTH));

	meet();
	stop_peer(&stopped);
	for (int i = 0; i < CONN_DEPTH; i++)
		OK(conn_post(&conn, request(IBV_WR_SEND, i), tx_span(BUF / 2)));
	QUIET(conn.qp->send_cq);

	struct peer other = start_peer(connect_and_prove);

	connect_and_prove();
	reap(other.pid);
	face(&stopped);
	OK(kill(stopped.pid, SIGCONT));
	for (int i = 0; i < CONN_DEPTH; i++)
		DONE(conn.qp->send_cq, i);
	meet();
	reap(stopped.pid);
}

static void write_for_ever(void)
{
	struct conn conn = CONNECT();

	memset(here.tx, 1, BUF);
	while (conn_run(&conn, rdma_request(IBV_WR_RDMA_WRITE, 1, there.rx), tx_span(BUF)) == IBV_WC_SUCCESS)
		continue;
}

__attribute__((no_sanitize("thread"))) static bool was_written(void)
{
	return ((volatile uint8_t *)here.rx)[BUF - 1] == 1;
}

/* The writer spends nearly all its time between checking the key and finishing the copy. */
TEST(death_or_a_stop_in_mid_write_does_not_hold_up_deregistration)
{
	for (int round = 0; round < 12; round++) {
		trying("round %d", round);
		here.rx_mr = region(BUF, ACCESS_ALL);
		here.rx = here.rx_mr->addr;
		struct peer peer = start_peer(write_for_ever);
		struct conn conn = CONNECT();

		EVENTUALLY(was_written());
		if (round % 3 == 0)
			kill_peer(&peer);
		else
			stop_peer(&peer);
		OK(round % 2 ? ibv_destroy_qp(conn.qp) : ibv_dereg_mr(here.rx_mr));
		memset(here.rx, GUARD, BUF);
		if (round % 3 != 0) {
			OK(kill(peer.pid, SIGCONT));
			usleep(20000);
			kill(peer.pid, SIGKILL);
			EQ(waitpid(peer.pid, NULL, 0), peer.pid);
		}
		CHECK(untouched(here.rx, BUF));
	}
}

static void prove_and_idle(void)
{
	connect_and_prove();
	for (;;)
		pause();
}

static void meet_and_kill(void)
{
	struct peer peer = start_peer(prove_and_idle);
	struct conn conn = CONNECT();

	conn_prove(&conn);
	kill_peer(&peer);
	OK(ibv_destroy_qp(conn.qp));
}

TEST(death_of_more_peers_than_a_fabric_holds_leaves_nothing_behind)
{
	meet_and_kill();
	int descriptors = count_entries("/proc/self/fd");

	for (int i = 0; i < 300; i++)
		meet_and_kill();
	EVENTUALLY(count_entries("/proc/self/fd") <= descriptors);
}

static void read_and_stop(void)
{
	refuse_cross_memory_attach();
	struct conn conn = CONNECT(.tuning = &hasty);
	struct target target;

	SHARE(A, target);
	OK(conn_post(&conn, rdma_request(IBV_WR_RDMA_READ, 1, target), span(region(HUGE, ACCESS_ALL), 0, HUGE)));
	raise(SIGSTOP);
	EXPECT(here.cq, 1, IBV_WC_RETRY_EXC_ERR);
}

TEST(death_of_a_qp_that_still_owes_a_response_fails_the_read)
{
	struct peer peer = start_peer(read_and_stop);
	struct conn conn = CONNECT();
	struct target target = target_in(region(HUGE, ACCESS_ALL), 0);

	SHARE(A, target);
	EQ(waitpid(peer.pid, NULL, WUNTRACED), peer.pid);
	QUIET(here.cq);
	OK(ibv_destroy_qp(conn.qp));
	OK(kill(peer.pid, SIGCONT));
	reap(peer.pid);
}
