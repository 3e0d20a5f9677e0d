/* The descriptor of an event channel: readable exactly while an event waits. The events are the caller's to queue. */
#pragma once

#include "base/compiler.h"

struct sv_signal_fd {
	int fd;
	uint32_t epoch;  /* a forked child gets a descriptor of its own, under the same number */
	uint64_t tokens; /* written to it, and not yet known to have been read */
	bool collecting; /* the lock's holder is about to take the next event itself */
};

/* Returns 0 or an errno. */
int sv_signal_fd_open(struct sv_signal_fd *signal);
void sv_signal_fd_close(struct sv_signal_fd *signal);

/* Call after each change to the queue. */
void sv_signal_fd_set(struct sv_signal_fd *signal, bool waiting);

/*
 * Returns 0 once `ready` is true, EAGAIN if the descriptor is non-blocking, or EINTR as read() would. The caller is
 * inside one sv_enter(), which is left while it sleeps. It first drives the links itself for a moment, so that a prompt
 * event costs no wake-up. After taking the event, call sv_signal_fd_set().
 */
int sv_signal_fd_await(struct sv_signal_fd *signal, bool (*ready)(void *), void *argument);
