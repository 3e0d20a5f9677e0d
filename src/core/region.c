/* Memory regions, and the device memory that some of them cover. */
#include "core/keys.h"

#include "base/names.h"

#include <inttypes.h>
#include <stdlib.h>

#define KNOWN_ACCESS                                                                                                   \
	(IBV_ACCESS_LOCAL_WRITE | SV_REMOTE_ACCESS | IBV_ACCESS_MW_BIND | IBV_ACCESS_ZERO_BASED |                      \
	 IBV_ACCESS_ON_DEMAND | IBV_ACCESS_HUGETLB | SV_ACCESS_FLUSH_GLOBAL | SV_ACCESS_FLUSH_PERSISTENT)

enum {
	DM_UNIT = 4,
	MAX_DM_LOG_ALIGN = 12
};

int sv_region_check(struct sv_adapter *adapter, struct sv_region *region)
{
	region->relaxed = region->access & IBV_ACCESS_RELAXED_ORDERING;

	unsigned access = region->access &= ~(unsigned)IBV_ACCESS_OPTIONAL_RANGE;
	bool implicit = (access & IBV_ACCESS_ON_DEMAND) && !region->address && region->length == SIZE_MAX;
	char names[SV_FLAG_NAMES_SIZE];
	int error = sv_check_mask(adapter, SV_BAD_ARGUMENT, "access", access, KNOWN_ACCESS);

	if (error)
		return error;
	if ((access & (IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC)) && !(access & IBV_ACCESS_LOCAL_WRITE))
		return sv_refuse(sv_why(adapter), SV_BAD_ARGUMENT,
				 "access is %s, which needs IBV_ACCESS_LOCAL_WRITE too, for %" PRIu64 " bytes at %p",
				 sv_access_names(access, names, sizeof(names)), region->length, region->address);
	if ((access & IBV_ACCESS_ON_DEMAND) && !adapter->limits.on_demand_paging)
		return sv_refuse(sv_why(adapter), SV_UNSUPPORTED, "the device has no on-demand paging");
	if ((access & SV_ACCESS_FLUSH_GLOBAL) && !adapter->limits.atomic_write)
		return sv_refuse(sv_why(adapter), SV_UNSUPPORTED, "the device has no FLUSH");
	if (access & SV_ACCESS_FLUSH_PERSISTENT)
		return sv_refuse(sv_why(adapter), SV_UNSUPPORTED, "the device has no persistent memory");
	if (access & IBV_ACCESS_ZERO_BASED)
		region->iova = 0;
	if (region->length > UINTPTR_MAX - (uintptr_t)region->address || region->length > UINT64_MAX - region->iova)
		return sv_refuse(sv_why(adapter), SV_BAD_ARGUMENT,
				 "%" PRIu64 " bytes at %p, iova %#" PRIx64 ", wrap round the address space",
				 region->length, region->address, region->iova);
	return implicit ? 0
			: sv_check_limit(adapter, "length", region->length, "max_mr_size", adapter->limits.max_mr_size);
}

static struct sv_key_record *record_of(const struct sv_mr *mr)
{
	return &sv_adapter_of(mr->ibv.context)->records->keys[mr->object.handle];
}

static void cover(struct sv_mr *mr, struct ibv_pd *pd, const struct sv_region *region)
{
	struct sv_key_record *record = record_of(mr);

	mr->ibv.pd = pd;
	mr->ibv.addr = region->dm ? NULL : region->address;
	mr->ibv.length = region->length;
	mr->dm = region->dm;
	mr->unmap = region->unmap;
	mr->mapping = region->address;
	if (mr->dm)
		mr->dm->object.users++;
	sv_pd_of(pd)->object.users++;
	record->pd = pd->handle;
	record->iova = region->iova;
	record->length = region->length;
	record->address = (uintptr_t)region->address;
	record->access = (uint16_t)region->access;
	sv_adapter_of(pd->context)->ops->cover(mr, region);
	sv_record_publish(&record->version);
}

static bool has_record(const struct sv_adapter *adapter, const struct sv_mr *mr)
{
	return !mr->imported && !sv_object_is_inherited(adapter, &mr->object);
}

static void uncover(struct sv_mr *mr)
{
	struct sv_adapter *adapter = sv_adapter_of(mr->ibv.context);

	if (has_record(adapter, mr)) {
		sv_record_withdraw(&record_of(mr)->version);
		adapter->ops->revoke(adapter, mr->object.handle, NULL, true);
		adapter->ops->cover(mr, NULL);
	}
	if (mr->dm)
		mr->dm->object.users--;
	sv_pd_of(mr->ibv.pd)->object.users--;
}

int sv_mr_create(struct ibv_pd *pd, const struct sv_region *region, struct sv_mr **made)
{
	int error;
	struct sv_mr *mr = SV_OBJECT_CREATE(pd->context, SV_KIND_MR, struct sv_mr, &error);

	if (!mr)
		return error;
	mr->ibv.context = pd->context;
	mr->ibv.handle = mr->object.handle =
		sv_key_take(sv_adapter_of(pd->context), mr, region->null ? SV_KEY_NULL_REGION : SV_KEY_REGION, pd);
	if (!mr->object.handle) {
		sv_object_destroy(pd->context, SV_KIND_MR, &mr->object, mr);
		return ENOMEM;
	}
	if (region->null)
		record_of(mr)->rkey = 0;
	mr->ibv.lkey = record_of(mr)->lkey;
	mr->ibv.rkey = record_of(mr)->rkey;
	cover(mr, pd, region);
	*made = mr;
	return 0;
}

struct sv_region sv_mr_region(const struct sv_mr *mr)
{
	const struct sv_key_record *record = record_of(mr);

	return (struct sv_region){
		.address = (void *)record->address,
		.length = record->length,
		.iova = record->iova,
		.access = record->access,
		.dm = mr->dm,
		.unmap = mr->unmap,
		.null = record->kind == SV_KEY_NULL_REGION,
	};
}

static int check_unbound(struct sv_mr *mr)
{
	int error = sv_object_check_unused(mr->ibv.context, &mr->object, mr, "MR", mr->object.handle);

	if (error)
		sv_why_add(sv_why(sv_adapter_of(mr->ibv.context)),
			   "; it has lkey %#x and rkey %#x, for %zu bytes at %p", mr->ibv.lkey, mr->ibv.rkey,
			   mr->ibv.length, mr->ibv.addr);
	return error;
}

int sv_mr_change(struct sv_mr *mr, struct ibv_pd *pd, const struct sv_region *region)
{
	int error = check_unbound(mr);

	if (error)
		return error;
	uncover(mr);
	cover(mr, pd, region);
	return 0;
}

int sv_mr_destroy(struct sv_mr *mr)
{
	struct sv_adapter *adapter = sv_adapter_of(mr->ibv.context);
	int error = check_unbound(mr);

	if (error)
		return error;
	uncover(mr);
	if (mr->unmap)
		mr->unmap(&(struct sv_region){ .address = mr->mapping, .length = mr->ibv.length });
	if (has_record(adapter, mr))
		sv_table_remove(&adapter->keys, mr->object.handle);
	sv_object_destroy(mr->ibv.context, SV_KIND_MR, &mr->object, mr);
	return 0;
}

int sv_dm_copy(struct sv_dm *dm, uint64_t offset, void *host, size_t length, bool to_device)
{
	struct sv_why *why = sv_why(sv_adapter_of(dm->ibv.context));

	if (offset > dm->length || length > dm->length - offset || offset % DM_UNIT || length % DM_UNIT)
		return sv_refuse(why, SV_BAD_ARGUMENT,
				 "dm_offset is %" PRIu64
				 " and length %zu; both are multiples of %d, within the %zu bytes allocated",
				 offset, length, DM_UNIT, dm->length);
	if (to_device ? sv_copy(dm->memory + offset, host, length) : sv_copy(host, dm->memory + offset, length))
		return 0;
	return sv_refuse(why, SV_UNMAPPED, "the %zu bytes at %p are not all mapped", length, host);
}

static int check_dm(struct sv_context *context, const struct ibv_alloc_dm_attr *attr)
{
	struct sv_adapter *adapter = context->device->adapter;
	uint64_t limit = adapter->limits.max_dm_size, in_use = 0;
	struct sv_object *object;
	int error;

	if (!limit)
		return sv_refuse(sv_why(adapter), SV_UNSUPPORTED, "the device has no memory of its own");
	if (!attr->length)
		return sv_refuse(sv_why(adapter), SV_BAD_ARGUMENT, "length is 0");
	if ((error = sv_check_mask(adapter, SV_BAD_ARGUMENT, "comp_mask", attr->comp_mask, 0)) ||
	    (error = sv_check_limit(adapter, "length", attr->length, "max_dm_size", limit)) ||
	    (error = sv_check_limit(adapter, "log_align_req", attr->log_align_req, "the most", MAX_DM_LOG_ALIGN)))
		return error;
	LIST_FOREACH (object, &context->objects[SV_KIND_DM], link)
		in_use += sv_container_of(object, struct sv_dm, object)->length;
	if (in_use + attr->length > limit)
		return sv_refuse(sv_why(adapter), SV_EXHAUSTED,
				 "length is %zu, with %" PRIu64 " bytes in use; max_dm_size is %" PRIu64, attr->length,
				 in_use, limit);
	return 0;
}

int sv_dm_create(struct ibv_context *context, const struct ibv_alloc_dm_attr *attr, struct sv_dm **made)
{
	struct sv_adapter *adapter = sv_adapter_of(context);
	int error = check_dm(sv_context_of(context), attr);
	struct sv_dm *dm = error ? NULL : SV_OBJECT_CREATE(context, SV_KIND_DM, struct sv_dm, &error);
	size_t alignment;

	if (!dm)
		return error;
	alignment = sv_max((size_t)1 << attr->log_align_req, SV_CACHE_LINE);
	dm->memory = aligned_alloc(alignment, sv_round_up(attr->length, alignment));
	if (!dm->memory) {
		sv_object_destroy(context, SV_KIND_DM, &dm->object, dm);
		return sv_refuse(sv_why(adapter), SV_NO_MEMORY, "cannot allocate %zu bytes", attr->length);
	}
	dm->length = attr->length;
	memset(dm->memory, 0, dm->length);
	dm->ibv.context = context;
	dm->ibv.comp_mask = IBV_DM_MASK_HANDLE;
	SV_DM_HANDLE(&dm->ibv) = ++adapter->last_handle;
	*made = dm;
	return 0;
}

int sv_dm_destroy(struct sv_dm *dm)
{
	int error = sv_object_check_unused(dm->ibv.context, &dm->object, dm, "device memory", SV_DM_HANDLE(&dm->ibv));

	if (error)
		return error;
	if (dm->unmap)
		dm->unmap(dm);
	else
		free(dm->memory);
	sv_object_destroy(dm->ibv.context, SV_KIND_DM, &dm->object, dm);
	return 0;
}
