/*
 * The fabric's counters file: one page for each endpoint. Its counters are never cleared, so the sum over all pages is
 * the port's total since the fabric was made. The file is sparse; it is read with pread, since touching a hole of a
 * full file system through a mapping raises SIGBUS.
 */
#pragma once

#include "base/counters.h"
#include "base/path.h"

#define SV_COUNTERS_FILE "counters.2"

struct sv_endpoint_counters {
	struct sv_counters device[SV_MAX_DEVICES];
};

#define SV_COUNTERS_FILE_SIZE (SV_ENDPOINTS * sizeof(struct sv_endpoint_counters))

/* Adds what the process in `slot`, or with 0 every process, has counted for a device, or for SV_ANY_DEVICE. */
void sv_counters_add(int fabric_directory, unsigned slot, unsigned device, uint64_t sum[SV_COUNTERS_USED]);
