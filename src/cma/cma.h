/*
 * The rdma_cm service of a process: ids, their ports and their events, on top of the state machines of cm/. Everything
 * here runs in a control call, or under the first shard's lock. A function that returns an int gives 0 or an errno,
 * with the facts in `why`.
 */
#pragma once

#include "cm/cm.h"
#include "cma/endpoint.h"
#include "datapath/routing.h"
#include "device/signal_fd.h"
#include "packet/mad_ip.h"

#define SV_CMA_PKEY 0xffff
#define SV_CMA_HOP_LIMIT 64

TAILQ_HEAD(sv_cma_events, sv_cma_event);

struct sv_cma_event {
	struct rdma_cm_event event;
	/* Whose destruction waits for it: the listener for a request, otherwise event.id. */
	struct sv_cma_id *owner;
	TAILQ_ENTRY(sv_cma_event) in_channel, in_owner;
	struct sv_cma_group group;
	uint8_t private_data[SV_MAD_MAX_PRIVATE];
};

struct sv_cma_channel {
	struct rdma_event_channel channel;
	struct sv_cma *cma;
	struct sv_signal_fd signal;
	struct sv_cma_events events;
	unsigned ids, readers;
	bool destroyed; /* and freed once it has neither */
};

/* An IP address as a GID, with its port in host order. */
struct sv_cma_address {
	uint8_t ip[16];
	uint32_t scope;
	uint16_t port;
	sa_family_t family;
	uint64_t service_id, service_mask; /* as AF_IB gave them; sv_cma_ib_address_adopt() finds the port */
};

enum sv_cma_phase {
	SV_CMA_ID_IDLE,
	SV_CMA_ID_BOUND,
	SV_CMA_ID_LISTENING,
	SV_CMA_ID_ADDRESS_RESOLVED,
	SV_CMA_ID_ROUTE_RESOLVED,
	SV_CMA_ID_CONNECTED, /* from the first message on; `conn` has the finer state */
	SV_CMA_ID_CLOSED,    /* being destroyed, or its channel was */
	SV_CMA_ID_INHERITED, /* it belongs to the parent of this process */
};

/* What the two sides have agreed for the QP. */
struct sv_cma_terms {
	uint32_t remote_qp, send_psn, receive_psn;
	uint8_t responder_resources, initiator_depth;
	uint8_t retry_count, rnr_retry_count;
	uint8_t ack_timeout;
	bool peer_may_read;
	bool complete; /* the peer's REQ or REP is in */
};

struct sv_cma_id {
	struct sv_cma_endpoint endpoint;
	struct sv_cma *cma;
	struct sv_device *device; /* that of its source address, once it has one */
	enum sv_cma_phase phase;
	LIST_ENTRY(sv_cma_id) in_service;

	struct sv_cma_channel *channel; /* NULL for a request that the program has not fetched */
	struct sv_cma_events queued;    /* those in the channel */
	struct sv_cma_events spares;    /* so that reporting never needs memory */
	_Atomic uint32_t unacknowledged;
	bool awaiting_acks;

	struct sv_cma_address source, destination;
	struct sv_cma_binding *binding;
	LIST_ENTRY(sv_cma_id) in_binding;
	bool port_was_chosen, port_is_reserved;
	bool reuse_address, ipv6_only, has_ack_timeout;
	uint8_t type_of_service, ack_timeout;

	/* Of a bound id: requests that wait for rdma_listen, or for room in the backlog. */
	TAILQ_HEAD(, sv_cma_id) held;
	unsigned held_count, backlog, unfetched;
	struct sv_listener_record *listed;
	/* Of such a request. */
	TAILQ_ENTRY(sv_cma_id) in_held;
	struct sv_cma_event *request;

	struct sv_cm_peer peer;
	struct ibv_sa_path_rec path;
	uint8_t gid_index;
	bool peer_is_here; /* on this fabric */
	struct sv_cm_conn *conn;
	uint64_t request_name; /* see sv_cma_request_name() */
	struct sv_cma_terms terms;
	/* Allows for a late rdma_listen: on a bound id for the requests that it holds, on a client for its own. */
	struct sv_timer grace;
	sv_time dialled_at, redial_until;
	TAILQ_ENTRY(sv_cma_id) in_watch;
	bool watched;

	LIST_HEAD(, sv_cma_membership) groups;
	struct sv_object object; /* only for its tombstone */
};

/* The MADs that wait for one process, or with number 0 for the wire. See link.c. */
struct sv_cma_outbox {
	struct sv_queued_mad *first, *last;
	unsigned count;
	bool lost; /* the link lost a MAD, so the process may be dead */
};

/* With more peers than this, each is probed less often. It bounds the descriptors of one round. */
#define SV_CMA_PEERS_PER_ROUND 16

/* See liveness.c. */
struct sv_cma_liveness {
	TAILQ_HEAD(, sv_cma_id) ids;
	unsigned id_count, probe_count;
	struct sv_timer timer;
	/* One connection speaks for all those with its peer's process. */
	struct sv_cma_probe {
		uint8_t host[16];
		uint32_t local_id, remote_id;
		int fd;
	} probes[SV_CMA_PEERS_PER_ROUND];
};

#define SV_CMA_PORT_SPACES 4

struct sv_cma {
	struct sv_service service;
	struct sv_datapath *datapath;
	struct sv_node *node;
	struct sv_cm_ops ops;
	bool running;
	uint32_t epoch;
	uint32_t mad_psn;
	uint32_t next_port; /* counts from the first that may be chosen; 0 for anywhere */
	struct sv_cm cm;
	struct sv_timer timer;
	LIST_HEAD(, sv_cma_id) ids;
	struct sv_cma_outbox outboxes[SV_SLOTS];
	struct sv_timer retry_timer;
	sv_time retry_pause;
	struct sv_cma_liveness liveness;
	struct sv_cma_binding *bindings;
	/* The ports that this process has reserved, which the kernel would let it reserve again. */
	uint8_t reserved[(SV_CMA_PORT_SPACES << 16) / 8];
};

static inline struct sv_cma *sv_cma_of(struct sv_cm *cm)
{
	return sv_container_of(cm, struct sv_cma, cm);
}

static inline bool sv_cma_has_wire(const struct sv_cma *cma)
{
	return sv_datapath_wire(cma->datapath) != NULL;
}

static inline struct sv_cma_id *sv_cma_id_of(struct rdma_cm_id *id)
{
	return sv_container_of(id, struct sv_cma_id, endpoint.id);
}

static inline bool sv_cma_is_datagram(const struct sv_cma_id *id)
{
	return id->endpoint.id.qp_type == IBV_QPT_UD;
}

/* How much of a request's private data is not the program's. */
static inline size_t sv_cma_header_bytes(const struct sv_cma_id *id)
{
	return id->source.family == AF_IB ? 0 : SV_MAD_IP_BYTES;
}

/* service.c */

void sv_cma_init(struct sv_cma *cma, struct sv_datapath *datapath);
/* The process has joined the fabric, and stays on it. */
void sv_cma_start(struct sv_cma *cma);
/* Until then the CM has no ids and so keeps no state, but this lets it refuse what arrives. */
void sv_cma_prepare(struct sv_cma *cma);
/* Call before the lock is dropped, after anything that may have moved one of the CM's timers. */
void sv_cma_arm_timer(struct sv_cma *cma);
void sv_cma_peer_died(struct sv_service *service, unsigned slot);

/* link.c */

void sv_cma_link_send(struct sv_cm *cm, const struct sv_cm_peer *peer, const uint8_t bytes[SV_MAD_BYTES]);
/* Drops what waits to be sent to a process. */
void sv_cma_link_discard(struct sv_cma *cma, unsigned slot);
void sv_cma_link_forget(struct sv_cma *cma);
/* The service's `input`. */
bool sv_cma_input(struct sv_service *service, const struct sv_pkt *pkt, unsigned slot, bool may_wait);
/* The datagram that carries a MAD. */
struct sv_pkt sv_cma_packet(struct sv_cma *cma, const uint8_t mad[SV_MAD_BYTES]);
struct sv_cm_peer sv_cma_local_peer(const struct sv_cma *cma, unsigned slot);

/* channel.c */

int sv_cma_channel_create(struct sv_cma *cma, struct rdma_event_channel **made);
void sv_cma_channel_destroy(struct rdma_event_channel *channel);
int sv_cma_event_get(struct rdma_event_channel *channel, struct rdma_cm_event **event);
void sv_cma_event_ack(struct rdma_cm_event *event);
void sv_cma_await_acks(struct rdma_cm_id *id, const char *call);
/* Moves the id and its queued events. NULL, for an id with no events, leaves it without a channel. */
void sv_cma_migrate(struct rdma_cm_id *id, struct rdma_event_channel *channel);
/* Makes sure that the next `count` calls of sv_cma_event_new() succeed. */
int sv_cma_events_reserve(struct sv_cma_id *id, unsigned count);
struct sv_cma_event *sv_cma_event_new(struct sv_cma_id *id, enum rdma_cm_event_type type, int status);
void sv_cma_event_set_data(struct sv_cma_event *event, const uint8_t *data, size_t length);
void sv_cma_event_post(struct sv_cma_id *owner, struct sv_cma_event *event);
/* Posts an event that librdmacm or the program made. */
int sv_cma_event_write(struct rdma_cm_id *id, unsigned type, int status, uint64_t argument);
/* Takes a queued event back, and frees it. */
void sv_cma_event_withdraw(struct sv_cma_event *event);

/* id.c */

struct sv_cma_id *sv_cma_id_new(struct sv_cma *cma, enum rdma_port_space space, enum ibv_qp_type qp_type);
int sv_cma_id_create(struct sv_cma *cma, struct rdma_event_channel *channel, enum rdma_port_space space,
		     enum ibv_qp_type qp_type, struct rdma_cm_id **made);
void sv_cma_id_end_connection(struct sv_cma_id *id);
void sv_cma_id_close(struct rdma_cm_id *id);
void sv_cma_id_free(struct rdma_cm_id *id);
/* In a forked child: lets go of everything, and tells nobody. */
void sv_cma_id_forget(struct sv_cma_id *id);
int sv_cma_set_option(struct rdma_cm_id *id, int level, int name, const void *value, size_t length);

/* ports.c */

/* Binds id->source, and chooses its port if that is 0. */
int sv_cma_port_bind(struct sv_cma_id *id, bool for_client);
/* The id will never listen, so its port can be held more cheaply. */
void sv_cma_port_make_client(struct sv_cma_id *id);
/* A listener shares its address with nobody, whatever RDMA_OPTION_ID_REUSEADDR says. */
int sv_cma_port_make_exclusive(struct sv_cma_id *id);
void sv_cma_port_unbind(struct sv_cma_id *id);
/* The process that has bound the address, or a wildcard that covers it; or 0. */
unsigned sv_cma_port_holder(struct sv_cma *cma, uint16_t space, const uint8_t ip[16], uint16_t port);
bool sv_cma_port_is_bound_anywhere(struct sv_cma *cma, uint16_t space, uint16_t port);
/* This process's listener for it, or else an id that is bound there and may yet listen. */
struct sv_cma_id *sv_cma_port_find(struct sv_cma *cma, uint16_t space, const uint8_t ip[16], uint16_t port);
/* The name that leads other processes to the one that is answering a request from another host. */
uint64_t sv_cma_request_name(const uint8_t requester[16], uint32_t request_id);

/* address.c */

int sv_cma_address_read(const struct sockaddr *socket_address, struct sv_cma_address *address);
bool sv_cma_is_wildcard(const uint8_t ip[16]);
/* Shows id->source and id->destination to the program. */
void sv_cma_addresses_publish(struct sv_cma_id *id);
int sv_cma_bind(struct rdma_cm_id *id, const struct sockaddr *address);
int sv_cma_resolve_addr(struct rdma_cm_id *id, const struct sockaddr *source, const struct sockaddr *destination);

/* ib_address.c */

void sv_cma_ib_address_read(const struct sockaddr *socket_address, struct sv_cma_address *address);
void sv_cma_ib_address_write(const struct sv_cma_address *address, uint16_t space, struct sockaddr_storage *out);
/* Completes an address that was read, for this id. It leaves those of other families alone. */
int sv_cma_ib_address_adopt(const struct sv_cma_id *id, struct sv_cma_address *address, bool is_destination);
void sv_cma_ib_request_put(const struct sv_cma_id *id, struct sv_mad *request);
/* What a request's IP header would say, from the GIDs of its packet. False if it is for another kind of service. */
bool sv_cma_ib_request_get(const struct sv_mad *request, const uint8_t source[16], const uint8_t destination[16],
			   struct sv_mad_ip *ends);

/* path.c */

/* Gives RDMA_CM_EVENT_ADDR_CHANGE to the ids on an address that was removed, or moved to another interface. */
void sv_cma_address_left(struct sv_device *device, const uint8_t ip[16]);
void sv_cma_device_removed(struct sv_device *device);
/* Puts the id on the device, with the GIDs for its addresses. id->peer_is_here must be set. */
void sv_cma_path_choose(struct sv_cma_id *id);
/* The same for the receiver of a request, which also sets the route. */
void sv_cma_path_accept(struct sv_cma_id *id, const struct sv_mad *request);
int sv_cma_resolve_route(struct rdma_cm_id *id);
int sv_cma_path_set(struct sv_cma_id *id, const void *records, size_t length);
void sv_cma_path_to_request(const struct sv_cma_id *id, struct sv_mad *request);
struct ibv_ah_attr sv_cma_path_to_ah(const struct sv_cma_id *id);
int sv_cma_init_qp_attr(struct rdma_cm_id *id, struct ibv_qp_attr *attr, int *mask);

/* listen.c */

int sv_cma_listen(struct rdma_cm_id *id, int backlog);
int sv_cma_admit(struct sv_cm_conn *conn, const struct sv_mad *request);
/* The program has fetched a request: gives it its listener's channel, and makes room in the backlog. */
void sv_cma_request_fetched(struct sv_cma_id *listener, struct sv_cma_id *request);
/* Refuses the requests that the program has not seen. */
void sv_cma_listener_close(struct sv_cma_id *listener);
/* Other processes need no longer pass this request's repeats on. */
void sv_cma_request_unname(struct sv_cma_id *id);

/* connect.c */

/* The most events that one connection reports after its request. */
#define SV_CMA_EVENTS_PER_CONNECTION 3

int sv_cma_id_connect(struct rdma_cm_id *id, const struct rdma_conn_param *param);
int sv_cma_id_prepare_accept(struct rdma_cm_id *id, const struct rdma_conn_param *param);
int sv_cma_id_accept(struct rdma_cm_id *id, const struct rdma_conn_param *param);
int sv_cma_id_reject(struct rdma_cm_id *id, const void *data, size_t length, bool over_ece);
int sv_cma_id_establish(struct rdma_cm_id *id);
int sv_cma_id_notify(struct rdma_cm_id *id, enum ibv_event_type event);
int sv_cma_id_disconnect(struct rdma_cm_id *id);

/* dial.c */

/* Gives the id a new connection, which sends the request. False if memory is short. */
bool sv_cma_dial(struct sv_cma_id *id, struct sv_mad *request);
/* Whether this REJ or SIDR_REP is to be kept from the program, because the request will be sent again. */
bool sv_cma_will_redial(struct sv_cma_id *id, const struct sv_mad *answer);

/* report.c */

/* Takes the peer's REQ or REP into id->terms, and into the event that reports it. */
void sv_cma_take_terms(struct sv_cma_id *id, const struct sv_mad *mad, struct sv_cma_event *event);
void sv_cma_report(struct sv_cm_conn *conn, enum sv_cm_news news, const struct sv_mad *mad);

/* liveness.c */

/* Begins and ends the watch for the death of an established connection's peer on another host. */
void sv_cma_watch(struct sv_cma_id *id);
void sv_cma_unwatch(struct sv_cma_id *id);
void sv_cma_watch_forget(struct sv_cma *cma);
/* The service's `exiting`. */
void sv_cma_end_remote_connections(struct sv_service *service);

/* multicast.c */

int sv_cma_join(struct rdma_cm_id *id, const struct sockaddr *address, bool send_only, void *context);
int sv_cma_leave(struct rdma_cm_id *id, const struct sockaddr *address, struct sv_cma_group *group);
void sv_cma_leave_all(struct sv_cma_id *id);

/* explain.c */

struct sv_cma_text {
	char text[96];
};

/* IPv4 as people write it, and not as a GID. */
struct sv_gid_text sv_cma_ip_text(const uint8_t ip[16]);
struct sv_cma_text sv_cma_address_text(const struct sv_cma_address *address);
const char *sv_cma_space_name(unsigned space);
/* Refuses a call that the id's state does not allow. `needed` completes "it must ...". */
int sv_cma_refuse_state(const struct sv_cma_id *id, const char *needed);
/* Explains the error event whose facts are in `why`. */
void sv_cma_explain_event(const struct sv_cma_id *id, const char *event, int status);
/* These explain an event from the id's connection. */
void sv_cma_explain_rejection(const struct sv_cma_id *id, const struct sv_mad *rej);
void sv_cma_explain_sidr_refusal(const struct sv_cma_id *id, const struct sv_mad *rep);
void sv_cma_explain_silence(const struct sv_cma_id *id);
void sv_cma_trace(const struct sv_cm_conn *conn, enum sv_cm_state from, const char *input);
