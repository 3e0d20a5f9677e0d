/* Completion queues. The adapter produces under the shard's lock; the program consumes under the CQ's own, or under
 * none. */
#pragma once

#include "base/lock.h"
#include "core/pd.h"

struct sv_cqe {
	struct ibv_wc wc;
	_Atomic uint32_t *release; /* polling stores `release_to` here, which frees send slots; or NULL */
	uint32_t release_to;
	bool shared; /* from an SRQ, so it stays when its QP goes */
};

/* The fields that only some CQs ask for, kept beside the entries. */
struct sv_cqe_extra {
	uint64_t tag;
	uint32_t app_ctx;
	uint64_t timestamp, wall_clock_ns;
};

enum sv_armed {
	SV_UNARMED,
	SV_ARMED_SOLICITED,
	SV_ARMED_ALL
};

/* The part of a completion channel that its CQs need. */
struct sv_comp_channel {
	struct ibv_comp_channel ibv;
	struct sv_binding binding;
};

struct sv_cq {
	union {
		struct ibv_cq ibv; /* its handle is the index of its record */
		struct ibv_cq_ex ex;
	};
	struct sv_cqe *entries;
	struct sv_cqe_extra *extras; /* NULL if not asked for */
	uint32_t mask, depth;
	_Atomic uint32_t produced, consumed;
	struct sv_queue_record *record;
	struct sv_binding binding;
	uint8_t armed; /* enum sv_armed */
	bool overrun, ignore_overrun, extended, single_threaded;

	/* The consumer's. */
	struct sv_lock lock;
	uint32_t cursor;              /* the entry that an open batch is on */
	const struct sv_cqe *current; /* that entry, for the readers; never NULL */
	bool in_batch;

	uint64_t wc_flags;
	struct ibv_moderate_cq moderation;
	uint32_t withheld; /* completions since the CQ was armed, while moderation delays the event */
	struct sv_timer moderation_timer;

	/* The channel's. */
	TAILQ_ENTRY(sv_cq) channel_link;
	uint32_t events_waiting, events_fetched;

	struct sv_adapter *adapter;
	struct ibv_pd *parent_domain;
	struct sv_buffer buffer;
	struct sv_object object;
};

static inline struct sv_cq *sv_cq_of(void *cq)
{
	return cq;
}

/* What must share a lock with whatever feeds a CQ: the CQ, its channel and its thread domain. `cq` may be NULL. */
#define SV_CQ_BINDINGS(cq)                                                                                             \
	(cq) ? &(cq)->binding : NULL,                                                                                  \
		(cq) && (cq)->ibv.channel ? &((struct sv_comp_channel *)(cq)->ibv.channel)->binding : NULL,            \
		(cq) ? sv_pd_binding((cq)->parent_domain) : NULL

int sv_cq_check_attr(struct ibv_context *context, const struct ibv_cq_init_attr_ex *attr, uint32_t flags);
int sv_cq_create(struct ibv_context *context, const struct ibv_cq_init_attr_ex *attr, bool extended,
		 struct sv_cq **made);
void sv_cq_destroy(struct sv_cq *cq);
int sv_cq_moderate(struct sv_cq *cq, const struct ibv_modify_cq_attr *attr);

/* The caller of these two also holds the consumer's lock. */
int sv_cq_resize(struct sv_cq *cq, int depth);
/* Drops the completions of a QP's own queues. */
void sv_cq_purge(struct sv_cq *cq, uint32_t qp_num);

/* How many requests the queues that feed it hold. If `why` is not NULL, names the first few there. */
uint64_t sv_cq_count_feeders(const struct sv_cq *cq, struct sv_why *why);

sv_cold void sv_cq_overrun(struct sv_cq *cq);
void sv_cq_fill_extra(struct sv_cq *cq, uint32_t at, const struct ibv_wc_tm_info *tag);
sv_noinline void sv_cq_notify(struct sv_cq *cq, bool solicited);

static inline uint32_t sv_cq_fill(const struct sv_cq *cq)
{
	/* Pairs with the release in sv_cq_consume(): the consumer has finished with the entries that it gave back. */
	return atomic_load_explicit(&cq->produced, memory_order_relaxed) -
	       atomic_load_explicit(&cq->consumed, memory_order_acquire);
}

/* In a branch that it takes for cold, GCC would zero an entry with `rep stos`, which takes 15 ns to start. */
static sv_always_inline void sv_cqe_clear(struct sv_cqe *cqe)
{
	typedef uint64_t quarter __attribute__((vector_size(sizeof(struct sv_cqe) / 4), aligned(8), may_alias));
	quarter *part = (quarter *)cqe;

	part[0] = part[1] = part[2] = part[3] = (quarter){ 0 };
}

/* The zeroed entry to fill in and then pass on with sv_cq_produce(), or NULL if the CQ is full. */
static sv_always_inline struct sv_cqe *sv_cq_next(struct sv_cq *cq)
{
	uint32_t at = atomic_load_explicit(&cq->produced, memory_order_relaxed);
	struct sv_cqe *cqe;

	if (sv_unlikely(sv_cq_fill(cq) >= cq->depth || cq->overrun)) {
		sv_cq_overrun(cq);
		return NULL;
	}
	cqe = &cq->entries[at & cq->mask];
	sv_assume(cqe);
	sv_cqe_clear(cqe);
	return cqe;
}

/* `solicited` is also true for a failure. `tag` may be NULL. */
static sv_always_inline void sv_cq_produce(struct sv_cq *cq, bool solicited, const struct ibv_wc_tm_info *tag)
{
	uint32_t at = atomic_load_explicit(&cq->produced, memory_order_relaxed);

	if (sv_unlikely(cq->extras != NULL))
		sv_cq_fill_extra(cq, at, tag);
	/* Pairs with the acquire in sv_cq_waiting(): whoever sees the count sees the entry and the data. */
	atomic_store_explicit(&cq->produced, at + 1, memory_order_release);
	sv_gauge_set(&cq->record->fill.in, at + 1);
	if (sv_unlikely(cq->armed))
		sv_cq_notify(cq, solicited);
}

static inline uint32_t sv_cq_oldest(const struct sv_cq *cq)
{
	return atomic_load_explicit(&cq->consumed, memory_order_relaxed);
}

/* How many entries there are from `at` on. */
static inline uint32_t sv_cq_waiting(const struct sv_cq *cq, uint32_t at)
{
	return atomic_load_explicit(&cq->produced, memory_order_acquire) - at;
}

static inline bool sv_cq_has(const struct sv_cq *cq, uint32_t at)
{
	return sv_cq_waiting(cq, at) != 0;
}

/* The program has now seen this entry. */
static sv_always_inline const struct sv_cqe *sv_cq_visit(const struct sv_cq *cq, uint32_t at)
{
	const struct sv_cqe *cqe = &cq->entries[at & cq->mask];

	if (cqe->release)
		atomic_store_explicit(cqe->release, cqe->release_to, memory_order_relaxed);
	return cqe;
}

static sv_always_inline void sv_cq_consume(struct sv_cq *cq, uint32_t up_to)
{
	atomic_store_explicit(&cq->consumed, up_to, memory_order_release);
	sv_gauge_set(&cq->record->fill.out, up_to);
}
