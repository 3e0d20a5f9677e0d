/* The beginning and end of a control verb. */
#include "verbs/call.h"

#include "diag/call_faults.h"
#include "diag/log.h"
#include "verbs/probes.h"

int sv_call_begin(const char *verb)
{
	sv_enter();
	sv_rt.adapter.why.text[0] = 0;
	return sv_call_fault(verb);
}

static const char *errno_name(int error)
{
	const char *name = strerrorname_np(error);

	return name ? name : "an unknown errno";
}

int sv_call_end(const char *verb, int error)
{
	const struct sv_why *why = &sv_rt.adapter.why;

	/* Programs find out what a device has by trying. */
	if (error && why->text[0] && why->reason != SV_UNSUPPORTED)
		sv_explain(&sv_rt.adapter, "%s failed with %s", verb, errno_name(error));
	if (sv_log_tracing())
		sv_log_trace("%s: %s", verb, error ? errno_name(error) : "ok");
	sv_leave();
	if (error)
		errno = error;
	return error;
}

int sv_post_refused(const char *verb, const char *object, uint32_t number, int error)
{
	if (error != ENOMEM || strcmp(verb, "ibv_post_recv") != 0 || !sv_overfills_knowingly())
		sv_explain(&sv_rt.adapter, "%s %u: %s failed with %s", object, number, verb, errno_name(error));
	errno = error;
	return error;
}
