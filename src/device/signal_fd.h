/* The descriptor of an event channel: readable exactly while an event waits. The events are the caller's to queue. */
#pragma once

#include "core/adapter.h"

struct sv_signal_fd {
	int fd;
	const struct sv_adapter *adapter;
	uint32_t epoch;  /* a forked child gets a descriptor of its own, under the same number */
	uint64_t tokens; /* written to it, and not yet known to have been read */
	bool collecting; /* the lock's holder is about to take the next event itself */
};

/* Returns 0 or an errno. */
int sv_signal_fd_open(struct sv_signal_fd *signal, const struct sv_adapter *adapter);
void sv_signal_fd_close(struct sv_signal_fd *signal);

/* Call for each event that is queued. Like the kernel's, each wakes the waiters anew, and so is an edge for EPOLLET. */
void sv_signal_fd_raise(struct sv_signal_fd *signal);
/* A sleeper has read this count from the descriptor. */
void sv_signal_fd_took(struct sv_signal_fd *signal, uint64_t tokens);
/* Call after each other change to the queue. */
void sv_signal_fd_set(struct sv_signal_fd *signal, bool waiting);

/* Parent and child would otherwise take each other's tokens. False, with errno set, if there is no descriptor to be
 * had. */
bool sv_signal_fd_make_own(struct sv_signal_fd *signal);
bool sv_signal_fd_is_non_blocking(const struct sv_signal_fd *signal);
