/* What the parts of the probe share. */
#pragma once

#include "base/compiler.h"

#include <infiniband/verbs.h>
#include <stdio.h>

/* Its exit statuses, which are the softverbs command's. */
enum {
	SV_PROBE_MISUSED = 2,
	SV_PROBE_FAILED = 125
};

/* Prints one line on stderr, and returns SV_PROBE_FAILED. */
sv_printf(1, 2) int sv_probe_fail(const char *format, ...);

/* Returns an exit status. */
int sv_probe_profile(struct ibv_device *device, FILE *out);
