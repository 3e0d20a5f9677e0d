/* Exporting, importing and destroying the objects that a context's holders share. */
#include "import/objects.h"

#include "device/events.h"
#include "import/exporter.h"

#include <stdlib.h>
#include <sys/mman.h>

static int check_allowed(struct ibv_context *context)
{
	if (sv_adapter_of(context)->limits.shared_objects)
		return 0;
	return sv_refuse(sv_thread_why(), SV_UNSUPPORTED, "the device imports no objects");
}

static int find(struct ibv_context *context, enum sv_kind kind, uint32_t handle, struct sv_shared_object *shared)
{
	int error = check_allowed(context);

	if (error || sv_context_file_find(context, kind, handle, shared))
		return error;
	return sv_refuse(sv_thread_why(), SV_NO_SUCH_HANDLE, "the context has no %s with handle %u",
			 kind == SV_KIND_PD ? "PD" : "device memory", handle);
}

/* The handle may have risen, since each holder of the context gives out its own. */
static bool list(struct ibv_context *context, struct sv_shared_object *shared, uint32_t *handle)
{
	struct sv_adapter *adapter = sv_adapter_of(context);

	shared->handle = *handle;
	if (sv_context_file_add(context, shared))
		return false;
	*handle = adapter->last_handle = shared->handle;
	return true;
}

void sv_pd_export(struct sv_pd *pd)
{
	struct sv_shared_object shared = { .kind = SV_KIND_PD };

	sv_exporter_describe_self(sv_adapter_of(pd->ibv.context), &shared);
	if (list(pd->ibv.context, &shared, &pd->ibv.handle))
		pd->shared_as = pd->ibv.handle;
}

/* Keys are checked against a PD's handle, so in one process two PDs have the same one exactly if they are the same. */
static uint32_t local_handle(struct ibv_context *context, uint32_t handle)
{
	struct sv_adapter *adapter = sv_adapter_of(context);
	struct sv_open_context *open;
	struct sv_object *object;
	bool taken = false;

	LIST_FOREACH (open, &sv_node_of(adapter)->contexts, link) {
		LIST_FOREACH (object, &open->core.objects[SV_KIND_PD], link) {
			const struct sv_pd *pd = sv_container_of(object, struct sv_pd, object);

			if (open->id == sv_open_context_of(context)->id && pd->shared_as == handle)
				return pd->ibv.handle;
			taken |= pd->ibv.handle == handle;
		}
	}
	adapter->last_handle = (uint32_t)sv_max(adapter->last_handle + taken, handle);
	return taken ? adapter->last_handle : handle;
}

int sv_pd_import(struct ibv_context *context, uint32_t handle, struct sv_pd **made)
{
	struct sv_shared_object shared, self;
	struct sv_pd *pd;
	int error = find(context, SV_KIND_PD, handle, &shared);
	uint32_t local = error ? 0 : local_handle(context, handle);

	if (error || !(pd = SV_OBJECT_CREATE(context, SV_KIND_PD, struct sv_pd, &error)))
		return error;
	pd->ibv = (struct ibv_pd){ .context = context, .handle = local };
	pd->shared_as = handle;
	pd->imported = true;
	sv_exporter_describe_self(sv_adapter_of(context), &self);
	if (shared.digest != self.digest && !sv_exporter_attach(pd, &shared)) {
		sv_pd_destroy(pd);
		return sv_refuse(sv_thread_why(), SV_NO_MEMORY, "cannot allocate the PD");
	}
	*made = pd;
	return 0;
}

static struct sv_key_record *own_record(struct ibv_context *context, uint32_t index)
{
	struct sv_records *records = sv_adapter_of(context)->records;

	return records && index < records->keys_used ? &records->keys[index] : NULL;
}

/* Whether this process's own region has been deregistered through an imported one. */
static bool is_withdrawn(const struct sv_mr *mr)
{
	return sv_object_is_inherited(sv_adapter_of(mr->ibv.context), &mr->object) ||
	       !(own_record(mr->ibv.context, mr->object.handle)->version & 1);
}

static void destroy_unimported_regions(struct sv_pd *pd)
{
	for (struct sv_object *object = LIST_FIRST(&sv_context_of(pd->ibv.context)->objects[SV_KIND_MR]), *next;
	     object && pd->object.users; object = next) {
		struct sv_mr *mr = sv_container_of(object, struct sv_mr, object);

		next = LIST_NEXT(object, link);
		if (mr->unimported && mr->ibv.pd == &pd->ibv && is_withdrawn(mr))
			sv_mr_destroy(mr);
	}
}

void sv_pd_unimport(struct sv_pd *pd)
{
	struct sv_shared_object shared;

	destroy_unimported_regions(pd);
	if (!pd->object.users &&
	    (pd->imported || !sv_context_file_find(pd->ibv.context, SV_KIND_PD, pd->shared_as, &shared)))
		sv_pd_destroy(pd);
}

/* A forked child that tidies up what it inherited takes nothing from its parent. */
static uint32_t handle_to_remove(struct ibv_context *context, const struct sv_object *object, uint32_t handle)
{
	return sv_object_is_inherited(sv_adapter_of(context), object) ? 0 : handle;
}

int sv_pd_destroy_shared(struct sv_pd *pd)
{
	struct ibv_context *context = pd->ibv.context;
	uint32_t handle = handle_to_remove(context, &pd->object, pd->shared_as);
	int error;

	destroy_unimported_regions(pd);
	if (!(error = sv_pd_destroy(pd)))
		sv_context_file_remove(context, SV_KIND_PD, handle);
	return error;
}

static struct sv_pd *plain_pd(struct ibv_pd *pd)
{
	return sv_pd_of(pd)->parent.pd ? sv_pd_of(sv_pd_of(pd)->parent.pd) : sv_pd_of(pd);
}

/* The live record of a region of this PD, from the process that allocated the PD. */
static int read_region(struct sv_pd *pd, uint32_t handle, struct sv_key_record *record)
{
	struct sv_exporter *exporter = (struct sv_exporter *)pd->foreign_keys;
	const struct sv_key_record *own = own_record(pd->ibv.context, handle);
	int error;

	memset(record, 0, sizeof(*record));
	if (exporter && (error = sv_exporter_read_key(exporter, handle, record)))
		return error;
	if (!exporter && own)
		memcpy(record, own, sizeof(*record));
	if ((record->version & 1) && record->kind <= SV_KEY_NULL_REGION &&
	    record->pd == (exporter ? pd->shared_as : pd->ibv.handle))
		return 0;
	return sv_refuse(sv_thread_why(), SV_NO_SUCH_HANDLE,
			 "the process that allocated PD %u has no region with handle %u in it", pd->shared_as, handle);
}

int sv_mr_import(struct sv_pd *pd, uint32_t handle, struct sv_mr **made)
{
	struct ibv_context *context = pd->ibv.context;
	struct sv_key_record record;
	struct sv_mr *mr;
	int error;

	if ((error = check_allowed(context)) || (error = read_region(plain_pd(&pd->ibv), handle, &record)) ||
	    !(mr = SV_OBJECT_CREATE(context, SV_KIND_MR, struct sv_mr, &error)))
		return error;
	mr->ibv = (struct ibv_mr){ .context = context,
				   .pd = &pd->ibv,
				   .length = record.length,
				   .handle = handle,
				   .lkey = record.lkey,
				   .rkey = record.rkey };
	mr->imported = true;
	pd->object.users++;
	*made = mr;
	return 0;
}

void sv_mr_unimport(struct sv_mr *mr)
{
	mr->unimported = !mr->imported;
	if (mr->imported || is_withdrawn(mr))
		sv_mr_destroy(mr);
}

int sv_mr_destroy_shared(struct sv_mr *mr)
{
	struct sv_adapter *adapter = sv_adapter_of(mr->ibv.context);
	struct sv_pd *pd = plain_pd(mr->ibv.pd);
	struct sv_key_record record;

	if (sv_object_is_inherited(adapter, &mr->object) || read_region(pd, mr->object.handle, &record) ||
	    record.lkey != mr->ibv.lkey)
		return sv_mr_destroy(mr);
	if (pd->foreign_keys) {
		sv_exporter_withdraw_key((struct sv_exporter *)pd->foreign_keys, mr->object.handle, &record);
	} else {
		sv_record_withdraw(&own_record(mr->ibv.context, mr->object.handle)->version);
		adapter->ops->revoke(adapter, mr->object.handle, NULL, true);
	}
	return sv_mr_destroy(mr);
}

static void unmap(struct sv_dm *dm)
{
	munmap(dm->memory, dm->length);
}

static char *map(struct ibv_context *context, const struct sv_shared_object *shared)
{
	char *memory =
		mmap(NULL, shared->length, PROT_READ | PROT_WRITE, MAP_SHARED, context->cmd_fd, (off_t)shared->offset);

	return memory == MAP_FAILED ? NULL : memory;
}

void sv_dm_export(struct sv_dm *dm)
{
	struct sv_shared_object shared = { .kind = SV_KIND_DM, .length = dm->length };
	char *memory;

	if (!list(dm->ibv.context, &shared, &SV_DM_HANDLE(&dm->ibv)))
		return;
	if (!(memory = map(dm->ibv.context, &shared))) {
		sv_context_file_remove(dm->ibv.context, SV_KIND_DM, shared.handle);
		return;
	}
	free(dm->memory);
	dm->memory = memory;
	dm->unmap = unmap;
}

int sv_dm_import(struct ibv_context *context, uint32_t handle, struct sv_dm **made)
{
	struct sv_shared_object shared;
	struct sv_dm *dm;
	int error = find(context, SV_KIND_DM, handle, &shared);

	if (error || !(dm = SV_OBJECT_CREATE(context, SV_KIND_DM, struct sv_dm, &error)))
		return error;
	dm->ibv = (struct ibv_dm){ .context = context, .comp_mask = IBV_DM_MASK_HANDLE };
	SV_DM_HANDLE(&dm->ibv) = handle;
	if (!(dm->memory = map(context, &shared))) {
		error = sv_refuse_system(errno, "map the device memory");
		sv_dm_destroy(dm);
		return error;
	}
	dm->length = shared.length;
	dm->unmap = unmap;
	*made = dm;
	return 0;
}

void sv_dm_unimport(struct sv_dm *dm)
{
	if (!dm->object.users)
		sv_dm_destroy(dm);
}

int sv_dm_destroy_shared(struct sv_dm *dm)
{
	struct ibv_context *context = dm->ibv.context;
	uint32_t handle = handle_to_remove(context, &dm->object, dm->unmap ? SV_DM_HANDLE(&dm->ibv) : 0);
	int error = sv_dm_destroy(dm);

	if (!error)
		sv_context_file_remove(context, SV_KIND_DM, handle);
	return error;
}
