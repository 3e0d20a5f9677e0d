/* Puts a finding's text and backtraces together. */
#include "diag/findings.h"

#include "diag/log.h"
#include "diag/suppressions.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>

_Static_assert(SV_LOG_STRICT + SV_FINDINGS <= SV_LOG_HANG, "a kind in the log for each finding");

static void (*on_finding)(void);

void sv_findings_open(void (*fail_run)(void))
{
	struct sv_backtrace first;

	on_finding = fail_run;
	/* The first backtrace loads the unwinder, which is better done now than in the middle of a post. */
	sv_backtrace_take(&first);
}

static sv_printf(5, 0) void report(enum sv_finding finding, const char *call, const struct sv_earlier_call *earlier,
				   size_t count, const char *format, va_list arguments)
{
	bool warning = finding >= SV_FIRST_WARNING;
	const struct sv_backtrace *traces[3] = { NULL };
	size_t trace_count = 0;
	struct sv_backtrace here;
	char text[3072];

	if (call) {
		sv_backtrace_take(&here);
		traces[trace_count++] = &here;
	}
	for (size_t i = 0; i < count && trace_count < SV_COUNT(traces); i++)
		traces[trace_count++] = earlier[i].trace;
	if (sv_is_suppressed(finding, traces, trace_count) || !sv_log_admits(SV_LOG_STRICT + finding))
		return;

	int used = snprintf(text, sizeof(text), "strict%s: ", warning ? " warning" : "");
	size_t room = sizeof(text) - 256; /* the last line must fit */

	vsnprintf(text + used, room - (size_t)used, format, arguments);
	if (call)
		sv_backtrace_append(&here, call, text, room);
	for (size_t i = 0; i < count; i++)
		sv_backtrace_append(earlier[i].trace, earlier[i].title, text, room);
	sv_suppression_append(finding, traces[0], text, sizeof(text));
	if (warning) {
		sv_log_explain(SV_LOG_STRICT + finding, text);
	} else {
		on_finding();
		sv_log_report(SV_LOG_STRICT + finding, text);
	}
}

void sv_finding_report_all(enum sv_finding finding, const char *call, const struct sv_earlier_call *earlier,
			   size_t count, const char *format, ...)
{
	int saved_errno = errno;
	va_list arguments;

	va_start(arguments, format);
	report(finding, call, earlier, count, format, arguments);
	va_end(arguments);
	errno = saved_errno;
}

void sv_finding_report(enum sv_finding finding, const char *call, const struct sv_earlier_call *earlier,
		       const char *format, ...)
{
	int saved_errno = errno;
	va_list arguments;

	va_start(arguments, format);
	report(finding, call, earlier, earlier != NULL, format, arguments);
	va_end(arguments);
	errno = saved_errno;
}
