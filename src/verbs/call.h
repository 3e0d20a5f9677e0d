/* The frame round every control verb: the lock, --fault, and the explanation of a refusal. */
#pragma once

#include "diag/call_faults.h"
#include "diag/trace.h"
#include "process/runtime.h"
#include "verbs/subject.h"

/*
 * Takes the lock. Returns 0, the errno that --fault chose for this call, or EINVAL if --strict knows that the verb's
 * object, a pointer to any verbs structure, is destroyed.
 */
#define sv_call_begin(verb, object) sv_call_begin_on(verb, SV_SUBJECT(object))
int sv_call_begin_on(const char *verb, struct sv_subject subject);

/* Explains a refusal, leaves the lock, and returns `error`, which is also stored in errno unless it is 0. */
int sv_call_end(const char *verb, int error);

/* The same two without the locks, for a verb that takes only its own shard's. */
int sv_call_check(const char *verb, struct sv_subject subject);
int sv_call_report(const char *verb, int error);

/* sv_call_fault() for a verb that has an object. */
static inline int sv_call_fault_on(const char *verb, struct sv_subject subject)
{
	return sv_call_faults_are_armed() ? sv_call_fault_count(verb, sv_subject_device(subject)) : 0;
}

static inline bool sv_device_is_removed(int index)
{
	return index >= 0 && (sv_rt.inject.outages.removed >> index & 1);
}

/* For a verb that returns an object. */
#define sv_call_end_with(verb, error, made) sv_call_end_made(verb, error, SV_SUBJECT(made))
void *sv_call_end_made(const char *verb, int error, struct sv_subject made);

/* For a post, which holds its shard's lock: explains the refusal in sv_thread_why(), and stores `error` in errno. */
sv_cold int sv_post_refused(const char *verb, const char *object, uint32_t number, int error);
