/* Receiving: delivering frames of every kind, and the ACKs that peers keep back. */
#include "link/shm/batch.h"
#include "link/shm/by_ref.h"

#include <sys/socket.h>

/* How long a frame may keep its ring waiting. An RNR NAK loses nothing, and its usual pause is twice this. */
#define MOST_WAIT_IN_RING (300 * SV_US)

/* At an ACK that lingers: the wait of a requester that gets no answer, against the time to wake one's program. */
#define MOST_LOOKS 8

void sv_peer_watch_ring(struct sv_peer *peer)
{
	peer->room_until = SV_RING_CELLS;
	peer->cursor = &peer->shm->cursors[peer->shm->count++];
	peer->cursor->peer = peer;
	sv_peer_look_ahead(peer);
}

sv_cold void sv_peer_cut_off(struct sv_peer *peer)
{
	static const _Atomic uint32_t nothing;

	peer->cursor->cell = &nothing;
	peer->cursor->stamp = 1;
	shutdown(peer->watch.fd, SHUT_RDWR);
}

sv_noinline void sv_peer_deliver_ack(struct sv_peer *peer, uint64_t ack)
{
	struct sv_pkt pkt;

	sv_frame_read_ack(ack, &pkt);
	peer->shm->user.deliver(peer->shm, &pkt, peer->slot, SV_ANY_DEVICE, false);
}

/* A request from a reliable QP on this host is refused instead, and comes again. */
static bool can_step_aside(const struct sv_pkt *pkt)
{
	unsigned transport = pkt->opcode & SV_TRANSPORT_MASK;

	return !(pkt->flags & SV_PKT_BY_REF) &&
	       (transport == SV_UD || transport == SV_UC || pkt->opcode == SV_NOTE_FRAME ||
		(transport == SV_XRC && (pkt->flags & SV_PKT_FROM_WIRE)));
}

/* False if it stays in the ring. Once the ring has waited for long enough, none does until it has been empty. */
static bool deliver_packet(struct sv_peer *peer, const struct sv_pkt *pkt, uint8_t device)
{
	bool may_stay = !peer->held_since || sv_now() - peer->held_since < MOST_WAIT_IN_RING;
	struct sv_pkt offered;

	if (sv_unlikely(!LIST_EMPTY(&peer->held)) && can_step_aside(pkt) && sv_peer_holds(peer, pkt->dest_qp)) {
		sv_peer_hold(peer, pkt, device);
	} else if (sv_likely(peer->shm->user.deliver(peer->shm, pkt, peer->slot, device,
						     may_stay || can_step_aside(pkt)))) {
		peer->held_since = may_stay ? 0 : peer->held_since;
	} else if (may_stay) {
		peer->held_since = peer->held_since ? peer->held_since : sv_now();
		return false;
	} else {
		offered = *pkt;
		offered.flags |= SV_PKT_OFFERED;
		sv_peer_hold(peer, &offered, device);
	}
	return true;
}

sv_noinline sv_flatten uint32_t sv_peer_deliver(struct sv_peer *peer)
{
	struct sv_frame frame;
	struct sv_path path;
	struct sv_pkt pkt;
	uint32_t cells;

	sv_peer_peek(peer, &frame);
	if (sv_frame_opcode(&frame) == SV_FRAME_ACK)
		return 1;
	if (sv_frame_opcode(&frame) == SV_FRAME_SKIP)
		return SV_RING_CELLS - peer->read % SV_RING_CELLS;
	cells = sv_peer_decode(peer, &frame, sv_frame_opcode(&frame), sv_frame_flags(&frame), &pkt, &path);
	if (sv_unlikely(!cells)) {
		sv_peer_cut_off(peer);
		return 0;
	}
	pkt.fetch = sv_by_ref_fetch;
	pkt.link = peer;
	pkt.flags |= peer->offered ? SV_PKT_OFFERED : 0;
	peer->offered = !deliver_packet(peer, &pkt, sv_frame_device(&frame));
	if (peer->offered)
		return 0;
	peer->fetched += pkt.flags & SV_PKT_BY_REF ? pkt.length : 0;
	peer->batch_bytes += (uint32_t)sv_min(pkt.length, SV_BATCH_BYTES);
	return cells;
}

static sv_always_inline uint32_t take_frame(struct sv_peer *peer, const struct sv_frame *frame)
{
	if (frame->ack)
		sv_peer_deliver_ack(peer, frame->ack);
	return sv_peer_deliver(peer);
}

unsigned sv_peer_receive(struct sv_peer *peer)
{
	return sv_peer_read_batch(peer, take_frame);
}

/* The ACK must not overtake the responses before it, so it is read first, and taken only if the ring is then empty. */
static unsigned take_kept_ack(struct sv_peer *peer, bool patient)
{
	uint64_t ack = atomic_load_explicit(&peer->theirs->kept_ack, memory_order_acquire);

	if (!ack || ack == peer->last_kept_ack || sv_rx_cursor_has_frame(peer->cursor))
		return 0;
	if (patient && atomic_load_explicit(&peer->theirs->lingering_ack, memory_order_relaxed) == ack &&
	    ++peer->looks_at_ack % MOST_LOOKS)
		return 0;
	peer->last_kept_ack = ack;
	sv_peer_deliver_ack(peer, ack);
	return 1;
}

static unsigned take_drops(struct sv_peer *peer)
{
	uint32_t drops = atomic_load_explicit(&peer->theirs->drops, memory_order_acquire);

	if (sv_likely(drops == peer->drops_seen))
		return 0;
	peer->drops_seen = drops;
	peer->shm->user.dropped(peer->shm, peer->slot);
	return 1;
}

sv_noinline unsigned sv_shm_receive_all(struct sv_shm *shm, bool patient)
{
	unsigned frames = sv_shm_read(shm, shm->user.receive);

	for (unsigned i = 0; i < shm->count && !shm->receiving; i++)
		frames += take_kept_ack(shm->cursors[i].peer, patient) + take_drops(shm->cursors[i].peer);
	return frames;
}

void sv_peer_drain(struct sv_peer *peer)
{
	/* One lap takes in all that was there, however fast the peer goes on writing. */
	for (uint32_t start = peer->read; peer->read - start < SV_RING_CELLS && sv_rx_cursor_has_frame(peer->cursor);) {
		peer->held_since = 1;
		if (!peer->shm->user.receive(peer))
			break;
	}
	take_kept_ack(peer, false);
}

void sv_shm_drain(struct sv_shm *shm, uint32_t qp_num)
{
	for (unsigned i = 0; i < shm->count && !shm->receiving; i++)
		sv_peer_drain(shm->cursors[i].peer);
	if (shm->holding)
		sv_shm_offer_held(shm, qp_num);
}

/* Two processes that connect at once have two links, and either may have the count. */
uint32_t sv_shm_copied(const struct sv_shm *shm, unsigned endpoint, uint32_t qp_num, uint32_t life)
{
	uint32_t psns = 0;

	for (const struct sv_peer *peer = shm->by_endpoint[endpoint]; peer; peer = peer->twin)
		psns += sv_copied_psns(&peer->theirs->copied[sv_index_of(qp_num)], life);
	return psns;
}

bool sv_shm_has_input(const struct sv_shm *shm)
{
	for (unsigned i = 0; i < shm->count; i++)
		if (sv_rx_cursor_has_frame(&shm->cursors[i]))
			return true;
	return false;
}
