/*
 * The other operation table, for --strict, --chaos, sanitizers and faults of calls and requests. It is installed when a
 * context opens, or when a fault is set later, so the ordinary one has no test for any of them.
 */
#pragma once

#include "process/runtime.h"

#include "queue/qp.h"

static inline bool sv_is_checked(void)
{
	return sv_rt.live.used || sv_rt.inject.observes || sv_rt.inject.chaos.behaviours ||
	       sv_rt.inject.faults.call_count || sv_rt.inject.faults.request_count || sv_rt.inject.faults.outage_count;
}

/* Take and leave the lock, which all shards share here. A report may reach a cancellation point, so that is held off.
 */
void sv_checked_lock(void);
void sv_checked_unlock(void);

/* These wrap what is installed already. */
void sv_checked_post_ops(struct verbs_context *verbs);
void sv_checked_poll_ops(struct verbs_context *verbs);
void sv_checked_poll_install(struct sv_cq *cq);
/* Does all that to every context, CQ and QP, for a fault that is set while they are in use. */
void sv_checked_install_everywhere(void);

/* Stands in for sv_post_chain(). */
int sv_checked_post_chain(const char *verb, struct sv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad,
			  bool whole);

/* In a control call: before a move to ERR or RESET, and before the QP's end. */
void sv_checked_before_stop(struct sv_qp *qp, bool resets);
void sv_checked_end_qp(struct sv_qp *qp);
