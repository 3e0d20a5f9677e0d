/* What the shim asks of libibverbs: a real file for each path under /sys/class/infiniband and /dev/infiniband. */
#pragma once

#include "base/compiler.h"

#include <string.h>

#define SV_VIEW_SYS "/sys/class/infiniband"
#define SV_VIEW_DEV "/dev/infiniband"

/* Whether `path` is `folder` or inside it. */
static inline bool sv_path_is_within(const char *path, const char *folder)
{
	size_t length = strlen(folder);

	return strncmp(path, folder, length) == 0 && (path[length] == '/' || path[length] == '\0');
}

static inline bool sv_view_covers(const char *path)
{
	/* The C library declares that no path is null, yet programs pass one and expect EFAULT. */
	__asm__("" : "+r"(path));
	return path && (sv_path_is_within(path, SV_VIEW_SYS) || sv_path_is_within(path, SV_VIEW_DEV));
}

/*
 * Brings everything at and below a covered path up to date, and returns where it really is, in `buffer`.
 * Returns `path` itself if there is no view. Keeps errno.
 */
SV_EXPORT const char *sv_view_redirect(const char *path, char *buffer, size_t size);
