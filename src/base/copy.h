/*
 * Every touch of application memory. Registered memory is not pinned, so any of these may fault; each then returns
 * false, provided that the process's SIGSEGV and SIGBUS handler asks sv_copy_recover() first.
 */
#pragma once

#include "base/compiler.h"

#include <sys/uio.h>

/* The base of a piece that lies in a null region: it reads as zeros and discards writes. */
#define SV_NOWHERE ((void *)UINTPTR_MAX)

/* Memory of another process. A piece whose base comes from sv_foreign_base() is copied whole, by its `copy`. */
struct sv_foreign_memory {
	bool (*copy)(const struct sv_foreign_memory *memory, void *local, size_t length, bool to_foreign);
};

static inline void *sv_foreign_base(const struct sv_foreign_memory *memory)
{
	return (void *)~(uintptr_t)memory;
}

/* Whether a piece's base is an address of this process. Only sv_copy_gather() and _scatter() take the other two. */
static inline bool sv_is_address(const void *base)
{
	return (intptr_t)base >= 0;
}

/* The areas do not overlap. No byte is stored after the last one, which a reader may be watching. */
bool sv_copy(void *to, const void *from, size_t length);
/* The same past the caches, where the processor can. `to` begins a cache line, and nobody is watching it. */
bool sv_copy_non_temporal(void *to, const void *from, size_t length);

bool sv_copy_gather(void *to, const struct iovec *pieces, unsigned count);
bool sv_copy_scatter(const struct iovec *pieces, unsigned count, const void *from);

/* Atomic operations on an aligned word, which also exclude the processor's own. */
bool sv_copy_fetch_add(uint64_t *word, uint64_t add, uint64_t *old);
bool sv_copy_compare_swap(uint64_t *word, uint64_t compare, uint64_t swap, uint64_t *old);

/* For the signal handler: true if the fault was in one of the above, which fails once the handler returns. */
bool sv_copy_recover(void *ucontext);
