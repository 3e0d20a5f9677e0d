/* The most recently destroyed objects. They are freed oldest first, so a context outlasts the objects that were in it.
 */
#include "diag/graves.h"

#include "diag/findings.h"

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

int sv_graves_report_use(const char *call, const char *name, const struct sv_grave *grave)
{
	if (!grave) {
		sv_finding_report(SV_FINDING_INHERITED, call, NULL,
				  "%s uses %s in a forked child\non hardware it is still the parent's", call, name);
		return 0;
	}
	sv_finding_report(SV_FINDING_DESTROYED, call,
			  &(struct sv_earlier_call){ "the call that destroyed it", &grave->destroyed },
			  "%s uses %s after it was destroyed", call, name);
	return errno = EINVAL;
}
