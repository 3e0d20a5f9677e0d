/* The poller, on epoll. */
#include "os/poller.h"

#include "os/descriptor.h"

#include <errno.h>
#include <sys/epoll.h>

enum {
	MOST_AT_ONCE = 64
};

int sv_poller_open(struct sv_poller *poller)
{
	poller->fd = sv_own_fd(epoll_create1(EPOLL_CLOEXEC));
	return poller->fd < 0 ? errno : 0;
}

int sv_poller_add(struct sv_poller *poller, struct sv_watch *watch)
{
	struct epoll_event event = { .events = EPOLLIN, .data.ptr = watch };

	return epoll_ctl(poller->fd, EPOLL_CTL_ADD, watch->fd, &event) ? errno : 0;
}

void sv_poller_remove(struct sv_poller *poller, struct sv_watch *watch)
{
	epoll_ctl(poller->fd, EPOLL_CTL_DEL, watch->fd, NULL);
}

bool sv_poller_dispatch(struct sv_poller *poller)
{
	struct epoll_event event;
	unsigned i = 0;

	/* One at a time, since a handler may free the watch that a second event would point to. */
	for (; i < MOST_AT_ONCE && epoll_wait(poller->fd, &event, 1, 0) == 1; i++) {
		struct sv_watch *watch = event.data.ptr;

		watch->ready(watch);
	}
	return i;
}
