#include "check.h"

#include "peer.h"

#include <stdarg.h>
#include <stdio.h>
#include <time.h>

static _Thread_local char round_name[200];

void trying(const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(round_name, sizeof(round_name), format, arguments);
	va_end(arguments);
}

void fail_at(struct place at, const char *format, ...)
{
	const char *slash = strrchr(at.file, '/');
	va_list arguments;
	char why[600];

	va_start(arguments, format);
	vsnprintf(why, sizeof(why), format, arguments);
	va_end(arguments);
	dprintf(STDERR_FILENO, "%s:%d: side %c: %s%s%s\n", slash ? slash + 1 : at.file, at.line, am(A) ? 'A' : 'B', why,
		*round_name ? ", trying " : "", round_name);
	_exit(1);
}

void equal_at(struct place at, const char *what, long long got, long long want)
{
	if (got != want)
		fail_at(at, "%s is %lld (%#llx), expected %lld (%#llx)", what, got, got, want, want);
}

void ok_at(struct place at, const char *call, int result)
{
	if (result)
		fail_at(at, "%s: %s", call, strerror(result > 0 ? result : errno));
}

void refused_at(struct place at, const char *call, const void *object, int want_errno)
{
	if (object)
		fail_at(at, "%s succeeded", call);
	if (errno != want_errno)
		fail_at(at, "%s gave errno %d, expected %d", call, errno, want_errno);
}

long long now_ms(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * 1000LL + now.tv_nsec / 1000000;
}
