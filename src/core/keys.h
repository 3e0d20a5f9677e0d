/* Regions, windows and device memory, and the resolving of keys into memory. */
#pragma once

#include "base/copy.h"
#include "base/key.h"
#include "core/pd.h"

#define SV_REMOTE_ACCESS (IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC)

/* The rights of a FLUSH, which older headers do not name. */
#define SV_ACCESS_FLUSH_GLOBAL (1 << 8)
#define SV_ACCESS_FLUSH_PERSISTENT (1 << 9)

struct sv_dm {
	struct ibv_dm ibv;
	struct sv_object object;
	char *memory;
	size_t length;
	void (*unmap)(struct sv_dm *dm); /* NULL if the memory is from the heap */
};

struct sv_mr {
	struct ibv_mr ibv;
	struct sv_object object; /* its handle is the index of the key record */
	struct sv_dm *dm;
	void (*unmap)(const struct sv_region *region);
	void *mapping; /* what `unmap` is for */
	const struct sv_auxiliary *dma_handle;
	bool imported;   /* it has no record: the handle and the keys are another region's */
	bool unimported; /* the program has let go of the structure, and left the region to its importers */
};

struct sv_mw {
	struct ibv_mw ibv;
	struct sv_object object; /* likewise */
	struct sv_mr *mr;        /* NULL while unbound */
};

/* What a region covers. */
struct sv_region {
	void *address;
	uint64_t length, iova;
	unsigned access;
	struct sv_dm *dm;
	void (*unmap)(const struct sv_region *region); /* set if the device mapped the memory, as for a dma-buf */
	bool null;
	bool relaxed; /* it was asked for with IBV_ACCESS_RELAXED_ORDERING */
};

/* A request to bind a window. It names objects by key, since they may be gone when its turn comes. */
struct sv_bind {
	uint64_t iova, length;
	uint32_t window_rkey, new_rkey, region_lkey;
	unsigned access;
};

static inline struct sv_mr *sv_mr_of(struct ibv_mr *mr)
{
	return (struct sv_mr *)mr;
}

/* Checks all but that the memory is mapped, and drops the optional access flags. */
int sv_region_check(struct sv_adapter *adapter, struct sv_region *region);
/* The region has passed sv_region_check(). */
int sv_mr_create(struct ibv_pd *pd, const struct sv_region *region, struct sv_mr **made);
/* The region as it stands. */
struct sv_region sv_mr_region(const struct sv_mr *mr);
/* Changes what a region covers; its keys stay. */
int sv_mr_change(struct sv_mr *mr, struct ibv_pd *pd, const struct sv_region *region);
int sv_mr_destroy(struct sv_mr *mr);

int sv_mw_create(struct ibv_pd *pd, enum ibv_mw_type type, struct sv_mw **made);
void sv_mw_destroy(struct sv_mw *mw);
int sv_mw_bind(struct sv_adapter *adapter, uint32_t pd, uint32_t qp_num, const struct sv_bind *bind);
/* Unbinds a type 2 window, through the QP that bound it. A refusal has the `reason` that suits the request. */
sv_noinline int sv_mw_invalidate(struct sv_adapter *adapter, uint32_t pd, uint32_t qp_num, uint32_t rkey,
				 enum sv_reason reason);

int sv_dm_create(struct ibv_context *context, const struct ibv_alloc_dm_attr *attr, struct sv_dm **made);
int sv_dm_destroy(struct sv_dm *dm);
int sv_dm_copy(struct sv_dm *dm, uint64_t offset, void *host, size_t length, bool to_device);

/* Gives an object a record and fresh keys; the caller fills in the rest and publishes it. Returns 0 on failure. */
uint32_t sv_key_take(struct sv_adapter *adapter, void *object, enum sv_key_kind kind, struct ibv_pd *pd);

/* Says in `why` which test the key failed. */
sv_cold int sv_key_refuse(struct sv_adapter *adapter, const struct sv_key_use *use, bool remote);
/* The same for any device's key, given its record and the record of which it is the other key. Either may be NULL. */
sv_cold int sv_key_explain(struct sv_why *why, const struct sv_key_use *use, bool remote,
			   const struct sv_key_record *record, const struct sv_key_record *twin, const char *device);

/* For a use that failed its check: refuses it, unless the adapter's `excuse_key` takes it. */
sv_cold int sv_key_resolve_without_region(struct sv_adapter *adapter, const struct sv_key_use *use, bool remote,
					  struct iovec *piece);

/* Resolves one range. The piece is good until the caller drops the lock. */
static sv_always_inline int sv_key_resolve(struct sv_adapter *adapter, const struct sv_key_use *use, bool remote,
					   struct iovec *piece)
{
	const struct sv_key_record *record = sv_key_find(adapter->records, use->key, remote);

	if (sv_unlikely(sv_key_check(record, use, remote) != SV_KEY_OK)) {
		struct sv_key_use copy = *use; /* keeps `use` in registers on the path that succeeds */

		return sv_key_resolve_without_region(adapter, &copy, remote, piece);
	}
	piece->iov_base =
		!remote && record->kind == SV_KEY_NULL_REGION ? SV_NOWHERE : (void *)sv_key_address(record, use->iova);
	piece->iov_len = use->length;
	return 0;
}

/* The record that has the key, at which it also aims the hint; or NULL. */
sv_noinline const struct sv_key_record *sv_key_hint(const struct sv_adapter *adapter, uint32_t key, bool remote,
						    const struct sv_key_record **hint);

/*
 * The memory behind a range, or NULL if sv_key_resolve() has more to say. `hint` is any record or NULL, and is left at
 * the key's. It saves the search and nothing else: the record is checked in full each time.
 */
static sv_always_inline void *sv_key_translate(const struct sv_adapter *adapter, const struct sv_key_use *use,
					       bool remote, const struct sv_key_record **hint)
{
	const struct sv_key_record *record = *hint;

	if (sv_unlikely(!sv_key_is_in(record, use->key, remote)) &&
	    !(record = sv_key_hint(adapter, use->key, remote, hint)))
		return NULL;
	if (sv_unlikely(sv_key_check_use(record, use, remote) != SV_KEY_OK || record->kind == SV_KEY_NULL_REGION))
		return NULL;
	return (void *)sv_key_address(record, use->iova);
}

/* The same for an SGE's first `length` bytes. */
static sv_always_inline void *sv_sge_translate(const struct sv_adapter *adapter, uint32_t pd, const struct ibv_sge *sge,
					       uint32_t length, unsigned access, const struct sv_key_record **hint)
{
	if (sv_unlikely(length > sge->length))
		return NULL;
	return sv_key_translate(adapter, &(struct sv_key_use){ sge->lkey, pd, 0, access, sge->addr, length }, false,
				hint);
}

/* The memory behind part of an SGE list. */
struct sv_pieces {
	unsigned count;
	struct iovec piece[SV_MAX_SGE];
};

sv_noinline int sv_sges_resolve_across(struct sv_adapter *adapter, uint32_t pd, const struct ibv_sge *sge,
				       uint32_t offset, uint32_t length, unsigned access, struct sv_pieces *out);

/* The list holds at least offset + length bytes. Only the bytes asked for are checked, as hardware does. */
static sv_always_inline int sv_sges_resolve(struct sv_adapter *adapter, uint32_t pd, const struct ibv_sge *sge,
					    uint32_t offset, uint32_t length, unsigned access, struct sv_pieces *out)
{
	if (sv_likely(length && (uint64_t)offset + length <= sge->length)) {
		out->count = 1;
		return sv_key_resolve(adapter,
				      &(struct sv_key_use){ sge->lkey, pd, 0, access, sge->addr + offset, length },
				      false, out->piece);
	}
	return sv_sges_resolve_across(adapter, pd, sge, offset, length, access, out);
}

/* For a copy that faulted: says so in `why`, with the first key that the list names. */
sv_cold int sv_sges_refuse_fault(struct sv_adapter *adapter, const struct ibv_sge *sge, unsigned count);
