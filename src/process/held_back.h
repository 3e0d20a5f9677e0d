/*
 * Programs find a limit, a feature or a free port by asking until they get it. So the explanation of a refused request
 * for something is held back for a second, and dropped if the same thread meanwhile gets such a thing. It is also given
 * when the device closes, and as the process exits, aborts or crashes. All this is for a control call.
 */
#pragma once

#include "base/compiler.h"

/*
 * Says more of the request in progress. Only a request for the same `object`, such as a buffer, can make up for its
 * refusal. By its `size`, a search from below is known, which ends on a refusal that has been made up for already.
 */
void sv_held_back_describe(uintptr_t object, uint64_t size);
/* Ends such a request. If it was refused, this may take over the facts in sv_thread_why() and leave that empty. */
void sv_held_back_settle(const char *verb, int error);
/* Explains all that is held. */
void sv_held_back_explain(void);
