/*
 * A spinning lock that its holder may take again: a hook on malloc can call a verb from
 * inside one. Releasing is a plain store, so a waiter yields, and then sleeps only with a timeout.
 */
#pragma once

#include "base/lock.h"

sv_cold void sv_lock_wait(struct sv_lock *lock);
sv_cold void sv_lock_hand_over(struct sv_lock *lock);

static inline uintptr_t sv_thread_self(void)
{
#if defined(__x86_64__) && !defined(__clang__) && __GNUC__ < 11
	uintptr_t self;

	__asm__("mov %%fs:0, %0" : "=r"(self)); /* a thread's control block begins with its own address */
	return self;
#else
	return (uintptr_t)__builtin_thread_pointer();
#endif
}

/* Fails for the holder too. */
static sv_always_inline bool sv_lock_try(struct sv_lock *lock)
{
	uintptr_t nobody = 0;

	return atomic_compare_exchange_strong_explicit(&lock->owner, &nobody, sv_thread_self(), memory_order_acquire,
						       memory_order_relaxed);
}

static sv_always_inline void sv_lock(struct sv_lock *lock)
{
	if (sv_unlikely(!sv_lock_try(lock)))
		sv_lock_wait(lock);
}

/* For the holder whose sv_lock_try() succeeded. */
static sv_always_inline void sv_unlock_outermost(struct sv_lock *lock)
{
	atomic_store_explicit(&lock->owner, 0, memory_order_release);
}

static sv_always_inline void sv_unlock(struct sv_lock *lock)
{
	if (sv_unlikely(lock->depth))
		lock->depth--;
	else
		sv_unlock_outermost(lock);
}

/* For a holder that may have kept the lock for long and will be back at once, which would starve a sleeper. */
static sv_always_inline void sv_unlock_fairly(struct sv_lock *lock)
{
	sv_unlock(lock);
	if (sv_unlikely(atomic_load_explicit(&lock->sleepers, memory_order_relaxed)))
		sv_lock_hand_over(lock);
}

static inline bool sv_lock_is_mine(const struct sv_lock *lock)
{
	return atomic_load_explicit(&lock->owner, memory_order_relaxed) == sv_thread_self();
}

/* Leaves the lock however often this thread has taken it, and returns that count, which may be 0. */
static inline uint32_t sv_unlock_wholly(struct sv_lock *lock)
{
	uint32_t holds = sv_lock_is_mine(lock) ? lock->depth + 1 : 0;

	if (holds) {
		lock->depth = 0;
		sv_unlock_fairly(lock);
	}
	return holds;
}

static inline void sv_relock(struct sv_lock *lock, uint32_t holds)
{
	if (holds) {
		sv_lock(lock);
		lock->depth += holds - 1;
	}
}

/* In a forked child, which lacks the threads that were waiting. */
static inline void sv_lock_forget_waiters(struct sv_lock *lock)
{
	atomic_store_explicit(&lock->waiters, 0, memory_order_relaxed);
	atomic_store_explicit(&lock->sleepers, 0, memory_order_relaxed);
}

/* Background work stands aside when this is true, since the lock has no queue. */
static inline bool sv_lock_is_wanted(const struct sv_lock *lock)
{
	return atomic_load_explicit(&lock->waiters, memory_order_relaxed) != 0;
}
