/*
 * Direct copies by cross-memory attach, and their revocation, which never waits for a stopped process.
 *
 * The copier writes the remote iovec into its guard, marks the guard busy, fences, and checks that the records are
 * still as it found them. The owner withdraws a record, fences, and looks at each guard: so one of the two sees the
 * other. An owner that finds a busy guard points the iovec at address 0, after which a system call that has not begun
 * copies nothing, and waits only for one that has.
 */
#include "link/direct.h"

#include "link/peer.h"
#include "os/system.h"
#include "os/tasks.h"

#include <errno.h>
#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

/* No copy is long, so a peer that runs for this long with a busy guard is not copying. */
#define MOST_WAIT (10 * SV_SEC)

enum {
	QUICK_SPINS = 2000
};

_Static_assert(sizeof(((struct sv_guard *)NULL)->remote) == 2 * sizeof(struct iovec), "the guard's iovec");

static void set_can_copy(struct sv_peer *peer, bool can)
{
	peer->can_copy = can;
	atomic_store_explicit(&peer->mine->can_copy, can, memory_order_relaxed);
}

void sv_direct_probe(struct sv_peer *peer)
{
	uint64_t nonce = 0;
	struct iovec local = { &nonce, sizeof(nonce) }, remote = { (void *)peer->public->nonce_address, sizeof(nonce) };

	atomic_store_explicit(&peer->mine->invites, peer->self || (peer->pid && sv_tasks_are_visible()),
			      memory_order_relaxed);
	set_can_copy(peer, peer->self || (peer->pid &&
					  syscall(SYS_process_vm_readv, peer->pid, &local, 1, &remote, 1, 0) > 0 &&
					  nonce == peer->public->nonce));
}

/* The kernel clears the owner's number before the process loses its memory, by exit or by exec, and its pid. */
static bool is_alive(const struct sv_peer *peer)
{
	return peer->self || (__atomic_load_n(&peer->public->alive.__data.__lock, __ATOMIC_RELAXED) & FUTEX_TID_MASK);
}

const struct sv_records *sv_direct_records(const struct sv_peer *peer)
{
	if (!peer->can_copy || !atomic_load_explicit(&peer->theirs->invites, memory_order_relaxed) || !is_alive(peer))
		return NULL;
	return &peer->public->records;
}

/* What a check found, and must still hold once the guard is up. */
struct grant {
	const struct sv_key_record *key;
	const struct sv_qp_record *qp;
	uint32_t key_version;
	uint64_t address;
};

static bool look_up(const struct sv_peer *peer, const struct sv_reach *reach, bool remote, struct grant *grant)
{
	const struct sv_records *records = sv_direct_records(peer);
	struct sv_key_use use = reach->use;

	if (!records || !(grant->key = sv_key_find(records, use.key, remote)))
		return false;
	grant->qp = &records->qps[sv_index_of(reach->qp_num)];
	/* Pairs with the release in sv_record_publish(). */
	grant->key_version = atomic_load_explicit(&grant->key->version, memory_order_acquire);
	use.pd = grant->qp->pd;
	use.qp = remote ? reach->qp_num : 0;
	grant->address = sv_key_address(grant->key, use.iova);
	return (grant->key_version & reach->qp_version & 1) && sv_key_check(grant->key, &use, remote) == SV_KEY_OK;
}

static bool still_holds(const struct grant *grant, const struct sv_reach *reach)
{
	return atomic_load_explicit(&grant->key->version, memory_order_relaxed) == grant->key_version &&
	       atomic_load_explicit(&grant->qp->version, memory_order_relaxed) == reach->qp_version;
}

bool sv_direct_check(const struct sv_peer *peer, const struct sv_reach *reach)
{
	struct grant grant;

	return look_up(peer, reach, true, &grant);
}

static bool overlaps(const struct iovec *piece, uint64_t address, uint64_t length)
{
	return (uintptr_t)piece->iov_base < address + length && address < (uintptr_t)piece->iov_base + piece->iov_len;
}

static bool copy_within(uint64_t address, uint64_t length, bool write, const struct iovec *pieces, unsigned count)
{
	for (unsigned i = 0; i < count; i++)
		if (pieces[i].iov_base == SV_NOWHERE || overlaps(&pieces[i], address, length))
			return false;
	return write ? sv_copy_gather((void *)address, pieces, count) : sv_copy_scatter(pieces, count, (void *)address);
}

/* The kernel copies one iovec after another, so the part in the last cache line is an iovec of its own. */
static unsigned aim(struct sv_guard *guard, uint64_t address, uint64_t length, bool write)
{
	uint64_t last_line = (address + length - 1) & ~(uint64_t)(SV_CACHE_LINE - 1);
	uint64_t body = write && last_line > address ? last_line - address : length;

	atomic_store_explicit(&guard->remote[0].base, address, memory_order_relaxed);
	atomic_store_explicit(&guard->remote[0].length, body, memory_order_relaxed);
	atomic_store_explicit(&guard->remote[1].base, address + body, memory_order_relaxed);
	atomic_store_explicit(&guard->remote[1].length, length - body, memory_order_relaxed);
	return body < length ? 2 : 1;
}

bool sv_direct_copy(struct sv_peer *peer, const struct sv_reach *reach, enum sv_direction direction,
		    const struct iovec *pieces, unsigned count)
{
	struct sv_guard *guard = &peer->mine->guard;
	uint32_t busy = atomic_load_explicit(&guard->busy, memory_order_relaxed) | 1;
	bool write = direction == SV_DIRECT_WRITE;
	struct grant grant;
	unsigned parts;
	long copied = 0;

	if (!look_up(peer, reach, direction != SV_DIRECT_FETCH, &grant))
		return false;
	if (peer->self)
		return still_holds(&grant, reach) &&
		       copy_within(grant.address, reach->use.length, write, pieces, count);
	parts = aim(guard, grant.address, reach->use.length, write);
	atomic_store_explicit(&guard->key_index, (uint32_t)(grant.key - peer->public->records.keys),
			      memory_order_relaxed);
	atomic_store_explicit(&guard->qp_num, reach->qp_num, memory_order_relaxed);
	atomic_store_explicit(&guard->busy, busy, memory_order_release);
	/* Pairs with the fence in sv_direct_revoke(): either we see the withdrawal or the owner sees the guard. */
	sv_full_fence();
	if (still_holds(&grant, reach))
		copied = syscall(write ? SYS_process_vm_writev : SYS_process_vm_readv, peer->pid, pieces, count,
				 guard->remote, parts, 0);
	atomic_store_explicit(&guard->busy, busy + 1, memory_order_release);
	if (sv_unlikely(copied < 0) && errno != EFAULT && errno != ENOMEM)
		set_can_copy(peer, false);
	return copied == (long)reach->use.length;
}

static bool has_moved_on(const struct sv_guard *guard, uint32_t busy)
{
	return atomic_load_explicit(&guard->busy, memory_order_acquire) != busy;
}

static void wait_out(struct sv_peer *peer, uint32_t busy)
{
	struct sv_guard *guard = &peer->theirs->guard;
	sv_time start;

	atomic_store(&guard->remote[0].base, 0);
	for (unsigned spins = 0; spins < QUICK_SPINS && !has_moved_on(guard, busy); spins++)
		sv_cpu_relax();
	/* A thread inside the system call is runnable or in a page fault. Any other has yet to read the iovec. */
	start = sv_now();
	while (!has_moved_on(guard, busy) && sv_tasks_any_active(peer->pid) && sv_now() - start < MOST_WAIT)
		sv_nap(20 * SV_US);
}

void sv_direct_revoke(struct sv_shm *shm, uint32_t key_index, uint32_t qp_num)
{
	sv_full_fence();
	for (unsigned i = 0; i < shm->count; i++) {
		struct sv_peer *peer = shm->lookouts[i].peer;
		const struct sv_guard *guard = &peer->theirs->guard;
		uint32_t busy = atomic_load_explicit(&guard->busy, memory_order_acquire);

		if ((busy & 1) &&
		    (key_index ? atomic_load_explicit(&guard->key_index, memory_order_relaxed) == key_index
			       : atomic_load_explicit(&guard->qp_num, memory_order_relaxed) == qp_num))
			wait_out(peer, busy);
	}
}
