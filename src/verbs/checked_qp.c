/* What --strict and --chaos do as a QP is stopped, reset or destroyed. Without them each step does nothing. */
#include "strict/lost_sends.h"
#include "strict/posted_wrs.h"
#include "strict/reads.h"
#include "verbs/checked.h"

void sv_checked_before_stop(struct sv_qp *qp, bool resets)
{
	if (resets && sv_rt.node.settings.strict)
		sv_lost_sends_note(qp);
	sv_chaos_release(qp);
	sv_posted_wrs_close(&qp->object);
	sv_reads_forget(qp);
}

void sv_checked_end_qp(struct sv_qp *qp)
{
	sv_checked_before_stop(qp, false);
	sv_lost_sends_forget(qp);
	sv_chaos_forget(qp);
}
