/* DMA handles, with the checks that Linux makes. */
#include "dmabuf/dmabuf.h"

#include "os/why.h"

#include <sched.h>

enum {
	WITH_CPU_ID = 1 << 0,
	WITH_PH = 1 << 1,
	WITH_MEM_TYPE = 1 << 2,
	MAX_PH = 3,
	MAX_MEM_TYPE = 1,
	MOST_CPUS = 8192, /* that Linux can be built for */
};

static bool may_run_on(uint32_t cpu)
{
	cpu_set_t allowed[MOST_CPUS / CPU_SETSIZE];

	return !sched_getaffinity(0, sizeof(allowed), allowed) && CPU_ISSET_S(cpu, sizeof(allowed), allowed);
}

int sv_dma_handle_create(struct ibv_context *context, const struct sv_dma_handle_attr *attr, struct sv_auxiliary **made)
{
	struct sv_adapter *adapter = sv_adapter_of(context);
	uint32_t mask = attr->comp_mask;
	int error;

	if (!adapter->limits.dma_handles)
		return sv_refuse(sv_thread_why(), SV_UNSUPPORTED, "the device has no DMA handles");
	if ((error = sv_check_mask(adapter, SV_BAD_ARGUMENT, "comp_mask", mask,
				   WITH_CPU_ID | WITH_PH | WITH_MEM_TYPE)) ||
	    (error = sv_check_limit(adapter, "ph", mask & WITH_PH ? attr->ph : 0, "the most", MAX_PH)) ||
	    (error = sv_check_limit(adapter, "tph_mem_type", mask & WITH_MEM_TYPE ? attr->tph_mem_type : 0,
				    "IBV_TPH_MEM_TYPE_PM", MAX_MEM_TYPE)))
		return error;
	if ((mask & WITH_CPU_ID) && !may_run_on(attr->cpu_id)) {
		sv_refuse(sv_thread_why(), SV_BAD_ARGUMENT, "cpu_id is %u, on which this thread may not run",
			  attr->cpu_id);
		return EPERM;
	}
	if ((*made = sv_auxiliary_create(context, "DMA handle", sizeof(**made), &error)))
		(*made)->ibv.dma_handle = context;
	return error;
}

int sv_dma_handle_destroy(struct sv_auxiliary *handle)
{
	struct sv_object *object;

	LIST_FOREACH (object, &sv_context_of(handle->context)->objects[SV_KIND_MR], link) {
		const struct sv_mr *mr = sv_container_of(object, struct sv_mr, object);

		if (mr->dma_handle == handle)
			return sv_refuse(sv_thread_why(), SV_IN_USE, "DMA handle %u is still held by MR lkey %#x",
					 handle->number, mr->ibv.lkey);
	}
	sv_auxiliary_destroy(handle);
	return 0;
}

int sv_dma_handle_check(const struct sv_auxiliary *handle, const struct ibv_pd *pd, unsigned access)
{
	if (!handle || handle->context != pd->context)
		return sv_refuse(sv_thread_why(), SV_BAD_ARGUMENT, "dmah is NULL or of another context");
	if (access & IBV_ACCESS_ON_DEMAND)
		return sv_refuse(sv_thread_why(), SV_UNSUPPORTED,
				 "a region with IBV_ACCESS_ON_DEMAND takes no DMA handle");
	return 0;
}
