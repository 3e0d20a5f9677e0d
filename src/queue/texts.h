/* The texts that a QP keeps for later explanations. */
#pragma once

#include "core/diagnostics.h"
#include "queue/qp.h"

/* NULL if there is none. */
static inline const char *sv_qp_text(const struct sv_qp *qp, enum sv_qp_text which)
{
	return qp->object.diagnostics ? qp->object.diagnostics->qp.texts[which] : NULL;
}

/* Replaces it; NULL clears it. */
sv_noinline void sv_qp_keep_text(struct sv_qp *qp, enum sv_qp_text which, const char *text, size_t length);
void sv_qp_forget_texts(struct sv_qp *qp);
