/*
 * What a process publishes about its keys and queues. They hold no pointers, since peers map them read-only: to check
 * a direct copy, and for `softverbs ls`. Only the owner writes.
 *
 * A version is even while the owner changes a record or leaves it unused, and a new odd number afterwards. A reader
 * that finds the same odd version before and after has seen one consistent record.
 */
#pragma once

#include "base/path.h"

#include <stdatomic.h>

enum sv_key_kind {
	SV_KEY_REGION = 1,
	SV_KEY_NULL_REGION, /* reads as zeros and discards writes */
	SV_KEY_WINDOW_1,
	SV_KEY_WINDOW_2,
};

/* A freed key keeps its fields, so that a stale use can be explained. */
struct sv_key_record {
	_Atomic uint32_t version;
	uint32_t lkey, rkey;
	uint32_t pd;
	uint64_t iova, length;
	uint64_t address; /* where iova lies in the owner's memory */
	uint32_t qp;      /* the QP that a type 2 window is bound through */
	uint16_t access;
	uint8_t kind; /* enum sv_key_kind; 0 if never used */
	uint8_t device;
};

/* Counts that only grow, and wrap. Their difference is a queue's fill. */
struct sv_gauge {
	_Atomic uint32_t in, out;
};

static inline void sv_gauge_set(_Atomic uint32_t *count, uint32_t value)
{
	atomic_store_explicit(count, value, memory_order_relaxed);
}

struct sv_qp_record {
	_Atomic uint32_t version;
	uint32_t qp_num, dest_qp;
	uint32_t pd, access;
	uint32_t life; /* counts the resets of all QPs that have had this number */
	uint8_t type, state, device, mtu;
	uint8_t open;  /* a peer may copy directly */
	uint8_t route; /* enum sv_route_kind */
	uint16_t dlid;
	uint8_t dgid[16];
	uint32_t send_cq, recv_cq; /* indexes of CQ records */
	uint32_t srq;              /* its number, or 0 */
	uint32_t max_msg_sz;
	/* A line of its own, since it changes with every request and peers seldom read it. */
	_Alignas(SV_CACHE_LINE) struct sv_gauge sends;
	struct sv_gauge receives;
	uint32_t send_depth, receive_depth;
	_Atomic uint32_t
		psn; /* the expected one, less those that direct copies have used; perhaps with SV_IN_MESSAGE */
};

/* A message is in progress, so no other may begin. */
#define SV_IN_MESSAGE (1U << 24)

/*
 * How many PSNs a requester's direct copies have used at one QP, which saw no packets for them. The requester keeps the
 * count where the QP's owner can read it. It is for one life of that QP.
 */
struct sv_copied {
	_Atomic uint64_t life_and_psns;
};

static inline uint32_t sv_copied_psns(const struct sv_copied *copied, uint32_t life)
{
	uint64_t word = atomic_load_explicit(&copied->life_and_psns, memory_order_relaxed);

	return word >> 32 == life ? (uint32_t)word : 0;
}

static inline void sv_copied_add(struct sv_copied *copied, uint32_t life, uint32_t psns)
{
	atomic_store_explicit(&copied->life_and_psns, (uint64_t)life << 32 | (sv_copied_psns(copied, life) + psns),
			      memory_order_relaxed);
}

/* A CQ or an SRQ. Its gauge changes with each completion, so it shares no cache line. */
struct sv_queue_record {
	_Alignas(SV_CACHE_LINE) uint32_t depth; /* 0 while unused */
	uint32_t number;
	uint8_t device;
	uint8_t type; /* enum ibv_srq_type */
	struct sv_gauge fill;
};

#define SV_MAX_KEYS ((1U << 20) + (1U << 17))

struct sv_records {
	uint64_t key_secret;
	/* How far each array has ever been used. */
	_Atomic uint32_t keys_used, cqs_used, srqs_used, qps_used[SV_SHARDS];
	struct sv_qp_record qps[SV_NUMBERS_PER_SLOT];
	struct sv_queue_record cqs[SV_NUMBERS_PER_SLOT];
	struct sv_queue_record srqs[SV_NUMBERS_PER_SLOT];
	struct sv_key_record keys[SV_MAX_KEYS];
};

/* The caller then waits out direct copies, with a full fence first, before it relies on the change. */
static inline void sv_record_withdraw(_Atomic uint32_t *version)
{
	uint32_t old = atomic_load_explicit(version, memory_order_relaxed);

	atomic_store_explicit(version, old + (old & 1), memory_order_relaxed);
	atomic_thread_fence(memory_order_release);
}

static inline void sv_record_publish(_Atomic uint32_t *version)
{
	/* Pairs with the acquire of whoever reads the version first. */
	atomic_store_explicit(version, atomic_load_explicit(version, memory_order_relaxed) | 1, memory_order_release);
}
