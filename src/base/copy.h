/*
 * Every touch of application memory. Registered memory is not pinned, so any of these may fault; each then returns
 * false, provided that the process's SIGSEGV and SIGBUS handler asks sv_copy_recover() first.
 */
#pragma once

#include "base/compiler.h"

#include <sys/uio.h>

/* The base of a piece that lies in a null region: it reads as zeros and discards writes. */
#define SV_NOWHERE ((void *)UINTPTR_MAX)

/* The areas do not overlap. No byte is stored after the last one, which a reader may be watching. */
bool sv_copy(void *to, const void *from, size_t length);

bool sv_copy_gather(void *to, const struct iovec *pieces, unsigned count);
bool sv_copy_scatter(const struct iovec *pieces, unsigned count, const void *from);

/* Atomic operations on an aligned word, which also exclude the processor's own. */
bool sv_copy_fetch_add(uint64_t *word, uint64_t add, uint64_t *old);
bool sv_copy_compare_swap(uint64_t *word, uint64_t compare, uint64_t swap, uint64_t *old);

/* For the signal handler: true if the fault was in one of the above, which fails once the handler returns. */
bool sv_copy_recover(void *ucontext);
