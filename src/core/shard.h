/*
 * Shards. A QP, with its CQs and its SRQ, belongs to one shard, and its data path writes nothing outside it. So the
 * host can give each shard a lock of its own. Nothing moves between shards: an object that needs two joins them for
 * good, and they then share a lock.
 */
#pragma once

#include "congestion/path.h"
#include "core/adapter.h"

/* QPs that wait for a turn at sending. */
struct sv_turns {
	TAILQ_HEAD(, sv_qp) qps;
	uint32_t count;
	TAILQ_ENTRY(sv_turns) link;
};

struct sv_shard {
	TAILQ_HEAD(, sv_turns) waiting; /* those of the queues below that are not empty */
	struct sv_timers timers;
	struct sv_table qps;
	struct sv_adapter *adapter;
	struct sv_counters *counters; /* one for each device */
	struct sv_shard *borrower;    /* a shard that ran out of QP numbers, and now has this one's; or NULL */
	uint32_t bindings;
	bool ever_bound;
	uint8_t index;
	struct sv_cc_paths paths;
	struct sv_turns ready; /* they have more to send than their last turn allowed */
	struct sv_turns
		blocked[SV_SLOTS]; /* they found the link to that process full; number 0 is for all other routes */
};

/* An object's shard. Until something fixes it, the object is on the first and takes no part in traffic. */
struct sv_binding {
	_Atomic(struct sv_shard *) shard;
	bool fixed;
};

static inline struct sv_shard *sv_binding_shard(const struct sv_binding *binding)
{
	return atomic_load_explicit(&binding->shard, memory_order_relaxed);
}

/* The timers of whatever belongs to the whole process. */
static inline struct sv_timers *sv_adapter_timers(const struct sv_adapter *adapter)
{
	return &adapter->shards[0]->timers;
}

void sv_shard_init(struct sv_shard *shard, struct sv_adapter *adapter, unsigned index);
/* Forgets its QPs and timers. A QP that outlives this must forget its `turns`. */
void sv_shard_clear(struct sv_shard *shard);

void sv_binding_init(struct sv_binding *binding, const struct sv_adapter *adapter);
void sv_binding_release(struct sv_binding *binding);

/*
 * Brings objects under one lock, and returns their shard: `shard`, or else that of the first one that is fixed, or else
 * the one with the fewest objects. `shard` and any of the bindings may be NULL.
 */
struct sv_shard *sv_shard_bind(struct sv_adapter *adapter, struct sv_shard *shard, struct sv_binding *const *bindings,
			       unsigned count);

/* Where a QP is in its shard's table. Borrowed numbers follow the shard's own. */
static inline uint32_t sv_shard_position(const struct sv_shard *shard, uint32_t qp_num)
{
	return sv_index_of(qp_num) - shard->index * SV_QPS_PER_SHARD;
}

/* The shard that gives out this number, or NULL. */
static inline struct sv_shard *sv_shard_numbering(const struct sv_adapter *adapter, uint32_t qp_num)
{
	struct sv_shard *shard = adapter->shards[sv_shard_of(qp_num)];

	return shard && shard->borrower ? shard->borrower : shard;
}

/*
 * Gives a QP a number. A shard that has none left borrows those of the next, if that has never been used, and otherwise
 * puts the QP in another shard, which it joins. Returns 0 on failure.
 */
uint32_t sv_qp_number_take(struct sv_shard *shard, struct sv_qp *qp);
void sv_qp_number_release(struct sv_adapter *adapter, uint32_t qp_num);

/* Whether a QP waits for a turn at sending. */
static inline bool sv_shard_has_work(const struct sv_shard *shard)
{
	return !TAILQ_EMPTY(&shard->waiting);
}
