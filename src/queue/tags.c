/*
 * The tag list. Entries hash by their mask and masked tag, oldest first in each bucket, so a match costs one probe for
 * each distinct mask on the list, however long it is. Among the probes' finds the lowest `order` wins.
 *
 * Held entries are always the youngest, since all go live at once: an entry is live if its order is below `live_below`.
 */
#include "queue/tags.h"

#include "base/alloc.h"

#include <inttypes.h>
#include <stdlib.h>

enum {
	SYNC_REQUEST_LAG = 0x3fff
};

struct mask_class {
	uint64_t mask;
	uint32_t entries;
};

/* Entries count from 1, so that 0 is none. A handle is the entry's index under a generation. */
struct sv_tags {
	struct sv_tag *entries;
	uint32_t *buckets;
	struct mask_class *classes;
	uint32_t bucket_shift; /* 64, less the bits of a bucket's index */
	uint32_t class_count;
	uint32_t capacity, index_mask, ever_used;
	uint32_t first_free, first_worn, last_worn;
	uint32_t arrived, reported;
	uint64_t next_order, live_below;
};

int sv_tags_create(struct sv_adapter *adapter, uint32_t capacity, struct sv_tags **made)
{
	uint32_t buckets = (uint32_t)sv_max(2 * (uint64_t)sv_power_of_two_at_least(capacity), 16);
	struct sv_tags *tags = sv_calloc_lines(sizeof(*tags));

	if (tags) {
		tags->capacity = capacity;
		tags->index_mask = sv_power_of_two_at_least(capacity + 1) - 1;
		tags->bucket_shift = 64 - (uint32_t)__builtin_ctz(buckets);
		tags->entries = sv_calloc_lines((capacity + (size_t)1) * sizeof(*tags->entries));
		tags->buckets = sv_calloc_lines(buckets * sizeof(*tags->buckets));
		tags->classes = calloc(capacity, sizeof(*tags->classes));
	}
	if (!tags || !tags->entries || !tags->buckets || !tags->classes) {
		sv_tags_destroy(tags);
		return sv_refuse(sv_why(adapter), SV_NO_MEMORY, "cannot allocate a list of %u tags", capacity);
	}
	*made = tags;
	return 0;
}

void sv_tags_destroy(struct sv_tags *tags)
{
	if (!tags)
		return;
	free(tags->entries);
	free(tags->buckets);
	free(tags->classes);
	free(tags);
}

/* Tags that count up, as MPI's do, fall in neighbouring buckets and so in few cache lines. */
static uint32_t *bucket_of(const struct sv_tags *tags, uint64_t tag, uint64_t mask)
{
	uint64_t masked = tag & mask;
	uint64_t spread = (((masked >> 4) ^ mask) * UINT64_C(0x9e3779b97f4a7c15)) >> tags->bucket_shift;

	return &tags->buckets[spread ^ (masked & 15)];
}

static struct mask_class *class_of(struct sv_tags *tags, uint64_t mask)
{
	for (uint32_t i = 0; i < tags->class_count; i++)
		if (tags->classes[i].mask == mask)
			return &tags->classes[i];
	tags->classes[tags->class_count] = (struct mask_class){ .mask = mask };
	return &tags->classes[tags->class_count++];
}

static void enlist(struct sv_tags *tags, struct sv_tag *entry)
{
	uint32_t *bucket = bucket_of(tags, entry->tag, entry->mask), index = entry->handle & tags->index_mask;

	if (*bucket) {
		entry->next = *bucket;
		entry->previous = tags->entries[*bucket].previous;
		tags->entries[entry->previous].next = tags->entries[*bucket].previous = index;
	} else {
		*bucket = entry->next = entry->previous = index;
	}
	class_of(tags, entry->mask)->entries++;
	entry->order = tags->next_order++;
	entry->listed = true;
}

static sv_always_inline void unlist(struct sv_tags *tags, struct sv_tag *entry, uint32_t *bucket,
				    struct mask_class *class)
{
	uint32_t index = entry->handle & tags->index_mask;

	tags->entries[entry->previous].next = entry->next;
	tags->entries[entry->next].previous = entry->previous;
	if (*bucket == index)
		*bucket = entry->next == index ? 0 : entry->next;
	if (!--class->entries)
		*class = tags->classes[--tags->class_count];
	entry->listed = false;
}

/* The entry freed last is reused first, while it is in the cache, until its generation wraps. */
static struct sv_tag *allocate(struct sv_tags *tags)
{
	uint32_t *list = tags->first_free || tags->ever_used < tags->capacity ? &tags->first_free : &tags->first_worn;
	struct sv_tag *entry = &tags->entries[*list];

	if (*list) {
		*list = entry->next;
		return entry;
	}
	if (tags->ever_used == tags->capacity)
		return NULL;
	entry = &tags->entries[++tags->ever_used];
	entry->handle = tags->ever_used;
	return entry;
}

void sv_tags_release(struct sv_tags *tags, struct sv_tag *entry)
{
	uint32_t index = entry->handle & tags->index_mask;

	entry->handle += tags->index_mask + 1;
	if (sv_likely(entry->handle != index)) {
		entry->next = tags->first_free;
		tags->first_free = index;
		return;
	}
	entry->next = 0;
	*(tags->first_worn ? &tags->entries[tags->last_worn].next : &tags->first_worn) = index;
	tags->last_worn = index;
}

static struct sv_tag *oldest_in_bucket(struct sv_tags *tags, uint32_t first, uint64_t tag, uint64_t mask)
{
	for (uint32_t index = first; index;) {
		struct sv_tag *entry = &tags->entries[index];

		if (entry->mask == mask && !((entry->tag ^ tag) & mask))
			return entry;
		index = entry->next == first ? 0 : entry->next;
	}
	return NULL;
}

static sv_always_inline struct sv_tag *match_among(struct sv_tags *tags, uint64_t tag, uint32_t class_count, bool take)
{
	uint64_t below = tags->live_below;
	struct mask_class *best_class = NULL;
	uint32_t *best_bucket = NULL;
	struct sv_tag *best = NULL;

	for (struct mask_class *class = tags->classes; class_count--; class ++) {
		uint32_t *bucket = bucket_of(tags, tag, class->mask);
		struct sv_tag *entry = oldest_in_bucket(tags, *bucket, tag, class->mask);

		if (entry && entry->order < below) {
			best = entry;
			best_bucket = bucket;
			best_class = class;
			below = entry->order;
		}
	}
	if (best && take)
		unlist(tags, best, best_bucket, best_class);
	return best;
}

static sv_noinline struct sv_tag *match_among_all(struct sv_tags *tags, uint64_t tag)
{
	return match_among(tags, tag, tags->class_count, true);
}

const struct sv_tag *sv_tags_peek(struct sv_tags *tags, uint64_t tag)
{
	return match_among(tags, tag, tags->class_count, false);
}

uint32_t sv_tags_index(const struct sv_tags *tags, uint32_t handle)
{
	return handle & tags->index_mask;
}

bool sv_tags_is_listed(const struct sv_tags *tags, uint32_t handle)
{
	uint32_t index = sv_tags_index(tags, handle);

	return index <= tags->ever_used && tags->entries[index].listed && tags->entries[index].handle == handle;
}

/* Most lists have one mask. */
struct sv_tag *sv_tags_match(struct sv_tags *tags, uint64_t tag)
{
	return sv_likely(tags->class_count == 1) ? match_among(tags, tag, 1, true) : match_among_all(tags, tag);
}

/* Lets the held entries go live if software has caught up. */
static bool in_phase(struct sv_tags *tags)
{
	if (tags->arrived != tags->reported)
		return false;
	tags->live_below = tags->next_order;
	return true;
}

void sv_tags_count_unexpected(struct sv_tags *tags, int change)
{
	tags->arrived += (uint32_t)change;
	in_phase(tags);
}

bool sv_tags_far_behind(const struct sv_tags *tags)
{
	return tags->arrived - tags->reported > SYNC_REQUEST_LAG;
}

static int add(struct sv_srq *srq, struct ibv_ops_wr *wr)
{
	uint32_t count = (uint32_t)wr->tm.add.num_sge;
	struct sv_tag *entry;

	if (sv_unlikely(count > srq->adapter->limits.max_tag_sge))
		return sv_refuse(sv_why(srq->adapter), SV_OVER_LIMIT,
				 "wr_id %" PRIu64 " has num_sge %d; tm_caps.max_sge is %u", wr->wr_id,
				 wr->tm.add.num_sge, srq->adapter->limits.max_tag_sge);
	entry = allocate(srq->tags);
	if (sv_unlikely(!entry))
		return sv_refuse(sv_why(srq->adapter), SV_EXHAUSTED,
				 "wr_id %" PRIu64 " does not fit: the list is full; tm_cap.max_num_tags is %u",
				 wr->wr_id, srq->tags->capacity);
	entry->sge_count = (uint8_t)count;
	entry->length = sv_sges_copy(entry->sge, wr->tm.add.sg_list, count);
	entry->wr_id = wr->tm.add.recv_wr_id;
	entry->tag = wr->tm.add.tag;
	entry->mask = wr->tm.add.mask;
	enlist(srq->tags, entry);
	wr->tm.handle = entry->handle;
	return 0;
}

/* Losing the race with a message is part of the protocol, so it is not explained. */
static enum ibv_wc_status cancel(struct sv_tags *tags, uint32_t handle)
{
	if (!sv_tags_is_listed(tags, handle))
		return IBV_WC_TM_ERR;

	struct sv_tag *entry = &tags->entries[sv_tags_index(tags, handle)];

	unlist(tags, entry, bucket_of(tags, entry->tag, entry->mask), class_of(tags, entry->mask));
	sv_tags_release(tags, entry);
	return IBV_WC_SUCCESS;
}

static int run(struct sv_srq *srq, struct ibv_ops_wr *wr)
{
	enum ibv_wc_status status = IBV_WC_SUCCESS;
	struct sv_tags *tags = srq->tags;
	struct sv_cqe *cqe;
	bool synchronised;
	int error;

	if (sv_unlikely(!tags))
		return sv_refuse(sv_why(srq->adapter), SV_BAD_ARGUMENT, "the SRQ is not of type IBV_SRQT_TM");
	if (sv_unlikely((unsigned)wr->opcode > IBV_WR_TAG_SYNC))
		return sv_refuse(sv_why(srq->adapter), SV_BAD_ARGUMENT, "wr_id %" PRIu64 " has the unknown opcode %d",
				 wr->wr_id, wr->opcode);
	if (wr->opcode == IBV_WR_TAG_ADD && (error = add(srq, wr)))
		return error;
	if (wr->opcode == IBV_WR_TAG_DEL)
		status = cancel(tags, wr->tm.handle);
	if (wr->flags & IBV_OPS_TM_SYNC)
		tags->reported = wr->tm.unexpected_cnt;
	synchronised = in_phase(tags);
	if (!(wr->flags & IBV_OPS_SIGNALED) || !(cqe = sv_cq_next(srq->cq)))
		return 0;
	cqe->wc.wr_id = wr->wr_id;
	cqe->wc.status = status;
	cqe->wc.opcode = (enum ibv_wc_opcode)(IBV_WC_TM_ADD + (wr->opcode - IBV_WR_TAG_ADD));
	cqe->wc.wc_flags = synchronised ? 0 : IBV_WC_TM_SYNC_REQ;
	cqe->shared = true;
	sv_cq_produce(srq->cq, status != IBV_WC_SUCCESS, NULL);
	return 0;
}

int sv_tags_post(struct sv_srq *srq, struct ibv_ops_wr *wr, struct ibv_ops_wr **bad)
{
	for (; wr; wr = wr->next) {
		int error = run(srq, wr);

		if (sv_unlikely(error)) {
			*bad = wr;
			return error;
		}
	}
	return 0;
}
