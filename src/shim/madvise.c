/* Under --map-memory, pages that the program discards must read as zeros again: jemalloc's calloc() counts on it. */
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/memory_hooks.h"
#include "shim/next.h"

DEFINE_NEXT(madvise)

SV_EXPORT int madvise(void *addr, size_t len, int advice)
{
	/* An allocator may come here before our constructors have run, and dlsym() would call it back. */
	if (!atomic_load_explicit(&next_madvise.known, memory_order_acquire))
		return (int)syscall(SYS_madvise, addr, len, advice);
	if (advice == MADV_DONTNEED)
		sv_memory_discarding(addr, len);
	return NEXT(madvise)(addr, len, advice);
}
