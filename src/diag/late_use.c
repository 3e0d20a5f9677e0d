/* The texts of those two findings. */
#include "diag/late_use.h"

#include <errno.h>

int sv_late_use_report(const char *call, const char *name, const struct sv_backtrace *destroyed)
{
	if (!destroyed) {
		sv_finding_report(SV_FINDING_INHERITED, call, NULL,
				  "%s uses %s in a forked child\non hardware it is still the parent's", call, name);
		return 0;
	}
	sv_finding_report(SV_FINDING_DESTROYED, call,
			  &(struct sv_earlier_call){ "the call that destroyed it", destroyed },
			  "%s uses %s after it was destroyed", call, name);
	return errno = EINVAL;
}
