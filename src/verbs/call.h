/* The frame round every control verb: the lock, --fault, and the explanation of a refusal. */
#pragma once

#include "runtime/runtime.h"

/* Takes the lock. Returns 0, or the errno that --fault chose for this call. */
int sv_call_begin(const char *verb);

/* Explains a refusal, leaves the lock, and returns `error`, which is also stored in errno unless it is 0. */
int sv_call_end(const char *verb, int error);

/* For a verb that returns an object. */
static inline void *sv_call_end_with(const char *verb, int error, void *made)
{
	return sv_call_end(verb, error) ? NULL : made;
}

/* For a post, which holds the plain lock: explains the refusal in adapter.why, and stores `error` in errno. */
sv_cold int sv_post_refused(const char *verb, const char *object, uint32_t number, int error);
