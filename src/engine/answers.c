/* What the responder sends: READ responses and atomic results in order, and then the ACK or NAK that is due. */
#include "engine/roles.h"

#include <inttypes.h>

static struct sv_answer *answer_at(struct sv_responder *resp, unsigned position)
{
	return &resp->answers[(resp->first_answer + position) % SV_COUNT(resp->answers)];
}

bool sv_answer_queue(struct sv_qp *qp, const struct sv_answer *answer)
{
	struct sv_responder *resp = &qp->resp;

	/* The requester has gone back, and will ask again for everything after this. */
	while (answer->replay && resp->answer_count &&
	       sv_psn_diff(answer_at(resp, resp->answer_count - 1U)->psn, answer->psn) >= 0)
		resp->answer_count--;
	if (resp->answer_count == SV_COUNT(resp->answers))
		return false;
	*answer_at(resp, resp->answer_count++) = *answer;
	return true;
}

void sv_answer_nak(struct sv_qp *qp, uint8_t syndrome, uint32_t psn)
{
	struct sv_responder *resp = &qp->resp;

	resp->ack_due = true;
	resp->syndrome = syndrome;
	resp->nak_psn = psn;
	if (qp->route.kind != SV_ROUTE_LOCAL)
		return;
	struct sv_why told;

	sv_refuse(&told, qp->adapter->why.reason, "at the peer, pid %d: %s", qp->adapter->pid, qp->adapter->why.text);
	sv_qp_keep_text(&qp->nak_text, told.text, strlen(told.text));
}

void sv_answer_refuse_fault(struct sv_qp *qp, uint32_t rkey, uint64_t va, uint32_t length)
{
	sv_refuse(&qp->adapter->why, SV_REMOTE_KEY,
		  "%u bytes at %#" PRIx64 " under rkey %#x are registered, but were unmapped or protected, or the file "
		  "under them truncated",
		  length, va, rkey);
}

static enum sv_turn next_answer(struct sv_responder *resp)
{
	resp->first_answer = (uint8_t)((resp->first_answer + 1U) % SV_COUNT(resp->answers));
	resp->answer_count--;
	return SV_TURN_MORE;
}

/* The region went while it was being read. A repeat may be a stray from long ago, so it is only dropped. */
static sv_cold enum sv_turn abandon(struct sv_qp *qp, const struct sv_answer *answer)
{
	if (answer->replay)
		return next_answer(&qp->resp);
	sv_answer_nak(qp, SV_NAK_ACCESS, answer->psn);
	qp->resp.answer_count = 0;
	if (sv_qp_receives(qp))
		sv_qp_fail(qp, IBV_EVENT_QP_ACCESS_ERR);
	return SV_TURN_MORE;
}

static sv_noinline enum sv_turn send_answer(struct sv_qp *qp)
{
	static const uint8_t operations[2][2] = {
		{ SV_READ_RESPONSE_FIRST, SV_READ_RESPONSE_ONLY },
		{ SV_READ_RESPONSE_MIDDLE, SV_READ_RESPONSE_LAST },
	};
	struct sv_answer *answer = answer_at(&qp->resp, 0);
	uint32_t length = (uint32_t)sv_min(answer->length, qp->carriage.max_payload);
	struct sv_key_use use = {
		answer->rkey, answer->pd, qp->ibv.qp_num, IBV_ACCESS_REMOTE_READ, answer->va, length
	};
	struct iovec piece = { 0 };
	struct sv_pkt pkt;
	enum sv_sent sent;

	if (length && sv_key_resolve(qp->adapter, &use, true, &piece))
		return abandon(qp, answer);
	sv_pkt_begin(&pkt, qp,
		     sv_transport_of(qp) |
			     (answer->atomic ? SV_ATOMIC_ACK : operations[answer->begun][length == answer->length]),
		     answer->psn);
	pkt.msn = answer->msn;
	pkt.value = answer->va;
	pkt.length = length;
	pkt.data = piece.iov_base;
	sent = sv_engine_send(qp, &qp->route, &pkt);
	if (sent == SV_SEND_FULL)
		return SV_TURN_BLOCKED;
	if (sent == SV_SEND_FAULT) {
		sv_answer_refuse_fault(qp, answer->rkey, answer->va, length);
		return abandon(qp, answer);
	}
	answer->begun = true;
	answer->psn = sv_psn_add(answer->psn, sv_psns_for(qp, length));
	answer->va += length;
	answer->length -= length;
	return answer->length ? SV_TURN_MORE : next_answer(&qp->resp);
}

static enum sv_turn send_ack(struct sv_qp *qp)
{
	struct sv_responder *resp = &qp->resp;
	struct sv_pkt pkt;

	sv_ack_begin(&pkt, qp, sv_transport_of(qp));
	if (resp->syndrome != SV_ACK_NO_CREDITS) {
		pkt.psn = resp->nak_psn;
		pkt.syndrome = resp->syndrome;
		pkt.data = (const uint8_t *)qp->nak_text;
		pkt.length = qp->nak_text ? (uint32_t)strlen(qp->nak_text) : 0;
	}
	if (sv_unlikely(sv_engine_send(qp, &qp->route, &pkt) == SV_SEND_FULL))
		return SV_TURN_BLOCKED;
	resp->ack_due = false;
	return SV_TURN_MORE;
}

enum sv_turn sv_answer_step(struct sv_qp *qp)
{
	return qp->resp.answer_count ? send_answer(qp) : send_ack(qp);
}
