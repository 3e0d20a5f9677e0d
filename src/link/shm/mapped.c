/*
 * Mappings of a peer's extents. A store under the hazard is a restartable sequence that checks the hazard's address, so
 * the owner calls it off exactly as it does a system call. The peer can change its table at any moment: an entry is
 * copied and checked, and at worst maps a part of the peer's own file.
 */
#include "link/shm/mapped.h"

#include "os/restartable.h"

#include <fcntl.h>
#include <infiniband/verbs.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

/* Of all peers together: a small part of vm.max_map_count. */
#define MOST_MAPPINGS 8192

static _Atomic unsigned mapping_count;

enum {
	SLICE = 65536, /* what a preemption makes us copy again */
	TRIES = 3,     /* a fault, or being called off, fails each of them */
};

void sv_mapped_open(struct sv_peer *peer, int fd)
{
	int seals = fd < 0 ? -1 : fcntl(fd, F_GET_SEALS);
	struct sv_peer_mappings *mappings;
	struct stat status;

	if (seals < 0 || !(seals & F_SEAL_SHRINK) || fstat(fd, &status) ||
	    (uint64_t)status.st_size != SV_EXTENT_FILE_BYTES || !sv_restartable_works() ||
	    !(mappings = calloc(1, sizeof(*mappings))))
		return;
	mappings->fd = fcntl(fd, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
	if (mappings->fd < 0)
		free(mappings);
	else
		peer->mappings = mappings;
}

/* By bare system calls, since the lock is held and a hook on libc's could call a verb. */
static void unmap(struct sv_peer_mapping *mapping)
{
	if (!mapping->base)
		return;
	syscall(SYS_munmap, mapping->base, mapping->end - mapping->start);
	mapping_count--;
}

static void map(struct sv_peer *peer, struct sv_peer_mapping *mapping, uint64_t offset)
{
	uint64_t length = mapping->end - mapping->start;
	long base = mapping_count >= MOST_MAPPINGS ? -1
						   : syscall(SYS_mmap, NULL, length, PROT_READ | PROT_WRITE, MAP_SHARED,
							     peer->mappings->fd, offset);

	if (base == -1)
		return;
	syscall(SYS_madvise, base, length, MADV_DONTFORK);
	syscall(SYS_madvise, base, length, MADV_DONTDUMP);
	mapping->base = (char *)base;
	mapping_count++;
}

void sv_mapped_close(struct sv_peer *peer, bool inherited)
{
	if (!peer->mappings)
		return;
	for (unsigned i = 0; i < SV_MAX_EXTENTS && !inherited; i++)
		unmap(&peer->mappings->by_serial[i]);
	close(peer->mappings->fd);
	free(peer->mappings);
}

/* Mapping costs several system calls' worth of copying, so an extent that is used only once is never mapped. */
const struct sv_peer_mapping *sv_mapped_search(struct sv_peer *peer, const struct sv_key_snapshot *snapshot,
					       uint64_t length)
{
	const struct sv_extents *extents = &peer->public->extents;
	uint32_t count = (uint32_t)sv_min(__atomic_load_n(&extents->count, __ATOMIC_RELAXED), SV_MAX_EXTENTS);
	uint32_t index = sv_extents_search(extents, count, snapshot->address);
	struct sv_peer_mappings *mappings = peer->mappings;
	struct sv_extent extent;
	struct sv_peer_mapping *mapping;

	/* An on-demand region follows whatever is mapped at its addresses now, which an extent does not. */
	if (index == count || (snapshot->key->access & IBV_ACCESS_ON_DEMAND))
		return NULL;
	extent = extents->at[index];
	/* The copy is whole only if no move began meanwhile. */
	atomic_thread_fence(memory_order_acquire);
	if (atomic_load_explicit(&peer->public->moves, memory_order_relaxed) != snapshot->moves ||
	    extent.start >= extent.end || extent.end - extent.start > SV_MAX_EXTENT_BYTES ||
	    extent.serial >= SV_EXTENT_SERIALS || extent.end <= snapshot->address ||
	    (extent.start > snapshot->address && extent.start - snapshot->address >= length))
		return NULL;
	mapping = &mappings->by_serial[extent.serial % SV_MAX_EXTENTS];
	if (mapping->serial != extent.serial || mapping->start != extent.start || mapping->end != extent.end) {
		mappings->cache.range.use.length = 0;
		unmap(mapping);
		*mapping = (struct sv_peer_mapping){ extent.start, extent.end, NULL, extent.serial };
		return NULL;
	}
	if (!mapping->base)
		map(peer, mapping, sv_extent_offset(&extent));
	return mapping->base ? mapping : NULL;
}

bool sv_mapped_fill_cache(struct sv_peer *peer, const struct sv_remote_range *range)
{
	struct sv_map_cache *cache = &peer->mappings->cache;
	const struct sv_peer_mapping *mapping;
	struct sv_key_snapshot snapshot;
	uint64_t before, after;

	if (!sv_snapshot_take(peer, range, true, &snapshot) ||
	    !(mapping = sv_mapped_search(peer, &snapshot, range->use.length)) || snapshot.address < mapping->start ||
	    range->use.length > mapping->end - snapshot.address)
		return false;
	/* Whatever the record says by now, the cache stays within the mapping. */
	before = sv_min(snapshot.address - mapping->start, range->use.iova - snapshot.key->iova);
	after = sv_min(mapping->end - snapshot.address, snapshot.key->iova + snapshot.key->length - range->use.iova);
	cache->range = *range;
	cache->range.use.iova -= before;
	cache->range.use.length = before + after;
	cache->snapshot = snapshot;
	cache->at = mapping->base + (snapshot.address - mapping->start) - before;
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

bool sv_mapped_copy(struct sv_peer *peer, const struct sv_key_snapshot *snapshot, const struct sv_remote_range *range,
		    char *at, bool write, const struct iovec *pieces, unsigned count)
{
	const _Atomic uintptr_t *allowed = &peer->mine->hazard.remote[0].base;
	bool done = sv_hazard_set(peer, snapshot, range);

	for (const struct iovec *piece = pieces; done && piece < pieces + count; at += piece++->iov_len) {
		char *to = write ? at : piece->iov_base, *from = write ? piece->iov_base : at;

		done = sv_is_address(piece->iov_base) &&
		       ((piece->iov_len - 1 < SLICE && sv_restartable_copy(to, from, piece->iov_len, allowed)) ||
			copy_in_slices(to, from, piece->iov_len, allowed));
	}
	sv_hazard_clear(peer);
	return done;
}

bool sv_mapped_atomic(struct sv_peer *peer, const struct sv_key_snapshot *snapshot, const struct sv_remote_range *range,
		      uint64_t *word, bool add, uint64_t operand, uint64_t *old)
{
	const _Atomic uintptr_t *allowed = &peer->mine->hazard.remote[0].base;
	bool done = sv_hazard_set(peer, snapshot, range) &&
		    (add ? sv_restartable_fetch_add : sv_restartable_compare_swap)(word, operand, old, allowed);

	sv_hazard_clear(peer);
	return done;
}
