/* The probe at the top of every control call, which --fault FUNCTION=ERRNO@N arms. */
#pragma once

#include "base/compiler.h"

struct sv_faults;

extern bool sv_call_faults_armed;

/* Starts counting calls. `faults` must outlive the process's use of the device. */
void sv_call_faults_arm(const struct sv_faults *faults);

int sv_call_fault_count(const char *function);

/*
 * Counts one call of `function` (its public name; __func__ will do) and gives 0, or the errno that this call must
 * fail with, which has then been explained. Call it once for each call that the program makes.
 */
static inline int sv_call_fault(const char *function)
{
	return sv_unlikely(sv_call_faults_armed) ? sv_call_fault_count(function) : 0;
}
