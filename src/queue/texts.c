/* Keeps a QP's texts among its diagnostics. */
#include "queue/texts.h"

#include <stdlib.h>

void sv_qp_keep_text(struct sv_qp *qp, enum sv_qp_text which, const char *text, size_t length)
{
	struct sv_diagnostics *diagnostics = text && length ? sv_diagnostics_of(&qp->object) : qp->object.diagnostics;

	if (!diagnostics)
		return;
	length = sv_min(length, SV_WHY_TEXT - 1);

	char *kept = text && length ? calloc(1, length + 1) : NULL;

	/* It may be a peer's, and it ends on a terminal. */
	for (size_t i = 0; kept && i < length; i++)
		kept[i] = (char)((text[i] >= ' ' && text[i] <= '~') || text[i] == '\n' ? text[i] : '?');
	free(diagnostics->qp.texts[which]);
	diagnostics->qp.texts[which] = kept;
}

void sv_qp_forget_texts(struct sv_qp *qp)
{
	for (enum sv_qp_text which = 0; which < SV_QP_TEXTS; which++)
		sv_qp_keep_text(qp, which, NULL, 0);
}
