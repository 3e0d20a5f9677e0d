/* The completer: matches responses to requests, and ends them in order. */
#include "engine/internal.h"
#include "queue/texts.h"

static sv_always_inline void advance(struct sv_qp *qp, const struct sv_wqe *wqe, uint32_t psns)
{
	struct sv_requester *req = &qp->req;
	/* After going back, a response to an earlier transmission can overtake the one being repeated. */
	bool overtakes = sv_psn_span(req->unacked, req->psn) < psns;

	req->unacked = sv_psn_add(req->unacked, psns);
	if (sv_psn_span(wqe->first_psn, req->unacked) == wqe->psns)
		sv_sq_complete(qp, IBV_WC_SUCCESS);
	if (sv_unlikely(overtakes)) {
		req->psn = req->asked_at = req->unacked;
		qp->sq.next = qp->sq.done;
	}
}

/* Everything before `psn` has been executed. False if that passes a request whose response is missing. */
static sv_always_inline bool acknowledge(struct sv_qp *qp, uint32_t psn)
{
	uint32_t total = sv_psn_span(qp->req.unacked, psn), left = total;

	while (left) {
		const struct sv_wqe *wqe = sv_sq_at(&qp->sq, qp->sq.done);
		uint32_t psns = (uint32_t)sv_min(left, wqe->psns - sv_psn_span(wqe->first_psn, qp->req.unacked));

		if (sv_unlikely(wqe->flags & SV_WQE_RD_ATOMIC))
			break;
		advance(qp, wqe, psns);
		left -= psns;
	}
	if (left != total)
		sv_retry_progress(qp, total - left, true);
	if (sv_unlikely(left) && !qp->req.went_back)
		sv_retry_after_gap(qp);
	return !left;
}

static sv_cold void take_nak(struct sv_qp *qp, const struct sv_pkt *pkt)
{
	if (!acknowledge(qp, pkt->psn))
		return;
	if (!(pkt->flags & SV_PKT_BY_REF))
		sv_qp_keep_text(qp, SV_TEXT_PEER, (const char *)pkt->data, pkt->length);
	if ((pkt->syndrome & SV_AETH_KIND) == SV_AETH_RNR) {
		sv_retry_after_rnr(qp, pkt->syndrome & SV_AETH_VALUE);
	} else if (pkt->syndrome == SV_NAK_SEQUENCE) {
		qp->req.must_copy = true; /* that is also how a receiver says that it could not fetch */
		sv_retry_after_gap(qp);
	} else if (pkt->syndrome == SV_NAK_INVALID || pkt->syndrome == SV_NAK_INVALID_RD) {
		sv_retry_fail_remote(qp, SV_REMOTE_INVALID);
	} else if (pkt->syndrome == SV_NAK_ACCESS || pkt->syndrome == SV_NAK_OPERATION) {
		sv_retry_fail_remote(qp, pkt->syndrome == SV_NAK_ACCESS ? SV_REMOTE_KEY : SV_REMOTE_OPERATION);
	} else {
		sv_refuse(sv_why(qp->adapter), SV_BAD_RESPONSE, "the peer sent the unknown syndrome %#x",
			  pkt->syndrome);
		sv_qp_fail_send(qp, IBV_WC_BAD_RESP_ERR);
	}
}

static int store(struct sv_qp *qp, const struct sv_wqe *wqe, uint32_t offset, const void *data, uint32_t length)
{
	struct sv_pieces pieces;
	int error = sv_sges_resolve(qp->adapter, sv_wqe_pd(qp, wqe), wqe->sge, offset, length, IBV_ACCESS_LOCAL_WRITE,
				    &pieces);

	if (!error && !sv_copy_scatter(pieces.piece, pieces.count, data))
		error = sv_sges_refuse_fault(qp->adapter, wqe->sge, wqe->sge_count);
	return error;
}

/* Returns an errno. Otherwise *psns is how many the packet stands for, and *ends says that it ends a request. */
static int take_response(struct sv_qp *qp, const struct sv_wqe *wqe, const struct sv_pkt *pkt, uint32_t *psns,
			 bool *ends)
{
	bool atomic = wqe->opcode == IBV_WR_ATOMIC_CMP_AND_SWP || wqe->opcode == IBV_WR_ATOMIC_FETCH_AND_ADD;
	uint32_t done_psns = sv_psn_span(wqe->first_psn, pkt->psn), offset = done_psns << qp->mtu_shift;
	uint32_t part_left = qp->link_caps.read_psns - (done_psns & (qp->link_caps.read_psns - 1));
	uint32_t remaining = wqe->opcode == IBV_WR_RDMA_READ ? wqe->length - offset : 0;

	if (!(wqe->flags & SV_WQE_RD_ATOMIC) || atomic != ((pkt->opcode & SV_OPERATION_MASK) == SV_ATOMIC_ACK) ||
	    (pkt->flags & SV_PKT_BY_REF))
		return sv_refuse(sv_why(qp->adapter), SV_BAD_RESPONSE, "the peer answered with opcode %#x",
				 pkt->opcode);
	*psns = atomic ? 1 : sv_psns_for(qp, pkt->length);
	*ends = *psns == part_left || done_psns + *psns == wqe->psns;
	if (atomic)
		return store(qp, wqe, 0, &pkt->value, sizeof(pkt->value));
	if ((pkt->mtu && !sv_check_path_mtu(qp->record, pkt->mtu, wqe->length)) ||
	    *psns > sv_min(pkt->mtu ? part_left : 1, sv_psn_span(pkt->psn, qp->req.highest)) ||
	    pkt->length != sv_min(remaining, (uint64_t)*psns << qp->mtu_shift))
		return sv_refuse(sv_why(qp->adapter), SV_BAD_RESPONSE,
				 "a response has %u bytes, with %u still to come; path_mtu is %u bytes here, and may "
				 "differ there",
				 pkt->length, remaining, 1U << qp->mtu_shift);
	return store(qp, wqe, offset, pkt->data, pkt->length);
}

static sv_noinline void take_rd_atomic_response(struct sv_qp *qp, const struct sv_pkt *pkt)
{
	const struct sv_wqe *wqe;
	uint32_t psns = 0;
	bool ends = false;

	if (!acknowledge(qp, pkt->psn))
		return;
	wqe = sv_sq_at(&qp->sq, qp->sq.done);
	if (take_response(qp, wqe, pkt, &psns, &ends)) {
		sv_qp_fail_send(qp, sv_reasons[sv_why(qp->adapter)->reason].status);
		return;
	}
	if (ends && qp->req.rd_atomic_in_flight && qp->req.psn != qp->req.unacked)
		qp->req.rd_atomic_in_flight--;
	advance(qp, wqe, psns);
	sv_retry_progress(qp, psns, (sv_traits[pkt->opcode] & (SV_STARTS | SV_ENDS)) == (SV_STARTS | SV_ENDS));
}

void sv_completer_input(struct sv_qp *qp, const struct sv_pkt *pkt, uint32_t traits)
{
	/* Anything else is a repeat, or answers a request that was never made. */
	if (sv_psn_span(qp->req.unacked, pkt->psn) >= sv_psn_span(qp->req.unacked, qp->req.highest))
		return;
	if (sv_unlikely((traits & SV_HAS_AETH) && (pkt->syndrome & SV_AETH_KIND) != SV_AETH_ACK))
		take_nak(qp, pkt);
	else if (!(traits & (SV_IS_READ | SV_HAS_ATOMICACKETH)))
		acknowledge(qp, sv_psn_add(pkt->psn, 1));
	else
		take_rd_atomic_response(qp, pkt);
}
