/* Counts a process's calls of the functions that --fault names, and picks those that fail. */
#include "diag/call_faults.h"

#include "diag/fault_spec.h"
#include "diag/log.h"
#include "os/lock.h"

#include <inttypes.h>
#include <pthread.h>
#include <string.h>

_Atomic bool sv_call_faults_armed;

/* Nothing is taken under the lock. */
static struct {
	struct sv_lock lock;
	bool knows_of_forks;
	unsigned count;
	struct sv_call_rule rules[SV_MAX_FAULT_RULES];
	uint64_t calls[SV_MAX_FAULT_RULES];
} armed;

/* The Nth call is the process's own. */
static void count_afresh(void)
{
	armed.lock = (struct sv_lock){ 0 };
	memset(armed.calls, 0, sizeof(armed.calls));
}

void sv_call_faults_arm(const struct sv_faults *faults)
{
	if (!armed.knows_of_forks)
		pthread_atfork(NULL, NULL, count_afresh);
	armed.knows_of_forks = true;
	sv_lock(&armed.lock);
	armed.count = faults->call_count;
	memcpy(armed.rules, faults->calls, sizeof(armed.rules));
	memset(armed.calls + armed.count, 0, (SV_MAX_FAULT_RULES - armed.count) * sizeof(*armed.calls));
	sv_unlock(&armed.lock);
	atomic_store_explicit(&sv_call_faults_armed, faults->call_count > 0, memory_order_relaxed);
}

static bool applies(const struct sv_call_rule *rule, const char *function, int device)
{
	return (rule->devices == SV_ALL_DEVICES || (device >= 0 && (rule->devices >> device & 1))) &&
	       sv_call_rule_covers(rule, function);
}

int sv_call_fault_count(const char *function, int device)
{
	struct sv_call_rule hit = { 0 };
	uint64_t nth = 0;

	sv_lock(&armed.lock);
	for (unsigned i = 0; i < armed.count; i++) {
		if (applies(&armed.rules[i], function, device) &&
		    sv_nth_includes(armed.rules[i].nth, ++armed.calls[i]) && !hit.error) {
			hit = armed.rules[i];
			nth = armed.calls[i];
		}
	}
	sv_unlock(&armed.lock);
	if (hit.error)
		sv_log_explainf(SV_LOG_FAULT, "%s failed with %s\ncall %" PRIu64 " was made to fail by --fault",
				hit.function, strerrorname_np(hit.error), nth);
	return hit.error;
}
