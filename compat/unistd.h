/* gettid, of glibc 2.30. */
#pragma once

#include_next <unistd.h>

#if !__GLIBC_PREREQ(2, 30)
#include <sys/syscall.h>

static inline __pid_t gettid(void)
{
	return (__pid_t)syscall(SYS_gettid);
}
#endif
