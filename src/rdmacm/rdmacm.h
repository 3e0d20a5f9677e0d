/*
 * What the files of librdmacm share. An exported call runs between sv_rdmacm_begin() and sv_rdmacm_end(), as a control
 * call. Inside, a function returns 0 or an errno, and leaves the facts in sv_rdmacm->why().
 */
#pragma once

#include "process/private.h"

#include <rdma/rdma_verbs.h>

/* Set by the first call. Whoever has an id or a channel may rely on it. */
extern const struct sv_private *_Atomic sv_rdmacm;

/* Events that older headers do not name. */
enum {
	SV_CM_EVENT_ADDRINFO_RESOLVED = 16,
	SV_CM_EVENT_ADDRINFO_ERROR,
	SV_CM_EVENT_USER,
};

/* addrinfo.c. The body of rdma_getaddrinfo, for no lock held. */
int sv_rdmacm_look_up(const char *node, const char *service, const struct rdma_addrinfo *hints,
		      struct rdma_addrinfo **result);

/* call.c */

/* Always to be followed by sv_rdmacm_end(). */
int sv_rdmacm_begin(const char *call);
/* The same for a call on an id. */
int sv_rdmacm_begin_on(const char *call, const struct rdma_cm_id *id);
/* Gives what the call returns: 0, or -1 with errno set. */
int sv_rdmacm_end(const char *call, int error);
/* Passes on the errno of a verb, which has explained itself. */
int sv_rdmacm_from_verb(int error);

/* device.c */

/* Sets id->verbs and id->pd, once the id's address has put it on a device. */
int sv_rdmacm_attach_device(struct rdma_cm_id *id);
void sv_rdmacm_detach_device(struct rdma_cm_id *id);
/* Refuses an id that is on no device. */
int sv_rdmacm_need_device(struct rdma_cm_id *id);
/* The XRC domain of all this process's ids that name none. */
int sv_rdmacm_shared_xrcd(struct rdma_cm_id *id, struct ibv_xrcd **xrcd);

/* events.c */

/* On a synchronous id, waits for the outcome of the call just made and keeps it in id->event. */
int sv_rdmacm_complete(struct rdma_cm_id *id);
int sv_rdmacm_get_event(struct rdma_event_channel *channel, struct rdma_cm_event **event);
/* Acknowledges id->event, if there is one. */
void sv_rdmacm_drop_event(struct rdma_cm_id *id);

/* id.c */

/* A `qp_type` of 0 is the port space's own. */
int sv_rdmacm_create_id(struct rdma_event_channel *channel, void *context, enum rdma_port_space space,
			enum ibv_qp_type qp_type, struct rdma_cm_id **made);
void sv_rdmacm_destroy_id(struct rdma_cm_id *id);
/* Gives the id a channel of its own. */
int sv_rdmacm_make_synchronous(struct rdma_cm_id *id);
int sv_rdmacm_bind(struct rdma_cm_id *id, const struct sockaddr *address);
int sv_rdmacm_resolve_addr(struct rdma_cm_id *id, const struct sockaddr *source, const struct sockaddr *destination);
int sv_rdmacm_resolve_route(struct rdma_cm_id *id);

/* queues.c */

int sv_rdmacm_create_qp(struct rdma_cm_id *id, struct ibv_pd *pd, struct ibv_qp_init_attr *attr);
/* These two do nothing for an id without a QP. */
int sv_rdmacm_start_qp(struct rdma_cm_id *id);
int sv_rdmacm_fail_qp(struct rdma_cm_id *id);
