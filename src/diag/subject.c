/* Names an object from its public structure alone, so any device may have made it. */
#include "diag/subject.h"

#include <stdio.h>

struct sv_subject_name sv_subject_name(struct sv_subject subject)
{
	struct sv_subject_name name = { "" };
	const struct ibv_mr *mr = subject.ibv;

#define NAME(...) (snprintf(name.text, sizeof(name.text), __VA_ARGS__), name)
#define AS(type) ((const struct type *)subject.ibv)
	switch (subject.ibv ? subject.kind : SV_SUBJECT_NONE) {
	case SV_KIND_AUXILIARY:
		return NAME("%s %u", AS(sv_auxiliary)->name, AS(sv_auxiliary)->number);
	case SV_KIND_QP:
		return NAME("QP %u", AS(ibv_qp)->qp_num);
	case SV_KIND_SRQ:
		return NAME("SRQ %u", AS(ibv_srq)->handle);
	case SV_KIND_MW:
		return NAME("MW rkey 0x%x", AS(ibv_mw)->rkey);
	case SV_KIND_MR:
		return NAME("MR lkey 0x%x rkey 0x%x (%zu bytes at 0x%zx)", mr->lkey, mr->rkey, mr->length,
			    (size_t)mr->addr);
	case SV_KIND_AH:
		return NAME("AH %u", AS(ibv_ah)->handle);
	case SV_KIND_CQ:
		return NAME("CQ %u (cqe %d)", AS(ibv_cq)->handle, AS(ibv_cq)->cqe);
	case SV_KIND_XRCD:
		return NAME("XRC domain %p", subject.ibv);
	case SV_KIND_DM:
		return NAME("device memory %u", SV_DM_HANDLE(AS(ibv_dm)));
	case SV_KIND_PD:
		return NAME("PD %u", AS(ibv_pd)->handle);
	case SV_KIND_TD:
		return NAME("thread domain %p", subject.ibv);
	case SV_SUBJECT_CONTEXT:
		return NAME("the context of %s", AS(ibv_context)->device->name);
	case SV_SUBJECT_CHANNEL:
		return NAME("the channel with fd %d", AS(ibv_comp_channel)->fd);
	default:
		return name;
	}
#undef AS
#undef NAME
}
