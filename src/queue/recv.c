/* Which buffer a message goes into, and what its completion says. */
#include "queue/recv.h"

#include "queue/texts.h"

#include <endian.h>
#include <inttypes.h>

#define MATCH_AND_DATA (IBV_WC_TM_MATCH | IBV_WC_TM_DATA_VALID)

static sv_cold void limit_reached(struct sv_srq *srq)
{
	struct ibv_async_event event = { .element.srq = &srq->ibv, .event_type = IBV_EVENT_SRQ_LIMIT_REACHED };

	srq->limit = 0;
	srq->adapter->ops->async_event(sv_context_of(srq->ibv.context), &event);
}

static sv_always_inline uint32_t pd_of(const struct sv_qp *qp, const struct sv_srq *srq)
{
	return srq ? srq->ibv.pd->handle : qp->pd;
}

static sv_always_inline struct sv_cq *cq_of(const struct sv_qp *qp, const struct sv_srq *srq)
{
	return srq && srq->cq ? srq->cq : qp->recv_cq;
}

/* The queue is not empty. */
static sv_always_inline const struct sv_rqe *take(struct sv_qp *qp, struct sv_srq *srq)
{
	const struct sv_rqe *rqe = sv_rq_take((struct sv_rq *)sv_recv_queue(qp, srq));

	if (srq && sv_unlikely(sv_rq_fill(&srq->rq) < srq->limit))
		limit_reached(srq);
	return rqe;
}

static sv_always_inline void hold(struct sv_qp *qp, struct sv_srq *srq, uint64_t wr_id, uint32_t length,
				  const struct ibv_sge *sge, uint32_t count)
{
	struct sv_recv *recv = &qp->resp.recv;

	recv->use = SV_RECV_PLAIN;
	recv->skip = 0;
	recv->srq = srq;
	recv->pd = pd_of(qp, srq);
	recv->cq = cq_of(qp, srq);
	recv->wr_id = wr_id;
	recv->length = length;
	recv->sge_count = count;
	recv->sge[0] = count ? sge[0] : (struct ibv_sge){ 0 };
	for (uint32_t i = 1; sv_unlikely(i < count); i++)
		recv->sge[i] = sge[i];
}

bool sv_recv_begin(struct sv_qp *qp, struct sv_srq *srq)
{
	const struct sv_rqe *rqe;

	if (sv_unlikely(!sv_rq_fill(sv_recv_queue(qp, srq))))
		return false;
	rqe = take(qp, srq);
	hold(qp, srq, rqe->wr_id, rqe->length, rqe->sge, rqe->sge_count);
	return true;
}

/* `tag` is given exactly on the completion that reports a match. */
static sv_always_inline void produce(struct sv_qp *qp, struct sv_cq *cq, uint64_t wr_id, enum ibv_wc_status status,
				     const struct sv_arrival *arrival, const struct ibv_wc_tm_info *tag)
{
	struct sv_cqe *cqe = sv_qp_next_cqe(qp, cq);

	if (sv_unlikely(!cqe))
		return;
	cqe->wc.wr_id = wr_id;
	cqe->wc.status = status;
	cqe->wc.opcode = arrival->opcode;
	cqe->wc.byte_len = arrival->length;
	cqe->wc.imm_data = arrival->imm;
	cqe->wc.qp_num = qp->ibv.qp_num;
	cqe->wc.src_qp = arrival->src_qp;
	cqe->wc.wc_flags = arrival->wc_flags;
	cqe->wc.slid = arrival->slid;
	cqe->wc.sl = arrival->sl;
	cqe->shared = !qp->rq.max_sge;
	if (tag)
		sv_count(qp->device->counters, SV_COUNT_TAG_MATCHES, 1);
	sv_cq_produce(cq, arrival->solicited || status, tag);
}

static void report_match(struct sv_qp *qp)
{
	struct sv_recv *recv = &qp->resp.recv;
	struct sv_arrival match = { IBV_WC_TM_RECV, .wc_flags = IBV_WC_TM_MATCH, .src_qp = qp->attr.dest_qp_num };

	recv->match_reported = true;
	produce(qp, recv->cq, recv->wr_id, IBV_WC_SUCCESS, &match, &recv->tag_info);
}

static bool begin_untagged(struct sv_qp *qp, enum sv_recv_use use)
{
	if (!sv_recv_begin(qp, qp->srq))
		return false;
	qp->resp.recv.use = (uint8_t)use;
	if (use == SV_RECV_UNEXPECTED)
		sv_tags_count_unexpected(qp->srq->tags, 1);
	return true;
}

static struct ibv_wc_tm_info info_of(const struct ibv_tmh *tmh)
{
	return (struct ibv_wc_tm_info){ be64toh(tmh->tag), be32toh(tmh->app_ctx) };
}

static sv_noinline void hold_match(struct sv_qp *qp, struct sv_tag *tag, const struct ibv_tmh *tmh)
{
	struct sv_recv *recv = &qp->resp.recv;

	hold(qp, qp->srq, tag->wr_id, tag->length, tag->sge, tag->sge_count);
	recv->tag = tag;
	recv->tag_info = info_of(tmh);
	recv->match_reported = false;
	if (tmh->opcode == IBV_TMH_EAGER) {
		recv->use = SV_RECV_EAGER;
		recv->skip = sizeof(*tmh);
	}
}

/* The one match step. Returns how a message with these headers is received, and its entry if it takes one. */
static sv_always_inline enum sv_recv_use match(struct sv_srq *srq, const struct ibv_tmh *tmh, uint32_t length,
					       struct sv_tag **tag)
{
	bool eager = length >= sizeof(*tmh) && tmh->opcode == IBV_TMH_EAGER;

	if (!eager && (length < sizeof(struct sv_rendezvous_headers) || tmh->opcode != IBV_TMH_RNDV))
		return SV_RECV_NO_TAG;
	*tag = sv_tags_match(srq->tags, be64toh(tmh->tag));
	return !*tag ? SV_RECV_UNEXPECTED : eager ? SV_RECV_EAGER : SV_RECV_RENDEZVOUS;
}

sv_noinline sv_flatten bool sv_recv_begin_tagged(struct sv_qp *qp, const struct sv_message_front *front)
{
	const struct ibv_tmh *tmh = &front->headers.tmh;
	struct sv_recv *recv = &qp->resp.recv;
	struct sv_tag *tag = NULL;
	enum sv_recv_use use = match(qp->srq, tmh, front->length, &tag);

	if (!tag)
		return begin_untagged(qp, use);
	hold_match(qp, tag, tmh);
	if (use == SV_RECV_EAGER) {
		if (!front->whole)
			report_match(qp);
		return true;
	}
	tag->request = front->headers;
	recv->use = front->whole && front->length <= qp->adapter->limits.max_rndv_hdr_size &&
				    be32toh(front->headers.rvh.len) <= tag->length
			    ? SV_RECV_RENDEZVOUS
			    : SV_RECV_INCOMPLETE;
	return true;
}

static sv_always_inline void scatter_to_cqe(struct sv_srq *srq, uint64_t wr_id, const uint8_t *data, uint32_t length)
{
	if (sv_unlikely(srq->scatter_to_cqe != NULL) && length <= SV_MAX_SCATTER_TO_CQE)
		srq->scatter_to_cqe->keep(srq->scatter_to_cqe, wr_id, data, length);
}

void sv_recv_show_whole(struct sv_qp *qp, const uint8_t *data, uint32_t length)
{
	const struct sv_recv *recv = &qp->resp.recv;

	if (recv->use == SV_RECV_EAGER)
		scatter_to_cqe(qp->srq, recv->wr_id, data + recv->skip, length - recv->skip);
}

void sv_recv_await_repeat(struct sv_qp *qp)
{
	if (qp->resp.recv.use == SV_RECV_EAGER && !qp->resp.recv.match_reported)
		report_match(qp);
}

static sv_cold int refuse_length(struct sv_qp *qp, uint64_t needed)
{
	const struct sv_recv *recv = &qp->resp.recv;

	return sv_refuse(sv_why(qp->adapter), SV_LOCAL_LENGTH,
			 "the message needs %" PRIu64 " bytes or more%s; receive wr_id %" PRIu64 " holds %u", needed,
			 qp->ibv.qp_type == IBV_QPT_UD ? ", the 40 of the GRH included" : "", recv->wr_id,
			 recv->length);
}

/* A rendezvous stores nothing, but its buffer's keys show at the match. An incomplete one stores what fits. */
static sv_noinline int place_rendezvous(struct sv_qp *qp, uint32_t offset, uint32_t length, struct sv_pieces *pieces)
{
	struct sv_recv *recv = &qp->resp.recv;
	int error;

	if (recv->use == SV_RECV_RENDEZVOUS) {
		error = sv_sges_resolve(qp->adapter, recv->pd, recv->sge, 0, be32toh(recv->tag->request.rvh.len),
					IBV_ACCESS_LOCAL_WRITE, pieces);
		pieces->count = 0;
		return error;
	}
	if (recv->length < sizeof(struct sv_rendezvous_headers))
		return refuse_length(qp, sizeof(struct sv_rendezvous_headers));
	length = offset < recv->length ? (uint32_t)sv_min(length, recv->length - offset) : 0;
	return sv_sges_resolve(qp->adapter, recv->pd, recv->sge, offset, length, IBV_ACCESS_LOCAL_WRITE, pieces);
}

int sv_recv_place(struct sv_qp *qp, uint32_t offset, uint32_t length, uint32_t *skip, struct sv_pieces *pieces)
{
	struct sv_recv *recv = &qp->resp.recv;

	*skip = offset ? 0 : recv->skip;
	if (sv_unlikely(recv->use >= SV_RECV_RENDEZVOUS))
		return place_rendezvous(qp, offset, length, pieces);
	offset += *skip - recv->skip;
	length -= *skip;
	if (sv_unlikely((uint64_t)offset + length > recv->length))
		return refuse_length(qp, (uint64_t)offset + length);
	return sv_sges_resolve(qp->adapter, recv->pd, recv->sge, offset, length, IBV_ACCESS_LOCAL_WRITE, pieces);
}

static sv_cold void explain_incomplete(struct sv_qp *qp, uint32_t request_length)
{
	const struct sv_recv *recv = &qp->resp.recv;

	sv_refuse(sv_why(qp->adapter), SV_RENDEZVOUS,
		  "tag %#" PRIx64 " offers %u bytes to a buffer of %u, in a request of %u; max_rndv_hdr_size is %u",
		  recv->tag_info.tag, be32toh(recv->tag->request.rvh.len), recv->length, request_length,
		  qp->adapter->limits.max_rndv_hdr_size);
	sv_explain(qp->adapter, "%s: receive wr_id %" PRIu64 " ended with IBV_WC_TM_RNDV_INCOMPLETE",
		   sv_qp_name(qp).text, recv->wr_id);
}

static sv_always_inline void complete_untagged(struct sv_qp *qp, enum sv_recv_use use, uint64_t wr_id,
					       struct sv_arrival arrival)
{
	arrival.opcode = use == SV_RECV_NO_TAG ? IBV_WC_TM_NO_TAG : IBV_WC_TM_RECV;
	if (use == SV_RECV_UNEXPECTED) {
		sv_count(qp->device->counters, SV_COUNT_TAG_UNEXPECTED, 1);
		if (sv_tags_far_behind(qp->srq->tags))
			arrival.wc_flags |= IBV_WC_TM_SYNC_REQ;
	}
	produce(qp, qp->srq->cq, wr_id, IBV_WC_SUCCESS, &arrival, NULL);
}

static sv_noinline sv_flatten void complete_tagged(struct sv_qp *qp, enum sv_recv_use use, struct sv_arrival arrival)
{
	struct sv_recv *recv = &qp->resp.recv;
	enum ibv_wc_status status = IBV_WC_SUCCESS;

	if (use == SV_RECV_NO_TAG || use == SV_RECV_UNEXPECTED) {
		complete_untagged(qp, use, recv->wr_id, arrival);
		return;
	}
	arrival.opcode = IBV_WC_TM_RECV;
	if (use == SV_RECV_RENDEZVOUS) {
		recv->tag->imm = arrival.imm;
		recv->tag->wc_flags = arrival.wc_flags;
		recv->tag->solicited = arrival.solicited;
		report_match(qp);
		sv_rendezvous_start(qp, recv->tag);
		return;
	}
	if (use == SV_RECV_INCOMPLETE) {
		explain_incomplete(qp, arrival.length);
		status = IBV_WC_TM_RNDV_INCOMPLETE;
	}
	arrival.length = (uint32_t)sv_min(arrival.length - recv->skip, recv->length);
	arrival.wc_flags |= recv->match_reported ? IBV_WC_TM_DATA_VALID : MATCH_AND_DATA;
	sv_tags_release(qp->srq->tags, recv->tag);
	produce(qp, recv->cq, recv->wr_id, status, &arrival, recv->match_reported ? NULL : &recv->tag_info);
}

void sv_recv_complete(struct sv_qp *qp, const struct sv_arrival *arrival)
{
	struct sv_recv *recv = &qp->resp.recv;
	enum sv_recv_use use = recv->use;

	recv->use = SV_RECV_NONE;
	if (use == SV_RECV_PLAIN)
		produce(qp, recv->cq, recv->wr_id, IBV_WC_SUCCESS, arrival, NULL);
	else
		complete_tagged(qp, use, *arrival);
}

void sv_recv_complete_frame(struct sv_qp *qp, const struct sv_arrival *arrival, uint16_t cvlan, uint32_t flow_tag)
{
	struct sv_recv *recv = &qp->resp.recv;

	recv->use = SV_RECV_NONE;
	produce(qp, recv->cq, recv->wr_id, IBV_WC_SUCCESS, arrival, &(struct ibv_wc_tm_info){ cvlan, flow_tag });
}

static sv_always_inline void *translate(struct sv_qp *qp, const struct sv_srq *srq, const struct ibv_sge *sge,
					uint32_t sge_count, uint32_t length)
{
	return sge_count ? sv_sge_translate(qp->adapter, pd_of(qp, srq), sge, length, IBV_ACCESS_LOCAL_WRITE,
					    &qp->fastpath.receive_key)
			 : NULL;
}

static sv_always_inline bool store_whole(struct sv_qp *qp, const struct sv_srq *srq, const struct ibv_sge *sge,
					 uint32_t sge_count, const uint8_t *data, uint32_t length)
{
	void *to;

	return sv_unlikely(!length) || ((to = translate(qp, srq, sge, sge_count, length)) && sv_copy(to, data, length));
}

/* Stores a message in the oldest receive and takes that, or else changes nothing and returns NULL. */
static sv_always_inline const struct sv_rqe *fill_oldest(struct sv_qp *qp, struct sv_srq *srq, const uint8_t *data,
							 uint32_t length)
{
	const struct sv_rq *rq = sv_recv_queue(qp, srq);
	const struct sv_rqe *rqe = sv_rq_at(rq, rq->taken);

	if (sv_unlikely(!sv_rq_fill(rq) || !store_whole(qp, srq, rqe->sge, rqe->sge_count, data, length)))
		return NULL;
	return take(qp, srq);
}

/* MPI's small messages all come this way, since UCX does not offload their receives. */
static sv_noinline sv_flatten bool take_whole_unexpected(struct sv_qp *qp, const uint8_t *data,
							 struct sv_arrival arrival)
{
	const struct sv_rqe *rqe = fill_oldest(qp, qp->srq, data, arrival.length);

	if (sv_unlikely(!rqe))
		return false;
	sv_tags_count_unexpected(qp->srq->tags, 1);
	complete_untagged(qp, SV_RECV_UNEXPECTED, rqe->wr_id, arrival);
	return true;
}

static sv_always_inline bool take_whole_tagged(struct sv_qp *qp, const uint8_t *data, struct sv_arrival arrival)
{
	struct sv_srq *srq = qp->srq;
	struct ibv_wc_tm_info info;
	struct ibv_tmh tmh;
	struct sv_tag *tag;

	if (arrival.length < sizeof(tmh))
		return false;
	memcpy(&tmh, data, sizeof(tmh));
	if (tmh.opcode != IBV_TMH_EAGER)
		return false;
	if (match(srq, &tmh, arrival.length, &tag) == SV_RECV_UNEXPECTED)
		return take_whole_unexpected(qp, data, arrival);
	arrival.length -= sizeof(tmh);
	if (sv_unlikely(!store_whole(qp, srq, tag->sge, tag->sge_count, data + sizeof(tmh), arrival.length))) {
		hold_match(qp, tag, &tmh);
		return false;
	}
	scatter_to_cqe(srq, tag->wr_id, data + sizeof(tmh), arrival.length);
	arrival.opcode = IBV_WC_TM_RECV;
	arrival.wc_flags |= MATCH_AND_DATA;
	info = info_of(&tmh);
	produce(qp, srq->cq, tag->wr_id, IBV_WC_SUCCESS, &arrival, &info);
	sv_tags_release(srq->tags, tag);
	return true;
}

void *sv_recv_preview(struct sv_qp *qp, uint32_t ahead, uint32_t length)
{
	const struct sv_rq *rq = sv_recv_queue(qp, qp->srq);
	const struct sv_rqe *rqe;

	if (ahead >= sv_rq_fill(rq) || (qp->srq && qp->srq->tags))
		return NULL;
	rqe = sv_rq_at(rq, rq->taken + ahead);
	return translate(qp, qp->srq, rqe->sge, rqe->sge_count, length);
}

void sv_recv_notice(struct sv_qp *qp, struct sv_srq *srq, const struct sv_arrival *arrival)
{
	produce(qp, cq_of(qp, srq), take(qp, srq)->wr_id, IBV_WC_SUCCESS, arrival, NULL);
}

static sv_always_inline bool take_whole(struct sv_qp *qp, struct sv_srq *srq, const uint8_t *data,
					const struct sv_arrival *arrival)
{
	const struct sv_rqe *rqe = fill_oldest(qp, srq, data, arrival->length);

	if (sv_unlikely(!rqe))
		return false;
	produce(qp, cq_of(qp, srq), rqe->wr_id, IBV_WC_SUCCESS, arrival, NULL);
	return true;
}

bool sv_recv_whole(struct sv_qp *qp, struct sv_srq *srq, const uint8_t *data, const struct sv_arrival *arrival)
{
	if (sv_likely(!srq))
		return take_whole(qp, NULL, data, arrival);
	return srq->tags ? take_whole_tagged(qp, data, *arrival) : take_whole(qp, srq, data, arrival);
}

void sv_recv_abort(struct sv_qp *qp, enum ibv_wc_status status)
{
	struct sv_recv *recv = &qp->resp.recv;
	enum sv_recv_use use = recv->use;
	struct sv_arrival nothing = { .opcode = use == SV_RECV_PLAIN ? IBV_WC_RECV : IBV_WC_TM_RECV };

	recv->use = SV_RECV_NONE;
	qp->resp.message = 0;
	if (use == SV_RECV_NONE)
		return;
	if (use == SV_RECV_UNEXPECTED)
		sv_tags_count_unexpected(qp->srq->tags, -1);
	if (use >= SV_RECV_EAGER) {
		sv_tags_release(qp->srq->tags, recv->tag);
		if (status == IBV_WC_WR_FLUSH_ERR)
			status = IBV_WC_TM_RNDV_INCOMPLETE;
	}
	produce(qp, recv->cq, recv->wr_id, status, &nothing, NULL);
}

void sv_recv_abandon(struct sv_qp *qp)
{
	if (qp->resp.recv.srq)
		sv_recv_abort(qp, IBV_WC_WR_FLUSH_ERR);
	qp->resp.recv.use = SV_RECV_NONE;
}

void sv_recv_complete_rendezvous(struct sv_qp *qp, struct sv_tag *tag, enum ibv_wc_status status)
{
	struct sv_arrival data = { .opcode = IBV_WC_TM_RECV, .src_qp = qp->attr.dest_qp_num };

	if (!status) {
		data.length = be32toh(tag->request.rvh.len);
		data.wc_flags = tag->wc_flags | IBV_WC_TM_DATA_VALID;
		data.imm = tag->imm;
		data.solicited = tag->solicited;
	}
	produce(qp, qp->srq->cq, tag->wr_id, status, &data, NULL);
	sv_tags_release(qp->srq->tags, tag);
}

void sv_recv_refuse_empty(struct sv_qp *qp, const struct sv_srq *srq)
{
	struct sv_why *why = sv_why(qp->adapter);

	if (srq)
		sv_refuse(why, SV_RNR_RETRIES, "QP %u has no receive: its SRQ %u is empty%s", qp->ibv.qp_num,
			  srq->ibv.handle, srq->tags ? ", and no tag matches" : "");
	else
		sv_refuse(why, SV_RNR_RETRIES, "QP %u has no receive: its receive queue is empty", qp->ibv.qp_num);
	if (qp->object.diagnostics && qp->object.diagnostics->qp.receives_lost)
		sv_why_add(why, "; moving it to IBV_QPS_RESET threw away %u posted receives",
			   qp->object.diagnostics->qp.receives_lost);
}
