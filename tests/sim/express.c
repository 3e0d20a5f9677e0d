/* The simulated host's use of the express path, so that every scenario mixes it with the roles. */
#include "engine/express.h"
#include "sim/world.h"

static struct sim *sim_of(const struct sv_qp *qp)
{
	return sim_node_of(qp->adapter)->sim;
}

/* A flag must never outlive the test that set it. A small window's test holds only at the moment of opening. */
static void check_flags(struct sv_qp *qp)
{
	sim_check(!qp->express.receives || sv_express_open_receives(qp));
	sim_check(!qp->express.sends || qp->req.window < 1 << 20 || sv_express_open_sends(qp));
}

static bool send_next(struct sv_qp *qp)
{
	struct sv_wqe *wqe = sv_sq_at(&qp->sq, qp->sq.next);
	struct sv_pkt pkt = { 0 };
	const void *data;

	if (!sv_express_carries(wqe->opcode) || !(data = sv_express_load(qp, wqe, sv_transport_of(qp))))
		return false;
	sv_express_describe(qp, wqe, sv_transport_of(qp), wqe->opcode, &pkt);
	pkt.data = data;
	if (sim_link_send(qp, &qp->route, &pkt) != SV_SENT)
		return false;
	sv_express_sent(qp, wqe);
	sim_of(qp)->express_packets++;
	return true;
}

int sim_post_send(struct sv_qp *qp, struct ibv_send_wr wr)
{
	struct ibv_send_wr *bad;
	bool express;
	int error;

	check_flags(qp);
	express = sv_express_sends(qp);
	error = sv_sq_post(qp, &wr, &bad, false);
	if (!express || (!error && !send_next(qp)))
		sv_engine_transmit(qp);
	return error;
}

bool sim_express_input(struct sv_qp *qp, const struct sv_pkt *pkt)
{
	struct sv_pkt ack = { 0 };

	check_flags(qp);
	if (sv_pkt_is_plain_ack(pkt) && !pkt->flags)
		return sv_express_acknowledge(qp, pkt);
	if (!sv_express_suits(pkt->opcode, pkt->flags) || !sv_express_execute(qp, pkt))
		return false;
	sv_ack_begin(&ack, qp, sv_transport_of(qp));
	if (sim_link_send(qp, &qp->route, &ack) != SV_SENT)
		sv_express_owe_ack(qp);
	sim_of(qp)->express_packets++;
	return true;
}
