/* Waiting for a lock, and handing it to a waiter that sleeps. */
#include "os/lock.h"

#include "os/system.h"

#include <errno.h>
#include <linux/futex.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

/* Wake-ups of a waiter, against its delay after a release that woke nobody. */
#define FIRST_NAP (20 * SV_US)
#define LONGEST_NAP SV_MS

enum {
	SPINS = 100, /* longer than a post holds the lock; more wastes the time of a holder that is off its processor */
	YIELDS = 20, /* processor time, against the slower wake-up from a sleep */
};

static bool is_free(const struct sv_lock *lock)
{
	return !atomic_load_explicit(&lock->owner, memory_order_relaxed);
}

static bool take(struct sv_lock *lock)
{
	return is_free(lock) && sv_lock_try(lock);
}

/* Sleeping lets a holder of lower priority run. Most releases wake nobody, hence the timeout. */
static void sleep_until_taken(struct sv_lock *lock)
{
	int saved = errno;

	atomic_fetch_add_explicit(&lock->sleepers, 1, memory_order_relaxed);
	for (sv_time nap = FIRST_NAP; !take(lock); nap = sv_min(2 * nap, LONGEST_NAP))
		syscall(SYS_futex, &lock->sleepers, FUTEX_WAIT_PRIVATE,
			atomic_load_explicit(&lock->sleepers, memory_order_relaxed),
			&(struct timespec){ 0, (long)nap });
	atomic_fetch_sub_explicit(&lock->sleepers, 1, memory_order_relaxed);
	errno = saved;
}

void sv_lock_wait(struct sv_lock *lock)
{
	if (sv_lock_is_mine(lock)) {
		lock->depth++;
		return;
	}
	atomic_fetch_add_explicit(&lock->waiters, 1, memory_order_relaxed);
	for (unsigned tries = 0; !take(lock); tries++) {
		if (tries == SPINS + YIELDS) {
			sleep_until_taken(lock);
			break;
		}
		if (tries < SPINS)
			sv_cpu_relax();
		else
			sv_yield();
	}
	atomic_fetch_sub_explicit(&lock->waiters, 1, memory_order_relaxed);
}

void sv_lock_hand_over(struct sv_lock *lock)
{
	uint32_t sleepers = atomic_load_explicit(&lock->sleepers, memory_order_relaxed);

	if (!is_free(lock))
		return;
	syscall(SYS_futex, &lock->sleepers, FUTEX_WAKE_PRIVATE, 1);
	for (unsigned tries = 0;
	     tries < YIELDS && is_free(lock) && atomic_load_explicit(&lock->sleepers, memory_order_relaxed) == sleepers;
	     tries++)
		sv_yield();
}
