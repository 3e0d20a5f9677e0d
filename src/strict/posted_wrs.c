/* The buffers of posted work, from their posting until the program has them back. */
#include "strict/posted_wrs.h"

#include "base/names.h"
#include "diag/posted_buffer.h"
#include "strict/pinned.h"

#include <inttypes.h>
#include <stdlib.h>

enum {
	RECENT_BITS = 16 /* memory, against two receives for one buffer that go unnoticed */
};

enum work {
	SEND,
	RECEIVE,
	TAGGED
};

/* One SGE of one request. */
struct sv_posted_sge {
	SLIST_ENTRY(sv_posted_sge) link;
	LIST_ENTRY(sv_posted_sge) region_link;
	struct sv_posted_wrs *queue;
	uint32_t count;   /* the request's place in its queue, or a tag's handle */
	uint32_t ordinal; /* a send's place among the program's */
	uint8_t work;     /* enum work */
	bool signaled, in_region;
	struct sv_posted_buffer buffer;
};

/* Oldest first. It may be moved. */
struct entries {
	struct sv_posted_sge *first, *last;
};

struct sv_posted_wrs {
	const struct sv_qp *qp; /* or else `srq` */
	const struct sv_srq *srq;
	struct entries sends, receives;
	struct entries *tags; /* by the index in their handle */
	uint32_t tag_room;
	bool warned_of_twins;
};

/* The last receive that was posted for each hash of an address. */
static struct sv_posted_sge *recent[1 << RECENT_BITS];

static struct sv_posted_sge **recent_for(uintptr_t address)
{
	return &recent[sv_mix(address) >> (64 - RECENT_BITS)];
}

static struct sv_posted_wrs *find(const struct sv_object *queue)
{
	return queue->diagnostics ? queue->diagnostics->posted_wrs : NULL;
}

static struct sv_posted_wrs *posted_of(struct sv_object *object, const struct sv_qp *qp, const struct sv_srq *srq)
{
	struct sv_posted_wrs *queue = find(object);

	if (!queue && sv_diagnostics_of(object) && (queue = calloc(1, sizeof(*queue)))) {
		queue->qp = qp;
		queue->srq = srq;
		object->diagnostics->posted_wrs = queue;
	}
	return queue;
}

static struct sv_qp_name name_of(const struct sv_posted_wrs *queue)
{
	return sv_queue_name(queue->qp, queue->srq);
}

static const struct sv_rq *rq_of(const struct sv_posted_wrs *queue)
{
	return queue->qp ? &queue->qp->rq : &queue->srq->rq;
}

static bool precedes(uint32_t count, uint32_t other)
{
	return (int32_t)(count - other) < 0;
}

/* An unsignaled send has no completion to wait for, so it counts only until the device has done it. */
static bool is_outstanding(const struct sv_posted_sge *entry)
{
	const struct sv_qp *qp = entry->queue->qp;

	if (entry->work == TAGGED)
		return sv_tags_is_listed(entry->queue->srq->tags, entry->count);
	if (qp && qp->state == IBV_QPS_ERR)
		return false;
	if (entry->work == RECEIVE)
		return !precedes(entry->count, rq_of(entry->queue)->taken);
	return entry->signaled || !precedes(entry->count, qp->sq.done);
}

static void check_twin(struct sv_posted_sge *entry)
{
	struct sv_posted_sge **cell = recent_for(entry->buffer.address), *twin = *cell;
	const struct sv_posted_buffer *buffer = &entry->buffer;

	*cell = entry;
	if (!twin || twin->buffer.address != buffer->address || entry->queue->warned_of_twins || !twin->in_region ||
	    !is_outstanding(twin) || (twin->queue == entry->queue && twin->count == entry->count))
		return;
	entry->queue->warned_of_twins = true;
	sv_finding_report(SV_WARNING_POSTED_TWICE, buffer->call,
			  &(struct sv_earlier_call){ "the earlier post", &twin->buffer.posted },
			  "%s: the buffer of %s wr_id %" PRIu64 " is already posted, as wr_id %" PRIu64
			  "\nit is %u bytes at %#" PRIx64 "; one message can overwrite the other before it is polled",
			  name_of(entry->queue).text, buffer->what, buffer->wr_id, twin->buffer.wr_id,
			  buffer->sge.length, (uint64_t)buffer->sge.addr);
}

static void add(struct entries *entries, const struct sv_posted_sge *request, const struct ibv_sge *sges,
		unsigned count)
{
	const struct sv_posted_wrs *queue = request->queue;
	const struct sv_adapter *adapter = queue->qp ? queue->qp->adapter : queue->srq->adapter;

	for (const struct ibv_sge *sge = sges; sge < sges + count; sge++) {
		struct sv_located memory = sv_key_locate(adapter, sge->lkey, false, sge->addr, sge->length);
		struct sv_posted_sge *entry =
			memory.mr && sv_diagnostics_of(&memory.mr->object) ? malloc(sizeof(*entry)) : NULL;

		if (!entry)
			continue;
		*entry = *request;
		sv_posted_buffer_start(&entry->buffer, sge, memory.address);
		*(entries->first ? &SLIST_NEXT(entries->last, link) : &entries->first) = entry;
		entries->last = entry;
		entry->in_region = true;
		LIST_INSERT_HEAD(&memory.mr->object.diagnostics->mr.posted, entry, region_link);
		if (entry->work == SEND)
			continue;
		check_twin(entry);
		sv_pinned_check_use(memory, sge->length,
				    &(struct sv_region_user){ queue->qp, queue->srq, entry->buffer.what,
							      entry->buffer.call, entry->buffer.wr_id, sge->lkey,
							      false });
	}
}

static void leave_region(struct sv_posted_sge *entry)
{
	if (entry->in_region)
		LIST_REMOVE(entry, region_link);
	entry->in_region = entry->buffer.watched = false;
}

static void drop_first(struct entries *entries)
{
	struct sv_posted_sge *entry = entries->first;

	entries->first = SLIST_NEXT(entry, link);
	leave_region(entry);
	if (*recent_for(entry->buffer.address) == entry)
		*recent_for(entry->buffer.address) = NULL;
	free(entry);
}

static void drop_all(struct entries *entries)
{
	while (entries->first)
		drop_first(entries);
}

static void drop_taken_receives(struct sv_posted_wrs *queue)
{
	while (queue->receives.first && precedes(queue->receives.first->count, rq_of(queue)->taken))
		drop_first(&queue->receives);
}

void sv_posted_wrs_add_sends(struct sv_qp *qp, uint32_t first, const char *call)
{
	struct sv_posted_sge request = { .queue = posted_of(&qp->object, qp, NULL), .work = SEND, .buffer.call = call };

	sv_backtrace_take(&request.buffer.posted);
	for (request.count = first; request.queue && request.count != qp->sq.posted; request.count++) {
		const struct sv_wqe *wqe = sv_sq_at(&qp->sq, request.count);

		request.buffer.wr_id = wqe->wr_id;
		request.ordinal = wqe->ordinal;
		request.buffer.what = sv_wr_opcode_name(wqe->opcode);
		request.signaled = wqe->flags & IBV_SEND_SIGNALED;
		request.buffer.watched = !(wqe->flags & SV_WQE_RD_ATOMIC);
		if (!(wqe->flags & SV_WQE_DEVICE))
			add(&request.queue->sends, &request, wqe->sge, wqe->sge_count);
	}
}

static void add_receives(struct sv_posted_wrs *queue, uint32_t first, const char *call)
{
	struct sv_posted_sge request = { .queue = queue,
					 .work = RECEIVE,
					 .buffer = { .what = "receive", .call = call, .watched = true } };

	if (!queue || (queue->qp && queue->qp->state == IBV_QPS_ERR))
		return;
	sv_backtrace_take(&request.buffer.posted);
	for (request.count = first; request.count != rq_of(queue)->posted; request.count++) {
		const struct sv_rqe *rqe = sv_rq_at(rq_of(queue), request.count);

		request.buffer.wr_id = rqe->wr_id;
		add(&queue->receives, &request, rqe->sge, rqe->sge_count);
	}
	drop_taken_receives(queue);
}

void sv_posted_wrs_add_receives(struct sv_qp *qp, uint32_t first)
{
	add_receives(posted_of(&qp->object, qp, NULL), first, "ibv_post_recv");
}

void sv_posted_wrs_add_shared_receives(struct sv_srq *srq, uint32_t first)
{
	add_receives(posted_of(&srq->object, NULL, srq), first, "ibv_post_srq_recv");
}

/* Returns whether it made a report. */
static bool verify(struct sv_posted_sge *entry)
{
	return sv_posted_buffer_verify(&entry->buffer, name_of(entry->queue).text,
				       entry->work == SEND ? SV_FINDING_SEND_CHANGED : SV_FINDING_RECEIVE_CHANGED);
}

/* Checks the entries of one request or, with `all`, every outstanding one. It stops at the first report. */
static bool verify_receives(const struct entries *entries, uint32_t count, bool all)
{
	for (struct sv_posted_sge *entry = entries->first; entry && (all || entry->count == count);
	     entry = SLIST_NEXT(entry, link))
		if ((!all || is_outstanding(entry)) && verify(entry))
			return true;
	return false;
}

/* NULL if there is no room for it. */
static struct entries *tag_entries(struct sv_posted_wrs *queue, uint32_t handle, bool grow)
{
	uint32_t index = sv_tags_index(queue->srq->tags, handle), room = sv_power_of_two_at_least(index + 1);
	struct entries *tags = grow && room > queue->tag_room ? realloc(queue->tags, room * sizeof(*tags)) : NULL;

	if (tags) {
		memset(tags + queue->tag_room, 0, (room - queue->tag_room) * sizeof(*tags));
		queue->tags = tags;
		queue->tag_room = room;
	}
	return index < queue->tag_room ? &queue->tags[index] : NULL;
}

static void end_tag(struct sv_srq *srq, uint32_t handle, bool matched)
{
	struct entries *entries = find(&srq->object) ? tag_entries(find(&srq->object), handle, false) : NULL;

	if (!entries || !entries->first || entries->first->count != handle)
		return;
	if (matched)
		verify_receives(entries, handle, false);
	drop_all(entries);
}

void sv_posted_wrs_match(struct sv_srq *srq, uint32_t handle)
{
	end_tag(srq, handle, true);
}

void sv_posted_wrs_change_tags(struct sv_srq *srq, const struct ibv_ops_wr *wr, const struct ibv_ops_wr *end)
{
	struct sv_posted_sge request = {
		.queue = posted_of(&srq->object, NULL, srq),
		.work = TAGGED,
		.buffer = { .what = "tagged receive", .call = "ibv_post_srq_ops", .watched = true },
	};

	sv_backtrace_take(&request.buffer.posted);
	for (; request.queue && wr != end; wr = wr->next) {
		struct entries *entries;

		/* Software may first copy an unexpected message into the buffer, since the entry is held. */
		if (wr->opcode == IBV_WR_TAG_DEL)
			end_tag(srq, wr->tm.handle, false);
		if (wr->opcode != IBV_WR_TAG_ADD || !(entries = tag_entries(request.queue, wr->tm.handle, true)))
			continue;
		drop_all(entries);
		request.count = wr->tm.handle;
		request.buffer.wr_id = wr->tm.add.recv_wr_id;
		add(entries, &request, wr->tm.add.sg_list, (unsigned)wr->tm.add.num_sge);
	}
}

void sv_posted_wrs_polled(struct sv_qp *qp, enum ibv_wc_status status)
{
	uint32_t freed = atomic_load_explicit(&qp->sq.program_freed, memory_order_relaxed);
	struct sv_posted_wrs *queue = find(&qp->object);

	while (queue && queue->sends.first && !precedes(freed, queue->sends.first->ordinal)) {
		/* After an error, programs rightly give up on all that they posted. */
		if (status != IBV_WC_WR_FLUSH_ERR)
			verify(queue->sends.first);
		drop_first(&queue->sends);
	}
}

void sv_posted_wrs_take_receive(const struct sv_object *object)
{
	struct sv_posted_wrs *queue = find(object);

	if (!queue)
		return;
	drop_taken_receives(queue);
	verify_receives(&queue->receives, rq_of(queue)->taken, false);
}

void sv_posted_wrs_close(struct sv_object *object)
{
	struct sv_posted_wrs *queue = find(object);

	if (!queue)
		return;

	bool done = sv_object_is_inherited(queue->qp ? queue->qp->adapter : queue->srq->adapter, object) ||
		    verify_receives(&queue->receives, 0, true);

	for (uint32_t i = 0; i < queue->tag_room; i++) {
		done = done || verify_receives(&queue->tags[i], 0, true);
		drop_all(&queue->tags[i]);
	}
	drop_all(&queue->sends);
	drop_all(&queue->receives);
	free(queue->tags);
	free(queue);
	object->diagnostics->posted_wrs = NULL;
}

void sv_posted_wrs_check_region(const struct sv_mr *mr, const char *call)
{
	const struct sv_posted_sge *oldest = NULL;
	struct sv_posted_sge *entry;

	while (mr->object.diagnostics && (entry = LIST_FIRST(&mr->object.diagnostics->mr.posted))) {
		leave_region(entry);
		if (is_outstanding(entry))
			oldest = entry;
	}
	if (oldest && call)
		sv_posted_buffer_report_region(&oldest->buffer, name_of(oldest->queue).text, &mr->ibv, call);
}
