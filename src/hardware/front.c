/* The front's settings, and the frame round each call: --fault, --trace, and the report of a refusal. */
#include "hardware/front.h"

#include "diag/call_faults.h"
#include "diag/fault_spec.h"
#include "diag/findings.h"
#include "diag/log.h"
#include "diag/suppressions.h"
#include "hardware/requests.h"
#include "hardware/strict.h"
#include "os/mark.h"
#include "os/recovery.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

struct sv_front sv_front;

static struct sv_faults faults;
static bool misconfigured;
static _Thread_local bool inside;
static _Thread_local bool verb_failed; /* in the course of the thread's rdma_cm call */

void *sv_front_look_up(const char *library, const char *function, void *_Atomic *found)
{
	void *address = atomic_load_explicit(found, memory_order_relaxed);

	if (sv_likely(address))
		return address;
	int saved_errno = errno;

	/* RTLD_NEXT would miss a library that the program loaded privately. */
	address = dlsym(dlopen(library, RTLD_LAZY | RTLD_NOLOAD), function);
	atomic_store_explicit(found, address, memory_order_relaxed);
	errno = saved_errno;
	return address;
}

static void fail_run(void)
{
	sv_leave_mark(sv_front.settings.run_dir, SV_MARK_STRICT);
}

void sv_front_mark_traffic(void)
{
	int saved_errno = errno;

	sv_leave_mark(sv_front.settings.run_dir, SV_MARK_TRAFFIC);
	atomic_store_explicit(&sv_front.traffic_known, true, memory_order_relaxed);
	errno = saved_errno;
}

static bool faults_data_path(void)
{
	static const char *const verbs[] = { "ibv_post_send",     "ibv_post_recv", "ibv_post_srq_recv",
					     "ibv_post_srq_ops",  "ibv_poll_cq",   "ibv_start_poll",
					     "ibv_req_notify_cq", "ibv_next_poll", "ibv_wr_complete" };

	for (unsigned i = 0; i < faults.call_count; i++)
		for (size_t j = 0; j < SV_COUNT(verbs); j++)
			if (sv_call_rule_covers(&faults.calls[i], verbs[j]))
				return true;
	return false;
}

static void enter_child(void)
{
	sv_front.epoch++;
	sv_requests_enter_child();
	sv_front_unlock();
}

static void start(void)
{
	const struct sv_settings *settings = &sv_front.settings;
	char error[SV_WHY_TEXT];

	misconfigured = !sv_settings_read(&sv_front.settings, secure_getenv, error, sizeof(error)) ||
			!sv_suppressions_load(settings->strict || settings->suppress ? settings->suppress
										     : SV_KNOWN_SUPPRESSIONS,
					      error, sizeof(error)) ||
			!sv_faults_parse(settings->fault, &faults, error, sizeof(error));
	if (misconfigured) {
		sv_log_report(SV_LOG_SETUP, error);
		return;
	}
	sv_log_open(settings);
	sv_log_defer_by(sv_front_log_moment, NULL);
	sv_call_faults_arm(&faults);
	if (settings->strict) {
		sv_findings_open(fail_run);
		sv_recovery_install();
	}
	sv_front.traffic_known = !settings->expect_traffic;
	sv_front.tracks_requests = !settings->quiet || settings->strict;
	sv_front.watches_data_path = sv_front.tracks_requests || settings->expect_traffic || faults_data_path();
	pthread_atfork(sv_front_lock, sv_front_unlock, enter_child);
}

static int configure(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, start);
	return misconfigured ? EINVAL : 0;
}

bool sv_front_step_in(void)
{
	bool was_inside = inside;

	inside = true;
	return was_inside;
}

void sv_front_step_out(bool was_inside)
{
	inside = was_inside;
}

int sv_front_admit(const char *verb, struct sv_subject subject)
{
	if (sv_likely(!sv_front.settings.strict && !sv_call_faults_armed) || inside)
		return 0;
	int error = sv_front_check_use(verb, subject);

	if (!error)
		error = sv_call_fault(verb);
	return error ? errno = error : 0;
}

struct sv_front_call sv_front_begin(const char *verb, struct sv_subject subject)
{
	struct sv_front_call call = { .verb = verb, .watched = !inside, .errno_after = errno };

	if (!call.watched)
		return call;
	if (!(call.error = configure()))
		call.error = sv_front_admit(verb, subject);
	if (call.error)
		call.result = call.errno_after = call.error;
	if (!sv_front_is_destroyed(subject))
		sv_trace_begin(subject);
	sv_thread_why()->text[0] = '\0';
	inside = true;
	return call;
}

/* Verbs return an errno, its negative, or -1. */
void sv_front_took_result(struct sv_front_call *call, int result)
{
	call->forwarded = true;
	call->result = result;
	call->error = result == -1 ? (errno ? errno : -1) : abs(result);
	if (errno)
		call->errno_after = errno;
}

void *sv_front_took_object(struct sv_front_call *call, void *object)
{
	sv_front_took_result(call, object ? 0 : -1);
	return object;
}

/* A call can break one of our rules and still fail for another cause, which an errno such as ETIMEDOUT shows. */
bool sv_front_wants_reason(const struct sv_front_call *call)
{
	int error = call->error;

	return call->watched && call->forwarded && !sv_front.settings.quiet &&
	       (error == EINVAL || error == ENOMEM || error == EOPNOTSUPP || error == EBUSY || error == EFAULT ||
		error == ENODATA || error == ENOSPC || error == ENOENT || error == -1);
}

/* These name their own cause, and are what a program hears as it waits, or finds out what the machine has. */
static bool is_routine(int error)
{
	return error == EOPNOTSUPP || error == EPROTONOSUPPORT || error == ENOSYS || error == ENODATA ||
	       error == ENODEV || error == EADDRINUSE || error == EADDRNOTAVAIL;
}

void sv_front_explain(const char *queue, const char *verb, int error)
{
	struct sv_why *why = sv_thread_why();

	if (error == EAGAIN || error == EINTR)
		return;
	if (why->text[0] ? why->reason == SV_UNSUPPORTED && !sv_log_tracing() : is_routine(error))
		return;
	if (!why->text[0])
		sv_refuse(why, SV_SYSTEM,
			  "the refusal is the driver's or the kernel's; softverbs sees no reason for it");
	sv_log_explainf(why->reason, "%s%s%s failed with %s\n%s", queue ? queue : "", queue ? ": " : "", verb,
			sv_errno_name(error), why->text);
}

int sv_front_end(struct sv_front_call *call)
{
	if (call->watched) {
		if (call->error && call->forwarded && !call->expected)
			sv_front_explain(NULL, call->verb, call->error);
		sv_trace_end(call->verb, call->error, !call->forwarded);
		verb_failed |= call->error && (call->expected || !is_routine(call->error));
		inside = false;
	}
	errno = call->errno_after;
	return call->result;
}

int sv_front_end_minus_one(struct sv_front_call *call)
{
	int result = sv_front_end(call);

	return call->forwarded ? result : -1;
}

void *sv_front_end_made(struct sv_front_call *call, struct sv_subject made)
{
	if (sv_front_succeeded(call))
		sv_trace_made(made);
	sv_front_end(call);
	return made.ibv;
}

int sv_front_cm_begin(const char *call)
{
	int saved_errno = errno, error = configure();

	verb_failed = false;
	errno = saved_errno;
	return error ? error : sv_call_fault(call);
}

void sv_front_cm_end(const char *call, int error, bool forwarded)
{
	sv_thread_why()->text[0] = '\0';
	if (error && forwarded && !verb_failed)
		sv_front_explain(NULL, call, error);
	sv_trace_end(call, error, !forwarded);
}

void sv_front_cm_event(const char *name, int status, const void *id)
{
	sv_trace_cm_event(name, status, id);
}
