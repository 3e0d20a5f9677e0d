/* Turns a text into prefixed lines, limits repeats, and writes them to stderr or the log file. */
#include "diag/log.h"

#include "base/settings.h"
#include "os/descriptor.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

/* Each kind may be shown BURST times at once, and then once in each INTERVAL. */
#define BURST 10
#define INTERVAL (5 * SV_SEC)

/* Up to this size a pipe keeps one write apart from those of other processes. */
#define MESSAGE_SIZE PIPE_BUF

/* No locks, so that a fork at any instant leaves the child able to log. */
struct budget {
	_Atomic sv_time full_at; /* when the whole burst is available again */
	atomic_ulong hidden;
};

struct deferred {
	struct deferred *next;
	pid_t pid; /* a forked child must not repeat it */
	size_t size;
	char bytes[];
};

static _Atomic(struct deferred *) deferred; /* the newest first */
static enum sv_log_moment (*moment_of)(void);
static void (*tell_blocked)(void);
static _Atomic bool retry_due;
static struct budget budgets[SV_LOG_KINDS];
static bool quiet, tracing;
static char log_path[PATH_MAX];

void sv_log_open(const struct sv_settings *settings)
{
	quiet = settings->quiet;
	tracing = settings->trace;
	snprintf(log_path, sizeof(log_path), "%s", settings->log ? settings->log : "");
}

static sv_time read_clock(clockid_t clock)
{
	struct timespec now;

	clock_gettime(clock, &now);
	return (sv_time)now.tv_sec * SV_SEC + (sv_time)now.tv_nsec;
}

/* A closed pipe must not kill the host program, so the signal that our write raises is taken here. */
static void write_without_sigpipe(int fd, const char *bytes, size_t size)
{
	sigset_t pipe_only, before, pending;

	sigemptyset(&pipe_only);
	sigaddset(&pipe_only, SIGPIPE);
	pthread_sigmask(SIG_BLOCK, &pipe_only, &before);
	sigpending(&pending);
	while (size > 0) {
		ssize_t written = write(fd, bytes, size);

		if (written < 0 && errno == EINTR)
			continue;
		if (written < 0 && errno == EPIPE && !sigismember(&pending, SIGPIPE))
			sigtimedwait(&pipe_only, NULL, &(struct timespec){ 0 });
		if (written <= 0)
			break;
		bytes += written;
		size -= (size_t)written;
	}
	pthread_sigmask(SIG_SETMASK, &before, NULL);
}

static struct deferred *take_deferred(void)
{
	struct deferred *newest = atomic_exchange_explicit(&deferred, NULL, memory_order_acquire), *oldest = NULL;

	while (newest) {
		struct deferred *next = newest->next;

		newest->next = oldest;
		oldest = newest;
		newest = next;
	}
	return oldest;
}

static bool defer(const char *bytes, size_t size)
{
	struct deferred *message = malloc(sizeof(*message) + size);

	if (!message)
		return false;
	message->pid = getpid();
	message->size = size;
	memcpy(message->bytes, bytes, size);
	message->next = atomic_load_explicit(&deferred, memory_order_relaxed);
	while (!atomic_compare_exchange_weak_explicit(&deferred, &message->next, message, memory_order_release,
						      memory_order_relaxed))
		continue;
	return true;
}

static bool is_ready(int fd)
{
	return poll(&(struct pollfd){ .fd = fd, .events = POLLOUT }, 1, 0) != 0;
}

/* Once one message is `blocked`, the rest stay behind it. */
static void write_or_defer(int fd, enum sv_log_moment moment, const char *bytes, size_t size, bool *blocked)
{
	*blocked = moment != SV_LOG_NOW && (*blocked || !is_ready(fd));
	if (!*blocked || !defer(bytes, size))
		write_without_sigpipe(fd, bytes, size);
}

/* The log is opened for each message: the host never sees a descriptor of ours, and cannot close it. */
static void deliver_at(enum sv_log_moment moment, const char *bytes, size_t size)
{
	bool blocked = false;
	int cancel_state, fd;

	if (moment == SV_LOG_LATER && (!size || defer(bytes, size)))
		return;
	/* Callers may hold locks, and open and write are cancellation points. */
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
	fd = log_path[0] ? sv_own_fd(open(log_path, O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC | O_NOCTTY, 0666)) : -1;
	int to = fd >= 0 ? fd : STDERR_FILENO;

	for (struct deferred *message = take_deferred(), *next; message; message = next) {
		next = message->next;
		if (message->pid == getpid())
			write_or_defer(to, moment, message->bytes, message->size, &blocked);
		free(message);
	}
	if (size)
		write_or_defer(to, moment, bytes, size, &blocked);
	if (fd >= 0)
		close(fd);
	if (blocked && !atomic_exchange(&retry_due, true) && size)
		tell_blocked();
	pthread_setcancelstate(cancel_state, NULL);
}

static void deliver(const char *bytes, size_t size)
{
	deliver_at(moment_of ? moment_of() : SV_LOG_NOW, bytes, size);
}

void sv_log_defer_by(enum sv_log_moment (*moment)(void), void (*blocked)(void))
{
	moment_of = moment;
	tell_blocked = blocked;
}

void sv_log_flush(void)
{
	int saved_errno = errno;

	if (atomic_load_explicit(&deferred, memory_order_relaxed))
		deliver(NULL, 0);
	errno = saved_errno;
}

bool sv_log_retry(void)
{
	if (retry_due && atomic_exchange(&retry_due, false))
		deliver_at(SV_LOG_IF_READY, NULL, 0);
	return retry_due;
}

struct message {
	char bytes[MESSAGE_SIZE];
	size_t size;
};

/* Adds whole lines only; one that does not fit is left out. */
static void add_lines(struct message *message, const char *text)
{
	while (*text) {
		size_t room = sizeof(message->bytes) - message->size, length;
		char *end = message->bytes + message->size;
		int shown, added;

		text += strspn(text, "\n");
		length = strcspn(text, "\n");
		if (length == 0)
			break;
		shown = (int)sv_min(length, MESSAGE_SIZE / 2);
		if (message->size == 0)
			added = snprintf(end, room, "softverbs: pid %d %.*s\n", (int)getpid(), shown, text);
		else
			added = snprintf(end, room, "softverbs: %s%.*s\n", *text == ' ' ? "" : "  ", shown, text);
		if (added > 0 && (size_t)added < room)
			message->size += (size_t)added;
		text += length;
	}
}

static bool is_spent(sv_time full_at, sv_time now)
{
	return full_at + INTERVAL > now + BURST * INTERVAL;
}

/* Whether one more may be shown now. `last` says that the next would not be. */
static bool spend(struct budget *budget, bool *last)
{
	sv_time now = read_clock(CLOCK_MONOTONIC), next;
	sv_time full_at = atomic_load_explicit(&budget->full_at, memory_order_relaxed);

	do {
		if (is_spent(full_at, now))
			return false;
		next = sv_max(full_at, now) + INTERVAL;
	} while (!atomic_compare_exchange_weak_explicit(&budget->full_at, &full_at, next, memory_order_relaxed,
							memory_order_relaxed));
	*last = is_spent(next, now);
	return true;
}

bool sv_log_admits(unsigned kind)
{
	struct budget *budget = &budgets[kind % SV_LOG_KINDS];
	sv_time full_at = atomic_load_explicit(&budget->full_at, memory_order_relaxed);

	if (!is_spent(full_at, read_clock(CLOCK_MONOTONIC)))
		return true;
	atomic_fetch_add_explicit(&budget->hidden, 1, memory_order_relaxed);
	return false;
}

void sv_log_report(unsigned kind, const char *text)
{
	struct budget *budget = &budgets[kind % SV_LOG_KINDS];
	struct message message;
	unsigned long hidden;
	int saved_errno = errno;
	bool last;

	if (!spend(budget, &last)) {
		atomic_fetch_add_explicit(&budget->hidden, 1, memory_order_relaxed);
		return;
	}
	message.size = 0;
	add_lines(&message, text);
	hidden = atomic_exchange_explicit(&budget->hidden, 0, memory_order_relaxed);
	if (hidden) {
		char note[64];

		snprintf(note, sizeof(note), "(%lu more of this kind were not shown)", hidden);
		add_lines(&message, note);
	} else if (last) {
		add_lines(&message, "(repeats of this kind are now rate-limited)");
	}
	deliver(message.bytes, message.size);
	errno = saved_errno;
}

void sv_log_explain(unsigned kind, const char *text)
{
	if (!quiet)
		sv_log_report(kind, text);
}

void sv_log_explainf(unsigned kind, const char *fmt, ...)
{
	char text[MESSAGE_SIZE / 2];
	va_list args;

	va_start(args, fmt);
	vsnprintf(text, sizeof(text), fmt, args);
	va_end(args);
	sv_log_explain(kind, text);
}

bool sv_log_tracing(void)
{
	return tracing;
}

static sv_cold sv_printf(1, 0) void trace(const char *fmt, va_list args)
{
	sv_time now = read_clock(CLOCK_REALTIME);
	char text[MESSAGE_SIZE / 2];
	struct message message;
	int saved_errno = errno;
	int used = snprintf(text, sizeof(text), "trace %u.%06u ", (unsigned)(now / SV_SEC),
			    (unsigned)(now % SV_SEC / SV_US));

	vsnprintf(text + used, sizeof(text) - (size_t)used, fmt, args);
	message.size = 0;
	add_lines(&message, text);
	deliver(message.bytes, message.size);
	errno = saved_errno;
}

void sv_log_trace(const char *fmt, ...)
{
	va_list args;

	if (sv_likely(!tracing))
		return;
	va_start(args, fmt);
	trace(fmt, args);
	va_end(args);
}
