/* The parts of the fast path that run once for many packets. */
#include "engine/fastpath.h"

uint8_t sv_fastpath_open_sends(struct sv_qp *qp)
{
	struct sv_requester *req = &qp->req;

	if (qp->state != IBV_QPS_RTS || qp->device->down || qp->sq.next != qp->sq.posted || req->rnr_wait ||
	    req->went_back || req->suspect)
		return 0;
	if (!req->window)
		sv_retry_open_window(qp);
	/* Each request takes one PSN, so the window then holds a full queue of them. */
	if (sv_psn_span(req->unacked, req->psn) + qp->sq.mask >= req->window)
		return 0;
	qp->fastpath.max_length = 1U << qp->mtu_shift;
	return qp->fastpath.sends = (uint8_t)qp->ibv.qp_type;
}

uint8_t sv_fastpath_open_receives(struct sv_qp *qp)
{
	struct sv_responder *resp = &qp->resp;

	/* In RTR the first packet raises an event. */
	if (!qp->link_caps.fastpath || (qp->state != IBV_QPS_RTS && (qp->state != IBV_QPS_RTR || !resp->established)) ||
	    qp->device->down || resp->message || resp->recv.use || resp->ack_due || resp->response_count ||
	    resp->refusing)
		return 0;
	qp->fastpath.max_length = 1U << qp->mtu_shift;
	return qp->fastpath.receives = (uint8_t)qp->ibv.qp_type;
}

unsigned sv_fastpath_preview(struct sv_qp *qp, const struct sv_pkt *packets, unsigned count, struct iovec *buffers)
{
	uint32_t psn = qp->resp.psn;

	for (unsigned i = 0; i < count; i++) {
		const struct sv_pkt *pkt = &packets[i];

		if (!sv_fastpath_expects(qp, pkt, sv_traits[pkt->opcode], psn) ||

		    !(buffers[i].iov_base = sv_recv_preview(qp, i, pkt->length)))
			return i;
		buffers[i].iov_len = pkt->length;
		psn = sv_psn_add(psn, sv_psns_for(qp, pkt->length));
	}
	return count;
}

void sv_fastpath_fetched(struct sv_qp *qp, const struct sv_pkt *packets, unsigned count)
{
	for (const struct sv_pkt *pkt = packets; pkt < packets + count; pkt++) {
		struct sv_arrival arrival = sv_connected_arrival(qp, pkt, sv_traits[pkt->opcode], pkt->length);

		sv_recv_notice(qp, qp->srq, &arrival);
		sv_fastpath_executed(qp, pkt, sv_psns_for(qp, pkt->length));
	}
}
