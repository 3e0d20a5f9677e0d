/* Episodes in which one request fails. Good ones go before it, and others are flushed behind it. */
#include "script.h"

/* Gives up within milliseconds. It is only for requests that cannot succeed, so a slow machine changes nothing. */
static const struct tuning hasty = { .timeout = 6, .retry_cnt = 1, .rd_atomic = 4, .access = REMOTE_ALL };

static void begin_with_good_ops(struct burst *burst, const struct link *link)
{
	begin_burst(burst);
	add_random_ops(burst, link, draw(4));
}

static struct op *add_one_sided(struct burst *burst, const struct link *link)
{
	static const enum ibv_wr_opcode opcodes[] = {
		IBV_WR_RDMA_WRITE, IBV_WR_RDMA_WRITE,           IBV_WR_RDMA_WRITE_WITH_IMM, IBV_WR_RDMA_READ,
		IBV_WR_RDMA_READ,  IBV_WR_ATOMIC_FETCH_AND_ADD, IBV_WR_ATOMIC_CMP_AND_SWP,
	};
	enum ibv_wr_opcode opcode = opcodes[draw(COUNT(opcodes))];

	return add_op(burst, opcode, 2 + draw_length(link) % (ANNEX - 2));
}

static struct op *add_any(struct burst *burst, const struct link *link)
{
	return draw(4) ? add_one_sided(burst, link) : add_op(burst, IBV_WR_SEND, 2 + draw_length(link));
}

/* The burst's last request so far must fail with this status. Afterwards both ends are connected anew. */
static void expect_failure_before(unsigned followers, struct link *link, enum role from, struct burst *burst,
				  enum ibv_wc_status status)
{
	struct op *culprit = &burst->ops[burst->count - 1];
	bool in_receive = culprit->bad_receive_lkey ||
			  (culprit->opcode == IBV_WR_SEND && culprit->receive.length < culprit->local.length);
	bool refused_immediate = culprit->opcode == IBV_WR_RDMA_WRITE_WITH_IMM && status == IBV_WC_REM_ACCESS_ERR &&
				 culprit->local.length <= 128U << link->mtu;
	bool responder_fails =
		status == IBV_WC_REM_ACCESS_ERR || status == IBV_WC_REM_INV_REQ_ERR || status == IBV_WC_REM_OP_ERR;

	add_random_ops(burst, link, followers);
	/* A bad lkey or MTU of a READ or atomic shows only with the response, so it stops only what waits for that. */
	if (followers && (culprit->bad_lkey || status == IBV_WC_BAD_RESP_ERR))
		culprit[1].flags |= IBV_SEND_FENCE;
	end_burst(burst, link);
	/* Receives that no message will take are posted only where a flush will end them. */
	for (struct op *op = culprit + (in_receive || refused_immediate); op < burst->ops + burst->count; op++)
		op->has_receive &= responder_fails && !link->conn.srq;
	EQ(play(link, from, burst), status);
	if (!am(from) && responder_fails) {
		EVENTUALLY(state_of(link->conn.responder) == IBV_QPS_ERR);
		CHECK(in_receive || refused_immediate || readable_within(here.ctx->async_fd, WAIT_MS));
	}
	note_state(link);
	if (!am(from)) {
		/* What a failed receive holds is undefined. */
		if (in_receive)
			memset((uint8_t *)lane.arena[ARENA_INBOX]->addr + culprit->receive.offset, GUARD,
			       extent_of(culprit->receive));
		note_responder_memory(burst);
	}
	reconnect(link, fresh_terms(link));
}

static void expect_failure(struct link *link, enum role from, struct burst *burst, enum ibv_wc_status status)
{
	expect_failure_before(draw(4), link, from, burst, status);
}

static void bad_remote_range(struct link *link, enum role from)
{
	struct burst burst;
	struct op *op;

	begin_with_good_ops(&burst, link);
	op = add_one_sided(&burst, link);
	switch (draw(4)) {
	case 0:
		op->target.rkey ^= 0x5a5a5a5a;
		break;
	case 1:
		op->target = lane.far_closed;
		break;
	case 2:
		op->target = lane.far_remote;
		op->target.addr -= 8;
		break;
	default:
		op->remote_offset = ARENA - op->local.length;
		op->target = offset_by(lane.far_remote, op->remote_offset + (is_atomic(op->opcode) ? 8 : 1));
	}
	expect_failure(link, from, &burst, IBV_WC_REM_ACCESS_ERR);
}

static void write_to_readable_region(struct link *link, enum role from)
{
	struct burst burst;
	uint32_t length = 1 + draw_length(link);

	begin_burst(&burst);
	for (int i = 0; i < 3; i++)
		add_op(&burst, IBV_WR_RDMA_READ, length)->target = lane.far_source;
	add_op(&burst, IBV_WR_RDMA_WRITE, length)->target = lane.far_source;
	expect_failure(link, from, &burst, IBV_WC_REM_ACCESS_ERR);
}

static void misaligned_atomic(struct link *link, enum role from)
{
	struct burst burst;

	begin_with_good_ops(&burst, link);
	add_op(&burst, IBV_WR_ATOMIC_FETCH_AND_ADD, 8)->target.addr += 4;
	expect_failure(link, from, &burst, IBV_WC_REM_INV_REQ_ERR);
}

static void bad_lkey(struct link *link, enum role from)
{
	struct burst burst;
	struct op *op;

	begin_with_good_ops(&burst, link);
	op = add_any(&burst, link);
	op->bad_lkey = true;
	op->flags &= ~IBV_SEND_INLINE;
	expect_failure(link, from, &burst, IBV_WC_LOC_PROT_ERR);
}

static void bad_receive(struct link *link, enum role from)
{
	struct burst burst;
	struct op *op;

	begin_with_good_ops(&burst, link);
	op = add_op(&burst, IBV_WR_SEND, 2 * MAX_PIECES + draw_length(link));
	op->bad_receive_lkey = !draw(3);
	if (!op->bad_receive_lkey)
		op->receive.length = draw(2) ? op->local.length - 1 : op->local.length / 2;
	expect_failure(link, from, &burst, op->bad_receive_lkey ? IBV_WC_REM_OP_ERR : IBV_WC_REM_INV_REQ_ERR);
}

/* A longer WRITE with immediate would meet the empty queue only with its last packet, having stored the others. */
static void no_receive(struct link *link, enum role from)
{
	struct terms terms = fresh_terms(link);
	struct burst burst;

	terms.tuning.rnr_retry = draw(3);
	reconnect(link, terms);
	begin_with_good_ops(&burst, link);
	if (draw(2))
		add_op(&burst, IBV_WR_SEND, draw_length(link));
	else
		add_op(&burst, IBV_WR_RDMA_WRITE_WITH_IMM, draw(128U << link->mtu));
	expect_failure(link, from, &burst, IBV_WC_RNR_RETRY_EXC_ERR);
}

/* Packets do not say what their MTU is, so only the length of one shows it. For a READ that is a response. */
static void wrong_mtu(struct link *link, enum role from)
{
	static const enum ibv_wr_opcode opcodes[] = { IBV_WR_SEND, IBV_WR_RDMA_WRITE, IBV_WR_RDMA_WRITE_WITH_IMM };
	struct terms terms = fresh_terms(link);
	enum ibv_mtu other = IBV_MTU_256 + (link->mtu + draw(4)) % 5;
	bool read = !draw(4);
	struct burst burst;

	if (am(from))
		terms.mtu = other;
	reconnect(link, terms);
	begin_burst(&burst);
	add_op(&burst, opcodes[draw(COUNT(opcodes))], 256);
	add_op(&burst, read ? IBV_WR_RDMA_READ : opcodes[draw(COUNT(opcodes))],
	       (128U << (other < link->mtu ? other : link->mtu)) + 1 + draw(2) * draw(20000));
	expect_failure(link, from, &burst, read ? IBV_WC_BAD_RESP_ERR : IBV_WC_REM_INV_REQ_ERR);
}

/* Repeats the burst's one request, so that whatever remembers keys and rights has seen it succeed. */
static void warm_up(struct link *link, enum role from, struct burst *burst)
{
	struct op *op = burst->ops;

	op->flags |= IBV_SEND_SIGNALED;
	for (int i = 0; i < 3; i++) {
		EQ(play(link, from, burst), IBV_WC_SUCCESS);
		op->id = ++lane.next_id;
	}
}

static void qp_right_withdrawn(struct link *link, enum role from)
{
	struct ibv_qp_attr attr = { 0 };
	struct burst burst;
	struct op *op;

	begin_burst(&burst);
	op = add_one_sided(&burst, link);
	warm_up(link, from, &burst);
	attr.qp_access_flags = REMOTE_ALL & ~(is_atomic(op->opcode)            ? IBV_ACCESS_REMOTE_ATOMIC
					      : op->opcode == IBV_WR_RDMA_READ ? IBV_ACCESS_REMOTE_READ
									       : IBV_ACCESS_REMOTE_WRITE);
	if (!am(from))
		OK(ibv_modify_qp(link->conn.responder, &attr, IBV_QP_ACCESS_FLAGS));
	expect_failure(link, from, &burst, IBV_WC_REM_INV_REQ_ERR);
}

static void region_deregistered(struct link *link, enum role from)
{
	struct ibv_mr *mr = MADE(ibv_reg_mr(here.pd, lane.annex, ANNEX, ACCESS_ALL));
	struct target target = target_in(mr, 0);
	struct burst burst;

	swap(&target, sizeof(target));
	begin_burst(&burst);
	add_one_sided(&burst, link)->target = target;
	warm_up(link, from, &burst);
	OK(ibv_dereg_mr(mr));
	expect_failure(link, from, &burst, IBV_WC_REM_ACCESS_ERR);
}

static void run_locally(const struct link *link, struct ibv_send_wr wr)
{
	struct ibv_wc wc;

	OK(conn_post(&link->conn, wr, tx_span(0)));
	wc = DONE(link->send_cq, wr.wr_id);
	note_completion("send", link->conn.qp, &wc);
}

static void window_invalidated(struct link *link, enum role from)
{
	struct ibv_mw *window = MADE(ibv_alloc_mw(here.pd, IBV_MW_TYPE_2));
	struct ibv_mr *mr = lane.arena[ARENA_REMOTE];
	struct ibv_send_wr bind = request(IBV_WR_BIND_MW, ++lane.next_id);
	struct ibv_send_wr invalidate = request(IBV_WR_LOCAL_INV, ++lane.next_id);
	uint32_t rkey = ibv_inc_rkey(window->rkey);
	struct burst burst, notice;

	bind.bind_mw.mw = window;
	bind.bind_mw.rkey = invalidate.invalidate_rkey = rkey;
	bind.bind_mw.bind_info = (struct ibv_mw_bind_info){ mr, (uintptr_t)mr->addr, ARENA, REMOTE_ALL };
	if (!am(from))
		run_locally(link, bind);
	SHARE(!from, rkey);
	begin_burst(&burst);
	add_one_sided(&burst, link)->target.rkey = rkey;
	warm_up(link, from, &burst);
	if (draw(2)) {
		begin_burst(&notice);
		add_op(&notice, IBV_WR_SEND_WITH_INV, draw_length(link))->imm = rkey;
		end_burst(&notice, link);
		EQ(play(link, from, &notice), IBV_WC_SUCCESS);
	} else if (!am(from)) {
		run_locally(link, invalidate);
	}
	expect_failure(link, from, &burst, IBV_WC_REM_ACCESS_ERR);
	OK(ibv_dealloc_mw(window));
}

/* After some traffic the requester alone starts again, this far from the PSN that the responder expects. */
static void requester_restarts(struct link *link, enum role from, uint32_t offset)
{
	struct terms terms;

	one_way(link, from);
	terms = current_terms(link);
	terms.sq_psn += offset;
	terms.tuning = hasty;
	if (on(from)) {
		reset_end(link);
		connect_end(link, terms);
	}
	meet();
}

static void expect_no_answer(struct link *link, enum role from)
{
	struct burst burst;

	begin_burst(&burst);
	add_any(&burst, link);
	expect_failure(link, from, &burst, IBV_WC_RETRY_EXC_ERR);
}

static void psn_ahead(struct link *link, enum role from)
{
	requester_restarts(link, from, draw(2) ? 1 : 1 + draw(100000));
	expect_no_answer(link, from);
}

/* A READ would be answered as a repeat. These are acknowledged with a PSN that the requester has not reached. */
static void psn_far_behind(struct link *link, enum role from)
{
	struct burst burst;

	requester_restarts(link, from, -(10000 + draw(100000)));
	begin_burst(&burst);
	add_op(&burst, draw(2) ? IBV_WR_RDMA_WRITE : IBV_WR_SEND, draw_length(link));
	expect_failure_before(0, link, from, &burst, IBV_WC_RETRY_EXC_ERR);
}

static void responder_stops(struct link *link, enum role from)
{
	enum ibv_qp_state state = draw(2) ? IBV_QPS_RESET : IBV_QPS_ERR;

	requester_restarts(link, from, 0);
	if (!am(from))
		force_state(link->conn.responder, state);
	expect_no_answer(link, from);
}

const struct episode failing_episodes[] = {
	{ "a bad remote range", bad_remote_range, ON_RELIABLE, 6 },
	{ "a WRITE to a readable region", write_to_readable_region, ON_RELIABLE, 1 },
	{ "a misaligned atomic", misaligned_atomic, ON_RELIABLE, 1 },
	{ "a bad lkey", bad_lkey, ON_RELIABLE, 3 },
	{ "a bad receive", bad_receive, ON_RELIABLE, 4 },
	{ "no receive", no_receive, ON_RELIABLE, 2 },
	{ "the wrong MTU", wrong_mtu, ON_RELIABLE, 3 },
	{ "a QP's right withdrawn", qp_right_withdrawn, ON_RELIABLE, 2 },
	{ "a region deregistered", region_deregistered, ON_RELIABLE, 2 },
	{ "a window invalidated", window_invalidated, ON_RC, 2 },
	{ "a PSN ahead", psn_ahead, ON_RELIABLE, 2 },
	{ "a PSN far behind", psn_far_behind, ON_RELIABLE, 1 },
	{ "the responder stops", responder_stops, ON_RELIABLE, 1 },
	{ 0 },
};
