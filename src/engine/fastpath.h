/*
 * The fast path, for the usual case: a SEND or WRITE of one packet on a reliable QP with nothing else going on, and
 * its ACK. It decides nothing. Where a test here fails nothing has changed, and the host gives the same request or
 * packet to the roles, which hold the rules and give the verdict.
 */
#pragma once

#include "engine/internal.h"

/* The full tests behind `sends` and `receives` in struct sv_fastpath, which they set and return. */
sv_noinline uint8_t sv_fastpath_open_sends(struct sv_qp *qp);
sv_noinline uint8_t sv_fastpath_open_receives(struct sv_qp *qp);

/* The QP's type, if requests posted now may be offered to sv_fastpath_load(), in order, until one is declined. Or 0. */
static sv_always_inline uint8_t sv_fastpath_sends(struct sv_qp *qp)
{
	return sv_likely(qp->fastpath.sends) ? qp->fastpath.sends
	       : qp->link_caps.fastpath      ? sv_fastpath_open_sends(qp)
					     : 0;
}

/* SEND and WRITE, with or without immediate data. */
static sv_always_inline bool sv_fastpath_carries(unsigned opcode)
{
	return opcode <= IBV_WR_SEND_WITH_IMM;
}

/* The payload of the next request, whose opcode is one of those; or NULL. */
static sv_always_inline const void *sv_fastpath_load(struct sv_qp *qp, const struct sv_wqe *wqe, uint8_t transport)
{
	if (sv_unlikely((wqe->flags & (IBV_SEND_FENCE | SV_WQE_LOCAL)) || wqe->length > qp->fastpath.max_length ||
			(transport == SV_XRC && sv_srq_endpoint(wqe->srq) != qp->req.peer)))
		return NULL;
	if (!wqe->sge_count)
		return wqe->sge;
	return sv_sge_translate(qp->adapter, qp->pd, wqe->sge, wqe->length, 0, &qp->fastpath.send_key);
}

/* All of its packet but the payload. `opcode` is the request's own. */
static sv_always_inline void sv_fastpath_describe(const struct sv_qp *qp, const struct sv_wqe *wqe, uint8_t transport,
						  unsigned opcode, struct sv_pkt *pkt)
{
	sv_request_begin(pkt, qp, wqe, transport | sv_operation_of(opcode, true, true));
	pkt->flags = SV_PKT_ACK_REQUEST | (sv_wqe_solicits(wqe, opcode) ? SV_PKT_SOLICITED : 0);
	pkt->length = wqe->length;
}

static sv_always_inline void sv_fastpath_sent(struct sv_qp *qp, struct sv_wqe *wqe)
{
	sv_requester_advance(qp, wqe, 1);
	sv_count_sent(qp, wqe->length);
}

/* Takes a plain ACK. If it returns false, it may have completed the requests that it could. */
static sv_always_inline bool sv_fastpath_acknowledge(struct sv_qp *qp, const struct sv_pkt *ack)
{
	struct sv_requester *req = &qp->req;
	uint32_t left = sv_psn_span(req->unacked, ack->psn) + 1;
	uint8_t type = ack->opcode == (SV_RC | SV_ACK) ? IBV_QPT_RC : IBV_QPT_XRC_SEND;

	if (sv_unlikely((sv_unlikely(qp->fastpath.sends != type) && sv_fastpath_sends(qp) != type) ||
			left > sv_psn_span(req->unacked, req->psn) || ack->life != qp->life))
		return false;
	do {
		const struct sv_wqe *wqe = sv_sq_at(&qp->sq, qp->sq.done);

		if (sv_unlikely(wqe->psns != 1 || (wqe->flags & (SV_WQE_RD_ATOMIC | SV_WQE_DEVICE))))
			return false;
		req->unacked = sv_psn_add(req->unacked, 1);
		sv_sq_complete(qp, IBV_WC_SUCCESS);
	} while (--left);
	sv_count(qp->counters, SV_COUNT_RX_PACKETS, 1);
	return true;
}

/* Whether the QP would take this whole message, if it expected `psn`. */
static sv_always_inline bool sv_fastpath_expects(struct sv_qp *qp, const struct sv_pkt *pkt, uint32_t traits,
						 uint32_t psn)
{
	uint8_t type = traits & SV_HAS_XRCETH ? IBV_QPT_XRC_RECV : IBV_QPT_RC;

	return (sv_likely(qp->fastpath.receives == type) || sv_fastpath_open_receives(qp) == type) &&
	       pkt->life == qp->resp.life &&
	       sv_admits(qp->record, psn,
			 (struct sv_message){ pkt->src_qp, pkt->psn, pkt->length,
					      traits & SV_IS_WRITE ? IBV_ACCESS_REMOTE_WRITE : 0, pkt->mtu });
}

static sv_always_inline void sv_fastpath_executed(struct sv_qp *qp, const struct sv_pkt *pkt, uint32_t psns)
{
	sv_responder_advance(qp, psns, 0);
	sv_count_received(qp, pkt->length);
}

static sv_always_inline bool sv_fastpath_write(struct sv_qp *qp, const struct sv_pkt *pkt, uint32_t pd)
{
	struct sv_key_use use = { pkt->rkey, pd, qp->ibv.qp_num, IBV_ACCESS_REMOTE_WRITE, pkt->va, pkt->length };
	void *to;

	if (sv_unlikely(pkt->length != pkt->dma_length))
		return false;
	return !pkt->length || ((to = sv_key_translate(qp->adapter, &use, true, &qp->fastpath.remote_key)) &&
				sv_copy(to, pkt->data, pkt->length));
}

/* Whether a packet with this opcode and these flags may be offered to sv_fastpath_execute(). */
static sv_always_inline bool sv_fastpath_suits(uint8_t opcode, unsigned flags)
{
	unsigned transport = opcode & SV_TRANSPORT_MASK;
	uint32_t traits = sv_traits[opcode];

	return (flags & ~SV_PKT_SOLICITED) == SV_PKT_ACK_REQUEST && (transport == SV_RC || transport == SV_XRC) &&
	       (traits & (SV_IS_SEND | SV_IS_WRITE)) &&
	       (traits & (SV_STARTS | SV_ENDS | SV_HAS_IETH)) == (SV_STARTS | SV_ENDS);
}

/* Executes a request. The host then sends the ACK of sv_ack_begin(), or calls sv_fastpath_owe_ack(). */
static sv_always_inline bool sv_fastpath_execute(struct sv_qp *qp, const struct sv_pkt *pkt)
{
	uint32_t traits = sv_traits[pkt->opcode];
	struct sv_srq *srq = qp->srq;

	if (sv_unlikely(pkt->psn != qp->resp.psn))
		sv_qp_count_copies(qp);
	if (sv_unlikely(!sv_fastpath_expects(qp, pkt, traits, qp->resp.psn) || pkt->length > qp->fastpath.max_length))
		return false;
	if (traits & SV_HAS_XRCETH) {
		srq = sv_srq_find(qp->adapter, pkt->srq);
		if (sv_unlikely(!sv_srq_is_in_domain(srq, qp->xrc_domain)))
			return false;
	}
	if (traits & SV_IS_SEND) {
		struct sv_arrival arrival = sv_connected_arrival(qp, pkt, traits, pkt->length);

		if (sv_unlikely(!sv_recv_whole(qp, srq, pkt->data, &arrival)))
			return false;
	} else {
		if (((traits & SV_HAS_IMM) && !sv_rq_fill(sv_recv_queue(qp, srq))) ||
		    !sv_fastpath_write(qp, pkt, traits & SV_HAS_XRCETH ? srq->ibv.pd->handle : qp->pd))
			return false;
		if (traits & SV_HAS_IMM) {
			struct sv_arrival arrival = sv_connected_arrival(qp, pkt, traits, pkt->length);

			sv_recv_notice(qp, srq, &arrival);
		}
	}
	sv_fastpath_executed(qp, pkt, 1);
	return true;
}

/*
 * For whole SENDs of any length on RC, whose payloads the host can fetch together. The first finds their buffers, and
 * returns how many have one. The second completes those that were then fetched, after which an ACK is due as above.
 */
unsigned sv_fastpath_preview(struct sv_qp *qp, const struct sv_pkt *packets, unsigned count, struct iovec *buffers);
void sv_fastpath_fetched(struct sv_qp *qp, const struct sv_pkt *packets, unsigned count);

/* Leaves the ACK to the responder's next turn. */
static inline void sv_fastpath_owe_ack(struct sv_qp *qp)
{
	sv_qp_leave_fastpath(qp);
	qp->resp.syndrome = SV_ACK_NO_CREDITS;
	qp->resp.ack_due = true;
	sv_qp_schedule(qp);
}
