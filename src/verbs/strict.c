/* The checks of objects' lives. */
#include "verbs/strict.h"

#include "diag/findings.h"
#include "diag/warnings.h"
#include "process/runtime.h"
#include "strict/tombstones.h"

int sv_strict_check_use(const char *verb, struct sv_subject subject)
{
	if (!sv_rt.node.settings.strict || !subject.ibv || subject.kind == SV_SUBJECT_NONE)
		return 0;
	const struct sv_object *object = sv_subject_object(subject);

	if (!sv_object_tombstone(object) &&
	    (subject.kind >= SV_KINDS || !sv_object_is_inherited(&sv_rt.node.adapter, object)))
		return 0;
	return sv_tombstones_report_use(verb, sv_subject_name(subject).text, sv_object_tombstone(object));
}

int sv_strict_check_uses(const char *verb, const struct sv_subject *subjects, size_t count)
{
	int error = 0;

	for (size_t i = 0; i < count && !error; i++)
		error = sv_strict_check_use(verb, subjects[i]);
	return error;
}

static void check_cq_size(const char *verb, struct sv_cq *cq)
{
	uint64_t requests =
		!cq || cq->object.diagnostics->cq.size_warned || cq->ignore_overrun ? 0 : sv_cq_count_feeders(cq, NULL);

	if (!requests || requests <= cq->depth)
		return;
	cq->object.diagnostics->cq.size_warned = true;
	sv_warn_small_cq(verb, &cq->ibv, requests);
}

void sv_strict_check_made(const char *verb, struct sv_subject subject)
{
	if (!sv_rt.node.settings.strict)
		return;
	if (subject.kind == SV_KIND_QP) {
		check_cq_size(verb, sv_qp_of(subject.ibv)->send_cq);
		check_cq_size(verb, sv_qp_of(subject.ibv)->recv_cq);
	} else if (subject.kind == SV_KIND_SRQ) {
		check_cq_size(verb, sv_srq_of(subject.ibv)->cq);
	} else if (subject.kind == SV_KIND_MR && !((struct ibv_mr *)subject.ibv)->length) {
		sv_warn_empty_region(verb, subject.ibv);
	}
}

static unsigned count_own(enum sv_kind kind)
{
	struct sv_open_context *context;
	struct sv_object *object;
	unsigned count = 0;

	LIST_FOREACH (context, &sv_rt.node.contexts, link)
		LIST_FOREACH (object, &context->core.objects[kind], link)
			count += !sv_object_is_inherited(&sv_rt.node.adapter, object);
	return count;
}

void sv_strict_check_left_over(void)
{
	unsigned counts[SV_KINDS];

	if (!sv_rt.node.settings.strict)
		return;
	for (enum sv_kind kind = 0; kind < SV_KINDS; kind++)
		counts[kind] = count_own(kind);
	sv_warn_left_over(counts);
}
