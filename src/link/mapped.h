/* Plain loads, stores and atomics on the pages that a peer under --map-memory has moved into its file. */
#pragma once

#include "link/guard.h"

/* One of the peer's extents, as mapped here. */
struct sv_view {
	uint64_t start, end; /* in the peer */
	char *base;          /* NULL until its second use */
	uint32_t serial;
};

/*
 * What the last full check allowed: the part of one key's range that lies in one view, for one QP and one right. The
 * guard compares the versions on every use, so the permit lapses with any change to what was checked.
 */
struct sv_permit {
	struct sv_reach reach; /* with a length of 0 if there is none */
	struct sv_grant grant;
	char *at; /* where reach.use.iova lies in this process */
	uint32_t own_qp, own_version;
};

struct sv_views {
	struct sv_permit permit;
	int fd;
	struct sv_view by_serial[SV_MAX_EXTENTS];
};

/* Gives the peer `views`, if `fd` is a file of pages that this process can use. The caller keeps `fd`. */
void sv_mapped_open(struct sv_peer *peer, int fd);
/* A forked child has not inherited the mappings. */
void sv_mapped_close(struct sv_peer *peer, bool inherited);

/* The first view that overlaps the granted range, or NULL. The peer has `views`. */
const struct sv_view *sv_mapped_search(struct sv_peer *peer, const struct sv_grant *grant, uint64_t length);

/* Checks `reach` in full, and makes the permit cover it and as much around it as can be. False if it is not mapped. */
bool sv_mapped_permit(struct sv_peer *peer, const struct sv_reach *reach);

/* As sv_direct_copy(), for the range at `at`. */
bool sv_mapped_copy(struct sv_peer *peer, const struct sv_grant *grant, const struct sv_reach *reach, char *at,
		    bool write, const struct iovec *pieces, unsigned count);

/* Adds `operand`, or swaps it in if the word equals `*old`. False if that was not done. */
bool sv_mapped_atomic(struct sv_peer *peer, const struct sv_grant *grant, const struct sv_reach *reach, uint64_t *word,
		      bool add, uint64_t operand, uint64_t *old);
