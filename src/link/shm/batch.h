/* Reading a peer's ring, a lone frame or a batch at a time. Inline, so that the taker of the frames folds in. */
#pragma once

#include "link/shm/frame_read.h"
#include "link/shm/held.h"
#include "link/shm/peer.h"
#include "os/system.h"

/* The most that one poll takes from one link: fewer ACKs, against the wait of the program and of other links. */
#define SV_BATCH_FRAMES 32U
#define SV_BATCH_BYTES (1U << 20)
#define SV_LARGE_CELLS 64 /* the room of such a frame is given back at once */
#define SV_LONE_BYTES 96  /* with the header, the two cells up to which a writer marks a stream */

/* These two give the user's `deliver` the next frame's ACK, and its packet. The second reads the header afresh, and
 * returns how many cells the frame took, or 0 if it stays. */
void sv_peer_deliver_ack(struct sv_peer *peer, uint64_t ack);
uint32_t sv_peer_deliver(struct sv_peer *peer);

static sv_always_inline void sv_peer_look_ahead(struct sv_peer *peer)
{
	peer->cursor->cell = &sv_ring_cell(peer->theirs, peer->read)->stamp;
	peer->cursor->stamp = sv_ring_stamp(peer->read);
}

static sv_always_inline void sv_peer_give_back(struct sv_peer *peer)
{
	atomic_store_explicit(&peer->mine->fetched, peer->fetched, memory_order_relaxed);
	/* Pairs with the acquire in consumed_by(). */
	atomic_store_explicit(&peer->mine->consumed, peer->read, memory_order_release);
}

static sv_always_inline void sv_peer_end_reading(struct sv_peer *peer, bool several)
{
	/* Two processes that connected at once write on different links, so this need not be the link that was read. */
	struct sv_peer *out = peer->shm->by_endpoint[peer->endpoint];

	sv_peer_give_back(peer);
	if (sv_likely(out != NULL)) {
		if (out->burst)
			out->streaming = out->burst > SV_STREAM_FRAMES;

		out->burst = 0;
		out->ack_is_urgent = several;
	}
	if (sv_unlikely(peer->held_since) && !sv_rx_cursor_has_frame(peer->cursor))
		peer->held_since = 0;
	/* No fence: a writer that this misses tries again on a timer. */
	if (sv_unlikely(atomic_load_explicit(&peer->theirs->wants_room, memory_order_relaxed)))
		sv_peer_wake(peer);
}

static sv_always_inline bool sv_peer_peek(const struct sv_peer *peer, struct sv_frame *copy)
{
	return sv_frame_peek((const void *)peer->cursor->cell, copy);
}

/* The next frame's opcode, as a hint. */
static sv_always_inline uint8_t sv_peer_glance(const struct sv_peer *peer)
{
	return (uint8_t)(((const volatile struct sv_frame *)(const void *)peer->cursor->cell)->opcode_dest_qp >> 24);
}

static sv_always_inline uint32_t sv_peer_decode(const struct sv_peer *peer, const struct sv_frame *frame,
						uint8_t opcode, unsigned flags, struct sv_pkt *pkt,
						struct sv_path *path)
{
	return sv_frame_decode((const void *)peer->cursor->cell, peer->read, frame, opcode, flags, pkt, path);
}

static sv_always_inline void sv_peer_pass(struct sv_peer *peer, uint32_t cells)
{
	peer->read += cells;
	sv_peer_look_ahead(peer);
}

/* Takes a frame that has been seen, and returns as sv_peer_deliver() does. */
typedef uint32_t sv_frame_taker(struct sv_peer *peer, const struct sv_frame *frame);

/* Returns the number of frames taken. */
static sv_always_inline unsigned sv_peer_read_batch(struct sv_peer *peer, sv_frame_taker *take)
{
	uint32_t first = peer->read, frames = 0, cells;
	bool streaming = false;
	struct sv_shm *shm = peer->shm;

	for (uint32_t i = 1; i < peer->expected; i++)
		__builtin_prefetch(sv_ring_cell(peer->theirs, first + i));
	shm->receiving = true;
	peer->batch_bytes = 0;
	for (; frames < SV_BATCH_FRAMES && peer->batch_bytes < SV_BATCH_BYTES && sv_rx_cursor_has_frame(peer->cursor);
	     frames++) {
		struct sv_frame frame;

		streaming = sv_peer_peek(peer, &frame);

		if (!(cells = take(peer, &frame)))
			break;
		sv_peer_pass(peer, cells);
		if (sv_unlikely(cells >= SV_LARGE_CELLS))
			sv_peer_give_back(peer);
	}
	shm->receiving = false;
	if (!frames)
		return 0;
	sv_peer_end_reading(peer, streaming || frames > 1 || peer->batch_bytes > SV_SHM_MAX_PAYLOAD);
	shm->acks_to_weigh = true;
	peer->expected = streaming ? (uint32_t)sv_min(peer->read - first, 2 * (uint64_t)SV_BATCH_FRAMES) : 0;
	if (streaming && frames < SV_BATCH_FRAMES && !peer->local)
		sv_pacing_stream_ended(&shm->pacing);
	return frames;
}

/* A short frame that is no part of a stream is taken alone: a reply may be due, and the next cell can wait. */
static sv_always_inline bool sv_peer_peek_lone(const struct sv_peer *peer, struct sv_frame *frame)
{
	return !sv_peer_peek(peer, frame) && sv_frame_length(frame) <= SV_LONE_BYTES;
}

static sv_always_inline unsigned sv_peer_read_lone(struct sv_peer *peer, const struct sv_frame *frame,
						   sv_frame_taker *take)
{
	uint32_t cells;

	sv_pacing_answered(&peer->shm->pacing);
	peer->shm->receiving = true;
	cells = take(peer, frame);
	peer->shm->receiving = false;
	if (sv_unlikely(!cells))
		return 0;
	sv_peer_pass(peer, cells);
	sv_peer_end_reading(peer, false);
	peer->expected = 0;
	return 1;
}

/* Calls `read` for each peer that has a frame waiting. Returns the number of frames taken. */
static sv_always_inline unsigned sv_shm_read(struct sv_shm *shm, unsigned (*read)(struct sv_peer *))
{
	const struct sv_rx_cursor *cursor = shm->cursors;
	unsigned frames = 0;

	sv_pacing_wait(&shm->pacing);
	if (sv_unlikely(shm->holding))
		frames = sv_shm_offer_held(shm, 0);
	for (unsigned i = 0; i < shm->count; i++, cursor++)
		if (sv_rx_cursor_has_frame(cursor) && sv_likely(!shm->receiving))
			frames += read(cursor->peer);
	return frames;
}
