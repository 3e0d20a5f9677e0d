/*
 * When a one-sided request is copied directly, and when it takes the ring. A direct copy is done only where the
 * responder would have accepted the packet; on any doubt the request is declined, and the responder gives the verdict.
 */
#include "link/direct.h"
#include "link/peer.h"
#include "os/system.h"
#include "runtime/host.h"
#include "runtime/runtime.h"

#define BACK_TO_BACK_NS 300

enum {
	LARGE = 8192,    /* from here on a system call costs less than a second copy */
	CHUNK = 4 << 20, /* copied under the lock at a time */
	/* `streak` counts back-to-back posts up to STREAM. Above that it is credit: earned by requests that overlap. */
	STREAM = 8,
	LONE_COST = 4,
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
	struct sv_shortcut *shortcut = &qp->shortcut;

	if (!idle) {
		shortcut->streak += shortcut->streak >= STREAM && shortcut->streak < MOST_CREDIT;
		return true;
	}
	if (shortcut->streak < STREAM)
		return false;
	shortcut->streak = shortcut->streak >= STREAM + LONE_COST ? shortcut->streak - LONE_COST : 0;
	return true;
}

static void note_gap(struct sv_qp *qp)
{
	struct sv_shortcut *shortcut = &qp->shortcut;

	if (!is_piling_up(qp) || sv_now() - shortcut->last_at > BACK_TO_BACK_NS)
		shortcut->streak = 0;
	else if (++shortcut->streak == STREAM)
		shortcut->streak += LONE_COST;
}

/* Fills in the QP's half of `reach`, if the peer's QP would take this QP's next packet. */
static bool is_admitted(const struct sv_qp *qp, const struct sv_records *records, struct sv_reach *reach)
{
	const struct sv_qp_record *record = &records->qps[sv_index_of(qp->attr.dest_qp_num)];

	reach->qp_num = qp->attr.dest_qp_num;
	/* Pairs with the release in sv_record_publish(). The copy checks the version again. */
	reach->qp_version = atomic_load_explicit(&record->version, memory_order_acquire);
	return (reach->qp_version & 1) && record->open && record->qp_num == reach->qp_num &&
	       record->dest_qp == qp->ibv.qp_num && record->type == qp->ibv.qp_type &&
	       record->first_psn == qp->attr.sq_psn && record->mtu == qp->attr.path_mtu &&
	       (record->access & reach->use.access) &&
	       (qp->route.device == SV_ANY_DEVICE || qp->route.device == record->device);
}

static void count(struct sv_qp *qp, uint32_t length)
{
	struct sv_counters *counters = qp->device->counters;

	/* The target does not see the copy, and a port's totals are sums over its processes. */
	sv_count(counters, SV_COUNT_TX_PACKETS, 1);
	sv_count(counters, SV_COUNT_RX_PACKETS, 1);
	sv_count(counters, SV_COUNT_TX_BYTES, length);
	sv_count(counters, SV_COUNT_RX_BYTES, length);
	sv_count(counters, SV_COUNT_DIRECT_COPIES, 1);
	sv_count(counters, SV_COUNT_DIRECT_BYTES, length);
	sv_runtime_note_traffic();
}

static bool copy_chunk(struct sv_qp *qp, struct sv_wqe *wqe, struct sv_peer *peer, struct sv_reach *reach)
{
	uint32_t offset = qp->shortcut.copied, length = (uint32_t)sv_min(wqe->length - offset, CHUNK);
	bool write = wqe->opcode == IBV_WR_RDMA_WRITE;
	struct sv_pieces pieces;

	if (length < wqe->length && !offset && !sv_direct_check(peer, reach))
		return false;
	if (wqe->flags & IBV_SEND_INLINE) {
		pieces.count = 1;
		pieces.piece[0] = (struct iovec){ wqe->sge, length };
	} else if (sv_sges_resolve(qp->adapter, sv_wqe_pd(qp, wqe), wqe->sge, offset, length,
				   write ? 0 : IBV_ACCESS_LOCAL_WRITE, &pieces)) {
		return false;
	}
	reach->use.iova += offset;
	reach->use.length = length;
	if (!sv_direct_copy(peer, reach, write ? SV_DIRECT_WRITE : SV_DIRECT_READ, pieces.piece, pieces.count))
		return false;
	qp->shortcut.copied += length;
	count(qp, length);
	return true;
}

static sv_noinline enum sv_direct try_copy(struct sv_qp *qp, struct sv_wqe *wqe, struct sv_peer *peer, bool idle)
{
	const struct sv_records *records = sv_direct_records(peer);
	bool small = wqe->length < LARGE && !peer->self;
	struct sv_reach reach = {
		.use.key = wqe->rkey,
		.use.access = wqe->opcode == IBV_WR_RDMA_WRITE ? IBV_ACCESS_REMOTE_WRITE : IBV_ACCESS_REMOTE_READ,
		.use.iova = wqe->remote_addr,
		.use.length = wqe->length,
	};
	bool admitted = records && is_admitted(qp, records, &reach);

	if (admitted && !idle)
		return sv_qp_is_reliable(qp) ? SV_DIRECT_LATER : SV_DIRECT_DECLINED;
	if (small)
		note_gap(qp);
	if (!admitted || !copy_chunk(qp, wqe, peer, &reach)) {
		qp->shortcut.copied = 0;
		return SV_DIRECT_DECLINED;
	}
	if (qp->shortcut.copied < wqe->length)
		return SV_DIRECT_PARTLY;
	qp->shortcut.copied = 0;
	if (small && is_piling_up(qp))
		qp->shortcut.last_at = sv_now();
	return SV_DIRECT_DONE;
}

enum sv_direct sv_host_direct(struct sv_qp *qp, struct sv_wqe *wqe, bool idle)
{
	struct sv_peer *peer = sv_rt.shm.by_slot[qp->req.peer_slot];

	/* Atomics by cross-memory attach would lose updates against the target's own. */
	if (!peer || !wqe->length || (wqe->opcode != IBV_WR_RDMA_WRITE && wqe->opcode != IBV_WR_RDMA_READ))
		return SV_DIRECT_DECLINED;
	/* UC completes a request when it enters the ring, which a direct copy must not overtake. */
	if (qp->ibv.qp_type == IBV_QPT_UC)
		idle = idle && sv_shm_is_caught_up(peer);
	if (wqe->length < LARGE && is_in_stream(qp, idle))
		return SV_DIRECT_DECLINED;
	return try_copy(qp, wqe, peer, idle);
}
