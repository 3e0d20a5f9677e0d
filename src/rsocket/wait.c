/* How a blocking call waits: it polls for a moment, then sleeps until another thread has news of its socket. */
#include "os/system.h"
#include "rsocket/socket.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/eventfd.h>
#include <sys/time.h>

static _Thread_local int application_cancel_state;

void sv_rs_call_begin(void)
{
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &application_cancel_state);
}

void sv_rs_allow_cancel(bool allow)
{
	pthread_setcancelstate(allow ? application_cancel_state : PTHREAD_CANCEL_DISABLE, NULL);
}

ssize_t sv_rs_call_end(ssize_t result)
{
	sv_rs_allow_cancel(true);
	if (result >= 0)
		return result;
	errno = (int)-result;
	return -1;
}

void sv_rs_wake(struct sv_rs_socket *socket)
{
	struct sv_rs_waiter *waiter;

	LIST_FOREACH (waiter, &socket->waiters, link) {
		if (waiter->semaphore)
			sem_post(waiter->semaphore);
		else
			eventfd_write(waiter->eventfd, 1);
	}
}

sv_time sv_rs_after(const struct timeval *wait)
{
	return sv_now() + sv_min((uint64_t)wait->tv_sec, INT32_MAX) * SV_SEC +
	       sv_min((uint64_t)wait->tv_usec, INT32_MAX) * SV_US;
}

sv_time sv_rs_deadline(const struct sv_rs_socket *socket, int flags, const struct timeval *timeout)
{
	if ((flags & MSG_DONTWAIT) || (socket->status_flags & O_NONBLOCK))
		return 0;
	return timerisset(timeout) ? sv_rs_after(timeout) : SV_NEVER;
}

struct sleeper {
	struct sv_rs_socket *socket;
	struct sv_rs_waiter waiter;
	sem_t semaphore;
};

static void get_up(struct sleeper *sleeper)
{
	pthread_mutex_lock(&sleeper->socket->lock);
	LIST_REMOVE(&sleeper->waiter, link);
	sem_destroy(&sleeper->semaphore);
}

static void on_cancel(void *argument)
{
	struct sleeper *sleeper = argument;

	get_up(sleeper);
	sv_rs_release(sleeper->socket);
}

/* A semaphore treats signals as a socket does: SA_RESTART resumes the wait, unless it has a time limit. */
static int block(sem_t *semaphore, sv_time deadline)
{
	struct timespec until = { (time_t)(deadline / SV_SEC), (long)(deadline % SV_SEC) };
	int failed = deadline == SV_NEVER ? sem_wait(semaphore) : sem_clockwait(semaphore, CLOCK_MONOTONIC, &until);

	return failed && errno == EINTR ? -EINTR : 0;
}

static int sleep_on(struct sv_rs_socket *socket, sv_time deadline)
{
	struct sleeper sleeper = { .socket = socket, .waiter.semaphore = &sleeper.semaphore };
	bool may_cancel = !socket->closing; /* a close must run to its end */
	int result;

	sem_init(&sleeper.semaphore, 0, 0);
	LIST_INSERT_HEAD(&socket->waiters, &sleeper.waiter, link);
	pthread_mutex_unlock(&socket->lock);
	pthread_cleanup_push(on_cancel, &sleeper);
	sv_rs_allow_cancel(may_cancel);
	result = block(&sleeper.semaphore, deadline);
	sv_rs_allow_cancel(false);
	pthread_cleanup_pop(0);
	get_up(&sleeper);
	return result;
}

int sv_rs_wait(struct sv_rs_socket *socket, bool (*done)(struct sv_rs_socket *), sv_time deadline)
{
	sv_time spin_end = 0;

	while (!done(socket)) {
		if (deadline == 0)
			return -EAGAIN;
		sv_time now = sv_now();

		if (now >= deadline)
			return -EAGAIN;
		if (spin_end == 0)
			spin_end = now + (sv_time)sv_rs_defaults()->spin_us * SV_US;
		if (now < spin_end && socket->has_queues) {
			pthread_mutex_unlock(&socket->lock);
			sv_cpu_relax();
			pthread_mutex_lock(&socket->lock);
		} else {
			/* Whatever completes from here on wakes us, even if another thread is the one to poll it. */
			socket->ops->arm(socket);
			if (done(socket))
				break;
			if (sleep_on(socket, deadline) != 0)
				return -EINTR;
		}
		if (socket->closed)
			return -EBADF;
	}
	return 0;
}
