/*
 * An eventfd that is readable exactly while an event waits. A sleeper blocks in read(), so that O_NONBLOCK, EINTR,
 * SA_RESTART and cancellation behave as on the kernel's descriptors.
 */
#include "device/signal_fd.h"

#include "os/descriptor.h"
#include "os/system.h"

#include <fcntl.h>
#include <sys/eventfd.h>
#include <unistd.h>

int sv_signal_fd_open(struct sv_signal_fd *signal, const struct sv_adapter *adapter)
{
	*signal = (struct sv_signal_fd){ .fd = sv_own_fd(eventfd(0, EFD_CLOEXEC)),
					 .adapter = adapter,
					 .epoch = adapter->epoch };
	return signal->fd < 0 ? errno : 0;
}

void sv_signal_fd_close(struct sv_signal_fd *signal)
{
	close(signal->fd);
}

bool sv_signal_fd_is_non_blocking(const struct sv_signal_fd *signal)
{
	int flags = fcntl(signal->fd, F_GETFL);

	return flags >= 0 && (flags & O_NONBLOCK);
}

bool sv_signal_fd_make_own(struct sv_signal_fd *signal)
{
	int fresh;

	if (sv_likely(signal->epoch == signal->adapter->epoch))
		return true;
	fresh = eventfd(0, EFD_CLOEXEC | (sv_signal_fd_is_non_blocking(signal) ? EFD_NONBLOCK : 0));
	if (fresh < 0)
		return false;
	dup3(fresh, signal->fd, O_CLOEXEC);
	sv_close(fresh);
	signal->epoch = signal->adapter->epoch;
	signal->tokens = 0;
	return true;
}

/* A token that is out but not in the eventfd is with a sleeper, who calls this again once it has the lock. */
void sv_signal_fd_set(struct sv_signal_fd *signal, bool waiting)
{
	if (signal->collecting || !sv_signal_fd_make_own(signal))
		return;
	if (waiting && !signal->tokens) {
		sv_eventfd_post(signal->fd);
		signal->tokens = 1;
	} else if (!waiting && signal->tokens && sv_eventfd_take(signal->fd)) {
		signal->tokens = 0;
	}
}
