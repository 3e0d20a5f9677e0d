/* Buffers that the device allocates, which here are ordinary pages. The ibv_rc_pingpong of rdma-core 65 needs them. */
#include <stdlib.h>
#include <unistd.h>

#include "verbs/call.h"
#include "verbs/ops.h"

struct ibv_buf {
	struct ibv_pd *pd;
	void *start;
	size_t size;
};

static int allocate(struct ibv_pd *pd, size_t size, struct ibv_buf **made)
{
	struct ibv_buf *buf = malloc(sizeof(*buf));

	if (!buf || posix_memalign(&buf->start, sysconf(_SC_PAGESIZE), size)) {
		free(buf);
		sv_refuse(sv_thread_why(), SV_SYSTEM, "there is no memory for a buffer of %zu bytes", size);
		return ENOMEM;
	}
	buf->pd = pd;
	buf->size = size;
	*made = buf;
	return 0;
}

SV_EXPORT void *ibv_alloc_buf(struct ibv_pd *pd, size_t size, struct ibv_buf **buf)
{
	int error = sv_call_begin(__func__, pd);

	return sv_call_end(__func__, error ? error : allocate(pd, size, buf)) ? NULL : (*buf)->start;
}

SV_EXPORT void ibv_free_buf(struct ibv_buf *buf)
{
	free(buf->start);
	free(buf);
}

int sv_buf_check_range(const struct ibv_pd *pd, const struct ibv_buf *buf, const void *addr, size_t length)
{
	if (!buf)
		return sv_refuse(sv_thread_why(), SV_BAD_ARGUMENT, "buf is NULL");
	size_t offset = (uintptr_t)addr - (uintptr_t)buf->start;

	if (pd != buf->pd)
		return sv_refuse(sv_thread_why(), SV_BAD_ARGUMENT, "the buffer is from PD %u, not PD %u",
				 buf->pd->handle, pd->handle);
	if (offset > buf->size || length > buf->size - offset)
		return sv_refuse(sv_thread_why(), SV_BAD_ARGUMENT, "%zu bytes at %p leave the buffer of %zu at %p",
				 length, addr, buf->size, buf->start);
	return 0;
}

SV_EXPORT struct ibv_mr *ibv_reg_buf_mr(struct ibv_pd *pd, struct ibv_buf *buf, void *addr, size_t length, int access)
{
	int error = sv_call_begin(__func__, pd);

	if (sv_call_end(__func__, error ? error : sv_buf_check_range(pd, buf, addr, length)))
		return NULL;
	return ibv_reg_mr_iova2(pd, addr, length, (uintptr_t)addr, access);
}

/* No buffer here is a dma-buf. */
SV_EXPORT int ibv_export_buf_dmabuf_fd(sv_unused struct ibv_buf *buf)
{
	errno = ENODATA;
	return -1;
}
