/* One QP does not hold up another. These count work done, so that a busy machine changes nothing. */
#include "robust/crowd.h"

enum {
	BULK = 256 << 20,
	STRIDE = 1 << 20, /* between the bytes that show how far a transfer has got */
	ATTEMPTS = 10,
	NEGLECTED = 64, /* unpolled completions */
};

/* Both processes map these, so that either can watch a transfer. */
static uint8_t *source, *destination;

static void ping(const struct conn *conn)
{
	struct ibv_wc wc;
	int polled;

	OK(conn_post(conn, rdma_request(IBV_WR_ATOMIC_FETCH_AND_ADD, 0, there.rx), tx_span(8)));
	while (!(polled = ibv_poll_cq(conn->qp->send_cq, 1, &wc)))
		continue;
	CHECK(polled == 1 && wc.status == IBV_WC_SUCCESS);
}

struct bulk_rig {
	struct conn bulk, small;
	struct ibv_mr *source, *destination;
	struct target far_source, far_destination;
};

static struct bulk_rig connect_bulk(void)
{
	struct bulk_rig rig;

	rig.source = MADE(ibv_reg_mr(here.pd, source, BULK, ACCESS_ALL));
	rig.destination = MADE(ibv_reg_mr(here.pd, destination, BULK, ACCESS_ALL));
	rig.bulk = CONNECT();
	rig.small = CONNECT(.recv_cq = here.cq, .send_cq = plain_cq(16));
	rig.far_source = target_in(rig.source, 0);
	rig.far_destination = target_in(rig.destination, 0);
	swap(&rig.far_source, sizeof(rig.far_source));
	swap(&rig.far_destination, sizeof(rig.far_destination));
	return rig;
}

static void serve_bulk(void)
{
	struct bulk_rig rig = connect_bulk();

	for (int i = 0; i < ATTEMPTS; i++)
		conn_recv(&rig.bulk, 1, span(rig.destination, 0, BULK));
	meet();
	meet();
}

static unsigned strides_done(unsigned known, uint8_t mark)
{
	while (known < BULK / STRIDE && ((volatile uint8_t *)destination)[(size_t)known * STRIDE] == mark)
		known++;
	return known;
}

/* The most of one transfer, in strides, that went by during its posting or during one round trip of the other QP. */
static unsigned longest_turn(const struct bulk_rig *rig, enum ibv_wr_opcode opcode, uint8_t mark)
{
	bool read = opcode == IBV_WR_RDMA_READ;
	unsigned done = 0, longest = 0;

	for (size_t at = 0; at < BULK; at += STRIDE)
		source[at] = mark;
	OK(conn_post(&rig->bulk, rdma_request(opcode, 1, read ? rig->far_source : rig->far_destination),
		     span(read ? rig->destination : rig->source, 0, BULK)));
	while (done < BULK / STRIDE) {
		unsigned before = done;

		ping(&rig->small);
		done = strides_done(done, mark);
		longest = done - before > longest ? done - before : longest;
	}
	DONE(here.cq, 1);
	return longest;
}

/* The scheduler can spoil an attempt, by keeping one side waiting while the other copies. It cannot improve one. */
static void ping_beside(enum ibv_wr_opcode opcode)
{
	unsigned longest = UINT32_MAX;
	struct bulk_rig rig;
	struct peer peer;

	source = shared_zeros(BULK);
	destination = shared_zeros(BULK);
	peer = start_peer(serve_bulk);
	rig = connect_bulk();
	meet();
	for (uint8_t attempt = 1; attempt <= ATTEMPTS && longest > BULK / STRIDE / 8; attempt++) {
		longest = longest_turn(&rig, opcode, attempt);
		fprintf(stderr, "%u of %u MiB went by during one round trip\n", longest, BULK / STRIDE);
	}
	CHECK(longest <= BULK / STRIDE / 8);
	meet();
	reap(peer.pid);
}

TEST(fair_beside_a_large_send)
{
	ping_beside(IBV_WR_SEND);
}

TEST(fair_beside_a_large_write)
{
	ping_beside(IBV_WR_RDMA_WRITE);
}

TEST(fair_beside_a_large_read)
{
	ping_beside(IBV_WR_RDMA_READ);
}

/* Both sides call it. B's end has used up its receives, and its completions lie unpolled. */
static struct conn neglected_conn(enum ibv_qp_type type)
{
	struct conn conn = CONNECT(.type = type, .recv_cq = plain_cq(CQ_SIZE));

	for (int i = 0; am(B) && i < NEGLECTED; i++)
		conn_recv(&conn, 0, rx_slot(1));
	meet();
	for (int i = 0; am(A) && i < NEGLECTED; i++)
		EQ(conn_run(&conn, request(IBV_WR_SEND, 0), tx_span(8)), IBV_WC_SUCCESS);
	return conn;
}

/* If each message held either QP up for as long as it may wait for a receive, the case would time out. */
static void ping_beside_a_flood(enum ibv_qp_type type, unsigned rounds, unsigned messages_each)
{
	struct conn other = CONNECT(.send_cq = plain_cq(16)), neglected = neglected_conn(type);
	long long before = resident();

	for (unsigned round = 0; am(A) && round < rounds; round++) {
		for (unsigned i = 0; i < messages_each; i++)
			EQ(conn_run(&neglected, request(IBV_WR_SEND, 0), tx_span(1024)), IBV_WC_SUCCESS);
		EQ(conn_run(&other, rdma_request(IBV_WR_ATOMIC_FETCH_AND_ADD, 0, there.rx), tx_span(8)),
		   IBV_WC_SUCCESS);
	}
	if (on(B)) {
		EQ(*(uint64_t *)here.rx, UINT64_C(0x0101010101010101) * GUARD + rounds);
		CHECK(resident() - before < 32 << 20);
	}
}

PROCESS_PAIR_TEST(fair_beside_a_neglected_ud_qp)
{
	ping_beside_a_flood(IBV_QPT_UD, 500, 1);
}

PROCESS_PAIR_TEST(fair_beside_a_neglected_uc_qp)
{
	ping_beside_a_flood(IBV_QPT_UC, 500, 1);
}

PROCESS_PAIR_TEST(fair_beside_a_flood_into_a_neglected_ud_qp)
{
	ping_beside_a_flood(IBV_QPT_UD, 500, 200);
}

PROCESS_PAIR_TEST(fair_beside_a_flood_into_a_neglected_uc_qp)
{
	ping_beside_a_flood(IBV_QPT_UC, 500, 200);
}

/* What waited is not lost: it arrives, in order, once there are receives. */
PROCESS_PAIR_TEST(fair_beside_endless_rnr)
{
	struct ibv_cq *cq = plain_cq(16);
	struct conn other = CONNECT(.send_cq = cq), neglected = neglected_conn(IBV_QPT_RC);

	for (unsigned i = 0; am(A) && i < CONN_DEPTH; i++) {
		OK(conn_post(&neglected, request(IBV_WR_SEND, i), tx_span(i)));
		for (int round = 0; round < 8; round++)
			EQ(conn_run(&other, rdma_request(IBV_WR_ATOMIC_FETCH_AND_ADD, 0, there.rx), tx_span(8)),
			   IBV_WC_SUCCESS);
		EMPTY(here.cq);
	}
	meet();
	for (unsigned i = 0; am(B) && i < NEGLECTED; i++)
		DONE(neglected.qp->recv_cq, 0);
	for (unsigned i = 0; i < CONN_DEPTH; i++) {
		if (am(A)) {
			DONE(here.cq, i);
			continue;
		}
		conn_recv(&neglected, i, rx_slot(1));
		EQ(DONE(neglected.qp->recv_cq, i).byte_len, i);
	}
}

enum {
	BLOCKED = 300, /* QPs, whose messages together are more than a ring holds */
};

static void take_one_message_on_each(void)
{
	for (int i = 0; i < BLOCKED; i++) {
		struct conn conn = CONNECT(.depth = 1);

		conn_recv(&conn, 0, span(here.rx_mr, 0, 4096));
	}
	meet();
	meet();
}

TEST(fair_beside_a_stopped_peer)
{
	static struct conn blocked[BLOCKED];
	struct peer stopped = start_peer(take_one_message_on_each), running;
	struct conn other;

	for (int i = 0; i < BLOCKED; i++)
		blocked[i] = CONNECT(.depth = 1);
	meet();
	stop_peer(&stopped);
	for (int i = 0; i < BLOCKED; i++)
		OK(conn_post(&blocked[i], request(IBV_WR_SEND, 1), tx_span(4096)));
	running = start_peer(connect_and_idle);
	other = CONNECT();
	for (int i = 0; i < 500; i++)
		EQ(conn_run(&other, rdma_request(IBV_WR_ATOMIC_FETCH_AND_ADD, 0, there.rx), tx_span(8)),
		   IBV_WC_SUCCESS);
	kill_peer(&running);
	OK(kill(stopped.pid, SIGCONT));
	for (int i = 0; i < BLOCKED; i++)
		DONE(here.cq, 1);
	face(&stopped);
	meet();
	reap(stopped.pid);
}
