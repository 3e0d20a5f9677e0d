/* The line that --trace gives each control call. Without --trace these do nothing. */
#pragma once

#include "diag/subject.h"

void sv_trace_begin(struct sv_subject subject);

/* These add to the line of the thread's call in progress. */
void sv_call_note(const char *format, ...) sv_printf(1, 2);
void sv_trace_made(struct sv_subject made);
void sv_trace_new_qp(enum ibv_qp_type type, const struct ibv_qp_cap *cap);
void sv_trace_qp_change(const struct ibv_qp_attr *attr, int mask);

/* `has_cause` tells a real failure with EAGAIN from a descriptor that had nothing to read. */
void sv_trace_end(const char *call, int error, bool has_cause);

void sv_trace_cm_event(const char *name, int status, const void *id);

/* "EINVAL" */
const char *sv_errno_name(int error);
