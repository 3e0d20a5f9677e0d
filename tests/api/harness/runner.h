/*
 * Declaring cases. The runner supplies main(): it gives each case fresh processes, prints "ok NAME" or "FAIL NAME"
 * with the case's output, and takes name prefixes as arguments.
 *
 * API_PEER        where side B runs: `process` (the default), `thread`, or a command to start it behind
 * API_REFUSE_CMA  refuse cross-memory attach
 * API_ONE_CORE    keep everything to one core
 * API_IPV6        prefer an IPv6 GID
 * API_JOBS        cases at a time
 * API_VERBOSE     also show the output of cases that pass
 */
#pragma once

enum shape {
	SHAPE_BARE,
	SHAPE_SOLO,
	SHAPE_PAIR,
	SHAPE_PROCESS_PAIR,
	SHAPE_PUPPET,
	SHAPE_PROCESS_PUPPET,
};

struct test_case {
	const char *name;
	void (*body)(void);
	enum shape shape;
	struct test_case *next;
};

void register_case(struct test_case *test);

#define DECLARE_CASE(name, shape)                                                                                      \
	static void name(void);                                                                                        \
	__attribute__((constructor)) static void register_##name(void)                                                 \
	{                                                                                                              \
		static struct test_case test = { #name, name, shape, 0 };                                              \
		register_case(&test);                                                                                  \
	}                                                                                                              \
	static void name(void)

/* One process that has not touched the device: it may set variables or fork, and then call open_side(). */
#define BARE_TEST(name) DECLARE_CASE(name, SHAPE_BARE)

/* One process with `here` open, talking to its own port. */
#define TEST(name) DECLARE_CASE(name, SHAPE_SOLO)

/* Sides A and B both run the body, each with `here` open and `there` describing the other. See peer.h. */
#define PAIR_TEST(name) DECLARE_CASE(name, SHAPE_PAIR)

/* Likewise, but the sides are never threads of one process. */
#define PROCESS_PAIR_TEST(name) DECLARE_CASE(name, SHAPE_PROCESS_PAIR)

/* Only A runs the body; B does as it is told. See puppet.h. */
#define PUPPET_TEST(name) DECLARE_CASE(name, SHAPE_PUPPET)
#define PROCESS_PUPPET_TEST(name) DECLARE_CASE(name, SHAPE_PROCESS_PUPPET)

/* Under --wire-only, ends a case that has not begun, and has its line say why it needs shared memory. */
void needs_one_host(const char *why);

/* Everything that the case's processes have written to stdout and stderr so far. Valid until the next call. */
const char *case_output(void);
