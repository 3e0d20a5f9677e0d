/* What each QP state does on entry, and the only flush. */
#include "queue/recv.h"

#include "base/names.h"
#include "queue/texts.h"

#include <inttypes.h>

enum {
	PSN_MASK = 0xffffff
};

void sv_qp_take_attributes(struct ibv_qp_attr *to, const struct ibv_qp_attr *from, int mask)
{
#define TAKE(bit, field) (to->field = mask & (bit) ? from->field : to->field)
	TAKE(IBV_QP_ACCESS_FLAGS, qp_access_flags);
	TAKE(IBV_QP_PKEY_INDEX, pkey_index);
	TAKE(IBV_QP_PORT, port_num);
	TAKE(IBV_QP_QKEY, qkey);
	TAKE(IBV_QP_AV, ah_attr);
	TAKE(IBV_QP_PATH_MTU, path_mtu);
	TAKE(IBV_QP_TIMEOUT, timeout);
	TAKE(IBV_QP_RETRY_CNT, retry_cnt);
	TAKE(IBV_QP_RNR_RETRY, rnr_retry);
	TAKE(IBV_QP_RQ_PSN, rq_psn);
	TAKE(IBV_QP_SQ_PSN, sq_psn);
	TAKE(IBV_QP_MAX_QP_RD_ATOMIC, max_rd_atomic);
	TAKE(IBV_QP_MAX_DEST_RD_ATOMIC, max_dest_rd_atomic);
	TAKE(IBV_QP_MIN_RNR_TIMER, min_rnr_timer);
	TAKE(IBV_QP_DEST_QPN, dest_qp_num);
	TAKE(IBV_QP_PATH_MIG_STATE, path_mig_state);
	TAKE(IBV_QP_EN_SQD_ASYNC_NOTIFY, en_sqd_async_notify);
	TAKE(IBV_QP_ALT_PATH, alt_ah_attr);
	TAKE(IBV_QP_ALT_PATH, alt_pkey_index);
	TAKE(IBV_QP_ALT_PATH, alt_port_num);
	TAKE(IBV_QP_ALT_PATH, alt_timeout);
	TAKE(IBV_QP_RATE_LIMIT, rate_limit);
#undef TAKE
	/* Linux ignores a PSN's high bits too, and programs pass random numbers. */
	to->rq_psn &= PSN_MASK;
	to->sq_psn &= PSN_MASK;
	/* Nor does it check these, of which an adapter keeps the bits that fit. */
	to->retry_cnt &= SV_MAX_RETRY_COUNT;
	to->rnr_retry &= SV_MAX_RETRY_COUNT;
	to->timeout &= SV_MAX_TIMER;
	to->alt_timeout &= SV_MAX_TIMER;
	to->min_rnr_timer &= SV_MAX_TIMER;
}

void sv_qp_publish(struct sv_qp *qp)
{
	struct sv_qp_record *record = qp->record;
	bool direct_type = qp->ibv.qp_type == IBV_QPT_RC || qp->ibv.qp_type == IBV_QPT_UC;

	sv_qp_leave_fastpath(qp);
	sv_record_withdraw(&record->version);
	if (record->state >= IBV_QPS_RTR)
		qp->adapter->ops->revoke(qp->adapter, 0, qp, false);
	record->qp_num = qp->ibv.qp_num;
	record->dest_qp = qp->attr.dest_qp_num;
	record->pd = qp->pd;
	record->access = qp->attr.qp_access_flags;
	record->max_msg_sz = qp->adapter->limits.max_msg_sz;
	record->type = (uint8_t)qp->ibv.qp_type;
	record->state = qp->state;
	record->device = qp->device->index;
	record->mtu = (uint8_t)qp->attr.path_mtu;
	/* In RTR the first packet raises an event, so it must come as a packet. */
	record->open = direct_type && sv_qp_receives(qp) && (qp->state != IBV_QPS_RTR || qp->resp.established) &&
		       qp->link_caps.direct && !qp->device->down;
	record->route = qp->route.kind;
	record->dlid = qp->route.path.dlid;
	memcpy(record->dgid, qp->route.path.dgid, 16);
	record->send_cq = qp->send_cq ? qp->send_cq->ibv.handle : 0;
	record->recv_cq = qp->recv_cq ? qp->recv_cq->ibv.handle : 0;
	record->srq = qp->srq ? qp->srq->ibv.handle : 0;
	record->send_depth = qp->attr.cap.max_send_wr;
	record->receive_depth = qp->attr.cap.max_recv_wr;
	sv_gauge_set(&record->sends.in, qp->sq.posted);
	sv_gauge_set(&record->sends.out, qp->sq.done);
	sv_gauge_set(&record->receives.in, qp->rq.posted);
	sv_gauge_set(&record->receives.out, qp->rq.taken);
	sv_qp_publish_psn(qp);
	sv_record_publish(&record->version);
}

bool sv_qp_count_copies(struct sv_qp *qp)
{
	struct sv_responder *resp = &qp->resp;
	uint32_t more = qp->link_caps.direct ? qp->adapter->ops->copied(qp) - resp->copied : 0;

	resp->psn = (resp->psn + more) & PSN_MASK;
	resp->copied += more;
	return more;
}

/* A post that is flushed may have a refusal in `why`, which it has yet to explain. */
static void explain_flush(struct sv_qp *qp, uint64_t wr_id)
{
	struct sv_why earlier;

	if (!sv_qp_text(qp, SV_TEXT_CAUSE) || qp->object.diagnostics->qp.flush_explained)
		return;
	qp->object.diagnostics->qp.flush_explained = true;
	earlier = *sv_why(qp->adapter);
	sv_refuse(sv_why(qp->adapter), SV_FLUSHED, "the first error was %s", sv_qp_text(qp, SV_TEXT_CAUSE));
	sv_explain(qp->adapter, "%s: wr_id %" PRIu64 " and all after it end with IBV_WC_WR_FLUSH_ERR",
		   sv_qp_name(qp).text, wr_id);
	*sv_why(qp->adapter) = earlier;
}

static void stop_sending(struct sv_qp *qp)
{
	struct sv_cc_flow *next;

	qp->sq.next = qp->sq.started = qp->sq.posted;
	qp->req.unacked = qp->req.highest = qp->req.psn;
	qp->direct.copied = 0;
	sv_timer_cancel(&qp->shard->timers, &qp->req.timer);
	if ((next = sv_cc_leave(&qp->req.flow)))
		sv_qp_schedule(sv_container_of(next, struct sv_qp, req.flow));
}

static void flush_sends(struct sv_qp *qp, bool silently)
{
	struct sv_sq *sq = &qp->sq;
	struct sv_tag *tag;

	stop_sending(qp);
	while (sq->done != sq->posted) {
		const struct sv_wqe *wqe = sv_sq_at(sq, sq->done);

		if (!(wqe->flags & SV_WQE_DEVICE) && silently) {
			sq->done++;
			continue;
		}
		if (!(wqe->flags & SV_WQE_DEVICE))
			explain_flush(qp, wqe->wr_id);
		sv_sq_complete(qp, IBV_WC_WR_FLUSH_ERR);
	}
	while ((tag = STAILQ_FIRST(&qp->rendezvous))) {
		STAILQ_REMOVE_HEAD(&qp->rendezvous, waiting);
		sv_recv_complete_rendezvous(qp, tag, IBV_WC_TM_RNDV_INCOMPLETE);
	}
}

void sv_qp_flush(struct sv_qp *qp)
{
	if (qp->state == IBV_QPS_ERR && qp->adapter->ops->defers_flush && qp->adapter->ops->defers_flush(qp)) {
		stop_sending(qp);
		return;
	}
	flush_sends(qp, false);
	if (qp->state != IBV_QPS_ERR)
		return;
	sv_recv_abort(qp, IBV_WC_WR_FLUSH_ERR);
	while (sv_recv_begin(qp, NULL)) {
		explain_flush(qp, qp->resp.recv.wr_id);
		sv_recv_abort(qp, IBV_WC_WR_FLUSH_ERR);
	}
}

/* A requester on a lossless route runs no timer, and would wait for these for ever. */
static void drop_responses(struct sv_qp *qp)
{
	struct sv_why *why = sv_why(qp->adapter), saved;

	if (!qp->resp.response_count && !qp->resp.ack_due)
		return;
	saved = *why;
	sv_refuse(why, SV_RETRIES, "QP %u was reset or destroyed before it had answered", qp->ibv.qp_num);
	qp->adapter->ops->dropped(qp, NULL);
	*why = saved;
}

static void reset(struct sv_qp *qp)
{
	drop_responses(qp);
	flush_sends(qp, true);
	sv_recv_abandon(qp);
	sv_qp_unschedule(qp);
	if (qp->object.diagnostics || (sv_rq_fill(&qp->rq) && sv_diagnostics_of(&qp->object)))
		qp->object.diagnostics->qp.receives_lost = sv_rq_fill(&qp->rq);
	qp->rq.taken = qp->rq.posted;
	atomic_store_explicit(&qp->sq.program_freed, qp->sq.program_posted, memory_order_relaxed);
	qp->attr = (struct ibv_qp_attr){ .cap = qp->attr.cap };
	qp->req = (struct sv_requester){ 0 };
	qp->route = (struct sv_route){ 0 };
	qp->direct = (struct sv_direct_state){ 0 };
	qp->link_caps = (struct sv_link_caps){ 0 };
	memset(&qp->resp, 0, sizeof(qp->resp));
	qp->lost_completion = false;
	sv_qp_forget_texts(qp);
}

/* Peers are shut out before any buffer goes back to the program. */
static void enter(struct sv_qp *qp, enum ibv_qp_state to)
{
	enum ibv_qp_state from = qp->state;

	qp->state = (uint8_t)to;
	qp->req.draining = to == IBV_QPS_SQD && (from == IBV_QPS_RTS || qp->req.draining);
	sv_qp_publish(qp);
	if (to == IBV_QPS_RESET) {
		reset(qp);
		qp->life = (uint8_t)(qp->record->life += from != IBV_QPS_RESET);
		sv_qp_publish(qp);
	} else if (to == IBV_QPS_ERR || to == IBV_QPS_SQE) {
		sv_qp_flush(qp);
		if (to == IBV_QPS_ERR && from != IBV_QPS_ERR && qp->srq)
			sv_qp_event(qp, IBV_EVENT_QP_LAST_WQE_REACHED);
	}
}

static void move_to_port(struct sv_qp *qp, unsigned port)
{
	struct sv_device *device = qp->device->plugged ? qp->device->plugged : qp->device, *copy = device->unplugged;

	qp->device = device;
	if (!copy || !sv_port_is_unplugged(&qp->adapter->limits, port))
		return;
	*copy = *device;
	copy->down = true;
	copy->plugged = device;
	qp->device = copy;
}

void sv_qp_apply(struct sv_qp *qp, const struct ibv_qp_attr *attr, int mask)
{
	enum ibv_qp_state to = mask & IBV_QP_STATE ? attr->qp_state : qp->state;

	if (to == IBV_QPS_SQD && qp->state != IBV_QPS_SQD)
		qp->attr.en_sqd_async_notify = 0;
	sv_qp_take_attributes(&qp->attr, attr, mask);
	if (mask & IBV_QP_PORT)
		move_to_port(qp, attr->port_num);
	if (mask & IBV_QP_AV)
		sv_route_create(qp->device, &attr->ah_attr, &qp->route);
	if ((mask & IBV_QP_AV) || (to == IBV_QPS_RTR && qp->state == IBV_QPS_INIT)) {
		if (qp->ibv.qp_type == IBV_QPT_UD)
			qp->attr.path_mtu = qp->device->active_mtu;
		qp->mtu_shift = (uint8_t)(7 + qp->attr.path_mtu);
		qp->adapter->ops->connect(qp);
	}
	if (mask & IBV_QP_RQ_PSN)
		qp->resp.psn = qp->attr.rq_psn;
	if (mask & IBV_QP_SQ_PSN)
		qp->req.psn = qp->req.unacked = qp->req.highest = qp->req.asked_at = qp->attr.sq_psn;
	enter(qp, to);
}

/* Linux drops the attributes of XRC's other half before it checks, and perftest relies on that. */
int sv_qp_mask_for(enum ibv_qp_type type, int mask)
{
	if (type == IBV_QPT_XRC_SEND)
		mask &= ~(IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER);
	if (type == IBV_QPT_XRC_RECV)
		mask &= ~(IBV_QP_MAX_QP_RD_ATOMIC | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY);
	return mask;
}

int sv_qp_modify(struct sv_qp *qp, const struct ibv_qp_attr *attr, int mask)
{
	int error;

	mask = sv_qp_mask_for(qp->ibv.qp_type, mask);
	/* Peers are waited out first, while the QP is whole and the lock can be left. */
	sv_record_withdraw(&qp->record->version);
	qp->adapter->ops->revoke(qp->adapter, 0, qp, true);
	error = sv_qp_check_modify(qp, attr, mask);
	if (error)
		sv_qp_publish(qp);
	else
		sv_qp_apply(qp, attr, mask);
	return error;
}

void sv_qp_query(struct sv_qp *qp, struct ibv_qp_attr *attr, struct ibv_qp_init_attr *init)
{
	sv_qp_count_copies(qp);
	*attr = qp->attr;
	attr->qp_state = attr->cur_qp_state = qp->state;
	attr->sq_draining = qp->req.draining;
	attr->sq_psn = qp->req.highest;
	attr->rq_psn = qp->resp.psn;
	*init = (struct ibv_qp_init_attr){
		.qp_context = qp->ibv.qp_context,
		.send_cq = qp->ibv.send_cq,
		.recv_cq = qp->ibv.recv_cq,
		.srq = qp->ibv.srq,
		.cap = qp->attr.cap,
		.qp_type = qp->ibv.qp_type,
		.sq_sig_all = qp->always_flags != 0,
	};
}

/* Explains the failure in `why`, and keeps it as the cause of the flushes to come. */
static void report(struct sv_qp *qp, const char *what)
{
	struct sv_why cause;

	sv_count(qp->counters, SV_COUNT_ERRORS, 1);
	sv_explain(qp->adapter, "%s: %s", sv_qp_name(qp).text, what);
	sv_refuse(&cause, SV_FLUSHED, "this: %s", what);
	sv_qp_keep_text(qp, SV_TEXT_CAUSE, cause.text, strlen(cause.text));
	if (qp->object.diagnostics)
		qp->object.diagnostics->qp.flush_explained = false;
}

void sv_qp_fail_send(struct sv_qp *qp, enum ibv_wc_status status)
{
	const struct sv_wqe *wqe = sv_sq_at(&qp->sq, qp->sq.done);
	enum ibv_qp_state from = qp->state, to = sv_qp_is_reliable(qp) ? IBV_QPS_ERR : IBV_QPS_SQE;
	struct sv_why what;

	if (wqe->flags & SV_WQE_DEVICE)
		sv_refuse(&what, SV_FLUSHED, "the device's %s for a rendezvous failed with %s",
			  wqe->opcode == IBV_WR_SEND ? "FIN" : "READ", sv_status_name(status));
	else
		sv_refuse(&what, SV_FLUSHED, "%s wr_id %" PRIu64 " failed with %s",
			  wqe->opcode == SV_WR_NOP ? "request" : sv_wr_opcode_name(wqe->opcode), wqe->wr_id,
			  sv_status_name(status));
	report(qp, what.text);
	qp->state = (uint8_t)to;
	sv_qp_publish(qp);
	qp->sq.next = qp->sq.started = qp->sq.posted;
	sv_sq_complete(qp, status);
	qp->state = (uint8_t)from;
	enter(qp, to);
}

void sv_qp_fail_recv(struct sv_qp *qp, enum ibv_wc_status status)
{
	struct sv_why what;

	sv_refuse(&what, SV_FLUSHED, "receive wr_id %" PRIu64 " failed with %s", qp->resp.recv.wr_id,
		  sv_status_name(status));
	report(qp, what.text);
	sv_recv_abort(qp, status);
	enter(qp, IBV_QPS_ERR);
}

void sv_qp_fail(struct sv_qp *qp, enum ibv_event_type event)
{
	struct sv_why what;

	sv_refuse(&what, SV_FLUSHED, "the QP stopped with %s", sv_event_name(event));
	report(qp, what.text);
	sv_qp_event(qp, event);
	enter(qp, IBV_QPS_ERR);
}
