/*
 * Programs find a QP's limits by asking for too much. So the explanation of such a refusal is held back for a second or
 * until exit, and dropped if a smaller request succeeds meanwhile. The caller holds the lock.
 */
#pragma once

#include "device/node.h"

/* Takes over the refusal in sv_thread_why(). */
void sv_held_back_add(struct sv_adapter *adapter, const char *verb);
void sv_held_back_drop(struct sv_adapter *adapter);
/* Explains what is held. */
void sv_held_back_explain(struct sv_adapter *adapter);
