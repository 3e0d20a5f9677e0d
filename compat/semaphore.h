/* sem_clockwait, of glibc 2.30. */
#pragma once

#include_next <semaphore.h>

#if !__GLIBC_PREREQ(2, 30)
#include <time.h>

extern int sem_clockwait(sem_t *, clockid_t, const struct timespec *) __attribute__((weak, visibility("default")));

/* Without it the deadline moves to the wall clock, so that setting the time makes this one wait shorter or longer. */
static inline int sv_sem_clockwait(sem_t *semaphore, clockid_t clock, const struct timespec *until)
{
	struct timespec now, wall;

	if (sem_clockwait)
		return sem_clockwait(semaphore, clock, until);
	clock_gettime(clock, &now);
	clock_gettime(CLOCK_REALTIME, &wall);
	long nanoseconds = wall.tv_nsec + until->tv_nsec - now.tv_nsec + 1000000000;

	wall.tv_sec += until->tv_sec - now.tv_sec - 1 + nanoseconds / 1000000000;
	wall.tv_nsec = nanoseconds % 1000000000;
	return sem_timedwait(semaphore, &wall);
}
#define sem_clockwait sv_sem_clockwait
#endif
