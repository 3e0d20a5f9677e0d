/*
 * The library's threads beside the program's. An adapter needs no thread, so ours must not keep a process alive, nor
 * be kept from running by the way that the program schedules its own.
 */
#pragma once

#include "base/compiler.h"

/* A new thread of ours calls this first. It names the thread, and frees it from its creator's pinning and priority. */
void sv_program_adopt_thread(void);

/* Has an eventfd posted when the main thread ends with the process going on; -1 for none. */
void sv_program_watch(int eventfd);
/* How long a thread of ours may sleep before it asks sv_program_has_ended() again. */
sv_time sv_program_patience(void);
/*
 * Whether only our threads are left. Each then returns, and the C library ends the process with the last of them, so
 * this also lets signals reach the caller.
 */
bool sv_program_has_ended(void);
