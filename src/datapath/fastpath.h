/* The fast path of engine/fastpath.h, joined to the shared-memory link. */
#pragma once

#include "datapath/datapath.h"
#include "queue/qp.h"

struct sv_peer;

/*
 * Starts to take the line that a reply to the last lone request would go in, on which the peer spins. It is for a
 * caller that knows of a reply before it is posted. It is only a hint, and needs no lock.
 */
static sv_always_inline void sv_fastpath_expect_reply(struct sv_io *io)
{
	const void *line = atomic_load_explicit(&io->reply_line, memory_order_relaxed);

	if (!line)
		return;
	sv_prefetch_for_writing(line);
	atomic_store_explicit(&io->reply_line, NULL, memory_order_relaxed);
}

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
