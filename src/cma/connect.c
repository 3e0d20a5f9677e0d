/* The calls that make and end a connection: turns their parameters into the CM's messages. */
#include "cma/cma.h"

#include "os/system.h"

#define MAX_RETRY_COUNT 7
/* An exponent: 134 ms, which allows for a descheduled process. */
#define TARGET_ACK_DELAY 15

static int check_private_data(const void *data, size_t length, size_t room, const char *what)
{
	if (data && length > room)
		return sv_refuse(sv_thread_why(), SV_BAD_ARGUMENT,
				 "private_data_len is %zu, and %s carries at most %zu bytes", length, what, room);
	return 0;
}

static int check_depth(const struct sv_cma_id *id, const char *name, uint8_t depth, const char *limit_name)
{
	if (depth == RDMA_MAX_RESP_RES)
		return 0;
	return sv_check_limit(&id->cma->node->adapter, name, depth, limit_name,
			      id->cma->node->adapter.limits.max_qp_rd_atom);
}

static int check_depths(const struct sv_cma_id *id, const struct rdma_conn_param *param)
{
	if (sv_cma_is_datagram(id))
		return 0;
	int error = check_depth(id, "responder_resources", param->responder_resources, "max_qp_rd_atom");

	return error ? error : check_depth(id, "initiator_depth", param->initiator_depth, "max_qp_init_rd_atom");
}

static void put_private_data(uint8_t *field, const struct rdma_conn_param *param)
{
	if (param->private_data)
		memcpy(field, param->private_data, param->private_data_len);
}

static uint32_t random_psn(const struct sv_cma_id *id)
{
	return sv_random_below(&id->cma->cm.random, SV_PSN_MASK + 1);
}

/* Fills in what a REQ and a REP have in common. */
static void offer_qp(const struct sv_cma_id *id, const struct rdma_conn_param *param, struct sv_mad *mad)
{
	mad->qp_num = param->qp_num & SV_PSN_MASK;
	mad->psn = id->terms.receive_psn;
	mad->responder_resources = id->terms.responder_resources;
	mad->initiator_depth = id->terms.initiator_depth;
	mad->rnr_retry_count = (uint8_t)sv_min(param->rnr_retry_count, MAX_RETRY_COUNT);
	mad->flow_control = param->flow_control != 0;
	mad->srq = param->srq != 0;
	mad->ece_options = id->endpoint.local_ece.options;
}

static void fill_req(struct sv_cma_id *id, const struct rdma_conn_param *param, struct sv_mad *req)
{
	uint32_t limit = id->cma->node->adapter.limits.max_qp_rd_atom;
	enum ibv_qp_type type = id->endpoint.id.qp_type;

	id->terms = (struct sv_cma_terms){
		.receive_psn = random_psn(id),
		.responder_resources = (uint8_t)sv_min(param->responder_resources, limit),
		.initiator_depth = (uint8_t)sv_min(param->initiator_depth, limit),
		.retry_count = (uint8_t)sv_min(param->retry_count, MAX_RETRY_COUNT),
		.ack_timeout = req->ack_timeout,
		.peer_may_read = param->responder_resources > 0,
	};
	offer_qp(id, param, req);
	req->ece_vendor = id->endpoint.local_ece.vendor_id;
	req->retry_count = id->terms.retry_count;
	if (type == IBV_QPT_UC) {
		req->transport = SV_MAD_TRANSPORT_UC;
	} else if (type == IBV_QPT_XRC_SEND) {
		/* An initiator never responds, so the fields about responding stay empty. */
		req->transport = SV_MAD_TRANSPORT_EXTENDED;
		req->extended_transport = SV_MAD_EXTENDED_XRC;
		req->responder_resources = req->retry_count = req->rnr_retry_count = req->srq = 0;
	}
}

static void fill_addresses(const struct sv_cma_id *id, struct sv_mad *request)
{
	struct sv_mad_ip ip = { .is_ipv6 = id->source.family == AF_INET6,
				.port_space = id->endpoint.id.ps,
				.source_port = id->source.port,
				.destination_port = id->destination.port };

	memcpy(ip.source, id->source.ip, sizeof(ip.source));
	memcpy(ip.destination, id->destination.ip, sizeof(ip.destination));
	sv_mad_ip_put(&ip, request);
}

int sv_cma_id_connect(struct rdma_cm_id *public, const struct rdma_conn_param *param)
{
	struct sv_cma_id *id = sv_cma_id_of(public);
	struct sv_mad request = { .kind = sv_cma_is_datagram(id) ? SV_MAD_SIDR_REQ : SV_MAD_REQ };

	if (id->phase != SV_CMA_ID_ROUTE_RESOLVED)
		return sv_cma_refuse_state(id, "have had RDMA_CM_EVENT_ROUTE_RESOLVED, and can connect only once");
	if (public->qp_type == IBV_QPT_XRC_RECV)
		return sv_refuse(sv_thread_why(), SV_BAD_ARGUMENT,
				 "IBV_QPT_XRC_RECV listens; IBV_QPT_XRC_SEND connects");
	if (sv_gid_is_group(id->destination.ip))
		return sv_refuse(sv_thread_why(), SV_BAD_ARGUMENT, "%s is a multicast group, which can only be joined",
				 sv_cma_ip_text(id->destination.ip).text);

	int error = check_depths(id, param);

	if (!error)
		error = check_private_data(param->private_data, param->private_data_len,
					   sv_mad_private_bytes(request.kind) - sv_cma_header_bytes(id), "a request");
	if (!error)
		error = sv_cma_events_reserve(id, SV_CMA_EVENTS_PER_CONNECTION);
	if (error)
		return error;
	sv_cma_path_to_request(id, &request);
	if (request.kind == SV_MAD_REQ)
		fill_req(id, param, &request);
	if (id->source.family == AF_IB)
		sv_cma_ib_request_put(id, &request);
	else
		fill_addresses(id, &request);
	put_private_data(request.private_data + sv_cma_header_bytes(id), param);
	if (!sv_cma_dial(id, &request))
		return sv_refuse(sv_thread_why(), SV_NO_MEMORY, "no memory for a connection");
	id->phase = SV_CMA_ID_CONNECTED;
	return 0;
}

static enum sv_mad_kind reply_kind(const struct sv_cma_id *id)
{
	return sv_cma_is_datagram(id) ? SV_MAD_SIDR_REP : SV_MAD_REP;
}

static bool was_withdrawn(const struct sv_cma_id *id)
{
	return id->conn && id->conn->passive && id->conn->state == SV_CM_CLOSED;
}

static int refuse_answer(const struct sv_cma_id *id)
{
	if (was_withdrawn(id))
		return sv_refuse(sv_thread_why(), SV_CM_STATE, "the client at %s %s before its request was answered",
				 sv_cma_address_text(&id->destination).text,
				 id->conn->cause == SV_CM_BY_DEATH ? "ended" : "gave up");
	return sv_cma_refuse_state(id, "come from an RDMA_CM_EVENT_CONNECT_REQUEST that is still unanswered");
}

int sv_cma_id_prepare_accept(struct rdma_cm_id *public, const struct rdma_conn_param *param)
{
	struct sv_cma_id *id = sv_cma_id_of(public);

	if (!id->conn || (id->conn->state != SV_CM_REQ_RCVD && id->conn->state != SV_CM_SIDR_REQ_RCVD))
		return refuse_answer(id);

	int error = check_depths(id, param);

	if (error)
		return error;
	/* The largest value stands for what the peer asked. */
	if (param->responder_resources != RDMA_MAX_RESP_RES)
		id->terms.responder_resources = param->responder_resources;
	if (param->initiator_depth != RDMA_MAX_INIT_DEPTH)
		id->terms.initiator_depth = param->initiator_depth;
	return 0;
}

int sv_cma_id_accept(struct rdma_cm_id *public, const struct rdma_conn_param *param)
{
	struct sv_cma_id *id = sv_cma_id_of(public);
	struct sv_mad reply = { .kind = reply_kind(id), .target_ack_delay = TARGET_ACK_DELAY };
	int error = check_private_data(param->private_data, param->private_data_len, sv_mad_private_bytes(reply.kind),
				       "a reply");

	/* As under Linux, the request has had its one answer. */
	if (error) {
		sv_why_add(sv_thread_why(), "; the request is rejected");
		sv_cm_reject(id->conn, SV_REJECT_CONSUMER, NULL, 0, sv_now());
		return error;
	}
	offer_qp(id, param, &reply);
	reply.ece_vendor = id->endpoint.remote_ece.vendor_id;
	if (sv_cma_is_datagram(id)) {
		reply.qkey = RDMA_UDP_QKEY;
	} else if (public->qp_type == IBV_QPT_XRC_RECV) {
		reply.eecn = reply.qp_num;
		reply.qp_num = 0;
		reply.initiator_depth = reply.flow_control = 0;
		reply.srq = 1;
	}
	put_private_data(reply.private_data, param);
	return sv_cm_accept(id->conn, &reply, sv_now()) ? 0 : refuse_answer(id);
}

int sv_cma_id_reject(struct rdma_cm_id *public, const void *data, size_t length, bool over_ece)
{
	struct sv_cma_id *id = sv_cma_id_of(public);
	size_t room = sv_mad_private_bytes(sv_cma_is_datagram(id) ? SV_MAD_SIDR_REP : SV_MAD_REJ);
	enum sv_reject_reason reason = over_ece ? SV_REJECT_VENDOR_OPTION : SV_REJECT_CONSUMER;
	int error = check_private_data(data, length, room, "a rejection");

	if (error)
		return error;
	/* It fails, as on Linux. But the program has what it wanted and could not have known, so nothing is said. */
	if (was_withdrawn(id))
		return EINVAL;
	return id->conn && sv_cm_reject(id->conn, reason, data, data ? length : 0, sv_now()) ? 0 : refuse_answer(id);
}

int sv_cma_id_establish(struct rdma_cm_id *public)
{
	struct sv_cma_id *id = sv_cma_id_of(public);

	if (id->conn && !id->conn->passive && id->terms.complete) {
		if (sv_cm_confirm(id->conn, sv_now()))
			return 0;
		if (id->conn->state == SV_CM_CLOSED || id->conn->state == SV_CM_ANSWERED)
			return ECONNRESET;
		/* rdma_disconnect was quicker, and RDMA_CM_EVENT_DISCONNECTED follows. */
		if (id->conn->state == SV_CM_DREQ_SENT)
			return 0;
	}
	return sv_cma_refuse_state(id, "have had RDMA_CM_EVENT_CONNECT_RESPONSE, and not be established yet");
}

int sv_cma_id_notify(struct rdma_cm_id *public, enum ibv_event_type event)
{
	struct sv_cma_id *id = sv_cma_id_of(public);

	if (event != IBV_EVENT_COMM_EST)
		return sv_refuse(sv_thread_why(), SV_BAD_ARGUMENT, "event is %d, and only IBV_EVENT_COMM_EST applies",
				 event);
	/* The usual outcome of the race with the RTU, which programs are told to ignore. */
	if (id->conn && id->conn->state == SV_CM_ESTABLISHED)
		return EISCONN;
	return id->conn && sv_cm_notify(id->conn, sv_now()) ? 0 : sv_cma_refuse_state(id, "have been accepted");
}

int sv_cma_id_disconnect(struct rdma_cm_id *public)
{
	struct sv_cma_id *id = sv_cma_id_of(public);

	if (!id->conn)
		return sv_cma_refuse_state(id, "have been connected or accepted");
	/* As under Linux, there being nothing to disconnect yet is no error. */
	sv_cm_disconnect(id->conn, sv_now());
	return 0;
}
