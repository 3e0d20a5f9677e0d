/* Writes a request that has just been posted straight into its peer's ring. */
#include "datapath/fastpath.h"

#include "datapath/direct.h"
#include "datapath/progress.h"
#include "engine/fastpath.h"
#include "link/shm/frame_write.h"

static sv_always_inline uint32_t traits_of(uint8_t transport, unsigned opcode)
{
	return sv_traits[transport | sv_operation_of(opcode, true, true)];
}

static sv_always_inline bool write_request(struct sv_qp *qp, struct sv_wqe *wqe, struct sv_peer *peer,
					   uint8_t transport, unsigned opcode)
{
	struct sv_frame_size size = sv_frame_size(traits_of(transport, opcode), 0, wqe->length);
	struct sv_pkt pkt = { 0 };
	const void *from;
	void *to;

	if (opcode == IBV_WR_RDMA_WRITE && transport == SV_RC && !sv_direct_joins_stream(qp, peer))
		return false;
	if (sv_unlikely(!(from = sv_fastpath_load(qp, wqe, transport)) || !(to = sv_peer_begin_frame(peer, size)) ||
			!sv_peer_copy_in(peer, to, from, wqe->length)))
		return false;
	sv_fastpath_describe(qp, wqe, transport, opcode, &pkt);
	sv_peer_end_frame(peer, size, &pkt, pkt.flags & (SV_PKT_ACK_REQUEST | SV_PKT_SOLICITED), NULL,
			  qp->route.device);
	sv_fastpath_sent(qp, wqe);
	sv_node_note_traffic(sv_node_of(qp->adapter));
	return true;
}

static sv_noinline sv_flatten bool write_any(struct sv_qp *qp, struct sv_wqe *wqe, struct sv_peer *peer)
{
	return sv_fastpath_carries(wqe->opcode) && write_request(qp, wqe, peer, sv_transport_of(qp), wqe->opcode);
}

struct sv_peer *sv_fastpath_peer(struct sv_qp *qp)
{
	return sv_fastpath_sends(qp) ? sv_io_of(qp->shard)->shm.by_endpoint[qp->req.peer] : NULL;
}

sv_noinline void sv_fastpath_transmit(struct sv_qp *qp, struct sv_peer *peer)
{
	while (peer && qp->sq.next != qp->sq.posted && write_any(qp, sv_sq_at(&qp->sq, qp->sq.next), peer))
		sv_peer_touch(peer);
	if (qp->sq.next != qp->sq.posted)
		sv_engine_transmit(qp);
}

/* For a request that does not go straight into the ring. */
static sv_noinline void transmit(struct sv_qp *qp, struct sv_wqe *wqe, struct sv_peer *peer)
{
	bool copies =
		qp->ibv.qp_type == IBV_QPT_RC && (wqe->opcode == IBV_WR_RDMA_WRITE || wqe->opcode == IBV_WR_RDMA_READ);

	if (!copies || !sv_direct_copy_at_once(qp, wqe, peer))
		sv_engine_transmit(qp);
	sv_progress_flush(sv_io_leader(sv_io_of(qp->shard)), false);
}

static sv_always_inline bool post(struct sv_qp *qp, const struct ibv_send_wr *wr, struct sv_peer *peer,
				  uint8_t transport, unsigned opcode)
{
	uint32_t header = sv_frame_size(traits_of(transport, opcode), 0, 0).header;
	bool answers = peer->ack != 0;
	struct sv_wqe *wqe;

	/* Taking the line from the reader, which spins on it, overlaps with the checks. */
	if (opcode != IBV_WR_RDMA_WRITE)
		sv_prefetch_for_writing(sv_peer_next_frame(peer));
	if (sv_unlikely(sv_sq_append(qp, wr, &wqe)))
		return false;
	if (sv_unlikely(!(wqe->length <= SV_CACHE_LINE - header ? write_request(qp, wqe, peer, transport, opcode)
								: write_any(qp, wqe, peer)))) {
		transmit(qp, wqe, peer);
		return true;
	}
	sv_peer_announce(peer);
	if (answers)
		sv_pacing_asked(&peer->shm->pacing);
	return true;
}

static sv_always_inline bool post_mapped(struct sv_qp *qp, const struct ibv_send_wr *wr, struct sv_peer *peer,
					 bool write)
{
	struct sv_wqe *wqe;

	if (write)
		sv_direct_prefetch(peer, wr->wr.rdma.remote_addr);
	if (sv_unlikely(sv_sq_append(qp, wr, &wqe)))
		return false;
	if (sv_unlikely(!sv_direct_map_at_once(qp, wqe, peer, write)))
		sv_engine_transmit(qp);
	sv_progress_flush(sv_io_leader(sv_io_of(qp->shard)), false);
	return true;
}

static sv_noinline sv_flatten bool post_other(struct sv_qp *qp, const struct ibv_send_wr *wr, struct sv_peer *peer)
{
	struct sv_wqe *wqe;

	if (peer->mappings && qp->ibv.qp_type == IBV_QPT_RC) {
		if (wr->opcode == IBV_WR_RDMA_WRITE)
			return post_mapped(qp, wr, peer, true);
		if (wr->opcode == IBV_WR_RDMA_READ)
			return post_mapped(qp, wr, peer, false);
	}
	if (wr->opcode == IBV_WR_RDMA_READ && !sv_sq_append(qp, wr, &wqe)) {
		transmit(qp, wqe, peer);
		return true;
	}
	return sv_fastpath_carries(wr->opcode) && post(qp, wr, peer, sv_transport_of(qp), wr->opcode);
}

/* The commonest requests get the same body with constants. */
bool sv_fastpath_post(struct sv_qp *qp, const struct ibv_send_wr *wr)
{
	struct sv_peer *peer = sv_fastpath_peer(qp);
	bool rc = qp->ibv.qp_type == IBV_QPT_RC;

	if (sv_unlikely(!peer || peer->local || !wr || wr->next))
		return false;
	if (rc && wr->opcode == IBV_WR_SEND)
		return post(qp, wr, peer, SV_RC, IBV_WR_SEND);
	if (rc && wr->opcode == IBV_WR_RDMA_WRITE && !peer->mappings)
		return post(qp, wr, peer, SV_RC, IBV_WR_RDMA_WRITE);
	if (qp->ibv.qp_type == IBV_QPT_XRC_SEND && wr->opcode == IBV_WR_SEND)
		return post(qp, wr, peer, SV_XRC, IBV_WR_SEND);
	return post_other(qp, wr, peer);
}
