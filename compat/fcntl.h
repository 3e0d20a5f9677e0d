/* A seal of Linux 5.1. */
#pragma once

#include_next <fcntl.h>

#ifndef F_SEAL_FUTURE_WRITE
#define F_SEAL_FUTURE_WRITE 0x0010
#endif
