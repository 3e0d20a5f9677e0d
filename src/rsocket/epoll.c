/* repoll_create() and its kin: a list of interests, which each wait hands to rpoll(). */
#include "rsocket/poll.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/epoll.h>

_Static_assert(EPOLLIN == POLLIN && EPOLLOUT == POLLOUT && EPOLLERR == POLLERR && EPOLLHUP == POLLHUP &&
		       EPOLLRDHUP == POLLRDHUP,
	       "epoll's events are passed to poll as they are");

struct interest {
	int fd;
	bool spent; /* a one-shot interest that has been reported */
	struct epoll_event event;
};

/* Its own descriptor polls readable while some waiting thread has an outdated copy of the list. */
struct set {
	struct sv_rs_socket socket;
	struct interest *interests;
	size_t count;
	size_t first; /* where the next report starts, so that nobody starves */
	uint64_t version;
	unsigned copies;
	unsigned outdated_copies;
};

/* One waiting thread's copy of the list; after it comes the set's own descriptor. */
struct copy {
	struct set *set;
	struct pollfd *fds;
	size_t count;
	uint64_t version;
};

static struct set *set_of(struct sv_rs_socket *socket)
{
	return sv_container_of(socket, struct set, socket);
}

static int poll_set(struct sv_rs_socket *socket)
{
	return set_of(socket)->outdated_copies > 0 ? POLLIN : 0;
}

static void destroy(struct sv_rs_socket *socket)
{
	free(set_of(socket)->interests);
	sv_rs_socket_free(socket);
}

static const struct sv_rs_kind_ops set_ops = { .poll = poll_set, .destroy = destroy };

SV_EXPORT int repoll_create(sv_unused int flags)
{
	sv_rs_call_begin();
	struct sv_rs_socket *socket = sv_rs_socket_new(sizeof(struct set), &set_ops, AF_UNSPEC, 0);
	int fd = socket ? sv_rs_publish(socket) : -ENOMEM;

	if (socket && fd < 0)
		sv_rs_discard(socket);
	return (int)sv_rs_call_end(fd);
}

static struct set *enter_set(int fd)
{
	sv_rs_call_begin();
	struct sv_rs_socket *socket = sv_rs_hold(fd);

	if (socket && socket->ops == &set_ops)
		return set_of(socket);
	if (socket)
		sv_rs_leave(socket, -EINVAL);
	else
		sv_rs_call_end(-EBADF);
	return NULL;
}

static struct interest *find(struct set *set, int fd)
{
	for (size_t i = 0; i < set->count; i++) {
		if (set->interests[i].fd == fd)
			return &set->interests[i];
	}
	return NULL;
}

static void note_change(struct set *set)
{
	set->version++;
	set->outdated_copies = set->copies;
	sv_rs_wake(&set->socket);
}

static void drop(struct set *set, struct interest *interest)
{
	*interest = set->interests[--set->count];
	note_change(set);
}

static int control(struct set *set, int op, int fd, const struct epoll_event *event)
{
	struct interest *interest = find(set, fd);

	if (fd == set->socket.fd || (op != EPOLL_CTL_ADD && op != EPOLL_CTL_MOD && op != EPOLL_CTL_DEL))
		return -EINVAL;
	if (op != EPOLL_CTL_DEL && !event)
		return -EFAULT;
	if (op == EPOLL_CTL_ADD) {
		if (fcntl(fd, F_GETFD) < 0)
			return -EBADF;
		if (interest)
			return -EEXIST;
		struct interest *grown = reallocarray(set->interests, set->count + 1, sizeof(*grown));

		if (!grown)
			return -ENOMEM;
		set->interests = grown;
		interest = &grown[set->count++];
	} else if (!interest) {
		return -ENOENT;
	}
	if (op == EPOLL_CTL_DEL) {
		drop(set, interest);
	} else {
		*interest = (struct interest){ .fd = fd, .event = *event };
		note_change(set);
	}
	return 0;
}

SV_EXPORT int repoll_ctl(int epfd, int op, int fd, struct epoll_event *event)
{
	struct set *set = enter_set(epfd);

	return set ? (int)sv_rs_leave(&set->socket, control(set, op, fd, event)) : -1;
}

static bool take_copy(struct set *set, struct copy *out)
{
	*out = (struct copy){ set, calloc(set->count + 1, sizeof(struct pollfd)), set->count, set->version };
	if (!out->fds)
		return false;
	for (size_t i = 0; i < set->count; i++) {
		const struct interest *interest = &set->interests[i];

		out->fds[i] = (struct pollfd){ .fd = interest->spent ? -1 : interest->fd,
					       .events = (short)(interest->event.events & INT16_MAX) };
	}
	out->fds[set->count] = (struct pollfd){ .fd = set->socket.fd, .events = POLLIN };
	set->copies++;
	return true;
}

/* Locks the set again, and says whether the copy still describes it. */
static bool return_copy(struct copy *copy)
{
	struct set *set = copy->set;

	pthread_mutex_lock(&set->socket.lock);
	set->copies--;
	set->outdated_copies -= copy->version != set->version;
	return copy->version == set->version;
}

static void on_cancel(void *argument)
{
	struct copy *copy = argument;

	return_copy(copy);
	free(copy->fds);
	sv_rs_release(&copy->set->socket);
}

static int poll_copy(struct copy *copy, sv_time deadline)
{
	int result;

	pthread_mutex_unlock(&copy->set->socket.lock);
	pthread_cleanup_push(on_cancel, copy);
	result = sv_rs_poll(copy->fds, copy->count + 1, deadline);
	pthread_cleanup_pop(0);
	return result;
}

static int report(struct set *set, const struct copy *copy, struct epoll_event *events, int most)
{
	size_t first = set->first;
	int count = 0;

	for (size_t n = 0; n < copy->count && count < most; n++) {
		size_t i = (first + n) % copy->count;
		struct interest *interest = &set->interests[i];

		if (copy->fds[i].revents == 0 || (copy->fds[i].revents & POLLNVAL))
			continue;
		events[count++] = (struct epoll_event){ (uint16_t)copy->fds[i].revents, interest->event.data };
		set->first = i + 1;
		if (interest->event.events & EPOLLONESHOT) {
			interest->spent = true;
			note_change(set);
		}
	}
	/* A descriptor that has been closed leaves the set. */
	for (size_t i = copy->count; i-- > 0;) {
		if (copy->fds[i].revents & POLLNVAL)
			drop(set, &set->interests[i]);
	}
	return count;
}

static int wait_on(struct set *set, struct epoll_event *events, int most, sv_time deadline)
{
	struct copy copy;
	int reported = 0;
	int ready = 1;

	if (most <= 0 || !events)
		return -EINVAL;
	while (ready > 0 && reported == 0) {
		if (set->socket.closing)
			return -EBADF;
		if (!take_copy(set, &copy))
			return -ENOMEM;
		ready = poll_copy(&copy, deadline);
		if (return_copy(&copy) && ready > 0)
			reported = report(set, &copy, events, most);
		free(copy.fds);
	}
	return ready < 0 ? ready : reported;
}

SV_EXPORT int repoll_wait(int epfd, struct epoll_event *events, int maxevents, int timeout)
{
	struct set *set = enter_set(epfd);

	return set ? (int)sv_rs_leave(&set->socket, wait_on(set, events, maxevents, sv_rs_poll_deadline(timeout))) : -1;
}
