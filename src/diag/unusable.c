/* Says which part of a region is at fault, and how. */
#include "diag/unusable.h"

#include "os/why.h"

#include <inttypes.h>
#include <unistd.h>

int sv_refuse_unusable(const struct sv_region *region, enum sv_memory memory, uint64_t where)
{
	bool write = region->access & (IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_MW_BIND);

	return sv_refuse(sv_thread_why(), SV_UNMAPPED,
			 "of %" PRIu64 " bytes at %#" PRIxPTR ", those from %#" PRIx64 " are %s", region->length,
			 (uintptr_t)region->address, where,
			 memory == SV_MEMORY_UNMAPPED ? "not mapped"
			 : write ? "read-only, and access has IBV_ACCESS_LOCAL_WRITE or IBV_ACCESS_MW_BIND"
				 : "not readable");
}

int sv_check_pages(const struct sv_region *region)
{
	uint64_t in_page = (uint64_t)getpagesize() - 1, address = (uintptr_t)region->address;

	if (region->dm || region->null)
		return 0;
	if (!region->length && !(address & in_page))
		return sv_refuse(sv_thread_why(), SV_BAD_ARGUMENT, "length is 0, at %p", region->address);
	if (!(region->access & IBV_ACCESS_ZERO_BASED) && ((address ^ region->iova) & in_page))
		return sv_refuse(sv_thread_why(), SV_BAD_ARGUMENT,
				 "iova %#" PRIx64 " and addr %p must have the same offset in a page", region->iova,
				 region->address);
	return 0;
}
