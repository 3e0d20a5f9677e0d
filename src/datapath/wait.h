/* A thread of the program that waits for an event. */
#pragma once

#include "datapath/datapath.h"
#include "device/signal_fd.h"

/*
 * Returns 0 once `ready` is true, EAGAIN if the descriptor is non-blocking, or EINTR as read() would. The caller holds
 * the lock of `binding` or, if that is NULL, is in a control call; that is left while it sleeps. It first drives the
 * links itself for a moment, so that a prompt event costs no wake-up. After taking the event, call sv_signal_fd_set().
 */
int sv_await_event(struct sv_datapath *datapath, const struct sv_binding *binding, struct sv_signal_fd *signal,
		   bool (*ready)(void *), void *argument);
