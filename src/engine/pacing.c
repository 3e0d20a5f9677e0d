/* Where a QP on a lossy route meets its path's window. */
#include "engine/internal.h"

static sv_cold void join_path(struct sv_qp *qp)
{
	struct sv_cc_key key = { .slot = sv_slot_of(qp->attr.dest_qp_num) };

	memcpy(key.sgid, qp->route.path.sgid, sizeof(key.sgid));
	memcpy(key.dgid, qp->route.path.dgid, sizeof(key.dgid));
	sv_cc_join(&qp->shard->paths, &qp->req.flow, &key, qp->link_caps.max_window << qp->mtu_shift);
}

bool sv_pacing_admits(struct sv_qp *qp, const struct sv_wqe *wqe)
{
	struct sv_requester *req = &qp->req;
	bool idle = req->psn == req->unacked;

	if (sv_unlikely(!req->flow.path))
		join_path(qp);
	if (sv_unlikely(req->probe == SV_PROBE_SENT))
		return false;
	/* A turn that was cut short ends with one more packet, which asks for the ACK that will free its part. */
	if (!sv_cc_has_turn(&req->flow) && req->asked_at == req->psn) {
		bool lone = idle && !req->went_back && wqe->psns == 1;

		if ((req->flow.path->stalled && !idle) || !sv_cc_ask(&req->flow, lone, sv_engine_now(qp)))
			return false;
	}
	if (sv_unlikely(req->flow.path->stalled) && idle && !req->probe) {
		req->probe = SV_PROBE_DUE;
		req->resume_psn = req->psn;
		req->overtaken = false;
	}
	return true;
}

void sv_engine_congested(struct sv_qp *qp)
{
	if (qp->req.flow.path)
		sv_cc_congested(qp->req.flow.path, sv_engine_now(qp));
}
