/* System calls since Linux 5.1, which have one number on every architecture. An older kernel says ENOSYS. */
#pragma once

#include_next <sys/syscall.h>

#ifndef SYS_pidfd_open
#define SYS_pidfd_open 434
#endif
#ifndef SYS_close_range
#define SYS_close_range 436
#endif
#ifndef SYS_pidfd_getfd
#define SYS_pidfd_getfd 438
#endif
