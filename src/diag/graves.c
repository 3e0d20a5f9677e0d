/* The most recently destroyed objects. They are freed oldest first, so a context outlasts the objects that were in it.
 */
#include "diag/graves.h"

#include <stdlib.h>

enum {
	MOST_GRAVES = 16384
};

static STAILQ_HEAD(, sv_grave) graves = STAILQ_HEAD_INITIALIZER(graves);
static unsigned count;

void sv_graves_add(struct sv_object *object, void *structure)
{
	struct sv_grave *grave = count < MOST_GRAVES ? malloc(sizeof(*grave)) : STAILQ_FIRST(&graves);

	if (!grave) {
		free(structure);
		return;
	}
	if (count < MOST_GRAVES) {
		count++;
	} else {
		STAILQ_REMOVE_HEAD(&graves, link);
		free(grave->structure);
	}
	grave->structure = structure;
	sv_backtrace_take(&grave->destroyed);
	STAILQ_INSERT_TAIL(&graves, grave, link);
	object->grave = grave;
}
