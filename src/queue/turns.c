/* The QPs of a shard that wait for a turn at sending. */
#include "queue/qp.h"

static void queue_for_turn(struct sv_qp *qp, struct sv_turns *turns)
{
	if (qp->turns)
		return;
	if (!turns->count++) {
		TAILQ_INIT(&turns->qps);
		TAILQ_INSERT_TAIL(&qp->shard->waiting, turns, link);
	}
	TAILQ_INSERT_TAIL(&turns->qps, qp, turn_link);
	qp->turns = turns;
}

void sv_qp_schedule(struct sv_qp *qp)
{
	queue_for_turn(qp, &qp->shard->ready);
}

void sv_qp_block(struct sv_qp *qp)
{
	queue_for_turn(qp, &qp->shard->blocked[sv_endpoint_slot(qp->req.peer)]);
}

void sv_qp_unschedule(struct sv_qp *qp)
{
	struct sv_turns *turns = qp->turns;

	if (!turns)
		return;
	TAILQ_REMOVE(&turns->qps, qp, turn_link);
	if (!--turns->count)
		TAILQ_REMOVE(&qp->shard->waiting, turns, link);
	qp->turns = NULL;
}
