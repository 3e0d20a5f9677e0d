/*
 * Only this process's end of a connection changes. Its peer still runs no retry timer of its own accord, so the tap
 * tells it of each response that is lost, as the engine does of requests.
 */
#include "live/paths.h"

#include "datapath/locks.h"
#include "engine/engine.h"

void sv_paths_share_one_lock(struct sv_datapath *datapath)
{
	datapath->node->adapter.one_lock = true;
	for (unsigned i = 1; i < SV_SHARDS; i++)
		if (datapath->io[i].used)
			sv_groups_join(&datapath->io[0].shard, &datapath->io[i].shard);
}

static void send_as_packets(struct sv_qp *qp)
{
	static const char why[] = "a fault was set while it was on its way";
	const struct sv_link_caps before = qp->link_caps;
	const struct sv_adapter_ops *ops = qp->adapter->ops;
	uint16_t peer = qp->req.peer;

	if (!sv_qp_receives(qp) || before.lossy)
		return;
	sv_record_withdraw(&qp->record->version);
	ops->revoke(qp->adapter, 0, qp, false);
	sv_qp_count_copies(qp);
	/* This starts the timer for what is in flight. */
	sv_engine_loss(qp, why, sizeof(why) - 1);
	ops->connect(qp);
	qp->req.peer = peer;
	qp->req.window = (uint32_t)sv_min(qp->req.window, qp->link_caps.max_window);
	qp->direct.copied = 0;
	/* A READ that has begun is asked for again in the same parts. */
	if (qp->sq.done != qp->sq.started)
		qp->link_caps.read_psns = before.read_psns;
	sv_qp_publish(qp);
	sv_qp_schedule(qp);
}

void sv_paths_send_as_packets(struct sv_inject *inject)
{
	struct sv_datapath *datapath = inject->datapath;
	struct sv_target *target;

	sv_inject_lose_packets(inject);
	for (struct sv_io *io = datapath->io; io < datapath->io + SV_SHARDS; io++) {
		for (uint32_t index = 1; index < io->shard.qps.used; index++) {
			struct sv_qp *qp = sv_table_get(&io->shard.qps, index);

			if (qp && qp->ibv.qp_type != IBV_QPT_XRC_RECV)
				send_as_packets(qp);
		}
	}
	TAILQ_FOREACH (target, &datapath->xrc.targets, link)
		send_as_packets(&target->responder);
}
