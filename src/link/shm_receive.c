/* Reading frames. The peer can change its ring at any moment, so each header is copied out once and then checked. */
#include "link/direct.h"
#include "link/frame.h"
#include "link/peer.h"
#include "os/system.h"

#include <sys/socket.h>

#define MOST_HELD (200 * SV_MS)
#define LULL_NS 1000

enum {
	BATCH_FRAMES = 32,
	BATCH_BYTES = 1 << 20,
	BRIEF_BYTES = 256,
	LARGE_CELLS = 64, /* the room of such a frame is given back at once */
};

static sv_always_inline void look_ahead(struct sv_peer *peer)
{
	peer->lookout->cell = &sv_ring_cell(peer->theirs, peer->read)->stamp;
	peer->lookout->stamp = sv_ring_stamp(peer->read);
}

void sv_peer_watch_ring(struct sv_peer *peer)
{
	peer->room_until = SV_RING_CELLS;
	peer->lookout = &peer->shm->lookouts[peer->shm->count++];
	peer->lookout->peer = peer;
	look_ahead(peer);
}

sv_cold void sv_peer_cut_off(struct sv_peer *peer)
{
	static const _Atomic uint32_t nothing;

	peer->lookout->cell = &nothing;
	peer->lookout->stamp = 1;
	shutdown(peer->watch.fd, SHUT_RDWR);
}

static bool fetch(const struct sv_pkt *pkt, uint32_t offset, const struct iovec *to, unsigned count)
{
	struct sv_peer *peer = pkt->link;
	struct sv_reach reach = { .qp_num = pkt->src_qp, .qp_version = pkt->far.version };
	bool done;

	reach.use.key = pkt->far.lkey;
	reach.use.iova = pkt->far.iova + offset;
	for (unsigned i = 0; i < count; i++)
		reach.use.length += to[i].iov_len;
	atomic_store_explicit(&peer->mine->fetching, true, memory_order_relaxed);
	done = sv_direct_copy(peer, &reach, SV_DIRECT_FETCH, to, count);
	atomic_store_explicit(&peer->mine->fetching, false, memory_order_relaxed);
	return done;
}

static sv_always_inline const uint8_t *extract(const uint8_t *at, void *part, size_t size)
{
	memcpy(part, at, size);
	return at + size;
}

static sv_always_inline void read_extensions(struct sv_peer *peer, const uint8_t *at, struct sv_pkt *pkt,
					     uint32_t traits, unsigned flags, struct sv_path *path)
{
	struct sv_frame_operands operands;
	struct sv_frame_target target;
	struct sv_frame_remote remote;

	if (sv_unlikely(traits & SV_FRAME_TARGET)) {
		at = extract(at, &target, sizeof(target));
		pkt->qkey = target.qkey_or_srq;
		if (traits & SV_HAS_DETH) {
			*path = (struct sv_path){ .slid = target.slid, .sl = target.sl };
			pkt->path = path;
		}
	}
	if (traits & SV_FRAME_REMOTE) {
		at = extract(at, &remote, sizeof(remote));
		pkt->va = remote.va;
		pkt->rkey = remote.rkey;
		pkt->dma_length = remote.dma_length;
	}
	if (sv_unlikely(traits & SV_FRAME_OPERANDS)) {
		at = extract(at, &operands, sizeof(operands));
		pkt->value = operands.value;
		pkt->compare = operands.compare;
	}
	if (sv_unlikely(flags & SV_PKT_FAR)) {
		at = extract(at, &pkt->far, sizeof(pkt->far));
		pkt->fetch = fetch;
		pkt->link = peer;
		pkt->data = NULL;
	}
	if (sv_unlikely(flags & SV_FRAME_HAS_PATH)) {
		extract(at, path, sizeof(*path));
		pkt->path = path;
	}
}

static sv_noinline sv_flatten void deliver_ack(struct sv_peer *peer, uint64_t ack)
{
	struct sv_pkt pkt;

	sv_frame_read_ack(ack, &pkt);
	sv_shm_deliver(peer->shm, &pkt, peer->slot, SV_ANY_DEVICE, false);
}

static sv_always_inline bool is_well_formed(uint32_t traits, unsigned flags, uint32_t length)
{
	if (sv_likely(!(flags & (SV_PKT_FAR | SV_PKT_FROM_WIRE))))
		return traits && length <= SV_SHM_MAX_PAYLOAD;
	if (flags & SV_PKT_FAR)
		return (traits & (SV_IS_SEND | SV_IS_WRITE)) && !(traits & SV_HAS_DETH) && !(flags & SV_PKT_FROM_WIRE);
	return traits && length <= SV_SHM_MAX_PAYLOAD && (flags & SV_FRAME_HAS_PATH);
}

/* Whether the next frame is there already and is more of the same, so that its ACK or NAK will answer this one too. */
static sv_always_inline bool is_followed(const struct sv_peer *peer, const struct sv_frame *frame, uint32_t cells)
{
	const struct sv_cell *next = sv_ring_cell(peer->theirs, peer->read + cells);

	return atomic_load_explicit(&next->stamp, memory_order_acquire) == sv_ring_stamp(peer->read + cells) &&
	       ((const struct sv_frame *)next)->opcode_dest_qp == frame->opcode_dest_qp &&
	       ((const struct sv_frame *)next)->flags_psn == frame->flags_psn + 1;
}

/* Returns how many cells the frame took, or 0 if it stays. */
static sv_always_inline uint32_t take_packet(struct sv_peer *peer, const struct sv_frame *frame, uint8_t opcode,
					     unsigned flags, bool merge_ack, bool may_wait)
{
	const uint8_t *start = (const uint8_t *)sv_ring_cell(peer->theirs, peer->read);
	uint32_t traits = sv_traits[opcode], stored = flags & SV_PKT_FAR ? 0 : frame->length;
	uint32_t header = sv_frame_header_bytes(traits, flags, stored), cells = sv_frame_cells(header + stored);
	struct sv_path path;
	struct sv_pkt pkt;

	if (sv_unlikely(!is_well_formed(traits, flags, frame->length) ||
			peer->read % SV_RING_CELLS + cells > SV_RING_CELLS)) {
		sv_peer_cut_off(peer);
		return 0;
	}
	pkt.opcode = opcode;
	pkt.flags = flags & SV_FRAME_PKT_FLAGS;
	if (merge_ack && is_followed(peer, frame, cells))
		pkt.flags &= ~SV_PKT_ACK_REQUEST;
	pkt.mtu = (uint8_t)(frame->flags_psn >> (24 + SV_FRAME_MTU_SHIFT));
	pkt.syndrome = (uint8_t)(frame->imm >> 24);
	pkt.dest_qp = frame->opcode_dest_qp & 0xffffff;
	pkt.psn = frame->flags_psn & SV_PSN_MASK;
	pkt.src_qp = frame->device_src_qp & 0xffffff;
	pkt.length = frame->length;
	pkt.imm = frame->imm;
	pkt.data = start + header;
	pkt.path = NULL;
	read_extensions(peer, start + sizeof(*frame), &pkt, traits, flags, &path);
	return sv_shm_deliver(peer->shm, &pkt, peer->slot, (uint8_t)(frame->device_src_qp >> 24), may_wait) ? cells : 0;
}

static sv_noinline uint32_t take_unusual(struct sv_peer *peer, struct sv_frame frame)
{
	uint8_t opcode = (uint8_t)(frame.opcode_dest_qp >> 24);
	/* A frame may be held for a bounded time. After that nothing is, until the ring has been empty. */
	bool may_wait = !peer->held_since || sv_now() - peer->held_since < MOST_HELD;
	uint32_t cells;

	if (opcode == SV_FRAME_SKIP)
		return SV_RING_CELLS - peer->read % SV_RING_CELLS;
	cells = take_packet(peer, &frame, opcode, frame.flags_psn >> 24, false, may_wait);
	if (may_wait)
		peer->held_since = cells ? 0 : peer->held_since ? peer->held_since : sv_now();
	return cells;
}

/* The commonest frames get the same body with constants. They are reliable, so none is ever held. */
static sv_always_inline uint32_t take_frame(struct sv_peer *peer, bool batch_goes_on, uint32_t *bytes)
{
	const unsigned usual = SV_PKT_ACK_REQUEST;
	struct sv_frame frame;
	uint8_t opcode;

	memcpy(&frame, sv_ring_cell(peer->theirs, peer->read), sizeof(frame));
	atomic_signal_fence(memory_order_seq_cst); /* the compiler must not go back to the ring for a field */
	if (frame.ack)
		deliver_ack(peer, frame.ack);
	peer->they_stream = frame.length & SV_FRAME_STREAMING;
	frame.length &= ~SV_FRAME_STREAMING;
	opcode = (uint8_t)(frame.opcode_dest_qp >> 24);
	if (frame.length < BRIEF_BYTES &&
	    ((frame.flags_psn >> 24) & (SV_FRAME_PKT_FLAGS | SV_FRAME_HAS_PATH)) == usual) {
		bool merge_ack = peer->they_stream && batch_goes_on;

		if (opcode == (SV_RC | SV_SEND_ONLY))
			return take_packet(peer, &frame, SV_RC | SV_SEND_ONLY, usual, merge_ack, false);
		if (opcode == (SV_RC | SV_WRITE_ONLY))
			return take_packet(peer, &frame, SV_RC | SV_WRITE_ONLY, usual, merge_ack, false);
		if (opcode == (SV_XRC | SV_SEND_ONLY))
			return take_packet(peer, &frame, SV_XRC | SV_SEND_ONLY, usual, merge_ack, false);
	}
	if (opcode == SV_FRAME_ACK)
		return 1;
	*bytes += (uint32_t)sv_min(frame.length, BATCH_BYTES);
	return take_unusual(peer, frame);
}

static sv_always_inline void give_back(struct sv_peer *peer)
{
	/* Pairs with the acquire in consumed_by(). */
	atomic_store_explicit(&peer->mine->consumed, peer->read, memory_order_release);
}

/* Two processes that connected at once write on different links, so this need not be the link that was read. */
static sv_always_inline void note_received(struct sv_peer *out, bool stream)
{
	if (sv_unlikely(!out))
		return;
	out->streaming = out->burst ? out->burst > SV_STREAM_FRAMES : out->streaming;
	out->burst = 0;
	out->ack_is_urgent = stream;
}

/* With `lone`, a first frame that is no part of a stream ends the batch: the look at the next cell can wait. */
static sv_noinline sv_flatten unsigned receive_batch(struct sv_peer *peer, bool lone)
{
	uint32_t first = peer->read, frames = 0, bytes = 0, cells;

	for (uint32_t i = 1; i < peer->expected; i++)
		__builtin_prefetch(sv_ring_cell(peer->theirs, first + i));
	peer->shm->receiving = true;
	while (frames < BATCH_FRAMES && bytes < BATCH_BYTES && sv_lookout_sees(peer->lookout) &&
	       (cells = take_frame(peer, frames + 1 < BATCH_FRAMES, &bytes))) {
		peer->read += cells;
		look_ahead(peer);
		if (!frames++ && lone && cells == 1 && !peer->they_stream)
			break;
		if (sv_unlikely(cells >= LARGE_CELLS))
			give_back(peer);
	}
	peer->shm->receiving = false;
	if (!frames)
		return 0;
	give_back(peer);
	note_received(peer->shm->by_slot[peer->slot], peer->they_stream || frames > 1);
	peer->expected = peer->they_stream ? (uint32_t)sv_min(peer->read - first, 2 * (uint64_t)BATCH_FRAMES) : 0;
	if (peer->they_stream && frames < BATCH_FRAMES && !peer->self)
		peer->shm->lull_until = sv_now() + LULL_NS;
	if (sv_unlikely(peer->held_since) && !sv_lookout_sees(peer->lookout))
		peer->held_since = 0;
	/* No fence: a writer that this misses tries again on a timer. */
	if (sv_unlikely(atomic_load_explicit(&peer->theirs->wants_room, memory_order_relaxed)))
		sv_peer_wake(peer);
	return frames;
}

unsigned sv_peer_receive(struct sv_peer *peer)
{
	return receive_batch(peer, false);
}

/* A reader at the writer's heels takes each line from it as it is written. Once it falls behind, both go faster. */
static sv_noinline void let_writer_ahead(struct sv_shm *shm)
{
	while (sv_now() < shm->lull_until)
		sv_cpu_relax();
	shm->lull_until = 0;
}

static sv_always_inline unsigned receive(struct sv_shm *shm, bool lone)
{
	unsigned frames = 0;

	if (sv_unlikely(shm->lull_until))
		let_writer_ahead(shm);
	for (unsigned i = 0; i < shm->count; i++)
		if (sv_lookout_sees(&shm->lookouts[i]) && sv_likely(!shm->receiving))
			frames += receive_batch(shm->lookouts[i].peer, lone);
	return frames;
}

unsigned sv_shm_receive(struct sv_shm *shm)
{
	return receive(shm, true);
}

/* The ACK must not overtake the responses before it, so it is read first, and taken only if the ring is then empty. */
static unsigned take_kept_ack(struct sv_peer *peer)
{
	uint64_t ack = atomic_load_explicit(&peer->theirs->kept_ack, memory_order_acquire);

	if (!ack || ack == peer->last_kept_ack || sv_lookout_sees(peer->lookout))
		return 0;
	peer->last_kept_ack = ack;
	deliver_ack(peer, ack);
	return 1;
}

unsigned sv_shm_receive_all(struct sv_shm *shm)
{
	unsigned frames = receive(shm, false);

	for (unsigned i = 0; i < shm->count && !shm->receiving; i++)
		frames += take_kept_ack(shm->lookouts[i].peer);
	return frames;
}

void sv_peer_receive_rest(struct sv_peer *peer)
{
	/* Bounded, since one that only closed its socket could go on writing. */
	for (unsigned batch = 0; batch < SV_RING_CELLS && sv_lookout_sees(peer->lookout); batch++) {
		peer->held_since = 1;
		sv_peer_receive(peer);
	}
	take_kept_ack(peer);
}

bool sv_shm_has_input(const struct sv_shm *shm)
{
	for (unsigned i = 0; i < shm->count; i++)
		if (sv_lookout_sees(&shm->lookouts[i]))
			return true;
	return false;
}
