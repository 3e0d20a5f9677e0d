/* Preloaded, it moves the files /tmp/xrc_domain*, whose names some programs fix, into the test's own directory. */
#undef _FORTIFY_SOURCE
#undef _FILE_OFFSET_BITS

#include <fcntl.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/compiler.h"

static const char *moved(const char *path, char buffer[PATH_MAX])
{
	static const char fixed[] = "/tmp/xrc_domain";

	if (strncmp(path, fixed, strlen(fixed)) != 0)
		return path;
	snprintf(buffer, PATH_MAX, "%s%s", getenv("SV_TMP"), strrchr(path, '/'));
	return buffer;
}

SV_EXPORT int open(const char *path, int flags, ...)
{
	char buffer[PATH_MAX];
	va_list rest;

	va_start(rest, flags);
	mode_t mode = (flags & O_CREAT) || (flags & O_TMPFILE) == O_TMPFILE ? va_arg(rest, mode_t) : 0;

	va_end(rest);
	return openat(AT_FDCWD, moved(path, buffer), flags, mode);
}

SV_EXPORT int open64(const char *path, int flags, ...) __attribute__((alias("open")));

SV_EXPORT int remove(const char *path)
{
	char buffer[PATH_MAX];

	return unlinkat(AT_FDCWD, moved(path, buffer), 0);
}
