/* The device reaches a dma-buf through a mapping of its own, which also outlives the program's descriptor. */
#include "dmabuf/dmabuf.h"

#include "os/why.h"

#include <inttypes.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

static int check_range(int fd, uint64_t offset, const struct sv_region *region)
{
	uint64_t page = (uint64_t)getpagesize();
	struct stat status;

	/* UCX and NCCL ask whether a device takes dma-bufs in this way, so it needs no explanation. */
	if (fd == -1)
		return EBADF;
	if (fstat(fd, &status)) {
		sv_refuse(sv_thread_why(), SV_NOT_MAPPABLE, "fd %d is not open", fd);
		return EBADF;
	}
	if (!region->length || offset % page != region->iova % page)
		return sv_refuse(sv_thread_why(), SV_BAD_ARGUMENT,
				 "length is 0, or offset %#" PRIx64 " and iova %#" PRIx64 " differ within a page",
				 offset, region->iova);
	/* Devices state no size, and judge the range as they map it. */
	if ((S_ISREG(status.st_mode) || status.st_size) &&
	    (offset > (uint64_t)status.st_size || region->length > (uint64_t)status.st_size - offset))
		return sv_refuse(sv_thread_why(), SV_BAD_ARGUMENT,
				 "%" PRIu64 " bytes at offset %" PRIu64 " leave fd %d, which has %jd", region->length,
				 offset, fd, (intmax_t)status.st_size);
	if (region->length > SIZE_MAX - page || (region->access & IBV_ACCESS_ON_DEMAND))
		return sv_refuse(sv_thread_why(), SV_BAD_ARGUMENT,
				 "a dma-buf cannot be implicit, nor IBV_ACCESS_ON_DEMAND");
	return 0;
}

int sv_dmabuf_map(int fd, uint64_t offset, struct sv_region *region)
{
	bool writes = region->access & IBV_ACCESS_LOCAL_WRITE;
	uint64_t lead = offset % (uint64_t)getpagesize();
	int error = check_range(fd, offset, region);
	char *start;

	if (error)
		return error;
	start = mmap(NULL, lead + region->length, PROT_READ | (writes ? PROT_WRITE : 0), MAP_SHARED, fd,
		     (off_t)(offset - lead));
	if (start != MAP_FAILED) {
		region->address = start + lead;
		region->unmap = sv_dmabuf_unmap;
		return 0;
	}
	error = errno;
	sv_refuse(sv_thread_why(), SV_NOT_MAPPABLE, "fd %d cannot be mapped%s: %s", fd, writes ? " for writing" : "",
		  strerror(error));
	/* Linux says EINVAL of a descriptor that is no dma-buf. */
	return error == ENOMEM || error == EACCES || error == EPERM ? error : EINVAL;
}

void sv_dmabuf_unmap(const struct sv_region *region)
{
	size_t lead = (uintptr_t)region->address % (size_t)getpagesize();

	munmap((char *)region->address - lead, lead + region->length);
}
