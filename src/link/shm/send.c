/* Sending: finding room in a ring, letting kept ACKs go, and ringing doorbells. */
#include "link/shm/frame_write.h"
#include "os/system.h"

/* A ring that has been full for this long loses datagrams: their sender's wait, against a reader that is only slow. */
#define STUCK (200 * SV_MS)
/* By-reference bytes that a link may have ahead of any other QP's frame: that wait, against pauses in the receiver's
 * copying. */
#define MOST_REFERRED (4U << 20)

static sv_noinline void ring(struct sv_peer *peer)
{
	if (peer->local)
		peer->shm->user.wake(peer->local->shm);
	else
		sv_send_byte(peer->watch.fd, 0);
}

sv_noinline void sv_peer_wake(struct sv_peer *peer)
{
	uint32_t sleep = sv_peer_sleep(peer);

	if (sv_unlikely(sleep & 1) && sleep != peer->rung_sleep) {
		peer->rung_sleep = peer->public ? sleep : 0;
		ring(peer);
	}
}

/* A reader that claims to have read what was never written has only itself to blame for what it reads next. */
static uint32_t consumed_by(const struct sv_peer *peer)
{
	/* Pairs with the release in sv_peer_give_back(): it has finished with those cells. */
	return atomic_load_explicit(&peer->theirs->consumed, memory_order_acquire);
}

sv_noinline bool sv_peer_make_room(struct sv_peer *peer, uint32_t cells)
{
	uint32_t at = peer->written % SV_RING_CELLS;
	uint32_t end = cells < SV_LONG_FRAME_CELLS && at < SV_FIRST_CELLS ? SV_FIRST_CELLS - 1 : SV_RING_CELLS;
	uint32_t skipped = at + cells > end ? SV_RING_CELLS - at : 0;
	struct sv_cell *cell = sv_ring_cell(peer->mine, peer->written);

	if (peer->room_until - peer->written <= skipped + cells) {
		uint32_t unread = peer->written - consumed_by(peer);
		bool full = unread >= SV_RING_CELLS || SV_RING_CELLS - unread <= skipped + cells;

		if ((full || peer->refused) != atomic_load_explicit(&peer->mine->wants_room, memory_order_relaxed))
			atomic_store_explicit(&peer->mine->wants_room, full || peer->refused, memory_order_relaxed);
		if (full)
			return false;
		peer->room_until = peer->written - unread + SV_RING_CELLS;
	}
	if (skipped) {
		struct sv_frame skip = { .opcode_dest_qp = (uint32_t)SV_FRAME_SKIP << 24 };

		memcpy(cell->rest, &skip.life_length, sizeof(skip) - sizeof(skip.stamp));
		sv_ring_publish(peer->mine, peer->written, skipped, true);
		peer->written += skipped;
		if (cells > 1)
			peer->payload_until = peer->written + 2 * SV_RING_CELLS;
	}
	return true;
}

sv_noinline bool sv_peer_send_kept_ack(struct sv_peer *peer)
{
	struct sv_frame *frame = sv_peer_reserve(peer, 1);

	if (!frame)
		return false;
	frame->life_length = frame->flags_psn = 0;
	frame->opcode_dest_qp = (uint32_t)SV_FRAME_ACK << 24;
	sv_peer_publish(peer, frame, 1);
	sv_peer_touch(peer);
	return true;
}

static bool is_paused(const struct sv_peer *peer, const struct sv_pkt *pkt)
{
	unsigned transport = pkt->opcode & SV_TRANSPORT_MASK;

	return (transport == SV_UD || transport == SV_UC) &&
	       (atomic_load_explicit(&peer->theirs->paused[sv_pause_word(pkt->dest_qp)], memory_order_relaxed) >>
			pkt->dest_qp % 64 &
		1);
}

static bool has_referred_too_much(struct sv_peer *peer, uint32_t more)
{
	if (peer->referred - peer->fetched_by_them + more > MOST_REFERRED)
		peer->fetched_by_them = atomic_load_explicit(&peer->theirs->fetched, memory_order_relaxed);
	return peer->referred - peer->fetched_by_them + more > MOST_REFERRED;
}

/* Whether this packet must wait, though the ring may have room for others. */
static bool must_wait(struct sv_peer *peer, const struct sv_pkt *pkt)
{
	bool wait = pkt->flags & SV_PKT_BY_REF ? has_referred_too_much(peer, pkt->length) : is_paused(peer, pkt);

	if (sv_unlikely(wait != peer->refused) && (wait || sv_shm_is_caught_up(peer))) {
		peer->refused = wait;
		atomic_store_explicit(&peer->mine->wants_room, wait, memory_order_relaxed);
	}
	return wait;
}

static bool gather(struct sv_peer *peer, const struct sv_pkt *pkt, void *payload)
{
	const void *from;

	if (pkt->length < SV_LONG_COPY_BYTES || (!pkt->data && pkt->piece_count != 1))
		return sv_pkt_gather(pkt, payload);
	from = pkt->data ? pkt->data : pkt->pieces->iov_base;
	return sv_is_address(from) ? sv_peer_copy_in(peer, payload, from, pkt->length) : sv_pkt_gather(pkt, payload);
}

enum sv_sent sv_shm_send(struct sv_peer *peer, const struct sv_pkt *pkt, const struct sv_path *path, uint8_t device)
{
	unsigned flags = pkt->flags & SV_FRAME_PKT_FLAGS;
	void *payload;

	if (sv_pkt_is_plain_ack(pkt) && !(flags & SV_PKT_FROM_WIRE)) {
		peer->shm->acks_to_weigh = true;
		return sv_peer_keep_ack(peer, pkt) ? SV_SENT : SV_SEND_FULL;
	}
	if ((flags & SV_PKT_BY_REF) && (!atomic_load_explicit(&peer->theirs->can_copy, memory_order_relaxed) ||
					!atomic_load_explicit(&peer->mine->invites, memory_order_relaxed)))
		return SV_SEND_MUST_COPY;
	if (sv_unlikely(must_wait(peer, pkt)))
		return SV_SEND_FULL;
	if (path && (path->global || pkt->dest_qp == SV_GSI_QP || (flags & SV_PKT_FROM_WIRE)))
		flags |= SV_FRAME_HAS_PATH;

	struct sv_frame_size size = sv_frame_size(sv_traits[pkt->opcode], flags, pkt->length);

	payload = sv_peer_begin_frame(peer, size);
	if (sv_unlikely(!payload))
		return SV_SEND_FULL;
	if (!(flags & SV_PKT_BY_REF) && sv_unlikely(!gather(peer, pkt, payload)))
		return SV_SEND_FAULT;
	peer->referred += flags & SV_PKT_BY_REF ? pkt->length : 0;
	sv_peer_end_frame(peer, size, pkt, flags, path, device);
	sv_peer_touch(peer);
	return SV_SENT;
}

bool sv_shm_has_room(struct sv_peer *peer, const struct sv_pkt *pkt)
{
	return !must_wait(peer, pkt) &&
	       sv_peer_reserve(peer, sv_frame_size(UINT32_MAX, SV_FRAME_HAS_PATH, pkt->length).cells) != NULL;
}

bool sv_shm_is_caught_up(const struct sv_peer *peer)
{
	return consumed_by(peer) == peer->written &&
	       !atomic_load_explicit(&peer->theirs->holding, memory_order_acquire);
}

void sv_shm_report_drops(struct sv_peer *peer)
{
	atomic_fetch_add_explicit(&peer->mine->drops, 1, memory_order_release);
	ring(peer);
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

static bool lingers(const struct sv_peer *peer)
{
	return atomic_load_explicit(&peer->mine->lingering_ack, memory_order_relaxed) == peer->ack;
}

sv_noinline void sv_shm_send_due_acks(struct sv_shm *shm, bool idle)
{
	shm->acks_to_weigh = false;
	for (struct sv_peer **link = &shm->owing, *peer; (peer = *link);) {
		if (peer->ack && (idle || peer->ack_is_urgent || (!sv_peer_can_wait(peer) && !lingers(peer))) &&
		    !sv_peer_send_kept_ack(peer))
			shm->acks_to_weigh = true;
		peer->owing = peer->ack != 0;
		if (peer->owing)
			link = &peer->next_owing;
		else
			*link = peer->next_owing;
	}
}

/* Whether it is for the second of two lone WRITEs, between which more than the first one's ACK was sent. */
static bool may_be_answered(const struct sv_peer *peer)
{
	return !peer->local && peer->shm->writes == peer->weighed.writes + 1 &&
	       peer->ack_serial == (uint16_t)(peer->weighed.ack_serial + 1) &&
	       peer->written - peer->weighed.written > 1;
}

bool sv_shm_let_acks_linger(struct sv_shm *shm)
{
	bool any = false;

	for (struct sv_peer *peer = shm->owing; peer; peer = peer->next_owing) {
		if (peer->ack && peer->ack_serial != peer->weighed.ack_serial) {
			atomic_store_explicit(&peer->mine->lingering_ack, may_be_answered(peer) ? peer->ack : 0,
					      memory_order_relaxed);
			peer->weighed.writes = shm->writes;
			peer->weighed.written = peer->written;
			peer->weighed.ack_serial = peer->ack_serial;
		}
		any |= peer->ack && lingers(peer);
	}
	return any;
}

sv_noinline void sv_shm_wake_peers(struct sv_shm *shm)
{
	/* As in sv_peer_announce(), with one fence for all. */
	sv_full_fence();
	for (struct sv_peer *peer = shm->touched; peer; peer = peer->next_touched) {
		peer->touched = false;
		if (sv_likely(!peer->local) || consumed_by(peer) != peer->written)
			sv_peer_wake(peer);
	}
	shm->touched = NULL;
	shm->touched_local = false;
}

void sv_shm_kick_stalled(struct sv_shm *shm, bool now)
{
	enum {
		CAUGHT_UP,
		BEHIND,
		RUNG
	};

	for (unsigned i = 0; i < shm->count; i++) {
		struct sv_peer *peer = shm->cursors[i].peer;
		bool late = now;
		uint32_t consumed;

		if (peer->local == peer || (peer->kick_step == CAUGHT_UP && peer->kick_at == peer->written))
			continue;
		consumed = consumed_by(peer);
		if (consumed == peer->written || atomic_load_explicit(&peer->theirs->fetching, memory_order_relaxed))
			peer->kick_step = CAUGHT_UP;
		else if (consumed != peer->kick_at || peer->kick_step == CAUGHT_UP)
			peer->kick_step = BEHIND;
		else if (peer->kick_step == BEHIND)
			late = true;
		peer->kick_at = consumed;
		if (late && peer->kick_step == BEHIND) {
			peer->kick_step = RUNG;
			ring(peer);
		}
	}
}
