/* Admits packets to their roles, and gives the roles their turns at sending. */
#include "engine/internal.h"

#include "base/names.h"
#include "queue/texts.h"

enum {
	STEPS_PER_TURN = 256, /* other QPs' wait, against the cost of changing between QPs */
	TURNS_PER_QUEUE = 16, /* the same for the poll that gives those turns */
	BACKLOG = 32,         /* unpolled completions. Fewer would hide the RNR NAKs that hardware sends. */
};

static sv_always_inline bool take_turn(struct sv_qp *qp, enum sv_turn (*step)(struct sv_qp *),
				       bool (*has_work)(struct sv_qp *))
{
	unsigned steps = 0;

	while (has_work(qp)) {
		enum sv_turn turn = steps < STEPS_PER_TURN ? step(qp) : SV_TURN_YIELD;

		if (sv_unlikely(turn != SV_TURN_MORE)) {
			if (turn != SV_TURN_WAIT)
				(turn == SV_TURN_BLOCKED ? sv_qp_block : sv_qp_schedule)(qp);
			return steps || turn == SV_TURN_YIELD;
		}
		steps++;
	}
	return steps;
}

static sv_always_inline bool owes_response(struct sv_qp *qp)
{
	return qp->resp.ack_due || qp->resp.response_count;
}

static sv_always_inline bool has_request(struct sv_qp *qp)
{
	return qp->sq.next != qp->sq.posted;
}

static sv_cold void check_drained(struct sv_qp *qp)
{
	if (qp->sq.done != qp->sq.started)
		return;
	qp->req.draining = false;
	if (qp->attr.en_sqd_async_notify)
		sv_qp_event(qp, IBV_EVENT_SQ_DRAINED);
}

static sv_noinline sv_flatten bool send_responses(struct sv_qp *qp)
{
	return take_turn(qp, sv_response_step, owes_response);
}

static sv_noinline sv_flatten bool send_requests(struct sv_qp *qp)
{
	return take_turn(qp, sv_requester_step, has_request);
}

/* Stops at a QP that finds the link full, whose next turn goes on from here. */
static sv_noinline bool give_turns_on_path(struct sv_qp *qp)
{
	struct sv_cc_flow *next;
	bool sent = false;

	while (qp->req.flow.path && !qp->turns && (next = sv_cc_next(qp->req.flow.path, sv_engine_now(qp)))) {
		qp = sv_container_of(next, struct sv_qp, req.flow);
		sent |= send_requests(qp);
	}
	return sent;
}

static sv_always_inline bool transmit(struct sv_qp *qp)
{
	bool sent;

	sv_qp_leave_fastpath(qp);
	sent = owes_response(qp) && send_responses(qp);
	sent |= has_request(qp) && send_requests(qp);
	if (sv_unlikely(qp->req.flow.path != NULL) && !TAILQ_EMPTY(&qp->req.flow.path->waiting))
		sent |= give_turns_on_path(qp);
	if (sv_unlikely(qp->req.draining))
		check_drained(qp);
	return sent;
}

sv_noinline void sv_engine_transmit(struct sv_qp *qp)
{
	transmit(qp);
}

/* A link that is still full for one QP is not tried for the others behind it. */
static bool give_turns(struct sv_turns *turns)
{
	bool sent = false;

	for (unsigned left = turns->count, busy = 0; left && turns->count && busy < TURNS_PER_QUEUE; left--) {
		struct sv_qp *qp = TAILQ_FIRST(&turns->qps);

		sv_qp_unschedule(qp);
		if (qp->lost_completion && sv_qp_receives(qp)) {
			sv_refuse(sv_why(qp->adapter), SV_CQ_OVERRUN, "it had a completion for a CQ that has overrun");
			sv_qp_fail(qp, IBV_EVENT_QP_FATAL);
		}
		if (transmit(qp)) {
			sent = true;
			busy++;
		} else if (qp->turns == turns) {
			break;
		}
	}
	return sent;
}

sv_noinline bool sv_engine_run_ready(struct sv_shard *shard)
{
	unsigned waiting = 0;
	struct sv_turns *turns;
	bool sent = false;

	TAILQ_FOREACH (turns, &shard->waiting, link)
		waiting++;
	for (; waiting && (turns = TAILQ_FIRST(&shard->waiting)); waiting--) {
		TAILQ_REMOVE(&shard->waiting, turns, link);
		TAILQ_INSERT_TAIL(&shard->waiting, turns, link);
		sent |= give_turns(turns);
	}
	return sent;
}

/* A response to an earlier life of the QP is from no peer of this one. */
static sv_always_inline bool is_from_peer(const struct sv_qp *qp, const struct sv_pkt *pkt, uint32_t traits)
{
	if (pkt->flags & SV_PKT_FROM_WIRE)
		return sv_gid_equal(pkt->path->sgid, qp->route.path.dgid);
	return qp->route.kind == SV_ROUTE_LOCAL &&
	       (traits & SV_IS_RESPONSE ? pkt->life == qp->life : sv_check_source(qp->record, pkt->src_qp));
}

static sv_cold void turn_away(struct sv_qp *qp, const struct sv_pkt *pkt, uint32_t traits, bool suits)
{
	struct sv_why *why = sv_why(qp->adapter);
	const char *cause = sv_qp_text(qp, SV_TEXT_CAUSE);
	uint32_t number = qp->ibv.qp_num;

	sv_count(qp->counters, suits && sv_qp_receives(qp) ? SV_COUNT_DROP_WRONG_PEER : SV_COUNT_DROP_NO_QP, 1);
	if (!(traits & SV_IS_REQUEST))
		return;
	if (!suits)
		sv_refuse(why, SV_RETRIES, "QP %u is of type %s", number, sv_qp_type_name(qp->ibv.qp_type));
	else if (!sv_qp_receives(qp))
		sv_refuse(why, SV_RETRIES, "QP %u is in %s%s%s", number, sv_qp_state_name(qp->state),
			  qp->state < IBV_QPS_RTR ? ", not yet in IBV_QPS_RTR"
			  : cause                 ? "; its first error was "
						  : "",
			  qp->state >= IBV_QPS_RTR && cause ? cause : "");
	else if (pkt->src_qp != qp->attr.dest_qp_num)
		sv_refuse(why, SV_RETRIES, "QP %u is connected to another QP: its dest_qp_num is %u, not %u", number,
			  qp->attr.dest_qp_num, pkt->src_qp);
	else
		sv_refuse(why, SV_RETRIES, "QP %u is connected to another address: dlid %u, dgid %s", number,
			  qp->route.path.dlid, sv_gid_text(qp->route.path.dgid).text);
	qp->adapter->ops->dropped(qp, pkt);
}

sv_noinline sv_flatten void sv_engine_input(struct sv_qp *qp, const struct sv_pkt *pkt)
{
	uint32_t traits = sv_traits[pkt->opcode];
	uint32_t roles = (qp->ibv.qp_type == IBV_QPT_XRC_SEND ? 0 : SV_IS_REQUEST) |
			 (qp->ibv.qp_type == IBV_QPT_XRC_RECV ? 0 : SV_IS_RESPONSE);
	bool suits = (pkt->opcode & SV_TRANSPORT_MASK) == sv_transport_of(qp) && (traits & roles);

	sv_qp_leave_fastpath(qp);
	if (sv_unlikely(!suits || !sv_qp_receives(qp) || (!(traits & SV_HAS_DETH) && !is_from_peer(qp, pkt, traits)))) {
		turn_away(qp, pkt, traits, suits);
		return;
	}
	sv_count_received(qp, traits & (SV_IS_REQUEST | SV_IS_READ) ? pkt->length : 0);
	if (traits & SV_IS_RESPONSE)
		sv_completer_input(qp, pkt, traits);
	else if (traits & SV_HAS_DETH)
		sv_datagram_input(qp, pkt, traits);
	else
		sv_responder_input(qp, pkt, traits);
}

static bool is_backlogged(const struct sv_qp *qp, const struct sv_pkt *pkt)
{
	if ((pkt->opcode & SV_TRANSPORT_MASK) != sv_transport_of(qp) || !qp->recv_cq ||
	    sv_rq_fill(sv_recv_queue(qp, qp->srq)) || qp->resp.recv.use || qp->resp.refusing)
		return false;
	return (sv_traits[pkt->opcode] & (SV_IS_SEND | SV_HAS_IMM)) && sv_qp_receives(qp) &&
	       !(qp->srq && qp->srq->tags) && sv_cq_fill(qp->recv_cq) >= BACKLOG;
}

bool sv_engine_delays(struct sv_qp *qp, const struct sv_pkt *pkt, bool may_wait)
{
	bool backlogged = is_backlogged(qp, pkt);

	qp->resp.neglected = backlogged && !sv_qp_is_reliable(qp) && (qp->resp.neglected || !may_wait);
	return backlogged && may_wait && !qp->resp.neglected;
}
