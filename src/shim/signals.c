/*
 * Keeps SIGSEGV and SIGBUS out of the signals that a thread blocks. The kernel kills a process for a fault that is
 * blocked, and any thread that posts or polls may fault on registered memory that the program has unmapped.
 */
#include <signal.h>

#include "shim/next.h"

DEFINE_NEXT(pthread_sigmask)
DEFINE_NEXT(sigprocmask)

static const sigset_t *without_faults(int how, const sigset_t *set, sigset_t *copy)
{
	if (!set || how == SIG_UNBLOCK)
		return set;
	*copy = *set;
	sigdelset(copy, SIGSEGV);
	sigdelset(copy, SIGBUS);
	return copy;
}

SV_EXPORT int pthread_sigmask(int how, const sigset_t *newmask, sigset_t *oldmask)
{
	sigset_t copy;

	return NEXT(pthread_sigmask)(how, without_faults(how, newmask, &copy), oldmask);
}

SV_EXPORT int sigprocmask(int how, const sigset_t *set, sigset_t *oset)
{
	sigset_t copy;

	return NEXT(sigprocmask)(how, without_faults(how, set, &copy), oset);
}
