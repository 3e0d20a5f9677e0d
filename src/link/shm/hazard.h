/*
 * The copier's half of revocation, for cross-memory attach and for mapped pages alike.
 *
 * The copier aims its hazard, marks it busy, fences, and checks that the records are still as it found them. The owner
 * withdraws a record, fences, and looks at each hazard: so one of the two sees the other. tests/models/revoke.pml
 * checks it.
 */
#pragma once

#include "link/shm/direct.h"
#include "link/shm/peer.h"

#include <linux/futex.h>

/* The kernel clears the owner's number before the process loses its memory, by exit or by exec, and its pid. */
static inline bool sv_peer_is_alive(const struct sv_peer *peer)
{
	return peer->local || (__atomic_load_n(&peer->public->alive.__data.__lock, __ATOMIC_RELAXED) & FUTEX_TID_MASK);
}

/* Whether the peer lives, and can wait out this process's copies. */
static inline bool sv_peer_invites(const struct sv_peer *peer)
{
	return atomic_load_explicit(&peer->theirs->invites, memory_order_relaxed) && sv_peer_is_alive(peer);
}

/* What a check found, and must still hold once the hazard is up. */
struct sv_key_snapshot {
	const struct sv_key_record *key;
	const struct sv_qp_record *qp;
	uint32_t key_version, moves;
	uint64_t address;
};

static sv_always_inline bool sv_snapshot_take(const struct sv_peer *peer, const struct sv_remote_range *range,
					      bool remote, struct sv_key_snapshot *snapshot)
{
	const struct sv_records *records = &peer->public->records;
	struct sv_key_use use = range->use;

	if (!(snapshot->key = sv_key_find(records, use.key, remote)))
		return false;
	snapshot->qp = &records->qps[sv_index_of(range->qp_num)];
	/* Pairs with the release in sv_record_publish(). */
	snapshot->key_version = atomic_load_explicit(&snapshot->key->version, memory_order_acquire);
	/* Pairs with the release in hold_off() of process/map_memory.c. */
	snapshot->moves = atomic_load_explicit(&peer->public->moves, memory_order_acquire);
	use.pd = snapshot->qp->pd;
	use.qp = remote ? range->qp_num : 0;
	snapshot->address = sv_key_address(snapshot->key, use.iova);
	return (snapshot->key_version & range->qp_version & ~snapshot->moves & 1) &&
	       sv_key_check(snapshot->key, &use, remote) == SV_KEY_OK;
}

static sv_always_inline bool sv_snapshot_holds(const struct sv_peer *peer, const struct sv_key_snapshot *snapshot,
					       const struct sv_remote_range *range)
{
	return atomic_load_explicit(&snapshot->key->version, memory_order_relaxed) == snapshot->key_version &&
	       atomic_load_explicit(&snapshot->qp->version, memory_order_relaxed) == range->qp_version &&
	       atomic_load_explicit(&peer->public->moves, memory_order_relaxed) == snapshot->moves;
}

/* Returns whether the copy may go ahead. Either way, sv_hazard_clear() follows. */
static sv_always_inline bool sv_hazard_set(struct sv_peer *peer, const struct sv_key_snapshot *snapshot,
					   const struct sv_remote_range *range)
{
	struct sv_hazard *hazard = &peer->mine->hazard;

	atomic_store_explicit(&hazard->remote[0].base, snapshot->address, memory_order_relaxed);
	atomic_store_explicit(&hazard->key_index, (uint32_t)(snapshot->key - peer->public->records.keys),
			      memory_order_relaxed);
	atomic_store_explicit(&hazard->qp_num, range->qp_num, memory_order_relaxed);
	atomic_store_explicit(&hazard->busy, ++peer->hazard_count, memory_order_release);
	/* Pairs with the fence in sv_direct_revoke(): either we see the withdrawal or the owner sees the hazard. */
	sv_full_fence();
	return sv_snapshot_holds(peer, snapshot, range);
}

static sv_always_inline void sv_hazard_clear(struct sv_peer *peer)
{
	atomic_store_explicit(&peer->mine->hazard.busy, ++peer->hazard_count, memory_order_release);
}
