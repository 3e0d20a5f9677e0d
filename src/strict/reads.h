/* What may happen to a READ before its completion is polled. The caller holds the shards' lock. */
#pragma once

#include "queue/qp.h"

/* After a post of the requests from count `first` on: reports one that needs a fence. `call` is static. */
void sv_reads_post(struct sv_qp *qp, uint32_t first, const char *call);

/* The program has polled one of the QP's completions: warns of a READ whose source has changed meanwhile. */
void sv_reads_polled(struct sv_qp *qp, enum ibv_wc_status status);

void sv_reads_forget(struct sv_qp *qp);
