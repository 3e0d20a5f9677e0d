/* Assertions. One that fails says why on stderr and ends the process of its case. */
#pragma once

#include <errno.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>
#include <unistd.h>

enum {
	CASE_SECONDS = 60, /* alarm on every process of a case */
	WAIT_MS = 20000,   /* longest wait for something that must happen */
	QUIET_MS = 200,    /* how long to watch for something that must not */
};

struct place {
	const char *file;
	int line;
};

#define AT ((struct place){ __FILE__, __LINE__ })
#define COUNT(array) (sizeof(array) / sizeof((array)[0]))

_Noreturn void fail_at(struct place at, const char *format, ...) __attribute__((format(printf, 2, 3)));
void equal_at(struct place at, const char *what, long long got, long long want);
void ok_at(struct place at, const char *call, int result);
void refused_at(struct place at, const char *call, const void *object, int want_errno);

/* Names the round of a loop; a later failure in this thread repeats it. */
void trying(const char *format, ...) __attribute__((format(printf, 1, 2)));

long long now_ms(void);

static inline void check_at(struct place at, const char *what, bool holds)
{
	if (!holds)
		fail_at(at, "not so: %s", what);
}

#define FAIL(...) fail_at(AT, __VA_ARGS__)
#define CHECK(condition) check_at(AT, #condition, (condition))
#define EQ(got, want) equal_at(AT, #got, (long long)(got), (long long)(want))

/* A call that must return 0. */
#define OK(call) ok_at(AT, #call, (call))

/* A call that must return an object, which is the macro's value. */
#define MADE(call)                                                                                                     \
	({                                                                                                             \
		__auto_type made_ = (call);                                                                            \
		if (!made_)                                                                                            \
			FAIL("%s: %s", #call, strerror(errno));                                                        \
		made_;                                                                                                 \
	})

/* A call that must return NULL and set this errno. */
#define REFUSED(call, want_errno) (errno = 0, refused_at(AT, #call, (call), (want_errno)))

/* Tests a condition again and again until it holds. */
#define EVENTUALLY(condition)                                                                                          \
	for (long long end_ = now_ms() + WAIT_MS; !(condition); usleep(200))                                           \
	check_at(AT, #condition, now_ms() < end_)
