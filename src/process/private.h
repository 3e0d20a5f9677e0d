/*
 * All that librdmacm asks of libibverbs, which holds the process's state: one function that gives one table. It does
 * what the kernel does for the usual librdmacm. The two libraries must come from one build.
 */
#pragma once

#include "base/reason.h"
#include "cma/endpoint.h"

/*
 * Every function but `enter` is called between `enter` and `leave`, which frame a control call. Those that
 * return an int give 0 or an errno, with the facts in `why`. Those marked as waiting let go of the locks meanwhile.
 */
struct sv_private {
	/* Starts the CM if need be, and counts the call for --fault. The lock is held even if this fails. */
	int (*enter)(const char *call);
	/* The same for a call that cannot fail. */
	void (*enter_to_release)(void);
	/* Under --strict, reports an id that is destroyed or inherited. Gives EINVAL for the first. */
	int (*check_use)(const char *call, const struct rdma_cm_id *id);
	/* Both explain `error`, unless it is 0 or `why` has no text. A `call` of NULL is not traced. */
	void (*leave)(const char *call, int error);
	/* Runs verbs that take a CQ's lock, which comes before ours, with no lock held. */
	void (*unlocked)(void (*call)(void *), void *argument);
	void (*explain)(const char *call, int error);
	void (*trace_event)(const struct rdma_cm_event *event, const char *name);
	struct sv_why *(*why)(void);
	/* Changes in a forked child. */
	uint32_t (*epoch)(void);
	bool (*pd_in_use)(struct ibv_pd *pd);
	bool (*cq_in_use)(struct ibv_cq *cq);
	bool (*xrcd_in_use)(struct ibv_xrcd *xrcd);

	int (*create_channel)(struct rdma_event_channel **made);
	void (*destroy_channel)(struct rdma_event_channel *channel);
	/* Waits. */
	int (*get_event)(struct rdma_event_channel *channel, struct rdma_cm_event **event);
	void (*ack_event)(struct rdma_cm_event *event);
	int (*write_event)(struct rdma_cm_id *id, unsigned type, int status, uint64_t argument);
	/* Whether an event is queued for the id, or certain to come. */
	bool (*expects_event)(struct rdma_cm_id *id);
	/* Waits until the events that the program has fetched for this id are acknowledged. */
	void (*await_acks)(struct rdma_cm_id *id, const char *call);
	void (*migrate)(struct rdma_cm_id *id, struct rdma_event_channel *channel);

	int (*create_id)(struct rdma_event_channel *channel, enum rdma_port_space space, enum ibv_qp_type qp_type,
			 struct rdma_cm_id **made);
	/* Ends the id's connection, frees its port and withdraws its queued events. */
	void (*close_id)(struct rdma_cm_id *id);
	/* Once it is closed and its events are acknowledged. */
	void (*free_id)(struct rdma_cm_id *id);
	int (*set_option)(struct rdma_cm_id *id, int level, int name, const void *value, size_t length);

	int (*bind)(struct rdma_cm_id *id, const struct sockaddr *address);
	int (*resolve_addr)(struct rdma_cm_id *id, const struct sockaddr *source, const struct sockaddr *destination);
	int (*resolve_route)(struct rdma_cm_id *id);
	int (*listen)(struct rdma_cm_id *id, int backlog);

	int (*connect)(struct rdma_cm_id *id, const struct rdma_conn_param *param);
	/* Checks what `accept` will send, and makes `init_qp_attr` agree with it. */
	int (*prepare_accept)(struct rdma_cm_id *id, const struct rdma_conn_param *param);
	int (*accept)(struct rdma_cm_id *id, const struct rdma_conn_param *param);
	int (*reject)(struct rdma_cm_id *id, const void *data, size_t length, bool over_ece);
	/* ECONNRESET if the peer has withdrawn, in which case RDMA_CM_EVENT_REJECTED follows. */
	int (*establish)(struct rdma_cm_id *id);
	int (*notify)(struct rdma_cm_id *id, enum ibv_event_type event);
	int (*disconnect)(struct rdma_cm_id *id);
	int (*init_qp_attr)(struct rdma_cm_id *id, struct ibv_qp_attr *attr, int *mask);

	int (*join)(struct rdma_cm_id *id, const struct sockaddr *address, bool send_only, void *context);
	int (*leave_group)(struct rdma_cm_id *id, const struct sockaddr *address, struct sv_cma_group *group);
	const struct sv_cma_group *(*group_of_event)(struct rdma_cm_event *event);
};

/* What librdmacm was compiled against. */
#define SV_PRIVATE_BUILD SOFTVERBS_VERSION
#define SV_PRIVATE_SIZE (sizeof(struct sv_private) << 16 | sizeof(struct sv_cma_endpoint))

/* NULL for a different build. */
SV_EXPORT const struct sv_private *sv_private_table(const char *build, size_t size);
