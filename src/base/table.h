/* Objects by index. A freed index waits in line behind others, so that a stale number seldom finds a new object. */
#pragma once

#include "base/compiler.h"

struct sv_table {
	uintptr_t *cells; /* an object, or the next free index shifted left with the low bit set */
	uint32_t room, used;
	uint32_t free_count, first_free, last_free;
};

/* Index 0 is never given out. Reuse starts once `quarantine` indexes are free, or at `limit`. Returns 0 on failure. */
uint32_t sv_table_add(struct sv_table *table, void *object, uint32_t limit, uint32_t quarantine);
void sv_table_remove(struct sv_table *table, uint32_t index);
void sv_table_clear(struct sv_table *table);

static inline void *sv_table_get(const struct sv_table *table, uint32_t index)
{
	return index < table->used && !(table->cells[index] & 1) ? (void *)table->cells[index] : NULL;
}
