/* Channels, CQs, SRQs and QPs. */
#include "diag/warnings.h"
#include "hardware/hooks.h"
#include "hardware/rules.h"
#include "hardware/strict.h"

#include <stdlib.h>

SV_EXPORT struct ibv_comp_channel *ibv_create_comp_channel(struct ibv_context *context)
{
	struct sv_front_call call = SV_BEGIN(__func__, context);
	struct ibv_comp_channel *channel = SV_FORWARD_MAKER(&call, SV_REAL(ibv_create_comp_channel)(context));

	if (sv_front_succeeded(&call))
		sv_front_record(SV_SUBJECT(channel), context, NULL);
	return sv_front_end_made(&call, SV_SUBJECT(channel));
}

SV_EXPORT int ibv_destroy_comp_channel(struct ibv_comp_channel *channel)
{
	return SV_PASS_DESTROY(__func__, channel, SV_REAL(ibv_destroy_comp_channel)(channel));
}

static struct sv_front_cq *record_cq(struct ibv_cq *cq)
{
	struct sv_front_cq *record = sv_front_record_new(SV_SUBJECT(cq), cq->context, sizeof(*record));

	if (!record)
		return NULL;
	record->object.holds[0] = cq->channel;
	return sv_front_record_enter(&record->object) ? record : NULL;
}

SV_EXPORT struct ibv_cq *ibv_create_cq(struct ibv_context *context, int cqe, void *cq_context,
				       struct ibv_comp_channel *channel, int comp_vector)
{
	struct sv_front_call call = SV_BEGIN(__func__, context);
	struct ibv_cq *cq =
		SV_FORWARD_MAKER(&call, SV_REAL(ibv_create_cq)(context, cqe, cq_context, channel, comp_vector));

	if (sv_front_succeeded(&call)) {
		sv_front_adopt_context(context);
		record_cq(cq);
	} else if (sv_front_wants_reason(&call)) {
		sv_rules_cq(context, cqe, channel, comp_vector, true);
	}
	return sv_front_end_made(&call, SV_SUBJECT(cq));
}

/* A completion is traced to its request by its QP's number, so that field is asked for too, if the provider has it. */
static struct ibv_cq_ex *create_with_qp_num(struct ibv_context *context, struct ibv_cq_init_attr_ex *attr, bool *has)
{
	uint64_t asked = attr->wc_flags;
	struct ibv_cq_ex *cq = NULL;

	if (sv_front.tracks_requests && !(asked & IBV_WC_EX_WITH_QP_NUM)) {
		struct ibv_cq_init_attr_ex wider = { 0 };

		/* A program built with older headers has a shorter structure. */
		memcpy(&wider, attr,
		       attr->comp_mask & IBV_CQ_INIT_ATTR_MASK_PD
			       ? sizeof(wider)
			       : offsetof(struct ibv_cq_init_attr_ex, parent_domain));
		wider.wc_flags |= IBV_WC_EX_WITH_QP_NUM;
		if (attr->comp_mask < 2 * IBV_CQ_INIT_ATTR_MASK_PD)
			cq = SV_PROVIDER(context)->create_cq_ex(context, &wider);
	}
	*has = cq || (asked & IBV_WC_EX_WITH_QP_NUM);
	return cq ? cq : SV_PROVIDER(context)->create_cq_ex(context, attr);
}

static struct ibv_cq_ex *create_cq_ex(struct ibv_context *context, struct ibv_cq_init_attr_ex *attr)
{
	struct sv_front_call call = SV_BEGIN("ibv_create_cq_ex", context);
	bool has_qp_num = false;
	struct ibv_cq_ex *cq = SV_FORWARD_MAKER(&call, create_with_qp_num(context, attr, &has_qp_num));
	struct sv_front_cq *record = sv_front_succeeded(&call) ? record_cq(ibv_cq_ex_to_cq(cq)) : NULL;

	if (record) {
		record->lacks_qp_num = !has_qp_num;
		record->ignores_overrun = (attr->comp_mask & IBV_CQ_INIT_ATTR_MASK_FLAGS) &&
					  (attr->flags & IBV_CREATE_CQ_ATTR_IGNORE_OVERRUN);
		if (sv_front.watches_data_path)
			sv_hook_extended_cq(record, cq);
	} else if (sv_front_wants_reason(&call) && call.error != EOPNOTSUPP) {
		sv_rules_cq(context, (int)attr->cqe, attr->channel, (int)attr->comp_vector, true);
	}
	return sv_front_end_made(&call, SV_SUBJECT(cq));
}

SV_EXPORT int ibv_resize_cq(struct ibv_cq *cq, int cqe)
{
	struct sv_front_call call = SV_BEGIN(__func__, cq);

	SV_FORWARD(&call, SV_REAL(ibv_resize_cq)(cq, cqe));
	if (sv_front_wants_reason(&call) && call.error != EOPNOTSUPP)
		sv_rules_cq(cq->context, cqe, NULL, 0, false);
	return sv_front_end(&call);
}

static int modify_cq(struct ibv_cq *cq, struct ibv_modify_cq_attr *attr)
{
	return SV_PASS(sv_front_end, "ibv_modify_cq", cq, SV_PROVIDER(cq->context)->modify_cq(cq, attr));
}

SV_EXPORT int ibv_destroy_cq(struct ibv_cq *cq)
{
	return SV_PASS_DESTROY(__func__, cq, SV_REAL(ibv_destroy_cq)(cq));
}

/* `asked` is from before the call, and `given` from after it. */
static struct ibv_srq *end_srq(struct sv_front_call *call, struct ibv_context *context, struct ibv_srq *srq,
			       const struct ibv_srq_init_attr_ex *asked, const struct ibv_srq_attr *given)
{
	struct sv_front_srq *record =
		sv_front_succeeded(call) ? sv_front_record_new(SV_SUBJECT(srq), context, sizeof(*record)) : NULL;

	if (record) {
		record->basic = !(asked->comp_mask & IBV_SRQ_INIT_ATTR_TYPE) || asked->srq_type == IBV_SRQT_BASIC;
		record->object.holds[0] = asked->pd;
		record->object.holds[1] = asked->comp_mask & IBV_SRQ_INIT_ATTR_CQ ? asked->cq : NULL;
		record->object.holds[2] = asked->comp_mask & IBV_SRQ_INIT_ATTR_XRCD ? asked->xrcd : NULL;
		sv_requests_open(&record->receives, &record->object, asked->pd, given->max_wr, given->max_sge);
		record->receives.incomplete = !record->basic;
		sv_front_record_enter(&record->object);
	} else if (sv_front_wants_reason(call)) {
		sv_rules_srq(context, asked);
	}
	return sv_front_end_made(call, SV_SUBJECT(srq));
}

SV_EXPORT struct ibv_srq *ibv_create_srq(struct ibv_pd *pd, struct ibv_srq_init_attr *srq_init_attr)
{
	struct ibv_srq_init_attr_ex asked = { .attr = srq_init_attr->attr,
					      .comp_mask = IBV_SRQ_INIT_ATTR_PD,
					      .pd = pd };
	struct sv_front_call call = SV_BEGIN(__func__, pd);
	struct ibv_srq *srq = SV_FORWARD_MAKER(&call, SV_REAL(ibv_create_srq)(pd, srq_init_attr));

	return end_srq(&call, pd->context, srq, &asked, &srq_init_attr->attr);
}

static struct ibv_srq *create_srq_ex(struct ibv_context *context, struct ibv_srq_init_attr_ex *attr)
{
	struct sv_front_call call = SV_BEGIN("ibv_create_srq_ex", context);
	struct ibv_srq *srq = SV_FORWARD_MAKER(&call, SV_PROVIDER(context)->create_srq_ex(context, attr));

	return end_srq(&call, context, srq, attr, &attr->attr);
}

SV_EXPORT int ibv_modify_srq(struct ibv_srq *srq, struct ibv_srq_attr *srq_attr, int srq_attr_mask)
{
	struct sv_front_call call = SV_BEGIN(__func__, srq);
	struct sv_front_srq *record = sv_front_find(SV_SUBJECT(srq));

	SV_FORWARD(&call, SV_REAL(ibv_modify_srq)(srq, srq_attr, srq_attr_mask));
	if (sv_front_succeeded(&call) && record && (srq_attr_mask & IBV_SRQ_MAX_WR)) {
		sv_requests_lock(&record->receives);
		record->receives.depth = srq_attr->max_wr;
		sv_requests_unlock(&record->receives);
	}
	return sv_front_end(&call);
}

SV_EXPORT int ibv_query_srq(struct ibv_srq *srq, struct ibv_srq_attr *srq_attr)
{
	return SV_PASS(sv_front_end, __func__, srq, SV_REAL(ibv_query_srq)(srq, srq_attr));
}

static int get_srq_num(struct ibv_srq *srq, uint32_t *number)
{
	return SV_PASS(sv_front_end, "ibv_get_srq_num", srq, SV_PROVIDER(srq->context)->get_srq_num(srq, number));
}

SV_EXPORT int ibv_destroy_srq(struct ibv_srq *srq)
{
	return SV_PASS_DESTROY(__func__, srq, SV_REAL(ibv_destroy_srq)(srq));
}

static bool is_fully_seen(struct ibv_cq *cq)
{
	const struct sv_front_cq *record = sv_front_find(SV_SUBJECT(cq));

	return record && !record->lacks_qp_num;
}

static void record_qp(const char *verb, struct ibv_qp *qp, const struct ibv_qp_cap *cap, bool signals_all)
{
	struct sv_front_qp *record = sv_front_record_new(SV_SUBJECT(qp), qp->context, sizeof(*record));
	bool receives = !qp->srq && qp->recv_cq;
	const struct ibv_pd *pd = qp->qp_type == IBV_QPT_XRC_RECV ? NULL : qp->pd; /* a target's is not set */

	if (!record)
		return;
	memcpy(record->object.holds, (const void *[SV_FRONT_HOLDS]){ pd, qp->send_cq, qp->recv_cq, qp->srq },
	       sizeof(record->object.holds));
	record->number = qp->qp_num;
	record->type = qp->qp_type;
	record->iwarp = qp->context->device->transport_type == IBV_TRANSPORT_IWARP;
	record->attr.cap = *cap;
	record->send_cq = qp->send_cq;
	record->recv_cq = qp->recv_cq;
	record->srq = sv_front_find(SV_SUBJECT(qp->srq));
	sv_requests_open(&record->sends, &record->object, pd, cap->max_send_wr, cap->max_send_sge);
	sv_requests_open(&record->receives, &record->object, pd, receives ? cap->max_recv_wr : 0,
			 receives ? cap->max_recv_sge : 0);
	record->sends.always_flags = signals_all ? IBV_SEND_SIGNALED : 0;
	record->sends.incomplete = !is_fully_seen(qp->send_cq);
	record->receives.incomplete = !is_fully_seen(qp->recv_cq);
	if (record->srq && record->receives.incomplete) {
		sv_requests_lock(&record->srq->receives);
		record->srq->receives.incomplete = true;
		sv_requests_unlock(&record->srq->receives);
	}
	if (!sv_front_record_enter(&record->object))
		return;
	sv_requests_enter_qp(record);
	sv_front_check_cq_size(verb, qp->send_cq);
	sv_front_check_cq_size(verb, qp->recv_cq);
}

/*
 * No device reports its inline limit, so libfabric and others make ever larger QPs until one is refused. The front has
 * no timer to hold an explanation back with, and so knows such a search by its steps.
 */
static bool ends_inline_search(uint32_t inline_data, bool granted)
{
	static _Thread_local uint32_t largest, steps;

	if (granted) {
		steps = inline_data > largest ? steps + 1 : 1;
		largest = inline_data;
	}
	return !granted && steps >= 3 && inline_data > largest && !sv_front.settings.strict;
}

/* `attr` is from after the call, and `asked` from before it. */
static struct ibv_qp *end_qp(struct sv_front_call *call, struct ibv_context *context, struct ibv_qp *qp,
			     const struct ibv_qp_init_attr_ex *attr, struct ibv_qp_cap asked)
{
	if (sv_front_succeeded(call)) {
		record_qp(call->verb, qp, attr->qp_type == IBV_QPT_XRC_RECV ? &(struct ibv_qp_cap){ 0 } : &attr->cap,
			  attr->sq_sig_all);
	} else if (sv_front_wants_reason(call)) {
		struct ibv_qp_init_attr_ex refused = { .comp_mask = attr->comp_mask };

		memcpy(&refused, attr, offsetof(struct ibv_qp_init_attr_ex, comp_mask));
		refused.pd = attr->comp_mask & IBV_QP_INIT_ATTR_PD ? attr->pd : NULL;
		refused.cap = asked;
		sv_rules_new_qp(context, &refused);
	}
	if (call->watched && ends_inline_search(asked.max_inline_data, qp) && !sv_thread_why()->text[0])
		call->expected = true;
	if (call->watched)
		sv_trace_new_qp(attr->qp_type, &attr->cap);
	return sv_front_end_made(call, SV_SUBJECT(qp));
}

SV_EXPORT struct ibv_qp *ibv_create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *qp_init_attr)
{
	struct ibv_qp_init_attr_ex attr = { 0 };
	struct ibv_qp_cap asked = qp_init_attr->cap;
	struct sv_front_call call = SV_BEGIN(__func__, pd);
	struct ibv_qp *qp = SV_FORWARD_MAKER(&call, SV_REAL(ibv_create_qp)(pd, qp_init_attr));

	memcpy(&attr, qp_init_attr, offsetof(struct ibv_qp_init_attr_ex, comp_mask));
	attr.comp_mask = IBV_QP_INIT_ATTR_PD;
	attr.pd = pd;
	return end_qp(&call, pd->context, qp, &attr, asked);
}

static struct ibv_qp *create_qp_ex(struct ibv_context *context, struct ibv_qp_init_attr_ex *attr)
{
	struct ibv_qp_cap asked = attr->cap;
	struct sv_front_call call = SV_BEGIN("ibv_create_qp_ex", context);
	struct ibv_qp *qp = SV_FORWARD_MAKER(&call, SV_PROVIDER(context)->create_qp_ex(context, attr));

	return end_qp(&call, context, qp, attr, asked);
}

static struct ibv_qp *open_qp(struct ibv_context *context, struct ibv_qp_open_attr *attr)
{
	struct sv_front_call call = SV_BEGIN("ibv_open_qp", context);
	struct ibv_qp *qp = SV_FORWARD_MAKER(&call, SV_PROVIDER(context)->open_qp(context, attr));

	if (sv_front_succeeded(&call))
		record_qp(call.verb, qp, &(struct ibv_qp_cap){ 0 }, false);
	return sv_front_end_made(&call, SV_SUBJECT(qp));
}

static void note_change(struct sv_front_qp *qp, const struct ibv_qp_attr *attr, int mask)
{
	sv_front_lock();
	if ((mask & IBV_QP_STATE) && attr->qp_state == IBV_QPS_RESET) {
		sv_requests_clear(&qp->sends);
		sv_requests_clear(&qp->receives);
		qp->attr = (struct ibv_qp_attr){ .cap = qp->attr.cap };
		free(qp->first_error);
		qp->first_error = NULL;
		qp->flush_explained = false;
	} else if (mask & IBV_QP_STATE) {
		qp->attr.qp_state = attr->qp_state;
	}
	sv_qp_take_attributes(&qp->attr, attr, mask);
	sv_front_unlock();
	if (qp->has_builder)
		sv_hook_builder(qp);
}

SV_EXPORT int ibv_modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int attr_mask)
{
	struct sv_front_call call = SV_BEGIN(__func__, qp);
	struct sv_front_qp *record = call.watched ? sv_front_qp_of(qp) : NULL;
	bool stops = record && (attr_mask & IBV_QP_STATE) && attr->qp_state == IBV_QPS_ERR;

	if (record && !call.error)
		sv_front_look_for_traffic(record);
	/* Another thread may poll the flushes before this call returns. */
	if (stops && !call.error) {
		sv_front_lock();
		record->flush_explained |= !record->first_error;
		sv_front_unlock();
	}
	SV_FORWARD(&call, SV_REAL(ibv_modify_qp)(qp, attr, attr_mask));
	if (record && !call.error)
		note_change(record, attr, attr_mask);
	else if (sv_front_wants_reason(&call))
		sv_rules_qp_change(qp, attr, attr_mask);
	if (sv_front_succeeded(&call) && sv_front.settings.strict)
		sv_warn_wide_values(__func__, attr, attr_mask);
	if (call.watched)
		sv_trace_qp_change(attr, attr_mask);
	return sv_front_end(&call);
}

SV_EXPORT int ibv_query_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int attr_mask,
			   struct ibv_qp_init_attr *init_attr)
{
	return SV_PASS(sv_front_end, __func__, qp, SV_REAL(ibv_query_qp)(qp, attr, attr_mask, init_attr));
}

void sv_front_look_for_traffic(const struct sv_front_qp *qp)
{
	const uint32_t psn_mask = 0xffffff;
	struct ibv_qp_init_attr init;
	struct ibv_qp_attr now;

	if (sv_front.traffic_known || qp->iwarp || qp->type == IBV_QPT_UD || qp->attr.qp_state != IBV_QPS_RTS ||
	    ibv_query_qp(qp->object.ibv, &now, IBV_QP_STATE | IBV_QP_RQ_PSN | IBV_QP_SQ_PSN, &init) ||
	    now.qp_state != IBV_QPS_RTS)
		return;
	/* A driver that does not report a PSN gives 0. */
	if ((now.rq_psn && (now.rq_psn & psn_mask) != qp->attr.rq_psn) ||
	    (now.sq_psn && (now.sq_psn & psn_mask) != qp->attr.sq_psn))
		sv_front_mark_traffic();
}

static void mark_being_destroyed(struct sv_front_qp *qp, bool being_destroyed)
{
	sv_front_lock();
	qp->being_destroyed = being_destroyed;
	sv_front_unlock();
}

SV_EXPORT int ibv_destroy_qp(struct ibv_qp *qp)
{
	struct sv_front_call call = SV_BEGIN(__func__, qp);
	struct sv_front_qp *record = sv_front_succeeded(&call) ? sv_front_qp_of(qp) : NULL;

	if (record) {
		sv_front_look_for_traffic(record);
		mark_being_destroyed(record, true);
	}
	SV_FORWARD(&call, SV_REAL(ibv_destroy_qp)(qp));
	if (record && call.error)
		mark_being_destroyed(record, false);
	return sv_front_end_destroyed(&call, record);
}

SV_EXPORT int ibv_attach_mcast(struct ibv_qp *qp, const union ibv_gid *gid, uint16_t lid)
{
	return SV_PASS(sv_front_end, __func__, qp, SV_REAL(ibv_attach_mcast)(qp, gid, lid));
}

SV_EXPORT int ibv_detach_mcast(struct ibv_qp *qp, const union ibv_gid *gid, uint16_t lid)
{
	return SV_PASS(sv_front_end, __func__, qp, SV_REAL(ibv_detach_mcast)(qp, gid, lid));
}

SV_EXPORT int ibv_query_ece(struct ibv_qp *qp, struct ibv_ece *ece)
{
	return SV_PASS(sv_front_end, __func__, qp, SV_REAL(ibv_query_ece)(qp, ece));
}

SV_EXPORT int ibv_set_ece(struct ibv_qp *qp, struct ibv_ece *ece)
{
	return SV_PASS(sv_front_end, __func__, qp, SV_REAL(ibv_set_ece)(qp, ece));
}

void sv_hook_queues(struct verbs_context *verbs)
{
	SV_HOOK(verbs, create_cq_ex);
	SV_HOOK(verbs, modify_cq);
	SV_HOOK(verbs, create_srq_ex);
	SV_HOOK(verbs, get_srq_num);
	SV_HOOK(verbs, create_qp_ex);
	SV_HOOK(verbs, open_qp);
}
