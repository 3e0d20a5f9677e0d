/* Listeners: which requests reach one, the backlog, and the ids that requests become. */
#include "cma/cma.h"

#include "base/names.h"
#include "core/address.h"
#include "device/port.h"
#include "os/netif.h"
#include "os/system.h"

#include <stdlib.h>

#define MAX_BACKLOG 1024
/* Requests beyond the backlog and these are ignored, and their senders ask again. */
#define MAX_HELD 1024
/* Some servers announce their port between rdma_bind_addr and rdma_listen, and count on being quicker than a client. */
#define GRACE (250 * SV_MS)

static void show_in_listing(struct sv_cma_id *id)
{
	struct sv_listener_record *record = id->cma->node->public->listeners;

	while (record->port_space) {
		if (++record == id->cma->node->public->listeners + SV_MAX_LISTED)
			return;
	}
	record->port = id->source.port;
	record->backlog = id->backlog;
	memcpy(record->address, id->source.ip, sizeof(record->address));
	record->port_space = id->endpoint.id.ps;
	id->listed = record;
}

static struct sv_cma_id *take_held(struct sv_cma_id *listener)
{
	struct sv_cma_id *request = TAILQ_FIRST(&listener->held);

	TAILQ_REMOVE(&listener->held, request, in_held);
	listener->held_count--;
	return request;
}

static void fill_backlog(struct sv_cma_id *listener)
{
	while (listener->held_count && listener->unfetched < listener->backlog) {
		struct sv_cma_id *request = take_held(listener);

		listener->unfetched++;
		sv_cma_event_post(listener, request->request);
		request->request = NULL;
	}
}

void sv_cma_request_fetched(struct sv_cma_id *listener, struct sv_cma_id *request)
{
	request->endpoint.id.context = listener->endpoint.id.context;
	sv_cma_migrate(&request->endpoint.id, listener->endpoint.id.channel);
	listener->unfetched--;
	fill_backlog(listener);
}

void sv_cma_request_unname(struct sv_cma_id *id)
{
	if (id->request_name)
		sv_name_release(&id->cma->node->fabric, id->request_name);
	id->request_name = 0;
}

static void discard_request(struct sv_cma_id *request)
{
	free(request->request);
	sv_cma_id_close(&request->endpoint.id);
	sv_cma_id_free(&request->endpoint.id);
}

static void refuse_held(struct sv_cma_id *id)
{
	while (id->held_count) {
		struct sv_cma_id *request = take_held(id);

		if (request->conn && id->phase != SV_CMA_ID_LISTENING)
			sv_cm_reject(request->conn, SV_REJECT_INVALID_SERVICE_ID, NULL, 0, sv_now());
		discard_request(request);
	}
}

static void grace_ended(struct sv_timer *timer, sv_time now sv_unused)
{
	refuse_held(sv_container_of(timer, struct sv_cma_id, grace));
}

void sv_cma_listener_close(struct sv_cma_id *listener)
{
	refuse_held(listener);
	for (struct sv_cma_event *event = TAILQ_FIRST(&listener->queued), *next; event; event = next) {
		next = TAILQ_NEXT(event, in_owner);
		if (event->event.listen_id) {
			discard_request(sv_cma_id_of(event->event.id));
			sv_cma_event_withdraw(event);
		}
	}
	if (listener->listed)
		listener->listed->port_space = 0;
	listener->listed = NULL;
}

int sv_cma_listen(struct rdma_cm_id *public, int backlog)
{
	struct sv_cma_id *id = sv_cma_id_of(public);
	int error = 0;

	if (id->phase == SV_CMA_ID_IDLE)
		error = sv_cma_bind(public, (struct sockaddr *)&(struct sockaddr_in){ .sin_family = AF_INET });
	else if (id->phase != SV_CMA_ID_BOUND)
		error = sv_cma_refuse_state(id, "be new, or only bound");
	if (!error)
		error = sv_cma_port_make_exclusive(id);
	if (error)
		return error;
	id->phase = SV_CMA_ID_LISTENING;
	id->backlog = backlog > 0 && backlog < MAX_BACKLOG ? (unsigned)backlog : MAX_BACKLOG;
	sv_timer_cancel(&id->cma->cm.timers, &id->grace);
	show_in_listing(id);
	fill_backlog(id);
	return 0;
}

/* The type of QP that would answer the request, or 0. */
static enum ibv_qp_type responder_type(const struct sv_mad *request)
{
	if (request->kind == SV_MAD_SIDR_REQ)
		return IBV_QPT_UD;
	switch (request->transport) {
	case SV_MAD_TRANSPORT_RC:
		return IBV_QPT_RC;
	case SV_MAD_TRANSPORT_UC:
		return IBV_QPT_UC;
	case SV_MAD_TRANSPORT_EXTENDED:
		return request->extended_transport == SV_MAD_EXTENDED_XRC ? IBV_QPT_XRC_RECV : 0;
	default:
		return 0;
	}
}

static int check_request(const struct sv_cma_id *listener, const struct sv_mad *request)
{
	enum ibv_qp_type type = listener->endpoint.id.qp_type;

	if (responder_type(request) != type) {
		sv_refuse(sv_thread_why(), SV_CONNECTION,
			  "the request needs a listener of qp_type %s, and this one has %s",
			  sv_qp_type_name(responder_type(request)), sv_qp_type_name(type));
		sv_explain(&listener->cma->node->adapter, "a connection request to %s was rejected",
			   sv_cma_address_text(&listener->source).text);
		return SV_REJECT_CONSUMER;
	}
	if (request->kind == SV_MAD_REQ && (request->mtu < IBV_MTU_256 || request->mtu > IBV_MTU_4096))
		return SV_REJECT_INVALID_MTU;
	return listener->held_count < MAX_HELD ? 0 : SV_CM_IGNORE;
}

static struct sv_cma_address address_from(const struct sv_mad_ip *ip, const uint8_t address[16], uint16_t port,
					  uint32_t ifindex)
{
	struct sv_cma_address result = { .family = ip->is_ipv6 ? AF_INET6 : AF_INET, .port = port };

	memcpy(result.ip, address, sizeof(result.ip));
	result.scope = sv_gid_is_link_local(address) ? ifindex : 0;
	return result;
}

static void describe_request(struct sv_cma_id *id, const struct sv_cma_id *listener, const struct sv_mad *request,
			     const struct sv_mad_ip *ip)
{
	struct sv_cma_event *event = id->request = sv_cma_event_new(id, RDMA_CM_EVENT_CONNECT_REQUEST, 0);

	id->source = address_from(ip, ip->destination, ip->destination_port, id->peer.path.ifindex);
	id->destination = address_from(ip, ip->source, ip->source_port, id->peer.path.ifindex);
	if (listener->source.family == AF_IB)
		id->source.family = id->destination.family = AF_IB;
	sv_cma_addresses_publish(id);
	sv_cma_path_accept(id, request);
	if (request->kind == SV_MAD_REQ)
		sv_cma_take_terms(id, request, event);
	sv_cma_event_set_data(event, request->private_data + sv_cma_header_bytes(id),
			      sv_mad_private_bytes(request->kind) - sv_cma_header_bytes(id));
}

static struct sv_cma_id *new_request(struct sv_cma_id *listener, struct sv_cm_conn *conn)
{
	struct sv_cma_id *id = sv_cma_id_new(listener->cma, listener->endpoint.id.ps, listener->endpoint.id.qp_type);

	if (!id)
		return NULL;
	if (sv_cma_events_reserve(id, 1 + SV_CMA_EVENTS_PER_CONNECTION)) {
		sv_cma_id_free(&id->endpoint.id);
		return NULL;
	}
	id->phase = SV_CMA_ID_CONNECTED;
	id->conn = conn;
	conn->owner = id;
	id->peer = conn->peer;
	id->peer_is_here = conn->peer.slot;
	id->type_of_service = listener->type_of_service;
	id->ack_timeout = listener->ack_timeout;
	id->has_ack_timeout = listener->has_ack_timeout;
	if (!id->peer_is_here) {
		uint64_t name = sv_cma_request_name(conn->peer.path.dgid, conn->remote_id);

		id->request_name = sv_name_share(&id->cma->node->fabric, name) ? 0 : name;
	}
	return id;
}

/* Another host may ask only for the address that it sent to, on an interface that --roce covers. */
static bool may_ask_for(struct sv_cma *cma, const struct sv_cm_peer *peer, const uint8_t address[16])
{
	if (peer->slot)
		return true;
	return sv_gid_equal(address, peer->path.sgid) &&
	       (sv_device_with_address(cma->node, address) || sv_netif_is_loopback(address));
}

static struct sv_cma_id *listener_at(struct sv_cma *cma, const struct sv_cm_peer *peer, const struct sv_mad_ip *ip)
{
	return may_ask_for(cma, peer, ip->destination)
		       ? sv_cma_port_find(cma, ip->port_space, ip->destination, ip->destination_port)
		       : NULL;
}

/* An AF_IB listener goes by the packet's GIDs, whatever the private data may look like. */
static struct sv_cma_id *find_listener(const struct sv_cm_conn *conn, const struct sv_mad *request,
				       struct sv_mad_ip *ip)
{
	struct sv_cma *cma = sv_cma_of(conn->cm);
	struct sv_cma_id *listener;

	if (!sv_cma_ib_request_get(request, conn->peer.path.dgid, conn->peer.path.sgid, ip))
		return NULL;
	if ((listener = listener_at(cma, &conn->peer, ip)) && listener->source.family == AF_IB)
		return listener;
	return sv_mad_ip_get(request, ip) ? listener_at(cma, &conn->peer, ip) : NULL;
}

int sv_cma_admit(struct sv_cm_conn *conn, const struct sv_mad *request)
{
	struct sv_mad_ip ip;
	struct sv_cma_id *listener = find_listener(conn, request, &ip);

	if (!listener)
		return SV_REJECT_INVALID_SERVICE_ID;

	int verdict = check_request(listener, request);

	if (verdict)
		return verdict;

	struct sv_cma_id *id = new_request(listener, conn);

	if (!id)
		return SV_REJECT_NO_RESOURCES;
	describe_request(id, listener, request, &ip);
	id->request->event.listen_id = &listener->endpoint.id;
	TAILQ_INSERT_TAIL(&listener->held, id, in_held);
	listener->held_count++;
	if (listener->phase == SV_CMA_ID_LISTENING) {
		fill_backlog(listener);
	} else if (!listener->grace.armed) {
		listener->grace.fire = grace_ended;
		sv_timer_arm(&id->cma->cm.timers, &listener->grace, sv_now() + GRACE);
	}
	return 0;
}
