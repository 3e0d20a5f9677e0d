/*
 * The form of a key, and the one check of a range against it. The owner and a peer's direct copy both use these.
 *
 * The low 8 bits of a key are a tag. The upper 24 are a secret permutation of the record's index and a lap count: a
 * multiplication for an lkey, which never leaves the host, and a Feistel network for an rkey.
 */
#pragma once

#include "base/records.h"

#define SV_KEY_INDEX_BITS 21
#define SV_KEY_INDEX_MASK ((1U << SV_KEY_INDEX_BITS) - 1)
#define SV_LKEY_FACTOR 0x3779b1U
#define SV_LKEY_INVERSE 0x8b2f51U /* modulo 2^24 */

static inline uint32_t sv_lkey_body(uint64_t secret, uint32_t plain)
{
	return ((plain * SV_LKEY_FACTOR) ^ (uint32_t)(secret >> 40)) << 8;
}

static inline uint32_t sv_lkey_index(uint64_t secret, uint32_t lkey)
{
	return (((lkey >> 8) ^ (uint32_t)(secret >> 40)) * SV_LKEY_INVERSE) & SV_KEY_INDEX_MASK;
}

static inline uint32_t sv_rkey_round(uint64_t secret, unsigned round, uint32_t half)
{
	return (uint32_t)(((half + (secret >> (8 * round))) * (secret | 1)) >> 52);
}

static inline uint32_t sv_rkey_body(uint64_t secret, uint32_t plain)
{
	uint32_t high = (plain >> 12) & 0xfff, low = plain & 0xfff;

	high ^= sv_rkey_round(secret, 0, low);
	low ^= sv_rkey_round(secret, 1, high);
	high ^= sv_rkey_round(secret, 2, low);
	low ^= sv_rkey_round(secret, 3, high);
	return (high << 12 | low) << 8;
}

static inline uint32_t sv_rkey_index(uint64_t secret, uint32_t rkey)
{
	uint32_t high = rkey >> 20, low = (rkey >> 8) & 0xfff;

	low ^= sv_rkey_round(secret, 3, high);
	high ^= sv_rkey_round(secret, 2, low);
	low ^= sv_rkey_round(secret, 1, high);
	high ^= sv_rkey_round(secret, 0, low);
	return (high << 12 | low) & SV_KEY_INDEX_MASK;
}

/* One use of a key. */
struct sv_key_use {
	uint32_t key;
	uint32_t pd;
	uint32_t qp;     /* through which a remote request came; 0 for a local use */
	unsigned access; /* the rights needed */
	uint64_t iova, length;
};

enum sv_key_verdict {
	SV_KEY_OK,
	SV_KEY_UNKNOWN,
	SV_KEY_STALE,
	SV_KEY_OTHER_PD,
	SV_KEY_OTHER_QP,
	SV_KEY_RIGHTS,
	SV_KEY_BOUNDS,
};

/* The record that the key would be in, or NULL. */
static sv_always_inline const struct sv_key_record *sv_key_find(const struct sv_records *records, uint32_t key,
								bool remote)
{
	uint32_t index = remote ? sv_rkey_index(records->key_secret, key) : sv_lkey_index(records->key_secret, key);

	return index < SV_MAX_KEYS && index < atomic_load_explicit(&records->keys_used, memory_order_relaxed)
		       ? &records->keys[index]
		       : NULL;
}

static sv_always_inline bool sv_key_is_in(const struct sv_key_record *record, uint32_t key, bool remote)
{
	return record && (remote ? record->rkey : record->lkey) == key && key;
}

/* The key is in the record. */
static sv_always_inline enum sv_key_verdict sv_key_check_use(const struct sv_key_record *record,
							     const struct sv_key_use *use, bool remote)
{
	if (sv_unlikely(!(atomic_load_explicit(&record->version, memory_order_relaxed) & 1)))
		return SV_KEY_STALE;
	if (sv_unlikely(record->pd != use->pd))
		return SV_KEY_OTHER_PD;
	if (remote && sv_unlikely(record->qp && record->qp != use->qp))
		return SV_KEY_OTHER_QP;
	if (sv_unlikely(use->access & ~record->access))
		return SV_KEY_RIGHTS;
	/* Subtract rather than add: iova + length can wrap. */
	if (sv_unlikely(use->iova < record->iova || use->length > record->length ||
			use->iova - record->iova > record->length - use->length))
		return SV_KEY_BOUNDS;
	return SV_KEY_OK;
}

static sv_always_inline enum sv_key_verdict sv_key_check(const struct sv_key_record *record,
							 const struct sv_key_use *use, bool remote)
{
	return sv_likely(sv_key_is_in(record, use->key, remote)) ? sv_key_check_use(record, use, remote)
								 : SV_KEY_UNKNOWN;
}

static inline uint64_t sv_key_address(const struct sv_key_record *record, uint64_t iova)
{
	return record->address + (iova - record->iova);
}
