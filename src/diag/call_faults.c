/* Counts a process's calls of the functions that --fault names, and picks those that fail. */
#include "diag/call_faults.h"

#include "diag/fault_spec.h"
#include "diag/log.h"

#include <inttypes.h>
#include <pthread.h>
#include <stdatomic.h>
#include <string.h>

bool sv_call_faults_armed;

static const struct sv_faults *armed;
static _Atomic uint64_t calls[SV_MAX_FAULT_RULES];

/* The Nth call is the process's own. */
static void count_afresh(void)
{
	for (size_t i = 0; i < SV_COUNT(calls); i++)
		atomic_store_explicit(&calls[i], 0, memory_order_relaxed);
}

void sv_call_faults_arm(const struct sv_faults *faults)
{
	if (!armed)
		pthread_atfork(NULL, NULL, count_afresh);
	armed = faults;
	sv_call_faults_armed = faults->call_count > 0;
}

int sv_call_fault_count(const char *function)
{
	int error = 0;

	for (unsigned i = 0; i < armed->call_count; i++) {
		const struct sv_call_rule *rule = &armed->calls[i];
		uint64_t nth;

		if (!sv_call_rule_covers(rule, function))
			continue;
		nth = atomic_fetch_add_explicit(&calls[i], 1, memory_order_relaxed) + 1;
		if (error || !sv_nth_includes(rule->nth, nth))
			continue;
		error = rule->error;
		sv_log_explainf(SV_LOG_FAULT, "%s failed with %s\ncall %" PRIu64 " was made to fail by --fault",
				rule->function, strerrorname_np(error), nth);
	}
	return error;
}
