/* Plain loads, stores and atomics on the pages that a peer under --map-memory has moved into its file. */
#pragma once

#include "link/guard.h"

#include <infiniband/verbs.h>

/* One of the peer's extents, as mapped here. */
struct sv_view {
	uint64_t start, end; /* in the peer */
	char *base;          /* NULL until its second use */
	uint32_t serial;
};

struct sv_views {
	struct sv_view last; /* the one used last, which is good while the peer's count of moves is `moves` */
	uint32_t moves;
	int fd;
	struct sv_view by_serial[SV_MAX_EXTENTS];
};

/* Gives the peer `views`, if `fd` is a file of pages that this process can use. The caller keeps `fd`. */
void sv_mapped_open(struct sv_peer *peer, int fd);
/* A forked child has not inherited the mappings. */
void sv_mapped_close(struct sv_peer *peer, bool inherited);

/* The first view that overlaps the granted range, or NULL. The peer has `views`. */
const struct sv_view *sv_mapped_search(struct sv_peer *peer, const struct sv_grant *grant, uint64_t length);

/* Where the whole granted range lies in this process, or NULL. */
static sv_always_inline char *sv_mapped_address(struct sv_peer *peer, const struct sv_grant *grant, uint64_t length)
{
	const struct sv_view *view = &peer->views->last;

	if (sv_unlikely(peer->views->moves != grant->moves || (grant->key->access & IBV_ACCESS_ON_DEMAND) ||
			grant->address - view->start >= view->end - view->start) &&
	    !(view = sv_mapped_search(peer, grant, length)))
		return NULL;
	return grant->address >= view->start && length <= view->end - grant->address
		       ? view->base + (grant->address - view->start)
		       : NULL;
}

/* As sv_direct_copy(), for the range at `at`. */
bool sv_mapped_copy(struct sv_peer *peer, const struct sv_grant *grant, const struct sv_reach *reach, char *at,
		    bool write, const struct iovec *pieces, unsigned count);

/* Adds `operand`, or swaps it in if the word equals `*old`. False if that was not done. */
bool sv_mapped_atomic(struct sv_peer *peer, const struct sv_grant *grant, const struct sv_reach *reach, uint64_t *word,
		      bool add, uint64_t operand, uint64_t *old);
