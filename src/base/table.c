/* The growth of a table, and its line of free indexes. */
#include "base/table.h"

#include <stdlib.h>

static uint32_t fresh_index(struct sv_table *table, uint32_t limit)
{
	if (table->used >= limit)
		return 0;
	if (table->used == table->room) {
		uint32_t room = table->room ? 2 * table->room : 64;
		uintptr_t *cells = realloc(table->cells, room * sizeof(*cells));

		if (!cells)
			return 0;
		table->cells = cells;
		table->room = room;
	}
	if (!table->used)
		table->cells[table->used++] = 0;
	return table->used++;
}

uint32_t sv_table_add(struct sv_table *table, void *object, uint32_t limit, uint32_t quarantine)
{
	uint32_t index = table->free_count > quarantine ? 0 : fresh_index(table, limit);

	if (!index && table->free_count) {
		index = table->first_free;
		table->first_free = (uint32_t)(table->cells[index] >> 1);
		table->free_count--;
	}
	if (index)
		table->cells[index] = (uintptr_t)object;
	return index;
}

void sv_table_remove(struct sv_table *table, uint32_t index)
{
	table->cells[index] = 1;
	if (table->free_count++)
		table->cells[table->last_free] = (uintptr_t)index << 1 | 1;
	else
		table->first_free = index;
	table->last_free = index;
}

void sv_table_clear(struct sv_table *table)
{
	free(table->cells);
	*table = (struct sv_table){ 0 };
}
