/* Which regions have their pages moved for peers to map. */
#include "process/map_memory.h"

#include "base/memory_hooks.h"
#include "datapath/locks.h"
#include "diag/log.h"
#include "os/pages.h"
#include "os/restartable.h"
#include "os/system.h"
#include "process/runtime.h"

/* Between two steps of a move: the peers' share of the time, against how long the move takes. */
#define NAP (100 * SV_US)
#define MOST_NAPS 200

/* While this is on, no peer copies directly. The pages move under the shards' locks, since the device must not write to
 * them. */
static void hold_off(bool on)
{
	/* Pairs with the acquire in sv_snapshot_take(). */
	atomic_fetch_add_explicit(&sv_rt.node.public->moves, 1, memory_order_release);
	if (on)
		sv_datapath_revoke(&sv_rt.node.adapter, 0, NULL, false);
}

static unsigned own_threads(void)
{
	return sv_rt.datapath.thread.started;
}

/* A long move would outlast the retries of a peer on another host. */
static void serve_peers(void)
{
	const struct sv_lock *lock = &sv_rt.datapath.io[0].lock;
	struct sv_holds holds;

	if (!sv_datapath_wire(&sv_rt.datapath) || !sv_lock_is_wanted(lock))
		return;
	holds = sv_unlock_shards(&sv_rt.datapath);
	for (unsigned naps = 0; !naps || (naps < MOST_NAPS && sv_lock_is_wanted(lock)); naps++)
		sv_nap(NAP);
	sv_relock_shards(&sv_rt.datapath, &holds);
}

void sv_map_memory_open(void)
{
	bool wanted = sv_rt.node.settings.map_memory && !sv_rt.datapath.tap;

	if (wanted && sv_restartable_works())
		sv_rt.pages = sv_pages_open(&sv_rt.node.public->extents,
					    (struct sv_pages_user){ hold_off, own_threads, serve_peers });
	if (wanted && !sv_rt.pages)
		sv_log_explainf(SV_LOG_SETUP, "--map-memory has no effect: %s",
				sv_restartable_works() ? "it needs /proc, spare descriptors, and no `ulimit -f`"
						       : SV_RESTARTABLE_NEEDS);
	sv_rt.datapath.pages_fd = sv_rt.pages ? sv_rt.pages->fd : -1;
}

void sv_map_memory_close(void)
{
	if (sv_rt.pages)
		sv_pages_close(sv_rt.pages);
	sv_rt.pages = NULL;
	sv_rt.datapath.pages_fd = -1;
}

void sv_map_memory_cover(struct sv_mr *mr, const struct sv_region *region)
{
	if (!sv_rt.pages)
		return;
	if (!region)
		sv_pages_release(sv_rt.pages, mr);
	else if (region->null || (region->access & IBV_ACCESS_ON_DEMAND))
		return;
	else if ((region->access & (SV_REMOTE_ACCESS | IBV_ACCESS_MW_BIND)) && !region->dm)
		sv_pages_hold(sv_rt.pages, mr, (uintptr_t)region->address, region->length);
	else
		sv_pages_verify(sv_rt.pages, (uintptr_t)region->address, region->length);
}

void sv_map_memory_before_fork(void)
{
	if (sv_rt.pages)
		sv_pages_park(sv_rt.pages);
}

void sv_map_memory_after_fork(void)
{
	if (sv_rt.pages)
		sv_pages_unpark(sv_rt.pages);
}

void sv_memory_discarding(void *address, size_t length)
{
	int saved_errno = errno;

	sv_pages_discard((uintptr_t)address, length);
	errno = saved_errno;
}
