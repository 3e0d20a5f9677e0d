/* Gathers what there is to say of a call, and logs it when the call ends. */
#include "diag/trace.h"

#include "base/names.h"
#include "diag/log.h"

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

const char *sv_errno_name(int error)
{
	const char *name = strerrorname_np(error);

	return name ? name : "an unknown errno";
}

void sv_trace_begin(struct sv_subject subject)
{
	if (sv_log_tracing() && subject.ibv)
		snprintf(notes, sizeof(notes), ", on %s", sv_subject_name(subject).text);
}

void sv_trace_made(struct sv_subject made)
{
	if (sv_log_tracing() && made.kind != SV_SUBJECT_NONE)
		sv_call_note(", made %s", sv_subject_name(made).text);
}

void sv_trace_new_qp(enum ibv_qp_type type, const struct ibv_qp_cap *cap)
{
	sv_call_note(", as %s with max_send_wr %u and max_recv_wr %u", sv_qp_type_name(type), cap->max_send_wr,
		     cap->max_recv_wr);
}

void sv_trace_qp_change(const struct ibv_qp_attr *attr, int mask)
{
	char names[SV_FLAG_NAMES_SIZE];

	if (!sv_log_tracing())
		return;
	if (mask & IBV_QP_STATE)
		sv_call_note(", to %s", sv_qp_state_name(attr->qp_state));
	if (mask & IBV_QP_DEST_QPN)
		sv_call_note(", dest_qp_num %u", attr->dest_qp_num);
	sv_call_note(", with %s", sv_qp_mask_names((unsigned)mask, names, sizeof(names)));
}

void sv_trace_end(const char *call, int error, bool has_cause)
{
	if (!sv_log_tracing())
		return;
	/* A program that polls its descriptors would fill the trace. */
	if (error != EAGAIN || has_cause)
		sv_log_trace("%s: %s%s", call, error ? sv_errno_name(error) : "ok", notes);
	notes[0] = '\0';
}

void sv_trace_cm_event(const char *name, int status, const void *id)
{
	sv_log_trace("%s with status %d on id %p", name, status, id);
}
