/* The beginning and end of a control verb. */
#include "verbs/call.h"

#include "diag/call_faults.h"
#include "diag/log.h"
#include "quirks/held_back.h"
#include "quirks/probes.h"
#include "verbs/strict.h"

#include <stdarg.h>
#include <stdio.h>

/* What the trace will say of the call in progress. It is the thread's, since a call may leave the lock to wait. */
static _Thread_local char notes[320];

void sv_call_note(const char *format, ...)
{
	va_list arguments;

	if (!sv_log_tracing())
		return;
	size_t used = strlen(notes);

	va_start(arguments, format);
	vsnprintf(notes + used, sizeof(notes) - used, format, arguments);
	va_end(arguments);
}

int sv_call_begin_on(const char *verb, struct sv_subject subject)
{
	sv_runtime_enter();
	return sv_call_check(verb, subject);
}

int sv_call_check(const char *verb, struct sv_subject subject)
{
	sv_thread_why()->text[0] = 0;
	if (sv_log_tracing() && subject.ibv)
		snprintf(notes, sizeof(notes), ", on %s", sv_subject_name(subject).text);

	int error = sv_strict_check_use(verb, subject);

	return error ? error : sv_call_fault(verb);
}

static const char *errno_name(int error)
{
	const char *name = strerrorname_np(error);

	return name ? name : "an unknown errno";
}

int sv_call_report(const char *verb, int error)
{
	const struct sv_why *why = sv_thread_why();
	bool has_cause = error && why->text[0];

	/* Programs find out what a device has by trying. But whoever gives a profile wants to know what it lacks. */
	if (has_cause && (why->reason != SV_UNSUPPORTED || sv_rt.node.settings.profile || sv_log_tracing()))
		sv_explain(&sv_rt.node.adapter, "%s failed with %s", verb, errno_name(error));
	if (sv_log_tracing()) {
		/* A program that polls its descriptors would fill the trace. */
		if (error != EAGAIN || has_cause)
			sv_log_trace("%s: %s%s", verb, error ? errno_name(error) : "ok", notes);
		notes[0] = '\0';
	}
	if (error)
		errno = error;
	return error;
}

int sv_call_end(const char *verb, int error)
{
	sv_call_report(verb, error);
	sv_runtime_leave();
	return error;
}

void *sv_call_end_made(const char *verb, int error, struct sv_subject made)
{
	if (!error) {
		sv_strict_check_made(verb, made);
		if (sv_log_tracing() && made.kind != SV_SUBJECT_NONE)
			sv_call_note(", made %s", sv_subject_name(made).text);
	}
	return sv_call_end(verb, error) ? NULL : made.ibv;
}

int sv_post_refused(const char *verb, const char *object, uint32_t number, int error)
{
	const struct sv_qp *qp = strcmp(object, "QP") == 0 ? sv_qp_find(&sv_rt.node.adapter, number) : NULL;
	bool expected = error == ENOMEM && strcmp(verb, "ibv_post_recv") == 0 && sv_overfills_knowingly(&sv_rt.node);

	if (qp && !expected)
		sv_explain(&sv_rt.node.adapter, "%s: %s failed with %s", sv_qp_name(qp).text, verb, errno_name(error));
	else if (!expected)
		sv_explain(&sv_rt.node.adapter, "%s %u: %s failed with %s", object, number, verb, errno_name(error));
	errno = error;
	return error;
}

static __attribute__((destructor)) void report_at_exit(void)
{
	if (!sv_try_enter(&sv_rt.datapath))
		return;
	if (sv_rt.datapath.node) {
		sv_held_back_explain(&sv_rt.node.adapter);
		sv_strict_check_left_over();
	}
	sv_runtime_leave();
}
