/* UC and UD lose nothing on a healthy link, as on a fabric that pauses. */
#include "hosts.h"

enum {
	PAUSE_US = 20000
};

/* Side A sends as fast as it can. With `pause`, side B's process is stopped for a moment meanwhile. */
static void stream(enum ibv_qp_type type, uint32_t messages, uint32_t length, bool pause)
{
	struct ibv_cq *cq = plain_cq((int)messages);
	struct conn conn = CONNECT(.type = type, .depth = messages, .send_cq = cq, .recv_cq = cq);

	for (uint32_t i = 0; i < messages && am(B); i++)
		conn_recv(&conn, i, span(here.rx_mr, 0, BUF));
	if (on(A) && pause)
		stop_peer(&(struct peer){ .pid = other_host });
	for (uint32_t i = 0; i < messages && am(A); i++)
		OK(conn_post(&conn, request(IBV_WR_SEND, i), tx_span(length)));
	if (am(A) && pause) {
		usleep(PAUSE_US);
		OK(kill(other_host, SIGCONT));
	}
	for (uint32_t i = 0; i < messages; i++)
		DONE(cq, i);
	meet();
}

BARE_TEST(unreliable_senders_wait_for_a_receiver_that_is_off_its_processor)
{
	TWO_HOSTS(.stock_buffers = true);
	stream(IBV_QPT_UC, 1000, 64 << 10, false);
	stream(IBV_QPT_UC, 100, 64 << 10, true);
	stream(IBV_QPT_UD, 1000, 1024, true);
	stream(IBV_QPT_UD, 4000, 8, false);
	part();
}

BARE_TEST(unreliable_senders_wait_for_a_slow_link)
{
	TWO_HOSTS();
	shell("tc qdisc add dev wire root tbf rate 100mbit burst 128k latency 50ms");
	stream(IBV_QPT_UC, 64, 64 << 10, false);
	part();
}

/* No receipt comes for a QP that is not there, just as none comes from an adapter. */
BARE_TEST(unreliable_senders_go_on_without_receipts)
{
	struct conn conn;

	TWO_HOSTS(.stock_buffers = true);
	conn = CONNECT(.type = IBV_QPT_UC);
	if (on(B))
		OK(ibv_destroy_qp(conn.qp));
	meet();
	for (int i = 0; i < 200 && am(A); i++)
		EQ(conn_run(&conn, request(IBV_WR_SEND, 0), tx_span(BUF)), IBV_WC_SUCCESS);
	part();
}

/* Slots are dealt in turn, and one in 63 has the socket of side B's first process. */
BARE_TEST(unreliable_newcomers_never_share_a_socket_with_an_idle_process)
{
	TWO_HOSTS();
	looped_qp(here.cq, IBV_QPT_RC);
	for (int i = 0; i < 66; i++) {
		pid_t newcomer = am(B) ? fork() : 0;

		if (newcomer) {
			reap(newcomer);
			continue;
		}
		open_both(0);
		stream(IBV_QPT_UC, 8, BUF, false);
		if (am(B))
			_exit(0);
	}
	EQ(counter("wire_forwarded"), 0);
	part();
}
