/* Frames that must wait for their QP are taken out of the ring, so that the frames behind them need not wait too. */
#pragma once

#include "link/shm/peer.h"

/* Whether frames for this QP have been set aside, so that another must queue behind them. */
bool sv_peer_holds(const struct sv_peer *peer, uint32_t qp_num);
/* Keeps a copy. If it cannot, the QP is given this packet and those before it, whether or not it is ready. */
void sv_peer_hold(struct sv_peer *peer, const struct sv_pkt *pkt, uint8_t device);

/* Offers them again. Those for `urgent_qp` and for multicast may not wait, unless it is 0. Returns how many were taken.
 */
unsigned sv_shm_offer_held(struct sv_shm *shm, uint32_t urgent_qp);
/* The link is ending: delivers them, or else forgets them. */
void sv_peer_release_held(struct sv_peer *peer, bool deliver);
