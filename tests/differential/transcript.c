/* Writing down what a side observes, without the numbers that differ from run to run: keys, addresses, QP numbers. */
#include "script.h"

#include "base/random.h"

#include <inttypes.h>
#include <stdarg.h>

enum {
	MARGIN = 16, /* shows a store just outside a buffer */
};

void note(const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	vfprintf(lane.transcript, format, arguments);
	va_end(arguments);
	fputc('\n', lane.transcript);
}

/* A failed completion has no other valid field. */
void note_completion(const char *queue, const struct ibv_qp *qp, const struct ibv_wc *wc)
{
	bool has_length = (wc->opcode & IBV_WC_RECV) || wc->opcode == IBV_WC_RDMA_READ ||
			  wc->opcode == IBV_WC_COMP_SWAP || wc->opcode == IBV_WC_FETCH_ADD;

	EQ(wc->qp_num, qp->qp_num);
	if (wc->status)
		note("  %s %" PRIu64 ": %s", queue, wc->wr_id, ibv_wc_status_str(wc->status));
	else
		note("  %s %" PRIu64 ": opcode %d, %u bytes, flags %#x, imm %#x", queue, wc->wr_id, wc->opcode,
		     has_length ? wc->byte_len : 0, wc->wc_flags, wc->wc_flags & IBV_WC_WITH_IMM ? wc->imm_data : 0);
}

void note_memory(enum arena arena, uint32_t offset, uint32_t length)
{
	static const char *const names[ARENAS] = { "source", "results", "inbox", "remote" };
	const uint64_t *words = lane.arena[arena]->addr;
	uint32_t start = offset > MARGIN ? offset - MARGIN : 0;
	uint32_t end = offset + length + MARGIN < ARENA ? offset + length + MARGIN : ARENA;
	uint64_t digest = 0;

	for (uint32_t i = start / 8; i < end / 8; i++)
		digest += sv_mix(words[i] + i);
	note("  %s %u+%u holds %016" PRIx64, names[arena], offset, length, digest);
}

void note_burst(enum role from, const struct burst *burst)
{
	static const char *const paces[] = { "one at a time", "in a stream", "as a chain" };

	note(" %c posts %s", from == A ? 'A' : 'B', paces[burst->pace]);
	for (const struct op *op = burst->ops; op < burst->ops + burst->count; op++)
		note("  request %" PRIu64 ": opcode %d, flags %#x, %u bytes in %u SGEs, remote %u", op->id, op->opcode,
		     op->flags, op->local.length, op->local.pieces, op->remote_offset);
}

/* How far a QP had got when it failed is a matter of timing, so its PSNs are left out. */
static void note_qp(struct ibv_qp *qp)
{
	struct ibv_qp_init_attr init;
	struct ibv_qp_attr attr;

	OK(ibv_query_qp(qp, &attr, IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_RQ_PSN, &init));
	if (attr.qp_state == IBV_QPS_ERR)
		note("  QP in ERR");
	else
		note("  QP in state %d, sq_psn %#x, rq_psn %#x", attr.qp_state, attr.sq_psn, attr.rq_psn);
}

/* States and PSNs, and then every event and completion that is left. */
void note_state(const struct link *link)
{
	struct ibv_async_event event;
	struct ibv_wc wc;

	note_qp(link->conn.qp);
	if (link->conn.responder != link->conn.qp)
		note_qp(link->conn.responder);
	while (readable_within(here.ctx->async_fd, 0)) {
		OK(ibv_get_async_event(here.ctx, &event));
		note("  event: %s, %s", ibv_event_type_str(event.event_type),
		     event.element.qp == link->conn.responder ? "at the responder" : "elsewhere");
		ibv_ack_async_event(&event);
	}
	while (poll_for(ibv_cq_ex_to_cq(link->recv_cq), &wc, 0))
		note_completion("receive", link->conn.responder, &wc);
	EMPTY(link->send_cq);
}
