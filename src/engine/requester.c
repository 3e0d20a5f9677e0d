/* The requester: turns the send queue into packets, or hands a request to the host, or does it locally. */
#include "engine/internal.h"

#include "base/names.h"

#include <inttypes.h>

/* The receiver fetches a by-reference payload in one go: its other QPs' wait, against a system call for each. */
enum {
	MAX_BY_REF_BYTES = 1 << 20
};

static bool is_idle(const struct sv_qp *qp)
{
	return qp->sq.done == qp->sq.next;
}

/* Completions keep their order, so a failure waits until the requests before it are complete, and is found again. */
static sv_cold enum sv_turn fail(struct sv_qp *qp, enum ibv_wc_status status)
{
	if (is_idle(qp))
		sv_qp_fail_send(qp, status);
	return SV_TURN_WAIT;
}

static sv_cold enum sv_turn fail_for_reason(struct sv_qp *qp)
{
	return fail(qp, sv_reasons[sv_why(qp->adapter)->reason].status);
}

static int refuse_length(struct sv_qp *qp, const struct sv_wqe *wqe)
{
	struct sv_why *why = sv_why(qp->adapter);

	if (qp->ibv.qp_type == IBV_QPT_UD)
		return sv_refuse(why, SV_LOCAL_LENGTH, "the datagram has %u bytes; the MTU is %u", wqe->length,
				 1U << qp->mtu_shift);
	if (wqe->length < sizeof(uint64_t))
		return sv_refuse(why, SV_LOCAL_LENGTH, "the request has %u bytes; an atomic needs 8", wqe->length);
	return sv_refuse(why, SV_LOCAL_LENGTH, "the message has %u bytes or more; max_msg_sz is %u", wqe->length,
			 qp->adapter->limits.max_msg_sz);
}

static sv_noinline enum sv_turn do_locally(struct sv_qp *qp, const struct sv_wqe *wqe)
{
	struct sv_bind bind;
	int error;

	if (!is_idle(qp))
		return SV_TURN_WAIT;
	if (wqe->injected) {
		sv_refuse(sv_why(qp->adapter), SV_INJECTED, "--fault chose this status");
		return fail(qp, wqe->injected);
	}
	if (wqe->opcode == IBV_WR_BIND_MW) {
		memcpy(&bind, wqe->sge, sizeof(bind));
		error = sv_mw_bind(qp->adapter, qp->pd, qp->ibv.qp_num, &bind);
	} else if (wqe->opcode == SV_WR_NOP) {
		error = wqe->failure ? sv_refuse(sv_why(qp->adapter), wqe->failure->reason, "%s", wqe->failure->text)
				     : 0;
	} else if (qp->ibv.qp_type == IBV_QPT_RAW_PACKET) {
		if ((error = qp->adapter->ops->send_frame(qp, wqe)) == EAGAIN || error == EINPROGRESS)
			return error == EAGAIN ? SV_TURN_BLOCKED : SV_TURN_WAIT;
	} else if (wqe->opcode == IBV_WR_LOCAL_INV) {
		error = sv_mw_invalidate(qp->adapter, qp->pd, qp->ibv.qp_num, wqe->imm, SV_BAD_BIND);
	} else if (qp->ibv.qp_type == IBV_QPT_UD && wqe->ud.pd != qp->pd) {
		error = sv_refuse(sv_why(qp->adapter), SV_LOCAL_OPERATION,
				  "the address handle is of PD %u, and the QP of PD %u", wqe->ud.pd, qp->pd);
	} else {
		error = refuse_length(qp, wqe);
	}
	if (error)
		return fail_for_reason(qp);
	qp->sq.started = ++qp->sq.next;
	sv_sq_complete(qp, IBV_WC_SUCCESS);
	return SV_TURN_MORE;
}

/* Leaves the payload where it is, if a long enough stretch of it lies in one SGE. */
static sv_noinline bool refer(struct sv_qp *qp, const struct sv_wqe *wqe, uint32_t offset, struct sv_pkt *pkt)
{
	uint32_t remaining = wqe->length - offset, length;
	const struct ibv_sge *sge = wqe->sge;
	struct sv_pieces pieces;

	for (; offset >= sge->length; sge++)
		offset -= sge->length;
	length = (uint32_t)sv_min(sv_min(remaining, sge->length - offset), MAX_BY_REF_BYTES);
	if (length < remaining)
		length &= ~((1U << qp->mtu_shift) - 1);
	if (length < qp->link_caps.by_ref_bytes ||
	    sv_sges_resolve(qp->adapter, qp->pd, sge, offset, length, 0, &pieces) ||
	    !sv_is_address(pieces.piece[0].iov_base))
		return false;
	pkt->flags |= SV_PKT_BY_REF;
	pkt->length = length;
	pkt->by_ref = (struct sv_by_ref){ sge->addr + offset, sge->lkey,
					  atomic_load_explicit(&qp->record->version, memory_order_relaxed) };
	return true;
}

static sv_always_inline int load_payload(struct sv_qp *qp, const struct sv_wqe *wqe, uint32_t offset,
					 struct sv_pkt *pkt, struct sv_pieces *pieces)
{
	uint32_t remaining = wqe->length - offset;
	int error;

	pkt->length = (uint32_t)sv_min(remaining, qp->link_caps.max_payload);
	if (wqe->flags & IBV_SEND_INLINE) {
		pkt->data = (const uint8_t *)wqe->sge + offset;
		return 0;
	}
	if (sv_unlikely(qp->link_caps.by_ref_bytes - 1 < remaining) && !qp->req.must_copy &&
	    refer(qp, wqe, offset, pkt))
		return 0;
	error = sv_sges_resolve(qp->adapter, qp->pd, wqe->sge, offset, pkt->length, 0, pieces);
	sv_pkt_carry(pkt, pieces->piece, pieces->count);
	return error;
}

/* Builds a READ, an atomic or a FLUSH, and says how many PSNs its response takes. */
static sv_noinline int build_rd_atomic(struct sv_qp *qp, const struct sv_wqe *wqe, uint32_t done_psns,
				       struct sv_pkt *pkt, struct sv_pieces *pieces, uint32_t *psns)
{
	uint32_t offset = done_psns << qp->mtu_shift;

	*psns = 1;
	pkt->va += offset;
	if (wqe->opcode == SV_WR_ATOMIC_WRITE) {
		pkt->opcode |= SV_ATOMIC_WRITE;
		return load_payload(qp, wqe, 0, pkt, pieces);
	}
	if (wqe->opcode == SV_WR_FLUSH) {
		pkt->opcode |= SV_FLUSH;
		pkt->dma_length = (uint32_t)wqe->atomic.compare_add;
		return 0;
	}
	if (wqe->opcode == IBV_WR_RDMA_READ) {
		pkt->opcode |= SV_READ_REQUEST;
		*psns = qp->req.probe ? 1 : sv_read_part(qp, wqe, done_psns);
		pkt->dma_length = (uint32_t)sv_min(wqe->length - offset, (uint64_t)*psns << qp->mtu_shift);
	} else if (wqe->opcode == IBV_WR_ATOMIC_CMP_AND_SWP) {
		pkt->opcode |= SV_COMPARE_SWAP;
		pkt->value = wqe->atomic.swap;
		pkt->compare = wqe->atomic.compare_add;
	} else {
		pkt->opcode |= SV_FETCH_ADD;
		pkt->value = wqe->atomic.compare_add;
		pkt->compare = 0;
	}
	/* As on an adapter, the local buffer is first looked at when the response comes. */
	return 0;
}

static sv_cold enum sv_turn not_taken(struct sv_qp *qp, const struct sv_wqe *wqe, enum sv_sent sent)
{
	if (sent == SV_SEND_FULL)
		return SV_TURN_BLOCKED;
	if (sent == SV_SEND_MUST_COPY) {
		qp->req.must_copy = true;
		return SV_TURN_MORE;
	}
	sv_sges_refuse_fault(qp->adapter, wqe->sge, wqe->sge_count);
	return fail_for_reason(qp);
}

static sv_always_inline void note_sent(struct sv_qp *qp, const struct sv_pkt *pkt, uint32_t psns, enum sv_sent sent)
{
	struct sv_requester *req = &qp->req;
	bool was_idle = req->highest == req->unacked;
	bool first_time = sv_psn_span(req->unacked, req->psn) + psns > sv_psn_span(req->unacked, req->highest);

	req->psn = sv_psn_add(req->psn, psns);
	if (sv_likely(first_time))
		req->highest = req->psn;
	if (pkt->flags & SV_PKT_ACK_REQUEST)
		req->asked_at = req->psn;
	if (req->flow.path)
		sv_retry_sent(qp, psns, first_time && (pkt->flags & SV_PKT_ACK_REQUEST), was_idle);
	if (sv_unlikely(sent == SV_SEND_LOST))
		sv_engine_loss(qp, sv_why(qp->adapter)->text, strlen(sv_why(qp->adapter)->text));
}

/* An ACK must come before the QP's window is used up, and for the last packet of each turn on its path. */
static bool must_ask(const struct sv_qp *qp, uint32_t psns)
{
	const struct sv_requester *req = &qp->req;

	return sv_psn_span(req->asked_at, req->psn) + psns >= req->window / 4 ||
	       (req->flow.path && (req->probe || sv_cc_ends_turn(&req->flow, psns << qp->mtu_shift)));
}

static enum sv_turn send_packet(struct sv_qp *qp, struct sv_wqe *wqe)
{
	struct sv_requester *req = &qp->req;
	uint32_t done_psns = sv_psn_span(wqe->first_psn, req->psn), psns;
	const struct sv_route *route = &qp->route;
	uint8_t transport = sv_transport_of(qp);
	bool reliable = sv_qp_is_reliable(qp), rd_atomic = wqe->flags & SV_WQE_RD_ATOMIC, last;
	struct sv_pieces pieces;
	struct sv_pkt pkt;
	enum sv_sent sent;
	int error;

	if (rd_atomic && req->rd_atomic_in_flight >= sv_max(qp->attr.max_rd_atomic, 1))
		return SV_TURN_WAIT;
	if (qp->link_caps.lossy && reliable && !sv_pacing_admits(qp, wqe))
		return SV_TURN_WAIT;
	sv_request_begin(&pkt, qp, wqe, transport);
	if (rd_atomic) {
		error = build_rd_atomic(qp, wqe, done_psns, &pkt, &pieces, &psns);
		last = done_psns + psns == wqe->psns;
		pkt.flags |= SV_PKT_ACK_REQUEST;
	} else {
		error = load_payload(qp, wqe, done_psns << qp->mtu_shift, &pkt, &pieces);
		psns = sv_psns_for(qp, pkt.length);
		last = done_psns + psns == wqe->psns;
		pkt.opcode |= sv_operation_of(wqe->opcode, !done_psns, last);
		if (last && sv_wqe_solicits(wqe, wqe->opcode))
			pkt.flags |= SV_PKT_SOLICITED;
		if (reliable && (last || must_ask(qp, psns)))
			pkt.flags |= SV_PKT_ACK_REQUEST;
	}
	if (sv_unlikely(error))
		return fail_for_reason(qp);
	if (transport == SV_UD) {
		route = sv_wqe_route(qp, wqe);
		pkt.dest_qp = wqe->ud.qp;
		pkt.qkey = wqe->ud.qkey;
	}
	sent = sv_engine_send(qp, route, &pkt);
	if (sv_unlikely(sent != SV_SENT && sent != SV_SEND_LOST))
		return not_taken(qp, wqe, sent);

	qp->sq.next += last;
	if (sv_likely(reliable)) {
		req->rd_atomic_in_flight += rd_atomic;
		note_sent(qp, &pkt, psns, sent);
	} else {
		req->unacked = req->highest = req->psn = sv_psn_add(req->psn, psns);
		if (last)
			sv_sq_complete(qp, IBV_WC_SUCCESS);
	}
	return SV_TURN_MORE;
}

/* Each process executes the requests for its own SRQs, so one must be finished with before the next is begun. */
static bool must_wait_for_other_process(struct sv_qp *qp, const struct sv_wqe *wqe)
{
	if (sv_srq_endpoint(wqe->srq) == qp->req.peer)
		return false;
	if (!is_idle(qp))
		return true;
	qp->req.peer = (uint16_t)sv_srq_endpoint(wqe->srq);
	return false;
}

enum sv_turn sv_requester_step(struct sv_qp *qp)
{
	struct sv_requester *req = &qp->req;
	struct sv_sq *sq = &qp->sq;
	struct sv_wqe *wqe = sv_sq_at(sq, sq->next);

	if (sv_unlikely(req->rnr_wait))
		return SV_TURN_WAIT;
	if (sv_likely(sq->next == sq->started)) {
		if (sv_unlikely(qp->state != IBV_QPS_RTS ||
				((wqe->flags & IBV_SEND_FENCE) && req->rd_atomic_in_flight)))
			return SV_TURN_WAIT;
		if (sv_unlikely(wqe->flags & SV_WQE_LOCAL))
			return do_locally(qp, wqe);
		if (qp->ibv.qp_type == IBV_QPT_XRC_SEND && must_wait_for_other_process(qp, wqe))
			return SV_TURN_WAIT;
		if ((wqe->flags & SV_WQE_ONE_SIDED) && qp->link_caps.direct) {
			enum sv_direct direct = qp->adapter->ops->direct(qp, wqe, is_idle(qp));

			if (direct == SV_DIRECT_DONE)
				return wqe->length < MAX_BY_REF_BYTES ? SV_TURN_MORE : SV_TURN_YIELD;
			if (direct != SV_DIRECT_DECLINED)
				return direct == SV_DIRECT_PARTLY ? SV_TURN_YIELD : SV_TURN_WAIT;
		}
		if (sv_unlikely(!req->window))
			sv_retry_open_window(qp);
		sv_requester_start(qp, wqe, sv_psns_for(qp, wqe->length));
		req->must_copy = false;
	}
	if (sv_unlikely(sv_psn_span(req->unacked, req->psn) >= req->window))
		return SV_TURN_WAIT;
	return send_packet(qp, wqe);
}
