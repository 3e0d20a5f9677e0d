/* Completion queues: their size, overrun, events and moderation. */
#include "queue/stalls.h"

#include <inttypes.h>
#include <stdlib.h>

#define TIMESTAMPS (IBV_WC_EX_WITH_COMPLETION_TIMESTAMP | IBV_WC_EX_WITH_COMPLETION_TIMESTAMP_WALLCLOCK)
#define KNOWN_WC_FLAGS                                                                                                 \
	(IBV_WC_STANDARD_FLAGS | TIMESTAMPS | IBV_WC_EX_WITH_CVLAN | IBV_WC_EX_WITH_FLOW_TAG | IBV_WC_EX_WITH_TM_INFO)

enum {
	MOST_FEEDERS_NAMED = 4
};

static int check_depth(struct sv_adapter *adapter, int64_t depth)
{
	if (depth < 1)
		return sv_refuse(sv_why(adapter), SV_BAD_ARGUMENT, "cqe is %" PRId64 "; it is from 1 to max_cqe, %u",
				 depth, adapter->limits.max_cqe);
	return sv_check_limit(adapter, "cqe", (uint64_t)depth, "max_cqe", adapter->limits.max_cqe);
}

int sv_cq_check_attr(struct ibv_context *context, const struct ibv_cq_init_attr_ex *attr, uint32_t flags)
{
	struct sv_adapter *adapter = sv_adapter_of(context);
	uint64_t known = KNOWN_WC_FLAGS & adapter->limits.cq_wc_flags;
	int error;

	if (!adapter->limits.timestamps)
		known &= ~(uint64_t)TIMESTAMPS;
	if (!adapter->limits.max_num_tags)
		known &= ~(uint64_t)IBV_WC_EX_WITH_TM_INFO;
	if ((error = sv_check_mask(adapter, SV_UNSUPPORTED, "comp_mask", attr->comp_mask,
				   IBV_CQ_INIT_ATTR_MASK_FLAGS | IBV_CQ_INIT_ATTR_MASK_PD)) ||
	    (error = sv_check_mask(
		     adapter, SV_UNSUPPORTED, "flags", flags,
		     IBV_CREATE_CQ_ATTR_SINGLE_THREADED |
			     (adapter->limits.cq_ignore_overrun ? IBV_CREATE_CQ_ATTR_IGNORE_OVERRUN : 0))) ||
	    (error = sv_check_mask(adapter, SV_UNSUPPORTED, "wc_flags", attr->wc_flags, known)) ||
	    (error = check_depth(adapter, (int32_t)attr->cqe)) ||
	    (error = sv_check_limit(adapter, "comp_vector", attr->comp_vector, "num_comp_vectors - 1",
				    (uint64_t)context->num_comp_vectors - 1)))
		return error;
	if (adapter->limits.timestamps_exclude_lid && (attr->wc_flags & TIMESTAMPS) &&
	    (attr->wc_flags & (IBV_WC_EX_WITH_SLID | IBV_WC_EX_WITH_SL)))
		return sv_refuse(
			sv_why(adapter), SV_UNSUPPORTED,
			"this adapter has no timestamps together with IBV_WC_EX_WITH_SLID or IBV_WC_EX_WITH_SL");
	if (attr->channel && attr->channel->context != context)
		return sv_refuse(sv_why(adapter), SV_BAD_ARGUMENT, "channel is of another context");
	if ((attr->comp_mask & IBV_CQ_INIT_ATTR_MASK_PD) &&
	    (!attr->parent_domain || !sv_pd_of(attr->parent_domain)->parent.pd))
		return sv_refuse(sv_why(adapter), SV_BAD_ARGUMENT, "parent_domain is not a parent domain");
	return 0;
}

static int check_room(struct sv_cq *cq, uint32_t depth)
{
	if (depth >= sv_cq_fill(cq))
		return 0;
	return sv_refuse(sv_why(cq->adapter), SV_BAD_ARGUMENT, "cqe is %u, but CQ %u holds %u unpolled completions",
			 depth, cq->object.handle, sv_cq_fill(cq));
}

static struct sv_timers *timers_of(const struct sv_cq *cq)
{
	return &sv_binding_shard(&cq->binding)->timers;
}

/* Gives the CQ new entries, and moves those that are waiting. More may come while the allocator runs. */
static int set_depth(struct sv_cq *cq, uint32_t asked)
{
	struct sv_adapter *adapter = cq->adapter;
	uint32_t depth = adapter->exact_depths
				 ? asked
				 : (uint32_t)sv_min(sv_power_of_two_at_least(asked + 1) - 1, adapter->limits.max_cqe);
	uint32_t mask = sv_power_of_two_at_least(depth) - 1;
	bool with_extras =
		cq->wc_flags & (TIMESTAMPS | IBV_WC_EX_WITH_TM_INFO | IBV_WC_EX_WITH_CVLAN | IBV_WC_EX_WITH_FLOW_TAG);
	size_t each = sizeof(struct sv_cqe) + (with_extras ? sizeof(struct sv_cqe_extra) : 0);
	struct sv_cqe_extra *extras;
	struct sv_cqe *entries;
	struct sv_buffer buffer, old = cq->buffer;
	int error = sv_buffer_create(adapter, &buffer, cq->parent_domain, (mask + (size_t)1) * each, SV_RESOURCE_CQ);

	if (error || (error = check_room(cq, asked))) {
		sv_buffer_destroy(&buffer);
		return error;
	}
	entries = buffer.memory;
	extras = with_extras ? (struct sv_cqe_extra *)(entries + mask + 1) : NULL;
	for (uint32_t at = sv_cq_oldest(cq); sv_cq_has(cq, at); at++) {
		entries[at & mask] = cq->entries[at & cq->mask];
		if (extras)
			extras[at & mask] = cq->extras[at & cq->mask];
	}
	cq->buffer = buffer;
	cq->entries = entries;
	cq->extras = extras;
	cq->mask = mask;
	cq->current = &entries[cq->cursor & mask];
	cq->depth = cq->record->depth = depth;
	cq->ibv.cqe = (int)depth;
	sv_buffer_destroy(&old);
	return 0;
}

static void raise_event(struct sv_cq *cq)
{
	cq->armed = SV_UNARMED;
	cq->withheld = 0;
	sv_timer_cancel(timers_of(cq), &cq->moderation_timer);
	cq->adapter->ops->completion_event(cq);
}

static void moderation_expired(struct sv_timer *timer, sv_unused sv_time now)
{
	raise_event(sv_container_of(timer, struct sv_cq, moderation_timer));
}

int sv_cq_create(struct ibv_context *context, const struct ibv_cq_init_attr_ex *attr, bool extended,
		 struct sv_cq **made)
{
	struct sv_adapter *adapter = sv_adapter_of(context);
	uint32_t flags = attr->comp_mask & IBV_CQ_INIT_ATTR_MASK_FLAGS ? attr->flags : 0;
	int error = sv_cq_check_attr(context, attr, flags);
	struct sv_cq *cq = error ? NULL : SV_OBJECT_CREATE(context, SV_KIND_CQ, struct sv_cq, &error);

	if (!cq)
		return error;
	cq->adapter = adapter;
	sv_binding_init(&cq->binding, adapter);
	cq->ibv.context = context;
	cq->ibv.channel = attr->channel;
	cq->ibv.cq_context = attr->cq_context;
	cq->extended = extended;
	cq->wc_flags = attr->wc_flags;
	cq->single_threaded = flags & IBV_CREATE_CQ_ATTR_SINGLE_THREADED;
	cq->ignore_overrun = flags & IBV_CREATE_CQ_ATTR_IGNORE_OVERRUN;
	cq->moderation_timer.fire = moderation_expired;
	if (attr->comp_mask & IBV_CQ_INIT_ATTR_MASK_PD) {
		cq->parent_domain = attr->parent_domain;
		cq->single_threaded |= sv_pd_binding(cq->parent_domain) != NULL;
		sv_pd_of(cq->parent_domain)->object.users++;
	}
	cq->ibv.handle = cq->object.handle = sv_index_take(adapter, &adapter->cqs, &adapter->records->cqs_used, cq);
	cq->record = &adapter->records->cqs[cq->object.handle];
	*cq->record = (struct sv_queue_record){ .number = cq->object.handle,
						.device = sv_context_of(context)->device->index };
	error = cq->object.handle ? set_depth(cq, attr->cqe) : ENOMEM;
	if (error)
		sv_cq_destroy(cq);
	else
		*made = cq;
	return error;
}

void sv_cq_destroy(struct sv_cq *cq)
{
	if (cq->object.handle && !sv_object_is_inherited(cq->adapter, &cq->object)) {
		cq->record->depth = 0;
		sv_table_remove(&cq->adapter->cqs, cq->object.handle);
	}
	sv_timer_cancel(timers_of(cq), &cq->moderation_timer);
	sv_stall_forget_cq(cq);
	sv_binding_release(&cq->binding);
	sv_buffer_destroy(&cq->buffer);
	if (cq->parent_domain)
		sv_pd_of(cq->parent_domain)->object.users--;
	sv_object_destroy(cq->ibv.context, SV_KIND_CQ, &cq->object, cq);
}

int sv_cq_resize(struct sv_cq *cq, int depth)
{
	int error = check_depth(cq->adapter, depth);

	return error ? error : set_depth(cq, (uint32_t)depth);
}

int sv_cq_moderate(struct sv_cq *cq, const struct ibv_modify_cq_attr *attr)
{
	int error = sv_check_mask(cq->adapter, SV_BAD_ARGUMENT, "attr_mask", attr->attr_mask, IBV_CQ_ATTR_MODERATE);

	if (!error && attr->attr_mask)
		cq->moderation = attr->moderate;
	return error;
}

void sv_cq_purge(struct sv_cq *cq, uint32_t qp_num)
{
	uint32_t first = cq->in_batch ? cq->cursor + 1 : sv_cq_oldest(cq);
	uint32_t to = first;

	/* The producer is locked out too, so the entries that stay can close up towards the oldest. */
	for (uint32_t from = first; sv_cq_has(cq, from); from++) {
		const struct sv_cqe *cqe = &cq->entries[from & cq->mask];

		if (cqe->wc.qp_num == qp_num && !cqe->shared)
			continue;
		cq->entries[to & cq->mask] = *cqe;
		if (cq->extras)
			cq->extras[to & cq->mask] = cq->extras[from & cq->mask];
		to++;
	}
	atomic_store_explicit(&cq->produced, to, memory_order_release);
	sv_gauge_set(&cq->record->fill.in, to);
}

static bool srq_feeds(const struct sv_srq *srq, const struct sv_cq *cq)
{
	struct sv_object *object;

	if (srq->cq)
		return srq->cq == cq;
	LIST_FOREACH (object, &sv_context_of(cq->ibv.context)->objects[SV_KIND_QP], link) {
		const struct sv_qp *qp = sv_container_of(object, struct sv_qp, object);

		if (qp->srq == srq && qp->recv_cq == cq)
			return true;
	}
	return false;
}

uint64_t sv_cq_count_feeders(const struct sv_cq *cq, struct sv_why *why)
{
	struct sv_context *context = sv_context_of(cq->ibv.context);
	struct sv_object *object;
	unsigned named = 0;
	uint64_t total = 0;

	LIST_FOREACH (object, &context->objects[SV_KIND_SRQ], link) {
		const struct sv_srq *srq = sv_container_of(object, struct sv_srq, object);

		if (!srq_feeds(srq, cq))
			continue;
		total += srq->rq.depth;
		if (why && named++ < MOST_FEEDERS_NAMED)
			sv_why_add(why, " SRQ %u (max_wr %u),", srq->ibv.handle, srq->rq.depth);
	}
	LIST_FOREACH (object, &context->objects[SV_KIND_QP], link) {
		const struct sv_qp *qp = sv_container_of(object, struct sv_qp, object);
		uint32_t sends = qp->send_cq == cq ? qp->attr.cap.max_send_wr : 0;
		uint32_t receives = qp->recv_cq == cq ? qp->rq.depth : 0;

		total += (uint64_t)sends + receives;
		if (why && (sends || receives) && named++ < MOST_FEEDERS_NAMED)
			sv_why_add(why, " QP %u (max_send_wr %u, max_recv_wr %u),", qp->ibv.qp_num, sends, receives);
	}
	return total;
}

void sv_cq_overrun(struct sv_cq *cq)
{
	struct ibv_async_event event = { .element.cq = &cq->ibv, .event_type = IBV_EVENT_CQ_ERR };
	struct sv_why earlier;

	if (cq->ignore_overrun || cq->overrun)
		return;
	cq->overrun = true;
	earlier = *sv_why(cq->adapter); /* the completion that did not fit may be a failure's */
	sv_refuse(sv_why(cq->adapter), SV_CQ_OVERRUN, "all its %u entries are unpolled; it is fed by", cq->depth);
	sv_why_add(sv_why(cq->adapter), " %" PRIu64 " requests in all", sv_cq_count_feeders(cq, sv_why(cq->adapter)));
	sv_explain(cq->adapter, "CQ %u (cqe %u) overran: IBV_EVENT_CQ_ERR", cq->object.handle, cq->depth);
	*sv_why(cq->adapter) = earlier;
	cq->adapter->ops->async_event(sv_context_of(cq->ibv.context), &event);
}

void sv_cq_fill_extra(struct sv_cq *cq, uint32_t at, const struct ibv_wc_tm_info *tag)
{
	struct sv_cqe_extra *extra = &cq->extras[at & cq->mask];

	extra->tag = tag ? tag->tag : 0;
	extra->app_ctx = tag ? tag->priv : 0;
	if (cq->wc_flags & IBV_WC_EX_WITH_COMPLETION_TIMESTAMP)
		extra->timestamp = cq->adapter->ops->now(cq->adapter);
	if (cq->wc_flags & IBV_WC_EX_WITH_COMPLETION_TIMESTAMP_WALLCLOCK)
		extra->wall_clock_ns = cq->adapter->ops->wall_clock_ns(cq->adapter);
}

void sv_cq_notify(struct sv_cq *cq, bool solicited)
{
	struct sv_adapter *adapter = cq->adapter;

	if (cq->armed == SV_ARMED_SOLICITED && !solicited)
		return;
	/* A count without a period could hold an event back for ever, so either being 0 turns moderation off. */
	if (!cq->moderation.cq_period || ++cq->withheld >= cq->moderation.cq_count)
		raise_event(cq);
	else if (!cq->moderation_timer.armed)
		sv_timer_arm(timers_of(cq), &cq->moderation_timer,
			     adapter->ops->now(adapter) + cq->moderation.cq_period * SV_US);
}
