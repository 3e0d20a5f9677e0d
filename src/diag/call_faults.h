/* The probe at the top of every control call, which --fault FUNCTION=ERRNO@N arms. */
#pragma once

#include "base/compiler.h"

#include <stdatomic.h>

struct sv_faults;

extern _Atomic bool sv_call_faults_armed;

/*
 * Takes the rules of calls. They are those that it had and perhaps more, whose counts start now; or none. Calls may be
 * counted meanwhile, but only one thread arms at a time.
 */
void sv_call_faults_arm(const struct sv_faults *faults);

/* `device` is the index of the device that the call is for, or -1. */
int sv_call_fault_count(const char *function, int device);

static inline bool sv_call_faults_are_armed(void)
{
	return sv_unlikely(atomic_load_explicit(&sv_call_faults_armed, memory_order_relaxed));
}

/*
 * Counts one call of `function` (its public name; __func__ will do) and gives 0, or the errno that this call must
 * fail with, which has then been explained. Call it once for each call that the program makes.
 */
static inline int sv_call_fault(const char *function)
{
	return sv_call_faults_are_armed() ? sv_call_fault_count(function, -1) : 0;
}
