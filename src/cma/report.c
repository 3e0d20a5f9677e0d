/* Turns the CM's news into rdma_cm events. */
#include "cma/cma.h"

void sv_cma_take_terms(struct sv_cma_id *id, const struct sv_mad *mad, struct sv_cma_event *event)
{
	uint32_t limit = id->cma->node->adapter.limits.max_qp_rd_atom;
	struct sv_cma_terms *terms = &id->terms;

	/* What the peer would initiate, we must respond to, and the other way round. */
	event->event.param.conn = (struct rdma_conn_param){
		.responder_resources = mad->initiator_depth,
		.initiator_depth = mad->responder_resources,
		.flow_control = mad->flow_control,
		.retry_count = mad->retry_count,
		.rnr_retry_count = mad->rnr_retry_count,
		.srq = mad->srq,
		.qp_num = sv_mad_qp(mad),
	};
	terms->responder_resources = (uint8_t)sv_min(mad->initiator_depth, limit);
	terms->initiator_depth = (uint8_t)sv_min(mad->responder_resources, limit);
	terms->peer_may_read = mad->initiator_depth > 0;
	terms->rnr_retry_count = mad->rnr_retry_count;
	terms->remote_qp = sv_mad_qp(mad);
	terms->send_psn = mad->psn;
	terms->complete = true;
	if (mad->kind == SV_MAD_REQ) {
		terms->receive_psn = sv_random_below(&id->cma->cm.random, SV_PSN_MASK + 1);
		terms->retry_count = mad->retry_count;
		terms->ack_timeout = mad->ack_timeout;
	}
	id->endpoint.remote_ece = (struct ibv_ece){ .vendor_id = mad->ece_vendor, .options = mad->ece_options };
}

static struct sv_cma_event *with_data(struct sv_cma_event *event, const struct sv_mad *mad)
{
	sv_cma_event_set_data(event, mad->private_data, sv_mad_private_bytes(mad->kind));
	return event;
}

static struct sv_cma_event *reply_event(struct sv_cma_id *id, const struct sv_mad *rep)
{
	struct sv_cma_event *event = sv_cma_event_new(id, RDMA_CM_EVENT_CONNECT_RESPONSE, 0);

	sv_cma_take_terms(id, rep, event);
	sv_cma_watch(id);
	return with_data(event, rep);
}

static struct sv_cma_event *sidr_event(struct sv_cma_id *id, const struct sv_mad *rep)
{
	if (rep->reason != SV_SIDR_SUCCESS) {
		sv_cma_explain_sidr_refusal(id, rep);
		return with_data(sv_cma_event_new(id, RDMA_CM_EVENT_UNREACHABLE, rep->reason), rep);
	}

	struct sv_cma_event *event = sv_cma_event_new(id, RDMA_CM_EVENT_ESTABLISHED, 0);

	event->event.param.ud =
		(struct rdma_ud_param){ .ah_attr = sv_cma_path_to_ah(id), .qp_num = rep->qp_num, .qkey = rep->qkey };
	return with_data(event, rep);
}

static struct sv_cma_event *disconnection_event(struct sv_cma_id *id)
{
	int status = id->conn->cause == SV_CM_BY_TIMEOUT ? -ETIMEDOUT : 0;

	if (id->conn->cause == SV_CM_BY_STALENESS) {
		sv_refuse(sv_thread_why(), SV_CONNECTION, "the connection is stale: the peer's QP %u has begun another",
			  id->conn->remote_qp);
		sv_cma_explain_event(id, "RDMA_CM_EVENT_DISCONNECTED", status);
	}
	return sv_cma_event_new(id, RDMA_CM_EVENT_DISCONNECTED, status);
}

static struct sv_cma_event *event_for(struct sv_cma_id *id, enum sv_cm_news news, const struct sv_mad *mad)
{
	switch (news) {
	case SV_CM_NEWS_REPLY:
		return reply_event(id, mad);
	case SV_CM_NEWS_SIDR_REPLY:
		return sidr_event(id, mad);
	case SV_CM_NEWS_ESTABLISHED:
		sv_cma_request_unname(id);
		sv_cma_watch(id);
		return sv_cma_event_new(id, RDMA_CM_EVENT_ESTABLISHED, 0);
	case SV_CM_NEWS_REJECTED:
		sv_cma_explain_rejection(id, mad);
		return with_data(sv_cma_event_new(id, RDMA_CM_EVENT_REJECTED, mad->reason), mad);
	case SV_CM_NEWS_UNREACHABLE:
		sv_cma_explain_silence(id);
		return sv_cma_event_new(id, RDMA_CM_EVENT_UNREACHABLE, -ETIMEDOUT);
	case SV_CM_NEWS_DISCONNECTED:
		return disconnection_event(id);
	default:
		return sv_cma_event_new(id, RDMA_CM_EVENT_TIMEWAIT_EXIT, 0);
	}
}

static bool loses_timewait(const struct sv_cma_id *id)
{
	return id->cma->node->timewait_lost >> id->device->index & 1;
}

void sv_cma_report(struct sv_cm_conn *conn, enum sv_cm_news news, const struct sv_mad *mad)
{
	/* As under Linux, a request has no events until it is accepted: its context is still the listener's. */
	if (conn->state == SV_CM_REQ_RCVD)
		return;
	if ((news == SV_CM_NEWS_REJECTED || news == SV_CM_NEWS_SIDR_REPLY) && sv_cma_will_redial(conn->owner, mad))
		return;
	if (news != SV_CM_NEWS_REPLY && news != SV_CM_NEWS_ESTABLISHED)
		sv_cma_unwatch(conn->owner);
	if (news == SV_CM_NEWS_TIMEWAIT_EXIT && loses_timewait(conn->owner))
		return;
	sv_cma_event_post(conn->owner, event_for(conn->owner, news, mad));
}
