/* The buffers of posted work, from their posting until the program has them back. */
#include "diag/posted_wrs.h"

#include "base/names.h"
#include "diag/device_writes.h"
#include "diag/posted_buffer.h"

#include <stdio.h>
#include <stdlib.h>

/* One SGE of one request. */
struct entry {
	STAILQ_ENTRY(entry) link;
	uint32_t count;   /* the request's place in its queue */
	uint32_t ordinal; /* a send's place among the program's */
	bool signaled;
	struct sv_posted_buffer buffer;
};

STAILQ_HEAD(entries, entry);

struct sv_posted_wrs {
	LIST_ENTRY(sv_posted_wrs) link;
	const struct sv_qp *qp; /* or else `srq` */
	const struct sv_srq *srq;
	struct entries sends, receives;
};

static LIST_HEAD(, sv_posted_wrs) all_posted;

static struct sv_posted_wrs *posted_of(struct sv_object *object, const struct sv_qp *qp, const struct sv_srq *srq)
{
	struct sv_posted_wrs *posted_wrs = object->posted_wrs;

	if (!posted_wrs && (posted_wrs = object->posted_wrs = malloc(sizeof(*posted_wrs)))) {
		posted_wrs->qp = qp;
		posted_wrs->srq = srq;
		STAILQ_INIT(&posted_wrs->sends);
		STAILQ_INIT(&posted_wrs->receives);
		LIST_INSERT_HEAD(&all_posted, posted_wrs, link);
	}
	return posted_wrs;
}

static struct sv_qp_name name_of(const struct sv_posted_wrs *posted_wrs)
{
	struct sv_qp_name name;

	if (posted_wrs->qp)
		return sv_qp_name(posted_wrs->qp);
	snprintf(name.text, sizeof(name.text), "SRQ %u", posted_wrs->srq->ibv.handle);
	return name;
}

/* The memory behind a range, or 0. A bad key is the engine's to report. */
static uintptr_t resolve(const struct sv_adapter *adapter, uint32_t key, bool remote, uint64_t iova, uint64_t length)
{
	const struct sv_key_record *record = sv_key_find(adapter->records, key, remote);
	struct sv_key_use use = { .key = key, .iova = iova, .length = length };

	if (!record || record->kind == SV_KEY_NULL_REGION)
		return 0;
	use.pd = record->pd;
	use.qp = record->qp;
	return sv_key_check(record, &use, remote) == SV_KEY_OK ? sv_key_address(record, iova) : 0;
}

static void add(const struct sv_adapter *adapter, struct entries *entries, const struct entry *request,
		const struct ibv_sge *sges, unsigned count)
{
	for (const struct ibv_sge *sge = sges; sge < sges + count; sge++) {
		uintptr_t address = sge->length ? resolve(adapter, sge->lkey, false, sge->addr, sge->length) : 0;
		struct entry *entry = address ? malloc(sizeof(*entry)) : NULL;

		if (!entry)
			continue;
		*entry = *request;
		sv_posted_buffer_start(&entry->buffer, sge, address);
		STAILQ_INSERT_TAIL(entries, entry, link);
	}
}

static void drop_first(struct entries *entries)
{
	struct entry *entry = STAILQ_FIRST(entries);

	STAILQ_REMOVE_HEAD(entries, link);
	free(entry);
}

static bool precedes(uint32_t count, uint32_t other)
{
	return (int32_t)(count - other) < 0;
}

static const struct sv_rq *rq_of(const struct sv_posted_wrs *posted_wrs)
{
	return posted_wrs->qp ? &posted_wrs->qp->rq : &posted_wrs->srq->rq;
}

static void drop_taken_receives(struct sv_posted_wrs *posted_wrs)
{
	while (!STAILQ_EMPTY(&posted_wrs->receives) &&
	       precedes(STAILQ_FIRST(&posted_wrs->receives)->count, rq_of(posted_wrs)->taken))
		drop_first(&posted_wrs->receives);
}

void sv_posted_wrs_add_sends(struct sv_qp *qp, uint32_t first, const char *call)
{
	struct sv_posted_wrs *posted_wrs = posted_of(&qp->object, qp, NULL);
	struct entry request = { .buffer.call = call };

	sv_backtrace_take(&request.buffer.posted);
	for (request.count = first; posted_wrs && request.count != qp->sq.posted; request.count++) {
		const struct sv_wqe *wqe = sv_sq_at(&qp->sq, request.count);

		request.buffer.wr_id = wqe->wr_id;
		request.ordinal = wqe->ordinal;
		request.buffer.what = sv_wr_opcode_name(wqe->opcode);
		request.signaled = wqe->flags & IBV_SEND_SIGNALED;
		request.buffer.watched = !(wqe->flags & SV_WQE_RD_ATOMIC);
		if (!(wqe->flags & SV_WQE_DEVICE))
			add(qp->adapter, &posted_wrs->sends, &request, wqe->sge, wqe->sge_count);
	}
}

static void add_receives(const struct sv_adapter *adapter, struct sv_posted_wrs *posted_wrs, uint32_t first,
			 const char *call)
{
	struct entry request = { .buffer = { .what = "receive", .call = call, .watched = true } };

	if (!posted_wrs)
		return;
	sv_backtrace_take(&request.buffer.posted);
	for (request.count = first; request.count != rq_of(posted_wrs)->posted; request.count++) {
		const struct sv_rqe *rqe = sv_rq_at(rq_of(posted_wrs), request.count);

		request.buffer.wr_id = rqe->wr_id;
		add(adapter, &posted_wrs->receives, &request, rqe->sge, rqe->sge_count);
	}
	drop_taken_receives(posted_wrs);
}

void sv_posted_wrs_add_receives(struct sv_qp *qp, uint32_t first)
{
	add_receives(qp->adapter, posted_of(&qp->object, qp, NULL), first, "ibv_post_recv");
}

void sv_posted_wrs_add_shared_receives(struct sv_srq *srq, uint32_t first)
{
	add_receives(srq->adapter, posted_of(&srq->object, NULL, srq), first, "ibv_post_srq_recv");
}

void sv_posted_wrs_polled(struct sv_adapter *adapter, const struct ibv_wc *wc)
{
	struct sv_qp *qp = sv_qp_find(adapter, wc->qp_num);
	struct sv_posted_wrs *posted_wrs = qp ? qp->object.posted_wrs : NULL;
	struct entry *entry;

	if (!posted_wrs)
		return;
	uint32_t freed = atomic_load_explicit(&qp->sq.program_freed, memory_order_relaxed);

	while ((entry = STAILQ_FIRST(&posted_wrs->sends)) && !precedes(freed, entry->ordinal)) {
		/* After an error, programs rightly give up on all that they posted. */
		if (wc->status != IBV_WC_WR_FLUSH_ERR)
			sv_posted_buffer_verify(&entry->buffer, name_of(posted_wrs).text, SV_FINDING_SEND_CHANGED);
		drop_first(&posted_wrs->sends);
	}
}

/* Checks the oldest receive or, with `all`, every one up to the first report. */
static void verify_receives(struct sv_posted_wrs *posted_wrs, bool all)
{
	struct entry *entry;

	if (!posted_wrs)
		return;
	drop_taken_receives(posted_wrs);
	STAILQ_FOREACH (entry, &posted_wrs->receives, link) {
		if (!all && entry->count != rq_of(posted_wrs)->taken)
			break;
		if (sv_posted_buffer_verify(&entry->buffer, name_of(posted_wrs).text, SV_FINDING_RECEIVE_CHANGED))
			break;
	}
}

static void note_scatter(const struct sv_adapter *adapter, const struct ibv_sge *sge, unsigned count, uint64_t offset,
			 uint64_t length)
{
	for (; count && length; count--, sge++) {
		uint64_t skipped = sv_min(offset, sge->length), size = sv_min(length, sge->length - skipped);
		uintptr_t address = resolve(adapter, sge->lkey, false, sge->addr + skipped, size);

		if (address)
			sv_device_writes_note(address, size);
		offset -= skipped;
		length -= size;
	}
}

static void note_remote_write(const struct sv_adapter *adapter, uint32_t rkey, uint64_t va, uint64_t length)
{
	uintptr_t address = resolve(adapter, rkey, true, va, length);

	if (address)
		sv_device_writes_note(address, length);
}

static void note_response(const struct sv_qp *qp, const struct sv_pkt *pkt, uint32_t length)
{
	for (uint32_t count = qp->sq.done; count != qp->sq.started; count++) {
		const struct sv_wqe *wqe = sv_sq_at(&qp->sq, count);
		int32_t ahead = sv_psn_diff(pkt->psn, wqe->first_psn);

		if ((wqe->flags & SV_WQE_RD_ATOMIC) && ahead >= 0 && (uint32_t)ahead < wqe->psns) {
			note_scatter(qp->adapter, wqe->sge, wqe->sge_count, (uint64_t)ahead << qp->mtu_shift, length);
			return;
		}
	}
}

uint32_t sv_posted_wrs_before_input(const struct sv_qp *qp, const struct sv_pkt *pkt)
{
	uint32_t traits = sv_traits[pkt->opcode], offset = traits & SV_STARTS ? 0 : qp->resp.received;
	struct sv_srq *srq = traits & SV_HAS_XRCETH ? sv_srq_find(qp->adapter, pkt->srq) : qp->srq;

	if (((traits & SV_IS_SEND) && (traits & SV_STARTS)) || ((traits & SV_IS_WRITE) && (traits & SV_HAS_IMM)))
		verify_receives(srq ? srq->object.posted_wrs : qp->object.posted_wrs, false);
	if (traits & SV_IS_RESPONSE) {
		if (traits & (SV_HAS_PAYLOAD | SV_HAS_ATOMICACKETH))
			note_response(qp, pkt, traits & SV_HAS_PAYLOAD ? pkt->length : sizeof(uint64_t));
	} else if ((traits & SV_IS_WRITE) && !(traits & SV_STARTS)) {
		note_remote_write(qp->adapter, qp->resp.rkey, qp->resp.va + offset, pkt->length);
	} else if (traits & (SV_HAS_RETH | SV_HAS_ATOMICETH)) {
		note_remote_write(qp->adapter, pkt->rkey, pkt->va,
				  traits & SV_HAS_RETH ? pkt->length : sizeof(uint64_t));
	}
	return offset;
}

void sv_posted_wrs_after_input(const struct sv_qp *qp, const struct sv_pkt *pkt, uint32_t offset)
{
	const struct sv_recv *recv = &qp->resp.recv;
	uint32_t traits = sv_traits[pkt->opcode];

	/* Only now is the buffer known. A tag's header is not stored, and a datagram's GRH is. */
	if (traits & SV_IS_SEND)
		note_scatter(qp->adapter, recv->sge, recv->sge_count, offset - sv_min(offset, recv->skip),
			     pkt->length + (traits & SV_HAS_DETH ? SV_GRH_BYTES : 0));
}

void sv_posted_wrs_close(struct sv_object *queue)
{
	struct sv_posted_wrs *posted_wrs = queue->posted_wrs;

	if (!posted_wrs)
		return;
	if (!sv_object_is_inherited(posted_wrs->qp ? posted_wrs->qp->adapter : posted_wrs->srq->adapter, queue))
		verify_receives(posted_wrs, true);
	while (!STAILQ_EMPTY(&posted_wrs->sends))
		drop_first(&posted_wrs->sends);
	while (!STAILQ_EMPTY(&posted_wrs->receives))
		drop_first(&posted_wrs->receives);
	LIST_REMOVE(posted_wrs, link);
	free(posted_wrs);
	queue->posted_wrs = NULL;
}

/* An unsignaled request has no completion to wait for, so it counts only until the device has done it. */
static bool is_outstanding(const struct sv_qp *qp, const struct entry *send)
{
	return qp->state != IBV_QPS_ERR && (send->signaled || !precedes(send->count, qp->sq.done));
}

/* Stops watching the entries in a region, and returns the first that was still using it. */
static const struct entry *release(struct entries *entries, const struct sv_qp *sender, uint32_t lkey)
{
	struct entry *entry, *user = NULL;

	STAILQ_FOREACH (entry, entries, link) {
		if (entry->buffer.sge.lkey != lkey)
			continue;
		entry->buffer.watched = false;
		if (!user && (!sender || is_outstanding(sender, entry)))
			user = entry;
	}
	return user;
}

void sv_posted_wrs_check_region(const struct sv_mr *mr, const char *call)
{
	struct sv_posted_wrs *posted_wrs;
	bool reported = false;

	LIST_FOREACH (posted_wrs, &all_posted, link) {
		drop_taken_receives(posted_wrs);
		const struct entry *send = release(&posted_wrs->sends, posted_wrs->qp, mr->ibv.lkey);
		const struct entry *receive = release(&posted_wrs->receives, NULL, mr->ibv.lkey);

		if (reported || (!send && !receive))
			continue;
		sv_posted_buffer_report_region(&(send ? send : receive)->buffer, name_of(posted_wrs).text, &mr->ibv,
					       call);
		reported = true;
	}
}
