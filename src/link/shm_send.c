/* Writing frames, keeping ACKs back to ride on them, and ringing doorbells. */
#include "link/frame.h"
#include "link/peer.h"
#include "os/system.h"

#define STUCK (200 * SV_MS)

enum {
	SELF_ROUNDS = 16,
	PREFETCH_CELLS = 8,
};

static sv_always_inline void touch(struct sv_peer *peer)
{
	if (peer->touched)
		return;
	peer->touched = true;
	peer->next_touched = peer->shm->touched;
	peer->shm->touched = peer;
}

static sv_noinline void ring(struct sv_peer *peer)
{
	if (peer->self)
		peer->shm->user.wake();
	else
		sv_send_byte(peer->watch.fd, SV_BELL_LOOK);
}

static sv_always_inline uint32_t sleep_of(const struct sv_peer *peer)
{
	/* One that has not greeted yet looks at the ring when it does, and is rung until then in case it just has. */
	return sv_likely(peer->public != NULL) ? atomic_load_explicit(&peer->public->sleep, memory_order_relaxed)
					       : (peer->rung_sleep | 1) + 2;
}

void sv_peer_wake(struct sv_peer *peer)
{
	uint32_t sleep = sleep_of(peer);

	if (sv_unlikely(sleep & 1) && sleep != peer->rung_sleep) {
		peer->rung_sleep = peer->public ? sleep : 0;
		ring(peer);
	}
}

/* A reader that claims to have read what was never written has only itself to blame for what it reads next. */
static uint32_t consumed_by(const struct sv_peer *peer)
{
	/* Pairs with the release in sv_peer_receive(): it has finished with those cells. */
	return atomic_load_explicit(&peer->theirs->consumed, memory_order_acquire);
}

static sv_noinline bool make_room(struct sv_peer *peer, uint32_t cells)
{
	uint32_t to_end = SV_RING_CELLS - peer->written % SV_RING_CELLS, skipped = cells > to_end ? to_end : 0;
	struct sv_cell *cell = sv_ring_cell(peer->mine, peer->written);

	if (peer->room_until - peer->written <= skipped + cells) {
		uint32_t unread = peer->written - consumed_by(peer);
		bool full = unread >= SV_RING_CELLS || SV_RING_CELLS - unread <= skipped + cells;

		if (full != atomic_load_explicit(&peer->mine->wants_room, memory_order_relaxed))
			atomic_store_explicit(&peer->mine->wants_room, full, memory_order_relaxed);
		if (full)
			return false;
		peer->room_until = peer->written - unread + SV_RING_CELLS;
	}
	if (skipped) {
		struct sv_frame skip = { .opcode_dest_qp = (uint32_t)SV_FRAME_SKIP << 24 };

		memcpy(cell->rest, &skip.length, sizeof(skip) - sizeof(skip.stamp));
		sv_ring_publish(peer->mine, peer->written, skipped, true);
		peer->written += skipped;
		peer->payload_until = peer->written + 2 * SV_RING_CELLS;
	}
	return true;
}

/* The first of `cells` cells in a row, or NULL. */
static sv_always_inline struct sv_frame *reserve(struct sv_peer *peer, uint32_t cells)
{
	if (sv_unlikely(peer->room_until - peer->written <= cells ||
			peer->written % SV_RING_CELLS + cells > SV_RING_CELLS) &&
	    !make_room(peer, cells))
		return NULL;
	return (struct sv_frame *)sv_ring_cell(peer->mine, peer->written);
}

static sv_always_inline void publish(struct sv_peer *peer, struct sv_frame *frame, uint32_t cells)
{
	frame->ack = peer->ack;
	if (cells > 1)
		peer->payload_until = peer->written + 2 * SV_RING_CELLS;
	sv_ring_publish(peer->mine, peer->written, cells, peer->payload_until - peer->written <= 2 * SV_RING_CELLS);
	peer->written += cells;
	if (peer->ack) {
		peer->ack = 0;
		atomic_store_explicit(&peer->mine->kept_ack, 0, memory_order_release);
	}
	touch(peer);
}

static sv_noinline bool send_kept_ack(struct sv_peer *peer)
{
	struct sv_frame *frame = reserve(peer, 1);

	if (!frame)
		return false;
	frame->length = frame->flags_psn = 0;
	frame->opcode_dest_qp = (uint32_t)SV_FRAME_ACK << 24;
	publish(peer, frame, 1);
	return true;
}

/* A reply is likely, and an ACK ahead of it would cost the reader a second cache line. */
static sv_always_inline enum sv_sent keep_ack(struct sv_peer *peer, const struct sv_pkt *pkt)
{
	if (peer->ack && sv_unlikely(sv_frame_ack_qp(peer->ack) != pkt->dest_qp) && !send_kept_ack(peer))
		return SV_SEND_FULL;
	peer->ack = sv_frame_ack(pkt, ++peer->ack_serial);
	/* Pairs with the acquire in take_kept_ack(): whoever sees this sees the responses before it. */
	atomic_store_explicit(&peer->mine->kept_ack, peer->ack, memory_order_release);
	if (!peer->owing) {
		peer->owing = true;
		peer->next_owing = peer->shm->owing;
		peer->shm->owing = peer;
	}
	return SV_SENT;
}

static sv_always_inline uint8_t *append(uint8_t *at, const void *part, size_t size)
{
	memcpy(at, part, size);
	return at + size;
}

static sv_always_inline void write_extensions(uint8_t *at, const struct sv_pkt *pkt, uint32_t traits, unsigned flags,
					      const struct sv_path *path)
{
	if (sv_unlikely(traits & SV_FRAME_TARGET))
		at = append(at, &(struct sv_frame_target){ pkt->qkey, path ? path->slid : 0, path ? path->sl : 0, 0 },
			    sizeof(struct sv_frame_target));
	if (traits & SV_FRAME_REMOTE)
		at = append(at, &(struct sv_frame_remote){ pkt->va, pkt->rkey, pkt->dma_length },
			    sizeof(struct sv_frame_remote));
	if (sv_unlikely(traits & SV_FRAME_OPERANDS))
		at = append(at, &(struct sv_frame_operands){ pkt->value, traits & SV_IS_REQUEST ? pkt->compare : 0 },
			    sizeof(struct sv_frame_operands));
	if (sv_unlikely(flags & SV_PKT_FAR))
		at = append(at, &pkt->far, sizeof(pkt->far));
	if (sv_unlikely(path && (flags & SV_FRAME_HAS_PATH)))
		append(at, path, sizeof(*path));
}

enum sv_sent sv_shm_send(struct sv_peer *peer, const struct sv_pkt *pkt, const struct sv_path *path, uint8_t device)
{
	uint32_t traits = sv_traits[pkt->opcode], stored = pkt->length, header, cells;
	unsigned flags = pkt->flags | (unsigned)pkt->mtu << SV_FRAME_MTU_SHIFT;
	struct sv_frame *frame;

	if ((traits & SV_IS_RESPONSE) && sv_pkt_is_plain_ack(pkt) && !(flags & SV_PKT_FROM_WIRE))
		return keep_ack(peer, pkt);
	if (sv_unlikely(flags & SV_PKT_FAR)) {
		if (!atomic_load_explicit(&peer->theirs->can_copy, memory_order_relaxed) ||
		    !atomic_load_explicit(&peer->mine->invites, memory_order_relaxed))
			return SV_SEND_NEAR;
		stored = 0;
	}
	if (path && (path->global || pkt->dest_qp == SV_GSI_QP || (flags & SV_PKT_FROM_WIRE)))
		flags |= SV_FRAME_HAS_PATH;
	header = sv_frame_header_bytes(traits, flags, stored);
	cells = sv_frame_cells(header + stored);
	frame = reserve(peer, cells);
	if (sv_unlikely(!frame))
		return SV_SEND_FULL;
	/* The reader is spinning on the first cell, so that is written last and at once. */
	if (stored && sv_unlikely(!sv_pkt_gather(pkt, (uint8_t *)frame + header)))
		return SV_SEND_FAULT;
	write_extensions((uint8_t *)(frame + 1), pkt, traits, flags, path);
	frame->length = pkt->length;
	/*
	 * The reader has the lines ahead from the last lap, and taking them now keeps that wait out of later posts.
	 * Only in a stream: the reader of a lone frame would then miss on the cell after it.
	 */
	if (cells <= 2 && (++peer->burst > SV_STREAM_FRAMES || peer->streaming)) {
		frame->length |= SV_FRAME_STREAMING;
		for (uint32_t i = 0; i < cells; i++)
			sv_prefetch_for_writing(sv_ring_cell(peer->mine, peer->written + PREFETCH_CELLS * cells + i));
	}
	frame->opcode_dest_qp = (uint32_t)pkt->opcode << 24 | pkt->dest_qp;
	frame->flags_psn = flags << 24 | pkt->psn;
	frame->device_src_qp = (uint32_t)device << 24 | (pkt->src_qp & 0xffffff);
	frame->imm = traits & SV_HAS_AETH ? (uint32_t)pkt->syndrome << 24 | (pkt->msn & 0xffffff) : pkt->imm;
	publish(peer, frame, cells);
	return SV_SENT;
}

bool sv_shm_has_room(struct sv_peer *peer, uint32_t length)
{
	return reserve(peer, sv_frame_cells(sv_frame_header_bytes(UINT32_MAX, UINT8_MAX, length) + length)) != NULL;
}

bool sv_shm_is_caught_up(const struct sv_peer *peer)
{
	return consumed_by(peer) == peer->written;
}

void sv_shm_report_drops(struct sv_peer *peer)
{
	if (peer->self)
		peer->shm->user.dropped(peer->slot);
	else
		sv_send_byte(peer->watch.fd, SV_BELL_DROPPED);
}

bool sv_shm_is_stuck(struct sv_peer *peer)
{
	uint32_t consumed = consumed_by(peer);
	sv_time now = sv_now();

	if (!peer->full_since || consumed != peer->full_at) {
		peer->full_since = now;
		peer->full_at = consumed;
	}
	return now - peer->full_since > STUCK;
}

static sv_always_inline void send_due_acks(struct sv_shm *shm, bool idle)
{
	for (struct sv_peer **link = &shm->owing, *peer; (peer = *link);) {
		if (peer->ack && (idle || peer->self || peer->ack_is_urgent || (sleep_of(peer) & 1)))
			send_kept_ack(peer);
		peer->owing = peer->ack != 0;
		if (peer->owing)
			link = &peer->next_owing;
		else
			*link = peer->next_owing;
	}
}

/* What a process sends to itself it receives at once, which spares the thread. */
static sv_noinline void serve_self(struct sv_peer *self)
{
	for (unsigned round = 0; round < SELF_ROUNDS && !self->shm->receiving && sv_peer_receive(self); round++)
		if (self->ack)
			send_kept_ack(self);
	if (sv_lookout_sees(self->lookout))
		sv_peer_wake(self);
}

void sv_shm_flush(struct sv_shm *shm, bool idle)
{
	struct sv_peer *peer;

	send_due_acks(shm, idle);
	if (!shm->touched)
		return;
	peer = shm->by_slot[shm->fabric->slot];
	if (sv_unlikely(peer && peer->touched))
		serve_self(peer);
	/* Pairs with the fence in the reader's going to sleep: either we see its sleep or it sees our frames. */
	sv_full_fence();
	for (peer = shm->touched; peer; peer = peer->next_touched) {
		peer->touched = false;
		if (sv_likely(!peer->self))
			sv_peer_wake(peer);
	}
	shm->touched = NULL;
}

void sv_shm_hurry(struct sv_shm *shm, bool now)
{
	enum {
		CAUGHT_UP,
		BEHIND,
		RUNG
	};

	for (unsigned i = 0; i < shm->count; i++) {
		struct sv_peer *peer = shm->lookouts[i].peer;
		bool late = now;
		uint32_t consumed;

		if (peer->self || (peer->hurry_step == CAUGHT_UP && peer->hurry_at == peer->written))
			continue;
		consumed = consumed_by(peer);
		if (consumed == peer->written || atomic_load_explicit(&peer->theirs->fetching, memory_order_relaxed))
			peer->hurry_step = CAUGHT_UP;
		else if (consumed != peer->hurry_at || peer->hurry_step == CAUGHT_UP)
			peer->hurry_step = BEHIND;
		else if (peer->hurry_step == BEHIND)
			late = true;
		peer->hurry_at = consumed;
		if (late && peer->hurry_step == BEHIND) {
			peer->hurry_step = RUNG;
			ring(peer);
		}
	}
}
