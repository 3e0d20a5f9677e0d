/* A table of the last write to each small granule of memory, indexed by a hash of its address. */
#include "diag/device_writes.h"

#include "base/random.h"

#include <stdlib.h>

enum {
	GRANULE_BITS = 4,
	CELL_BITS = 20,
	CELLS = 1 << CELL_BITS
};

static uint64_t *cells;
static uint64_t moments, everything_written_at;

/* Neighbours stay neighbours, and each stretch as long as the table starts at a place of its own. */
static size_t cell_of(uintptr_t granule)
{
	return (granule + sv_mix(granule >> CELL_BITS)) % CELLS;
}

uint64_t sv_device_writes_now(void)
{
	return moments;
}

void sv_device_writes_note(uintptr_t address, size_t length)
{
	if (!length)
		return;
	moments++;
	if (!cells)
		cells = calloc(CELLS, sizeof(*cells));
	if (!cells || length >> GRANULE_BITS >= CELLS) {
		everything_written_at = moments;
		return;
	}
	for (uintptr_t granule = address >> GRANULE_BITS; granule <= (address + length - 1) >> GRANULE_BITS; granule++)
		cells[cell_of(granule)] = moments;
}

bool sv_device_wrote_since(uint64_t moment, uintptr_t address, size_t length)
{
	if (everything_written_at > moment)
		return true;
	if (!cells || !length)
		return false;
	for (uintptr_t granule = address >> GRANULE_BITS; granule <= (address + length - 1) >> GRANULE_BITS; granule++)
		if (cells[cell_of(granule)] > moment)
			return true;
	return false;
}
