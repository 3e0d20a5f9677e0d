/*
 * Under --strict the front's lock guards every queue, and the record of the device's writes. A real device does not
 * say what it wrote, so a buffer that it may have written is never blamed on the program.
 */
#include "hardware/strict.h"

#include "diag/device_writes.h"
#include "diag/late_use.h"
#include "diag/warnings.h"

#include <stdlib.h>

bool sv_front_is_destroyed(struct sv_subject subject)
{
	const struct sv_front_object *object = sv_front.settings.strict ? sv_front_find_any(subject) : NULL;

	if (!object || !object->tombstone)
		return false;
	if (!object->vendor_may_reuse)
		return true;
	/* A vendor's call may have made a live object here. Such an object begins with a pointer to an open context. */
	struct ibv_context *context = NULL;

	return subject.kind != SV_SUBJECT_CONTEXT &&
	       (!sv_copy(&context, subject.ibv, sizeof(struct ibv_context *)) || !sv_front_context_of(context));
}

int sv_front_check_use(const char *verb, struct sv_subject subject)
{
	const struct sv_front_object *object = sv_front.settings.strict ? sv_front_find_any(subject) : NULL;

	if (sv_front_is_destroyed(subject))
		return sv_late_use_report(verb, object->name.text, object->tombstone);
	if (object && !object->tombstone && object->kind < SV_KINDS && object->epoch != sv_front.epoch)
		return sv_late_use_report(verb, object->name.text, NULL);
	return 0;
}

void sv_front_check_cq_size(const char *verb, struct ibv_cq *cq)
{
	struct sv_front_cq *record = sv_front.settings.strict ? sv_front_find(SV_SUBJECT(cq)) : NULL;
	const struct sv_front_object *object;
	uint64_t requests = 0;

	if (!record || record->ignores_overrun)
		return;
	sv_front_lock();
	SV_EACH_OBJECT(object, SV_KIND_QP)
	{
		const struct sv_front_qp *qp = (const struct sv_front_qp *)object;

		requests += (qp->send_cq == cq ? qp->sends.depth : 0) + (qp->recv_cq == cq ? qp->receives.depth : 0);
	}
	if (!record->size_warned && requests > (uint64_t)cq->cqe) {
		record->size_warned = true;
		sv_warn_small_cq(verb, cq, requests);
	}
	sv_front_unlock();
}

void sv_front_check_posted(const struct sv_front_queue *queue, struct sv_request *request, const char *verb)
{
	struct sv_posted_buffer buffer = { .wr_id = request->wr_id, .what = sv_request_name(request), .call = verb };

	if (!request->kept_sges || !sv_request_uses_keys(request) ||
	    !(request->buffers = malloc(request->kept_sges * sizeof(buffer))))
		return;
	sv_backtrace_take(&buffer.posted);
	for (uint32_t i = 0; i < request->kept_sges; i++) {
		const struct ibv_sge *sge = &request->sge[i];
		const struct sv_key_record *record = sv_front_find_key(queue->owner->context, sge->lkey, false);
		struct sv_key_use use = { .key = sge->lkey, .pd = queue->pd, .iova = sge->addr, .length = sge->length };
		bool readable = record && record->address && sv_key_check(record, &use, false) == SV_KEY_OK;

		request->buffers[i] = buffer;
		request->buffers[i].watched = readable && !sv_request_writes_locally(request);
		sv_posted_buffer_start(&request->buffers[i], sge, readable ? sv_key_address(record, sge->addr) : 0);
	}
}

static bool overlaps(const struct sv_posted_buffer *buffer, uint64_t address, uint64_t length)
{
	return address < buffer->address + buffer->sge.length &&
	       (buffer->address < address || buffer->address - address < length);
}

static bool writes_into(const struct sv_front_queue *queue, const struct sv_posted_buffer *buffer)
{
	const struct sv_request *request;

	TAILQ_FOREACH (request, &queue->posted, link)
		for (uint32_t i = 0; request->buffers && sv_request_writes_locally(request) && i < request->kept_sges;
		     i++)
			if (overlaps(buffer, request->buffers[i].address, request->sge[i].length))
				return true;
	return false;
}

static bool device_may_have_written(const struct sv_posted_buffer *buffer)
{
	const unsigned open_to_peers = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC | IBV_ACCESS_MW_BIND;
	const struct sv_front_object *object;

	SV_EACH_OBJECT(object, SV_KIND_MR)
	{
		const struct sv_key_record *key = &((const struct sv_front_mr *)object)->key;

		if ((key->access & open_to_peers) && overlaps(buffer, key->address, key->length))
			return true;
	}
	SV_EACH_OBJECT(object, SV_KIND_QP)
	if (writes_into(&((const struct sv_front_qp *)object)->sends, buffer) ||
	    writes_into(&((const struct sv_front_qp *)object)->receives, buffer))
		return true;
	SV_EACH_OBJECT(object, SV_KIND_SRQ)
	if (!((const struct sv_front_srq *)object)->basic ||
	    writes_into(&((const struct sv_front_srq *)object)->receives, buffer))
		return true;
	return false;
}

void sv_front_check_ended(const struct sv_front_queue *queue, struct sv_request *request, bool succeeded)
{
	for (uint32_t i = 0; request->buffers && i < request->kept_sges; i++) {
		struct sv_posted_buffer *buffer = &request->buffers[i];

		if (sv_request_writes_locally(request) && buffer->address)
			sv_device_writes_note(buffer->address, buffer->sge.length);
		else if (succeeded && !queue->incomplete && sv_posted_buffer_differs(buffer) &&
			 !device_may_have_written(buffer))
			sv_posted_buffer_verify(buffer, queue->owner->name.text, SV_FINDING_SEND_CHANGED);
	}
}

/* Stops watching the buffers in a region, and returns the first whose completion is still to come. */
static const struct sv_posted_buffer *release(struct sv_front_queue *queue, const struct ibv_mr *mr)
{
	const struct sv_posted_buffer *user = NULL;
	struct sv_request *request;

	if (queue->owner->context != mr->context)
		return NULL;
	TAILQ_FOREACH (request, &queue->posted, link) {
		for (uint32_t i = 0; request->buffers && i < request->kept_sges; i++) {
			if (request->sge[i].lkey != mr->lkey)
				continue;
			request->buffers[i].watched = false;
			if (!user && (request->flags & IBV_SEND_SIGNALED) && request->sge[i].length &&
			    !queue->incomplete)
				user = &request->buffers[i];
		}
	}
	return user;
}

/* A QP in the error state has given up its requests, and only the device knows that it is there. */
static bool is_working(const struct sv_front_qp *qp)
{
	struct ibv_qp *ibv = qp->object.ibv;
	struct ibv_qp_init_attr init;
	struct ibv_qp_attr attr;

	return !qp->being_destroyed && !qp->first_error && ibv_query_qp(ibv, &attr, IBV_QP_STATE, &init) == 0 &&
	       attr.qp_state >= IBV_QPS_INIT && attr.qp_state <= IBV_QPS_RTS;
}

void sv_front_check_region(const char *verb, struct ibv_mr *mr)
{
	const struct sv_posted_buffer *user = NULL;
	const struct sv_front_object *queue = NULL;
	struct sv_front_object *object;

	if (!sv_front.settings.strict)
		return;
	sv_front_lock();
	SV_EACH_OBJECT(object, SV_KIND_QP)
	{
		struct sv_front_qp *qp = (struct sv_front_qp *)object;
		const struct sv_posted_buffer *send = release(&qp->sends, mr), *receive = release(&qp->receives, mr);

		if (!user && (send || receive) && is_working(qp)) {
			user = send ? send : receive;
			queue = object;
		}
	}
	SV_EACH_OBJECT(object, SV_KIND_SRQ)
	if (!user && (user = release(&((struct sv_front_srq *)object)->receives, mr)))
		queue = object;
	if (user)
		sv_posted_buffer_report_region(user, queue->name.text, mr, verb);
	sv_front_unlock();
}

static __attribute__((destructor)) void check_left_over(void)
{
	unsigned counts[SV_KINDS];

	/* A program may exit from a signal handler, with the lock held. */
	if (!sv_front.settings.strict || sv_front_log_moment() != SV_LOG_NOW)
		return;
	for (unsigned kind = 0; kind < SV_KINDS; kind++)
		counts[kind] = sv_front_count(NULL, kind);
	sv_warn_left_over(counts);
}
