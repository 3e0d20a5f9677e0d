/*
 * Whether a connected QP takes a request, and what taking it does to the PSNs. These are the only statements of those
 * rules. The responder applies the checks one at a time, since each has its own refusal. The fast path and a requester
 * that would copy directly ask them all at once, and leave any refusal to the responder.
 *
 * The checks read the QP's published record, which its owner and its peers both have. The key's check is in base/key.h.
 */
#pragma once

#include "packet/pkt.h"
#include "queue/qp.h"

/* A connected QP takes packets only from the QP that it is connected to. */
static sv_always_inline bool sv_check_source(const struct sv_qp_record *responder, uint32_t src_qp)
{
	return src_qp == responder->dest_qp;
}

/* Only the request with the expected PSN is executed. An earlier one is a duplicate, and a later one shows a gap. */
static sv_always_inline bool sv_check_psn(uint32_t expected, uint32_t psn)
{
	return psn == expected;
}

/* Every packet but a message's last has exactly the path MTU, so ends that disagree on it can pass only one that fits
 * both. */
static sv_always_inline bool sv_check_path_mtu(const struct sv_qp_record *responder, uint8_t mtu, uint32_t length)
{
	return sv_likely(mtu == responder->mtu) ||
	       length <= sv_mtu_bytes(sv_min(sv_min(mtu, responder->mtu), IBV_MTU_4096));
}

/* No message is longer than the port's max_msg_sz. */
static sv_always_inline bool sv_check_message_length(const struct sv_qp_record *responder, uint64_t length)
{
	return length <= responder->max_msg_sz;
}

/* A WRITE, a READ or an atomic needs its right in the QP's qp_access_flags, as well as in its key. */
static sv_always_inline bool sv_check_qp_access(const struct sv_qp_record *responder, unsigned access)
{
	return !(access & ~responder->access & SV_REMOTE_ACCESS);
}

/* A whole message. */
struct sv_message {
	uint32_t src_qp, psn, length;
	unsigned access; /* 0 for a SEND */
	uint8_t mtu;
};

static sv_always_inline bool sv_admits(const struct sv_qp_record *responder, uint32_t expected_psn,
				       struct sv_message message)
{
	return sv_check_source(responder, message.src_qp) && sv_check_psn(expected_psn, message.psn) &&
	       sv_check_path_mtu(responder, message.mtu, message.length) &&
	       sv_check_message_length(responder, message.length) && sv_check_qp_access(responder, message.access);
}

/* Each packet takes one PSN, and a READ one for each of its responses, however the bytes really travel. */
static inline uint32_t sv_psns_for(const struct sv_qp *qp, uint32_t length)
{
	return length ? ((length - 1) >> qp->mtu_shift) + 1 : 1;
}

/* The responder has executed the packet with the expected PSN. `message` is what is then in progress, or 0. */
static sv_always_inline void sv_responder_advance(struct sv_qp *qp, uint32_t psns, uint32_t message)
{
	struct sv_responder *resp = &qp->resp;

	resp->psn = sv_psn_add(resp->psn, psns);
	resp->msn = sv_psn_add(resp->msn, !message);
	resp->message = message;
	sv_qp_publish_psn(qp);
}

/* The requester begins on its next request, which gets its PSNs. */
static sv_always_inline void sv_requester_start(struct sv_qp *qp, struct sv_wqe *wqe, uint32_t psns)
{
	wqe->first_psn = qp->req.psn;
	wqe->psns = psns;
	qp->sq.started++;
}

/* It has sent them all at once, for the first time. */
static sv_always_inline void sv_requester_advance(struct sv_qp *qp, struct sv_wqe *wqe, uint32_t psns)
{
	struct sv_requester *req = &qp->req;

	sv_requester_start(qp, wqe, psns);
	req->psn = req->highest = req->asked_at = sv_psn_add(req->psn, psns);
	qp->sq.next++;
}
