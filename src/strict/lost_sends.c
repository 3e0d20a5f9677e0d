/* Throwing sends away is legal, so it is reported only if the program goes on waiting for their CQ, and in vain. */
#include "strict/lost_sends.h"

#include "core/diagnostics.h"
#include "diag/findings.h"

#include <inttypes.h>
#include <stdlib.h>

#define VAIN_WAIT (2 * SV_SEC)

enum {
	VAIN_POLLS = 16 /* more than it takes to drain a CQ */
};

struct sv_lost_sends {
	struct sv_timer timer;
	struct sv_qp *qp;
	uint32_t count;
	uint64_t first_wr_id;
	uint32_t posted, consumed, vain_polls; /* as they were at the reset */
	struct sv_backtrace reset;
};

static uint32_t vain_polls_of(const struct sv_cq *cq)
{
	return atomic_load_explicit(&cq->object.diagnostics->cq.vain_polls, memory_order_relaxed);
}

static void judge(struct sv_timer *timer, sv_unused sv_time now)
{
	const struct sv_lost_sends *lost = sv_container_of(timer, struct sv_lost_sends, timer);
	const struct sv_cq *cq = lost->qp->send_cq;

	if (lost->qp->sq.program_posted != lost->posted || sv_cq_oldest(cq) != lost->consumed ||
	    (!cq->armed && vain_polls_of(cq) - lost->vain_polls < VAIN_POLLS))
		return;
	sv_finding_report(
		SV_FINDING_LOST_SENDS, NULL, &(struct sv_earlier_call){ "ibv_modify_qp", &lost->reset },
		"QP %u: moving it to IBV_QPS_RESET threw away %u signaled %s, and CQ %u is waited for in vain\n"
		"the first is wr_id %" PRIu64 "; to have them flushed, move to IBV_QPS_ERR and poll first",
		lost->qp->ibv.qp_num, lost->count, lost->count == 1 ? "send" : "sends", cq->ibv.handle,
		lost->first_wr_id);
}

static void count_one(struct sv_lost_sends *lost, uint64_t wr_id)
{
	if (!lost->count++)
		lost->first_wr_id = wr_id;
}

void sv_lost_sends_note(struct sv_qp *qp)
{
	const struct sv_cq *cq = qp->send_cq;

	/* A program that has gone through ERR has had its chance to poll. */
	if (!qp->object.diagnostics || !cq || !sv_qp_receives(qp))
		return;

	struct sv_lost_sends found = { .timer.fire = judge,
				       .qp = qp,
				       .posted = qp->sq.program_posted,
				       .consumed = sv_cq_oldest(cq),
				       .vain_polls = vain_polls_of(cq) };

	for (uint32_t at = sv_cq_oldest(cq); sv_cq_has(cq, at); at++)
		if (cq->entries[at & cq->mask].release == &qp->sq.program_freed)
			count_one(&found, cq->entries[at & cq->mask].wc.wr_id);
	for (uint32_t count = qp->sq.done; count != qp->sq.posted; count++)
		if ((sv_sq_at(&qp->sq, count)->flags & (IBV_SEND_SIGNALED | SV_WQE_DEVICE)) == IBV_SEND_SIGNALED)
			count_one(&found, sv_sq_at(&qp->sq, count)->wr_id);
	sv_lost_sends_forget(qp);

	struct sv_lost_sends *lost = found.count ? malloc(sizeof(*lost)) : NULL;

	if (!lost)
		return;
	*lost = found;
	sv_backtrace_take(&lost->reset);
	qp->object.diagnostics->qp.lost = lost;
	sv_timer_arm(&qp->shard->timers, &lost->timer, qp->adapter->ops->now(qp->adapter) + VAIN_WAIT);
}

void sv_lost_sends_forget(struct sv_qp *qp)
{
	struct sv_lost_sends *lost = qp->object.diagnostics ? qp->object.diagnostics->qp.lost : NULL;

	if (!lost)
		return;
	sv_timer_cancel(&qp->shard->timers, &lost->timer);
	free(lost);
	qp->object.diagnostics->qp.lost = NULL;
}
