/* Regions on a descriptor, and DMA handles. A function that returns an int gives an errno, with the facts in `why`. */
#pragma once

#include "core/auxiliary.h"
#include "core/keys.h"

/* struct ibv_dmah_init_attr, which older headers lack. */
struct sv_dma_handle_attr {
	uint32_t comp_mask;
	uint32_t cpu_id;
	uint8_t ph;
	uint8_t tph_mem_type;
};

/* Maps `region->length` bytes of a descriptor, and points the region at them. It is called without the locks. */
int sv_dmabuf_map(int fd, uint64_t offset, struct sv_region *region);
void sv_dmabuf_unmap(const struct sv_region *region);

/* A DMA handle carries hints for PCIe. They are checked, and change nothing. */
int sv_dma_handle_create(struct ibv_context *context, const struct sv_dma_handle_attr *attr,
			 struct sv_auxiliary **made);
int sv_dma_handle_destroy(struct sv_auxiliary *handle);
/* Refuses a handle that cannot go with this registration. */
int sv_dma_handle_check(const struct sv_auxiliary *handle, const struct ibv_pd *pd, unsigned access);
