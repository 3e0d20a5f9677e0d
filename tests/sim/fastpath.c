/* The simulated host's use of the fast path, so that every scenario mixes it with the roles. */
#include "engine/fastpath.h"
#include "sim/world.h"

static struct sim *sim_of(const struct sv_qp *qp)
{
	return sim_node_of(qp->adapter)->sim;
}

/* A flag must never outlive the test that set it. A small window's test holds only at the moment of opening. */
static void check_flags(struct sv_qp *qp)
{
	sim_check(!qp->fastpath.receives || sv_fastpath_open_receives(qp));
	sim_check(!qp->fastpath.sends || qp->req.window < 1 << 20 || sv_fastpath_open_sends(qp));
}

static bool send_next(struct sv_qp *qp)
{
	struct sv_wqe *wqe = sv_sq_at(&qp->sq, qp->sq.next);
	struct sv_pkt pkt = { 0 };
	const void *data;

	if (!sv_fastpath_carries(wqe->opcode) || !(data = sv_fastpath_load(qp, wqe, sv_transport_of(qp))))
		return false;
	sv_fastpath_describe(qp, wqe, sv_transport_of(qp), wqe->opcode, &pkt);
	pkt.data = data;
	if (sim_link_send(qp, &qp->route, &pkt) != SV_SENT)
		return false;
	sv_fastpath_sent(qp, wqe);
	sim_of(qp)->fastpath_packets++;
	return true;
}

int sim_post_send(struct sv_qp *qp, struct ibv_send_wr wr)
{
	struct ibv_send_wr *bad;
	bool fastpath;
	int error;

	check_flags(qp);
	fastpath = sv_fastpath_sends(qp);
	error = sv_sq_post(qp, &wr, &bad, false);
	if (!fastpath || (!error && !send_next(qp)))
		sv_engine_transmit(qp);
	return error;
}

bool sim_fastpath_input(struct sv_qp *qp, const struct sv_pkt *pkt)
{
	struct sv_pkt ack = { 0 };

	check_flags(qp);
	if (sv_pkt_is_plain_ack(pkt) && !pkt->flags)
		return sv_fastpath_acknowledge(qp, pkt);
	if (!sv_fastpath_suits(pkt->opcode, pkt->flags) || !sv_fastpath_execute(qp, pkt))
		return false;
	sv_ack_begin(&ack, qp, sv_transport_of(qp));
	if (sim_link_send(qp, &qp->route, &ack) != SV_SENT)
		sv_fastpath_owe_ack(qp);
	sim_of(qp)->fastpath_packets++;
	return true;
}
