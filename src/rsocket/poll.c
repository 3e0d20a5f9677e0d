/* rpoll() and rselect(). */
#include "rsocket/poll.h"

#include "os/descriptor.h"
#include "os/system.h"

#include <errno.h>
#include <limits.h>
#include <rdma/rsocket.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/time.h>
#include <unistd.h>

enum {
	ALWAYS_REPORTED = POLLERR | POLLHUP | POLLNVAL
};

/* How often to look again when there is no descriptor left to be woken by. */
#define BLIND_NAP SV_MS

/* What one descriptor needs while the call sleeps. */
struct watch {
	struct sv_rs_socket *socket; /* held, though not locked; NULL for an ordinary descriptor */
	struct sv_rs_waiter waiter;
};

struct vigil {
	size_t count;
	struct watch *watches;
	struct pollfd *kernel_fds; /* the ordinary descriptors at their own indexes, and last the bell */
	int bell;
};

static short events_of(struct sv_rs_socket *socket, short wanted)
{
	int events = socket->closed ? POLLNVAL : socket->ops->poll(socket);

	events |= (events & POLLIN ? POLLRDNORM : 0) | (events & POLLOUT ? POLLWRNORM : 0);
	return (short)(events & (wanted | ALWAYS_REPORTED));
}

static int kernel_poll(struct pollfd *fds, size_t count, sv_time wait)
{
	struct timespec timeout = { (time_t)(wait / SV_SEC), (long)(wait % SV_SEC) };

	return ppoll(fds, count, wait == SV_NEVER ? NULL : &timeout, NULL) < 0 ? -errno : 0;
}

static int count_ready(const struct pollfd *fds, size_t count)
{
	int ready = 0;

	for (size_t i = 0; i < count; i++)
		ready += fds[i].revents != 0;
	return ready;
}

/* Looks at everything once, with one system call for each run of ordinary descriptors. */
static int look(struct pollfd *fds, size_t count)
{
	size_t run = 0;
	int result = 0;

	for (size_t i = 0; i <= count && result == 0; i++) {
		struct sv_rs_socket *socket = i < count ? sv_rs_hold(fds[i].fd) : NULL;

		if (!socket && i < count)
			continue;
		if (socket) {
			fds[i].revents = events_of(socket, fds[i].events);
			sv_rs_release(socket);
		}
		if (run < i)
			result = kernel_poll(fds + run, i - run, 0);
		run = i + 1;
	}
	return result != 0 ? result : count_ready(fds, count);
}

static void begin_vigil(struct vigil *vigil, const struct pollfd *fds)
{
	vigil->bell = sv_own_fd(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
	vigil->kernel_fds[vigil->count] = (struct pollfd){ .fd = vigil->bell, .events = POLLIN };
	for (size_t i = 0; i < vigil->count; i++) {
		struct watch *watch = &vigil->watches[i];

		watch->socket = sv_rs_hold(fds[i].fd);
		vigil->kernel_fds[i] = watch->socket ? (struct pollfd){ .fd = -1 } : fds[i];
		if (!watch->socket)
			continue;
		watch->waiter.eventfd = vigil->bell;
		LIST_INSERT_HEAD(&watch->socket->waiters, &watch->waiter, link);
		pthread_mutex_unlock(&watch->socket->lock);
	}
}

static void end_vigil(void *argument)
{
	struct vigil *vigil = argument;

	for (size_t i = 0; i < vigil->count; i++) {
		struct watch *watch = &vigil->watches[i];

		if (!watch->socket)
			continue;
		pthread_mutex_lock(&watch->socket->lock);
		LIST_REMOVE(&watch->waiter, link);
		sv_rs_release(watch->socket);
	}
	if (vigil->bell >= 0)
		close(vigil->bell);
	free(vigil->watches);
	free(vigil->kernel_fds);
}

static int arm_and_look(struct vigil *vigil, struct pollfd *fds)
{
	for (size_t i = 0; i < vigil->count; i++) {
		struct sv_rs_socket *socket = vigil->watches[i].socket;

		if (!socket) {
			fds[i].revents = vigil->kernel_fds[i].revents;
			continue;
		}
		pthread_mutex_lock(&socket->lock);
		if (socket->ops->arm)
			socket->ops->arm(socket);
		fds[i].revents = events_of(socket, fds[i].events);
		pthread_mutex_unlock(&socket->lock);
	}
	return count_ready(fds, vigil->count);
}

static int keep_vigil(struct vigil *vigil, struct pollfd *fds, sv_time deadline)
{
	eventfd_t rings;
	int result;

	while ((result = arm_and_look(vigil, fds)) == 0) {
		sv_time now = sv_now();

		if (now >= deadline)
			break;
		sv_time wait = deadline == SV_NEVER ? SV_NEVER : deadline - now;

		sv_rs_allow_cancel(true);
		result = kernel_poll(vigil->kernel_fds, vigil->count + 1,
				     vigil->bell < 0 ? sv_min(wait, BLIND_NAP) : wait);
		sv_rs_allow_cancel(false);
		if (result != 0)
			break;
		if (vigil->kernel_fds[vigil->count].revents)
			eventfd_read(vigil->bell, &rings);
	}
	return result;
}

static int sleep_until_ready(struct pollfd *fds, size_t count, sv_time deadline)
{
	struct vigil vigil = {
		.count = count,
		.watches = calloc(count + 1, sizeof(struct watch)),
		.kernel_fds = calloc(count + 1, sizeof(struct pollfd)),
	};
	int result;

	if (!vigil.watches || !vigil.kernel_fds) {
		free(vigil.watches);
		free(vigil.kernel_fds);
		return -ENOMEM;
	}
	begin_vigil(&vigil, fds);
	pthread_cleanup_push(end_vigil, &vigil);
	result = keep_vigil(&vigil, fds, deadline);
	pthread_cleanup_pop(1);
	return result;
}

int sv_rs_poll(struct pollfd *fds, size_t count, sv_time deadline)
{
	int result = look(fds, count);

	if (result != 0 || deadline == 0)
		return result;
	sv_time spin_end = sv_min(deadline, sv_now() + (sv_time)sv_rs_defaults()->spin_us * SV_US);

	while (result == 0 && sv_now() < spin_end)
		result = look(fds, count);
	return result != 0 ? result : sleep_until_ready(fds, count, deadline);
}

sv_time sv_rs_poll_deadline(int timeout_ms)
{
	if (timeout_ms < 0)
		return SV_NEVER;
	return timeout_ms == 0 ? 0 : sv_now() + (sv_time)timeout_ms * SV_MS;
}

SV_EXPORT int rpoll(struct pollfd *fds, nfds_t nfds, int timeout)
{
	sv_rs_call_begin();
	return (int)sv_rs_call_end(nfds > INT_MAX ? -EINVAL : sv_rs_poll(fds, nfds, sv_rs_poll_deadline(timeout)));
}

/* What to ask for on behalf of each of select()'s sets, and what then counts as being in it. */
static const struct {
	short asked;
	short counted;
} select_sets[] = {
	{ POLLIN, POLLIN | POLLHUP | POLLERR },
	{ POLLOUT, POLLOUT | POLLERR },
	{ POLLPRI, POLLPRI },
};

static size_t list_members(int limit, fd_set *const sets[], struct pollfd *fds)
{
	size_t count = 0;

	for (int fd = 0; fd < limit; fd++) {
		int events = 0;

		for (size_t set = 0; set < SV_COUNT(select_sets); set++)
			events |= sets[set] && FD_ISSET(fd, sets[set]) ? select_sets[set].asked : 0;
		if (events)
			fds[count++] = (struct pollfd){ .fd = fd, .events = (short)events };
	}
	return count;
}

static bool is_ready_for(const struct pollfd *fd, size_t set)
{
	return (fd->events & select_sets[set].asked) && (fd->revents & select_sets[set].counted);
}

/* Counts the memberships that hold. A descriptor that woke us for none, as a hang-up can, is not asked again. */
static int count_members(struct pollfd *fds, size_t count)
{
	int members = 0;

	for (size_t i = 0; i < count; i++) {
		int before = members;

		if (fds[i].revents & POLLNVAL)
			return -EBADF;
		for (size_t set = 0; set < SV_COUNT(select_sets); set++)
			members += is_ready_for(&fds[i], set);
		if (fds[i].revents && members == before)
			fds[i].fd = ~fds[i].fd;
	}
	return members;
}

static int select_until(int limit, fd_set *const sets[], sv_time deadline)
{
	struct pollfd fds[FD_SETSIZE];
	size_t count = list_members(limit, sets, fds);
	int result;

	while ((result = sv_rs_poll(fds, count, deadline)) > 0 && (result = count_members(fds, count)) == 0)
		continue;
	for (size_t i = 0; i < count && result >= 0; i++) {
		for (size_t set = 0; set < SV_COUNT(select_sets); set++) {
			if (sets[set] && !is_ready_for(&fds[i], set))
				FD_CLR(fds[i].fd < 0 ? ~fds[i].fd : fds[i].fd, sets[set]);
		}
	}
	return result;
}

SV_EXPORT int rselect(int nfds, fd_set *readfds, fd_set *writefds, fd_set *exceptfds, struct timeval *timeout)
{
	fd_set *const sets[] = { readfds, writefds, exceptfds };
	sv_time deadline = SV_NEVER;

	sv_rs_call_begin();
	if (nfds < 0 || (timeout && (timeout->tv_sec < 0 || timeout->tv_usec < 0)))
		return (int)sv_rs_call_end(-EINVAL);
	if (timeout)
		deadline = timerisset(timeout) ? sv_rs_after(timeout) : 0;
	return (int)sv_rs_call_end(select_until(nfds < FD_SETSIZE ? nfds : FD_SETSIZE, sets, deadline));
}
