/* The most recently destroyed objects. They are freed oldest first, so a context outlasts the objects that were in it.
 */
#include "strict/tombstones.h"

#include "diag/late_use.h"

#include <stdlib.h>

enum {
	MOST_TOMBSTONES = 16384
};

static STAILQ_HEAD(, sv_tombstone) tombstones = STAILQ_HEAD_INITIALIZER(tombstones);
static unsigned count;

void sv_tombstones_add(struct sv_object *object, void *structure)
{
	struct sv_tombstone *tombstone = NULL;

	if (sv_diagnostics_of(object))
		tombstone = count < MOST_TOMBSTONES ? malloc(sizeof(*tombstone)) : STAILQ_FIRST(&tombstones);
	if (!tombstone) {
		free(object->diagnostics);
		free(structure);
		return;
	}
	if (count < MOST_TOMBSTONES) {
		count++;
	} else {
		STAILQ_REMOVE_HEAD(&tombstones, link);
		free(tombstone->diagnostics);
		free(tombstone->structure);
	}
	tombstone->structure = structure;
	sv_backtrace_take(&tombstone->destroyed);
	STAILQ_INSERT_TAIL(&tombstones, tombstone, link);
	tombstone->diagnostics = object->diagnostics;
	object->diagnostics->tombstone = tombstone;
}

int sv_tombstones_report_use(const char *call, const char *name, const struct sv_tombstone *tombstone)
{
	return sv_late_use_report(call, name, tombstone ? &tombstone->destroyed : NULL);
}
