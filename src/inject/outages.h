/* The faults that come at a chosen time or send request: a request's status, the port down and up, a peer lost. */
#pragma once

#include "inject/inject.h"

/* Times count from the first call in the process. Returns an errno, with the facts in sv_thread_why(). */
int sv_outages_open(struct sv_inject *inject);

/* Counts a request that has been queued and not yet begun, and may doom it. */
void sv_outages_count_request(struct sv_inject *inject, const struct sv_qp *qp, struct sv_wqe *wqe);
