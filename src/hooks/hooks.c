/*
 * libsoftverbs-strict.so, which only --strict preloads: passes each call that releases memory on, and tells the
 * checker. The checker also hears of allocations, since a registration cache may rightly use a freed block again.
 */
#include "base/memory_observer.h"

#include <dlfcn.h>
#include <errno.h>
#include <malloc.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

enum {
	DONTNEED_LOCKED = 24 /* MADV_DONTNEED_LOCKED, which older headers lack */
};

#define FUNCTIONS(X)                                                                                                   \
	X(malloc)                                                                                                      \
	X(calloc)                                                                                                      \
	X(realloc)                                                                                                     \
	X(free)                                                                                                        \
	X(posix_memalign)                                                                                              \
	X(aligned_alloc)                                                                                               \
	X(memalign)                                                                                                    \
	X(valloc)                                                                                                      \
	X(mmap)                                                                                                        \
	X(munmap)                                                                                                      \
	X(mremap)                                                                                                      \
	X(madvise)                                                                                                     \
	X(syscall)

#define DECLARE(name) __typeof__(name) *_Atomic next_##name;
static struct {
	FUNCTIONS(DECLARE)
} real;

static const struct sv_memory_observer *_Atomic observer;

void sv_memory_observe(const struct sv_memory_observer *new_observer)
{
	atomic_store_explicit(&observer, new_observer, memory_order_release);
}

volatile bool *sv_memory_thread_flag(void)
{
	static _Thread_local volatile bool flag __attribute__((tls_model("initial-exec")));

	return &flag;
}

static const struct sv_memory_observer *listener(void)
{
	return atomic_load_explicit(&observer, memory_order_acquire);
}

/* The allocator is called before any constructor. An older dlsym calls calloc, and does without if that fails. */
static __attribute__((constructor)) void find_all(void)
{
	static _Thread_local volatile bool finding __attribute__((tls_model("initial-exec")));

	if (finding)
		return;
	finding = true;
#define FIND(name) real.next_##name = (__typeof__(name) *)dlsym(RTLD_NEXT, #name);
	FUNCTIONS(FIND)
	finding = false;
}

#define NEXT(name) (sv_likely(real.next_##name != NULL) ? real.next_##name : (find_all(), real.next_##name))

static void *allocated(void *block)
{
	const struct sv_memory_observer *to = listener();

	if (to && block)
		to->allocated((uintptr_t)block, malloc_usable_size(block));
	return block;
}

SV_EXPORT void *malloc(size_t size)
{
	return NEXT(malloc) ? allocated(real.next_malloc(size)) : NULL;
}

SV_EXPORT void *calloc(size_t nmemb, size_t size)
{
	return NEXT(calloc) ? allocated(real.next_calloc(nmemb, size)) : NULL;
}

SV_EXPORT int posix_memalign(void **memptr, size_t alignment, size_t size)
{
	int error = NEXT(posix_memalign)(memptr, alignment, size);

	if (!error)
		allocated(*memptr);
	return error;
}

SV_EXPORT void *aligned_alloc(size_t alignment, size_t size)
{
	return allocated(NEXT(aligned_alloc)(alignment, size));
}

SV_EXPORT void *memalign(size_t alignment, size_t size)
{
	return allocated(NEXT(memalign)(alignment, size));
}

SV_EXPORT void *valloc(size_t size)
{
	return allocated(NEXT(valloc)(size));
}

static size_t page_size(void)
{
	return (size_t)getpagesize();
}

/* A block on its way back to the allocator. */
struct freeing {
	const struct sv_memory_observer *to; /* NULL if nobody listens */
	const char *call;
	uint64_t moment;
	uintptr_t address, heap_end;
	size_t length;
	bool registered;
};

/* The observer hears first, since another thread may be given the block as soon as it is free. */
static sv_always_inline struct freeing begin_freeing(void *block, const char *call)
{
	struct freeing freeing = { .to = block ? listener() : NULL, .call = call, .address = (uintptr_t)block };

	if (!freeing.to)
		return freeing;
	freeing.moment = freeing.to->moment();
	freeing.length = malloc_usable_size(block);
	freeing.heap_end = (uintptr_t)sbrk(0);
	freeing.registered =
		freeing.to->released(freeing.moment, SV_RELEASE_FREED, call, freeing.address, freeing.length);
	return freeing;
}

static bool is_unmapped(uintptr_t address)
{
	int saved_errno = errno;
	unsigned char resident;
	bool unmapped = mincore((void *)(address & ~(page_size() - 1)), 1, &resident) != 0 && errno == ENOMEM;

	errno = saved_errno;
	return unmapped;
}

/* glibc gives pages back to the kernel without passing through the wrappers below. */
static sv_always_inline void end_freeing(const struct freeing *freeing)
{
	if (!freeing->to)
		return;

	uintptr_t heap_end = sv_round_up((uintptr_t)sbrk(0), page_size());

	if (freeing->registered && is_unmapped(freeing->address))
		freeing->to->released(freeing->moment, SV_RELEASE_UNMAPPED, freeing->call, freeing->address,
				      freeing->length);
	if (heap_end < freeing->heap_end)
		freeing->to->released(freeing->moment, SV_RELEASE_UNMAPPED, freeing->call, heap_end,
				      freeing->heap_end - heap_end);
}

SV_EXPORT void free(void *ptr)
{
	struct freeing freeing = begin_freeing(ptr, "free");

	if (NEXT(free))
		real.next_free(ptr);
	end_freeing(&freeing);
}

SV_EXPORT void *realloc(void *ptr, size_t size)
{
	struct freeing freeing = begin_freeing(ptr, "realloc");
	void *block = NEXT(realloc)(ptr, size);

	end_freeing(&freeing);
	allocated(block || !size ? block : ptr);
	return block;
}

static uint64_t moment(void)
{
	return listener() ? listener()->moment() : 0;
}

/* Tells what a system call on mappings has released. `argument` has its first four. */
static sv_always_inline long report(uint64_t before, long number, const long *argument, long result)
{
	uintptr_t address = (uintptr_t)argument[0];

	if (!before || result == -1)
		return result;

	size_t length = sv_round_up((size_t)argument[1], page_size());

	if (number == SYS_munmap) {
		listener()->released(before, SV_RELEASE_UNMAPPED, "munmap", address, length);
	} else if (number == SYS_mmap && (argument[3] & MAP_FIXED)) {
		listener()->released(before, SV_RELEASE_REPLACED, "mmap", address, length);
	} else if (number == SYS_madvise && (argument[2] == MADV_DONTNEED || argument[2] == DONTNEED_LOCKED)) {
		listener()->released(before, SV_RELEASE_PURGED, "madvise", address, length);
	} else if (number == SYS_madvise && argument[2] == MADV_REMOVE) {
		listener()->released(before, SV_RELEASE_REPLACED, "madvise", address, length);
	} else if (number == SYS_mremap) {
		size_t new_length = sv_round_up((size_t)argument[2], page_size());
		size_t kept = (uintptr_t)result == address ? new_length : 0;

		if (kept < length)
			listener()->released(before, SV_RELEASE_UNMAPPED, "mremap", address + kept, length - kept);
		if (argument[3] & MREMAP_FIXED)
			listener()->released(before, SV_RELEASE_REPLACED, "mremap", (uintptr_t)result, new_length);
	}
	return result;
}

SV_EXPORT void *mmap(void *addr, size_t len, int prot, int flags, int fd, off_t offset)
{
	uint64_t before = moment();

	return (void *)report(before, SYS_mmap, (const long[4]){ (long)addr, (long)len, prot, flags },
			      (long)NEXT(mmap)(addr, len, prot, flags, fd, offset));
}

SV_EXPORT void *mmap64(void *addr, size_t len, int prot, int flags, int fd, off64_t offset)
	__attribute__((alias("mmap")));

SV_EXPORT int munmap(void *addr, size_t len)
{
	uint64_t before = moment();

	return (int)report(before, SYS_munmap, (const long[4]){ (long)addr, (long)len }, NEXT(munmap)(addr, len));
}

SV_EXPORT int madvise(void *addr, size_t len, int advice)
{
	uint64_t before = moment();

	return (int)report(before, SYS_madvise, (const long[4]){ (long)addr, (long)len, advice },
			   NEXT(madvise)(addr, len, advice));
}

SV_EXPORT void *mremap(void *addr, size_t old_len, size_t new_len, int flags, ...)
{
	uint64_t before = moment();
	va_list arguments;

	va_start(arguments, flags);

	void *target = va_arg(arguments, void *);

	va_end(arguments);
	return (void *)report(before, SYS_mremap, (const long[4]){ (long)addr, (long)old_len, (long)new_len, flags },
			      (long)NEXT(mremap)(addr, old_len, new_len, flags, target));
}

/* Libraries that hook these calls themselves, as UCX and Open MPI do, make the real ones this way. */
SV_EXPORT long syscall(long sysno, ...)
{
	uint64_t before = moment();
	va_list arguments;
	long a[6];

	va_start(arguments, sysno);
	for (size_t i = 0; i < SV_COUNT(a); i++)
		a[i] = va_arg(arguments, long);
	va_end(arguments);
	return report(before, sysno, a, NEXT(syscall)(sysno, a[0], a[1], a[2], a[3], a[4], a[5]));
}
