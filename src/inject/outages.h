/* The faults that come at a chosen time or send request: a request's status, a port or a peer lost, a device removed.
 */
#pragma once

#include "inject/inject.h"

/* Times count from the first call in the process. Returns an errno, with the facts in sv_thread_why(). */
int sv_outages_open(struct sv_inject *inject);

/* Counts a request that has been queued and not yet begun, and may doom it. */
void sv_outages_count_request(struct sv_inject *inject, const struct sv_qp *qp, struct sv_wqe *wqe);

/* How long ago times began to count. */
sv_time sv_outages_elapsed(const struct sv_inject *inject);
/* Makes room in the rules by removing those that have happened. */
void sv_outages_drop_past(struct sv_inject *inject);
/* The rules are gone: undoes what they did. */
void sv_outages_end(struct sv_inject *inject);
