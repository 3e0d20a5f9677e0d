/*
 * The requester's timer and window: going back after a loss, waiting after an RNR NAK, and giving up.
 *
 * On a lossless route the timer runs only once a loss is known, so a peer that is merely stopped uses up no retries and
 * the data path reads no clock. On a lossy one it always runs, and probes well before the QP's `timeout`; only a whole
 * `timeout` without progress counts as a retry.
 */
#include "engine/internal.h"

#include "base/names.h"

#include <inttypes.h>

#define MIN_PROBE (2 * SV_MS)
#define MIN_LOSSY_TIMEOUT (16 * SV_MS) /* the peer is a process, and may wait that long for a processor */
#define HANG (3 * SV_SEC)
#define MAX_RNR_PAUSE (10 * SV_MS)

enum {
	ENDLESS_RNR = 7,
	MIN_WINDOW = 4,
	FIRST_WINDOW_BYTES = 65536,
	MAX_BACKOFF = 10
};

static bool in_flight(const struct sv_qp *qp)
{
	return qp->req.unacked != qp->req.highest;
}

static sv_time timeout_of(const struct sv_qp *qp)
{
	return sv_max(UINT64_C(4096) << qp->attr.timeout, qp->link_caps.lossy ? MIN_LOSSY_TIMEOUT : 0);
}

static sv_time probe_interval(const struct sv_requester *req)
{
	return sv_max(3 * req->round_trip, MIN_PROBE);
}

static sv_time deadline_of(const struct sv_qp *qp)
{
	const struct sv_requester *req = &qp->req;
	sv_time counted = req->counted_at + timeout_of(qp);

	if (!qp->attr.timeout)
		return req->counted_at + HANG;
	if (!qp->link_caps.lossy || !qp->attr.retry_cnt)
		return counted;
	return sv_min(counted, req->sent_at + (probe_interval(req) << req->backoff));
}

static void go_back(struct sv_qp *qp)
{
	struct sv_requester *req = &qp->req;

	req->psn = req->asked_at = req->unacked;
	req->rd_atomic_in_flight = 0;
	req->went_back = true;
	req->suspect = req->timing = false;
	qp->sq.next = qp->sq.done;
}

static void go_back_after_loss(struct sv_qp *qp, sv_time now)
{
	struct sv_requester *req = &qp->req;

	sv_count(qp->counters, SV_COUNT_RETRIES, 1);
	if (qp->link_caps.lossy)
		req->window = req->window_threshold = (uint32_t)sv_max(req->window / 2, MIN_WINDOW);
	req->sent_at = now;
	go_back(qp);
}

static void add_far_end(struct sv_qp *qp)
{
	if (qp->peer_says)
		sv_why_add(sv_why(qp->adapter), "\n%s", qp->peer_says);
	else if (qp->route.kind == SV_ROUTE_WIRE)
		sv_why_add(sv_why(qp->adapter),
			   "\nthe peer is at %s, on another host or fabric, so its side of this is unknown",
			   sv_gid_text(qp->route.path.dgid).text);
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

/* Progress only moves the deadline; the timer finds that out here, which keeps the heap off the data path. */
static void expired(struct sv_timer *timer, sv_time now)
{
	struct sv_qp *qp = sv_container_of(timer, struct sv_qp, req.timer);
	struct sv_requester *req = &qp->req;

	if (req->rnr_wait) {
		req->rnr_wait = false;
		req->sent_at = req->counted_at = now;
	} else if (!in_flight(qp) || !(qp->link_caps.lossy || req->suspect)) {
		return;
	} else if (now < deadline_of(qp)) {
		arm(qp, deadline_of(qp));
		return;
	} else if (!qp->attr.timeout) {
		report_hang(qp, "it was lost, and timeout 0 never sends it again");
		return;
	} else {
		if (now - req->counted_at >= timeout_of(qp)) {
			if (req->retries++ >= qp->attr.retry_cnt) {
				give_up(qp);
				return;
			}
			req->counted_at = now;
		}
		req->backoff += req->backoff < MAX_BACKOFF;
		go_back_after_loss(qp, now);
	}
	sv_engine_transmit(qp);
}

void sv_retry_open_window(struct sv_qp *qp)
{
	struct sv_requester *req = &qp->req;

	req->window = req->window_threshold = qp->link_caps.max_window;
	if (qp->link_caps.lossy)
		req->window = (uint32_t)sv_min(req->window, FIRST_WINDOW_BYTES >> qp->mtu_shift);
}

void sv_retry_sent(struct sv_qp *qp, uint32_t psn, bool first_time, bool was_idle)
{
	struct sv_requester *req = &qp->req;

	if (was_idle || (first_time && !req->timing)) {
		sv_time now = sv_engine_now(qp);

		if (was_idle)
			req->sent_at = req->counted_at = now;
		req->timing = first_time;
		req->timed_psn = psn;
		req->timed_at = now;
	}
	if (!req->timer.armed || (was_idle && req->timer.when > deadline_of(qp)))
		arm(qp, deadline_of(qp));
}

/* Doubles in each round trip up to the threshold, and then grows by one packet in each. */
static void widen(struct sv_qp *qp, uint32_t psns)
{
	struct sv_requester *req = &qp->req;

	if (req->window < req->window_threshold) {
		req->window = (uint32_t)sv_min(req->window + psns, req->window_threshold);
	} else if ((req->window_credit += psns) >= req->window) {
		req->window_credit = 0;
		req->window += req->window < qp->link_caps.max_window;
	}
}

static sv_noinline void note_timed_progress(struct sv_qp *qp, uint32_t psns)
{
	struct sv_requester *req = &qp->req;
	sv_time now = sv_engine_now(qp);

	/* A prompt answer to a repeat shows loss, not delay. Under heavy loss a timed packet seldom survives to say so.
	 */
	if (req->went_back && now - req->sent_at < probe_interval(req))
		req->backoff = 0;
	req->sent_at = req->counted_at = now;
	req->rnr_since = 0;
	req->retries = req->rnr_retries = 0;
	req->went_back = req->hang_reported = false;
	req->suspect &= in_flight(qp);
	if (qp->peer_says && !req->suspect)
		sv_qp_keep_text(&qp->peer_says, NULL, 0);
	if (!qp->link_caps.lossy)
		return;
	widen(qp, psns);
	if (req->timing && sv_psn_diff(req->unacked, req->timed_psn) > 0) {
		req->round_trip =
			req->round_trip ? (7 * req->round_trip + now - req->timed_at) / 8 : now - req->timed_at;
		req->timing = false;
		req->backoff = 0;
	}
	if (req->timer.armed && !req->rnr_wait && in_flight(qp) && req->timer.when > deadline_of(qp))
		arm(qp, deadline_of(qp));
}

void sv_retry_progress(struct sv_qp *qp, uint32_t psns)
{
	if (qp->link_caps.lossy || sv_unlikely(qp->req.went_back || qp->req.suspect))
		note_timed_progress(qp, psns);
}

void sv_retry_after_gap(struct sv_qp *qp)
{
	if (qp->req.rnr_wait)
		return;
	if (qp->link_caps.lossy && !qp->attr.retry_cnt)
		give_up(qp);
	else
		go_back_after_loss(qp, sv_engine_now(qp));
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
	go_back(qp);
	req->retries = 0;
	req->rnr_wait = true;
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
	sv_qp_keep_text(&qp->peer_says, why, length);
	if (qp->link_caps.lossy || req->suspect)
		return;
	sv_qp_leave_fastpath(qp);
	req->suspect = true;
	req->sent_at = req->counted_at = sv_engine_now(qp);
	arm(qp, deadline_of(qp));
}
