/* How a process tells the launcher that waits for it of something that happened. */
#pragma once

/* Makes an empty file in the run's directory, if there is one. It is no cancellation point. */
void sv_leave_mark(const char *run_dir, const char *name);
