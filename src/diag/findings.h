/* The reports of --strict. */
#pragma once

#include "diag/backtrace.h"

enum sv_finding {
	SV_FINDING_SEND_CHANGED,
	SV_FINDING_RECEIVE_CHANGED,
	SV_FINDING_UNMAPPED,
	SV_FINDING_DEREGISTERED,
	SV_FINDING_DESTROYED,
	SV_FINDING_INHERITED,
	SV_FINDING_BATCH,
	SV_FINDING_READER,
	/* Legal but not portable, so these do not fail the run. */
	SV_FIRST_WARNING,
	SV_WARNING_SMALL_CQ = SV_FIRST_WARNING,
	SV_WARNING_EMPTY_REGION,
	SV_WARNING_LEFT_OVER,
};

/* An earlier call that a report also shows. */
struct sv_earlier_call {
	const char *title;
	const struct sv_backtrace *trace;
};

/* `fail_run` is called for each finding that is not a warning. */
void sv_findings_open(void (*fail_run)(void));

/* Reports with a backtrace of the call in progress, if `call` names it, and of `earlier`, if that is not NULL. */
sv_cold sv_printf(4, 5) void sv_finding_report(enum sv_finding finding, const char *call,
					       const struct sv_earlier_call *earlier, const char *format, ...);
