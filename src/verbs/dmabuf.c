/*
 * ibv_reg_dmabuf_mr, ibv_reg_mr_ex and DMA handles. The headers that we build with may or may not declare the newer
 * ones, so those have types and names of our own here, and their exported names as labels.
 */
#include "dmabuf/dmabuf.h"

#include "verbs/call.h"
#include "verbs/ops.h"
#include "verbs/strict.h"

/* struct ibv_mr_init_attr. A program's may end before `buf`, and then lacks that bit. */
struct mr_init_attr {
	size_t length;
	int access;
	uint64_t comp_mask;
	uint64_t iova;
	void *addr;
	int fd;
	uint64_t fd_offset;
	struct sv_auxiliary *dmah;
	struct ibv_buf *buf;
};

enum {
	WITH_IOVA = 1 << 0,
	WITH_ADDR = 1 << 1,
	WITH_FD = 1 << 2,
	WITH_FD_OFFSET = 1 << 3,
	WITH_DMAH = 1 << 4,
	WITH_BUF = 1 << 5,
	ON_DESCRIPTOR = WITH_FD | WITH_FD_OFFSET | WITH_IOVA,
};

SV_EXPORT struct ibv_mr *reg_mr_ex(struct ibv_pd *pd, struct mr_init_attr *attr) __asm__("ibv_reg_mr_ex");
SV_EXPORT void *alloc_dmah(struct ibv_context *context, struct sv_dma_handle_attr *attr) __asm__("ibv_alloc_dmah");
SV_EXPORT int dealloc_dmah(struct sv_auxiliary *handle) __asm__("ibv_dealloc_dmah");

static int register_descriptor(struct ibv_pd *pd, int fd, uint64_t offset, struct sv_region *region,
			       struct sv_mr **made)
{
	struct sv_holds holds;
	int error;

	if (!sv_rt.node.adapter.limits.dmabuf)
		return sv_refuse(sv_thread_why(), SV_UNSUPPORTED, "the device takes no dma-buf");
	holds = sv_suspend(&sv_rt.datapath);
	error = sv_dmabuf_map(fd, offset, region);
	sv_resume(&sv_rt.datapath, &holds);
	if (error)
		return error;
	if ((error = sv_verbs_register(pd, region, made)))
		sv_dmabuf_unmap(region);
	else
		(*made)->ibv.addr = (void *)(uintptr_t)offset; /* as rdma-core has it */
	return error;
}

SV_EXPORT struct ibv_mr *ibv_reg_dmabuf_mr(struct ibv_pd *pd, uint64_t offset, size_t length, uint64_t iova, int fd,
					   int access)
{
	struct sv_region region = { .length = length, .iova = iova, .access = (unsigned)access };
	struct sv_mr *mr = NULL;
	int error = sv_call_begin(__func__, pd);

	if (!error)
		error = register_descriptor(pd, fd, offset, &region, &mr);
	return sv_call_end_with(__func__, error, mr);
}

static int check_attr(const char *verb, const struct ibv_pd *pd, const struct mr_init_attr *attr)
{
	uint64_t mask = attr->comp_mask, place = mask & ~(uint64_t)WITH_DMAH;
	int error = sv_check_mask(&sv_rt.node.adapter, SV_BAD_ARGUMENT, "comp_mask", mask, 2 * WITH_BUF - 1);

	if (error)
		return error;
	if (place != ON_DESCRIPTOR && (place & ~(uint64_t)(WITH_IOVA | WITH_BUF)) != WITH_ADDR)
		return sv_refuse(
			sv_thread_why(), SV_BAD_ARGUMENT,
			"comp_mask is %#x; it needs either IBV_REG_MR_MASK_ADDR, or all of IBV_REG_MR_MASK_FD, "
			"_FD_OFFSET and _IOVA",
			(unsigned)mask);
	if ((mask & WITH_DMAH) && ((error = sv_strict_check_use(verb, SV_SUBJECT(attr->dmah))) ||
				   (error = sv_dma_handle_check(attr->dmah, pd, (unsigned)attr->access))))
		return error;
	return mask & WITH_BUF ? sv_buf_check_range(pd, attr->buf, attr->addr, attr->length) : 0;
}

struct ibv_mr *reg_mr_ex(struct ibv_pd *pd, struct mr_init_attr *attr)
{
	static const char verb[] = "ibv_reg_mr_ex";
	uint64_t mask = attr->comp_mask;
	struct sv_region region = { .address = mask & WITH_ADDR ? attr->addr : NULL,
				    .length = attr->length,
				    .iova = mask & WITH_IOVA ? attr->iova : (uintptr_t)attr->addr,
				    .access = (unsigned)attr->access };
	struct sv_mr *mr = NULL;
	int error = sv_call_begin(verb, pd);

	if (!error && !(error = check_attr(verb, pd, attr)))
		error = mask & WITH_FD ? register_descriptor(pd, attr->fd, attr->fd_offset, &region, &mr)
				       : sv_verbs_register(pd, &region, &mr);
	if (mr && (mask & WITH_DMAH))
		mr->dma_handle = attr->dmah;
	return sv_call_end_with(verb, error, mr);
}

void *alloc_dmah(struct ibv_context *context, struct sv_dma_handle_attr *attr)
{
	static const char verb[] = "ibv_alloc_dmah";
	struct sv_auxiliary *handle = NULL;
	int error = sv_call_begin(verb, context);

	if (!error)
		error = sv_dma_handle_create(context, attr, &handle);
	return sv_call_end_with(verb, error, handle);
}

int dealloc_dmah(struct sv_auxiliary *handle)
{
	static const char verb[] = "ibv_dealloc_dmah";
	int error = sv_call_begin(verb, handle);

	return sv_call_end(verb, error ? error : sv_dma_handle_destroy(handle));
}
