/*
 * The data path: a lock, links and progress for each shard, and the services that take packets which are for no QP.
 *
 * Shards that share a lock form a group, whose first member leads it and holds its lock and its progress. All shards
 * are one group until two threads of the program collide on it. From then on only those are that the objects have
 * joined (core/shard.h). datapath/locks.h has the rules.
 */
#pragma once

#include "device/node.h"
#include "link/roce/wire.h"
#include "link/shm/shm.h"
#include "xrc/xrc.h"

/* What the progress thread is doing for a group. See datapath/thread.c. */
enum sv_thread_state {
	SV_THREAD_RUNNING,
	SV_THREAD_STANDING_BACK,
	SV_THREAD_ASLEEP
};

struct sv_progress {
	_Atomic uint8_t state;
	uint8_t trusted_arms;
	bool one_sided;
	int32_t effort_run,
		effort_left;        /* of the program's polling, from `effort_since` to the next look at the clock */
	uint32_t streak, yield_at;  /* polls in a row that found nothing */
	_Atomic uint32_t misses;    /* polls that found the lock taken */
	_Atomic sv_time polling_at; /* when the program was last seen to poll briskly, or 0 */
	sv_time effort_since;
	sv_time wake_at;         /* of the thread, if it is asleep */
	sv_time one_sided_until; /* the wire brings requests that the program will not poll for */
};

/* Spinning pays only while it is answered, so each vain spin doubles the number of chances that are passed over. */
struct sv_spin_backoff {
	unsigned skip, penalty;
};

/* A shard, and what moves its packets. */
struct sv_io {
	_Alignas(2 * SV_CACHE_LINE) struct sv_lock lock;
	_Atomic(struct sv_io *) leader;
	struct sv_io *next;   /* in its group */
	struct sv_wire *wire; /* of the first shard, under --roce */

	_Atomic(const void *) reply_line; /* see sv_fastpath_expect_reply() */
	struct sv_progress progress;      /* a leader's */
	struct sv_datapath *datapath;
	struct sv_qp *unacknowledged; /* in a batch, one ACK answers a run of requests to this RC QP */
	uint32_t waiters;             /* threads of the program that spin for an event */
	struct sv_spin_backoff event_backoff;
	uint8_t joined_to;             /* the first of the shards that it is joined with */
	_Atomic bool used, open, rung; /* it has objects; peers can reach it; another shard has rung its doorbell */
	struct sv_poller poller;
	struct sv_shard shard;
	struct sv_shm shm;
};

enum sv_service_kind {
	SV_SERVICE_CM,        /* QP 1 */
	SV_SERVICE_MULTICAST, /* SV_MULTICAST_QP */
	SV_SERVICE_RAW,       /* SV_NOTE_FRAME */
	SV_SERVICE_TAP,
	SV_SERVICES
};

/* A subsystem above the data path. It is called under the first shard's lock, but for `send`. Each may be NULL. */
struct sv_service {
	/* As sv_deliver(). */
	bool (*input)(struct sv_service *service, const struct sv_pkt *pkt, unsigned slot, bool may_wait);
	/* As sv_route_send(), under the lock of `io`. */
	enum sv_sent (*send)(struct sv_service *service, struct sv_io *io, struct sv_device *device,
			     const struct sv_route *route, const struct sv_pkt *pkt);
	/* For each process that the first shard has exchanged a packet with, once all that it sent has been delivered.
	 */
	void (*peer_died)(struct sv_service *service, unsigned slot);
	/* The process is about to exit, and can still send. */
	void (*exiting)(struct sv_service *service);
	/* It leaves the fabric. In a forked child the timers and names are gone, and nothing shared may be changed. */
	void (*close)(struct sv_service *service, bool forked);
};

/* Stands in for sv_route_send(), sv_deliver() and a group member's sv_engine_input(). `qp` is NULL for a MAD. */
struct sv_tap {
	enum sv_sent (*send)(struct sv_tap *tap, struct sv_io *io, struct sv_qp *qp, struct sv_device *device,
			     const struct sv_route *route, unsigned slot, const struct sv_pkt *pkt);
	bool (*deliver)(struct sv_tap *tap, struct sv_io *io, const struct sv_pkt *pkt, unsigned slot, uint8_t device,
			bool may_wait);
	void (*input)(struct sv_tap *tap, struct sv_qp *qp, const struct sv_pkt *pkt);
	/* Does its file I/O, for a thread that has just left the shards' locks. */
	void (*unlocked)(struct sv_tap *tap);
};

struct sv_thread {
	int alarm_fd;
	bool started;
	unsigned leaving;             /* threads that were told to end, and are not yet joined */
	_Atomic uint32_t generation;  /* a thread ends when this changes */
	_Atomic uintptr_t self;       /* its sv_thread_self(), once it has reached its own code */
	bool (*_Atomic ticker)(void); /* see sv_progress_set_ticker() */
	sv_time lone_yield_ns;        /* a yield that takes longer has let another task run */
	pthread_t id;
};

struct sv_datapath {
	struct sv_node *node;
	struct sv_tap *_Atomic tap; /* NULL unless packets pass through one. It is also read outside the locks. */
	struct sv_service *services[SV_SERVICES];
	_Atomic bool divisible, divided; /* the shards in use could have, or do have, several locks */
	int pages_fd;                    /* under --map-memory; otherwise -1 */
	struct sv_thread thread;
	_Alignas(2 * SV_CACHE_LINE) struct sv_lock control;
	int cancel_state; /* of the thread that holds `control` */
	struct sv_xrc xrc;
	struct sv_io io[SV_SHARDS];
};

#define SV_FOR_GROUP(io, leader)                                                                                       \
	for (struct sv_io *io = (leader); io; io = io->next) /* NOLINT(bugprone-macro-parentheses) */

static inline struct sv_io *sv_io_of(const struct sv_shard *shard)
{
	return sv_container_of(shard, struct sv_io, shard);
}

static inline struct sv_io *sv_io_of_shm(const struct sv_shm *shm)
{
	return sv_container_of(shm, struct sv_io, shm);
}

static inline struct sv_datapath *sv_datapath_of(const struct sv_adapter *adapter)
{
	return sv_io_of(adapter->shards[0])->datapath;
}

static inline bool sv_io_is_open(const struct sv_io *io)
{
	return atomic_load_explicit(&io->open, memory_order_acquire);
}

static inline void sv_datapath_unlocked(const struct sv_datapath *datapath)
{
	struct sv_tap *tap = datapath->tap;

	if (sv_unlikely(tap != NULL))
		tap->unlocked(tap);
}

/* NULL unless the UDP link is open. */
static inline struct sv_wire *sv_datapath_wire(const struct sv_datapath *datapath)
{
	return datapath->io[0].wire;
}

/* The rest is for a control call. Those that return an int give an errno, with the facts in sv_thread_why(). */

void sv_datapath_init(struct sv_datapath *datapath, struct sv_node *node);
/* Points the shards' counters into the fabric's file while they can be, and otherwise at a spare page. */
void sv_datapath_place_counters(struct sv_datapath *datapath);

/*
 * Opens each shard that is in use to its peers and, under --roce, the UDP port, and starts the progress thread. Needed
 * before any traffic. It may leave the shards' locks meanwhile.
 */
int sv_datapath_activate(struct sv_datapath *datapath);
/* Only as much of that as tells a sleeping program of its links under --roce. The UDP port is left alone. */
int sv_datapath_watch_ports(struct sv_datapath *datapath);
/* The thread has stopped, or this is a forked child, which changes nothing that the parent shares. */
void sv_datapath_close(struct sv_datapath *datapath, bool forked);

/* The adapter's `revoke`. With neither a key nor a QP, it waits out every copy. */
void sv_datapath_revoke(struct sv_adapter *adapter, uint32_t key_index, const struct sv_qp *qp, bool may_unlock);
