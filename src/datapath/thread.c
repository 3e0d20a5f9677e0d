/*
 * A program that polls receives inline. The thread does the same for a program that does not. For each group of shards
 * it is in one of three states:
 *
 *   RUNNING        it has work, or spins briefly after some.
 *   STANDING_BACK  the program polls, so the thread only checks now and then that it still does.
 *   ASLEEP         it waits for a doorbell, the UDP socket or the next timer.
 *
 * Senders ring the doorbell only while it is ASLEEP, or when their frames are left unread.
 */
#include "datapath/thread.h"

#include "datapath/progress.h"
#include "device/gids.h"
#include "diag/log.h"
#include "link/fault_requests.h"
#include "os/program.h"
#include "os/system.h"

#include <poll.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

/* Each check interrupts a polling program. Rarer checks keep peers waiting when it stops. */
#define LONGEST_STAND_BACK (8 * SV_MS)
/* Processor time after each burst, against a wake-up for the next request. */
#define THREAD_SPIN (50 * SV_US)
/* For a full ring or a held frame: wake-ups, against the delay if a doorbell was missed. */
#define FIRST_RETRY (50 * SV_US)
#define LAST_RETRY (20 * SV_MS)
#define TICK SV_MS

struct thread {
	struct sv_datapath *datapath;
	uint32_t generation;
	struct sv_spin_backoff backoff;
	sv_time retry;
	sv_time looked_at, ticked_at, worked_at;
	unsigned readable; /* a bit for each shard whose poller is */
};

/* What the thread waits for, once every group is asleep or left to the program. */
struct plan {
	sv_time wake_at;
	unsigned standing_back; /* a bit for each such leader */
	int wire_fd;
};

static bool is_wanted(const struct thread *thread)
{
	return atomic_load_explicit(&thread->datapath->thread.generation, memory_order_relaxed) == thread->generation;
}

/* Returns whether a descriptor is ready. */
static bool doze(struct thread *thread, int wire_fd, sv_time duration)
{
	struct sv_datapath *datapath = thread->datapath;
	struct pollfd fds[2 + SV_SHARDS] = { { .fd = datapath->thread.alarm_fd, .events = POLLIN },
					     { .fd = wire_fd, .events = POLLIN } };
	struct timespec timeout = { (time_t)(duration / SV_SEC), (long)(duration % SV_SEC) };
	unsigned count = 2;

	for (unsigned i = 0; i < SV_SHARDS; i++) {
		bool open = sv_io_is_open(&datapath->io[i]);

		fds[2 + i] = (struct pollfd){ .fd = open ? datapath->io[i].poller.fd : -1, .events = POLLIN };
		count = open ? 3 + i : count;
	}
	int ready = ppoll(fds, count, duration == SV_NEVER ? NULL : &timeout, NULL);

	if (fds[0].revents)
		sv_eventfd_take(fds[0].fd);
	for (unsigned i = 0; i < SV_SHARDS; i++) {
		_Atomic bool *rung = &datapath->io[i].rung;

		if ((*rung && atomic_exchange(rung, false)) || fds[2 + i].revents)
			thread->readable |= 1U << i;
	}
	thread->looked_at = sv_now();
	return ready > 0 || thread->readable;
}

void sv_thread_alarm(struct sv_datapath *datapath)
{
	if (sv_io_is_open(datapath->io))
		sv_eventfd_post(datapath->thread.alarm_fd);
}

void sv_thread_ring(struct sv_shm *shm)
{
	struct sv_io *io = sv_io_of_shm(shm);

	atomic_store_explicit(&io->rung, true, memory_order_release);
	sv_eventfd_post(io->datapath->thread.alarm_fd);
}

static bool leads(struct sv_io *io)
{
	return sv_io_leader(io) == io && io->used;
}

/* Takes the lock, unless the shard no longer leads a group. */
static bool lock_leader(struct sv_io *io)
{
	sv_lock(&io->lock);
	if (leads(io))
		return true;
	sv_unlock(&io->lock);
	return false;
}

static bool needs_serving(const struct thread *thread, struct sv_io *leader, sv_time now)
{
	for (unsigned i = 0; i < SV_SHARDS; i++)
		if ((thread->readable >> i & 1) && sv_io_leader(&thread->datapath->io[i]) == leader)
			return true;
	return sv_progress_state(leader) != SV_THREAD_STANDING_BACK || !sv_progress_is_polled(leader, now);
}

static unsigned dispatch(struct thread *thread, struct sv_io *leader)
{
	bool any = false;

	SV_FOR_GROUP (io, leader) {
		if (!(thread->readable >> io->shard.index & 1))
			continue;
		thread->readable &= ~(1U << io->shard.index);
		sv_shm_let_acks_linger(&io->shm);
		sv_progress_flush(leader, false);
		sv_poller_dispatch(&io->poller);
		any = true;
	}
	return any ? sv_progress_move(leader, false) : 0;
}

/*
 * Two programs that answer each other's WRITEs need no thread once each answer carries the ACK: each is then still
 * polling for its completion when the answer comes. So the thread leaves that ACK to the program for a moment.
 */
static bool leaves_ack(const struct thread *thread, struct sv_io *leader, sv_time now)
{
	bool any = false;

	SV_FOR_GROUP (io, leader)
		any |= sv_shm_let_acks_linger(&io->shm);
	return any && now < thread->worked_at + FIRST_RETRY;
}

/* Returns how much there was to do. */
static unsigned serve(struct thread *thread, struct sv_io *leader, sv_time now)
{
	unsigned work;

	/* A peer found that the program had left frames unread. */
	if (sv_progress_state(leader) == SV_THREAD_STANDING_BACK && sv_progress_has_input(leader))
		sv_progress_forget_polling(leader);
	sv_progress_set_state(leader, SV_THREAD_RUNNING);
	work = sv_progress_move(leader, true);
	work += dispatch(thread, leader);
	work += sv_progress_run_timers(leader, now);
	thread->worked_at = work ? now : thread->worked_at;
	sv_progress_flush(leader, !leaves_ack(thread, leader, now) && (!work || sv_progress_is_polled(leader, now)));
	if (sv_progress_is_polled(leader, now))
		sv_progress_set_state(leader, SV_THREAD_STANDING_BACK);
	return work;
}

static bool tick(struct thread *thread, sv_time now)
{
	bool (*ticker)(void) = atomic_load_explicit(&thread->datapath->thread.ticker, memory_order_acquire);

	if (!ticker || now - thread->ticked_at < TICK)
		return false;
	thread->ticked_at = ticker() ? 0 : now;
	return !thread->ticked_at;
}

/* Only --roce hears of changes, and its shards share the first one's lock. */
static sv_noinline void follow_ports(struct sv_datapath *datapath)
{
	struct sv_survey survey;
	struct sv_io *leader;

	sv_ports_survey(datapath->node, &survey);
	leader = sv_io_lock(datapath->io);
	sv_ports_follow(datapath->node, &survey);
	sv_unlock(&leader->lock);
}

/* One turn for each group. `running` says whether any is still the thread's. */
static unsigned pass(struct thread *thread, sv_time now, bool *running)
{
	unsigned work = *running = tick(thread, now);

	if (now - thread->looked_at > SV_STAND_BACK && now > thread->looked_at)
		doze(thread, -1, 0);
	for (struct sv_io *io = thread->datapath->io; io < thread->datapath->io + SV_SHARDS; io++) {
		if (!leads(io) || !needs_serving(thread, io, now) || !lock_leader(io))
			continue;
		work += serve(thread, io, now);
		*running |= sv_progress_state(io) == SV_THREAD_RUNNING;
		sv_unlock_fairly(&io->lock);
		sv_let_waiters_in(&io->lock);
	}
	sv_datapath_unlocked(thread->datapath);
	if (sv_unlikely(sv_ports_are_stale(thread->datapath->node)))
		follow_ports(thread->datapath);
	if (sv_unlikely(sv_fault_request_waits(&thread->datapath->node->fabric)))
		thread->datapath->node->take_fault_requests();
	return work;
}

/* Works until the links have been quiet for a moment, or the program takes over. */
static void work_and_spin(struct thread *thread)
{
	bool spinning = false, waited = false, fruitful = false, running = true;
	sv_time until = 0;

	while (running && is_wanted(thread)) {
		sv_time now = sv_now();

		if (pass(thread, now, &running)) {
			spinning = until ? spinning : sv_spin_backoff_allows(&thread->backoff);
			fruitful |= waited;
			until = now + THREAD_SPIN;
			thread->retry = FIRST_RETRY;
		} else if (spinning && now < until) {
			waited = true;
		} else {
			break;
		}
	}
	if (spinning && running)
		sv_spin_backoff_learn(&thread->backoff, fruitful);
}

/* When the thread must look at the group again, given what cannot announce itself. */
static sv_time next_look(const struct thread *thread, struct sv_io *leader, sv_time now)
{
	sv_time wake_at = SV_NEVER;

	SV_FOR_GROUP (io, leader) {
		wake_at = sv_min(wake_at, sv_timers_next(&io->shard.timers));
		if (sv_shard_has_work(&io->shard) || io->shm.owing || io->shm.holding || sv_shm_has_input(&io->shm))
			wake_at = sv_min(wake_at, now + thread->retry);
		if (io->shm.deaf_since && now - io->shm.deaf_since >= LAST_RETRY) {
			sv_log_explain(SV_LOG_SETUP,
				       "cannot accept a peer: the process is out of descriptors or memory");
			sv_shm_listen_again(&io->shm);
		}
		if (io->shm.deaf_since)
			wake_at = sv_min(wake_at, now + LAST_RETRY);
	}
	return wake_at;
}

static void fall_asleep(const struct thread *thread, struct sv_io *leader, struct plan *plan)
{
	leader->progress.wake_at = 0;
	sv_progress_set_state(leader, SV_THREAD_ASLEEP);
	/* Pairs with the fence in sv_shm_wake_peers(): either a sender sees the sleep or we see its frames. */
	sv_full_fence();
	if (!sv_progress_receive_all(leader, false)) {
		sv_progress_kick_stalled(leader, true);
		leader->progress.wake_at = next_look(thread, leader, sv_now());
	}
	sv_progress_flush(leader, !leaves_ack(thread, leader, sv_now()));
	plan->wake_at = sv_min(plan->wake_at, leader->progress.wake_at);
	if (leader->wire)
		plan->wire_fd = sv_wire_fd(leader->wire);
}

static struct plan make_plan(struct thread *thread)
{
	struct sv_datapath *datapath = thread->datapath;
	struct plan plan = { .wake_at = SV_NEVER, .wire_fd = -1 };

	for (struct sv_io *io = datapath->io; io < datapath->io + SV_SHARDS; io++) {
		if (leads(io) && sv_progress_state(io) == SV_THREAD_STANDING_BACK) {
			plan.standing_back |= 1U << io->shard.index;
		} else if (leads(io) && lock_leader(io)) {
			fall_asleep(thread, io, &plan);
			sv_unlock(&io->lock);
		}
	}
	if (plan.wake_at != SV_NEVER)
		thread->retry = sv_min(2 * thread->retry, LAST_RETRY);
	if (atomic_load_explicit(&datapath->thread.ticker, memory_order_relaxed))
		plan.wake_at = sv_min(plan.wake_at, thread->ticked_at + TICK);
	if (sv_log_retry())
		plan.wake_at = sv_min(plan.wake_at, sv_now() + LAST_RETRY);
	if (sv_program_patience() != SV_NEVER)
		plan.wake_at = sv_min(plan.wake_at, sv_now() + sv_program_patience());
	return plan;
}

static bool all_are_polled(const struct thread *thread, unsigned leaders, sv_time now)
{
	for (unsigned i = 0; i < SV_SHARDS; i++)
		if ((leaders >> i & 1) && !sv_progress_is_polled(&thread->datapath->io[i], now))
			return false;
	return true;
}

static void rest(struct thread *thread)
{
	/* A peer on the wire has no doorbell to ring if the program stops. */
	sv_time longest = thread->datapath->node->settings.roce ? SV_STAND_BACK : LONGEST_STAND_BACK;
	struct plan plan = make_plan(thread);
	sv_time now = sv_now();

	for (sv_time period = SV_STAND_BACK; now < plan.wake_at; period = sv_min(2 * period, longest)) {
		sv_time duration = plan.wake_at == SV_NEVER ? SV_NEVER : plan.wake_at - now;

		if (!is_wanted(thread) || thread->readable ||
		    doze(thread, plan.wire_fd, plan.standing_back ? sv_min(duration, period) : duration))
			return;
		now = thread->looked_at;
		if (!all_are_polled(thread, plan.standing_back, now))
			return;
	}
}

/* With a short slice, the scheduler of Linux 6.12 and later lets the thread in at once beside a spinning program. */
static void ask_for_prompt_wakeups(void)
{
	struct {
		uint32_t size, policy;
		uint64_t flags;
		int32_t nice;
		uint32_t priority;
		uint64_t runtime_ns, deadline_ns, period_ns;
	} attr = { 0 };

	prctl(PR_SET_TIMERSLACK, 10 * SV_US);
	if (syscall(SYS_sched_getattr, 0, &attr, sizeof(attr), 0) || attr.policy != SCHED_OTHER)
		return;
	attr.runtime_ns = 100 * SV_US;
	syscall(SYS_sched_setattr, 0, &attr, 0);
}

static void *run(void *argument)
{
	struct sv_datapath *datapath = argument;
	struct thread thread = { .datapath = datapath,
				 .generation = datapath->thread.generation,
				 .retry = FIRST_RETRY };
	pthread_mutex_t *alive = &datapath->node->public->alive;

	sv_program_adopt_thread();
	sv_program_watch(datapath->thread.alarm_fd);
	ask_for_prompt_wakeups();
	atomic_store_explicit(&datapath->thread.self, sv_thread_self(), memory_order_release);
	pthread_mutex_lock(alive);
	while (is_wanted(&thread) && !sv_program_has_ended()) {
		work_and_spin(&thread);
		rest(&thread);
	}
	pthread_mutex_unlock(alive);
	return NULL;
}

int sv_thread_start(struct sv_datapath *datapath)
{
	struct sv_thread *thread = &datapath->thread;
	sigset_t blocked, saved;
	struct sv_holds holds;
	int error;

	sigfillset(&blocked);
	sigdelset(&blocked, SIGSEGV);
	sigdelset(&blocked, SIGBUS);
	thread->lone_yield_ns = 4 * sv_system_call_ns() + 500;
	atomic_store_explicit(&thread->self, 0, memory_order_relaxed);
	holds = sv_unlock_shards(datapath);
	pthread_sigmask(SIG_SETMASK, &blocked, &saved);
	error = pthread_create(&thread->id, NULL, run, datapath);
	pthread_sigmask(SIG_SETMASK, &saved, NULL);
	/* A thread that is starting holds a sanitizer's locks, which a fork at that moment would leave taken. */
	while (!error && !atomic_load_explicit(&thread->self, memory_order_acquire))
		sv_nap(10 * SV_US);
	sv_relock_shards(datapath, &holds);
	thread->started = !error;
	return error;
}

void sv_thread_stop(struct sv_datapath *datapath)
{
	struct sv_thread *thread = &datapath->thread;
	pthread_t id = thread->id;
	struct sv_holds holds;

	sv_program_watch(-1);
	thread->generation++;
	sv_eventfd_post(thread->alarm_fd);
	thread->started = false;
	thread->leaving++;
	holds = sv_suspend(datapath);
	pthread_join(id, NULL);
	sv_resume(datapath, &holds);
	thread->leaving--;
}

void sv_progress_set_ticker(struct sv_datapath *datapath, bool (*ticker)(void))
{
	atomic_store_explicit(&datapath->thread.ticker, ticker, memory_order_release);
	sv_progress_announce(datapath->io);
}
