/*
 * The soak of threads: lanes of checked traffic between two processes, each lane with a thread at either end. They have
 * queues of their own, or share some, or have their keys revoked. SOAK_SECONDS says how long each case runs.
 */
#include "api/harness/harness.h"
#include "base/random.h"

#include <pthread.h>
#include <stdatomic.h>
#include <sys/socket.h>

enum {
	LANES = 4,
	LONGEST = 64 << 10,
	BURST = 8, /* SENDs in a round */
	SLOTS = LANES * BURST,
	SEQUENCE_BITS = 24,
	REQUESTS = 3 + BURST, /* in a round */
};

/* Any thread may take any lane's completions. */
static struct lane {
	unsigned index;
	int sock;
	pthread_t thread;
	struct sv_random random; /* the same at both ends */
	struct conn conn;
	struct ibv_mr *out, *in; /* `in` is a counter, and then LONGEST bytes */
	struct target far;
	struct ibv_cq *_Atomic cq;
	atomic_uint sent, received;
} lanes[LANES];

/* What every thread of this process starts from. */
static struct {
	struct side here;
	struct far_side there;
	enum role role;
	void (*body)(struct lane *lane);
	struct ibv_mr *inbox;
	struct ibv_cq *shared_cq;
	struct ibv_srq *shared_srq;
	long long end_ms;
} process;

static uint32_t length_of(uint32_t label)
{
	struct sv_random random = { label };

	return sv_random_below(&random, LONGEST >> sv_random_below(&random, 14));
}

/* A's clock decides. Each lane does a round at least. */
static bool goes_on(unsigned round)
{
	bool more = !round || now_ms() < process.end_ms;

	alarm(CASE_SECONDS);
	trying("round %u", round);
	SHARE(A, more);
	return more;
}

static void post_slot(uint64_t slot)
{
	conn_recv(&lanes[slot / BURST].conn, slot, span(process.inbox, slot * LONGEST, LONGEST));
}

/* A message's immediate data is its lane and its number, from which its length and bytes follow. */
static void take_completions(struct ibv_cq *cq)
{
	struct ibv_wc wcs[4];
	int count = ibv_poll_cq(cq, COUNT(wcs), wcs);

	CHECK(count >= 0);
	for (const struct ibv_wc *wc = wcs; wc < wcs + count; wc++) {
		EQ(wc->status, IBV_WC_SUCCESS);
		if (wc->opcode != IBV_WC_RECV) {
			lanes[wc->wr_id].sent++;
			continue;
		}
		EQ(wc->byte_len, length_of(wc->imm_data));
		CHECK(filled((uint8_t *)process.inbox->addr + wc->wr_id * LONGEST, wc->byte_len, wc->imm_data));
		post_slot(wc->wr_id);
		lanes[wc->imm_data >> SEQUENCE_BITS].received++;
	}
}

static void await(const struct lane *lane, const atomic_uint *count, unsigned wanted)
{
	while (*count < wanted)
		take_completions(lane->conn.qp->send_cq);
	EQ(*count, wanted);
}

static void drive_round(struct lane *lane, unsigned round, uint32_t length)
{
	struct target data = offset_by(lane->far, sizeof(uint64_t));
	uint8_t *out = lane->out->addr, *in = lane->in->addr;

	fill(out, length, round);
	OK(conn_post(&lane->conn, rdma_request(IBV_WR_RDMA_WRITE, lane->index, data), span(lane->out, 0, length)));
	OK(conn_post(&lane->conn, rdma_request(IBV_WR_RDMA_READ, lane->index, data), span(lane->in, 8, length)));
	OK(conn_post(&lane->conn, rdma_request(IBV_WR_ATOMIC_FETCH_AND_ADD, lane->index, lane->far),
		     span(lane->in, 0, 8)));
	for (size_t i = 1; i <= BURST; i++) {
		struct ibv_send_wr wr = request(IBV_WR_SEND_WITH_IMM, lane->index);

		wr.imm_data = lane->index << SEQUENCE_BITS | (round * BURST + i) % (1 << SEQUENCE_BITS);
		fill(out + i * LONGEST, length_of(wr.imm_data), wr.imm_data);
		OK(conn_post(&lane->conn, wr, span(lane->out, i * LONGEST, length_of(wr.imm_data))));
	}
	await(lane, &lane->sent, (round + 1) * REQUESTS);
	EQ(*(uint64_t *)in, round);
	CHECK(filled(in + 8, length, round));
}

static void trade(struct lane *lane, struct ibv_cq *cq, struct ibv_srq *srq)
{
	lane->conn = CONNECT(.send_cq = cq, .recv_cq = cq, .srq = srq, .builder = lane->index % 2);
	lane->cq = cq;
	for (unsigned i = 0; i < BURST; i++)
		post_slot(lane->index * BURST + i);
	for (unsigned round = 0; goes_on(round); round++) {
		uint32_t length = length_of((uint32_t)sv_random_next(&lane->random));

		if (am(A)) {
			drive_round(lane, round, length);
		} else {
			await(lane, &lane->received, (round + 1) * BURST);
			EQ(*(uint64_t *)lane->in->addr, round + 1);
			CHECK(filled((uint8_t *)lane->in->addr + 8, length, round));
		}
		meet();
	}
}

static void trade_apart(struct lane *lane)
{
	trade(lane, plain_cq(CQ_SIZE), NULL);
}

static void *run_lane(void *argument)
{
	struct lane *lane = argument;

	here = process.here;
	there = process.there;
	become(process.role, lane->sock);
	lane->far = target_in(lane->in, 0);
	swap(&lane->far, sizeof(lane->far));
	process.body(lane);
	meet();
	return NULL;
}

/* Memory is registered before the threads start, as --map-memory needs. */
static void run_lanes(void (*body)(struct lane *lane))
{
	const char *seconds = getenv("SOAK_SECONDS");
	int socks[LANES][2], sock;
	pid_t peer;

	for (unsigned i = 0; i < LANES; i++)
		OK(socketpair(AF_UNIX, SOCK_STREAM, 0, socks[i]));
	peer = fork_peer(&sock);
	process.role = peer ? A : B;
	become(process.role, sock);
	open_side();
	swap(&there, sizeof(there));
	process.here = here;
	process.there = there;
	process.body = body;
	process.inbox = region((size_t)SLOTS * LONGEST, IBV_ACCESS_LOCAL_WRITE);
	process.shared_cq = plain_cq(CQ_SIZE);
	process.shared_srq = plain_srq(SLOTS, 1);
	for (unsigned i = 0; i < LANES; i++) {
		close(socks[i][!!peer]);
		lanes[i].index = i;
		lanes[i].sock = socks[i][!peer];
		lanes[i].random.state = i;
		lanes[i].out = region((size_t)(1 + BURST) * LONGEST, 0);
		lanes[i].in = region(2 * LONGEST, ACCESS_ALL | IBV_ACCESS_MW_BIND);
		memset(lanes[i].in->addr, 0, sizeof(uint64_t));
	}
	process.end_ms = now_ms() + 1000 * (seconds ? strtol(seconds, NULL, 10) : 1);
	for (unsigned i = 0; i < LANES; i++)
		OK(pthread_create(&lanes[i].thread, NULL, run_lane, &lanes[i]));
	for (unsigned i = 0; i < LANES; i++)
		OK(pthread_join(lanes[i].thread, NULL));
	meet();
	if (peer)
		reap(peer);
}

BARE_TEST(threads_on_separate_queues)
{
	run_lanes(trade_apart);
}

static void trade_on_one_cq(struct lane *lane)
{
	trade(lane, process.shared_cq, NULL);
}

BARE_TEST(threads_on_one_cq)
{
	run_lanes(trade_on_one_cq);
}

static void trade_on_one_srq(struct lane *lane)
{
	trade(lane, plain_cq(CQ_SIZE), process.shared_srq);
}

BARE_TEST(threads_on_one_srq)
{
	run_lanes(trade_on_one_srq);
}

/* The last lane makes QPs that each use the CQs of two lanes, which had nothing in common until then. */
static void trade_or_join(struct lane *lane)
{
	if (lane->index < LANES - 1) {
		trade_apart(lane);
		return;
	}
	for (unsigned i = 0; i < LANES - 1; i++)
		EVENTUALLY(lanes[i].sent || lanes[i].received);
	for (unsigned round = 0; goes_on(round); round++) {
		struct ibv_cq *cq = plain_cq(4);
		struct ibv_qp *apart = looped_qp(cq, IBV_QPT_RC), *joining;
		struct ibv_qp_init_attr attr = {
			.send_cq = round % 16 == 15 ? lanes[round / 16 % (LANES - 1)].cq : cq,
			.recv_cq = lanes[round / 32 % (LANES - 1)].cq,
			.cap = { 1, 1, 1, 1, 0 },
			.qp_type = IBV_QPT_RC,
		};

		OK(post(apart, rdma_request(IBV_WR_RDMA_WRITE, 1, target_in(lane->in, 0)), span(lane->out, 0, 8)));
		joining = MADE(ibv_create_qp(here.pd, &attr));
		DONE(cq, 1);
		OK(ibv_destroy_qp(joining));
		OK(ibv_destroy_qp(apart));
		OK(ibv_destroy_cq(cq));
	}
}

BARE_TEST(threads_whose_queues_are_joined_under_traffic)
{
	run_lanes(trade_or_join);
}

enum revocation {
	DEREGISTER,
	REREGISTER,
	INVALIDATE_WINDOW,
	UNBIND_WINDOW,
	DEALLOCATE_WINDOW,
	REVOCATIONS
};

/* Keeps WRITEs and READs in flight until one is refused. No READ may succeed with what was stored after that. */
static void use_until_refused(struct lane *lane, struct target target, uint32_t length, unsigned depth)
{
	uint8_t *in = lane->in->addr;
	struct ibv_wc wc = { 0 };

	fill(lane->out->addr, length, 0);
	while (!wc.status) {
		for (unsigned i = 0; i < depth; i++)
			OK(conn_post(&lane->conn, rdma_request(IBV_WR_RDMA_WRITE, 0, target),
				     span(lane->out, 0, length)));
		OK(conn_post(&lane->conn, rdma_request(IBV_WR_RDMA_READ, 0, target), span(lane->in, 0, length)));
		for (unsigned i = 0; i <= depth && !wc.status; i++)
			wc = NEXT(lane->cq);
		CHECK(wc.status || filled(in, length, 0));
	}
	EQ(wc.status, IBV_WC_REM_ACCESS_ERR);
}

static void run_request(struct ibv_qp *qp, struct ibv_send_wr wr)
{
	OK(post(qp, wr, tx_span(0)));
	DONE(qp->send_cq, wr.wr_id);
}

static uint32_t bind_type_1(struct ibv_qp *qp, struct ibv_mw *window, struct ibv_mw_bind_info info)
{
	OK(ibv_bind_mw(qp, window, &(struct ibv_mw_bind){ 3, IBV_SEND_SIGNALED, info }));
	DONE(qp->send_cq, 3);
	return window->rkey;
}

/*
 * A type 2 window is invalidated through its own QP. One of type 1 belongs to the PD, and is unbound through `other`,
 * a QP that shares nothing with the one that carries the traffic.
 */
static void lend_and_revoke(struct lane *lane, enum revocation how, uint32_t length, struct ibv_qp *other)
{
	uint8_t *memory = lane->in->addr;
	struct ibv_mr *mr = MADE(ibv_reg_mr(here.pd, memory, LONGEST, ACCESS_ALL | IBV_ACCESS_MW_BIND));
	enum ibv_mw_type type = how == UNBIND_WINDOW ? IBV_MW_TYPE_1 : IBV_MW_TYPE_2;
	struct ibv_mw *window = how >= INVALIDATE_WINDOW ? MADE(ibv_alloc_mw(here.pd, type)) : NULL;
	struct ibv_send_wr bind = request(IBV_WR_BIND_MW, 1), invalidate = request(IBV_WR_LOCAL_INV, 2);
	struct target target = target_in(mr, 0);
	struct ibv_mw_bind_info whole = { mr, target.addr, LONGEST, REMOTE_ALL };

	memset(memory, GUARD, length);
	if (how == UNBIND_WINDOW) {
		target.rkey = bind_type_1(lane->conn.qp, window, whole);
	} else if (window) {
		target.rkey = bind.bind_mw.rkey = invalidate.invalidate_rkey = ibv_inc_rkey(window->rkey);
		bind.bind_mw.mw = window;
		bind.bind_mw.bind_info = whole;
		run_request(lane->conn.qp, bind);
	}
	SHARE(B, target);
	EVENTUALLY(*(volatile uint8_t *)memory != GUARD);
	if (how == DEREGISTER)
		OK(ibv_dereg_mr(mr));
	else if (how == REREGISTER)
		OK(ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_ACCESS, NULL, NULL, 0, IBV_ACCESS_MW_BIND));
	else if (how == INVALIDATE_WINDOW)
		run_request(lane->conn.qp, invalidate);
	else if (how == UNBIND_WINDOW)
		bind_type_1(other, window, (struct ibv_mw_bind_info){ .mr = mr });
	else
		OK(ibv_dealloc_mw(window));
	memset(memory, GUARD, length);
	meet();
	CHECK(untouched(memory, length));
	if (how == INVALIDATE_WINDOW || how == UNBIND_WINDOW)
		OK(ibv_dealloc_mw(window));
	if (how != DEREGISTER)
		OK(ibv_dereg_mr(mr));
}

/* One lane goes on trading, and must notice nothing. */
static void trade_or_revoke(struct lane *lane)
{
	struct ibv_async_event event;
	struct ibv_qp *other;

	if (!lane->index) {
		trade_apart(lane);
		return;
	}
	lane->cq = plain_cq(CQ_SIZE);
	lane->conn = CONNECT(.send_cq = lane->cq, .recv_cq = lane->cq);
	other = plain_qp(here.pd, plain_cq(16), IBV_QPT_RC);
	bring_up(other, other->qp_num, patient);
	OK(fcntl(here.ctx->async_fd, F_SETFL, O_NONBLOCK));
	for (unsigned round = 0; goes_on(round); round++) {
		uint32_t length = 1 + length_of((uint32_t)sv_random_next(&lane->random));
		unsigned depth = 1 + sv_random_below(&lane->random, 32);
		struct target target;

		if (am(A)) {
			SHARE(B, target);
			use_until_refused(lane, target, length, depth);
			meet();
		} else {
			lend_and_revoke(lane, (round + lane->index) % REVOCATIONS, length, other);
		}
		while (!ibv_get_async_event(here.ctx, &event))
			ibv_ack_async_event(&event);
		force_state(lane->conn.qp, IBV_QPS_RESET);
		bring_up(lane->conn.qp, lane->conn.far.qp_num, patient);
		meet();
	}
}

BARE_TEST(threads_whose_keys_are_revoked_under_traffic)
{
	run_lanes(trade_or_revoke);
}
