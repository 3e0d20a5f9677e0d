/* Who moves packets, and when: the program while it polls or posts, and otherwise the progress thread. */
#pragma once

#include "link/roce/wire.h"

/* Returns 0 or an errno. */
int sv_progress_start(void);
/* Tells the thread to end, and waits for that without the lock, which the caller holds once. */
void sv_progress_stop(void);

/* Makes the thread look round now. */
void sv_progress_wake(void);

/* Sends what is queued, and leaves nothing behind that a sleeping thread would not get to. Before each unlock. */
static sv_always_inline void sv_progress_flush(bool idle)
{
	if (sv_unlikely(sv_shm_needs_flush(&sv_rt.shm, idle)))
		sv_shm_flush(&sv_rt.shm, idle);
	if (sv_unlikely(sv_rt.wired))
		sv_wire_flush(idle);
	if (sv_unlikely(sv_rt.progress.state == SV_THREAD_ASLEEP) &&
	    sv_unlikely(sv_timers_next(&sv_rt.adapter.timers) < sv_rt.progress.wake_at ||
			(!TAILQ_EMPTY(&sv_rt.adapter.ready) && sv_rt.progress.wake_at == SV_NEVER) ||
			(sv_rt.wired && sv_wire_owes())))
		sv_progress_wake();
}

/* For a program that found its CQ empty. Without the lock. */
void sv_progress_poll(void);

/* Takes in what has arrived, and sends the ACKs that were kept back. Before a QP changes, since they belong to its
 * past. */
void sv_progress_catch_up(void);

/* The program may now stop polling, so the thread takes over. */
void sv_progress_expect_sleep(void);
/* The same for a program that has armed a CQ, unless it lately came and spun for its events. */
void sv_progress_note_armed(void);

/* Drives the links for a moment, leaving and retaking the lock, until `ready` is true. Returns whether it is. */
bool sv_progress_spin_until(bool (*ready)(void *), void *argument, bool *collecting);
