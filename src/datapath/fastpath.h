/* The fast path of engine/fastpath.h, joined to the shared-memory link. */
#pragma once

#include "core/qp.h"
#include "datapath/datapath.h"

struct sv_peer;

/* Posts, sends and flushes a request that is alone in its chain and of a common kind. On false nothing was posted. */
bool sv_fastpath_post(struct sv_qp *qp, const struct ibv_send_wr *wr);

/* For any other chain. Before it is posted: the peer whose ring its requests may go straight into, or NULL. */
struct sv_peer *sv_fastpath_peer(struct sv_qp *qp);
/* Afterwards, in place of sv_engine_transmit(). */
void sv_fastpath_transmit(struct sv_qp *qp, struct sv_peer *peer);

/* The link's `receive`. */
unsigned sv_fastpath_receive(struct sv_peer *peer);
/* The same for a program that is waiting: see sv_peer_read_lone(). */
unsigned sv_fastpath_receive_lone(struct sv_peer *peer);
