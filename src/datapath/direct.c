/*
 * When a one-sided request is copied directly, and when it takes the ring. A direct copy is done only where the
 * responder would have accepted the packet; on any doubt the request is declined, and the responder gives the verdict.
 */
#include "datapath/direct.h"

#include "datapath/datapath.h"
#include "engine/direct.h"
#include "link/shm/mapped.h"
#include "os/system.h"

/* Posts this close together may be a stream. Longer would take a quick ping-pong for one. */
#define BACK_TO_BACK_NS 300

enum {
	LARGE = 8192,    /* from here on a system call costs less than a second copy */
	CHUNK = 1 << 20, /* copied in one turn: other QPs' wait, against a system call for each */
	/* `streak` counts back-to-back posts up to STREAM. Above that it is credit: earned by requests that overlap. */
	STREAM = 8,    /* more begins a stream later; fewer takes a short burst for one */
	LONE_COST = 4, /* more ends a stream sooner at a pause; less leaves lone requests in the ring */
	MOST_CREDIT = STREAM + 4 * LONE_COST,
};

static bool is_piling_up(const struct sv_qp *qp)
{
	return qp->sq.program_posted - atomic_load_explicit(&qp->sq.program_freed, memory_order_relaxed) >= STREAM;
}

/*
 * A lone small request is fastest as a system call, which needs nobody at the target. A stream of them is many times
 * faster through the ring. A ping-pong is never a stream: it either polls or waits between posts.
 */
static bool is_in_stream(struct sv_qp *qp, bool idle)
{
	struct sv_direct_state *direct = &qp->direct;

	if (!idle) {
		direct->streak += direct->streak >= STREAM && direct->streak < MOST_CREDIT;
		return true;
	}
	if (direct->streak < STREAM)
		return false;
	direct->streak = direct->streak >= STREAM + LONE_COST ? direct->streak - LONE_COST : 0;
	return true;
}

bool sv_direct_joins_stream(struct sv_qp *qp, const struct sv_peer *peer)
{
	return !peer->mappings && qp->sq.done != qp->sq.next && is_in_stream(qp, false);
}

/* On a slow machine every gap is long, so one that is short beside the copy counts too, unless the peer has replied. */
static bool is_back_to_back(struct sv_direct_state *direct, const struct sv_peer *peer, sv_time gap)
{
	uint32_t before = direct->peer_copies;

	if (gap <= BACK_TO_BACK_NS)
		return true;
	if (gap > direct->last_took / 2)
		return false;
	direct->peer_copies = atomic_load_explicit(&peer->theirs->hazard.busy, memory_order_relaxed);
	return direct->peer_copies == before;
}

/* Returns the time, or 0 if it is of no interest. */
static sv_time note_gap(struct sv_qp *qp, const struct sv_peer *peer)
{
	struct sv_direct_state *direct = &qp->direct;
	sv_time now = is_piling_up(qp) ? sv_now() : 0;

	if (!now || !is_back_to_back(direct, peer, now - direct->last_at))
		direct->streak = 0;
	else if (++direct->streak == STREAM)
		direct->streak += LONE_COST;
	return now;
}

static sv_always_inline struct sv_direct_target target_of(const struct sv_qp *qp, const struct sv_peer *peer)
{
	uint32_t number = qp->attr.dest_qp_num;

	return sv_direct_target(&peer->public->records.qps[sv_index_of(number)],
				&peer->mine->copied[sv_index_of(number)]);
}

static sv_always_inline void count(struct sv_qp *qp, uint32_t length)
{
	struct sv_counters *counters = qp->counters;

	/* The target does not see the copy, and a port's totals are sums over its processes. */
	sv_count_sent(qp, length);
	sv_count_received(qp, length);
	sv_count(counters, SV_COUNT_DIRECT_COPIES, 1);
	sv_count(counters, SV_COUNT_DIRECT_BYTES, length);
	sv_node_note_traffic(sv_node_of(qp->adapter));
}

static sv_always_inline struct sv_remote_range range_of(const struct sv_qp *qp, const struct sv_wqe *wqe,
							const struct sv_direct_target *target)
{
	return (struct sv_remote_range){
		.qp_num = qp->attr.dest_qp_num,
		.qp_version = target->version,
		.use = { .key = wqe->rkey,
			 .access = sv_direct_access(wqe->opcode),
			 .iova = wqe->remote_addr,
			 .length = wqe->length },
	};
}

/* A responder that has been reset since the last chunk gets the request from its start. */
static sv_always_inline bool admits(struct sv_qp *qp, const struct sv_wqe *wqe, unsigned opcode,
				    const struct sv_direct_target *target, bool idle)
{
	if (sv_unlikely(qp->direct.copied) && qp->direct.copied_into != target->life)
		qp->direct.copied = 0;
	qp->direct.copied_into = target->life;
	return sv_direct_admits(qp, wqe, opcode, target, idle);
}

/* Counts a chunk that has been copied. */
static sv_always_inline enum sv_direct advance(struct sv_qp *qp, struct sv_wqe *wqe,
					       const struct sv_direct_target *target, uint32_t length)
{
	count(qp, length);
	if (sv_unlikely((qp->direct.copied += length) < wqe->length))
		return SV_DIRECT_PARTLY;
	qp->direct.copied = 0;
	return sv_direct_finish(qp, wqe, target);
}

/* The request's own memory, for its next `length` bytes. */
static sv_always_inline bool resolve_chunk(struct sv_qp *qp, struct sv_wqe *wqe, uint32_t length,
					   struct sv_pieces *pieces)
{
	if (!(wqe->flags & IBV_SEND_INLINE))
		return !sv_sges_resolve(qp->adapter, sv_wqe_pd(qp, wqe), wqe->sge, qp->direct.copied, length,
					wqe->opcode == IBV_WR_RDMA_WRITE ? 0 : IBV_ACCESS_LOCAL_WRITE, pieces);
	pieces->count = 1;
	pieces->piece[0] = (struct iovec){ wqe->sge, length };
	return true;
}

static bool copy_chunk(struct sv_qp *qp, struct sv_wqe *wqe, struct sv_peer *peer, struct sv_remote_range *range,
		       uint32_t length)
{
	uint32_t offset = qp->direct.copied;
	bool write = wqe->opcode == IBV_WR_RDMA_WRITE;
	struct sv_pieces pieces;

	if ((length < wqe->length && !offset && !sv_direct_check(peer, range)) ||
	    !resolve_chunk(qp, wqe, length, &pieces))
		return false;
	range->use.iova += offset;
	range->use.length = length;
	return sv_direct_copy(peer, range, write ? SV_DIRECT_WRITE : SV_DIRECT_READ, pieces.piece, pieces.count);
}

static sv_always_inline enum sv_direct copy_attached(struct sv_qp *qp, struct sv_wqe *wqe, struct sv_peer *peer,
						     bool idle)
{
	struct sv_direct_target target = sv_direct_records(peer) ? target_of(qp, peer) : (struct sv_direct_target){ 0 };
	bool admitted = target.record && admits(qp, wqe, wqe->opcode, &target, idle);
	uint32_t length = (uint32_t)sv_min(wqe->length - qp->direct.copied, CHUNK);
	struct sv_remote_range range = range_of(qp, wqe, &target);
	sv_time began;

	if (admitted && !idle)
		return sv_qp_is_reliable(qp) ? SV_DIRECT_LATER : SV_DIRECT_DECLINED;
	began = wqe->length < LARGE && !peer->local ? note_gap(qp, peer) : 0;
	if (!admitted || !copy_chunk(qp, wqe, peer, &range, length)) {
		qp->direct.copied = 0;
		return SV_DIRECT_DECLINED;
	}
	if (began) {
		qp->direct.last_at = sv_now();
		qp->direct.last_took = qp->direct.last_at - began;
	}
	return advance(qp, wqe, &target, length);
}

static sv_noinline enum sv_direct try_copy(struct sv_qp *qp, struct sv_wqe *wqe, struct sv_peer *peer, bool idle)
{
	return copy_attached(qp, wqe, peer, idle);
}

/* An atomic cannot be taken back, so its result's place is tried first. */
static sv_noinline bool do_atomic(struct sv_wqe *wqe, struct sv_peer *peer, const struct sv_key_snapshot *snapshot,
				  const struct sv_remote_range *range, char *at, const struct sv_pieces *pieces)
{
	bool add = wqe->opcode == IBV_WR_ATOMIC_FETCH_AND_ADD;
	uint64_t old = wqe->atomic.compare_add, before;

	if (((uintptr_t)at | wqe->remote_addr) % sizeof(old) ||
	    !sv_copy_gather(&before, pieces->piece, pieces->count) ||
	    !sv_copy_scatter(pieces->piece, pieces->count, &before) ||
	    !sv_mapped_atomic(peer, snapshot, range, (uint64_t *)at, add, add ? old : wqe->atomic.swap, &old))
		return false;
	sv_copy_scatter(pieces->piece, pieces->count, &old);
	return true;
}

/* A stream that began in the ring never finds the QP idle. It is worth one wait if it is all for the same region. */
static bool follows_its_like(const struct sv_qp *qp, const struct sv_wqe *wqe)
{
	const struct sv_wqe *previous = sv_sq_at(&qp->sq, qp->sq.next - 1);

	return sv_qp_is_reliable(qp) && (previous->flags & SV_WQE_ONE_SIDED) && previous->rkey == wqe->rkey;
}

static sv_always_inline bool is_cached(const struct sv_qp *qp, const struct sv_wqe *wqe, unsigned opcode,
				       const struct sv_peer *peer)
{
	const struct sv_map_cache *cache = &peer->mappings->cache;
	const struct sv_key_use *use = &cache->range.use;

	return use->key == wqe->rkey && use->access == sv_direct_access(opcode) && wqe->length <= use->length &&
	       wqe->remote_addr - use->iova <= use->length - wqe->length &&
	       cache->range.qp_num == qp->attr.dest_qp_num &&
	       sv_snapshot_holds(peer, &cache->snapshot, &cache->range) && sv_peer_is_alive(peer);
}

static sv_noinline bool fill_cache(const struct sv_qp *qp, const struct sv_wqe *wqe, struct sv_peer *peer)
{
	struct sv_direct_target target = target_of(qp, peer);
	struct sv_remote_range range = range_of(qp, wqe, &target);

	return sv_peer_invites(peer) && sv_mapped_fill_cache(peer, &range) && is_cached(qp, wqe, wqe->opcode, peer);
}

/* For a request that lies wholly on the peer's mapped pages. Any size is fastest so, and no ptrace right is needed. */
static sv_always_inline enum sv_direct copy_mapped(struct sv_qp *qp, struct sv_wqe *wqe, unsigned opcode,
						   struct sv_peer *peer, bool idle)
{
	const struct sv_map_cache *cache = &peer->mappings->cache;
	struct sv_direct_target target;
	struct sv_pieces pieces;
	uint32_t length;
	char *at;

	if (sv_unlikely(!is_cached(qp, wqe, opcode, peer)) && !fill_cache(qp, wqe, peer))
		return SV_DIRECT_DECLINED;
	target = target_of(qp, peer);
	if (sv_unlikely(!admits(qp, wqe, opcode, &target, idle)))
		return SV_DIRECT_DECLINED;
	if (!idle)
		return follows_its_like(qp, wqe) ? SV_DIRECT_LATER : SV_DIRECT_DECLINED;
	at = cache->at + (wqe->remote_addr - cache->range.use.iova) + qp->direct.copied;
	length = (uint32_t)sv_min(wqe->length - qp->direct.copied, CHUNK);
	if (!resolve_chunk(qp, wqe, length, &pieces) ||
	    !(sv_direct_access(opcode) == IBV_ACCESS_REMOTE_ATOMIC
		      ? do_atomic(wqe, peer, &cache->snapshot, &cache->range, at, &pieces)
		      : sv_mapped_copy(peer, &cache->snapshot, &cache->range, at, opcode == IBV_WR_RDMA_WRITE,
				       pieces.piece, pieces.count)))
		return SV_DIRECT_DECLINED;
	sv_count(qp->counters, SV_COUNT_MAPPED, 1);
	return advance(qp, wqe, &target, length);
}

static sv_noinline enum sv_direct try_mapped(struct sv_qp *qp, struct sv_wqe *wqe, struct sv_peer *peer, bool idle)
{
	/* Taking the line from a target that spins on it overlaps with the checks. */
	if (wqe->opcode != IBV_WR_RDMA_READ)
		sv_direct_prefetch(peer, wqe->remote_addr);
	return copy_mapped(qp, wqe, wqe->opcode, peer, idle);
}

void sv_direct_prefetch(const struct sv_peer *peer, uint64_t iova)
{
	const struct sv_map_cache *cache = &peer->mappings->cache;

	sv_prefetch_for_writing((const void *)((uintptr_t)cache->at + (iova - cache->range.use.iova)));
}

static sv_always_inline bool may_go_at_once(const struct sv_qp *qp, const struct sv_wqe *wqe)
{
	return sv_likely(qp->sq.done == qp->sq.next && !(wqe->flags & SV_WQE_LOCAL) && wqe->length &&
			 qp->link_caps.direct);
}

sv_noinline sv_flatten bool sv_direct_copy_at_once(struct sv_qp *qp, struct sv_wqe *wqe, struct sv_peer *peer)
{
	return may_go_at_once(qp, wqe) && wqe->length < LARGE && qp->direct.streak < STREAM &&
	       copy_attached(qp, wqe, peer, true) == SV_DIRECT_DONE;
}

bool sv_direct_map_at_once(struct sv_qp *qp, struct sv_wqe *wqe, struct sv_peer *peer, bool write)
{
	return may_go_at_once(qp, wqe) &&
	       copy_mapped(qp, wqe, write ? IBV_WR_RDMA_WRITE : IBV_WR_RDMA_READ, peer, true) == SV_DIRECT_DONE;
}

uint32_t sv_direct_copied(const struct sv_qp *qp)
{
	return sv_shm_copied(&sv_io_of(qp->shard)->shm, qp->req.peer, qp->ibv.qp_num, qp->record->life);
}

enum sv_direct sv_direct_offer(struct sv_qp *qp, struct sv_wqe *wqe, bool idle)
{
	struct sv_peer *peer = sv_io_of(qp->shard)->shm.by_endpoint[qp->req.peer];
	enum sv_direct mapped;

	if (!peer || !wqe->length)
		return SV_DIRECT_DECLINED;
	/* UC completes a request when it enters the ring, which a direct copy must not overtake. */
	if (qp->ibv.qp_type == IBV_QPT_UC)
		idle = idle && sv_shm_is_caught_up(peer);
	if (peer->mappings && (mapped = try_mapped(qp, wqe, peer, idle)) != SV_DIRECT_DECLINED)
		return mapped;
	/* Atomics by cross-memory attach would lose updates against the target's own. */
	if (wqe->opcode != IBV_WR_RDMA_WRITE && wqe->opcode != IBV_WR_RDMA_READ)
		return SV_DIRECT_DECLINED;
	if (wqe->length < LARGE && is_in_stream(qp, idle))
		return SV_DIRECT_DECLINED;
	return try_copy(qp, wqe, peer, idle);
}
