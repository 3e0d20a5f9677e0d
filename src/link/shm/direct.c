/*
 * Direct copies by cross-memory attach, and their revocation, which never waits for a stopped process.
 *
 * link/shm/hazard.h has the copier's half. An owner that finds a busy hazard points the iovec at address 0, after which
 * a system call that has not begun copies nothing, and waits only for one that has.
 */
#include "link/shm/direct.h"

#include "link/shm/mapped.h"
#include "os/system.h"
#include "os/tasks.h"

#include <errno.h>
#include <sys/syscall.h>
#include <unistd.h>

/* No copy is long, so a peer that runs for this long with a busy hazard is not copying. */
#define MOST_WAIT (10 * SV_SEC)

enum {
	QUICK_SPINS = 2000,      /* for a short copy to end, against the cost of reading /proc */
	WORTH_SPLITTING = 32768, /* mapped bytes that repay a system call for each edge */
};

_Static_assert(sizeof(((struct sv_hazard *)NULL)->remote) == SV_HAZARD_PARTS * sizeof(struct iovec),
	       "the hazard's iovec");

static void set_can_copy(struct sv_peer *peer, bool can)
{
	peer->can_copy = can;
	atomic_store_explicit(&peer->mine->can_copy, can, memory_order_relaxed);
}

void sv_direct_probe(struct sv_peer *peer)
{
	uint64_t nonce = 0;
	struct iovec local = { &nonce, sizeof(nonce) }, remote = { (void *)peer->public->nonce_address, sizeof(nonce) };

	atomic_store_explicit(&peer->mine->invites, peer->local || (peer->pid && sv_tasks_are_visible()),
			      memory_order_relaxed);
	set_can_copy(peer, peer->local || (peer->pid &&
					   syscall(SYS_process_vm_readv, peer->pid, &local, 1, &remote, 1, 0) > 0 &&
					   nonce == peer->public->nonce));
}

const struct sv_records *sv_direct_records(const struct sv_peer *peer)
{
	return peer->can_copy && sv_peer_invites(peer) ? &peer->public->records : NULL;
}

bool sv_direct_check(const struct sv_peer *peer, const struct sv_remote_range *range)
{
	struct sv_key_snapshot snapshot;

	return sv_direct_records(peer) && sv_snapshot_take(peer, range, true, &snapshot);
}

static bool overlaps(const struct iovec *piece, uint64_t address, uint64_t length)
{
	return (uintptr_t)piece->iov_base < address + length && address < (uintptr_t)piece->iov_base + piece->iov_len;
}

static bool copy_within(uint64_t address, uint64_t length, bool write, const struct iovec *pieces, unsigned count)
{
	for (unsigned i = 0; i < count; i++)
		if (!sv_is_address(pieces[i].iov_base) || overlaps(&pieces[i], address, length))
			return false;
	return write ? sv_copy_gather((void *)address, pieces, count) : sv_copy_scatter(pieces, count, (void *)address);
}

/* Another shard's thread may be the one that revokes. */
static bool copy_locally(struct sv_peer *peer, const struct sv_key_snapshot *snapshot,
			 const struct sv_remote_range *range, bool write, const struct iovec *pieces, unsigned count)
{
	bool done = sv_hazard_set(peer, snapshot, range) &&
		    copy_within(snapshot->address, range->use.length, write, pieces, count);

	sv_hazard_clear(peer);
	return done;
}

/* The kernel copies one iovec after another, so the part in the last cache line is an iovec of its own. */
static unsigned aim(struct sv_hazard *hazard, uint64_t address, uint64_t length, bool write)
{
	uint64_t last_line = (address + length - 1) & ~(uint64_t)(SV_CACHE_LINE - 1);
	uint64_t body = write && last_line > address ? last_line - address : length;

	atomic_store_explicit(&hazard->remote[0].length, body, memory_order_relaxed);
	atomic_store_explicit(&hazard->remote[1].base, address + body, memory_order_relaxed);
	atomic_store_explicit(&hazard->remote[1].length, length - body, memory_order_relaxed);
	return body < length ? 2 : 1;
}

/* The hazard has its parts, but for the first one's address. Returns the number of bytes copied, or -1. */
static long call_kernel(struct sv_peer *peer, const struct sv_key_snapshot *snapshot,
			const struct sv_remote_range *range, bool write, const struct iovec *pieces, unsigned count,
			unsigned parts)
{
	long copied = 0;

	if (sv_hazard_set(peer, snapshot, range))
		copied = syscall(write ? SYS_process_vm_writev : SYS_process_vm_readv, peer->pid, pieces, count,
				 peer->mine->hazard.remote, parts, 0);
	sv_hazard_clear(peer);
	if (sv_unlikely(copied < 0) && errno != EFAULT && errno != ENOMEM)
		set_can_copy(peer, false);
	return copied;
}

static bool copy_by_kernel(struct sv_peer *peer, const struct sv_key_snapshot *snapshot,
			   const struct sv_remote_range *range, bool write, const struct iovec *pieces, unsigned count)
{
	unsigned parts = aim(&peer->mine->hazard, snapshot->address, range->use.length, write);

	return call_kernel(peer, snapshot, range, write, pieces, count, parts) == (long)range->use.length;
}

/* A region's partial first and last pages never move, so the kernel copies what lies on either side of a mapping. */
static sv_noinline bool copy_around_mapping(struct sv_peer *peer, struct sv_key_snapshot snapshot,
					    struct sv_remote_range range, bool write, const struct iovec *piece,
					    const struct sv_peer_mapping *mapping)
{
	uint64_t start = snapshot.address, end = start + range.use.length;
	uint64_t bounds[] = { start, sv_max(start, mapping->start), sv_min(end, mapping->end), end };

	for (unsigned i = 0; i < 3; i++) {
		struct iovec part = { (char *)piece->iov_base + (bounds[i] - start), bounds[i + 1] - bounds[i] };

		snapshot.address = bounds[i];
		range.use.length = part.iov_len;
		if (i == 1 ? !sv_mapped_copy(peer, &snapshot, &range, mapping->base + (bounds[i] - mapping->start),
					     write, &part, 1)
			   : part.iov_len && !copy_by_kernel(peer, &snapshot, &range, write, &part, 1))
			return false;
	}
	return true;
}

bool sv_direct_copy(struct sv_peer *peer, const struct sv_remote_range *range, enum sv_direction direction,
		    const struct iovec *pieces, unsigned count)
{
	uint64_t length = range->use.length;
	bool write = direction == SV_DIRECT_WRITE;
	const struct sv_peer_mapping *mapping;
	struct sv_key_snapshot snapshot;

	if (!sv_direct_records(peer) || !sv_snapshot_take(peer, range, direction != SV_DIRECT_FETCH, &snapshot))
		return false;
	if (peer->local)
		return copy_locally(peer, &snapshot, range, write, pieces, count);
	if (peer->mappings && length >= WORTH_SPLITTING && count == 1 && sv_is_address(pieces->iov_base) &&
	    (mapping = sv_mapped_search(peer, &snapshot, length)) &&
	    sv_min(snapshot.address + length, mapping->end) - sv_max(snapshot.address, mapping->start) >=
		    WORTH_SPLITTING)
		return copy_around_mapping(peer, snapshot, *range, write, pieces, mapping);
	return copy_by_kernel(peer, &snapshot, range, write, pieces, count);
}

unsigned sv_direct_fetch_list(struct sv_peer *peer, struct sv_remote_range range, const uint64_t *iovas,
			      const struct iovec *pieces, unsigned count)
{
	struct sv_hazard *hazard = &peer->mine->hazard;
	struct sv_key_snapshot first, snapshot;
	unsigned parts = 0, whole = 0;
	long copied;

	if (!sv_direct_records(peer) || peer->local || peer->mappings)
		return 0;
	/* Versions only grow, so if the first snapshot still holds under the hazard, all do. */
	for (; parts < count; parts++) {
		range.use.iova = iovas[parts];
		range.use.length = pieces[parts].iov_len;
		if (!range.use.length || !sv_snapshot_take(peer, &range, false, parts ? &snapshot : &first))
			break;
		if (parts)
			atomic_store_explicit(&hazard->remote[parts].base, snapshot.address, memory_order_relaxed);
		atomic_store_explicit(&hazard->remote[parts].length, range.use.length, memory_order_relaxed);
	}
	copied = parts ? call_kernel(peer, &first, &range, false, pieces, parts, parts) : 0;
	for (; whole < parts && copied >= (long)pieces[whole].iov_len; whole++)
		copied -= (long)pieces[whole].iov_len;
	return whole;
}

static bool has_moved_on(const struct sv_hazard *hazard, uint32_t busy)
{
	return atomic_load_explicit(&hazard->busy, memory_order_acquire) != busy;
}

static bool concerns(const struct sv_hazard *hazard, uint32_t key_index, uint32_t qp_num)
{
	return key_index ? atomic_load_explicit(&hazard->key_index, memory_order_relaxed) == key_index
			 : !qp_num || atomic_load_explicit(&hazard->qp_num, memory_order_relaxed) == qp_num;
}

/* Calls off a copy that has not begun, and gives a short one time to end. Returns whether it is still announced. */
static bool call_off(struct sv_hazard *hazard, uint32_t busy)
{
	atomic_store(&hazard->remote[0].base, 0);
	for (unsigned spins = 0; spins < QUICK_SPINS && !has_moved_on(hazard, busy); spins++)
		sv_cpu_relax();
	return !has_moved_on(hazard, busy);
}

bool sv_direct_revoke(struct sv_shm *shm, struct sv_revocation *revocation)
{
	sv_full_fence();
	for (unsigned i = 0; i < shm->count; i++) {
		struct sv_peer *peer = shm->cursors[i].peer;
		struct sv_hazard *hazard = &peer->theirs->hazard;
		uint32_t busy = atomic_load_explicit(&hazard->busy, memory_order_acquire);
		bool again = revocation->peer == peer && revocation->busy == busy;

		if (again && !revocation->active)
			peer->waited_busy = busy;
		if (!(busy & 1) || busy == peer->waited_busy ||
		    !concerns(hazard, revocation->key_index, revocation->qp_num) || (!again && !call_off(hazard, busy)))
			continue;
		if (!again)
			revocation->since = sv_now();
		revocation->peer = peer;
		revocation->pid = peer->pid;
		revocation->busy = busy;
		return false;
	}
	return true;
}

void sv_direct_await(struct sv_revocation *revocation)
{
	/* A thread inside the system call is runnable or in a page fault. Any other has yet to read the iovec. */
	revocation->active = sv_tasks_any_active(revocation->pid) && sv_now() - revocation->since < MOST_WAIT;
	if (revocation->active)
		sv_nap(20 * SV_US);
}
