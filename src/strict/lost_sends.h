/* Sends that a move to RESET throws away, and that the program then waits for. The caller holds the shards' lock. */
#pragma once

#include "queue/qp.h"

/* The QP is about to be reset. */
void sv_lost_sends_note(struct sv_qp *qp);
void sv_lost_sends_forget(struct sv_qp *qp);
