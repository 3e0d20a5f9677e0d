/* The simulated host's direct copies, under the engine's own rules, so that every scenario mixes them with packets. */
#include "engine/direct.h"
#include "sim/world.h"

static struct sv_copied *copied_at(struct sim_node *responder, uint32_t qp_num)
{
	return &responder->copied[qp_num % SV_QPS_PER_SHARD];
}

uint32_t sim_direct_copied(const struct sv_qp *qp)
{
	return sv_copied_psns(copied_at(sim_node_of(qp->adapter), qp->ibv.qp_num), qp->record->life);
}

static bool copy(struct sv_qp *qp, struct sv_wqe *wqe, struct sv_adapter *remote, const struct sv_qp_record *record)
{
	struct sv_key_use use = { wqe->rkey,        record->pd, record->qp_num, sv_direct_access(wqe->opcode),
				  wqe->remote_addr, wqe->length };
	bool write = wqe->opcode == IBV_WR_RDMA_WRITE;
	struct sv_pieces own = { 1, { { wqe->sge, wqe->length } } };
	struct iovec theirs;

	if (sv_key_resolve(remote, &use, true, &theirs) ||
	    (!(wqe->flags & IBV_SEND_INLINE) && sv_sges_resolve(qp->adapter, sv_wqe_pd(qp, wqe), wqe->sge, 0,
								wqe->length, write ? 0 : IBV_ACCESS_LOCAL_WRITE, &own)))
		return false;
	return write ? sv_copy_gather(theirs.iov_base, own.piece, own.count)
		     : sv_copy_scatter(own.piece, own.count, theirs.iov_base);
}

enum sv_direct sim_direct_offer(struct sv_qp *qp, struct sv_wqe *wqe, bool idle)
{
	struct sim_node *peer = sim_peer_of(sim_node_of(qp->adapter));
	uint32_t number = qp->attr.dest_qp_num;
	struct sv_direct_target target =
		sv_direct_target(&peer->adapter.records->qps[sv_index_of(number)], copied_at(peer, number));

	/* UC completes a request as it is sent, and a copy must not overtake that. */
	idle &= sv_qp_is_reliable(qp) || !peer->arriving;
	if (!wqe->length || sv_direct_access(wqe->opcode) == IBV_ACCESS_REMOTE_ATOMIC ||
	    !sim_chance(peer->sim, peer->sim->link.direct) || !sv_direct_admits(qp, wqe, wqe->opcode, &target, idle))
		return SV_DIRECT_DECLINED;
	if (!idle)
		return sv_qp_is_reliable(qp) ? SV_DIRECT_LATER : SV_DIRECT_DECLINED;
	if (sim_chance(peer->sim, 20))
		return SV_DIRECT_PARTLY;
	if (!copy(qp, wqe, &peer->adapter, target.record))
		return SV_DIRECT_DECLINED;
	peer->sim->direct_copies++;
	return sv_direct_finish(qp, wqe, &target);
}
