/* Waiting for rsockets and ordinary descriptors together. */
#pragma once

#include "rsocket/socket.h"

#include <poll.h>

/* As poll(), with a deadline, returning a count or a negative errno. Belongs inside an exported call. */
int sv_rs_poll(struct pollfd *fds, size_t count, sv_time deadline);

sv_time sv_rs_poll_deadline(int timeout_ms);

/* These are newer than some systems' <rdma/rsocket.h>. */
struct epoll_event;
int repoll_create(int flags);
int repoll_ctl(int epfd, int op, int fd, struct epoll_event *event);
int repoll_wait(int epfd, struct epoll_event *events, int maxevents, int timeout);
