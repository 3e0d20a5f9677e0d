/* Receive queues, and the three types of SRQ. */
#include "queue/tags.h"

#include <inttypes.h>

#define KNOWN_MASK                                                                                                     \
	(IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD | IBV_SRQ_INIT_ATTR_XRCD | IBV_SRQ_INIT_ATTR_CQ |               \
	 IBV_SRQ_INIT_ATTR_TM)

int sv_rq_create(struct sv_adapter *adapter, struct sv_rq *rq, struct ibv_pd *pd, uint32_t depth, uint32_t max_sge,
		 enum sv_resource resource)
{
	uint32_t mask = sv_power_of_two_at_least(depth) - 1,
		 stride = sizeof(struct sv_rqe) + max_sge * sizeof(struct ibv_sge);
	int error = depth ? sv_buffer_create(adapter, &rq->buffer, pd, (mask + (size_t)1) * stride, resource) : 0;

	rq->depth = depth;
	rq->max_sge = max_sge;
	rq->mask = mask;
	rq->stride = stride;
	return error;
}

static sv_cold int refuse_receive(struct sv_adapter *adapter, const struct sv_rq *rq, const struct ibv_recv_wr *wr)
{
	if ((uint32_t)wr->num_sge > rq->max_sge)
		return sv_refuse(sv_why(adapter), SV_OVER_LIMIT, "wr_id %" PRIu64 " has num_sge %d; max_recv_sge is %u",
				 wr->wr_id, wr->num_sge, rq->max_sge);
	return sv_refuse(sv_why(adapter), SV_EXHAUSTED,
			 "wr_id %" PRIu64 " does not fit: %u receives are posted; max_recv_wr is %u", wr->wr_id,
			 sv_rq_fill(rq), rq->depth);
}

int sv_rq_post(struct sv_adapter *adapter, struct sv_rq *rq, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad)
{
	for (; wr; wr = wr->next) {
		uint32_t count = (uint32_t)wr->num_sge;
		struct sv_rqe *rqe;

		if (sv_unlikely(count > rq->max_sge || sv_rq_fill(rq) >= rq->depth)) {
			*bad = wr;
			return refuse_receive(adapter, rq, wr);
		}
		rqe = sv_rq_at(rq, rq->posted++);
		rqe->wr_id = wr->wr_id;
		rqe->sge_count = count;
		rqe->length = sv_sges_copy(rqe->sge, wr->sg_list, count);
		sv_gauge_set(&rq->gauge->in, rq->posted);
	}
	return 0;
}

static int check_tag_matching(struct sv_adapter *adapter, const struct ibv_srq_init_attr_ex *attr)
{
	const struct sv_limits *limits = &adapter->limits;
	int error;

	if (!limits->max_num_tags)
		return sv_refuse(sv_why(adapter), SV_UNSUPPORTED, "the device has no tag matching");
	if (!(attr->comp_mask & IBV_SRQ_INIT_ATTR_TM))
		return sv_refuse(sv_why(adapter), SV_BAD_ARGUMENT, "IBV_SRQT_TM needs IBV_SRQ_INIT_ATTR_TM");
	if (!attr->tm_cap.max_num_tags)
		return sv_refuse(sv_why(adapter), SV_BAD_ARGUMENT, "tm_cap.max_num_tags is 0");
	if ((error = sv_check_limit(adapter, "tm_cap.max_num_tags", attr->tm_cap.max_num_tags, "tm_caps.max_num_tags",
				    limits->max_num_tags)))
		return error;
	return sv_check_limit(adapter, "tm_cap.max_ops", attr->tm_cap.max_ops, "tm_caps.max_ops", limits->max_tag_ops);
}

int sv_srq_check_attr(struct ibv_context *context, const struct ibv_srq_init_attr_ex *attr, enum ibv_srq_type type)
{
	struct sv_adapter *adapter = sv_adapter_of(context);
	struct sv_why *why = sv_why(adapter);
	int error;

	if (!adapter->limits.max_srq || (type == IBV_SRQT_XRC && !adapter->limits.xrc))
		return sv_refuse(why, SV_UNSUPPORTED, "the device has no such SRQs");
	if ((unsigned)type > IBV_SRQT_TM)
		return sv_refuse(why, SV_BAD_ARGUMENT, "srq_type is %d, which is no type of SRQ", type);
	if ((error = sv_check_mask(adapter, SV_UNSUPPORTED, "comp_mask", attr->comp_mask, KNOWN_MASK)) ||
	    (type == IBV_SRQT_TM && (error = check_tag_matching(adapter, attr))))
		return error;
	if (!(attr->comp_mask & IBV_SRQ_INIT_ATTR_PD) || !attr->pd || attr->pd->context != context)
		return sv_refuse(why, SV_BAD_ARGUMENT, "an SRQ needs IBV_SRQ_INIT_ATTR_PD, and a pd of its context");
	if (type != IBV_SRQT_BASIC &&
	    (!(attr->comp_mask & IBV_SRQ_INIT_ATTR_CQ) || !attr->cq || attr->cq->context != context))
		return sv_refuse(why, SV_BAD_ARGUMENT, "this type needs IBV_SRQ_INIT_ATTR_CQ, and a cq of its context");
	if (type == IBV_SRQT_XRC &&
	    (!(attr->comp_mask & IBV_SRQ_INIT_ATTR_XRCD) || !attr->xrcd || attr->xrcd->context != context))
		return sv_refuse(why, SV_BAD_ARGUMENT,
				 "IBV_SRQT_XRC needs IBV_SRQ_INIT_ATTR_XRCD, and an xrcd of its context");
	if (type == IBV_SRQT_TM && !sv_cq_of(attr->cq)->extended)
		return sv_refuse(why, SV_BAD_ARGUMENT, "IBV_SRQT_TM needs a cq made by ibv_create_cq_ex");
	if (!attr->attr.max_wr)
		return sv_refuse(why, SV_BAD_ARGUMENT, "max_wr is 0; it is from 1 to max_srq_wr, %u",
				 adapter->limits.max_srq_wr);
	if ((error = sv_check_limit(adapter, "max_wr", attr->attr.max_wr, "max_srq_wr", adapter->limits.max_srq_wr)) ||
	    (type == IBV_SRQT_XRC && (error = sv_object_check_own(adapter, &sv_xrcd_of(attr->xrcd)->object, "xrcd"))))
		return error;
	return sv_check_limit(adapter, "max_sge", attr->attr.max_sge, "max_srq_sge", adapter->limits.max_srq_sge);
}

static struct sv_queue_record *record_of(const struct sv_srq *srq)
{
	return &srq->adapter->records->srqs[sv_index_of(srq->object.handle)];
}

int sv_srq_create(struct ibv_context *context, struct ibv_srq_init_attr_ex *attr, struct sv_srq **made)
{
	struct sv_adapter *adapter = sv_adapter_of(context);
	enum ibv_srq_type type = attr->comp_mask & IBV_SRQ_INIT_ATTR_TYPE ? attr->srq_type : IBV_SRQT_BASIC;
	int error = sv_srq_check_attr(context, attr, type);
	struct sv_srq *srq = error ? NULL : SV_OBJECT_CREATE(context, SV_KIND_SRQ, struct sv_srq, &error);
	uint32_t index;

	if (!srq)
		return error;
	srq->adapter = adapter;
	srq->type = type;
	srq->ibv.context = context;
	srq->ibv.srq_context = attr->srq_context;
	srq->ibv.pd = attr->pd;
	sv_pd_of(attr->pd)->object.users++;
	if (type != IBV_SRQT_BASIC) {
		srq->cq = sv_cq_of(attr->cq);
		srq->cq->object.users++;
	}
	if (type == IBV_SRQT_XRC) {
		srq->xrcd = sv_xrcd_of(attr->xrcd);
		srq->xrcd->object.users++;
	}
	struct sv_binding *bindings[] = { sv_pd_binding(attr->pd), SV_CQ_BINDINGS(srq->cq), &srq->binding };

	sv_shard_bind(adapter, srq->xrcd ? adapter->shards[0] : NULL, bindings, SV_COUNT(bindings));
	index = sv_index_take(adapter, &adapter->srqs, &adapter->records->srqs_used, srq);
	srq->ibv.handle = srq->object.handle = adapter->slot << 16 | index;
	error = !index ? ENOMEM
		       : sv_rq_create(adapter, &srq->rq, attr->pd,
				      sv_queue_depth(adapter, attr->attr.max_wr, adapter->limits.max_srq_wr),
				      (uint32_t)sv_max(attr->attr.max_sge, 1), SV_RESOURCE_SRQ);
	if (!error && type == IBV_SRQT_TM)
		error = sv_tags_create(adapter, attr->tm_cap.max_num_tags, &srq->tags);
	if (error) {
		sv_srq_destroy(srq);
		return error;
	}
	*record_of(srq) = (struct sv_queue_record){
		.depth = srq->rq.depth,
		.number = srq->object.handle,
		.device = sv_context_of(context)->device->index,
		.type = (uint8_t)type,
	};
	srq->rq.gauge = &record_of(srq)->fill;
	attr->attr.max_wr = srq->rq.depth;
	attr->attr.max_sge = srq->rq.max_sge;
	*made = srq;
	return 0;
}

static int check_room(const struct sv_srq *srq, uint32_t max_wr)
{
	if (max_wr && max_wr >= sv_rq_fill(&srq->rq))
		return 0;
	return sv_refuse(sv_why(srq->adapter), SV_BAD_ARGUMENT, "max_wr is %u, and SRQ %u holds %u receives", max_wr,
			 srq->object.handle, sv_rq_fill(&srq->rq));
}

/* Receives may be posted and taken while the allocator runs. */
static int resize(struct sv_srq *srq, uint32_t depth)
{
	struct sv_rq rq = { .gauge = srq->rq.gauge }, unused;
	int error = sv_rq_create(srq->adapter, &rq, srq->ibv.pd, depth, srq->rq.max_sge, SV_RESOURCE_SRQ);

	if (error || (error = check_room(srq, depth))) {
		unused = rq;
	} else {
		unused = srq->rq;
		rq.taken = unused.taken;
		for (rq.posted = rq.taken; rq.posted != unused.posted; rq.posted++)
			memcpy(sv_rq_at(&rq, rq.posted), sv_rq_at(&unused, rq.posted), rq.stride);
		srq->rq = rq;
		record_of(srq)->depth = depth;
	}
	sv_buffer_destroy(&unused.buffer);
	return error;
}

int sv_srq_modify(struct sv_srq *srq, struct ibv_srq_attr *attr, int mask)
{
	struct sv_adapter *adapter = srq->adapter;
	uint32_t depth = srq->rq.depth, limit = mask & IBV_SRQ_LIMIT ? attr->srq_limit : srq->limit;
	int error;

	if ((error = sv_object_check_own(adapter, &srq->object, "SRQ")) ||
	    (error = sv_check_mask(adapter, SV_BAD_ARGUMENT, "srq_attr_mask", (unsigned)mask,
				   IBV_SRQ_MAX_WR | IBV_SRQ_LIMIT)))
		return error;
	if ((mask & IBV_SRQ_MAX_WR) && !adapter->limits.resize_srq)
		return sv_refuse(sv_why(adapter), SV_BAD_ARGUMENT,
				 "srq_attr_mask has IBV_SRQ_MAX_WR, and the device lacks IBV_DEVICE_SRQ_RESIZE");
	if (mask & IBV_SRQ_MAX_WR) {
		if ((error = sv_check_limit(adapter, "max_wr", attr->max_wr, "max_srq_wr",
					    adapter->limits.max_srq_wr)) ||
		    (error = check_room(srq, attr->max_wr)))
			return error;
		depth = sv_queue_depth(adapter, attr->max_wr, adapter->limits.max_srq_wr);
	}
	if ((error = sv_check_limit(adapter, "srq_limit", limit, "the SRQ's max_wr", depth)) ||
	    (depth != srq->rq.depth && (error = resize(srq, depth))))
		return error;
	if (mask & IBV_SRQ_MAX_WR)
		attr->max_wr = depth;
	srq->limit = limit;
	return 0;
}

void sv_srq_destroy(struct sv_srq *srq)
{
	if (sv_index_of(srq->object.handle) && !sv_object_is_inherited(srq->adapter, &srq->object)) {
		record_of(srq)->depth = 0;
		sv_table_remove(&srq->adapter->srqs, sv_index_of(srq->object.handle));
	}
	sv_binding_release(&srq->binding);
	sv_tags_destroy(srq->tags);
	sv_buffer_destroy(&srq->rq.buffer);
	if (srq->cq)
		srq->cq->object.users--;
	if (srq->xrcd)
		srq->xrcd->object.users--;
	sv_pd_of(srq->ibv.pd)->object.users--;
	sv_object_destroy(srq->ibv.context, SV_KIND_SRQ, &srq->object, srq);
}

struct sv_srq *sv_srq_find(struct sv_adapter *adapter, uint32_t number)
{
	struct sv_srq *srq = sv_table_get(&adapter->srqs, sv_index_of(number));

	return srq && srq->object.handle == number ? srq : NULL;
}
