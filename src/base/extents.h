/* The parts of a process's memory that it has moved into a file, so that peers can map them (--map-memory). */
#pragma once

#include "base/compiler.h"

#define SV_MAX_EXTENTS 1024

/*
 * Each extent ever made has a stretch of the file to itself, far longer than it needs. So a peer that resumes an old
 * copy stores where nobody looks, and a mapping that the program grows with mremap runs into nothing.
 */
#define SV_EXTENT_SHIFT 36
#define SV_EXTENT_SERIALS (UINT32_C(1) << 26)
#define SV_EXTENT_FILE_BYTES ((uint64_t)SV_EXTENT_SERIALS << SV_EXTENT_SHIFT)
#define SV_MAX_EXTENT_BYTES (UINT64_C(1) << 30)

/* Whole pages. */
struct sv_extent {
	uint64_t start, end;
	uint32_t serial; /* never 0 */
};

/* In order of address, and without overlaps. The owner changes them only while it holds peers off. */
struct sv_extents {
	uint32_t count;
	struct sv_extent at[SV_MAX_EXTENTS];
};

static inline uint64_t sv_extent_offset(const struct sv_extent *extent)
{
	return (uint64_t)extent->serial << SV_EXTENT_SHIFT;
}

/* The index of the first extent that ends above `address`, or `count`. The caller has bounded `count`. */
static inline uint32_t sv_extents_search(const struct sv_extents *extents, uint32_t count, uint64_t address)
{
	uint32_t low = 0;

	while (low < count) {
		uint32_t middle = (low + count) / 2;

		if (extents->at[middle].end > address)
			count = middle;
		else
			low = middle + 1;
	}
	return low;
}
