/* What a verb acts on or makes, whatever its type, for --trace and --strict. */
#pragma once

#include "core/auxiliary.h"
#include "queue/qp.h"

struct sv_channel;

/* After the values of enum sv_kind. */
enum {
	SV_SUBJECT_CONTEXT = SV_KINDS,
	SV_SUBJECT_CHANNEL,
	SV_SUBJECT_NONE
};

struct sv_subject {
	unsigned kind;
	void *ibv; /* may be NULL */
};

/* clang-format off */
#define SV_SUBJECT(pointer) ((struct sv_subject){ _Generic((pointer), \
	struct sv_auxiliary *: SV_KIND_AUXILIARY, \
	struct ibv_qp *: SV_KIND_QP, struct sv_qp *: SV_KIND_QP, \
	struct ibv_srq *: SV_KIND_SRQ, struct sv_srq *: SV_KIND_SRQ, \
	struct ibv_mw *: SV_KIND_MW, struct sv_mw *: SV_KIND_MW, \
	struct ibv_mr *: SV_KIND_MR, struct sv_mr *: SV_KIND_MR, \
	struct ibv_ah *: SV_KIND_AH, struct sv_ah *: SV_KIND_AH, \
	struct ibv_cq *: SV_KIND_CQ, struct ibv_cq_ex *: SV_KIND_CQ, struct sv_cq *: SV_KIND_CQ, \
	struct ibv_xrcd *: SV_KIND_XRCD, struct sv_xrcd *: SV_KIND_XRCD, \
	struct ibv_dm *: SV_KIND_DM, struct sv_dm *: SV_KIND_DM, \
	struct ibv_pd *: SV_KIND_PD, struct sv_pd *: SV_KIND_PD, \
	struct ibv_td *: SV_KIND_TD, struct sv_td *: SV_KIND_TD, \
	struct ibv_context *: SV_SUBJECT_CONTEXT, \
	struct ibv_comp_channel *: SV_SUBJECT_CHANNEL, struct sv_channel *: SV_SUBJECT_CHANNEL, \
	struct ibv_device **: SV_SUBJECT_NONE), (pointer) })
/* clang-format on */

struct sv_subject_name {
	char text[112];
};

/* "QP 65539", or "" for none. It reads only what stays in a destroyed object. */
struct sv_subject_name sv_subject_name(struct sv_subject subject);
