/* Finds an object's common part. */
#include "verbs/subject.h"

struct sv_object *sv_subject_object(struct sv_subject subject)
{
	static const size_t offsets[] = {
		[SV_KIND_AUXILIARY] = offsetof(struct sv_auxiliary, object),
		[SV_KIND_QP] = offsetof(struct sv_qp, object),
		[SV_KIND_SRQ] = offsetof(struct sv_srq, object),
		[SV_KIND_MW] = offsetof(struct sv_mw, object),
		[SV_KIND_MR] = offsetof(struct sv_mr, object),
		[SV_KIND_AH] = offsetof(struct sv_ah, object),
		[SV_KIND_CQ] = offsetof(struct sv_cq, object),
		[SV_KIND_XRCD] = offsetof(struct sv_xrcd, object),
		[SV_KIND_DM] = offsetof(struct sv_dm, object),
		[SV_KIND_PD] = offsetof(struct sv_pd, object),
		[SV_KIND_TD] = offsetof(struct sv_td, object),
		[SV_SUBJECT_CHANNEL] = offsetof(struct sv_channel, object),
	};

	if (subject.kind == SV_SUBJECT_CONTEXT)
		return &sv_open_context_of(subject.ibv)->object;
	return (struct sv_object *)((char *)subject.ibv + offsets[subject.kind]);
}

int sv_subject_device(struct sv_subject subject)
{
	if (!subject.ibv)
		return -1;
	switch (subject.kind) {
	case SV_SUBJECT_CONTEXT:
		return sv_context_of(subject.ibv)->device->index;
	case SV_KIND_AUXILIARY:
		return sv_context_of(((struct sv_auxiliary *)subject.ibv)->context)->device->index;
	/* Each of these begins with its context. */
	case SV_KIND_QP:
	case SV_KIND_SRQ:
	case SV_KIND_MW:
	case SV_KIND_MR:
	case SV_KIND_AH:
	case SV_KIND_CQ:
	case SV_KIND_XRCD:
	case SV_KIND_DM:
	case SV_KIND_PD:
	case SV_KIND_TD:
	case SV_SUBJECT_CHANNEL:
		return sv_context_of(*(struct ibv_context **)subject.ibv)->device->index;
	default:
		return -1;
	}
}
