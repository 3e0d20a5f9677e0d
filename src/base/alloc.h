/* Memory for what the data path writes, which shares no cache line with another thread's. free() releases it. */
#pragma once

#include "base/compiler.h"

#include <stdlib.h>
#include <string.h>

static inline void *sv_malloc_lines(size_t size)
{
	return aligned_alloc(SV_CACHE_LINE, sv_round_up(size, SV_CACHE_LINE));
}

static inline void *sv_calloc_lines(size_t size)
{
	void *memory = sv_malloc_lines(size);

	return memory ? memset(memory, 0, size) : NULL;
}
