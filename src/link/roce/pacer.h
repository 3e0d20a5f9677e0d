/*
 * UC and UD have no ACKs, and count on a network that pauses instead of dropping. A UDP socket cannot pause its
 * senders, so a sender asks now and then for a receipt, by AckReq, and keeps no more unconfirmed than the peer's socket
 * holds. Only softverbs answers. A peer that does not is waited for once, and then sent to freely. Nothing is repeated.
 */
#pragma once

#include "packet/pkt.h"

/* Memory, against how many peers are paced at once, and how finely. */
#define SV_PACER_PEERS 64
#define SV_PACER_MARKS 8

struct sv_pacer_mark {
	uint32_t qp_num, psn;
	uint64_t sent;
};

/* One process of one host. Amounts are in bytes of its socket's buffer. */
struct sv_pacer_peer {
	uint8_t gid[16];
	uint8_t slot, next_mark;
	bool answers, ignores;
	uint64_t sent, marked, confirmed;
	sv_time waiting_since, paused_until;
	struct sv_pacer_mark marks[SV_PACER_MARKS];
};

/* It starts zeroed, but for `window`. A new peer may take an old one's place. */
struct sv_pacer {
	uint32_t window;
	struct sv_pacer_peer peers[SV_PACER_PEERS];
};

struct sv_pacer_peer *sv_pacer_peer(struct sv_pacer *pacer, const uint8_t gid[16], unsigned slot);

/* Whether sv_pacer_allows() must be asked, which needs the time. */
static inline bool sv_pacer_may_refuse(const struct sv_pacer *pacer, const struct sv_pacer_peer *peer)
{
	return peer->paused_until || (!peer->ignores && peer->sent - peer->confirmed >= pacer->window);
}

bool sv_pacer_allows(const struct sv_pacer *pacer, struct sv_pacer_peer *peer, sv_time now);
/* Whether the next packet should ask for a receipt. */
bool sv_pacer_wants_receipt(const struct sv_pacer *pacer, const struct sv_pacer_peer *peer);
void sv_pacer_sent(struct sv_pacer_peer *peer, const struct sv_pkt *pkt);

/* Takes a receipt, or a CNP, from the host at `gid`. */
void sv_pacer_confirm(struct sv_pacer *pacer, const uint8_t gid[16], const struct sv_pkt *receipt);
void sv_pacer_pause(struct sv_pacer *pacer, const uint8_t gid[16], sv_time now);
