/* Explanations of waits that break no rule, and that a program's author would not guess. Under the shard's lock. */
#pragma once

#include "queue/qp.h"

/*
 * The CQ was armed with completions in it. They raise no event, which is explained if they then stay unpolled. Returns
 * whether it started a timer.
 */
bool sv_stall_watch_cq(struct sv_cq *cq, void *caller);
void sv_stall_forget_cq(struct sv_cq *cq);

/* The QP's oldest request now waits out an RNR NAK with this timer. */
void sv_stall_note_rnr(struct sv_qp *qp, unsigned timer_code);

/* A request on the wire went unanswered: adds to `why` what this end knows to be wrong with its path. */
void sv_stall_add_path(const struct sv_qp *qp);
