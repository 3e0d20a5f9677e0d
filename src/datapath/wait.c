/* Spinning for an event, and then sleeping in read(), so that signals and cancellation act as on the kernel's. */
#include "datapath/wait.h"

#include "datapath/progress.h"
#include "os/system.h"

#include <unistd.h>

/* Processor time for each wait, against a wake-up for an event that comes just after it. */
#define EVENT_SPIN (30 * SV_US)

enum {
	TRUSTED_ARMS = 4, /* after a wait that spinning ended: such a program comes back for its next event too */
};

struct waiter {
	struct sv_datapath *datapath;
	const struct sv_binding *binding;
	struct sv_holds holds;
};

static struct sv_io *shard_of(const struct waiter *waiter)
{
	return waiter->binding ? sv_io_of(sv_binding_shard(waiter->binding)) : waiter->datapath->io;
}

static struct sv_io *leader_of(const struct waiter *waiter)
{
	return sv_io_leader(shard_of(waiter));
}

static void leave(struct waiter *waiter)
{
	if (waiter->binding)
		sv_unlock_fairly(&leader_of(waiter)->lock);
	else
		waiter->holds = sv_suspend(waiter->datapath);
}

static void come_back(struct waiter *waiter)
{
	if (waiter->binding)
		sv_binding_lock(waiter->binding);
	else
		sv_resume(waiter->datapath, &waiter->holds);
}

static bool look(const struct waiter *waiter, struct sv_signal_fd *signal)
{
	bool should_yield;

	signal->collecting = true;
	should_yield = sv_progress_look(leader_of(waiter));
	signal->collecting = false;
	return should_yield;
}

static void let_others_in(struct waiter *waiter, bool should_yield)
{
	const struct sv_lock *lock = &leader_of(waiter)->lock;
	sv_time took = 0;

	leave(waiter);
	if (should_yield)
		took = sv_progress_yield();
	else
		sv_let_waiters_in(waiter->binding || sv_lock_is_wanted(lock) ? lock : &waiter->datapath->control);
	come_back(waiter);
	if (should_yield)
		sv_progress_yielded(leader_of(waiter), took);
}

static bool spin(struct waiter *waiter, struct sv_signal_fd *signal, bool (*ready)(void *), void *argument)
{
	struct sv_io *io = shard_of(waiter), *leader;
	sv_time until = sv_now() + EVENT_SPIN;
	bool done = false;

	if (!sv_io_is_open(io) || (waiter->binding && !waiter->binding->fixed) ||
	    !sv_spin_backoff_allows(&io->event_backoff))
		return false;
	io->waiters++;
	sv_progress_publish_sleep(leader_of(waiter));
	for (unsigned i = 1; !done && (i % 16 || sv_now() < until); i++) {
		bool should_yield = look(waiter, signal);

		if (!(done = ready(argument)))
			let_others_in(waiter, should_yield);
	}
	sv_spin_backoff_learn(&io->event_backoff, done);
	leader = leader_of(waiter);
	leader->progress.trusted_arms = done ? TRUSTED_ARMS : 0;
	io->waiters--;
	sv_progress_publish_sleep(leader);
	/* What came without a doorbell must not be left: the same fence as in going to sleep. */
	sv_full_fence();
	if (sv_progress_state(leader) == SV_THREAD_ASLEEP && sv_progress_has_input(leader)) {
		look(waiter, signal);
		if (sv_progress_has_input(leader))
			sv_progress_wake(leader);
	}
	return ready(argument);
}

static int sleep_on(struct waiter *waiter, struct sv_signal_fd *signal)
{
	uint64_t count = 0;
	int fd = signal->fd, error;

	leave(waiter);
	if (!waiter->binding)
		pthread_setcancelstate(waiter->holds.cancel_state, NULL);
	error = read(fd, &count, sizeof(count)) < 0 ? errno : 0;
	if (!waiter->binding)
		pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, NULL);
	come_back(waiter);
	sv_signal_fd_took(signal, count);
	return error;
}

int sv_await_event(struct sv_datapath *datapath, const struct sv_binding *binding, struct sv_signal_fd *signal,
		   bool (*ready)(void *), void *argument)
{
	struct waiter waiter = { .datapath = datapath, .binding = binding };
	int error = 0;

	if (!sv_signal_fd_make_own(signal))
		return errno;
	if (ready(argument))
		return 0;
	if (sv_signal_fd_is_non_blocking(signal)) {
		sv_progress_catch_up(leader_of(&waiter));
		return ready(argument) ? 0 : EAGAIN;
	}
	if (spin(&waiter, signal, ready, argument))
		return 0;
	sv_progress_expect_sleep(leader_of(&waiter));
	sv_progress_catch_up(leader_of(&waiter));
	sv_progress_kick_stalled(leader_of(&waiter), true);
	while (!error && !ready(argument))
		error = sleep_on(&waiter, signal);
	return error;
}
