/* What the responder sends: READ responses and atomic results in order, and then the ACK or NAK that is due. */
#include "engine/internal.h"
#include "queue/texts.h"

#include <inttypes.h>

static struct sv_response *response_at(struct sv_responder *resp, unsigned position)
{
	return &resp->responses[(resp->first_response + position) % SV_COUNT(resp->responses)];
}

bool sv_response_queue(struct sv_qp *qp, const struct sv_response *response)
{
	struct sv_responder *resp = &qp->resp;

	/* The requester has gone back, and will ask again for everything after this. */
	while (response->replay && resp->response_count &&
	       sv_psn_diff(response_at(resp, resp->response_count - 1U)->psn, response->psn) >= 0)
		resp->response_count--;
	if (resp->response_count == SV_COUNT(resp->responses))
		return false;
	*response_at(resp, resp->response_count++) = *response;
	return true;
}

void sv_response_nak(struct sv_qp *qp, uint8_t syndrome, uint32_t psn)
{
	struct sv_responder *resp = &qp->resp;

	resp->ack_due = true;
	resp->syndrome = syndrome;
	resp->nak_psn = psn;
	if (qp->route.kind != SV_ROUTE_LOCAL)
		return;
	struct sv_why told;

	sv_refuse(&told, sv_why(qp->adapter)->reason, "at the peer, pid %d: %s", qp->adapter->pid,
		  sv_why(qp->adapter)->text);
	sv_qp_keep_text(qp, SV_TEXT_NAK, told.text, strlen(told.text));
}

void sv_response_refuse_fault(struct sv_qp *qp, uint32_t rkey, uint64_t va, uint32_t length)
{
	sv_refuse(sv_why(qp->adapter), SV_REMOTE_KEY,
		  "%u bytes at %#" PRIx64 " under rkey %#x are registered, but were unmapped or protected, or the file "
		  "under them truncated",
		  length, va, rkey);
}

static enum sv_turn next_response(struct sv_responder *resp)
{
	resp->first_response = (uint8_t)((resp->first_response + 1U) % SV_COUNT(resp->responses));
	resp->response_count--;
	return SV_TURN_MORE;
}

/* The region went while it was being read. A repeat may be a stray from long ago, so it is only dropped. */
static sv_cold enum sv_turn abandon(struct sv_qp *qp, const struct sv_response *response)
{
	if (response->replay)
		return next_response(&qp->resp);
	sv_response_nak(qp, SV_NAK_ACCESS, response->psn);
	qp->resp.response_count = 0;
	if (sv_qp_receives(qp))
		sv_qp_fail(qp, IBV_EVENT_QP_ACCESS_ERR);
	return SV_TURN_MORE;
}

static sv_noinline enum sv_turn send_response(struct sv_qp *qp)
{
	static const uint8_t operations[2][2] = {
		{ SV_READ_RESPONSE_FIRST, SV_READ_RESPONSE_ONLY },
		{ SV_READ_RESPONSE_MIDDLE, SV_READ_RESPONSE_LAST },
	};
	struct sv_response *response = response_at(&qp->resp, 0);
	uint32_t length = (uint32_t)sv_min(response->length, qp->link_caps.max_payload);
	struct sv_key_use use = { response->rkey,         response->pd, qp->ibv.qp_num,
				  IBV_ACCESS_REMOTE_READ, response->va, length };
	struct iovec piece = { 0 };
	struct sv_pkt pkt;
	enum sv_sent sent;

	if (length && sv_key_resolve(qp->adapter, &use, true, &piece))
		return abandon(qp, response);
	sv_pkt_begin(&pkt, qp,
		     sv_transport_of(qp) | (response->atomic ? SV_ATOMIC_ACK
							     : operations[response->begun][length == response->length]),
		     response->psn);
	pkt.msn = response->msn;
	pkt.value = response->va;
	pkt.length = length;
	sv_pkt_carry(&pkt, &piece, 1);
	sent = sv_engine_send(qp, &qp->route, &pkt);
	if (sent == SV_SEND_FULL)
		return SV_TURN_BLOCKED;
	if (sent == SV_SEND_FAULT) {
		sv_response_refuse_fault(qp, response->rkey, response->va, length);
		return abandon(qp, response);
	}
	response->begun = true;
	response->psn = sv_psn_add(response->psn, sv_psns_for(qp, length));
	response->va += length;
	response->length -= length;
	return response->length ? SV_TURN_MORE : next_response(&qp->resp);
}

static enum sv_turn send_ack(struct sv_qp *qp)
{
	struct sv_responder *resp = &qp->resp;
	struct sv_pkt pkt;

	sv_ack_begin(&pkt, qp, sv_transport_of(qp));
	if (resp->syndrome != SV_ACK_NO_CREDITS) {
		pkt.psn = resp->nak_psn;
		pkt.syndrome = resp->syndrome;
		pkt.data = (const uint8_t *)sv_qp_text(qp, SV_TEXT_NAK);
		pkt.length = pkt.data ? (uint32_t)strlen((const char *)pkt.data) : 0;
	}
	if (sv_unlikely(sv_engine_send(qp, &qp->route, &pkt) == SV_SEND_FULL))
		return SV_TURN_BLOCKED;
	resp->ack_due = false;
	return SV_TURN_MORE;
}

enum sv_turn sv_response_step(struct sv_qp *qp)
{
	return qp->resp.response_count ? send_response(qp) : send_ack(qp);
}
