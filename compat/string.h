/* strerrorname_np, of glibc 2.32. */
#pragma once

#include_next <string.h>

#if !__GLIBC_PREREQ(2, 32)
static inline const char *strerrorname_np(int error)
{
	static const char *const names[] = {
#include <errno_names.h>
	};

	return error >= 0 && (size_t)error < sizeof(names) / sizeof(*names) ? names[error] : NULL;
}
#endif
