/*
 * The adapter: all that one process's devices share, and what they ask of their host. Whoever creates, modifies or
 * destroys an object holds every shard's lock. Whoever posts or passes in a packet holds that QP's shard's.
 * A function that can fail returns an errno and leaves the facts in sv_why().
 */
#pragma once

#include "base/counters.h"
#include "base/random.h"
#include "base/reason.h"
#include "base/records.h"
#include "base/table.h"
#include "base/timer.h"
#include "core/limits.h"

#include <sys/queue.h>
#include <sys/uio.h>

struct sv_adapter;
struct sv_cq;
struct sv_key_use;
struct sv_mr;
struct sv_pkt;
struct sv_qp;
struct sv_region;
struct sv_shard;
struct sv_wqe;

/* A stale number finds a new object only after this many others have been freed. Each costs a cell of a table. */
#define SV_NUMBER_QUARANTINE 1024

enum sv_kind {
	/* In the order in which closing a context destroys them. */
	SV_KIND_AUXILIARY, /* see core/auxiliary.h */
	SV_KIND_QP,
	SV_KIND_SRQ,
	SV_KIND_MW,
	SV_KIND_MR,
	SV_KIND_AH,
	SV_KIND_CQ,
	SV_KIND_XRCD,
	SV_KIND_DM,
	SV_KIND_PD,
	SV_KIND_TD,
	SV_KINDS,
};

/* The part that every verbs object has. */
struct sv_object {
	LIST_ENTRY(sv_object) link;         /* in its context, newest first */
	uint32_t epoch;                     /* differs from the adapter's in a forked child */
	uint32_t handle;                    /* as it was given out; the program can change the public one */
	uint32_t users;                     /* objects that keep it from being destroyed */
	uint32_t events_fetched;            /* asynchronous events that the program must acknowledge */
	struct sv_diagnostics *diagnostics; /* NULL until they are needed: see core/diagnostics.h */
};

struct sv_gid {
	uint8_t raw[16]; /* zeros in an empty slot */
	uint32_t ifindex;
};

/* A device and its ports, which all have the same addresses. */
struct sv_device {
	struct ibv_device ibv;
	char provider_padding[256]; /* vendor libraries read what they take to follow an ibv_device */
	struct sv_adapter *adapter;
	struct sv_counters *counters; /* the first shard's, for what no QP counts */
	uint64_t guid;
	uint16_t lid;
	uint8_t index;
	bool ethernet, down;
	enum ibv_mtu active_mtu;
	struct sv_gid gids[SV_MAX_GIDS];
	uint32_t objects[SV_KINDS];
	/*
	 * A QP on an unplugged port points at a copy of its device that is down, so the data path has nothing more to
	 * test. The copy's `plugged` leads back. Both may be NULL.
	 */
	struct sv_device *unplugged, *plugged;
};

struct sv_context {
	struct sv_device *device;
	LIST_HEAD(, sv_object) objects[SV_KINDS];
	struct verbs_context verbs;
};

/* The host's answer when offered a one-sided request. */
enum sv_direct {
	SV_DIRECT_DECLINED, /* send it as packets, from the start */
	SV_DIRECT_DONE,     /* by sv_direct_finish() */
	SV_DIRECT_PARTLY,   /* offer it again soon */
	SV_DIRECT_LATER,    /* offer it again once all earlier requests are complete */
};

struct sv_adapter_ops {
	sv_time (*now)(struct sv_adapter *adapter);
	uint64_t (*wall_clock_ns)(struct sv_adapter *adapter);
	/* The calling thread's last failure. */
	struct sv_why *(*why)(const struct sv_adapter *adapter);
	/* Returns an enum sv_sent. */
	int (*send)(struct sv_qp *qp, const struct sv_route *route, const struct sv_pkt *pkt);
	/*
	 * Tells the process that sent a request, if it is on this fabric, that it was dropped and why. With no packet,
	 * it is the QP's answers to its peer that were.
	 */
	void (*dropped)(struct sv_qp *qp, const struct sv_pkt *pkt);
	/* Sends a raw QP's frame. EAGAIN: its link is full. EINPROGRESS: the host will give the QP another turn. */
	int (*send_frame)(struct sv_qp *qp, const struct sv_wqe *wqe);
	/* Asked only for QPs with `direct`. `idle` says that all earlier requests are complete. */
	enum sv_direct (*direct)(struct sv_qp *qp, struct sv_wqe *wqe, bool idle);
	/* How many PSNs the direct copies of a QP's peer have used in this life of the QP: see struct sv_copied. */
	uint32_t (*copied)(const struct sv_qp *qp);
	/*
	 * Returns once no peer is copying under this withdrawn key record, or through this withdrawn QP. The other is
	 * 0. With `may_unlock` the caller holds every shard's lock, and traffic goes on while it waits.
	 */
	void (*revoke)(struct sv_adapter *adapter, uint32_t key_index, const struct sv_qp *qp, bool may_unlock);
	/* Runs the program's own code, or a wait, with no lock held. Not from the data path. */
	void (*unlocked)(struct sv_adapter *adapter, void (*call)(void *), void *argument);
	/* Both are in use from now on, under one lock. They may be the same. */
	void (*join_shards)(struct sv_shard *a, struct sv_shard *b);
	/* A region is about to cover this memory; or, with NULL, no longer covers any. */
	void (*cover)(struct sv_mr *mr, const struct sv_region *region);
	/* sv_queue_name_holder(), since the queues are a layer above. */
	bool (*name_holder)(struct sv_why *why, enum sv_kind kind, struct sv_object *object, const void *held);
	/* Fills in where a path leads. */
	void (*route)(struct sv_device *device, struct sv_route *route);
	/* May be NULL. For an explanation: whether a path on the wire leads through a router. */
	bool (*is_routed)(const struct sv_path *path);
	/* May be NULL. Whether the code at this address is known to leave completions in a CQ that it arms. */
	bool (*strands_knowingly)(void *caller);
	/* Chooses a connected QP's `link_caps` for its route. */
	void (*connect)(struct sv_qp *qp);
	/* May be NULL. True leaves the flush of a QP in ERR to the host, which calls sv_qp_flush() again later. */
	bool (*defers_flush)(struct sv_qp *qp);
	void (*completion_event)(struct sv_cq *cq);
	/* `context` is NULL for the responder of an XRC target, which belongs to no context. */
	void (*async_event)(struct sv_context *context, const struct ibv_async_event *event);
	void (*explain)(struct sv_adapter *adapter, enum sv_reason reason, const char *text);
};

struct sv_adapter {
	const struct sv_adapter_ops *ops;
	struct sv_records *records;
	struct sv_shard *shards[SV_SHARDS]; /* a host may have only the first few */
	struct sv_table srqs, cqs, keys;
	unsigned slot;
	int pid; /* for the explanations that go to a peer */
	uint32_t epoch;
	uint32_t last_handle;
	bool diagnosed;    /* every object has diagnostics from the start */
	bool exact_depths; /* queues are not rounded up */
	bool one_lock;     /* all shards are joined, so new objects go to the first */
	struct sv_random random;
	void (*retire)(struct sv_object *object, void *structure); /* stands in for free() if it is set */
	/* If set, is offered each remote use of a key that failed its check, and may give it memory after all. */
	bool (*excuse_key)(const struct sv_key_use *use, struct iovec *piece);
	LIST_HEAD(, sv_foreign_keys) foreign_keys;
	struct sv_limits limits;
};

static inline struct sv_why *sv_why(const struct sv_adapter *adapter)
{
	return adapter->ops->why(adapter);
}

static inline struct sv_context *sv_context_of(struct ibv_context *context)
{
	return sv_container_of(context, struct sv_context, verbs.context);
}

static inline struct sv_adapter *sv_adapter_of(struct ibv_context *context)
{
	return sv_context_of(context)->device->adapter;
}

/* `records` is zeroed memory. The seed makes the keys. */
void sv_adapter_start(struct sv_adapter *adapter, struct sv_records *records, unsigned slot, uint64_t seed);
/* Forgets every number and key. Objects that remain, as in a forked child, can only be destroyed. */
void sv_adapter_stop(struct sv_adapter *adapter);

/* Reports the failure in `why`, under a headline. */
sv_cold sv_printf(2, 3) void sv_explain(struct sv_adapter *adapter, const char *format, ...);

/* Allocates a zeroed structure that has its sv_object at `offset`. Returns NULL with *error set. */
void *sv_object_create(struct ibv_context *context, enum sv_kind kind, size_t size, size_t offset, int *error);
void sv_object_destroy(struct ibv_context *context, enum sv_kind kind, struct sv_object *object, void *structure);

/* Lets go of the memory of something that the program has destroyed. */
void sv_object_free(struct sv_adapter *adapter, struct sv_object *object, void *structure);

#define SV_OBJECT_CREATE(context, kind, type, error)                                                                   \
	((type *)sv_object_create(context, kind, sizeof(type), offsetof(type, object), error))

static inline bool sv_object_is_inherited(const struct sv_adapter *adapter, const struct sv_object *object)
{
	return object->epoch != adapter->epoch;
}

/* Refuses an object that a forked child inherited. `what` names it. */
int sv_object_check_own(struct sv_adapter *adapter, const struct sv_object *object, const char *what);
/* Refuses to destroy an object that has users, and names them. `ibv` is its verbs structure. */
int sv_object_check_unused(struct ibv_context *context, const struct sv_object *object, const void *ibv,
			   const char *what, uint32_t number);

/* Refuses a value above its limit, naming both. */
int sv_check_limit(struct sv_adapter *adapter, const char *name, uint64_t value, const char *limit_name,
		   uint64_t limit);
/* Refuses unknown bits in a mask. */
int sv_check_mask(struct sv_adapter *adapter, enum sv_reason reason, const char *name, uint64_t mask, uint64_t known);

/* How deep to make a work queue. */
uint32_t sv_queue_depth(const struct sv_adapter *adapter, uint32_t asked, uint32_t limit);

/* Enters an object in a table of 16-bit indexes, and notes in `used` how far the table reaches. 0 on failure. */
uint32_t sv_index_take(struct sv_adapter *adapter, struct sv_table *table, _Atomic uint32_t *used, void *object);
