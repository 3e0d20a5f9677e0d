/*
 * Who moves a group's packets, and when: the program while it polls or posts, and otherwise the progress thread. Unless
 * a function says otherwise, it takes a leader whose lock is held.
 */
#pragma once

#include "datapath/locks.h"

/* How long after its last brisk poll a program is still taken to be polling. Longer spares the thread's wake-ups, and
 * delays the peers of a program that has stopped. */
#define SV_STAND_BACK SV_MS

static inline enum sv_thread_state sv_progress_state(const struct sv_io *leader)
{
	return atomic_load_explicit(&leader->progress.state, memory_order_relaxed);
}

void sv_progress_reset(struct sv_io *io);
/* Also tells the peers of the group's shards whether to ring. */
void sv_progress_set_state(struct sv_io *leader, enum sv_thread_state state);
void sv_progress_publish_sleep(struct sv_io *leader);

/* Makes the thread look at the group now. The second is for a change that it must see even if it is running. */
void sv_progress_wake(struct sv_io *leader);
void sv_progress_announce(struct sv_io *leader);

/* Whether the shard has come by work that a thread which sleeps until `wake_at` would not get to. */
static sv_always_inline bool sv_io_needs_thread(const struct sv_io *io, sv_time wake_at)
{
	return sv_timers_next(&io->shard.timers) < wake_at ||
	       ((sv_shard_has_work(&io->shard) || io->shm.holding) && wake_at == SV_NEVER);
}

void sv_progress_flush_group(struct sv_io *leader, bool idle);

/* Sends what is queued, and leaves nothing behind that a sleeping thread would not get to. Before each unlock. */
static sv_always_inline void sv_progress_flush(struct sv_io *leader, bool idle)
{
	if (sv_unlikely(((uintptr_t)leader->next | (uintptr_t)leader->wire) || sv_shm_needs_flush(&leader->shm, idle) ||
			(sv_unlikely(sv_progress_state(leader) == SV_THREAD_ASLEEP) &&
			 sv_io_needs_thread(leader, leader->progress.wake_at))))
		sv_progress_flush_group(leader, idle);
}

/* For a program that found a CQ of this shard empty. Without the lock. */
void sv_progress_poll(struct sv_io *io);
/* One look on behalf of the program. Returns whether it should now yield, with sv_progress_yield(). */
bool sv_progress_look(struct sv_io *leader);
/* Without the lock. What it returns goes to sv_progress_yielded(), with the lock. */
sv_time sv_progress_yield(void);
void sv_progress_yielded(struct sv_io *leader, sv_time took);

/* Receives a batch from each link, and gives each ready QP a turn. Returns how much there was to do. */
unsigned sv_progress_move(struct sv_io *leader, bool kept_acks_too);
unsigned sv_progress_run_timers(struct sv_io *leader, sv_time now);
/* Takes in a batch from each ring, with the ACKs that peers keep back. */
unsigned sv_progress_receive_all(struct sv_io *leader, bool patient);
bool sv_progress_has_input(const struct sv_io *leader);
void sv_progress_kick_stalled(struct sv_io *leader, bool now);

/* Takes in what has arrived, and sends the ACKs that were kept back. The second does so in a control call, for all. */
void sv_progress_catch_up(struct sv_io *leader);
void sv_progress_catch_up_all(struct sv_datapath *datapath);

/*
 * In a control call: takes in all that has been sent to this QP so far, also on links that are not yet accepted, so
 * that nothing of one life of the QP is left for the next.
 */
void sv_progress_drain(struct sv_qp *qp);

/* This needs no lock. */
bool sv_progress_is_polled(const struct sv_io *leader, sv_time now);
void sv_progress_forget_polling(struct sv_io *leader);
/* The program may now stop polling, so the thread takes over. */
void sv_progress_expect_sleep(struct sv_io *leader);
/* The same for a program that has armed a CQ, unless it lately came and spun for its events. */
void sv_progress_note_armed(struct sv_io *leader);

bool sv_spin_backoff_allows(struct sv_spin_backoff *backoff);
void sv_spin_backoff_learn(struct sv_spin_backoff *backoff, bool fruitful);
/* After leaving a lock that will be taken again at once: gives its waiters their chance. */
void sv_let_waiters_in(const struct sv_lock *lock);
