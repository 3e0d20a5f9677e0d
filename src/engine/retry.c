/*
 * The requester's timer: going back after a loss, waiting after an RNR NAK, and giving up.
 *
 * On a lossless route the timer runs only once a loss is known, so a peer that is merely stopped uses up no retries and
 * the data path reads no clock. On a lossy one it always runs. Well before the QP's `timeout` it repeats one packet as
 * a probe, whose answer tells loss from delay. Only a whole `timeout` without progress counts as a retry, and the time
 * in which the QP waits for its turn on the path is no part of that.
 */
#include "engine/internal.h"

#include "base/names.h"
#include "queue/stalls.h"
#include "queue/texts.h"

#include <inttypes.h>

#define MIN_LOSSY_TIMEOUT (16 * SV_MS) /* the peer is a process, and may wait that long for a processor */
#define HANG (3 * SV_SEC)
#define MAX_RNR_PAUSE (10 * SV_MS)

enum {
	ENDLESS_RNR = 7,
	MAX_BACKOFF = 10, /* doublings of a pause: load on a peer that is away, against the delay once it is back */
};

static bool in_flight(const struct sv_qp *qp)
{
	return qp->req.unacked != qp->req.highest;
}

/* NULL on a lossless route. */
static struct sv_cc_path *path_of(const struct sv_qp *qp)
{
	return qp->req.flow.path;
}

static sv_time retry_deadline(const struct sv_qp *qp)
{
	sv_time timeout = UINT64_C(4096) << qp->attr.timeout;

	if (!qp->attr.timeout)
		return qp->req.counted_at + HANG;
	if (!path_of(qp))
		return qp->req.counted_at + timeout;
	/* Most of a round trip that outlasts the timeout is a queue that the window itself has built. */
	timeout = sv_max(timeout, sv_max(MIN_LOSSY_TIMEOUT, path_of(qp)->rtt.smoothed));
	return sv_cc_overdue_from(path_of(qp), qp->req.counted_at) + timeout;
}

static sv_time probe_deadline(const struct sv_qp *qp, unsigned backoff)
{
	return sv_cc_overdue_from(path_of(qp), qp->req.sent_at) + (sv_rtt_probe_timeout(&path_of(qp)->rtt) << backoff);
}

static sv_time resend_deadline(const struct sv_qp *qp)
{
	if (!path_of(qp) || !qp->attr.timeout || !qp->attr.retry_cnt)
		return retry_deadline(qp);
	return sv_min(retry_deadline(qp), probe_deadline(qp, qp->req.backoff));
}

/* A QP whose peer is gone must not keep its part of the window for as long as it backs off. */
static sv_time deadline_of(const struct sv_qp *qp)
{
	return qp->req.flow.charge ? sv_min(resend_deadline(qp), probe_deadline(qp, 0)) : resend_deadline(qp);
}

/* Makes `psn`, which has been sent up to, the next to send. */
static void seek(struct sv_qp *qp, uint32_t psn)
{
	struct sv_requester *req = &qp->req;

	req->rd_atomic_in_flight = 0;
	qp->sq.next = qp->sq.done;
	for (req->psn = req->unacked; req->psn != psn;) {
		const struct sv_wqe *wqe = sv_sq_at(&qp->sq, qp->sq.next);
		uint32_t done = sv_psn_span(wqe->first_psn, req->psn);
		uint32_t psns = wqe->opcode == IBV_WR_RDMA_READ ? sv_read_part(qp, wqe, done) : wqe->psns - done;

		psns = (uint32_t)sv_min(psns, sv_psn_span(req->psn, psn));
		req->rd_atomic_in_flight += (wqe->flags & SV_WQE_RD_ATOMIC) != 0;
		req->psn = sv_psn_add(req->psn, psns);
		qp->sq.next += done + psns == wqe->psns;
	}
	req->asked_at = req->psn;
	if (path_of(qp))
		sv_pacing_charge(qp);
}

static void go_back(struct sv_qp *qp, sv_time now)
{
	struct sv_requester *req = &qp->req;

	/* The last spell of waiting for a turn may not have ended in a packet. */
	if (path_of(qp) && req->psn == req->unacked)
		req->counted_at += now - req->sent_at;
	seek(qp, req->unacked);
	req->went_back = true;
	req->suspect = req->timing = false;
	req->probe = SV_PROBE_NONE;
	req->sent_at = now;
}

static void go_back_after_timeout(struct sv_qp *qp, sv_time now)
{
	struct sv_requester *req = &qp->req;

	sv_count(qp->counters, SV_COUNT_RETRIES, 1);
	if (path_of(qp))
		sv_cc_timed_out(&req->flow, req->sent_at);
	if (!req->probe)
		req->resume_psn = req->psn;
	req->backoff += req->backoff < MAX_BACKOFF;
	go_back(qp, now);
	if (!path_of(qp))
		return;
	req->probe = SV_PROBE_DUE;
	req->overtaken = !path_of(qp)->stalled;
}

static void add_far_end(struct sv_qp *qp)
{
	if (sv_qp_text(qp, SV_TEXT_PEER))
		sv_why_add(sv_why(qp->adapter), "\n%s", sv_qp_text(qp, SV_TEXT_PEER));
	else if (qp->route.kind == SV_ROUTE_WIRE)
		sv_why_add(sv_why(qp->adapter),
			   "\nthe peer is at %s, on another host or fabric, so its side of this is unknown",
			   sv_gid_text(qp->route.path.dgid).text);
	if (qp->route.kind == SV_ROUTE_WIRE)
		sv_stall_add_path(qp);
}

static sv_cold void give_up(struct sv_qp *qp)
{
	sv_refuse(sv_why(qp->adapter), SV_RETRIES, "PSN %u was not acknowledged, with retry_cnt %u and timeout %u",
		  qp->req.unacked, qp->attr.retry_cnt, qp->attr.timeout);
	add_far_end(qp);
	sv_qp_fail_send(qp, IBV_WC_RETRY_EXC_ERR);
}

static sv_cold void report_hang(struct sv_qp *qp, const char *cause)
{
	const struct sv_wqe *wqe = sv_sq_at(&qp->sq, qp->sq.done);

	if (qp->req.hang_reported)
		return;
	qp->req.hang_reported = true;
	sv_refuse(sv_why(qp->adapter), SV_HANG, "%s", cause);
	add_far_end(qp);
	sv_explain(qp->adapter, "%s: %s wr_id %" PRIu64 " has been waiting for %u seconds", sv_qp_name(qp).text,
		   sv_wr_opcode_name(wqe->opcode), wqe->wr_id, (unsigned)(HANG / SV_SEC));
}

static void expired(struct sv_timer *timer, sv_time now);

static void arm(struct sv_qp *qp, sv_time when)
{
	qp->req.timer.fire = expired;
	sv_timer_arm(&qp->shard->timers, &qp->req.timer, when);
}

/* Returns whether the timer has more to wait for. */
static bool time_out(struct sv_qp *qp, sv_time now)
{
	struct sv_requester *req = &qp->req;

	if (req->flow.charge && now >= probe_deadline(qp, 0))
		sv_cc_timed_out(&req->flow, req->sent_at);
	if (now < resend_deadline(qp))
		return true;
	if (!qp->attr.timeout) {
		report_hang(qp, "it was lost, and timeout 0 never sends it again");
		return req->flow.charge && now < probe_deadline(qp, 0);
	}
	if (now >= retry_deadline(qp)) {
		if (req->retries++ >= qp->attr.retry_cnt) {
			give_up(qp);
			return false;
		}
		req->counted_at = now;
	}
	go_back_after_timeout(qp, now);
	return false;
}

/* After going back on a lossy route nothing is awaited until the QP has had its turn. */
static bool awaits_answer(const struct sv_qp *qp)
{
	return path_of(qp) ? qp->req.psn != qp->req.unacked : in_flight(qp) && qp->req.suspect;
}

/* Progress only moves the deadline; the timer finds that out here, which keeps the heap off the data path. */
static void expired(struct sv_timer *timer, sv_time now)
{
	struct sv_qp *qp = sv_container_of(timer, struct sv_qp, req.timer);
	struct sv_requester *req = &qp->req;

	if (req->rnr_wait) {
		req->rnr_wait = false;
		req->sent_at = req->counted_at = now;
	} else if (!awaits_answer(qp)) {
		return;
	} else if (time_out(qp, now)) {
		arm(qp, deadline_of(qp) > now ? deadline_of(qp) : probe_deadline(qp, 0));
	}
	sv_engine_transmit(qp);
}

void sv_retry_open_window(struct sv_qp *qp)
{
	qp->req.window = qp->link_caps.max_window;
}

static void arm_in_time(struct sv_qp *qp)
{
	sv_time deadline = deadline_of(qp);

	if (!qp->req.timer.armed || qp->req.timer.when > deadline)
		arm(qp, deadline);
}

void sv_retry_sent(struct sv_qp *qp, uint32_t psns, bool timeable, bool was_idle)
{
	struct sv_requester *req = &qp->req;
	bool alone = sv_psn_span(req->unacked, req->psn) == psns, was_charged = req->flow.charge;

	sv_cc_sent(&req->flow, psns << qp->mtu_shift);
	sv_pacing_charge(qp);
	if (sv_unlikely(req->probe))
		req->probe = SV_PROBE_SENT;
	if (alone || (timeable && !req->timing)) {
		sv_time now = sv_engine_now(qp);

		if (alone) {
			req->counted_at = was_idle ? now : req->counted_at + (now - req->sent_at);
			req->sent_at = now;
		}
		req->timing = timeable;
		req->timed_psn = sv_psn_add(req->psn, SV_PSN_MASK);
		req->timed_at = now;
	}
	if (!was_charged || !req->timer.armed)
		arm_in_time(qp);
}

/*
 * As in F-RTO (RFC 5682): an answer that the probe cannot have caused shows that the packets before it were only late,
 * and the QP goes on where it was. One that answers the probe and no more shows that the rest were lost.
 */
static void judge_probe(struct sv_qp *qp, bool may_be_for_probe, sv_time now)
{
	struct sv_requester *req = &qp->req;
	struct sv_cc_path *path = path_of(qp);
	uint32_t rest = sv_psn_span(req->unacked, req->resume_psn);
	bool more = rest && rest <= sv_psn_span(req->unacked, req->highest);
	bool lost = may_be_for_probe && req->probe == SV_PROBE_SENT && now - req->sent_at >= path->rtt.least / 2;

	req->probe = SV_PROBE_NONE;
	req->went_back = more && lost;
	seek(qp, more && !lost ? req->resume_psn : req->unacked);
	if (lost && (more || req->overtaken))
		sv_cc_congested(path, now);
}

static void note_progress_on_path(struct sv_qp *qp, uint32_t psns, bool may_be_for_probe, sv_time now)
{
	struct sv_requester *req = &qp->req;
	struct sv_cc_path *path = path_of(qp);

	/* A prompt answer to a repeat shows loss, not delay. Under heavy loss a timed packet seldom survives to say so.
	 */
	if (req->went_back && (!req->probe || may_be_for_probe) &&
	    now - req->sent_at < sv_rtt_probe_timeout(&path->rtt))
		req->backoff = 0;
	req->went_back = false;
	if (sv_unlikely(req->probe))
		judge_probe(qp, may_be_for_probe, now);
	if (req->timing && sv_psn_diff(req->unacked, req->timed_psn) > 0) {
		sv_cc_sample(path, req->timed_at, now);
		req->timing = false;
		req->backoff = 0;
	}
	sv_pacing_charge(qp);
	sv_cc_acknowledged(path, psns << qp->mtu_shift, now);
}

static sv_noinline void note_timed_progress(struct sv_qp *qp, uint32_t psns, bool may_be_for_probe)
{
	struct sv_requester *req = &qp->req;
	sv_time now = sv_engine_now(qp);

	if (path_of(qp))
		note_progress_on_path(qp, psns, may_be_for_probe, now);
	else
		req->went_back = false;
	req->sent_at = req->counted_at = now;
	req->rnr_since = 0;
	req->retries = req->rnr_retries = 0;
	req->hang_reported = false;
	req->suspect &= in_flight(qp);
	if (sv_qp_text(qp, SV_TEXT_PEER) && !req->suspect)
		sv_qp_keep_text(qp, SV_TEXT_PEER, NULL, 0);
	if (req->flow.charge && !req->rnr_wait)
		arm_in_time(qp);
}

void sv_retry_progress(struct sv_qp *qp, uint32_t psns, bool whole)
{
	if (path_of(qp) || sv_unlikely(qp->req.went_back || qp->req.suspect))
		note_timed_progress(qp, psns, whole && psns == 1);
}

void sv_retry_after_gap(struct sv_qp *qp)
{
	if (qp->req.rnr_wait)
		return;
	if (path_of(qp) && !qp->attr.retry_cnt) {
		give_up(qp);
		return;
	}
	sv_time now = sv_engine_now(qp);

	sv_count(qp->counters, SV_COUNT_RETRIES, 1);
	if (path_of(qp)) {
		sv_cc_acknowledged(path_of(qp), 0, now);
		sv_cc_congested(path_of(qp), now);
	}
	go_back(qp, now);
}

/* Codes 1 to 31 run 0.01, 0.02, 0.03, 0.04, 0.06 ms and so on; 0 is the longest. */
static sv_time rnr_pause(unsigned code)
{
	code = code ? code : 32;
	return 10 * SV_US * (code == 1 ? 1 : (UINT64_C(2) + (code & 1)) << (code / 2 - 1));
}

void sv_retry_after_rnr(struct sv_qp *qp, unsigned timer_code)
{
	struct sv_requester *req = &qp->req;
	sv_time now, pause = rnr_pause(timer_code);

	if (req->rnr_wait)
		return;
	sv_count(qp->counters, SV_COUNT_RNR_RECEIVED, 1);
	now = sv_engine_now(qp);
	if (!req->rnr_since)
		req->rnr_since = now;
	if (qp->attr.rnr_retry == ENDLESS_RNR) {
		pause = sv_max(pause, sv_min((now - req->rnr_since) / 16, MAX_RNR_PAUSE));
		if (now - req->rnr_since >= HANG)
			report_hang(qp, "the peer answers with RNR NAKs, and rnr_retry 7 tries for ever");
	} else if (req->rnr_retries++ >= qp->attr.rnr_retry) {
		sv_refuse(sv_why(qp->adapter), SV_RNR_RETRIES,
			  "the peer's receive queue was empty on each of %u tries, with rnr_retry %u and its "
			  "min_rnr_timer %u",
			  req->rnr_retries, qp->attr.rnr_retry, timer_code);
		add_far_end(qp);
		sv_qp_fail_send(qp, IBV_WC_RNR_RETRY_EXC_ERR);
		return;
	}
	if (path_of(qp))
		sv_cc_acknowledged(path_of(qp), 0, now);
	go_back(qp, now);
	req->retries = 0;
	req->rnr_wait = true;
	sv_stall_note_rnr(qp, timer_code);
	arm(qp, now + pause);
}

void sv_retry_fail_remote(struct sv_qp *qp, enum sv_reason reason)
{
	const struct sv_wqe *wqe = sv_sq_at(&qp->sq, qp->sq.done);
	struct sv_why *why = sv_why(qp->adapter);

	sv_refuse(why, reason, "the peer refused %u bytes", wqe->length);
	if ((wqe->flags & (SV_WQE_ONE_SIDED | SV_WQE_RD_ATOMIC)) || wqe->opcode == IBV_WR_RDMA_WRITE_WITH_IMM)
		sv_why_add(why, " at %#" PRIx64 " with rkey 0x%x", wqe->remote_addr, wqe->rkey);
	if (qp->ibv.qp_type == IBV_QPT_XRC_SEND)
		sv_why_add(why, " for remote_srqn %u", wqe->srq);
	add_far_end(qp);
	sv_qp_fail_send(qp, sv_reasons[reason].status);
}

void sv_engine_loss(struct sv_qp *qp, const char *why, size_t length)
{
	struct sv_requester *req = &qp->req;

	if (!in_flight(qp) || req->rnr_wait)
		return;
	sv_qp_keep_text(qp, SV_TEXT_PEER, why, length);
	if (qp->link_caps.lossy || req->suspect)
		return;
	sv_qp_leave_fastpath(qp);
	req->suspect = true;
	req->sent_at = req->counted_at = sv_engine_now(qp);
	arm(qp, deadline_of(qp));
}
