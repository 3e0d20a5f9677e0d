/*
 * An eventfd that is readable exactly while an event waits. A sleeper blocks in read(), so that O_NONBLOCK, EINTR,
 * SA_RESTART and cancellation behave as on the kernel's descriptors.
 */
#include "device/signal_fd.h"

#include "datapath/progress.h"
#include "os/system.h"

#include <fcntl.h>
#include <sys/eventfd.h>
#include <unistd.h>

int sv_signal_fd_open(struct sv_signal_fd *signal)
{
	*signal = (struct sv_signal_fd){ .fd = eventfd(0, EFD_CLOEXEC), .epoch = sv_rt.adapter.epoch };
	return signal->fd < 0 ? errno : 0;
}

void sv_signal_fd_close(struct sv_signal_fd *signal)
{
	close(signal->fd);
}

static bool is_non_blocking(int fd)
{
	int flags = fcntl(fd, F_GETFL);

	return flags >= 0 && (flags & O_NONBLOCK);
}

/* Parent and child would otherwise take each other's tokens. False if there is no descriptor to be had. */
static bool is_own(struct sv_signal_fd *signal)
{
	int fresh;

	if (sv_likely(signal->epoch == sv_rt.adapter.epoch))
		return true;
	fresh = eventfd(0, EFD_CLOEXEC | (is_non_blocking(signal->fd) ? EFD_NONBLOCK : 0));
	if (fresh < 0)
		return false;
	dup3(fresh, signal->fd, O_CLOEXEC);
	sv_close(fresh);
	signal->epoch = sv_rt.adapter.epoch;
	signal->tokens = 0;
	return true;
}

/* A token that is out but not in the eventfd is with a sleeper, who calls this again once it has the lock. */
void sv_signal_fd_set(struct sv_signal_fd *signal, bool waiting)
{
	if (signal->collecting || !is_own(signal))
		return;
	if (waiting && !signal->tokens) {
		sv_eventfd_post(signal->fd);
		signal->tokens = 1;
	} else if (!waiting && signal->tokens && sv_eventfd_take(signal->fd)) {
		signal->tokens = 0;
	}
}

int sv_signal_fd_await(struct sv_signal_fd *signal, bool (*ready)(void *), void *argument)
{
	if (!is_own(signal))
		return errno;
	if (ready(argument))
		return 0;
	if (is_non_blocking(signal->fd)) {
		sv_progress_catch_up();
		return ready(argument) ? 0 : EAGAIN;
	}
	if (sv_progress_spin_until(ready, argument, &signal->collecting))
		return 0;
	sv_progress_expect_sleep();
	sv_progress_catch_up();
	sv_shm_kick_stalled(&sv_rt.shm, true);
	while (!ready(argument)) {
		int fd = signal->fd, error;
		uint64_t count;

		sv_leave();
		error = read(fd, &count, sizeof(count)) < 0 ? errno : 0;
		sv_enter();
		if (error)
			return error;
		signal->tokens = 0;
	}
	return 0;
}
