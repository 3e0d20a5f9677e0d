/* Steps that the cases of librdmacm share. Each checks its own outcome. */
#pragma once

#include "api/harness/harness.h"

#include <rdma/rdma_cma.h>
#include <rdma/rdma_verbs.h>

#define LOOPBACK "127.0.0.1"

enum {
	RESOLVE_MS = 2000,
	REJECTED_NO_LISTENER = 8,
	REJECTED_BY_CONSUMER = 28
};

/* A call that must return -1 and set this errno. */
#define FAILS(call, want_errno) (errno = 0, EQ(call, -1), EQ(errno, want_errno))
/* A refusal that might be a probe is explained a second later. */
#define SAID(text) EVENTUALLY(strstr(case_output(), text))
#define SAID_NOTHING() CHECK(!strstr(case_output(), "softverbs: "))

/* A copy of an event, which has been acknowledged. */
struct happening {
	struct rdma_cm_id *id, *listen_id;
	int status;
	struct rdma_conn_param conn;
	struct rdma_ud_param ud;
	uint8_t data[256];
};

struct happening await_at(struct place at, struct rdma_event_channel *channel, enum rdma_cm_event_type type);
/* The next event on the id's channel, which must be of this type. */
#define AWAIT(id, type) await_at(AT, (id)->channel, RDMA_CM_EVENT_##type)
#define NO_EVENT(id) CHECK(!readable_within((id)->channel->fd, QUIET_MS))

/* Valid until the fourth call after this one. */
struct sockaddr *ip(const char *text, uint16_t port);
uint16_t port_of(struct rdma_cm_id *id);

/* Each of these ids has a channel of its own. */
struct rdma_cm_id *new_id(enum rdma_port_space space);
struct rdma_cm_id *bound_id(enum rdma_port_space space, const char *address, uint16_t port);
struct rdma_cm_id *listener_on(enum rdma_port_space space, const char *address);
struct rdma_cm_id *routed_id(enum rdma_port_space space, const char *address, uint16_t port);

void route(struct rdma_cm_id *id, const char *address, uint16_t port);
void give_qp(struct rdma_cm_id *id);

/* An id with a QP, whose request is on its way. */
struct rdma_cm_id *dial(const char *address, uint16_t port);
/* Accepts the listener's next request, with a QP. */
struct rdma_cm_id *pick_up(struct rdma_cm_id *listener);

struct link {
	struct rdma_cm_id *listener, *client, *server;
};

/* An established connection within this process. */
struct link link_up(void);
/* One SEND crosses. */
void prove(struct rdma_cm_id *from, struct rdma_cm_id *to);
/* Destroys the id and its QP, and leaves its channel. */
void drop(struct rdma_cm_id *id);
