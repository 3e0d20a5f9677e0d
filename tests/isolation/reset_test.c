/*
 * Nothing of an earlier life of a QP reaches a later one. Every life here begins at the same PSN, so a packet that was
 * left over would fit. A process that stops itself, and resets its QP as soon as it goes on, finds such packets
 * waiting.
 */
#include "robust/crowd.h"

#include <dirent.h>
#include <sched.h>

enum {
	ROUNDS = 30,
	LENGTH = 64,
	OLD = 1, /* seeds, and wr_ids */
	NEW = 2,
	BACKLOG = 2000,
	BULK = 64 << 20,
};

static enum ibv_qp_type type;
static enum ibv_wr_opcode opcode;
static struct conn backlog;

static void restart(const struct conn *conn)
{
	force_state(conn->qp, IBV_QPS_RESET);
	force_state(conn->responder, IBV_QPS_RESET);
	bring_up(conn->qp, conn->far.responder_num, patient);
	if (conn->responder != conn->qp)
		bring_up(conn->responder, conn->far.qp_num, patient);
}

static void send_text(const struct conn *conn, enum ibv_wr_opcode how, unsigned seed)
{
	fill(here.tx + seed * SLOT, LENGTH, seed);
	OK(conn_post(conn, rdma_request(how, seed, offset_by(there.rx, SLOT)), span(here.tx_mr, seed * SLOT, LENGTH)));
}

static void expect_new_text(const struct conn *conn)
{
	DONE(conn->qp->recv_cq ? conn->qp->recv_cq : here.cq, NEW);
	CHECK(filled(here.rx + (conn->qp->qp_type == IBV_QPT_UD ? GRH : 0), LENGTH, NEW));
}

/* Both sides call it. The backlog has a connection of its own, which is never reset. */
static struct conn connect_with_backlog(enum ibv_qp_type of_type)
{
	backlog = CONNECT(.send_cq = plain_cq(16), .depth = BACKLOG);
	return CONNECT(.type = of_type);
}

/* Gives a stopped peer more to read than it does in one go. */
static void post_backlog(void)
{
	struct ibv_send_wr wr = rdma_request(IBV_WR_RDMA_WRITE, 0, there.rx);

	for (int i = 1; i <= BACKLOG; i++) {
		wr.send_flags = i == BACKLOG ? IBV_SEND_SIGNALED : 0;
		OK(conn_post(&backlog, wr, tx_span(0)));
	}
}

/* Lets this thread run before the library's when the process goes on. */
static struct conn connect_and_take_precedence(enum ibv_qp_type of_type)
{
	struct conn conn;
	DIR *tasks;

	keep_to_one_core();
	conn = connect_with_backlog(of_type);
	tasks = MADE(opendir("/proc/self/task"));
	for (struct dirent *task; (task = readdir(tasks));) {
		long tid = strtol(task->d_name, NULL, 10);

		if (tid && tid != gettid())
			OK(sched_setscheduler((pid_t)tid, SCHED_BATCH, &(struct sched_param){ 0 }));
	}
	OK(closedir(tasks));
	return conn;
}

static void await_stop(const struct peer *peer)
{
	int status;

	EQ(waitpid(peer->pid, &status, WUNTRACED), peer->pid);
	CHECK(WIFSTOPPED(status));
}

static void stopped_responder(void)
{
	struct conn conn = connect_and_take_precedence(type);

	for (int round = 0; round < ROUNDS; round++) {
		trying("round %d", round);
		OK(raise(SIGSTOP));
		restart(&conn);
		memset(here.rx, GUARD, 2 * SLOT);
		conn_recv(&conn, NEW, rx_slot(0));
		meet();
		expect_new_text(&conn);
		CHECK(untouched(here.rx + SLOT, SLOT));
		meet();
		restart(&conn);
		meet();
	}
}

static void request_is_left_over(enum ibv_qp_type of_type, enum ibv_wr_opcode how)
{
	struct peer peer;
	struct conn conn;

	type = of_type;
	peer = start_peer(stopped_responder);
	conn = connect_with_backlog(type);
	for (int round = 0; round < ROUNDS; round++) {
		await_stop(&peer);
		post_backlog();
		send_text(&conn, how, OLD);
		restart(&conn);
		OK(kill(peer.pid, SIGCONT));
		meet();
		send_text(&conn, IBV_WR_SEND, NEW);
		DONE(here.cq, NEW);
		DONE(backlog.qp->send_cq, 0);
		meet();
		restart(&conn);
		meet();
	}
	reap(peer.pid);
}

TEST(reset_ends_an_rc_send_to_a_stopped_peer)
{
	request_is_left_over(IBV_QPT_RC, IBV_WR_SEND);
}

TEST(reset_ends_an_rc_write_to_a_stopped_peer)
{
	request_is_left_over(IBV_QPT_RC, IBV_WR_RDMA_WRITE_WITH_IMM);
}

TEST(reset_ends_an_xrc_send_to_a_stopped_peer)
{
	request_is_left_over(IBV_QPT_XRC_SEND, IBV_WR_SEND);
}

TEST(reset_ends_a_uc_send_to_a_stopped_peer)
{
	request_is_left_over(IBV_QPT_UC, IBV_WR_SEND);
}

TEST(reset_ends_a_datagram_to_a_stopped_peer)
{
	request_is_left_over(IBV_QPT_UD, IBV_WR_SEND);
}

/* Makes the same request in two lives. The second must get its own answer. */
static void stopped_requester(void)
{
	struct conn conn = connect_and_take_precedence(IBV_QPT_RC);
	uint64_t word;

	for (int round = 0; round < ROUNDS; round++) {
		trying("round %d", round);
		OK(raise(SIGSTOP));
		OK(conn_post(&conn, rdma_request(opcode, OLD, there.tx), span(here.rx_mr, SLOT, 8)));
		OK(raise(SIGSTOP));
		restart(&conn);
		memset(here.rx, GUARD, 2 * SLOT);
		EQ(conn_run(&conn, rdma_request(opcode, NEW, there.tx), span(here.rx_mr, 2 * SLOT, 8)), IBV_WC_SUCCESS);
		memcpy(&word, here.rx + 2 * SLOT, sizeof(word));
		if (opcode != IBV_WR_SEND)
			EQ(word, NEW);
		CHECK(untouched(here.rx + SLOT, SLOT));
		meet();
		restart(&conn);
		meet();
	}
}

/* Returns once the peer has posted its request and stopped again. The response then queues up behind the backlog. */
static void let_it_post_behind_a_backlog(const struct peer *peer)
{
	await_stop(peer);
	post_backlog();
	OK(kill(peer->pid, SIGCONT));
	await_stop(peer);
}

static uint32_t expected_psn(struct ibv_qp *qp)
{
	struct ibv_qp_init_attr init;
	struct ibv_qp_attr attr;

	OK(ibv_query_qp(qp, &attr, IBV_QP_STATE | IBV_QP_RQ_PSN, &init));
	return attr.qp_state == IBV_QPS_ERR ? 0 : attr.rq_psn;
}

/* The first life's receive has `room` bytes, which decides between an ACK and a NAK. */
static void response_is_left_over(enum ibv_wr_opcode how, uint32_t room)
{
	uint64_t *word = (uint64_t *)here.tx;
	struct peer peer;
	struct conn conn;

	opcode = how;
	peer = start_peer(stopped_requester);
	conn = connect_with_backlog(IBV_QPT_RC);
	for (int round = 0; round < ROUNDS; round++) {
		trying("round %d", round);
		*word = 100;
		conn_recv(&conn, OLD, span(here.rx_mr, 0, room));
		let_it_post_behind_a_backlog(&peer);
		EVENTUALLY(expected_psn(conn.qp) != FIRST_PSN);
		restart(&conn);
		*word = NEW;
		conn_recv(&conn, NEW, rx_slot(0));
		OK(kill(peer.pid, SIGCONT));
		meet();
		if (how == IBV_WR_SEND)
			DONE(here.cq, NEW);
		restart(&conn);
		DONE(backlog.qp->send_cq, 0);
		meet();
	}
	reap(peer.pid);
}

TEST(reset_ends_a_nak_to_a_stopped_peer)
{
	response_is_left_over(IBV_WR_SEND, 1);
}

TEST(reset_ends_a_read_response_to_a_stopped_peer)
{
	response_is_left_over(IBV_WR_RDMA_READ, SLOT);
}

TEST(reset_ends_an_atomic_response_to_a_stopped_peer)
{
	response_is_left_over(IBV_WR_ATOMIC_FETCH_AND_ADD, SLOT);
}

/* Its second SEND finds no receive, so only the first one's ACK could complete it. */
static void requester_without_an_answer(void)
{
	struct conn conn = connect_and_take_precedence(IBV_QPT_RC);

	for (int round = 0; round < ROUNDS; round++) {
		trying("round %d", round);
		OK(raise(SIGSTOP));
		send_text(&conn, IBV_WR_SEND, OLD);
		OK(raise(SIGSTOP));
		restart(&conn);
		send_text(&conn, IBV_WR_SEND, NEW);
		quiet_at(AT, here.cq, 10);
		meet();
		DONE(here.cq, NEW);
		meet();
		restart(&conn);
		meet();
	}
}

TEST(reset_ends_an_ack_to_a_stopped_peer)
{
	struct peer peer = start_peer(requester_without_an_answer);
	struct conn conn = connect_with_backlog(IBV_QPT_RC);

	for (int round = 0; round < ROUNDS; round++) {
		conn_recv(&conn, OLD, rx_slot(0));
		let_it_post_behind_a_backlog(&peer);
		DONE(here.cq, OLD);
		restart(&conn);
		OK(kill(peer.pid, SIGCONT));
		meet();
		conn_recv(&conn, NEW, rx_slot(0));
		expect_new_text(&conn);
		meet();
		restart(&conn);
		DONE(backlog.qp->send_cq, 0);
		meet();
	}
	reap(peer.pid);
}

/* Both sides call it: each starts again in turn, and then NEW must be what arrives. */
static void restart_and_prove(const struct conn *conn)
{
	if (on(A))
		restart(conn);
	if (on(B)) {
		restart(conn);
		conn_recv(conn, NEW, rx_slot(0));
	}
	if (on(A)) {
		send_text(conn, IBV_WR_SEND, NEW);
		DONE(conn->qp->send_cq, NEW);
	} else {
		expect_new_text(conn);
	}
	meet();
	restart(conn);
	meet();
}

PROCESS_PAIR_TEST(reset_ends_a_send_behind_a_large_one_of_another_qp)
{
	struct ibv_cq *cq = plain_cq(16);
	struct conn bulk = CONNECT(), conn = CONNECT(.send_cq = cq, .recv_cq = cq);
	struct ibv_mr *mr = region(BULK, IBV_ACCESS_LOCAL_WRITE);

	for (int round = 0; round < 10; round++) {
		trying("round %d", round);
		if (am(B))
			conn_recv(&bulk, 0, span(mr, 0, BULK));
		if (on(A)) {
			OK(conn_post(&bulk, request(IBV_WR_SEND, 0), span(mr, 0, BULK)));
			send_text(&conn, IBV_WR_SEND, OLD);
		}
		restart_and_prove(&conn);
		DONE(here.cq, 0);
	}
}

/* A message waits a while for a receiver that is only behind. */
PROCESS_PAIR_TEST(reset_ends_a_message_that_waits_for_a_receive)
{
	static const enum ibv_qp_type types[] = { IBV_QPT_UD, IBV_QPT_UC, IBV_QPT_RC };

	for (size_t i = 0; i < COUNT(types); i++) {
		struct ibv_cq *cq = plain_cq(CQ_SIZE);
		struct conn conn = CONNECT(.type = types[i], .recv_cq = cq);

		trying("QP type %d", types[i]);
		for (int n = 0; am(B) && n < CONN_DEPTH; n++)
			conn_recv(&conn, 0, rx_slot(1));
		if (on(A)) {
			for (int n = 0; n < CONN_DEPTH; n++)
				EQ(conn_run(&conn, request(IBV_WR_SEND, 0), tx_span(8)), IBV_WC_SUCCESS);
			send_text(&conn, IBV_WR_SEND, OLD);
			usleep(2000);
		}
		restart_and_prove(&conn);
	}
}
