/* Queue pairs, apart from posting. A handle to an XRC target is a QP too, whose verbs xrc/ carries out. */
#include "base/names.h"
#include "datapath/progress.h"
#include "device/events.h"
#include "diag/log.h"
#include "diag/warnings.h"
#include "engine/engine.h"
#include "mcast/groups.h"
#include "process/held_back.h"
#include "verbs/call.h"
#include "verbs/checked.h"
#include "verbs/ops.h"
#include "verbs/strict.h"
#include "verbs/vendor.h"
#include "xrc/xrc.h"

int sv_verbs_create_qp(struct ibv_context *context, struct ibv_qp_init_attr_ex *attr, struct sv_qp **qp)
{
	bool raw = attr->qp_type == IBV_QPT_RAW_PACKET;
	int error = raw ? sv_raw_check_device(sv_context_of(context)->device) : 0;

	if (error || (error = sv_runtime_activate()))
		return error;
	if (attr->qp_type == IBV_QPT_XRC_RECV)
		return sv_target_create(&sv_rt.datapath.xrc, context, attr, qp);
	error = sv_qp_create(context, attr, qp);
	if (error)
		return error;
	/* It may be the first in its shard. */
	if ((error = sv_runtime_activate()) ||
	    ((attr->comp_mask & IBV_QP_INIT_ATTR_SEND_OPS_FLAGS) &&
	     (error = sv_builder_install(*qp, attr->send_ops_flags))) ||
	    (raw && (error = sv_raw_qp_open(*qp, attr))))
		sv_verbs_end_qp(*qp);
	return error;
}

static int check_parts(const char *verb, const struct ibv_qp_init_attr_ex *attr)
{
	bool sends = attr->qp_type != IBV_QPT_XRC_RECV, receives = sends && attr->qp_type != IBV_QPT_XRC_SEND;
	const struct sv_subject parts[] = {
		SV_SUBJECT(sends && (attr->comp_mask & IBV_QP_INIT_ATTR_PD) ? attr->pd : NULL),
		SV_SUBJECT(attr->comp_mask & IBV_QP_INIT_ATTR_XRCD ? attr->xrcd : NULL),
		SV_SUBJECT(sends ? attr->send_cq : NULL),
		SV_SUBJECT(receives ? attr->recv_cq : NULL),
		SV_SUBJECT(receives ? attr->srq : NULL),
	};

	return sv_strict_check_uses(verb, parts, SV_COUNT(parts));
}

static struct ibv_qp *create(const char *verb, struct ibv_context *context, struct ibv_qp_init_attr_ex *attr)
{
	sv_vendor_size_qp(attr);
	struct sv_qp *qp = NULL;
	int error = sv_call_begin(verb, context);
	const struct ibv_qp_cap *cap = &attr->cap;

	sv_held_back_describe(0, (uint64_t)cap->max_send_wr + cap->max_recv_wr + cap->max_send_sge + cap->max_recv_sge +
					 cap->max_inline_data);
	if (!error && !(error = check_parts(verb, attr)))
		error = sv_verbs_create_qp(context, attr, &qp);
	sv_trace_new_qp(attr->qp_type, &attr->cap);
	return sv_call_end_with(verb, error, qp);
}

SV_EXPORT struct ibv_qp *ibv_create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *qp_init_attr)
{
	struct ibv_qp_init_attr_ex attr = {
		.qp_context = qp_init_attr->qp_context,
		.send_cq = qp_init_attr->send_cq,
		.recv_cq = qp_init_attr->recv_cq,
		.srq = qp_init_attr->srq,
		.cap = qp_init_attr->cap,
		.qp_type = qp_init_attr->qp_type,
		.sq_sig_all = qp_init_attr->sq_sig_all,
		.comp_mask = IBV_QP_INIT_ATTR_PD,
		.pd = pd,
	};
	struct ibv_qp *qp = create(__func__, pd->context, &attr);

	qp_init_attr->cap = attr.cap;
	return qp;
}

static struct ibv_qp *create_qp_ex(struct ibv_context *context, struct ibv_qp_init_attr_ex *attr)
{
	return create("ibv_create_qp_ex", context, attr);
}

static struct ibv_qp *open_qp(struct ibv_context *context, struct ibv_qp_open_attr *attr)
{
	static const char verb[] = "ibv_open_qp";
	struct sv_qp *qp = NULL;
	int error = sv_call_begin(verb, context);

	if (!error)
		error = sv_target_open(&sv_rt.datapath.xrc, context, attr, &qp);
	return sv_call_end_with(verb, error, qp);
}

/* The consumers' locks come before the others, since a program may post from inside a batch; and in one order. */
struct consumers {
	struct sv_cq *cq[2];
};

static struct consumers lock_consumers(const struct sv_qp *qp)
{
	bool send_first = (uintptr_t)qp->send_cq < (uintptr_t)qp->recv_cq;
	struct consumers locked = { { send_first ? qp->send_cq : qp->recv_cq,
				      send_first ? qp->recv_cq : qp->send_cq } };

	/* In a forked child, a thread that is gone may hold one. */
	if (sv_object_is_inherited(qp->adapter, &qp->object))
		return (struct consumers){ 0 };
	for (unsigned i = 0; i < SV_COUNT(locked.cq); i++)
		if (locked.cq[i])
			sv_lock(&locked.cq[i]->lock);
	return locked;
}

static void unlock_consumers(struct consumers locked)
{
	for (unsigned i = 0; i < SV_COUNT(locked.cq); i++)
		if (locked.cq[i])
			sv_unlock(&locked.cq[i]->lock);
}

/* As Mellanox adapters do, a QP that is reset or destroyed takes its unpolled completions with it. */
static void purge(const struct sv_qp *qp)
{
	if (qp->send_cq)
		sv_cq_purge(qp->send_cq, qp->ibv.qp_num);
	if (qp->recv_cq && qp->recv_cq != qp->send_cq)
		sv_cq_purge(qp->recv_cq, qp->ibv.qp_num);
}

static int modify(struct sv_qp *qp, const struct ibv_qp_attr *attr, int mask, bool resets)
{
	const struct sv_qp_record *record = qp->target ? qp->target->responder.record : qp->record;
	bool ends = (mask & IBV_QP_STATE) && (resets || attr->qp_state == IBV_QPS_ERR);
	int error = sv_object_check_own(qp->adapter, &qp->object, "QP");

	if (error)
		return error;
	/* What was sent to the QP until now belongs to the life that is ending, or to the time between two lives. */
	if (ends || ((mask & IBV_QP_STATE) && attr->qp_state == IBV_QPS_RTR && record->life))
		sv_progress_drain(qp);
	if (ends)
		sv_checked_before_stop(qp, resets);
	if ((error = qp->target ? sv_target_modify(qp, attr, mask) : sv_qp_modify(qp, attr, mask)))
		return error;
	if (mask & IBV_QP_STATE)
		qp->ibv.state = attr->qp_state;
	if (resets) {
		purge(qp);
		sv_chaos_forget(qp);
	}
	sv_engine_transmit(qp);
	return 0;
}

SV_EXPORT int ibv_modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int attr_mask)
{
	sv_vendor_hold(qp);
	bool resets = (attr_mask & IBV_QP_STATE) && attr->qp_state == IBV_QPS_RESET;
	struct consumers locked = resets ? lock_consumers(sv_qp_of(qp)) : (struct consumers){ 0 };
	int error = sv_call_begin(__func__, qp);

	sv_trace_qp_change(attr, attr_mask);
	if (!error)
		error = modify(sv_qp_of(qp), attr, attr_mask, resets);
	if (!error && sv_rt.node.settings.strict)
		sv_warn_wide_values(__func__, attr, attr_mask);
	unlock_consumers(locked);
	return sv_vendor_release(qp, resets ? SV_VENDOR_RESET : SV_VENDOR_KEPT, sv_call_end(__func__, error));
}

SV_EXPORT int ibv_query_qp(struct ibv_qp *ibv, struct ibv_qp_attr *attr, int attr_mask,
			   struct ibv_qp_init_attr *init_attr)
{
	struct sv_qp *qp = sv_qp_of(ibv);
	struct ibv_qp_init_attr init;
	int error = sv_call_begin(__func__, ibv);

	if (!error) {
		sv_qp_query(qp->target ? sv_target_responder(qp->target) : qp, attr, &init);
		init.qp_context = ibv->qp_context;
		if (init_attr)
			*init_attr = init;
		if (attr_mask & IBV_QP_STATE)
			ibv->state = attr->qp_state;
	}
	return sv_call_end(__func__, error);
}

void sv_verbs_end_qp(struct sv_qp *qp)
{
	sv_checked_end_qp(qp);
	sv_async_events_withdraw(qp->ibv.context, qp);
	if (qp->xrcd) {
		sv_target_close(qp);
		return;
	}
	sv_groups_detach_all(&sv_rt.mcast, qp);
	if (qp->raw)
		sv_raw_qp_close(qp);
	sv_builder_destroy(qp);
	sv_qp_destroy(qp);
}

int sv_verbs_destroy_qp(const char *verb, struct ibv_qp *ibv)
{
	sv_vendor_hold(ibv);
	struct sv_qp *qp = sv_qp_of(ibv);
	struct consumers locked = lock_consumers(qp);
	int error = sv_call_begin(verb, ibv);

	if (!error && qp->object.users)
		error = sv_refuse(sv_thread_why(), SV_IN_USE, "QP %u is still attached to %u %s", ibv->qp_num,
				  qp->object.users,
				  qp->raw ? "flow rules or entries of indirection tables" : "multicast groups");
	/* Once it is reset it makes no more completions or events, so the CQs need not be held for the wait. */
	if (!error && !qp->xrcd && !sv_object_is_inherited(qp->adapter, &qp->object))
		modify(qp, &(struct ibv_qp_attr){ .qp_state = IBV_QPS_RESET }, IBV_QP_STATE, true);
	else if (!error)
		purge(qp);
	unlock_consumers(locked);
	if (!error) {
		sv_async_events_withdraw(ibv->context, qp);
		sv_qp_await_acknowledgements(qp);
		sv_verbs_end_qp(qp);
	}
	return sv_vendor_release(ibv, SV_VENDOR_DESTROYED, sv_call_end(verb, error));
}

SV_EXPORT int ibv_destroy_qp(struct ibv_qp *qp)
{
	return sv_verbs_destroy_qp(__func__, qp);
}

SV_EXPORT struct ibv_qp_ex *ibv_qp_to_qp_ex(struct ibv_qp *qp)
{
	return sv_qp_of(qp)->builder ? &sv_qp_of(qp)->ex : NULL;
}

/* The last byte of a message is stored last, but those before it are in no order, which is what 1 would promise. */
SV_EXPORT int ibv_query_qp_data_in_order(sv_unused struct ibv_qp *qp, sv_unused enum ibv_wr_opcode op,
					 sv_unused uint32_t flags)
{
	return 0;
}

/* Enhanced connection establishment negotiates a vendor's options, and this device has none. */
SV_EXPORT int ibv_query_ece(struct ibv_qp *qp, sv_unused struct ibv_ece *ece)
{
	int error = sv_call_begin(__func__, qp);

	return sv_call_end(__func__, error ? error : EOPNOTSUPP);
}

SV_EXPORT int ibv_set_ece(struct ibv_qp *qp, sv_unused struct ibv_ece *ece)
{
	int error = sv_call_begin(__func__, qp);

	return sv_call_end(__func__, error ? error : EOPNOTSUPP);
}

void sv_qp_ops(struct verbs_context *verbs)
{
	verbs->create_qp_ex = create_qp_ex;
	verbs->open_qp = open_qp;
}
