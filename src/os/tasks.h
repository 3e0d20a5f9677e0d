/* What /proc says of another process's threads. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

/* Whether /proc is there, and numbers processes as this one does. */
bool sv_tasks_are_visible(void);

/* False only if each thread was seen stopped, asleep or dead, and so outside any copy, at some moment of the call. */
bool sv_tasks_any_active(pid_t pid);
