/*
 * The copier's half of revocation, for cross-memory attach and for mapped pages alike.
 *
 * The copier aims its guard, marks it busy, fences, and checks that the records are still as it found them. The owner
 * withdraws a record, fences, and looks at each guard: so one of the two sees the other. tests/models/revoke.pml checks
 * it.
 */
#pragma once

#include "link/direct.h"
#include "link/peer.h"

#include <linux/futex.h>

/* The kernel clears the owner's number before the process loses its memory, by exit or by exec, and its pid. */
static inline bool sv_peer_is_alive(const struct sv_peer *peer)
{
	return peer->self || (__atomic_load_n(&peer->public->alive.__data.__lock, __ATOMIC_RELAXED) & FUTEX_TID_MASK);
}

/* Whether the peer lives, and can wait out this process's copies. */
static inline bool sv_peer_invites(const struct sv_peer *peer)
{
	return atomic_load_explicit(&peer->theirs->invites, memory_order_relaxed) && sv_peer_is_alive(peer);
}

/* What a check found, and must still hold once the guard is up. */
struct sv_grant {
	const struct sv_key_record *key;
	const struct sv_qp_record *qp;
	uint32_t key_version, moves;
	uint64_t address;
};

static sv_always_inline bool sv_grant_look_up(const struct sv_peer *peer, const struct sv_reach *reach, bool remote,
					      struct sv_grant *grant)
{
	const struct sv_records *records = &peer->public->records;
	struct sv_key_use use = reach->use;

	if (!(grant->key = sv_key_find(records, use.key, remote)))
		return false;
	grant->qp = &records->qps[sv_index_of(reach->qp_num)];
	/* Pairs with the release in sv_record_publish(). */
	grant->key_version = atomic_load_explicit(&grant->key->version, memory_order_acquire);
	/* Pairs with the release in sv_direct_hold_off(). */
	grant->moves = atomic_load_explicit(&peer->public->moves, memory_order_acquire);
	use.pd = grant->qp->pd;
	use.qp = remote ? reach->qp_num : 0;
	grant->address = sv_key_address(grant->key, use.iova);
	return (grant->key_version & reach->qp_version & ~grant->moves & 1) &&
	       sv_key_check(grant->key, &use, remote) == SV_KEY_OK;
}

static sv_always_inline bool sv_grant_holds(const struct sv_peer *peer, const struct sv_grant *grant,
					    const struct sv_reach *reach)
{
	return atomic_load_explicit(&grant->key->version, memory_order_relaxed) == grant->key_version &&
	       atomic_load_explicit(&grant->qp->version, memory_order_relaxed) == reach->qp_version &&
	       atomic_load_explicit(&peer->public->moves, memory_order_relaxed) == grant->moves;
}

/* Returns whether the copy may go ahead. Either way, sv_guard_lower() follows. */
static sv_always_inline bool sv_guard_raise(struct sv_peer *peer, const struct sv_grant *grant,
					    const struct sv_reach *reach)
{
	struct sv_guard *guard = &peer->mine->guard;

	atomic_store_explicit(&guard->remote[0].base, grant->address, memory_order_relaxed);
	atomic_store_explicit(&guard->key_index, (uint32_t)(grant->key - peer->public->records.keys),
			      memory_order_relaxed);
	atomic_store_explicit(&guard->qp_num, reach->qp_num, memory_order_relaxed);
	atomic_store_explicit(&guard->busy, ++peer->guard_count, memory_order_release);
	/* Pairs with the fence in sv_direct_revoke(): either we see the withdrawal or the owner sees the guard. */
	sv_full_fence();
	return sv_grant_holds(peer, grant, reach);
}

static sv_always_inline void sv_guard_lower(struct sv_peer *peer)
{
	atomic_store_explicit(&peer->mine->guard.busy, ++peer->guard_count, memory_order_release);
}
