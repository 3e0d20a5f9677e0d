/* The beginning and end of a control verb. */
#include "verbs/call.h"

#include "diag/call_faults.h"
#include "diag/log.h"
#include "diag/suppressions.h"
#include "process/held_back.h"
#include "verbs/strict.h"

/* NULL for an object that has none. */
static const uint32_t *public_handle(struct sv_subject subject)
{
	static const size_t offsets[SV_KINDS] = {
		[SV_KIND_QP] = offsetof(struct ibv_qp, handle), [SV_KIND_SRQ] = offsetof(struct ibv_srq, handle),
		[SV_KIND_MW] = offsetof(struct ibv_mw, handle), [SV_KIND_MR] = offsetof(struct ibv_mr, handle),
		[SV_KIND_AH] = offsetof(struct ibv_ah, handle), [SV_KIND_CQ] = offsetof(struct ibv_cq, handle),
		[SV_KIND_PD] = offsetof(struct ibv_pd, handle),
	};

	return subject.ibv && subject.kind < SV_KINDS && offsets[subject.kind]
		       ? (const uint32_t *)((char *)subject.ibv + offsets[subject.kind])
		       : NULL;
}

/* The handle is all that libibverbs tells the kernel of an object, so a wrong one is ENOENT there. */
static int check_handle(struct sv_subject subject)
{
	const uint32_t *handle = public_handle(subject);
	uint32_t given = handle ? sv_subject_object(subject)->handle : 0;

	if (!given || *handle == given)
		return 0;
	sv_refuse(sv_thread_why(), SV_BAD_ARGUMENT, "the object's handle has been overwritten: it is %u, and was %u",
		  *handle, given);
	return ENOENT;
}

/* On a device that is gone, a program can only fetch its last events and clean up. */
static sv_cold int check_removed(const char *verb, struct sv_subject subject)
{
	static const char *const allowed[] = { "destroy", "dealloc", "dereg",    "free",
					       "close",   "detach",  "unimport", "_event" };
	int device = sv_subject_device(subject);

	for (size_t i = 0; i < SV_COUNT(allowed); i++)
		if (strstr(verb, allowed[i]))
			return 0;
	if (!sv_device_is_removed(device))
		return 0;
	return sv_refuse(sv_thread_why(), SV_INJECTED, "%s was removed by --fault device=removed",
			 sv_rt.node.devices[device].ibv.name);
}

int sv_call_begin_on(const char *verb, struct sv_subject subject)
{
	sv_runtime_enter();

	int error = sv_call_check(verb, subject);

	return !error && sv_unlikely(sv_rt.inject.outages.removed) ? check_removed(verb, subject) : error;
}

int sv_call_check(const char *verb, struct sv_subject subject)
{
	sv_thread_why()->text[0] = 0;
	sv_trace_begin(subject);

	int error = sv_strict_check_use(verb, subject);

	if (!error)
		error = check_handle(subject);
	return error ? error : sv_call_fault_on(verb, subject);
}

int sv_call_report(const char *verb, int error)
{
	const struct sv_why *why = sv_thread_why();
	bool has_cause = error && why->text[0];

	/* Programs find out what a device has by trying. But whoever gives a profile wants to know what it lacks. */
	if (has_cause && (!sv_reason_is_absence(why->reason) || sv_rt.node.settings.profile || sv_log_tracing()))
		sv_explain(&sv_rt.node.adapter, "%s failed with %s", verb, sv_errno_name(error));
	sv_trace_end(verb, error, has_cause);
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
		if (public_handle(made))
			sv_subject_object(made)->handle = *public_handle(made);
		sv_strict_check_made(verb, made);
		sv_trace_made(made);
	}
	sv_held_back_settle(verb, error);
	return sv_call_end(verb, error) ? NULL : made.ibv;
}

/* Some libraries post receives until one does not fit. Returns false if a suppression says that this one does. */
static bool explains_full_queue(void)
{
	struct sv_backtrace here;
	const struct sv_backtrace *traces[] = { &here };

	sv_backtrace_take(&here);
	if (sv_is_suppressed(SV_REFUSAL_QUEUE_FULL, traces, 1))
		return false;
	if (sv_rt.node.settings.strict)
		sv_suppression_append(SV_REFUSAL_QUEUE_FULL, &here, sv_thread_why()->text, SV_WHY_TEXT);
	return true;
}

int sv_post_refused(const char *verb, const char *object, uint32_t number, int error)
{
	const struct sv_qp *qp = strcmp(object, "QP") == 0 ? sv_qp_find(&sv_rt.node.adapter, number) : NULL;
	bool expected = error == ENOMEM && strcmp(verb, "ibv_post_recv") == 0 && !explains_full_queue();

	if (qp && !expected)
		sv_explain(&sv_rt.node.adapter, "%s: %s failed with %s", sv_qp_name(qp).text, verb,
			   sv_errno_name(error));
	else if (!expected)
		sv_explain(&sv_rt.node.adapter, "%s %u: %s failed with %s", object, number, verb, sv_errno_name(error));
	errno = error;
	return error;
}

static __attribute__((destructor)) void report_at_exit(void)
{
	if (!sv_try_enter(&sv_rt.datapath))
		return;
	if (sv_rt.datapath.node) {
		sv_held_back_explain();
		sv_strict_check_left_over();
	}
	sv_runtime_leave();
}
