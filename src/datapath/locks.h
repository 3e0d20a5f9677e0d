/*
 * The locks, in the order in which they are taken:
 *
 *   1. A CQ's consumer lock, and a QP's for ibv_wr_*. They are held across the program's code.
 *   2. The control lock, which keeps control calls apart.
 *   3. The shards' locks. Posting and polling take their own group's. A control call takes all of them.
 *
 * No code of the program, file I/O or wait belongs under a shard's lock. A control call leaves them for such work.
 */
#pragma once

#include "datapath/datapath.h"

static sv_always_inline struct sv_io *sv_io_leader(const struct sv_io *io)
{
	/* Pairs with the release in regroup(): whoever finds a new leader finds its group in order. */
	return atomic_load_explicit(&io->leader, memory_order_acquire);
}

/* The lock was found taken. If that was by another thread of the program, the shards get locks of their own. */
sv_cold void sv_io_note_collision(struct sv_io *leader);
sv_cold struct sv_io *sv_io_lock_slowly(struct sv_io *io);

/* Returns the leader, whose lock is now held; or NULL. Groups change only under their lock. */
static sv_always_inline struct sv_io *sv_io_try_lock(struct sv_io *io)
{
	struct sv_io *leader = sv_io_leader(io);

	if (sv_unlikely(!sv_lock_try(&leader->lock)))
		return NULL;
	if (sv_likely(sv_io_leader(io) == leader))
		return leader;
	sv_unlock_outermost(&leader->lock);
	return NULL;
}

static sv_always_inline struct sv_io *sv_io_lock(struct sv_io *io)
{
	struct sv_io *leader = sv_io_try_lock(io);

	return sv_likely(leader != NULL) ? leader : sv_io_lock_slowly(io);
}

/* The same for an object that may get its shard meanwhile. */
static sv_always_inline struct sv_io *sv_binding_lock(const struct sv_binding *binding)
{
	for (;;) {
		struct sv_shard *shard = sv_binding_shard(binding);
		struct sv_io *leader = sv_io_lock(sv_io_of(shard));

		if (sv_likely(sv_binding_shard(binding) == shard))
			return leader;
		sv_unlock(&leader->lock);
	}
}

/*
 * Begins a control call, with thread cancellation held off. It may be nested, so code under it may call the exported
 * verbs. sv_leave() sends what is queued, writes what was logged meanwhile, and keeps errno.
 */
void sv_enter(struct sv_datapath *datapath);
void sv_leave(struct sv_datapath *datapath);
/* For a destructor: gives up if this thread holds a lock, or if another will not let go. */
bool sv_try_enter(struct sv_datapath *datapath);

/* Whether the calling thread holds a lock that posting needs. */
bool sv_holds_a_shard(const struct sv_datapath *datapath);

/* How often a thread had taken each lock. */
struct sv_holds {
	uint32_t shards[SV_SHARDS];
	uint32_t control;
	int cancel_state; /* the thread's own */
};

/* In a control call, however deeply nested: lets traffic go on, but no other control call. */
struct sv_holds sv_unlock_shards(struct sv_datapath *datapath);
void sv_relock_shards(struct sv_datapath *datapath, const struct sv_holds *holds);
/* The same for every lock. Cancellation stays held off. */
struct sv_holds sv_suspend(struct sv_datapath *datapath);
void sv_resume(struct sv_datapath *datapath, const struct sv_holds *holds);

/* The adapter's `unlocked` and `join_shards`. */
void sv_call_unlocked(struct sv_adapter *adapter, void (*call)(void *), void *argument);
void sv_groups_join(struct sv_shard *a, struct sv_shard *b);

/* In a control call: gives the shards locks of their own at once, for a program that has said that it has threads. */
void sv_groups_divide(struct sv_datapath *datapath);
/* In a control call: forgets the joins, unless objects remain. */
void sv_groups_reset(struct sv_datapath *datapath);
