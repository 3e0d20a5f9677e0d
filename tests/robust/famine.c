#include "famine.h"

#include "base/compiler.h"

#include <errno.h>
#include <malloc.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

void *__libc_malloc(size_t size);
void *__libc_calloc(size_t count, size_t size);
void *__libc_realloc(void *block, size_t size);
void *__libc_memalign(size_t alignment, size_t size);
void __libc_free(void *block);

static atomic_long rations, blocks, mapped;
static atomic_bool rationed, is_lasting, refused;

void famine_after(long count, bool lasting)
{
	rations = count;
	is_lasting = lasting;
	refused = false;
	rationed = true;
}

bool famine_end(void)
{
	rationed = false;
	return refused;
}

long blocks_held(void)
{
	return blocks;
}

long bytes_mapped(void)
{
	return mapped;
}

static bool is_refused(void)
{
	long left = rationed ? rations-- : 1;

	if (left > 0 || (left < 0 && !is_lasting))
		return false;
	refused = true;
	errno = ENOMEM;
	return true;
}

static void *counted(void *block)
{
	blocks += block != NULL;
	return block;
}

SV_EXPORT void *malloc(size_t size)
{
	return is_refused() ? NULL : counted(__libc_malloc(size));
}

SV_EXPORT void *calloc(size_t count, size_t size)
{
	return is_refused() ? NULL : counted(__libc_calloc(count, size));
}

SV_EXPORT void *realloc(void *block, size_t size)
{
	if (!block)
		return malloc(size);
	return is_refused() ? NULL : __libc_realloc(block, size);
}

SV_EXPORT void *aligned_alloc(size_t alignment, size_t size)
{
	return is_refused() ? NULL : counted(__libc_memalign(alignment, size));
}

SV_EXPORT int posix_memalign(void **out, size_t alignment, size_t size)
{
	void *block = aligned_alloc(alignment, size);

	if (block)
		*out = block;
	return block ? 0 : ENOMEM;
}

SV_EXPORT void free(void *block)
{
	blocks -= block != NULL;
	__libc_free(block);
}

SV_EXPORT void *mmap(void *address, size_t length, int prot, int flags, int fd, off_t offset)
{
	void *result = is_refused() ? MAP_FAILED : (void *)syscall(SYS_mmap, address, length, prot, flags, fd, offset);

	if (result != MAP_FAILED && !(flags & MAP_FIXED))
		mapped += (long)sv_round_up(length, (uint64_t)getpagesize());
	return result;
}

SV_EXPORT int munmap(void *address, size_t length)
{
	mapped -= (long)sv_round_up(length, (uint64_t)getpagesize());
	return (int)syscall(SYS_munmap, address, length);
}
