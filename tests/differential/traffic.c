/* Playing a burst: posting its receives and requests, and taking their completions. */
#include "script.h"

enum {
	WRONG_KEY = 0x5a5a5a5a,
};

/* Pieces are uneven: each but the last takes a third of what is left, and the rest of the extent is gaps. */
int sges_of(enum arena arena, struct buffer buffer, struct ibv_sge *sges)
{
	uint32_t offset = buffer.offset, left = buffer.length;

	for (uint32_t i = 0; i < buffer.pieces; i++) {
		uint32_t length = i + 1 == buffer.pieces ? left : left < 3 ? 1 : left / 3;

		sges[i] = span(lane.arena[arena], offset, length);
		offset += length + (extent_of(buffer) - buffer.length) / buffer.pieces;
		left -= length;
	}
	return (int)buffer.pieces;
}

static void spoil_keys(struct ibv_sge *sges, int count)
{
	for (int i = 0; i < count; i++)
		sges[i].lkey ^= WRONG_KEY;
}

unsigned post_receives(const struct link *link, const struct burst *burst)
{
	unsigned posted = 0;

	for (const struct op *op = burst->ops; op < burst->ops + burst->count; op++) {
		struct ibv_sge sges[MAX_PIECES];
		int count = sges_of(ARENA_INBOX, op->receive, sges);

		if (!op->has_receive)
			continue;
		if (op->bad_receive_lkey)
			spoil_keys(sges, count);
		conn_recv_list(&link->conn, op->id, sges, count);
		posted++;
	}
	return posted;
}

static bool has_result(const struct op *op)
{
	return op->opcode == IBV_WR_RDMA_READ || is_atomic(op->opcode);
}

static struct ibv_send_wr request_of(const struct link *link, const struct op *op, struct ibv_sge *sges)
{
	struct ibv_send_wr wr = rdma_request(op->opcode, op->id, op->target);

	wr.send_flags = op->flags;
	wr.imm_data = op->imm;
	wr.sg_list = sges;
	wr.num_sge = sges_of(has_result(op) ? ARENA_RESULTS : ARENA_SOURCE, op->local, sges);
	if (op->bad_lkey)
		spoil_keys(sges, wr.num_sge);
	if (is_atomic(op->opcode)) {
		wr.wr.atomic.compare_add = op->compare_add;
		wr.wr.atomic.swap = op->swap;
	}
	wr.qp_type.xrc.remote_srqn = link->conn.far.srq_num;
	return wr;
}

static void post_chain(const struct link *link, struct ibv_send_wr *wrs, unsigned count)
{
	struct ibv_qp_ex *builder = link->conn.builder ? ibv_qp_to_qp_ex(link->conn.qp) : NULL;
	struct ibv_send_wr *bad;

	if (builder) {
		ibv_wr_start(builder);
		for (unsigned i = 0; i < count; i++)
			build(builder, &wrs[i]);
		OK(ibv_wr_complete(builder));
		return;
	}
	for (unsigned i = 1; i < count; i++)
		wrs[i - 1].next = &wrs[i];
	OK(ibv_post_send(link->conn.qp, wrs, &bad));
}

/* Takes completions up to that request's, and returns the first failure among them. */
static enum ibv_wc_status complete_through(const struct link *link, uint64_t id)
{
	enum ibv_wc_status first = IBV_WC_SUCCESS;
	struct ibv_wc wc;

	do {
		wc = NEXT(link->send_cq);
		note_completion("send", link->conn.qp, &wc);
		first = first ? first : wc.status;
	} while (wc.wr_id != id);
	return first;
}

/* Returns the first failure that it has seen. finish_burst() takes the completions that remain. */
enum ibv_wc_status post_burst(const struct link *link, const struct burst *burst)
{
	struct ibv_sge sges[COUNT(burst->ops)][MAX_PIECES];
	struct ibv_send_wr wrs[COUNT(burst->ops)];
	enum ibv_wc_status first = IBV_WC_SUCCESS;

	for (unsigned i = 0; i < burst->count; i++)
		wrs[i] = request_of(link, &burst->ops[i], sges[i]);
	if (burst->pace == PACE_CHAIN) {
		post_chain(link, wrs, burst->count);
		return first;
	}
	for (unsigned i = 0; i < burst->count; i++) {
		post_chain(link, &wrs[i], 1);
		if (burst->pace == PACE_LONE && i + 1 < burst->count) {
			enum ibv_wc_status status = complete_through(link, wrs[i].wr_id);

			first = first ? first : status;
		}
	}
	return first;
}

enum ibv_wc_status finish_burst(const struct link *link, const struct burst *burst)
{
	return complete_through(link, burst->ops[burst->count - 1].id);
}

void take_receives(const struct link *link, unsigned count)
{
	while (count--) {
		struct ibv_wc wc = NEXT(ibv_cq_ex_to_cq(link->recv_cq));

		note_completion("receive", link->conn.responder, &wc);
	}
}

void note_requester_memory(const struct burst *burst)
{
	for (const struct op *op = burst->ops; op < burst->ops + burst->count; op++)
		if (has_result(op))
			note_memory(ARENA_RESULTS, op->local.offset, extent_of(op->local));
}

void note_responder_memory(const struct burst *burst)
{
	for (const struct op *op = burst->ops; op < burst->ops + burst->count; op++) {
		if (op->has_receive)
			note_memory(ARENA_INBOX, op->receive.offset, extent_of(op->receive));
		if (op->remote_offset && op->opcode != IBV_WR_RDMA_READ)
			note_memory(ARENA_REMOTE, op->remote_offset, op->local.length);
	}
	note_memory(ARENA_REMOTE, 0, WORDS);
}

/*
 * Both sides call it, and get the requester's first failure. The responder either polls meanwhile, or sleeps and leaves
 * the work to the library. Receives that a failure ends are left for note_state().
 */
enum ibv_wc_status play(const struct link *link, enum role from, const struct burst *burst)
{
	enum ibv_wc_status status = IBV_WC_SUCCESS, last;
	bool polls = draw(2);
	unsigned receives = 0;

	note_burst(from, burst);
	if (!am(from))
		receives = post_receives(link, burst);
	if (on(from)) {
		status = post_burst(link, burst);
		last = finish_burst(link, burst);
		status = status ? status : last;
		note_requester_memory(burst);
	}
	while (!am(from) && polls && !readable_within(lane.sock, 0))
		EMPTY(link->send_cq);
	SHARE(from, status);
	if (!am(from) && !status) {
		take_receives(link, receives);
		note_responder_memory(burst);
	}
	meet();
	return status;
}
