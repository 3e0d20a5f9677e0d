/* Shared receive queues, apart from posting. */
#include "device/events.h"
#include "process/held_back.h"
#include "strict/posted_wrs.h"
#include "verbs/call.h"
#include "verbs/ops.h"
#include "verbs/strict.h"
#include "verbs/vendor.h"
#include "xrc/xrc.h"

static struct ibv_srq *create(const char *verb, struct ibv_context *context, struct ibv_srq_init_attr_ex *attr)
{
	const struct sv_subject parts[] = {
		SV_SUBJECT(attr->comp_mask & IBV_SRQ_INIT_ATTR_PD ? attr->pd : NULL),
		SV_SUBJECT(attr->comp_mask & IBV_SRQ_INIT_ATTR_XRCD ? attr->xrcd : NULL),
		SV_SUBJECT(attr->comp_mask & IBV_SRQ_INIT_ATTR_CQ ? attr->cq : NULL),
	};
	struct sv_srq *srq = NULL;
	int error = sv_call_begin(verb, context);

	sv_held_back_describe(0, (uint64_t)attr->attr.max_wr + attr->attr.max_sge);
	if (!error && !(error = sv_strict_check_uses(verb, parts, SV_COUNT(parts))))
		error = sv_srq_create(context, attr, &srq);
	return sv_call_end_with(verb, error, srq);
}

SV_EXPORT struct ibv_srq *ibv_create_srq(struct ibv_pd *pd, struct ibv_srq_init_attr *srq_init_attr)
{
	struct ibv_srq_init_attr_ex attr = {
		.srq_context = srq_init_attr->srq_context,
		.attr = srq_init_attr->attr,
		.comp_mask = IBV_SRQ_INIT_ATTR_PD,
		.pd = pd,
	};
	struct ibv_srq *srq = create(__func__, pd->context, &attr);

	srq_init_attr->attr = attr.attr;
	return srq;
}

static struct ibv_srq *create_srq_ex(struct ibv_context *context, struct ibv_srq_init_attr_ex *attr)
{
	return create("ibv_create_srq_ex", context, attr);
}

SV_EXPORT int ibv_modify_srq(struct ibv_srq *srq, struct ibv_srq_attr *srq_attr, int srq_attr_mask)
{
	int error = sv_call_begin(__func__, srq);

	return sv_call_end(__func__, error ? error : sv_srq_modify(sv_srq_of(srq), srq_attr, srq_attr_mask));
}

SV_EXPORT int ibv_query_srq(struct ibv_srq *ibv, struct ibv_srq_attr *srq_attr)
{
	const struct sv_srq *srq = sv_srq_of(ibv);
	int error = sv_call_begin(__func__, ibv);

	if (!error)
		*srq_attr = (struct ibv_srq_attr){ srq->rq.depth, srq->rq.max_sge, srq->limit };
	return sv_call_end(__func__, error);
}

static int get_srq_num(struct ibv_srq *srq, uint32_t *number)
{
	static const char verb[] = "ibv_get_srq_num";
	int error = sv_call_begin(verb, srq);

	if (!error && sv_srq_of(srq)->type == IBV_SRQT_BASIC)
		error = sv_refuse(sv_thread_why(), SV_UNSUPPORTED, "a basic SRQ has no number");
	if (!error)
		*number = srq->handle;
	return sv_call_end(verb, error);
}

void sv_verbs_end_srq(struct sv_srq *srq)
{
	sv_posted_wrs_close(&srq->object);
	if (srq->xrcd)
		sv_targets_forget_srq(&sv_rt.datapath.xrc, srq);
	sv_async_events_withdraw(srq->ibv.context, srq);
	sv_srq_destroy(srq);
}

SV_EXPORT int ibv_destroy_srq(struct ibv_srq *ibv)
{
	sv_vendor_hold(ibv);
	struct sv_srq *srq = sv_srq_of(ibv);
	int error = sv_call_begin(__func__, ibv);

	if (!error && !(error = sv_object_check_unused(ibv->context, &srq->object, srq, "SRQ", ibv->handle))) {
		sv_srq_await_acknowledgements(srq);
		sv_verbs_end_srq(srq);
	}
	return sv_vendor_release(ibv, SV_VENDOR_DESTROYED, sv_call_end(__func__, error));
}

void sv_srq_ops(struct verbs_context *verbs)
{
	verbs->create_srq_ex = create_srq_ex;
	verbs->get_srq_num = get_srq_num;
}
