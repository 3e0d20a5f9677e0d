/* Fetching the payloads that a peer has left in its own memory: see SV_PKT_BY_REF. */
#pragma once

#include "link/shm/peer.h"

/* A packet's `fetch`, with the peer as its `link`. */
bool sv_by_ref_fetch(const struct sv_pkt *pkt, uint32_t offset, const struct iovec *to, unsigned count);

/* By-reference SENDs on one RC QP and under one key that lie next in a ring, one to a cell, with no ACK among them. */
struct sv_by_ref_list {
	unsigned count;
	uint8_t device;
	struct sv_pkt packets[SV_HAZARD_PARTS];
};

/* The ACK on the first frame is the caller's to take. */
void sv_by_ref_list_peek(const struct sv_peer *peer, struct sv_by_ref_list *list);
/* Fetches the first `count`, each into its piece. Returns as sv_direct_fetch_list() does. */
unsigned sv_by_ref_list_fetch(struct sv_peer *peer, const struct sv_by_ref_list *list, const struct iovec *to,
			      unsigned count);
