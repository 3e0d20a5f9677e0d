/* The unconfirmed bytes of each peer. The caller brings the time. */
#include "link/roce/pacer.h"

/* The one stall towards another kind of peer, against losses at one of ours that is slow to get a processor. */
#define FIRST_PATIENCE (100 * SV_MS)
#define PATIENCE (500 * SV_MS)
/* Twice the interval of CNPs, so that sending stops for as long as they come. */
#define PAUSE (100 * SV_US)

enum {
	LEAST_WEIGHT = 512, /* the kernel's own records of a packet outweigh a short one */
	MARKS_PER_WINDOW = SV_PACER_MARKS / 2,
};

struct sv_pacer_peer *sv_pacer_peer(struct sv_pacer *pacer, const uint8_t gid[16], unsigned slot)
{
	struct sv_pacer_peer *peer = &pacer->peers[(slot + 11U * gid[15] + 29U * gid[14]) % SV_PACER_PEERS];

	if (sv_unlikely(peer->slot != slot || !sv_gid_equal(peer->gid, gid))) {
		*peer = (struct sv_pacer_peer){ .slot = (uint8_t)slot };
		memcpy(peer->gid, gid, sizeof(peer->gid));
	}
	return peer;
}

bool sv_pacer_allows(const struct sv_pacer *pacer, struct sv_pacer_peer *peer, sv_time now)
{
	if (now < peer->paused_until)
		return false;
	peer->paused_until = 0;
	if (!sv_pacer_may_refuse(pacer, peer))
		return true;
	if (!peer->waiting_since)
		peer->waiting_since = now;
	peer->ignores = now - peer->waiting_since >= (peer->answers ? PATIENCE : FIRST_PATIENCE);
	return peer->ignores;
}

bool sv_pacer_wants_receipt(const struct sv_pacer *pacer, const struct sv_pacer_peer *peer)
{
	return peer->sent - peer->marked >= pacer->window / MARKS_PER_WINDOW;
}

void sv_pacer_sent(struct sv_pacer_peer *peer, const struct sv_pkt *pkt)
{
	peer->sent += sv_max(pkt->length, LEAST_WEIGHT);
	if (!(pkt->flags & SV_PKT_ACK_REQUEST))
		return;
	peer->marked = peer->sent;
	peer->marks[peer->next_mark++ % SV_PACER_MARKS] = (struct sv_pacer_mark){ pkt->src_qp, pkt->psn, peer->sent };
}

void sv_pacer_confirm(struct sv_pacer *pacer, const uint8_t gid[16], const struct sv_pkt *receipt)
{
	for (struct sv_pacer_peer *peer = pacer->peers; peer < pacer->peers + SV_PACER_PEERS; peer++) {
		if (!sv_gid_equal(peer->gid, gid))
			continue;
		for (const struct sv_pacer_mark *mark = peer->marks; mark < peer->marks + SV_PACER_MARKS; mark++) {
			if (mark->qp_num != receipt->dest_qp || mark->psn != receipt->psn ||
			    mark->sent <= peer->confirmed)
				continue;
			peer->confirmed = mark->sent;
			peer->waiting_since = 0;
			peer->answers = true;
			peer->ignores = false;
		}
	}
}

void sv_pacer_pause(struct sv_pacer *pacer, const uint8_t gid[16], sv_time now)
{
	for (struct sv_pacer_peer *peer = pacer->peers; peer < pacer->peers + SV_PACER_PEERS; peer++)
		if (sv_gid_equal(peer->gid, gid))
			peer->paused_until = now + PAUSE;
}
