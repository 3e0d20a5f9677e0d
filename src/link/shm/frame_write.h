/* Writing a frame, and keeping an ACK back to ride on one. Inline, so that a caller's constant opcode folds in. */
#pragma once

#include "link/shm/frame.h"
#include "link/shm/peer.h"

/* How far ahead a stream takes lines from the reader: far enough to hide the wait, not so far that it takes them back.
 */
#define SV_PREFETCH_FRAMES 8

/* For sv_peer_reserve(), when the room last seen has run out or the ring may wrap. */
bool sv_peer_make_room(struct sv_peer *peer, uint32_t cells);
/* Sends it in a frame of its own. False if the ring is full. */
bool sv_peer_send_kept_ack(struct sv_peer *peer);

static sv_always_inline struct sv_frame *sv_peer_next_frame(const struct sv_peer *peer)
{
	return (struct sv_frame *)sv_ring_cell(peer->mine, peer->written);
}

/* The first of `cells` cells in a row, or NULL. */
static sv_always_inline struct sv_frame *sv_peer_reserve(struct sv_peer *peer, uint32_t cells)
{
	if (sv_unlikely(peer->room_until - peer->written <= cells ||
			peer->written % SV_FIRST_CELLS + cells >= SV_FIRST_CELLS) &&
	    !sv_peer_make_room(peer, cells))
		return NULL;
	return sv_peer_next_frame(peer);
}

static sv_always_inline void sv_peer_publish(struct sv_peer *peer, struct sv_frame *frame, uint32_t cells)
{
	uint32_t position = peer->written;
	struct sv_side *mine = peer->mine;
	uint64_t ack = peer->ack;

	frame->ack = ack;
	if (cells > 1)
		peer->payload_until = position + 2 * SV_RING_CELLS;
	sv_ring_publish(mine, position, cells, peer->payload_until - position <= 2 * SV_RING_CELLS);
	peer->written = position + cells;
	if (ack) {
		peer->ack = 0;
		atomic_store_explicit(&mine->kept_ack, 0, memory_order_release);
	}
}

/* After publishing to another process: wakes it at once if it is asleep. */
static sv_always_inline void sv_peer_announce(struct sv_peer *peer)
{
	/* Pairs with the fence in the reader's going to sleep: either we see its sleep or it sees our frames. */
	sv_full_fence();
	if (sv_unlikely(sv_peer_sleep(peer) & 1))
		sv_peer_wake(peer);
}

/* After publishing: leaves it to sv_shm_wake_peers() to wake the peer, once for all that it is sent meanwhile. */
static sv_always_inline void sv_peer_touch(struct sv_peer *peer)
{
	if (peer->touched)
		return;
	peer->touched = true;
	peer->shm->touched_local |= peer->local != NULL;
	peer->next_touched = peer->shm->touched;
	peer->shm->touched = peer;
}

/*
 * A reply is likely, and an ACK ahead of it would cost the reader a second cache line. False if the ring is full. The
 * caller sets `acks_to_weigh`, unless it knows that the peer can wait.
 */
static sv_always_inline bool sv_peer_keep_ack(struct sv_peer *peer, const struct sv_pkt *pkt)
{
	if (peer->ack && sv_unlikely(sv_frame_ack_qp(peer->ack) != pkt->dest_qp) && !sv_peer_send_kept_ack(peer))
		return false;
	peer->ack = sv_frame_ack(pkt, ++peer->ack_serial);
	/* Pairs with the acquire in take_kept_ack(): whoever sees this sees the responses before it. */
	atomic_store_explicit(&peer->mine->kept_ack, peer->ack, memory_order_release);
	if (!peer->owing) {
		peer->owing = true;
		peer->next_owing = peer->shm->owing;
		peer->shm->owing = peer;
	}
	return true;
}

static sv_always_inline uint8_t *sv_frame_append(uint8_t *at, const void *part, size_t size)
{
	memcpy(at, part, size);
	return at + size;
}

static sv_always_inline void sv_frame_write_extensions(uint8_t *at, const struct sv_pkt *pkt, uint32_t traits,
						       unsigned flags, const struct sv_path *path)
{
	if (traits & SV_FRAME_TARGET)
		at = sv_frame_append(
			at, &(struct sv_frame_target){ pkt->qkey, path ? path->slid : 0, path ? path->sl : 0, 0 },
			sizeof(struct sv_frame_target));
	if (traits & SV_FRAME_REMOTE)
		at = sv_frame_append(at, &(struct sv_frame_remote){ pkt->va, pkt->rkey, pkt->dma_length },
				     sizeof(struct sv_frame_remote));
	if (traits & SV_FRAME_OPERANDS)
		at = sv_frame_append(
			at, &(struct sv_frame_operands){ pkt->value, traits & SV_IS_REQUEST ? pkt->compare : 0 },
			sizeof(struct sv_frame_operands));
	if (flags & SV_PKT_BY_REF)
		at = sv_frame_append(at, &pkt->by_ref, sizeof(pkt->by_ref));
	if (path && (flags & SV_FRAME_HAS_PATH))
		sv_frame_append(at, path, sizeof(*path));
}

/* For the frame that is `ahead` more of this size away. Past the ring's end that is a wasted hint, and no more. */
static sv_always_inline void sv_frame_warm(const struct sv_frame *frame, uint32_t cells, uint32_t ahead)
{
	uintptr_t at = (uintptr_t)frame + (uintptr_t)ahead * cells * SV_CACHE_LINE;

	sv_prefetch_for_writing((const void *)at);
	if (cells > 1)
		sv_prefetch_for_writing((const void *)(at + SV_CACHE_LINE));
}

/* Where the payload goes, or NULL if the ring is full. A frame that is begun need not be ended. */
static sv_always_inline void *sv_peer_begin_frame(struct sv_peer *peer, struct sv_frame_size size)
{
	struct sv_frame *frame = sv_peer_reserve(peer, size.cells);

	return frame ? (uint8_t *)frame + size.header : NULL;
}

/* Fills in the payload of a frame that is begun. False if its memory is gone. */
static sv_always_inline bool sv_peer_copy_in(struct sv_peer *peer, void *payload, const void *from, uint32_t length)
{
	return length >= SV_LONG_COPY_BYTES ? sv_long_copy(&peer->long_copy, payload, from, length)
					    : sv_copy(payload, from, length);
}

/*
 * The reader is spinning on the first cell, so the headers are written after the payload, and at once. sv_peer_touch()
 * or sv_peer_announce() must follow.
 */
static sv_always_inline void sv_peer_end_frame(struct sv_peer *peer, struct sv_frame_size size,
					       const struct sv_pkt *pkt, unsigned flags, const struct sv_path *path,
					       uint8_t device)
{
	struct sv_frame *frame = sv_peer_next_frame(peer);
	uint32_t traits = sv_traits[pkt->opcode], length = pkt->length | (uint32_t)pkt->life << SV_FRAME_LIFE_SHIFT;

	/*
	 * The reader has the lines ahead from the last lap, and taking them now keeps that wait out of later posts. Its
	 * own prefetching takes some back, so the next is asked for again. Only in a stream: the reader of a lone frame
	 * would then miss on the cell after it.
	 */
	if (size.cells <= 2 && (++peer->burst > SV_STREAM_FRAMES || peer->streaming)) {
		length |= SV_FRAME_STREAMING;
		sv_frame_warm(frame, size.cells, 1);
		sv_frame_warm(frame, size.cells, SV_PREFETCH_FRAMES);
	}
	sv_frame_write_extensions((uint8_t *)(frame + 1), pkt, traits, flags, path);
	frame->life_length = length;
	frame->opcode_dest_qp = (uint32_t)pkt->opcode << 24 | pkt->dest_qp;
	frame->flags_psn = (flags | (unsigned)pkt->mtu << SV_FRAME_MTU_SHIFT) << 24 | pkt->psn;
	frame->device_src_qp = (uint32_t)device << 24 | (pkt->src_qp & 0xffffff);
	frame->imm = traits & SV_HAS_AETH ? (uint32_t)pkt->syndrome << 24 | (pkt->msn & 0xffffff)
		     : traits & (SV_HAS_IMM | SV_HAS_IETH | SV_HAS_FETH | SV_IS_NOTE) ? pkt->imm
										      : 0;
	sv_peer_publish(peer, frame, size.cells);
}
