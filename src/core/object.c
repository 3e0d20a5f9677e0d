/* What all verbs objects share: their count against the device's limits, and who holds whom. */
#include "base/alloc.h"
#include "core/address.h"
#include "core/diagnostics.h"

#include <stdlib.h>

enum {
	MOST_HOLDERS_NAMED = 6
};

static const struct {
	const char *limit_name;
	size_t limit; /* its offset in struct sv_limits */
} kinds[SV_KINDS] = {
	[SV_KIND_QP] = { "max_qp", offsetof(struct sv_limits, max_qp) },
	[SV_KIND_SRQ] = { "max_srq", offsetof(struct sv_limits, max_srq) },
	[SV_KIND_MW] = { "max_mw", offsetof(struct sv_limits, max_mw) },
	[SV_KIND_MR] = { "max_mr", offsetof(struct sv_limits, max_mr) },
	[SV_KIND_AH] = { "max_ah", offsetof(struct sv_limits, max_ah) },
	[SV_KIND_CQ] = { "max_cq", offsetof(struct sv_limits, max_cq) },
	[SV_KIND_PD] = { "max_pd", offsetof(struct sv_limits, max_pd) },
};

void *sv_object_create(struct ibv_context *ibv_context, enum sv_kind kind, size_t size, size_t offset, int *error)
{
	struct sv_context *context = sv_context_of(ibv_context);
	struct sv_device *device = context->device;
	struct sv_adapter *adapter = device->adapter;
	struct sv_object *object;
	char *structure;

	if (kinds[kind].limit_name) {
		uint32_t limit = *(const uint32_t *)((const char *)&adapter->limits + kinds[kind].limit);

		if (device->objects[kind] >= limit) {
			*error = sv_refuse(sv_why(adapter), limit ? SV_EXHAUSTED : SV_UNSUPPORTED,
					   "the process has %u already; %s is %u", device->objects[kind],
					   kinds[kind].limit_name, limit);
			return NULL;
		}
	}
	structure = kind == SV_KIND_QP || kind == SV_KIND_CQ || kind == SV_KIND_SRQ ? sv_calloc_lines(size)
										    : calloc(1, size);
	if (!structure || (adapter->diagnosed && !sv_diagnostics_of((struct sv_object *)(structure + offset)))) {
		free(structure);
		*error = sv_refuse(sv_why(adapter), SV_NO_MEMORY, "cannot allocate %zu bytes", size);
		return NULL;
	}
	object = (struct sv_object *)(structure + offset);
	object->epoch = adapter->epoch;
	LIST_INSERT_HEAD(&context->objects[kind], object, link);
	device->objects[kind]++;
	*error = 0;
	return structure;
}

void sv_object_destroy(struct ibv_context *context, enum sv_kind kind, struct sv_object *object, void *structure)
{
	LIST_REMOVE(object, link);
	sv_context_of(context)->device->objects[kind]--;
	sv_object_free(sv_adapter_of(context), object, structure);
}

void sv_object_free(struct sv_adapter *adapter, struct sv_object *object, void *structure)
{
	if (adapter->retire) {
		adapter->retire(object, structure);
		return;
	}
	free(object->diagnostics);
	free(structure);
}

int sv_object_check_own(struct sv_adapter *adapter, const struct sv_object *object, const char *what)
{
	if (!sv_object_is_inherited(adapter, object))
		return 0;
	return sv_refuse(sv_why(adapter), SV_INHERITED, "the %s belongs to the process that this one was forked from",
			 what);
}

/* If the object holds `held`, adds its name to `why`. */
static bool name_holder(struct sv_why *why, enum sv_kind kind, struct sv_object *object, const void *held)
{
	if (kind == SV_KIND_MW) {
		const struct sv_mw *mw = sv_container_of(object, struct sv_mw, object);

		if (held == mw->ibv.pd || held == mw->mr)
			return sv_why_add(why, " MW rkey %#x,", mw->ibv.rkey), true;
	} else if (kind == SV_KIND_MR) {
		const struct sv_mr *mr = sv_container_of(object, struct sv_mr, object);

		if (held == mr->ibv.pd || held == mr->dm)
			return sv_why_add(why, " MR lkey %#x rkey %#x (%zu bytes at %p),", mr->ibv.lkey, mr->ibv.rkey,
					  mr->ibv.length, mr->ibv.addr),
			       true;
	} else if (kind == SV_KIND_AH) {
		const struct sv_ah *ah = sv_container_of(object, struct sv_ah, object);

		if (held == ah->ibv.pd)
			return sv_why_add(why, " AH %u,", ah->ibv.handle), true;
	} else if (kind == SV_KIND_PD) {
		const struct sv_pd *pd = sv_container_of(object, struct sv_pd, object);

		if (held == pd->parent.pd || held == pd->parent.td)
			return sv_why_add(why, " a parent domain,"), true;
	}
	return false;
}

int sv_object_check_unused(struct ibv_context *context, const struct sv_object *object, const void *ibv,
			   const char *what, uint32_t number)
{
	struct sv_why *why = sv_why(sv_adapter_of(context));
	struct sv_object *other;
	unsigned named = 0;
	int error;

	if (!object->users)
		return 0;
	error = sv_refuse(why, SV_IN_USE, "%s %u is still held by", what, number);
	for (enum sv_kind kind = 0; kind < SV_KINDS; kind++)
		LIST_FOREACH (other, &sv_context_of(context)->objects[kind], link)
			if (named < MOST_HOLDERS_NAMED &&
			    (name_holder(why, kind, other, ibv) ||
			     sv_adapter_of(context)->ops->name_holder(why, kind, other, ibv)))
				named++;
	sv_why_add(why, " %u %s in all", object->users, object->users == 1 ? "use" : "uses");
	return error;
}
