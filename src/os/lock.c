/* Waiting for a lock. */
#include "os/lock.h"

#include "os/system.h"

enum {
	SPINS = 100,
	YIELDS = 50
};

void sv_lock_wait(struct sv_lock *lock)
{
	if (sv_lock_is_mine(lock)) {
		lock->depth++;
		return;
	}
	atomic_fetch_add_explicit(&lock->waiters, 1, memory_order_relaxed);
	for (unsigned tries = 0; atomic_load_explicit(&lock->owner, memory_order_relaxed) || !sv_lock_try(lock);
	     tries++) {
		if (tries < SPINS)
			sv_cpu_relax();
		else if (tries < SPINS + YIELDS)
			sv_yield();
		else
			sv_nap(20 * SV_US); /* lets a holder of lower priority run */
	}
	atomic_fetch_sub_explicit(&lock->waiters, 1, memory_order_relaxed);
}
