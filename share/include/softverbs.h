/*
 * Lets a test set faults in softverbs and read its counters. There is nothing to link with: under any other
 * libibverbs these functions do nothing and give ENODEV. Before glibc 2.34, link with -ldl.
 *
 *	if (softverbs_fault("ibv_reg_mr=ENOMEM@1") == 0) {
 *		assert(open_connection() == NULL);
 *		softverbs_clear_faults();
 *	}
 */
#ifndef SOFTVERBS_H
#define SOFTVERBS_H

#include <dlfcn.h>
#include <errno.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Later releases only add members. */
struct softverbs_control {
	int (*fault)(const char *specs);
	int (*clear_faults)(void);
	int (*counter)(const char *name, uint64_t *value);
};

/* Only a static program is given this by the linker. */
extern const struct softverbs_control sv_control_1 __attribute__((weak, visibility("default")));

static inline const struct softverbs_control *softverbs_control_table(void)
{
	void *program, *found;

	if (&sv_control_1)
		return &sv_control_1;
	program = dlopen(NULL, RTLD_LAZY);
	found = program ? dlsym(program, "sv_control_1") : NULL;
	if (program)
		dlclose(program);
	return (const struct softverbs_control *)found;
}

/* Whether this process's device is softverbs. */
static inline int softverbs_present(void)
{
	return softverbs_control_table() != NULL;
}

/*
 * Adds faults to this process, written as for `softverbs run --fault`. Counts and times start now. Returns 0, or EINVAL
 * for a wrong spec, which is explained on stderr.
 */
static inline int softverbs_fault(const char *specs)
{
	const struct softverbs_control *control = softverbs_control_table();

	return control ? control->fault(specs) : ENODEV;
}

/* Ends all of this process's faults, also those of --fault, and brings its ports, peers and devices back. */
static inline int softverbs_clear_faults(void)
{
	const struct softverbs_control *control = softverbs_control_table();

	return control ? control->clear_faults() : ENODEV;
}

/*
 * Reads one of this process's counters, such as "retries", summed over its devices. They need not start at 0, so
 * compare two readings taken while a device is open. Returns 0, or EINVAL for an unknown name; *value is then 0.
 */
static inline int softverbs_counter(const char *name, uint64_t *value)
{
	const struct softverbs_control *control = softverbs_control_table();

	*value = 0;
	return control ? control->counter(name, value) : ENODEV;
}

#ifdef __cplusplus
}
#endif

#endif
