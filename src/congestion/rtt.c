/* The round-trip estimator. */
#include "congestion/rtt.h"

/* Before any sample. Shorter recovers a lost first packet sooner, and probes a long path needlessly. */
#define FIRST_TIMEOUT (100 * SV_MS)
/* What a peer that is a process may add to any answer. Less recovers the last packet sooner, and probes more often. */
#define GRANULARITY (2 * SV_MS)

void sv_rtt_sample(struct sv_rtt *rtt, sv_time took)
{
	took = sv_max(took, 1);
	if (!rtt->smoothed) {
		*rtt = (struct sv_rtt){ .smoothed = took, .variation = took / 2, .least = took };
		return;
	}
	rtt->variation = (3 * rtt->variation + sv_max(rtt->smoothed, took) - sv_min(rtt->smoothed, took)) / 4;
	rtt->smoothed = (7 * rtt->smoothed + took) / 8;
	rtt->least = sv_min(rtt->least, took);
}

sv_time sv_rtt_probe_timeout(const struct sv_rtt *rtt)
{
	return rtt->smoothed ? rtt->smoothed + 4 * rtt->variation + GRANULARITY : FIRST_TIMEOUT;
}
