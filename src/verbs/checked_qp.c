/* What --strict and --chaos do as a QP is stopped, reset or destroyed. Without them each step does nothing. Also the
 * late installing of the checked routines. */
#include "device/events.h"
#include "strict/lost_sends.h"
#include "strict/posted_wrs.h"
#include "strict/reads.h"
#include "verbs/checked.h"
#include "verbs/ops.h"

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

/* Other threads may be calling through these pointers, and either routine serves them. */
void sv_checked_install_everywhere(void)
{
	struct sv_open_context *context;
	struct sv_object *object;

	LIST_FOREACH (context, &sv_rt.node.contexts, link) {
		sv_checked_poll_ops(&context->core.verbs);
		sv_checked_post_ops(&context->core.verbs);
		LIST_FOREACH (object, &context->core.objects[SV_KIND_CQ], link)
			if (sv_container_of(object, struct sv_cq, object)->extended)
				sv_checked_poll_install(sv_container_of(object, struct sv_cq, object));
		LIST_FOREACH (object, &context->core.objects[SV_KIND_QP], link)
			sv_builder_check_posts(sv_container_of(object, struct sv_qp, object));
	}
}
