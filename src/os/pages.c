/* The bookkeeping of moved pages. Each extent lies within one hold at least, and goes when none contains it. */
#include "os/pages.h"

#include "os/descriptor.h"
#include "os/remap.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

/* For sv_pages_discard(), which takes no lock: the file, and a range that holds all the pages that have moved to it. */
static struct {
	_Atomic uint64_t device, inode, start, end;
} moved;

static bool create_file(struct sv_pages *pages)
{
	struct rlimit limit;
	struct stat status;

	/* Going past this limit would raise SIGXFSZ. */
	if (getrlimit(RLIMIT_FSIZE, &limit) || limit.rlim_cur < SV_EXTENT_FILE_BYTES)
		return false;
	pages->fd = sv_own_fd(memfd_create("softverbs-pages", MFD_CLOEXEC | MFD_ALLOW_SEALING));
	if (pages->fd < 0 || ftruncate(pages->fd, SV_EXTENT_FILE_BYTES) ||
	    fcntl(pages->fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) || fstat(pages->fd, &status))
		return false;
	moved.device = pages->device = status.st_dev;
	moved.inode = pages->inode = status.st_ino;
	return true;
}

struct sv_pages *sv_pages_open(struct sv_extents *extents, struct sv_pages_user user)
{
	struct sv_pages *pages = calloc(1, sizeof(*pages));

	if (!pages)
		return NULL;
	pages->user = user;
	pages->extents = extents;
	pages->fd = -1;
	/* Kept open, so that moving out never fails for want of a descriptor. */
	pages->mappings_fd = sv_mappings_open();
	if (pages->mappings_fd >= 0 && create_file(pages))
		return pages;
	sv_pages_close(pages);
	return NULL;
}

void sv_pages_close(struct sv_pages *pages)
{
	if (pages->fd >= 0)
		syscall(SYS_close, pages->fd);
	if (pages->mappings_fd >= 0)
		syscall(SYS_close, pages->mappings_fd);
	free(pages);
}

static void hold_off(struct sv_pages *pages, bool on)
{
	if (pages->holding_off != on)
		pages->user.hold_off(on);
	pages->holding_off = on;
}

static bool is_alone(const struct sv_pages *pages)
{
	return sv_thread_count() == 1 + pages->user.own_threads();
}

static bool holds_our_stack(const struct sv_mapping *mapping)
{
	uintptr_t frame = (uintptr_t)__builtin_frame_address(0);

	return frame >= mapping->start && frame < mapping->end;
}

static uint32_t first_above(const struct sv_pages *pages, uint64_t address)
{
	return sv_extents_search(pages->extents, pages->extents->count, address);
}

static void add_extent(struct sv_pages *pages, uint64_t start, uint64_t end)
{
	struct sv_extents *extents = pages->extents;
	struct sv_extent extent = { .start = start, .serial = pages->last_serial + 1 };
	uint32_t index = first_above(pages, start);

	/* An extent in the way is one whose memory was replaced since it was last verified. */
	if (index < extents->count && extents->at[index].start < end)
		return;
	if (extents->count == SV_MAX_EXTENTS || extent.serial == SV_EXTENT_SERIALS ||
	    end - start > sv_min(SV_MAX_EXTENT_BYTES, SV_MAX_MOVED_BYTES - pages->moved_bytes))
		return;
	hold_off(pages, true);
	pages->last_serial++;
	extent.end = start + sv_remap_into_file(pages->fd, sv_extent_offset(&extent), start, end - start,
						pages->user.between_steps);
	if (extent.end == start)
		return;
	memmove(&extents->at[index + 1], &extents->at[index], (extents->count++ - index) * sizeof(extent));
	extents->at[index] = extent;
	pages->moved_bytes += extent.end - start;
	moved.start = extents->at[0].start;
	moved.end = extents->at[extents->count - 1].end;
}

/* Pages that have moved already are not plain, so this fills the gaps. */
static void move_in(struct sv_pages *pages, uint64_t start, uint64_t end)
{
	struct sv_mappings walk;
	struct sv_mapping mapping;

	if (start >= end || !is_alone(pages))
		return;
	sv_mappings_start(&walk, pages->mappings_fd, start);
	while (sv_mappings_next(&walk, &mapping) && mapping.start < end)
		if (mapping.plain && mapping.protection == (PROT_READ | PROT_WRITE) && !holds_our_stack(&mapping))
			add_extent(pages, sv_max(start, mapping.start), sv_min(end, mapping.end));
}

static bool shows(const struct sv_pages *pages, const struct sv_mapping *mapping, const struct sv_extent *extent)
{
	return mapping->shared && mapping->inode == pages->inode && mapping->device == pages->device &&
	       mapping->offset >> SV_EXTENT_SHIFT == extent->serial;
}

/* Whether the extent is still one mapping, as it was made. */
static bool is_intact(const struct sv_pages *pages, const struct sv_extent *extent, struct sv_mapping *mapping)
{
	struct sv_mappings walk;

	sv_mappings_start(&walk, pages->mappings_fd, extent->start);
	return sv_mappings_next(&walk, mapping) && shows(pages, mapping, extent) && mapping->start == extent->start &&
	       mapping->end == extent->end && mapping->offset == sv_extent_offset(extent) &&
	       mapping->protection == (PROT_READ | PROT_WRITE);
}

static bool restore(const struct sv_pages *pages, const struct sv_mapping *mapping)
{
	return sv_remap_out_of_file(pages->fd, mapping, is_alone(pages) && !holds_our_stack(mapping),
				    pages->user.between_steps);
}

/* The program has unmapped, split or moved the extent, so what is left of it may be anywhere. */
static void restore_remains(const struct sv_pages *pages, const struct sv_extent *extent)
{
	struct sv_mappings walk;
	struct sv_mapping mapping;
	bool restored = true;

	sv_mappings_start(&walk, pages->mappings_fd, 0);
	while (sv_mappings_next(&walk, &mapping))
		if (shows(pages, &mapping, extent))
			restored &= restore(pages, &mapping);
	if (restored && !walk.failed)
		sv_remap_discard(pages->fd, sv_extent_offset(extent), UINT64_C(1) << SV_EXTENT_SHIFT);
}

/* Only an intact extent is parked: the memory that took another's place was never registered. */
static void move_out(struct sv_pages *pages, uint32_t index)
{
	struct sv_extents *extents = pages->extents;
	struct sv_extent extent = extents->at[index];
	struct sv_mapping mapping;

	hold_off(pages, true);
	memmove(&extents->at[index], &extents->at[index + 1], (--extents->count - index) * sizeof(extent));
	pages->moved_bytes -= extent.end - extent.start;
	if (!extents->count)
		moved.end = 0;
	if (!is_intact(pages, &extent, &mapping))
		restore_remains(pages, &extent);
	else if (restore(pages, &mapping))
		pages->parked[pages->parked_count++] = extent;
}

void sv_pages_park(struct sv_pages *pages)
{
	while (pages->extents->count)
		move_out(pages, pages->extents->count - 1);
}

void sv_pages_unpark(struct sv_pages *pages)
{
	while (pages->parked_count) {
		const struct sv_extent *parked = &pages->parked[--pages->parked_count];

		for (const struct sv_hold *hold = pages->holds; hold < pages->holds + pages->hold_count; hold++)
			move_in(pages, sv_max(hold->start, parked->start), sv_min(hold->end, parked->end));
	}
	hold_off(pages, false);
}

/* Moves out the extents that overlap a range and are not to be kept. */
static void sweep(struct sv_pages *pages, uint64_t start, uint64_t end,
		  bool (*keep)(const struct sv_pages *pages, const struct sv_extent *extent))
{
	const struct sv_extents *extents = pages->extents;

	for (uint32_t i = first_above(pages, start); i < extents->count && extents->at[i].start < end;) {
		if (keep(pages, &extents->at[i]))
			i++;
		else
			move_out(pages, i);
	}
}

static bool is_held(const struct sv_pages *pages, const struct sv_extent *extent)
{
	for (uint32_t i = 0; i < pages->hold_count; i++)
		if (pages->holds[i].start <= extent->start && extent->end <= pages->holds[i].end)
			return true;
	return false;
}

static bool is_current(const struct sv_pages *pages, const struct sv_extent *extent)
{
	struct sv_mapping mapping;

	return is_intact(pages, extent, &mapping);
}

void sv_pages_verify(struct sv_pages *pages, uint64_t address, uint64_t length)
{
	sweep(pages, address, address + length, is_current);
	hold_off(pages, false);
}

void sv_pages_hold(struct sv_pages *pages, const void *owner, uint64_t address, uint64_t length)
{
	uint64_t page = (uint64_t)getpagesize();
	struct sv_hold hold = { owner, sv_round_up(address, page), (address + length) & ~(page - 1) };

	sweep(pages, address, address + length, is_current);
	if (hold.start < hold.end && pages->hold_count < SV_MAX_HOLDS) {
		pages->holds[pages->hold_count++] = hold;
		move_in(pages, hold.start, hold.end);
	}
	hold_off(pages, false);
}

void sv_pages_release(struct sv_pages *pages, const void *owner)
{
	for (uint32_t i = 0; i < pages->hold_count; i++) {
		struct sv_hold hold = pages->holds[i];

		if (hold.owner != owner)
			continue;
		pages->holds[i] = pages->holds[--pages->hold_count];
		sweep(pages, hold.start, hold.end, is_held);
		sv_pages_unpark(pages);
		return;
	}
}

void sv_pages_discard(uint64_t address, uint64_t length)
{
	uint64_t start = sv_max(address, moved.start), end = sv_min(address + length, moved.end);
	int fd = start < end && !(address % (uint64_t)getpagesize()) ? sv_mappings_open() : -1;
	struct sv_mappings walk;
	struct sv_mapping mapping;

	if (fd < 0)
		return;
	sv_mappings_start(&walk, fd, start);
	while (sv_mappings_next(&walk, &mapping) && mapping.start < end) {
		uint64_t from = sv_max(start, mapping.start);

		if (mapping.shared && mapping.inode == moved.inode && mapping.device == moved.device)
			syscall(SYS_madvise, from, sv_min(end, mapping.end) - from, MADV_REMOVE);
	}
	syscall(SYS_close, fd);
}
