/* Plain loads, stores and atomics on the pages that a peer under --map-memory has moved into its file. */
#pragma once

#include "link/shm/hazard.h"

/* One of the peer's extents, as mapped here. */
struct sv_peer_mapping {
	uint64_t start, end; /* in the peer */
	char *base;          /* NULL until its second use */
	uint32_t serial;
};

/*
 * What the last full check allowed: the part of one key's range that lies in one mapping, for one QP and one right. The
 * hazard compares the versions on every use, so the cache lapses with any change to what was checked.
 */
struct sv_map_cache {
	struct sv_remote_range range; /* with a length of 0 if there is none */
	struct sv_key_snapshot snapshot;
	char *at; /* where range.use.iova lies in this process */
};

struct sv_peer_mappings {
	struct sv_map_cache cache;
	int fd;
	struct sv_peer_mapping by_serial[SV_MAX_EXTENTS];
};

/* Gives the peer `mappings`, if `fd` is a file of pages that this process can use. The caller keeps `fd`. */
void sv_mapped_open(struct sv_peer *peer, int fd);
/* A forked child has not inherited the mappings. */
void sv_mapped_close(struct sv_peer *peer, bool inherited);

/* The first mapping that overlaps the checked range, or NULL. The peer has `mappings`. */
const struct sv_peer_mapping *sv_mapped_search(struct sv_peer *peer, const struct sv_key_snapshot *snapshot,
					       uint64_t length);

/* Checks `range` in full, and makes the cache cover it and as much around it as can be. False if it is not mapped. */
bool sv_mapped_fill_cache(struct sv_peer *peer, const struct sv_remote_range *range);

/* As sv_direct_copy(), for the range at `at`. */
bool sv_mapped_copy(struct sv_peer *peer, const struct sv_key_snapshot *snapshot, const struct sv_remote_range *range,
		    char *at, bool write, const struct iovec *pieces, unsigned count);

/* Adds `operand`, or swaps it in if the word equals `*old`. False if that was not done. */
bool sv_mapped_atomic(struct sv_peer *peer, const struct sv_key_snapshot *snapshot, const struct sv_remote_range *range,
		      uint64_t *word, bool add, uint64_t operand, uint64_t *old);
