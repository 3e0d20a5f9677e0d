/* When a QP has nothing going on that the express path would have to know of. */
#include "engine/express.h"

uint8_t sv_express_open_sends(struct sv_qp *qp)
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
	qp->express.max_length = 1U << qp->mtu_shift;
	return qp->express.sends = (uint8_t)qp->ibv.qp_type;
}

uint8_t sv_express_open_receives(struct sv_qp *qp)
{
	struct sv_responder *resp = &qp->resp;

	/* In RTR the first packet raises an event. */
	if (!qp->carriage.express || (qp->state != IBV_QPS_RTS && (qp->state != IBV_QPS_RTR || !resp->established)) ||
	    qp->device->down || resp->message || resp->recv.use || resp->ack_due || resp->answer_count ||
	    resp->refusing)
		return 0;
	qp->express.max_length = 1U << qp->mtu_shift;
	return qp->express.receives = (uint8_t)qp->ibv.qp_type;
}
