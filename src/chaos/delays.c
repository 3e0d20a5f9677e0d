/*
 * Requests and flushes that wait. No rule says when an adapter starts a request or flushes a queue, nor orders one QP
 * against another; only a completion tells the program that something has happened.
 */
#include "chaos/internal.h"
#include "engine/engine.h"

static void arm(struct sv_chaos_qp *state, struct sv_timer *timer, sv_time when)
{
	sv_timer_arm(&state->qp->shard->timers, timer, when);
}

static void set_awaits_poll(struct sv_chaos_qp *state, bool awaits)
{
	struct sv_chaos *chaos = state->chaos;

	if (awaits && !state->awaits_poll)
		LIST_INSERT_HEAD(&chaos->awaiting_poll, state, poll_link);
	else if (!awaits && state->awaits_poll)
		LIST_REMOVE(state, poll_link);
	state->awaits_poll = awaits;
	atomic_store_explicit(&chaos->is_poll_awaited, !LIST_EMPTY(&chaos->awaiting_poll), memory_order_relaxed);
}

static void end_wait(struct sv_chaos_qp *state)
{
	sv_timer_cancel(&state->qp->shard->timers, &state->requests);
	if (!state->flush.armed)
		set_awaits_poll(state, false);
	if (state->chaos->waiting == state)
		state->chaos->waiting = NULL;
	state->released = state->qp->sq.posted;
}

void sv_chaos_release_requests(struct sv_chaos_qp *state)
{
	end_wait(state);
	sv_engine_transmit(state->qp);
}

static void requests_due(struct sv_timer *timer, sv_unused sv_time now)
{
	sv_chaos_release_requests(sv_container_of(timer, struct sv_chaos_qp, requests));
}

static bool hold_until(struct sv_chaos_qp *state, sv_time when)
{
	state->held = state->qp->sq.next;
	state->requests_since = sv_chaos_now(state);
	state->requests.fire = requests_due;
	arm(state, &state->requests, when);
	return true;
}

static bool fetches_for_program(const struct sv_wqe *wqe)
{
	return (wqe->flags & (SV_WQE_RD_ATOMIC | SV_WQE_ONE_SIDED | SV_WQE_DEVICE)) ==
	       (SV_WQE_RD_ATOMIC | SV_WQE_ONE_SIDED);
}

/* Anything else may be a message that the program waits to hear back about, without polling this CQ. */
static bool only_reads_are_queued(struct sv_chaos_qp *state)
{
	const struct sv_sq *sq = &state->qp->sq;

	while (state->reads_up_to != sq->posted && fetches_for_program(sv_sq_at(sq, state->reads_up_to)))
		state->reads_up_to++;
	return state->reads_up_to == sq->posted;
}

static bool waits_for_poll(struct sv_chaos_qp *state)
{
	state->reads_up_to = state->qp->sq.next;
	if (!(state->chaos->behaviours & SV_CHAOS_LATE_READ) || state->qp->send_cq->armed ||
	    !only_reads_are_queued(state))
		return false;
	set_awaits_poll(state, true);
	return hold_until(state, sv_chaos_now(state) + SV_CHAOS_PATIENCE);
}

/* An idle QP waits a moment. If another starts meanwhile, that one goes first, and by a visible margin. */
static bool waits_for_others(struct sv_chaos_qp *state)
{
	struct sv_chaos *chaos = state->chaos;
	struct sv_chaos_qp *overtaken = chaos->waiting;

	if (!(chaos->behaviours & SV_CHAOS_QP_ORDER) || state->qp->sq.done != state->qp->sq.next)
		return false;
	chaos->senders += !state->has_sent;
	state->has_sent = true;
	if (overtaken && sv_chaos_mostly(state)) {
		arm(overtaken, &overtaken->requests,
		    sv_min(sv_chaos_after(state, SV_CHAOS_VISIBLE), overtaken->requests_since + SV_CHAOS_LONGEST));
		return false;
	}
	/* A QP that has had no company mostly goes at once. */
	if (chaos->senders == 1 && sv_chaos_mostly(state))
		return false;
	chaos->waiting = state;
	return hold_until(state, sv_chaos_after(state, SV_CHAOS_BRIEF));
}

static bool precedes(uint32_t count, uint32_t other)
{
	return (int32_t)(count - other) < 0;
}

bool sv_chaos_holds_request(struct sv_chaos_qp *state, const struct sv_pkt *pkt)
{
	const struct sv_qp *qp = state->qp;

	if (state->requests.armed && state->awaits_poll && !only_reads_are_queued(state))
		end_wait(state);
	if (state->requests.armed)
		return !precedes(qp->sq.next, state->held);
	/* A repeat is never held, since a timer runs for it. */
	if (precedes(qp->sq.next, state->released) || pkt->psn != qp->req.highest)
		return false;
	if (waits_for_poll(state) || waits_for_others(state))
		return true;
	state->released = qp->sq.next + 1;
	return false;
}

static void flush_due(struct sv_timer *timer, sv_unused sv_time now)
{
	struct sv_chaos_qp *state = sv_container_of(timer, struct sv_chaos_qp, flush);

	set_awaits_poll(state, false);
	state->flushed = true;
	sv_qp_flush(state->qp);
}

/* With an SRQ, IBV_EVENT_QP_LAST_WQE_REACHED says that the flush has been. */
bool sv_chaos_defers_flush(struct sv_chaos_qp *state)
{
	const struct sv_qp *qp = state->qp;
	bool armed = qp->send_cq->armed || (qp->recv_cq && qp->recv_cq->armed);

	if (state->flush.armed)
		return true;
	if (!(state->chaos->behaviours & SV_CHAOS_LATE_FLUSH) || state->flushed || qp->srq ||
	    (qp->sq.done == qp->sq.posted && !sv_rq_fill(&qp->rq)))
		return false;
	end_wait(state);
	set_awaits_poll(state, !armed);
	state->flush.fire = flush_due;
	arm(state, &state->flush,
	    armed ? sv_chaos_after(state, SV_CHAOS_LONGEST) : sv_chaos_now(state) + SV_CHAOS_PATIENCE);
	return true;
}

void sv_chaos_note_wait(struct sv_chaos *chaos, const struct sv_cq *cq)
{
	for (struct sv_chaos_qp *state = LIST_FIRST(&chaos->awaiting_poll), *next; state; state = next) {
		next = LIST_NEXT(state, poll_link);
		if (cq != state->qp->send_cq && cq != state->qp->recv_cq)
			continue;
		set_awaits_poll(state, false);
		if (state->flush.armed)
			arm(state, &state->flush, sv_chaos_after(state, SV_CHAOS_VISIBLE));
		else
			sv_chaos_release_requests(state);
	}
}

void sv_chaos_cancel_delays(struct sv_chaos_qp *state)
{
	sv_timer_cancel(&state->qp->shard->timers, &state->flush);
	end_wait(state);
}
