/* The responder of UD. */
#include "engine/internal.h"

/* On Ethernet, Mellanox adapters report the kind of header in wc.sl, and UCX relies on it. */
enum {
	SL_IPV6 = 1,
	SL_IPV4 = 2
};

static int store(struct sv_qp *qp, const struct sv_pkt *pkt, uint32_t traits)
{
	struct sv_recv *recv = &qp->resp.recv;
	uint8_t grh[SV_GRH_BYTES];
	struct sv_pieces header = { 0 }, payload;
	uint32_t skip;
	int error = sv_recv_place(qp, SV_GRH_BYTES, pkt->length, &skip, &payload);

	if (!error && pkt->path->global) {
		sv_grh_write(qp->device, pkt->path, pkt->length, traits & SV_HAS_IMM, grh);
		error = sv_recv_place(qp, 0, SV_GRH_BYTES, &skip, &header);
	}
	if (!error && !(sv_copy_scatter(header.piece, header.count, grh) &&
			sv_copy_scatter(payload.piece, payload.count, pkt->data)))
		error = sv_sges_refuse_fault(qp->adapter, recv->sge, recv->sge_count);
	return error;
}

static sv_cold void wrong_qkey(struct sv_qp *qp, const struct sv_pkt *pkt)
{
	sv_count(qp->counters, SV_COUNT_DROP_QKEY, 1);
	if (pkt->flags & SV_PKT_FROM_WIRE)
		return;
	sv_refuse(sv_why(qp->adapter), SV_DROPPED, "its remote_qkey is 0x%x, and this QP's qkey is 0x%x", pkt->qkey,
		  qp->attr.qkey);
	sv_explain(qp->adapter, "%s: a datagram from QP %u was dropped", sv_qp_name(qp).text, pkt->src_qp);
}

void sv_datagram_input(struct sv_qp *qp, const struct sv_pkt *pkt, uint32_t traits)
{
	const struct sv_path *path = pkt->path;
	struct sv_arrival arrival;

	if (sv_unlikely(!path || (pkt->flags & SV_PKT_BY_REF) || pkt->length > sv_mtu_bytes(IBV_MTU_4096))) {
		sv_count(qp->counters, SV_COUNT_DROP_INVALID, 1);
		return;
	}
	if (sv_unlikely(pkt->qkey != qp->attr.qkey)) {
		wrong_qkey(qp, pkt);
		return;
	}
	if (sv_unlikely(!sv_recv_begin(qp, qp->srq))) {
		sv_count(qp->counters, SV_COUNT_DROP_NO_BUFFER, 1);
		return;
	}
	if (sv_unlikely(store(qp, pkt, traits))) {
		sv_qp_fail_recv(qp, sv_reasons[sv_why(qp->adapter)->reason].status);
		return;
	}
	arrival = sv_arrival_of(pkt, traits, SV_GRH_BYTES + pkt->length);
	arrival.wc_flags |= path->global ? IBV_WC_GRH : 0;
	arrival.src_qp = pkt->src_qp;
	arrival.slid = path->slid;
	arrival.sl = !qp->device->ethernet ? path->sl & 0xf : sv_gid_is_ipv4(path->sgid) ? SL_IPV4 : SL_IPV6;
	sv_recv_complete(qp, &arrival);
}
