/* The responder of RC, UC and XRC: checks each request in the specification's order, and executes it. */
#include "engine/internal.h"

#include "base/names.h"

#include <inttypes.h>

/* What became of a request. Unless it was executed, the facts are in `why`. */
enum verdict {
	EXECUTED,
	NOT_READY,   /* no receive */
	NOT_FETCHED, /* its by-reference payload could not be had, so it counts as lost */
	INVALID,
	FORBIDDEN,
	FORBIDDEN_IMMEDIATE, /* the same, for a WRITE with immediate whose receive is in hand */
	NO_SRQ,
	BAD_RECEIVE, /* the receive in hand is too short, or its memory unusable */
};

/* A request, and where it is executed. */
struct request {
	const struct sv_pkt *pkt;
	uint32_t traits;
	uint32_t pd;
	struct sv_srq *srq;
};

#define REFUSE(qp, verdict, ...) (sv_refuse(sv_why((qp)->adapter), SV_REMOTE_INVALID, __VA_ARGS__), (verdict))

/* An XRC request must name an XRC SRQ in its target's domain. */
static enum verdict check_xrc_srq(struct sv_qp *qp, struct request *request)
{
	struct sv_srq *srq = sv_srq_find(qp->adapter, request->pkt->srq);

	if (!sv_srq_is_in_domain(srq, qp->xrc_domain))
		return srq && srq->xrcd ? REFUSE(qp, NO_SRQ, "SRQ %u is in another XRC domain than the target QP %u",
						 request->pkt->srq, qp->ibv.qp_num)
					: REFUSE(qp, NO_SRQ, "remote_srqn %u is no XRC SRQ", request->pkt->srq);
	request->srq = srq;
	request->pd = srq->ibv.pd->handle;
	return EXECUTED;
}

/* A packet's length must suit the path MTU, and its message's the port. */
static sv_noinline enum verdict check_length(struct sv_qp *qp, const struct sv_pkt *pkt, uint32_t traits)
{
	uint32_t mtu = 1U << qp->mtu_shift, length = traits & SV_IS_READ ? pkt->dma_length : pkt->length;

	/* A READ request shows nothing of its MTU. The completer finds that the responses do not fit. */
	if (pkt->mtu && !(traits & SV_IS_READ) &&
	    !sv_check_path_mtu(qp->record, pkt->mtu, traits & SV_ENDS ? length : UINT32_MAX))
		return REFUSE(qp, INVALID, "the path MTUs differ: path_mtu is %u bytes at QP %u, and %u at QP %u",
			      sv_mtu_bytes(sv_min(pkt->mtu, IBV_MTU_4096)), pkt->src_qp, mtu, qp->ibv.qp_num);
	if ((!pkt->mtu && pkt->length > mtu) || (!(traits & SV_ENDS) && (!pkt->length || pkt->length % mtu)))
		return REFUSE(qp, INVALID, "a packet has %u bytes, but path_mtu is %u bytes at QP %u", pkt->length, mtu,
			      qp->ibv.qp_num);
	if (!sv_check_message_length(qp->record, (traits & SV_STARTS ? 0 : (uint64_t)qp->resp.received) + length))
		return REFUSE(qp, INVALID, "the message is longer than max_msg_sz, %u", qp->adapter->limits.max_msg_sz);
	return EXECUTED;
}

/* A first packet needs no message in progress, and a later one needs a message of its kind. */
static sv_always_inline enum verdict check_opcode_sequence(struct sv_qp *qp, const struct sv_pkt *pkt, uint32_t traits)
{
	uint32_t expected = traits & SV_STARTS ? 0 : traits & (SV_IS_SEND | SV_IS_WRITE);

	if (sv_unlikely(qp->resp.message != expected) && (expected || sv_qp_is_reliable(qp)))
		return REFUSE(qp, INVALID, "opcode %#x is out of place in its message", pkt->opcode);
	if (sv_unlikely(pkt->length > 256 || (traits & (SV_STARTS | SV_ENDS | SV_IS_READ)) != (SV_STARTS | SV_ENDS)))
		return check_length(qp, pkt, traits);
	return EXECUTED;
}

static sv_cold enum verdict refuse_right(struct sv_qp *qp, unsigned access)
{
	char needed[SV_FLAG_NAMES_SIZE], given[SV_FLAG_NAMES_SIZE];

	return REFUSE(qp, INVALID, "QP %u lacks %s: its qp_access_flags are %s", qp->ibv.qp_num,
		      sv_access_names(access, needed, sizeof(needed)),
		      sv_access_names(qp->attr.qp_access_flags, given, sizeof(given)));
}

/* The QP and the key must both give the right, and the key must cover the range. A request of no bytes needs no key. */
static sv_always_inline enum verdict check_rkey(struct sv_qp *qp, const struct request *request, unsigned access,
						uint32_t rkey, uint64_t va, uint32_t length, struct iovec *piece)
{
	struct sv_key_use use = { rkey, request->pd, qp->ibv.qp_num, access, va, length };

	*piece = (struct iovec){ 0 };
	if (sv_unlikely(!sv_check_qp_access(qp->record, access)))
		return refuse_right(qp, access);
	return length && sv_key_resolve(qp->adapter, &use, true, piece) ? FORBIDDEN : EXECUTED;
}

static sv_cold enum verdict not_fetched(struct sv_qp *qp)
{
	sv_recv_await_repeat(qp);
	return REFUSE(qp, NOT_FETCHED, "QP %u could not copy the payload directly", qp->ibv.qp_num);
}

static sv_cold enum verdict not_ready(struct sv_qp *qp, const struct sv_srq *srq)
{
	sv_recv_refuse_empty(qp, srq);
	return NOT_READY;
}

static sv_always_inline enum verdict begin_tagged(struct sv_qp *qp, const struct request *request)
{
	const struct sv_pkt *pkt = request->pkt;
	struct sv_message_front front;

	front.length = pkt->length;
	front.whole = request->traits & SV_ENDS;
	if (sv_unlikely(pkt->flags & SV_PKT_BY_REF)) {
		if (!sv_pkt_scatter(pkt, 0,
				    &(struct iovec){ &front.headers, sv_min(pkt->length, sizeof(front.headers)) }, 1))
			return not_fetched(qp);
	} else if (pkt->length >= sizeof(front.headers)) {
		memcpy(&front.headers, pkt->data, sizeof(front.headers));
	} else if (pkt->length >= sizeof(front.headers.tmh)) {
		memcpy(&front.headers.tmh, pkt->data, sizeof(front.headers.tmh));
	}
	return sv_recv_begin_tagged(qp, &front) ? EXECUTED : not_ready(qp, request->srq);
}

static sv_always_inline void complete(struct sv_qp *qp, const struct request *request)
{
	struct sv_arrival arrival = sv_connected_arrival(qp, request->pkt, request->traits, qp->resp.received);

	sv_recv_complete(qp, &arrival);
}

static sv_always_inline enum verdict execute_send(struct sv_qp *qp, const struct request *request)
{
	const struct sv_pkt *pkt = request->pkt;
	struct sv_responder *resp = &qp->resp;
	struct sv_pieces pieces;
	enum verdict verdict;
	uint32_t skip;

	if (request->traits & SV_STARTS)
		resp->received = 0;
	/* A receive is still in hand after a first packet that was not fetched, or a UC message that broke off. */
	if (sv_likely(!resp->recv.use)) {
		if (request->srq && request->srq->tags) {
			if ((verdict = begin_tagged(qp, request)))
				return verdict;
		} else if (sv_unlikely(!sv_recv_begin(qp, request->srq))) {
			return not_ready(qp, request->srq);
		}
	} else if (!resp->received && pkt->length < resp->recv.skip) {
		return REFUSE(qp, INVALID, "a tagged message changed when it was sent again");
	}
	if (sv_unlikely(sv_recv_place(qp, resp->received, pkt->length, &skip, &pieces)))
		return BAD_RECEIVE;
	if (pieces.count && sv_unlikely(!sv_pkt_scatter(pkt, skip, pieces.piece, pieces.count))) {
		if (pkt->flags & SV_PKT_BY_REF)
			return not_fetched(qp);
		sv_sges_refuse_fault(qp->adapter, resp->recv.sge, resp->recv.sge_count);
		return BAD_RECEIVE;
	}
	if (sv_unlikely(request->traits & SV_HAS_IETH) &&
	    sv_mw_invalidate(qp->adapter, qp->ibv.qp_type == IBV_QPT_XRC_RECV ? request->pd : qp->pd, qp->ibv.qp_num,
			     pkt->invalidate, SV_REMOTE_KEY))
		return FORBIDDEN;
	if ((request->traits & SV_ENDS) && !resp->received && !(pkt->flags & SV_PKT_BY_REF))
		sv_recv_show_whole(qp, pkt->data, pkt->length);
	resp->received += pkt->length;
	if (request->traits & SV_ENDS)
		complete(qp, request);
	return EXECUTED;
}

/* Only a WRITE's last packet tells of its immediate, so one that is refused at an earlier packet takes no receive. */
static sv_cold enum verdict refuse_write(struct sv_qp *qp, const struct request *request, enum verdict verdict)
{
	bool tells = (request->traits & SV_HAS_IMM) && request->pkt->length <= 1U << qp->mtu_shift;

	if (verdict == FORBIDDEN && tells && sv_qp_is_reliable(qp) &&
	    (qp->resp.recv.use || sv_recv_begin(qp, request->srq)))
		return FORBIDDEN_IMMEDIATE;
	return verdict;
}

static sv_always_inline enum verdict execute_write(struct sv_qp *qp, const struct request *request)
{
	const struct sv_pkt *pkt = request->pkt;
	struct sv_responder *resp = &qp->resp;
	uint32_t traits = request->traits, left;
	struct iovec piece;
	enum verdict verdict;

	if (traits & SV_STARTS) {
		resp->va = pkt->va;
		resp->rkey = pkt->rkey;
		resp->write_length = pkt->dma_length;
		resp->received = 0;
	}
	left = resp->write_length - resp->received;
	if (sv_unlikely(traits & SV_ENDS ? pkt->length != left : pkt->length >= left))
		return REFUSE(qp, INVALID, "a packet has %u bytes, with %u of its WRITE to come", pkt->length, left);
	/* All that remains is checked, so a WRITE that leaves its region stores nothing. */
	verdict = check_rkey(qp, request, IBV_ACCESS_REMOTE_WRITE, resp->rkey, resp->va + resp->received, left, &piece);
	if (sv_unlikely(verdict))
		return refuse_write(qp, request, verdict);
	if ((traits & SV_HAS_IMM) && !resp->recv.use && sv_unlikely(!sv_recv_begin(qp, request->srq)))
		return not_ready(qp, request->srq);
	piece.iov_len = pkt->length;
	if (pkt->length && sv_unlikely(!sv_pkt_scatter(pkt, 0, &piece, 1))) {
		if (pkt->flags & SV_PKT_BY_REF)
			return not_fetched(qp);
		sv_response_refuse_fault(qp, resp->rkey, resp->va + resp->received, pkt->length);
		return refuse_write(qp, request, FORBIDDEN);
	}
	resp->received += pkt->length;
	if (traits & SV_HAS_IMM)
		complete(qp, request);
	return EXECUTED;
}

static enum verdict execute_atomic(struct sv_qp *qp, const struct request *request, uint64_t *old)
{
	const struct sv_pkt *pkt = request->pkt;
	unsigned operation = pkt->opcode & SV_OPERATION_MASK;
	bool write = operation == SV_ATOMIC_WRITE, done;
	struct iovec piece;
	enum verdict verdict;

	if (write && (pkt->length != sizeof(*old) || (pkt->flags & SV_PKT_BY_REF)))
		return REFUSE(qp, INVALID, "an atomic write has %u bytes, not 8", pkt->length);
	if (pkt->va % sizeof(*old))
		return REFUSE(qp, INVALID, "an atomic's address, %#" PRIx64 ", is not aligned to 8 bytes", pkt->va);
	verdict = check_rkey(qp, request, write ? IBV_ACCESS_REMOTE_WRITE : IBV_ACCESS_REMOTE_ATOMIC, pkt->rkey,
			     pkt->va, sizeof(*old), &piece);
	if (verdict)
		return verdict;
	if (!sv_is_address(piece.iov_base))
		return REFUSE(qp, FORBIDDEN, "rkey %#x is imported, and takes an atomic write only in its own process",
			      pkt->rkey);
	if ((uintptr_t)piece.iov_base % sizeof(*old))
		return REFUSE(qp, INVALID, "an atomic's iova %#" PRIx64 " lies at %p, which is not aligned to 8 bytes",
			      pkt->va, piece.iov_base);
	if (write)
		done = sv_copy(piece.iov_base, pkt->data, sizeof(*old));
	else if (operation == SV_FETCH_ADD)
		done = sv_copy_fetch_add(piece.iov_base, pkt->value, old);
	else
		done = sv_copy_compare_swap(piece.iov_base, pkt->compare, pkt->value, old);
	if (done)
		return EXECUTED;
	sv_response_refuse_fault(qp, pkt->rkey, pkt->va, sizeof(*old));
	return FORBIDDEN;
}

/* Every store is globally visible once it is made, so a FLUSH has only its rights to check. */
static enum verdict execute_flush(struct sv_qp *qp, const struct request *request)
{
	enum {
		PLACEMENT_BITS = 3,
		PLACEMENT_TO_ACCESS = 8,
		WHOLE_REGION = 1 << 4
	};
	const struct sv_pkt *pkt = request->pkt;
	const struct sv_key_record *record = sv_key_find(qp->adapter->records, pkt->rkey, true);
	bool whole = (pkt->flush & WHOLE_REGION) && record;
	struct iovec piece;

	return check_rkey(qp, request, (pkt->flush & PLACEMENT_BITS) << PLACEMENT_TO_ACCESS, pkt->rkey,
			  whole ? record->iova : pkt->va, pkt->flush & WHOLE_REGION ? 1 : pkt->dma_length, &piece);
}

static struct sv_response response_to(const struct sv_qp *qp, const struct request *request)
{
	const struct sv_pkt *pkt = request->pkt;
	struct sv_response response = { .psn = pkt->psn,
					.msn = qp->resp.msn,
					.atomic = request->traits & SV_HAS_ATOMICETH };

	if (request->traits & SV_IS_READ) {
		response.va = pkt->va;
		response.rkey = pkt->rkey;
		response.pd = request->pd;
		response.length = pkt->dma_length;
	}
	return response;
}

static sv_noinline enum verdict execute_rd_atomic(struct sv_qp *qp, const struct request *request)
{
	const struct sv_pkt *pkt = request->pkt;
	struct sv_responder *resp = &qp->resp;
	struct sv_response response = response_to(qp, request);
	unsigned owed = 0;
	struct iovec piece;
	enum verdict verdict;

	for (unsigned i = 0; i < resp->response_count; i++)
		owed += !resp->responses[(resp->first_response + i) % SV_COUNT(resp->responses)].replay;
	if (resp->response_count == SV_COUNT(resp->responses))
		return REFUSE(qp, NOT_FETCHED, "QP %u is busy with repeated requests", qp->ibv.qp_num);
	if (owed >= sv_max(qp->attr.max_dest_rd_atomic, 1) && !qp->link_caps.lossy)
		return REFUSE(qp, INVALID, "QP %u has %u READs and atomics to answer; its max_dest_rd_atomic is %u",
			      qp->ibv.qp_num, owed + 1, qp->attr.max_dest_rd_atomic);
	if (request->traits & SV_IS_READ)
		verdict = check_rkey(qp, request, IBV_ACCESS_REMOTE_READ, pkt->rkey, pkt->va, pkt->dma_length, &piece);
	else if (request->traits & SV_HAS_FETH)
		verdict = execute_flush(qp, request);
	else
		verdict = execute_atomic(qp, request, &response.va);
	if (verdict)
		return verdict;
	if (response.atomic) {
		resp->results[resp->next_result].psn = pkt->psn;
		resp->results[resp->next_result].value = response.va;
		resp->next_result = (uint8_t)((resp->next_result + 1U) % SV_COUNT(resp->results));
		resp->result_count += resp->result_count < SV_COUNT(resp->results);
	}
	response.msn = sv_psn_add(response.msn, 1);
	sv_response_queue(qp, &response);
	return EXECUTED;
}

/* Packets behind a refused one are dropped in silence, until the requester has gone back. */
static void start_refusing(struct sv_qp *qp, uint8_t syndrome, uint32_t dropped_psn)
{
	sv_response_nak(qp, syndrome, qp->resp.psn);
	qp->resp.refusing = true;
	qp->resp.refused_psn = qp->resp.psn;
	qp->resp.last_dropped_psn = dropped_psn;
}

static sv_cold void refuse_unreliable(struct sv_qp *qp, enum verdict verdict)
{
	qp->resp.message = 0;
	if (verdict == BAD_RECEIVE) {
		sv_qp_fail_recv(qp, sv_reasons[sv_why(qp->adapter)->reason].status);
		return;
	}
	sv_count(qp->counters, verdict == NOT_READY ? SV_COUNT_DROP_NO_BUFFER : SV_COUNT_DROP_INVALID, 1);
	if (verdict == FORBIDDEN) {
		sv_why(qp->adapter)->reason = SV_DROPPED;
		sv_explain(qp->adapter, "%s: a UC %s was dropped", sv_qp_name(qp).text,
			   qp->resp.recv.use ? "message" : "WRITE");
	}
}

static bool is_own_peer(const struct sv_qp *qp)
{
	return qp->attr.dest_qp_num == qp->ibv.qp_num &&
	       (qp->route.kind == SV_ROUTE_LOCAL || sv_gid_equal(qp->route.path.sgid, qp->route.path.dgid));
}

/* Stopping would flush the request before the NAK came round, and hide its status. Returns whether the QP stopped. */
static bool take_own_nak(struct sv_qp *qp)
{
	struct sv_why why = *sv_why(qp->adapter);
	struct sv_pkt nak;

	sv_pkt_begin(&nak, qp, SV_ACK, qp->resp.nak_psn);
	nak.syndrome = qp->resp.syndrome;
	nak.data = (const uint8_t *)why.text;
	nak.length = (uint32_t)strlen(why.text);
	sv_completer_input(qp, &nak, sv_traits[SV_ACK]);
	*sv_why(qp->adapter) = why;
	return qp->state == IBV_QPS_ERR;
}

static void refuse_fatally(struct sv_qp *qp, uint32_t psn, enum verdict verdict)
{
	enum ibv_event_type event = verdict == INVALID ? IBV_EVENT_QP_REQ_ERR : IBV_EVENT_QP_ACCESS_ERR;
	enum ibv_wc_status status =
		verdict == FORBIDDEN_IMMEDIATE ? IBV_WC_LOC_ACCESS_ERR : sv_reasons[sv_why(qp->adapter)->reason].status;

	/* An error that a receive can report raises no event. */
	if (verdict == BAD_RECEIVE || verdict == FORBIDDEN_IMMEDIATE) {
		sv_response_nak(qp,
				verdict == FORBIDDEN_IMMEDIATE ? SV_NAK_ACCESS
				: status == IBV_WC_LOC_LEN_ERR ? SV_NAK_INVALID
							       : SV_NAK_OPERATION,
				psn);
		if (is_own_peer(qp))
			sv_recv_abort(qp, status);
		if (!is_own_peer(qp) || !take_own_nak(qp))
			sv_qp_fail_recv(qp, status);
		return;
	}
	sv_response_nak(qp, verdict == FORBIDDEN ? SV_NAK_ACCESS : SV_NAK_INVALID, psn);
	if (is_own_peer(qp) && take_own_nak(qp))
		sv_qp_event(qp, event);
	else
		sv_qp_fail(qp, event);
}

static sv_cold void refuse(struct sv_qp *qp, uint32_t psn, enum verdict verdict)
{
	if (!sv_qp_is_reliable(qp)) {
		refuse_unreliable(qp, verdict);
	} else if (verdict == NOT_READY) {
		sv_count(qp->counters, SV_COUNT_RNR_SENT, 1);
		start_refusing(qp, SV_AETH_RNR | qp->attr.min_rnr_timer, psn);
	} else if (verdict == NOT_FETCHED) {
		start_refusing(qp, SV_NAK_SEQUENCE, psn);
	} else {
		refuse_fatally(qp, psn, verdict);
	}
}

/* Nothing is executed twice: a READ is read again, and an atomic's first result is repeated. */
static void replay(struct sv_qp *qp, struct request *request)
{
	const struct sv_pkt *pkt = request->pkt;
	struct sv_responder *resp = &qp->resp;
	struct sv_response response;

	if (request->traits & (SV_IS_SEND | SV_IS_WRITE)) {
		if (!resp->ack_due)
			resp->syndrome = SV_ACK_NO_CREDITS;
		resp->ack_due = true;
		return;
	}
	if ((request->traits & SV_HAS_XRCETH) && check_xrc_srq(qp, request))
		return;
	response = response_to(qp, request);
	response.replay = true;
	if (sv_psns_for(qp, response.length) > sv_psn_span(pkt->psn, resp->psn) ||
	    ((request->traits & SV_IS_READ) && !sv_check_qp_access(qp->record, IBV_ACCESS_REMOTE_READ)))
		return;
	for (unsigned age = 1; response.atomic; age++) {
		unsigned i = (resp->next_result + SV_COUNT(resp->results) - age) % SV_COUNT(resp->results);

		if (age > resp->result_count)
			return;
		response.va = resp->results[i].value;
		if (resp->results[i].psn == pkt->psn)
			break;
	}
	sv_response_queue(qp, &response);
}

static sv_cold void out_of_order(struct sv_qp *qp, struct request *request)
{
	const struct sv_pkt *pkt = request->pkt;
	struct sv_responder *resp = &qp->resp;
	bool repeat = sv_psn_diff(pkt->psn, resp->psn) < 0;
	int32_t since_last = sv_psn_diff(pkt->psn, resp->last_dropped_psn);

	sv_count(qp->counters, repeat ? SV_COUNT_DUPLICATES : SV_COUNT_OUT_OF_SEQUENCE, 1);
	if (!repeat && resp->refusing && resp->refused_psn == resp->psn && since_last >= !qp->link_caps.lossy) {
		resp->last_dropped_psn = pkt->psn;
		return;
	}
	sv_refuse(sv_why(qp->adapter), SV_RETRIES, "QP %u expects PSN %u, not %u: its rq_psn was set to %u",
		  qp->ibv.qp_num, resp->psn, pkt->psn, qp->attr.rq_psn);
	qp->adapter->ops->dropped(qp, pkt);
	if (repeat)
		replay(qp, request);
	else
		start_refusing(qp, SV_NAK_SEQUENCE, pkt->psn);
}

static sv_cold void establish(struct sv_qp *qp)
{
	qp->resp.established = true;
	if (qp->state != IBV_QPS_RTR)
		return;
	sv_qp_event(qp, IBV_EVENT_COMM_EST);
	sv_qp_publish(qp);
}

/* What is owed to an earlier life of the requester would be taken for an answer to the new one. */
static sv_cold void meet_new_life(struct sv_qp *qp, uint8_t life)
{
	qp->resp.life = life;
	qp->resp.response_count = 0;
	qp->resp.ack_due = qp->resp.refusing = false;
	sv_qp_count_copies(qp);
}

void sv_responder_input(struct sv_qp *qp, const struct sv_pkt *pkt, uint32_t traits)
{
	struct request request = { pkt, traits, qp->pd, qp->srq };
	struct sv_responder *resp = &qp->resp;
	enum verdict verdict = EXECUTED;

	if (sv_unlikely(pkt->life != resp->life) && !(pkt->flags & SV_PKT_FROM_WIRE))
		meet_new_life(qp, pkt->life);
	if (sv_unlikely(pkt->psn != resp->psn))
		sv_qp_count_copies(qp);
	if (sv_unlikely(!sv_check_psn(resp->psn, pkt->psn))) {
		if (sv_qp_is_reliable(qp)) {
			out_of_order(qp, &(struct request){ pkt, traits, qp->pd, qp->srq });
			return;
		}
		resp->message = 0; /* UC gives up the message in progress, and starts again at the next */
		resp->psn = pkt->psn;
		sv_qp_publish_psn(qp);
	}
	if (sv_unlikely(!resp->established))
		establish(qp);
	if (traits & SV_HAS_XRCETH)
		verdict = check_xrc_srq(qp, &request);
	if (sv_likely(!verdict))
		verdict = check_opcode_sequence(qp, pkt, traits);
	if (sv_likely(!verdict))
		verdict = traits & SV_IS_SEND ? execute_send(qp, &request)
			  : traits & SV_IS_WRITE
				  ? execute_write(qp, &request)
				  : execute_rd_atomic(qp, &(struct request){ pkt, traits, request.pd, request.srq });
	if (sv_unlikely(verdict)) {
		refuse(qp, pkt->psn, verdict);
		return;
	}
	sv_responder_advance(qp, sv_psns_for(qp, traits & SV_IS_READ ? pkt->dma_length : pkt->length),
			     traits & SV_ENDS ? 0 : traits & (SV_IS_SEND | SV_IS_WRITE));
	resp->refusing = false;
	resp->syndrome = SV_ACK_NO_CREDITS;
	if (!(traits & (SV_IS_SEND | SV_IS_WRITE)))
		resp->ack_due = false; /* its response acknowledges all before it */
	else if (sv_qp_is_reliable(qp) && ((pkt->flags & SV_PKT_ACK_REQUEST) || ((traits & SV_ENDS) && !pkt->mtu)))
		resp->ack_due = true;
}
