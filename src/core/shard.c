/* Which shard an object belongs to, and the numbers of a shard's QPs. */
#include "core/shard.h"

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
	shard->borrower = NULL;
	shard->ever_bound = shard->bindings != 0;
	while (shard->timers.first)
		sv_timer_cancel(&shard->timers, shard->timers.first);
	while (sv_shard_has_work(shard)) {
		struct sv_turns *turns = TAILQ_FIRST(&shard->waiting);

		turns->count = 0;
		TAILQ_REMOVE(&shard->waiting, turns, link);
	}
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
	/* This order leaves each as many numbers to borrow as it can. */
	static const uint8_t order[SV_SHARDS] = { 0, 4, 2, 6, 1, 5, 3, 7 };
	struct sv_shard *best = adapter->shards[0];

	for (unsigned i = 1; i < SV_SHARDS && !adapter->one_lock; i++) {
		struct sv_shard *shard = adapter->shards[order[i]];

		if (shard && !shard->borrower && shard->bindings < best->bindings)
			best = shard;
	}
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
	shard->ever_bound = true;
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

static bool can_lend(const struct sv_shard *shard, const struct sv_shard *borrower)
{
	return shard && (shard->borrower ? shard->borrower == borrower : !shard->ever_bound && !shard->qps.used);
}

/* Returns the number's index in its process, or 0. */
static uint32_t take_index(struct sv_shard *shard, struct sv_qp *qp)
{
	struct sv_adapter *adapter = shard->adapter;
	uint32_t first = shard->index * SV_QPS_PER_SHARD, position, index;
	unsigned end = shard->index + 1U;

	while (end < SV_SHARDS && can_lend(adapter->shards[end], shard))
		end++;
	/* The last index would make the multicast QP's number in the last slot. */
	position = sv_table_add(&shard->qps, qp, end * SV_QPS_PER_SHARD - first - (end == SV_SHARDS),
				SV_NUMBER_QUARANTINE);
	if (!position)
		return 0;
	index = first + position;
	if (sv_shard_of(index) != shard->index)
		adapter->shards[sv_shard_of(index)]->borrower = shard;
	if (position + 1 == shard->qps.used)
		atomic_store_explicit(&adapter->records->qps_used[sv_shard_of(index)], index % SV_QPS_PER_SHARD + 1,
				      memory_order_relaxed);
	return index;
}

uint32_t sv_qp_number_take(struct sv_shard *shard, struct sv_qp *qp)
{
	struct sv_adapter *adapter = shard->adapter;

	for (unsigned i = 0; i < SV_SHARDS; i++) {
		struct sv_shard *in = adapter->shards[(shard->index + i) % SV_SHARDS];
		uint32_t index = in && !in->borrower ? take_index(in, qp) : 0;

		if (!index)
			continue;
		adapter->ops->join_shards(shard, in);
		return adapter->slot * SV_NUMBERS_PER_SLOT + index;
	}
	sv_refuse(sv_why(adapter), SV_EXHAUSTED, "no QP number is free, on any of the process's devices");
	return 0;
}

void sv_qp_number_release(struct sv_adapter *adapter, uint32_t qp_num)
{
	struct sv_shard *shard = sv_shard_numbering(adapter, qp_num);

	sv_table_remove(&shard->qps, sv_shard_position(shard, qp_num));
}
