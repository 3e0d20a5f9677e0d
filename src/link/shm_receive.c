/* Reading frames. The peer can change its ring at any moment, so each header is copied out once and then checked. */
#include "link/direct.h"
#include "link/frame.h"
#include "link/peer.h"
#include "os/system.h"

#include <sys/socket.h>

#define MOST_HELD (200 * SV_MS)

enum {
	BATCH_FRAMES = 32,
	BATCH_BYTES = 1 << 20,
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

void sv_peer_cut_off(struct sv_peer *peer)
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

static sv_always_inline void deliver_ack(struct sv_peer *peer, uint64_t ack)
{
	struct sv_pkt pkt;

	sv_frame_read_ack(ack, &pkt);
	peer->shm->user.deliver(&pkt, peer->slot, SV_ANY_DEVICE, false);
}

static sv_always_inline bool is_well_formed(uint32_t traits, unsigned flags, uint32_t length)
{
	if (sv_likely(!(flags & (SV_PKT_FAR | SV_PKT_FROM_WIRE))))
		return traits && length <= SV_SHM_MAX_PAYLOAD;
	if (flags & SV_PKT_FAR)
		return (traits & (SV_IS_SEND | SV_IS_WRITE)) && !(traits & SV_HAS_DETH) && !(flags & SV_PKT_FROM_WIRE);
	return traits && length <= SV_SHM_MAX_PAYLOAD && (flags & SV_FRAME_HAS_PATH);
}

/* A frame may be held for a bounded time. After that nothing is, until the ring has been empty. */
static sv_noinline bool deliver_held(struct sv_peer *peer, const struct sv_pkt *pkt, uint8_t device)
{
	bool may_wait = sv_now() - peer->held_since < MOST_HELD;

	if (!peer->shm->user.deliver(pkt, peer->slot, device, may_wait))
		return false;
	if (may_wait)
		peer->held_since = 0;
	return true;
}

/* Returns how many cells the frame took, or 0 if it stays. */
static sv_always_inline uint32_t take_frame(struct sv_peer *peer, uint32_t *bytes)
{
	const uint8_t *start = (const uint8_t *)sv_ring_cell(peer->theirs, peer->read);
	uint32_t to_end = SV_RING_CELLS - peer->read % SV_RING_CELLS, traits, stored, header, cells;
	struct sv_frame frame;
	struct sv_path path;
	struct sv_pkt pkt;
	unsigned flags;
	uint8_t device;

	memcpy(&frame, start, sizeof(frame));
	atomic_signal_fence(memory_order_seq_cst); /* the compiler must not go back to the ring for a field */
	if (frame.ack)
		deliver_ack(peer, frame.ack);
	pkt.opcode = (uint8_t)(frame.opcode_dest_qp >> 24);
	if (pkt.opcode >= SV_FRAME_ACK)
		return pkt.opcode == SV_FRAME_ACK ? 1 : to_end;
	traits = sv_traits[pkt.opcode];
	flags = frame.flags_psn >> 24;
	stored = flags & SV_PKT_FAR ? 0 : frame.length;
	header = sv_frame_header_bytes(traits, flags, stored);
	cells = sv_frame_cells(header + stored);
	if (sv_unlikely(!is_well_formed(traits, flags, frame.length) || cells > to_end)) {
		sv_peer_cut_off(peer);
		return 0;
	}
	pkt.flags = flags & SV_FRAME_PKT_FLAGS;
	pkt.mtu = (uint8_t)(flags >> SV_FRAME_MTU_SHIFT);
	pkt.syndrome = (uint8_t)(frame.imm >> 24);
	pkt.dest_qp = frame.opcode_dest_qp & 0xffffff;
	pkt.psn = frame.flags_psn & SV_PSN_MASK;
	pkt.src_qp = frame.device_src_qp & 0xffffff;
	pkt.length = frame.length;
	pkt.imm = frame.imm;
	pkt.data = start + header;
	pkt.path = NULL;
	read_extensions(peer, start + sizeof(frame), &pkt, traits, flags, &path);
	*bytes += (uint32_t)sv_min(frame.length, BATCH_BYTES);
	device = (uint8_t)(frame.device_src_qp >> 24);
	if (sv_unlikely(peer->held_since))
		return deliver_held(peer, &pkt, device) ? cells : 0;
	if (sv_likely(peer->shm->user.deliver(&pkt, peer->slot, device, true)))
		return cells;
	peer->held_since = sv_now();
	return 0;
}

static sv_always_inline void give_back(struct sv_peer *peer)
{
	/* Pairs with the acquire in consumed_by(). */
	atomic_store_explicit(&peer->mine->consumed, peer->read, memory_order_release);
}

unsigned sv_peer_receive(struct sv_peer *peer)
{
	uint32_t frames = 0, bytes = 0, cells;

	peer->shm->receiving = true;
	while (frames < BATCH_FRAMES && bytes < BATCH_BYTES && sv_lookout_sees(peer->lookout) &&
	       (cells = take_frame(peer, &bytes))) {
		peer->read += cells;
		look_ahead(peer);
		frames++;
		if (sv_unlikely(cells >= LARGE_CELLS))
			give_back(peer);
	}
	peer->shm->receiving = false;
	if (!frames)
		return 0;
	give_back(peer);
	if (sv_unlikely(peer->held_since) && !sv_lookout_sees(peer->lookout))
		peer->held_since = 0;
	/* No fence: a writer that this misses tries again on a timer. */
	if (sv_unlikely(atomic_load_explicit(&peer->theirs->wants_room, memory_order_relaxed)))
		sv_peer_wake(peer);
	return frames;
}

unsigned sv_shm_receive(struct sv_shm *shm)
{
	unsigned frames = 0;

	for (unsigned i = 0; i < shm->count; i++)
		if (sv_lookout_sees(&shm->lookouts[i]) && sv_likely(!shm->receiving))
			frames += sv_peer_receive(shm->lookouts[i].peer);
	return frames;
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
	unsigned frames = sv_shm_receive(shm);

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
