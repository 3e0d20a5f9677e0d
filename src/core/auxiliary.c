/* The common part of auxiliary objects. */
#include "core/auxiliary.h"

void *sv_auxiliary_create(struct ibv_context *context, const char *name, size_t size, int *error)
{
	struct sv_auxiliary *auxiliary =
		sv_object_create(context, SV_KIND_AUXILIARY, size, offsetof(struct sv_auxiliary, object), error);

	if (auxiliary) {
		auxiliary->context = context;
		auxiliary->name = name;
		auxiliary->number = ++sv_adapter_of(context)->last_handle;
	}
	return auxiliary;
}

void sv_auxiliary_destroy(struct sv_auxiliary *auxiliary)
{
	if (auxiliary->release)
		auxiliary->release(auxiliary);
	sv_object_destroy(auxiliary->context, SV_KIND_AUXILIARY, &auxiliary->object, auxiliary);
}
