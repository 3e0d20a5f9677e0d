/* The small objects that only name or steer others: flow rules, counters, indirection tables and DMA handles. */
#pragma once

#include "core/adapter.h"

/* The first member of each. Closing a context ends these before all else, newest first. */
struct sv_auxiliary {
	union {
		struct ibv_flow flow;
		struct ibv_counters counters;
		struct ibv_rwq_ind_table table;
		struct ibv_context *dma_handle; /* all that a struct ibv_dmah has */
	} ibv;
	struct sv_object object;
	struct ibv_context *context;
	const char *name;
	uint32_t number;
	void (*release)(struct sv_auxiliary *auxiliary); /* lets go of what it holds; may be NULL */
};

/* Allocates `size` zeroed bytes that start with the common part. Returns NULL with *error set. */
void *sv_auxiliary_create(struct ibv_context *context, const char *name, size_t size, int *error);
void sv_auxiliary_destroy(struct sv_auxiliary *auxiliary);
