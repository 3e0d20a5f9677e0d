/*
 * An eventfd that is readable exactly while an event waits. A sleeper blocks in read(), so that O_NONBLOCK, EINTR,
 * SA_RESTART and cancellation behave as on the kernel's descriptors.
 */
#include "device/signal_fd.h"

#include "os/descriptor.h"
#include "os/system.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/eventfd.h>
#include <unistd.h>

/*
 * A forked child may have closed the descriptor and opened a file under its number. All eventfds have one inode, so
 * ours are told by their F_SETSIG value, which means nothing for an eventfd.
 */
static int tag_of(uint32_t epoch)
{
	return SIGRTMAX - (int)(epoch % 16);
}

static int open_tagged(uint32_t epoch, int flags)
{
	int fd = sv_own_fd(eventfd(0, EFD_CLOEXEC | flags));

	if (fd >= 0)
		fcntl(fd, F_SETSIG, tag_of(epoch));
	return fd;
}

static bool is_ours(const struct sv_signal_fd *signal)
{
	return signal->epoch == signal->adapter->epoch || fcntl(signal->fd, F_GETSIG) == tag_of(signal->epoch);
}

int sv_signal_fd_open(struct sv_signal_fd *signal, const struct sv_adapter *adapter)
{
	*signal = (struct sv_signal_fd){ .fd = open_tagged(adapter->epoch, 0),
					 .adapter = adapter,
					 .epoch = adapter->epoch };
	return signal->fd < 0 ? errno : 0;
}

void sv_signal_fd_close(struct sv_signal_fd *signal)
{
	if (is_ours(signal))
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
	if (!is_ours(signal)) {
		signal->fd = -1;
		errno = EBADF;
		return false;
	}
	fresh = open_tagged(signal->adapter->epoch, sv_signal_fd_is_non_blocking(signal) ? EFD_NONBLOCK : 0);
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
	if (waiting && !signal->tokens)
		sv_signal_fd_raise(signal);
	else if (!waiting && signal->tokens)
		sv_signal_fd_took(signal, sv_eventfd_take(signal->fd));
}

void sv_signal_fd_raise(struct sv_signal_fd *signal)
{
	if (signal->collecting || !sv_signal_fd_make_own(signal))
		return;
	sv_eventfd_post(signal->fd);
	signal->tokens++;
}

void sv_signal_fd_took(struct sv_signal_fd *signal, uint64_t tokens)
{
	signal->tokens -= sv_min(tokens, signal->tokens);
}
