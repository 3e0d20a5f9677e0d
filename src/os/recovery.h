/* What stands in for pinning: a check that memory is mapped, and recovery from a fault in base/copy.h. */
#pragma once

#include "base/compiler.h"

/*
 * Installs the process's one SIGSEGV and SIGBUS handler, once. It passes other faults on to the previous handler.
 * A fault that is blocked kills, so the calling thread also unblocks the two; the shim sees to the other threads.
 */
void sv_recovery_install(void);

/* Has `say` called if the process aborts or crashes, where the program has no handler for that. NULL ends this. */
void sv_recovery_last_words(void (*say)(void));

enum sv_memory {
	SV_MEMORY_USABLE,
	SV_MEMORY_UNMAPPED,
	SV_MEMORY_PROTECTED
};

/* Unless the range is usable, *where is its first address that is not. */
enum sv_memory sv_memory_check(const void *start, size_t length, bool write, uint64_t *where);

/* Faults the pages in, where the kernel can. */
bool sv_memory_populate(const void *start, size_t length, bool write);
