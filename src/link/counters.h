/*
 * The fabric's counters file: one page for each process slot. A slot's counters are never cleared, so the sum over
 * all slots is the port's total since the fabric was made. The file is sparse; read it with pread, since touching a
 * hole of a full file system through a mapping raises SIGBUS.
 */
#pragma once

#include "base/counters.h"
#include "base/path.h"

#define SV_COUNTERS_FILE "counters.1"

struct sv_slot_counters {
	struct sv_counters device[SV_MAX_DEVICES];
};

#define SV_COUNTERS_FILE_SIZE (SV_SLOTS * sizeof(struct sv_slot_counters))
