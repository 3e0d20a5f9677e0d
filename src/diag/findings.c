/* Puts a finding's text and backtraces together. */
#include "diag/findings.h"

#include "diag/log.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>

static void (*on_finding)(void);

void sv_findings_open(void (*fail_run)(void))
{
	struct sv_backtrace first;

	on_finding = fail_run;
	/* The first backtrace loads the unwinder, which is better done now than in the middle of a post. */
	sv_backtrace_take(&first);
}

void sv_finding_report(enum sv_finding finding, const char *call, const struct sv_earlier_call *earlier,
		       const char *format, ...)
{
	bool warning = finding >= SV_FIRST_WARNING;
	int saved_errno = errno;
	struct sv_backtrace here;
	char text[3072];
	va_list arguments;

	if (!sv_log_admits(SV_LOG_STRICT + finding))
		return;
	int used = snprintf(text, sizeof(text), "strict%s: ", warning ? " warning" : "");

	va_start(arguments, format);
	vsnprintf(text + used, sizeof(text) - (size_t)used, format, arguments);
	va_end(arguments);
	if (call) {
		sv_backtrace_take(&here);
		sv_backtrace_append(&here, call, text, sizeof(text));
	}
	if (earlier)
		sv_backtrace_append(earlier->trace, earlier->title, text, sizeof(text));
	if (warning) {
		sv_log_explain(SV_LOG_STRICT + finding, text);
	} else {
		sv_log_report(SV_LOG_STRICT + finding, text);
		on_finding();
	}
	errno = saved_errno;
}
