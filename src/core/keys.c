/* The giving out of keys, and the explanation of one that fails. */
#include "core/keys.h"

#include "base/names.h"

#include <inttypes.h>
#include <stdio.h>

/* With the lap count and the random tag, a stale key is unlikely ever to be valid again. */
enum {
	KEY_QUARANTINE = 1024
};

uint32_t sv_key_take(struct sv_adapter *adapter, void *object, enum sv_key_kind kind, struct ibv_pd *pd)
{
	struct sv_records *records = adapter->records;
	uint32_t index = sv_table_add(&adapter->keys, object, SV_MAX_KEYS, KEY_QUARANTINE), plain;
	struct sv_key_record *record = &records->keys[index];

	if (!index) {
		sv_refuse(sv_why(adapter), SV_EXHAUSTED, "no key is free: the process has %u on all devices",
			  adapter->keys.used);
		return 0;
	}
	atomic_store_explicit(&records->keys_used, adapter->keys.used, memory_order_relaxed);
	plain = index | (atomic_load_explicit(&record->version, memory_order_relaxed) / 2) << SV_KEY_INDEX_BITS;
	do {
		uint64_t tags = sv_random_next(&adapter->random);

		record->lkey = sv_lkey_body(records->key_secret, plain) | (tags & 0xff);
		record->rkey = sv_rkey_body(records->key_secret, plain) | (tags >> 8 & 0xff);
	} while (!record->lkey || !record->rkey || record->lkey == record->rkey);
	record->pd = pd->handle;
	record->kind = kind;
	record->device = sv_context_of(pd->context)->device->index;
	record->iova = record->length = record->address = 0;
	record->access = 0;
	record->qp = 0;
	return index;
}

int sv_sges_resolve_across(struct sv_adapter *adapter, uint32_t pd, const struct ibv_sge *sge, uint32_t offset,
			   uint32_t length, unsigned access, struct sv_pieces *out)
{
	out->count = 0;
	for (; length; sge++) {
		struct sv_key_use use = { .key = sge->lkey, .pd = pd, .access = access, .iova = sge->addr + offset };
		int error;

		if (offset >= sge->length) {
			offset -= sge->length;
			continue;
		}
		use.length = sv_min(length, sge->length - offset);
		error = sv_key_resolve(adapter, &use, false, &out->piece[out->count++]);
		if (sv_unlikely(error))
			return error;
		length -= (uint32_t)use.length;
		offset = 0;
	}
	return 0;
}

static void add_bounds(struct sv_why *why, const struct sv_key_record *record, const struct sv_key_use *use)
{
	uint64_t end = record->iova + record->length;

	if (use->iova < record->iova)
		sv_why_add(why, "; the request starts %" PRIu64 " bytes before it", record->iova - use->iova);
	else if (use->iova >= end)
		sv_why_add(why, "; the request starts %" PRIu64 " bytes past its end", use->iova - end);
	else
		sv_why_add(why, "; the request ends %" PRIu64 " bytes past it", use->length - (end - use->iova));
}

static void add_unknown(struct sv_why *why, const struct sv_key_use *use, bool remote,
			const struct sv_key_record *record, const struct sv_key_record *twin)
{
	if (use->key && twin && (remote ? twin->lkey : twin->rkey) == use->key)
		sv_why_add(why, " is an %s used as an %s: the region of %" PRIu64 " bytes at %#" PRIx64 " has %s %#x",
			   remote ? "lkey" : "rkey", remote ? "rkey" : "lkey", twin->length, twin->iova,
			   remote ? "rkey" : "lkey", remote ? twin->rkey : twin->lkey);
	else if (remote && record && record->kind >= SV_KEY_WINDOW_1 && record->rkey >> 8 == use->key >> 8)
		sv_why_add(why, " is stale: that window's rkey is now %#x", record->rkey);
	else
		sv_why_add(why, " names no region: it is stale, of another process, or was never given out");
}

int sv_key_explain(struct sv_why *why, const struct sv_key_use *use, bool remote, const struct sv_key_record *record,
		   const struct sv_key_record *twin, const char *device)
{
	enum sv_key_verdict verdict = sv_key_check(record, use, remote);
	char needed[SV_FLAG_NAMES_SIZE], given[SV_FLAG_NAMES_SIZE];
	int error = sv_refuse(why, remote ? SV_REMOTE_KEY : SV_LOCAL_KEY, "%" PRIu64 " bytes at %#" PRIx64 ": %s 0x%x",
			      use->length, use->iova, remote ? "rkey" : "lkey", use->key);

	if (verdict == SV_KEY_UNKNOWN) {
		add_unknown(why, use, remote, record, twin);
		return error;
	}
	sv_why_add(why, " %s %" PRIu64 " bytes at %#" PRIx64 " in PD %u of %s",
		   verdict == SV_KEY_STALE ? "covered" : "covers", record->length, record->iova, record->pd, device);
	if (verdict == SV_KEY_STALE)
		sv_why_add(why, "; it is stale: %s",
			   record->kind >= SV_KEY_WINDOW_1 ? "the window is not bound" : "the region was deregistered");
	else if (verdict == SV_KEY_OTHER_PD)
		sv_why_add(why, "; the queue is in another PD or device, PD %u", use->pd);
	else if (verdict == SV_KEY_OTHER_QP)
		sv_why_add(why, "; the window is bound to QP %u, not to QP %u", record->qp, use->qp);
	else if (verdict == SV_KEY_RIGHTS)
		sv_why_add(why, "; it lacks %s, having %s",
			   sv_access_names(use->access & ~record->access, needed, sizeof(needed)),
			   sv_access_names(record->access, given, sizeof(given)));
	else
		add_bounds(why, record, use);
	return error;
}

int sv_key_refuse(struct sv_adapter *adapter, const struct sv_key_use *use, bool remote)
{
	const struct sv_key_record *record = sv_key_find(adapter->records, use->key, remote);
	char device[16];

	snprintf(device, sizeof(device), "softverbs%u", record ? record->device : 0);
	return sv_key_explain(sv_why(adapter), use, remote, record, sv_key_find(adapter->records, use->key, !remote),
			      device);
}

int sv_sges_refuse_fault(struct sv_adapter *adapter, const struct ibv_sge *sge, unsigned count)
{
	int error = sv_refuse(sv_why(adapter), SV_LOCAL_FAULT,
			      "registered memory was unmapped or protected, or the file under it truncated");

	if (count)
		sv_why_add(sv_why(adapter), ": %u bytes at %#" PRIx64 " with lkey %#x%s", sge->length,
			   (uint64_t)sge->addr, sge->lkey, count > 1 ? ", or a later SGE" : "");
	return error;
}

const struct sv_key_record *sv_key_hint(const struct sv_adapter *adapter, uint32_t key, bool remote,
					const struct sv_key_record **hint)
{
	const struct sv_key_record *record = sv_key_find(adapter->records, key, remote);

	if (!sv_key_is_in(record, key, remote))
		return NULL;
	*hint = record;
	return record;
}

int sv_key_resolve_without_region(struct sv_adapter *adapter, const struct sv_key_use *use, bool remote,
				  struct iovec *piece)
{
	struct sv_foreign_keys *keys;
	int error;

	*piece = (struct iovec){ 0 };
	LIST_FOREACH (keys, &adapter->foreign_keys, link)
		if (keys->pd == use->pd && (error = keys->resolve(keys, use, remote, piece)) != ENOENT)
			return error;
	if (remote && adapter->excuse_key && adapter->excuse_key(use, piece))
		return 0;
	return sv_key_refuse(adapter, use, remote);
}
