/* Completions stranded in an armed CQ, the longest RNR timer, and paths that cannot work. */
#include "queue/stalls.h"

#include "base/names.h"
#include "core/diagnostics.h"

#include <inttypes.h>

enum {
	STRANDED_SECONDS = 3,
	FEW_HOPS = 4,       /* as many routers as a path within one site may well have */
	LONG_RNR_WAITS = 3, /* one or two are usual while a connection starts */
};

static void look_again_after(struct sv_cq_diagnostics *watch, sv_time now)
{
	sv_timer_arm(&sv_binding_shard(&watch->cq->binding)->timers, &watch->stranded_timer, now + SV_SEC);
}

static void look_at_cq(struct sv_timer *timer, sv_time now)
{
	struct sv_cq_diagnostics *watch = sv_container_of(timer, struct sv_cq_diagnostics, stranded_timer);
	struct sv_cq *cq = watch->cq;
	uint32_t oldest = sv_cq_oldest(cq), count = sv_cq_fill(cq);

	if (cq->armed != SV_ARMED_ALL || !count || cq->events_waiting)
		return;
	watch->stranded_seconds = oldest == watch->stranded_at ? watch->stranded_seconds + 1 : 0;
	watch->stranded_at = oldest;
	if (watch->stranded_seconds < STRANDED_SECONDS) {
		look_again_after(watch, now);
		return;
	}
	if (cq->adapter->ops->strands_knowingly && cq->adapter->ops->strands_knowingly(watch->armed_by))
		return;
	sv_refuse(sv_why(cq->adapter), SV_HANG,
		  "they came before ibv_req_notify_cq, so they raise no event; the oldest is wr_id %" PRIu64
		  " of QP %u\nafter arming a CQ, call ibv_poll_cq until it is empty, and only then sleep",
		  cq->entries[oldest & cq->mask].wc.wr_id, cq->entries[oldest & cq->mask].wc.qp_num);
	sv_explain(cq->adapter, "CQ %u of %s is armed, and has held %u unpolled %s for %d seconds", cq->ibv.handle,
		   sv_context_of(cq->ibv.context)->device->ibv.name, count, count == 1 ? "completion" : "completions",
		   STRANDED_SECONDS);
}

bool sv_stall_watch_cq(struct sv_cq *cq, void *caller)
{
	struct sv_diagnostics *diagnostics = cq->ibv.channel ? sv_diagnostics_of(&cq->object) : NULL;

	if (!diagnostics || diagnostics->cq.stranded_timer.armed)
		return false;

	struct sv_cq_diagnostics *watch = &diagnostics->cq;

	watch->cq = cq;
	watch->armed_by = caller;
	watch->stranded_at = sv_cq_oldest(cq);
	watch->stranded_seconds = 0;
	watch->stranded_timer.fire = look_at_cq;
	look_again_after(watch, cq->adapter->ops->now(cq->adapter));
	return true;
}

void sv_stall_forget_cq(struct sv_cq *cq)
{
	if (cq->object.diagnostics)
		sv_timer_cancel(&sv_binding_shard(&cq->binding)->timers, &cq->object.diagnostics->cq.stranded_timer);
}

void sv_stall_note_rnr(struct sv_qp *qp, unsigned timer_code)
{
	const struct sv_wqe *wqe = sv_sq_at(&qp->sq, qp->sq.done);
	struct sv_diagnostics *diagnostics = timer_code ? NULL : sv_diagnostics_of(&qp->object);

	if (!diagnostics || ++diagnostics->qp.long_rnr_waits != LONG_RNR_WAITS)
		return;
	sv_refuse(sv_why(qp->adapter), SV_HANG,
		  "the peer had no receive, and its min_rnr_timer is 0, which means 655 ms and not none\n"
		  "post receives sooner, or give the peer's QP a min_rnr_timer such as 12, which is 0.64 ms");
	sv_explain(qp->adapter, "%s of %s has met %d RNR waits of 655 ms, the last for %s wr_id %" PRIu64,
		   sv_qp_name(qp).text, qp->device->ibv.name, LONG_RNR_WAITS, sv_wr_opcode_name(wqe->opcode),
		   wqe->wr_id);
}

void sv_stall_add_path(const struct sv_qp *qp)
{
	const struct sv_adapter_ops *ops = qp->adapter->ops;
	const struct sv_path *path = &qp->route.path;

	if (sv_gid_index(qp->device, path->sgid) < 0)
		sv_why_add(sv_why(qp->adapter),
			   "\nits source GID, %s, is no longer an address of %s; connect again from one that is",
			   sv_gid_text(path->sgid).text, qp->device->ibv.name);
	else if (path->hop_limit >= 1 && path->hop_limit <= FEW_HOPS && ops->is_routed && ops->is_routed(path))
		sv_why_add(sv_why(qp->adapter),
			   "\nits grh.hop_limit is %u, and the route from %s has a router, which %s; set it to 64",
			   path->hop_limit, qp->device->ibv.name,
			   path->hop_limit == 1 ? "drops such a packet" : "may not be the only one");
}
