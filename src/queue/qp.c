/* The creation and destruction of queue pairs. */
#include "queue/recv.h"

#include "base/names.h"
#include "queue/texts.h"

#include <stdio.h>
#include <stdlib.h>

#define KNOWN_MASK                                                                                                     \
	(IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_XRCD | IBV_QP_INIT_ATTR_CREATE_FLAGS | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS)

#define RSS_MASK (IBV_QP_INIT_ATTR_IND_TABLE | IBV_QP_INIT_ATTR_RX_HASH)

enum {
	MIN_WQE_DATA = 64, /* holds a bind, a FIN or a tag's SGEs, and is the inline room of a QP that asks for none */
	DEVICE_SLOTS = 16,
};

_Static_assert(sizeof(struct sv_wqe) == SV_CACHE_LINE && sizeof(struct sv_route) <= SV_CACHE_LINE, "WQE layout");
_Static_assert(sizeof(struct sv_bind) <= MIN_WQE_DATA && SV_MAX_TAG_SGE * sizeof(struct ibv_sge) <= MIN_WQE_DATA,
	       "WQE data");

int sv_qp_check_extensions(struct sv_adapter *adapter, const struct ibv_qp_init_attr_ex *attr)
{
	enum ibv_qp_type type = attr->qp_type;
	bool xrc = type == IBV_QPT_XRC_SEND || type == IBV_QPT_XRC_RECV, raw = type == IBV_QPT_RAW_PACKET;
	uint32_t known = KNOWN_MASK | (raw ? RSS_MASK : 0);
	int error;

	if (type == IBV_QPT_DRIVER || (xrc && !adapter->limits.xrc) || (type == IBV_QPT_UC && !adapter->limits.uc))
		return sv_refuse(sv_why(adapter), SV_UNSUPPORTED, "the device has no %s", sv_qp_type_name(type));
	if (!xrc && !raw && type != IBV_QPT_RC && type != IBV_QPT_UC && type != IBV_QPT_UD)
		return sv_refuse(sv_why(adapter), SV_BAD_ARGUMENT, "qp_type is %d, which is no type of QP", type);
	if ((error = sv_check_mask(adapter, SV_UNSUPPORTED, "comp_mask", attr->comp_mask,
				   adapter->limits.extended_qp ? known : known & ~IBV_QP_INIT_ATTR_SEND_OPS_FLAGS)))
		return error;
	if (!(attr->comp_mask & IBV_QP_INIT_ATTR_CREATE_FLAGS))
		return 0;
	return sv_check_mask(adapter, SV_UNSUPPORTED, "create_flags", attr->create_flags,
			     type == IBV_QPT_UD ? IBV_QP_CREATE_BLOCK_SELF_MCAST_LB
			     : raw              ? IBV_QP_CREATE_CVLAN_STRIPPING | IBV_QP_CREATE_BLOCK_SELF_MCAST_LB
						: 0);
}

static int refuse_other_device(struct sv_why *why, const char *name, const struct ibv_context *its,
			       const struct ibv_context *context)
{
	return sv_refuse(why, SV_BAD_ARGUMENT, "%s is of another context: it is %s's, and the QP is for %s", name,
			 its->device->name, context->device->name);
}

static int check_objects(struct ibv_context *context, const struct ibv_qp_init_attr_ex *attr)
{
	struct sv_adapter *adapter = sv_adapter_of(context);
	struct sv_why *why = sv_why(adapter);
	struct sv_srq *srq = sv_srq_of(attr->srq);

	if (!(attr->comp_mask & IBV_QP_INIT_ATTR_PD) || !attr->pd || attr->pd->context != context)
		return sv_refuse(why, SV_BAD_ARGUMENT, "the QP needs IBV_QP_INIT_ATTR_PD, and a pd of its context");
	if (attr->comp_mask & RSS_MASK)
		return attr->send_cq || attr->recv_cq || srq || attr->cap.max_send_wr || attr->cap.max_recv_wr
			       ? sv_refuse(why, SV_BAD_ARGUMENT,
					   "an RSS QP has no queues, so it takes no CQ, srq or cap")
			       : 0;
	if (attr->send_cq && attr->send_cq->context->device != context->device)
		return refuse_other_device(why, "send_cq", attr->send_cq->context, context);
	if (!attr->send_cq || attr->send_cq->context != context)
		return sv_refuse(why, SV_BAD_ARGUMENT, "send_cq is NULL or of another context");
	if (attr->qp_type == IBV_QPT_XRC_SEND)
		return 0;
	if (attr->recv_cq && attr->recv_cq->context->device != context->device)
		return refuse_other_device(why, "recv_cq", attr->recv_cq->context, context);
	if (!attr->recv_cq || attr->recv_cq->context != context)
		return sv_refuse(why, SV_BAD_ARGUMENT, "recv_cq is NULL or of another context");
	if (!srq)
		return 0;
	if (srq->ibv.context->device != context->device)
		return refuse_other_device(why, "srq", srq->ibv.context, context);
	if (srq->ibv.context != context)
		return sv_refuse(why, SV_BAD_ARGUMENT, "srq is of another context");
	if (srq->type == IBV_SRQT_XRC || (srq->type == IBV_SRQT_TM && attr->qp_type != IBV_QPT_RC))
		return sv_refuse(why, SV_BAD_ARGUMENT, "a QP of type %s cannot attach to SRQ %u of type %s",
				 sv_qp_type_name(attr->qp_type), srq->ibv.handle,
				 srq->type == IBV_SRQT_XRC ? "IBV_SRQT_XRC" : "IBV_SRQT_TM");
	return sv_object_check_own(adapter, &srq->object, "srq");
}

static int check_caps(struct sv_adapter *adapter, enum ibv_qp_type type, const struct ibv_qp_cap *cap)
{
	const struct sv_limits *limits = &adapter->limits;
	uint32_t most_inline = sv_max_inline(limits, type == IBV_QPT_UD);
	int error;

	if ((error = sv_check_limit(adapter, "cap.max_send_wr", cap->max_send_wr, "max_qp_wr", limits->max_qp_wr)) ||
	    (error = sv_check_limit(adapter, "cap.max_recv_wr", cap->max_recv_wr, "max_qp_wr", limits->max_qp_wr)) ||
	    (error = sv_check_limit(adapter, "cap.max_send_sge", cap->max_send_sge, "max_sge", limits->max_sge)) ||
	    (error = sv_check_limit(adapter, "cap.max_recv_sge", cap->max_recv_sge, "max_sge", limits->max_sge)))
		return error;
	return sv_check_limit(adapter, "cap.max_inline_data", cap->max_inline_data,
			      most_inline < limits->max_inline_data ? "the device's limit for IBV_QPT_UD"
								    : "the device's limit",
			      most_inline);
}

/* A QP with no receive queue ignores what is asked for one. */
static struct ibv_qp_cap caps_asked(const struct ibv_qp_init_attr_ex *attr)
{
	struct ibv_qp_cap cap = attr->cap;

	if (attr->qp_type == IBV_QPT_XRC_SEND || attr->srq)
		cap.max_recv_wr = cap.max_recv_sge = 0;
	return cap;
}

int sv_qp_check_attr(struct ibv_context *context, const struct ibv_qp_init_attr_ex *attr)
{
	struct sv_adapter *adapter = sv_adapter_of(context);
	struct ibv_qp_cap cap = caps_asked(attr);
	int error;

	if ((error = sv_qp_check_extensions(adapter, attr)) || (error = check_objects(context, attr)))
		return error;
	return check_caps(adapter, attr->qp_type, &cap);
}

static int create_queues(struct sv_qp *qp, struct ibv_qp_cap *cap, bool receives)
{
	struct sv_adapter *adapter = qp->adapter;
	uint32_t data = (uint32_t)sv_round_up(
		sv_max(sv_max(cap->max_send_sge * sizeof(struct ibv_sge), cap->max_inline_data), MIN_WQE_DATA),
		SV_CACHE_LINE);
	struct sv_sq *sq = &qp->sq;
	int error;

	cap->max_send_wr = sv_queue_depth(adapter, cap->max_send_wr, adapter->limits.max_qp_wr);
	cap->max_recv_wr = sv_queue_depth(adapter, cap->max_recv_wr, adapter->limits.max_qp_wr);
	cap->max_send_sge = (uint32_t)sv_max(cap->max_send_sge, 1);
	cap->max_recv_sge = receives ? (uint32_t)sv_max(cap->max_recv_sge, 1) : 0;
	cap->max_inline_data = (uint32_t)sv_min(data, sv_max_inline(&adapter->limits, qp->ibv.qp_type == IBV_QPT_UD));

	sq->device_slots = qp->srq && qp->srq->tags ? DEVICE_SLOTS : 0;
	sq->mask = sv_power_of_two_at_least(cap->max_send_wr + sq->device_slots) - 1;
	sq->stride = sizeof(struct sv_wqe) + data + (qp->ibv.qp_type == IBV_QPT_UD ? SV_CACHE_LINE : 0);
	error = sv_buffer_create(adapter, &sq->buffer, qp->ibv.pd, (sq->mask + (size_t)1) * sq->stride, SV_RESOURCE_QP);
	return error ? error
		     : sv_rq_create(adapter, &qp->rq, qp->ibv.pd, cap->max_recv_wr, cap->max_recv_sge, SV_RESOURCE_QP);
}

void sv_qp_init(struct sv_qp *qp, struct sv_shard *shard, struct sv_device *device, enum ibv_qp_type type,
		struct sv_qp_record *record)
{
	qp->adapter = device->adapter;
	qp->shard = shard;
	qp->counters = &shard->counters[device->index];
	qp->device = device;
	qp->record = record;
	qp->life = (uint8_t)record->life;
	qp->rq.gauge = &record->receives;
	qp->ibv.qp_type = type;
	STAILQ_INIT(&qp->rendezvous);
}

static void count_uses(struct sv_qp *qp, uint32_t change)
{
	sv_pd_of(qp->ibv.pd)->object.users += change;
	if (qp->send_cq)
		qp->send_cq->object.users += change;
	if (qp->recv_cq)
		qp->recv_cq->object.users += change;
	if (qp->srq)
		qp->srq->object.users += change;
}

static struct sv_shard *bind_parts(struct sv_adapter *adapter, const struct ibv_qp_init_attr_ex *attr)
{
	bool receives = attr->qp_type != IBV_QPT_XRC_SEND;
	struct sv_cq *send_cq = sv_cq_of(attr->send_cq), *recv_cq = receives ? sv_cq_of(attr->recv_cq) : NULL;
	struct sv_binding *bindings[] = { receives && attr->srq ? &sv_srq_of(attr->srq)->binding : NULL,
					  sv_pd_binding(attr->pd), SV_CQ_BINDINGS(send_cq), SV_CQ_BINDINGS(recv_cq) };

	return sv_shard_bind(adapter, NULL, bindings, SV_COUNT(bindings));
}

int sv_qp_create(struct ibv_context *context, struct ibv_qp_init_attr_ex *attr, struct sv_qp **made)
{
	struct sv_adapter *adapter = sv_adapter_of(context);
	bool initiator = attr->qp_type == IBV_QPT_XRC_SEND, rss = attr->comp_mask & RSS_MASK;
	bool receives = !initiator && !rss && !attr->srq;
	struct ibv_qp_cap cap = caps_asked(attr);
	struct sv_qp *qp;
	uint32_t number;
	int error;

	if ((error = sv_qp_check_attr(context, attr)) ||
	    !(qp = SV_OBJECT_CREATE(context, SV_KIND_QP, struct sv_qp, &error)))
		return error;
	number = sv_qp_number_take(bind_parts(adapter, attr), qp);
	sv_qp_init(qp, sv_shard_numbering(adapter, number), sv_context_of(context)->device, attr->qp_type,
		   &adapter->records->qps[sv_index_of(number)]);
	qp->ibv.context = context;
	qp->ibv.qp_context = attr->qp_context;
	qp->ibv.pd = attr->pd;
	qp->ibv.send_cq = attr->send_cq;
	qp->ibv.recv_cq = initiator ? NULL : attr->recv_cq;
	qp->ibv.srq = initiator ? NULL : attr->srq;
	qp->ibv.handle = qp->ibv.qp_num = number;
	qp->send_cq = sv_cq_of(qp->ibv.send_cq);
	qp->recv_cq = sv_cq_of(qp->ibv.recv_cq);
	qp->srq = sv_srq_of(qp->ibv.srq);
	qp->pd = attr->pd->handle;
	qp->opcodes = rss ? 0 : sv_sq_opcodes(adapter, attr->qp_type);
	qp->always_flags = attr->sq_sig_all ? IBV_SEND_SIGNALED : 0;
	qp->blocks_own_multicast = (attr->comp_mask & IBV_QP_INIT_ATTR_CREATE_FLAGS) && attr->create_flags;
	count_uses(qp, 1);
	error = number ? create_queues(qp, &cap, receives) : ENOMEM;
	if (error) {
		sv_qp_destroy(qp);
		return error;
	}
	qp->attr.cap = attr->cap = cap;
	sv_qp_publish(qp);
	*made = qp;
	return 0;
}

void sv_qp_destroy(struct sv_qp *qp)
{
	struct sv_adapter *adapter = qp->adapter;

	if (!sv_object_is_inherited(adapter, &qp->object) && qp->ibv.qp_num) {
		sv_qp_apply(qp, &(struct ibv_qp_attr){ .qp_state = IBV_QPS_RESET }, IBV_QP_STATE);
		sv_record_withdraw(&qp->record->version);
		sv_qp_number_release(adapter, qp->ibv.qp_num);
	}
	sv_qp_forget_texts(qp);
	sv_buffer_destroy(&qp->sq.buffer);
	sv_buffer_destroy(&qp->rq.buffer);
	count_uses(qp, (uint32_t)-1);
	sv_object_destroy(qp->ibv.context, SV_KIND_QP, &qp->object, qp);
}

void sv_qp_event(struct sv_qp *qp, enum ibv_event_type type)
{
	struct ibv_async_event event = { .element.qp = &qp->ibv, .event_type = type };

	qp->adapter->ops->async_event(qp->ibv.context ? sv_context_of(qp->ibv.context) : NULL, &event);
}

struct sv_qp_name sv_qp_name_of(uint32_t number, uint32_t dest_qp_num)
{
	struct sv_qp_name name;

	if (dest_qp_num)
		snprintf(name.text, sizeof(name.text), "QP %u (dest_qp_num %u)", number, dest_qp_num);
	else
		snprintf(name.text, sizeof(name.text), "QP %u", number);
	return name;
}

struct sv_qp_name sv_qp_name(const struct sv_qp *qp)
{
	return sv_qp_name_of(qp->ibv.qp_num, qp->attr.dest_qp_num);
}
