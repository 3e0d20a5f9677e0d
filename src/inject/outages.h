/* The faults that come at a chosen time or send request: a request's status, the port down and up, a peer lost. */
#pragma once

#include "process/runtime.h"

/* Times count from the first call in the process. Returns an errno, with the facts in sv_thread_why(). */
int sv_outages_open(void);
/* In a forked child, which counts afresh. */
void sv_outages_forget(void);

/* Counts a request that has been queued and not yet begun, and may doom it. */
void sv_outages_count_request(const struct sv_qp *qp, struct sv_wqe *wqe);

bool sv_outages_peer_is_lost(void);
