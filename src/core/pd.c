/* Protection, parent and thread domains, and the memory of queues. */
#include "core/pd.h"

#include <stdlib.h>

/* A bit of comp_mask that older headers do not name. It only permits something, so it needs no answer. */
#define ALLOW_CC_UNPROTECTED_ALLOC (1 << 2)

int sv_pd_create(struct ibv_context *context, struct sv_pd **made)
{
	int error;

	*made = SV_OBJECT_CREATE(context, SV_KIND_PD, struct sv_pd, &error);
	if (*made)
		(*made)->ibv = (struct ibv_pd){ .context = context, .handle = ++sv_adapter_of(context)->last_handle };
	return error;
}

static struct sv_td *td_of(struct ibv_td *td)
{
	return (struct sv_td *)td;
}

int sv_parent_domain_create(struct ibv_context *context, const struct ibv_parent_domain_init_attr *attr,
			    struct sv_pd **made)
{
	struct sv_adapter *adapter = sv_adapter_of(context);
	bool allocators = attr->comp_mask & IBV_PARENT_DOMAIN_INIT_ATTR_ALLOCATORS;
	struct sv_pd *pd;
	int error = sv_check_mask(adapter, SV_BAD_ARGUMENT, "comp_mask", attr->comp_mask,
				  IBV_PARENT_DOMAIN_INIT_ATTR_ALLOCATORS | IBV_PARENT_DOMAIN_INIT_ATTR_PD_CONTEXT |
					  ALLOW_CC_UNPROTECTED_ALLOC);

	if (error)
		return error;
	if (!attr->pd || attr->pd->context != context || (attr->td && attr->td->context != context))
		return sv_refuse(sv_why(adapter), SV_BAD_ARGUMENT, "pd is NULL, or pd or td is of another context");
	if (allocators && (!attr->alloc || !attr->free))
		return sv_refuse(sv_why(adapter), SV_BAD_ARGUMENT,
				 "IBV_PARENT_DOMAIN_INIT_ATTR_ALLOCATORS needs both alloc and free");
	*made = pd = SV_OBJECT_CREATE(context, SV_KIND_PD, struct sv_pd, &error);
	if (!pd)
		return error;
	pd->ibv = *attr->pd;
	pd->parent.pd = attr->pd;
	pd->parent.td = attr->td;
	if (allocators) {
		pd->parent.alloc = attr->alloc;
		pd->parent.free = attr->free;
	}
	if (attr->comp_mask & IBV_PARENT_DOMAIN_INIT_ATTR_PD_CONTEXT)
		pd->parent.pd_context = attr->pd_context;
	sv_pd_of(attr->pd)->object.users++;
	if (attr->td)
		td_of(attr->td)->object.users++;
	return 0;
}

int sv_pd_destroy(struct sv_pd *pd)
{
	int error = sv_object_check_unused(pd->ibv.context, &pd->object, pd, "PD", pd->ibv.handle);

	if (error)
		return error;
	if (pd->parent.pd)
		sv_pd_of(pd->parent.pd)->object.users--;
	if (pd->parent.td)
		td_of(pd->parent.td)->object.users--;
	if (pd->foreign_keys)
		pd->foreign_keys->release(pd->foreign_keys);
	sv_object_destroy(pd->ibv.context, SV_KIND_PD, &pd->object, pd);
	return 0;
}

int sv_td_create(struct ibv_context *context, const struct ibv_td_init_attr *attr, struct sv_td **made)
{
	int error = sv_check_mask(sv_adapter_of(context), SV_BAD_ARGUMENT, "comp_mask", attr->comp_mask, 0);

	if (error)
		return error;
	*made = SV_OBJECT_CREATE(context, SV_KIND_TD, struct sv_td, &error);
	if (!*made)
		return error;
	(*made)->ibv.context = context;
	sv_binding_init(&(*made)->binding, sv_adapter_of(context));
	return 0;
}

int sv_td_destroy(struct sv_td *td)
{
	int error = sv_object_check_unused(td->ibv.context, &td->object, td, "thread domain", 0);

	if (error)
		return error;
	sv_binding_release(&td->binding);
	sv_object_destroy(td->ibv.context, SV_KIND_TD, &td->object, td);
	return 0;
}

static void call_alloc(void *argument)
{
	struct sv_buffer *buffer = argument;
	struct sv_pd *pd = buffer->lender;

	buffer->memory =
		pd->parent.alloc(&pd->ibv, pd->parent.pd_context, buffer->size, SV_CACHE_LINE, buffer->resource);
}

static void call_free(void *argument)
{
	const struct sv_buffer *buffer = argument;
	struct sv_pd *pd = buffer->lender;

	pd->parent.free(&pd->ibv, pd->parent.pd_context, buffer->memory, buffer->resource);
}

int sv_buffer_create(struct sv_adapter *adapter, struct sv_buffer *buffer, struct ibv_pd *ibv_pd, size_t size,
		     enum sv_resource resource)
{
	struct sv_pd *pd = sv_pd_of(ibv_pd);

	size = sv_round_up(size, SV_CACHE_LINE);
	*buffer = (struct sv_buffer){
		.memory = IBV_ALLOCATOR_USE_DEFAULT, .lender = pd, .size = size, .resource = resource
	};
	if (pd && pd->parent.alloc)
		adapter->ops->unlocked(adapter, call_alloc, buffer);
	if (buffer->memory == IBV_ALLOCATOR_USE_DEFAULT) {
		buffer->memory = aligned_alloc(SV_CACHE_LINE, size);
		buffer->lender = NULL;
	}
	if (buffer->memory)
		return 0;
	return sv_refuse(sv_why(adapter), SV_NO_MEMORY, "%s has no %zu bytes for a queue",
			 buffer->lender ? "the parent domain's allocator" : "the heap", size);
}

void sv_buffer_destroy(struct sv_buffer *buffer)
{
	struct sv_adapter *adapter = buffer->lender ? sv_adapter_of(buffer->lender->ibv.context) : NULL;

	if (adapter && buffer->memory)
		adapter->ops->unlocked(adapter, call_free, buffer);
	else
		free(buffer->memory);
	buffer->memory = NULL;
}
