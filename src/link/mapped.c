/*
 * Views of a peer's extents. A store under the guard is a restartable sequence that checks the guard's address, so the
 * owner calls it off exactly as it does a system call. The peer can change its table at any moment: an entry is copied
 * and checked, and at worst maps a part of the peer's own file.
 */
#include "link/mapped.h"

#include "os/restartable.h"

#include <fcntl.h>
#include <infiniband/verbs.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

/* Of all peers together: a small part of vm.max_map_count. */
#define MOST_VIEWS 8192

enum {
	SLICE = 65536, /* what a preemption makes us copy again */
	TRIES = 3,     /* a fault, or being called off, fails each of them */
};

void sv_mapped_open(struct sv_peer *peer, int fd)
{
	int seals = fd < 0 ? -1 : fcntl(fd, F_GET_SEALS);
	struct sv_views *views;
	struct stat status;

	if (seals < 0 || !(seals & F_SEAL_SHRINK) || fstat(fd, &status) ||
	    (uint64_t)status.st_size != SV_EXTENT_FILE_BYTES || !sv_restartable_works() ||
	    !(views = calloc(1, sizeof(*views))))
		return;
	views->fd = fcntl(fd, F_DUPFD_CLOEXEC, 0);
	if (views->fd < 0)
		free(views);
	else
		peer->views = views;
}

/* By bare system calls, since the lock is held and a hook on libc's could call a verb. */
static void unmap(struct sv_peer *peer, struct sv_view *view)
{
	if (!view->base)
		return;
	syscall(SYS_munmap, view->base, view->end - view->start);
	peer->shm->view_count--;
}

static void map(struct sv_peer *peer, struct sv_view *view, uint64_t offset)
{
	uint64_t length = view->end - view->start;
	long base = peer->shm->view_count == MOST_VIEWS ? -1
							: syscall(SYS_mmap, NULL, length, PROT_READ | PROT_WRITE,
								  MAP_SHARED, peer->views->fd, offset);

	if (base == -1)
		return;
	syscall(SYS_madvise, base, length, MADV_DONTFORK);
	syscall(SYS_madvise, base, length, MADV_DONTDUMP);
	view->base = (char *)base;
	peer->shm->view_count++;
}

void sv_mapped_close(struct sv_peer *peer, bool inherited)
{
	if (!peer->views)
		return;
	for (unsigned i = 0; i < SV_MAX_EXTENTS && !inherited; i++)
		unmap(peer, &peer->views->by_serial[i]);
	close(peer->views->fd);
	free(peer->views);
}

/* Mapping costs several system calls' worth of copying, so an extent that is used only once is never mapped. */
const struct sv_view *sv_mapped_search(struct sv_peer *peer, const struct sv_grant *grant, uint64_t length)
{
	const struct sv_extents *extents = &peer->public->extents;
	uint32_t count = (uint32_t)sv_min(__atomic_load_n(&extents->count, __ATOMIC_RELAXED), SV_MAX_EXTENTS);
	uint32_t index = sv_extents_search(extents, count, grant->address);
	struct sv_views *views = peer->views;
	struct sv_extent extent;
	struct sv_view *view;

	/* An on-demand region follows whatever is mapped at its addresses now, which an extent does not. */
	if (index == count || (grant->key->access & IBV_ACCESS_ON_DEMAND))
		return NULL;
	extent = extents->at[index];
	/* The copy is whole only if no move began meanwhile. */
	atomic_thread_fence(memory_order_acquire);
	if (atomic_load_explicit(&peer->public->moves, memory_order_relaxed) != grant->moves ||
	    extent.start >= extent.end || extent.end - extent.start > SV_MAX_EXTENT_BYTES ||
	    extent.serial >= SV_EXTENT_SERIALS || extent.end <= grant->address ||
	    (extent.start > grant->address && extent.start - grant->address >= length))
		return NULL;
	view = &views->by_serial[extent.serial % SV_MAX_EXTENTS];
	if (view->serial != extent.serial || view->start != extent.start || view->end != extent.end) {
		views->permit.reach.use.length = 0;
		unmap(peer, view);
		*view = (struct sv_view){ extent.start, extent.end, NULL, extent.serial };
		return NULL;
	}
	if (!view->base)
		map(peer, view, sv_extent_offset(&extent));
	return view->base ? view : NULL;
}

bool sv_mapped_permit(struct sv_peer *peer, const struct sv_reach *reach)
{
	struct sv_permit *permit = &peer->views->permit;
	const struct sv_view *view;
	struct sv_grant grant;
	uint64_t before, after;

	if (!sv_grant_look_up(peer, reach, true, &grant) ||
	    !(view = sv_mapped_search(peer, &grant, reach->use.length)) || grant.address < view->start ||
	    reach->use.length > view->end - grant.address)
		return false;
	/* Whatever the record says by now, the permit stays within the view. */
	before = sv_min(grant.address - view->start, reach->use.iova - grant.key->iova);
	after = sv_min(view->end - grant.address, grant.key->iova + grant.key->length - reach->use.iova);
	permit->reach = *reach;
	permit->reach.use.iova -= before;
	permit->reach.use.length = before + after;
	permit->grant = grant;
	permit->at = view->base + (grant.address - view->start) - before;
	return true;
}

static sv_noinline bool copy_in_slices(char *to, const char *from, size_t length, const _Atomic uintptr_t *allowed)
{
	for (size_t done = 0, failures = 0; done < length;) {
		size_t slice = length - done < 2 * SLICE ? length - done : SLICE;

		if (sv_restartable_copy(to + done, from + done, slice, allowed)) {
			done += slice;
			failures = 0;
		} else if (++failures == TRIES) {
			return false;
		}
	}
	return true;
}

bool sv_mapped_copy(struct sv_peer *peer, const struct sv_grant *grant, const struct sv_reach *reach, char *at,
		    bool write, const struct iovec *pieces, unsigned count)
{
	const _Atomic uintptr_t *allowed = &peer->mine->guard.remote[0].base;
	bool done = sv_guard_raise(peer, grant, reach);

	for (const struct iovec *piece = pieces; done && piece < pieces + count; at += piece++->iov_len) {
		char *to = write ? at : piece->iov_base, *from = write ? piece->iov_base : at;

		done = piece->iov_base != SV_NOWHERE &&
		       ((piece->iov_len - 1 < SLICE && sv_restartable_copy(to, from, piece->iov_len, allowed)) ||
			copy_in_slices(to, from, piece->iov_len, allowed));
	}
	sv_guard_lower(peer);
	return done;
}

bool sv_mapped_atomic(struct sv_peer *peer, const struct sv_grant *grant, const struct sv_reach *reach, uint64_t *word,
		      bool add, uint64_t operand, uint64_t *old)
{
	const _Atomic uintptr_t *allowed = &peer->mine->guard.remote[0].base;
	bool done = sv_guard_raise(peer, grant, reach) &&
		    (add ? sv_restartable_fetch_add : sv_restartable_compare_swap)(word, operand, old, allowed);

	sv_guard_lower(peer);
	return done;
}
