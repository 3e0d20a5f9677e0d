/* The findings of --strict about an object that is no longer the caller's. */
#pragma once

#include "diag/findings.h"

/* Reports the use of a destroyed object and returns EINVAL; or, with NULL, of an inherited one, and returns 0. */
int sv_late_use_report(const char *call, const char *name, const struct sv_backtrace *destroyed);
