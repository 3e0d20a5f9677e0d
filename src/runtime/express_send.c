/* Writes a request that has just been posted straight into its peer's ring. */
#include "runtime/express.h"

#include "engine/express.h"
#include "link/frame_write.h"
#include "runtime/host.h"
#include "runtime/runtime.h"

static sv_always_inline bool write_request(struct sv_qp *qp, struct sv_wqe *wqe, struct sv_peer *peer,
					   uint8_t transport, unsigned opcode)
{
	uint32_t traits = sv_traits[transport | sv_operation_of(opcode, true, true)];
	struct sv_frame_size size = sv_frame_size(traits, 0, wqe->length);
	struct sv_pkt pkt = { 0 };
	const void *from;
	void *to;

	if (opcode == IBV_WR_RDMA_WRITE && transport == SV_RC && !sv_shortcut_joins_stream(qp, peer))
		return false;
	if (sv_unlikely(!(from = sv_express_load(qp, wqe, transport)) || !(to = sv_peer_begin_frame(peer, size)) ||
			!sv_copy(to, from, wqe->length)))
		return false;
	sv_express_describe(qp, wqe, transport, opcode, &pkt);
	sv_peer_end_frame(peer, size, &pkt, pkt.flags & (SV_PKT_ACK_REQUEST | SV_PKT_SOLICITED), NULL,
			  qp->route.device);
	sv_express_sent(qp, wqe);
	sv_runtime_note_traffic();
	return true;
}

static sv_noinline sv_flatten bool write_any(struct sv_qp *qp, struct sv_wqe *wqe, struct sv_peer *peer)
{
	return sv_express_carries(wqe->opcode) && write_request(qp, wqe, peer, sv_transport_of(qp), wqe->opcode);
}

struct sv_peer *sv_express_peer(struct sv_qp *qp)
{
	return sv_express_sends(qp) ? sv_rt.shm.by_slot[qp->req.peer_slot] : NULL;
}

sv_noinline void sv_express_transmit(struct sv_qp *qp, struct sv_peer *peer)
{
	while (peer && qp->sq.next != qp->sq.posted && write_any(qp, sv_sq_at(&qp->sq, qp->sq.next), peer))
		sv_peer_touch(peer);
	if (qp->sq.next != qp->sq.posted)
		sv_engine_transmit(qp);
}

static sv_always_inline bool post(struct sv_qp *qp, const struct ibv_send_wr *wr, struct sv_peer *peer,
				  uint8_t transport, unsigned opcode)
{
	struct sv_wqe *wqe;

	if (sv_unlikely(sv_sq_append(qp, wr, &wqe)))
		return false;
	if (sv_likely(write_request(qp, wqe, peer, transport, opcode)))
		sv_peer_announce(peer);
	else
		sv_engine_transmit(qp);
	return true;
}

/* The commonest requests get the same body with constants. */
bool sv_express_post(struct sv_qp *qp, const struct ibv_send_wr *wr)
{
	struct sv_peer *peer = sv_express_peer(qp);

	if (sv_unlikely(!peer || peer->self || !wr || wr->next))
		return false;
	/* Taking the line from the reader, which spins on it, overlaps with the checks. */
	sv_prefetch_for_writing(sv_peer_next_frame(peer));
	if (sv_likely(qp->ibv.qp_type == IBV_QPT_RC)) {
		if (sv_likely(wr->opcode == IBV_WR_SEND))
			return post(qp, wr, peer, SV_RC, IBV_WR_SEND);
		return wr->opcode == IBV_WR_RDMA_WRITE && post(qp, wr, peer, SV_RC, IBV_WR_RDMA_WRITE);
	}
	return qp->ibv.qp_type == IBV_QPT_XRC_SEND && wr->opcode == IBV_WR_SEND &&
	       post(qp, wr, peer, SV_XRC, IBV_WR_SEND);
}
