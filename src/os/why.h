/* The facts of a thread's last failure. Like errno, each thread has its own, so they need no lock. */
#pragma once

#include "base/reason.h"

__attribute__((const)) struct sv_why *sv_thread_why(void);
