/* Which queues hold an object that cannot be destroyed. */
#include "queue/qp.h"

bool sv_queue_name_holder(struct sv_why *why, enum sv_kind kind, struct sv_object *object, const void *held)
{
	if (kind == SV_KIND_QP) {
		const struct sv_qp *qp = sv_container_of(object, struct sv_qp, object);

		if (held == qp->xrcd || held == qp->srq || held == qp->send_cq || held == qp->recv_cq ||
		    (held == qp->ibv.pd && !qp->xrcd))
			return sv_why_add(why, " QP %u,", qp->ibv.qp_num), true;
	} else if (kind == SV_KIND_SRQ) {
		const struct sv_srq *srq = sv_container_of(object, struct sv_srq, object);

		if (held == srq->ibv.pd || held == srq->cq || held == srq->xrcd)
			return sv_why_add(why, " SRQ %u,", srq->ibv.handle), true;
	} else if (kind == SV_KIND_CQ) {
		const struct sv_cq *cq = sv_container_of(object, struct sv_cq, object);

		if (held == cq->parent_domain || held == cq->ibv.channel)
			return sv_why_add(why, " CQ %u of %u entries,", cq->ibv.handle, cq->depth), true;
	}
	return false;
}
