/* Under --strict a destroyed object's memory is kept for a while, so that a late use is reported and does no harm. */
#pragma once

#include "core/diagnostics.h"
#include "diag/backtrace.h"

struct sv_tombstone {
	STAILQ_ENTRY(sv_tombstone) link;
	void *structure;
	struct sv_diagnostics *diagnostics;
	struct sv_backtrace destroyed;
};

/* Stands in for free(structure), and gives the object its tombstone. The caller holds the adapter's lock. */
void sv_tombstones_add(struct sv_object *object, void *structure);

/* Reports the use of a destroyed object and returns EINVAL; or, with no tombstone, of an inherited one, and returns 0.
 */
int sv_tombstones_report_use(const char *call, const char *name, const struct sv_tombstone *tombstone);
