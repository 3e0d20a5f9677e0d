/* Which shard an object belongs to, and the numbers and turns of a shard's QPs. */
#include "core/qp.h"

void sv_shard_init(struct sv_shard *shard, struct sv_adapter *adapter, unsigned index)
{
	shard->adapter = adapter;
	shard->index = (uint8_t)index;
	TAILQ_INIT(&shard->waiting);
	adapter->shards[index] = shard;
}

void sv_shard_clear(struct sv_shard *shard)
{
	sv_table_clear(&shard->qps);
	while (shard->timers.first)
		sv_timer_cancel(&shard->timers, shard->timers.first);
	while (sv_shard_has_work(shard))
		sv_qp_unschedule(TAILQ_FIRST(&TAILQ_FIRST(&shard->waiting)->qps));
}

void sv_binding_init(struct sv_binding *binding, const struct sv_adapter *adapter)
{
	atomic_init(&binding->shard, adapter->shards[0]);
}

void sv_binding_release(struct sv_binding *binding)
{
	sv_binding_shard(binding)->bindings -= binding->fixed;
}

static struct sv_shard *least_used(const struct sv_adapter *adapter)
{
	struct sv_shard *best = adapter->shards[0];

	for (unsigned i = 1; i < SV_SHARDS && adapter->shards[i] && !adapter->one_lock; i++)
		if (adapter->shards[i]->bindings < best->bindings)
			best = adapter->shards[i];
	return best;
}

struct sv_shard *sv_shard_bind(struct sv_adapter *adapter, struct sv_shard *shard, struct sv_binding *const *bindings,
			       unsigned count)
{
	for (unsigned i = 0; i < count && !shard; i++)
		if (bindings[i] && bindings[i]->fixed)
			shard = sv_binding_shard(bindings[i]);
	if (!shard)
		shard = least_used(adapter);
	adapter->ops->join_shards(shard, shard);
	for (unsigned i = 0; i < count; i++) {
		struct sv_binding *binding = bindings[i];

		if (binding && binding->fixed) {
			adapter->ops->join_shards(shard, sv_binding_shard(binding));
		} else if (binding) {
			atomic_store_explicit(&binding->shard, shard, memory_order_relaxed);
			binding->fixed = true;
			shard->bindings++;
		}
	}
	return shard;
}

uint32_t sv_qp_number_take(struct sv_shard *shard, struct sv_qp *qp)
{
	struct sv_adapter *adapter = shard->adapter;

	for (unsigned i = 0; i < SV_SHARDS; i++) {
		struct sv_shard *in = adapter->shards[(shard->index + i) % SV_SHARDS];
		/* The last index would make the multicast QP's number in the last slot. */
		uint32_t index = in ? sv_table_add(&in->qps, qp, SV_QPS_PER_SHARD - 1, SV_NUMBER_QUARANTINE) : 0;

		if (!index)
			continue;
		atomic_store_explicit(&adapter->records->qps_used[in->index], in->qps.used, memory_order_relaxed);
		adapter->ops->join_shards(shard, in);
		return sv_endpoint(adapter->slot, in->index) * SV_QPS_PER_SHARD + index;
	}
	sv_refuse(sv_why(adapter), SV_EXHAUSTED, "no QP number is free, on any of the process's devices");
	return 0;
}

void sv_qp_number_release(struct sv_adapter *adapter, uint32_t qp_num)
{
	sv_table_remove(&adapter->shards[sv_shard_of(qp_num)]->qps, qp_num % SV_QPS_PER_SHARD);
}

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
