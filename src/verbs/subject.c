/* Finds an object's common part. */
#include "verbs/subject.h"

struct sv_object *sv_subject_object(struct sv_subject subject)
{
	static const size_t offsets[] = {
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
