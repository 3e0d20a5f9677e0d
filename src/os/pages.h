/*
 * Which registered pages live in the file that peers map (--map-memory), and when they move in and out.
 *
 * Only whole pages of plain writable memory move in, only while the program has one thread, and never from the
 * mapping that holds the caller's stack. Whatever cannot move stays where it is, so nothing here fails.
 */
#pragma once

#include "base/extents.h"

#define SV_MAX_HOLDS SV_MAX_EXTENTS
#define SV_MAX_MOVED_BYTES (4 * SV_MAX_EXTENT_BYTES)

struct sv_pages_user {
	/* On true, returns once no running peer is touching this process's memory, and keeps them off until false. */
	void (*hold_off)(bool on);
	/* How many threads are the library's own, and so keep off the program's memory during these calls. */
	unsigned (*own_threads)(void);
	/* Now and then during a long move. Those threads may use the memory until it returns. */
	void (*between_steps)(void);
};

/* The whole pages of one region. */
struct sv_hold {
	const void *owner;
	uint64_t start, end;
};

struct sv_pages {
	struct sv_pages_user user;
	struct sv_extents *extents;
	int fd, mappings_fd;
	uint64_t device, inode;
	uint32_t last_serial;
	uint64_t moved_bytes;
	bool holding_off;
	uint32_t hold_count, parked_count;
	struct sv_hold holds[SV_MAX_HOLDS];
	struct sv_extent parked[SV_MAX_EXTENTS]; /* taken out, and perhaps to go back in */
};

/* NULL if the system does not allow it. */
struct sv_pages *sv_pages_open(struct sv_extents *extents, struct sv_pages_user user);
/* Every hold has been released, or this is a forked child. */
void sv_pages_close(struct sv_pages *pages);

/* Moves in what it can of a region. Regions may overlap. */
void sv_pages_hold(struct sv_pages *pages, const void *owner, uint64_t address, uint64_t length);
/* Moves out the pages that only this owner held, if it held any. */
void sv_pages_release(struct sv_pages *pages, const void *owner);
/* For any other new region: forgets extents there whose memory the program has since unmapped or replaced. */
void sv_pages_verify(struct sv_pages *pages, uint64_t address, uint64_t length);

/*
 * Moves everything out, and back in to new places in the file. A fork between the two gives the child memory of its
 * own, and a peer that was stopped in the middle of a copy is left with pages that nobody looks at.
 */
void sv_pages_park(struct sv_pages *pages);
void sv_pages_unpark(struct sv_pages *pages);

/* Turns the moved pages in a range into zeros, as MADV_DONTNEED does private ones. Takes no lock, allocates nothing. */
void sv_pages_discard(uint64_t address, uint64_t length);
