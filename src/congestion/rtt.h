/* A path's round-trip time, estimated as in RFC 9002, section 5. */
#pragma once

#include "base/compiler.h"

/* It starts zeroed. */
struct sv_rtt {
	sv_time smoothed, variation, least;
};

void sv_rtt_sample(struct sv_rtt *rtt, sv_time took);
/* How long an answer may take before a probe is sent: the PTO of section 6.2. */
sv_time sv_rtt_probe_timeout(const struct sv_rtt *rtt);
