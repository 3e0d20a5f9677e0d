/* Under --strict a destroyed object's memory is kept for a while, so that a late use is reported and does no harm. */
#pragma once

#include "core/adapter.h"
#include "diag/backtrace.h"

struct sv_grave {
	STAILQ_ENTRY(sv_grave) link;
	void *structure;
	struct sv_backtrace destroyed;
};

/* Stands in for free(structure), and sets object->grave. The caller holds the adapter's lock. */
void sv_graves_add(struct sv_object *object, void *structure);

/* Reports the use of a destroyed object and returns EINVAL; or, with no grave, of an inherited one, and returns 0. */
int sv_graves_report_use(const char *call, const char *name, const struct sv_grave *grave);
