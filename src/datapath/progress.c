/*
 * Progress has two sources. A program that polls receives inline. The thread does the same for a program that does
 * not, and is in one of three states:
 *
 *   RUNNING        it has work, or spins briefly after some.
 *   STANDING_BACK  the program polls, so the thread only checks now and then that it still does.
 *   ASLEEP         it waits for a doorbell, the UDP socket or the next timer.
 *
 * Senders ring the doorbell only while it is ASLEEP, or when their frames are left unread.
 */
#include "datapath/progress.h"

#include "datapath/fastpath.h"
#include "diag/log.h"
#include "engine/engine.h"
#include "link/shm/batch.h"
#include "os/system.h"

#include <poll.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#define STAND_BACK SV_MS
#define LONGEST_STAND_BACK (8 * SV_MS)
#define BRISK (500 * SV_US) /* a program that makes EFFORT in this time is polling */
#define CLOCK_EVERY (20 * SV_US)
#define THREAD_SPIN (50 * SV_US)
#define EVENT_SPIN (30 * SV_US)
#define FIRST_RETRY (50 * SV_US) /* for a full ring or a held frame */
#define LAST_RETRY (20 * SV_MS)
#define ONE_SIDED_SPELL (20 * SV_MS)

enum {
	EFFORT = 64,
	EFFORT_PER_PACKET = 16,
	MOST_EFFORT = 1024, /* between two readings of the clock */
	ACK_AFTER = 2,      /* empty polls, after which no reply is expected to carry the ACK */
	LATE_EVERY = 512,   /* empty polls between looks at what peers have left undone */
	YIELD_SOON = 4,     /* empty polls before a yield, when the peer seems to share the processor */
	YIELD_LATER = 512,  /* when nothing else wants it */
	YIELD_RARELY = 4096,
	FEW_PEERS = 2,
	MOST_SPINS_SKIPPED = 64,
	TRUSTED_ARMS = 4, /* after a wait that spinning ended: such a program comes back for its next event too */
};

static void publish_sleep(void)
{
	_Atomic uint32_t *sleep = &sv_rt.public->sleep;
	uint32_t old = atomic_load_explicit(sleep, memory_order_relaxed);

	if ((old & 1) != (sv_rt.progress.state == SV_THREAD_ASLEEP && !sv_rt.progress.waiters))
		atomic_store_explicit(sleep, old + 1, memory_order_relaxed);
}

static void set_state(enum sv_thread_state state)
{
	sv_rt.progress.state = (uint8_t)state;
	publish_sleep();
}

sv_noinline void sv_progress_wake(void)
{
	if (sv_rt.progress.state == SV_THREAD_RUNNING)
		return;
	set_state(SV_THREAD_RUNNING);
	sv_eventfd_post(sv_rt.progress.alarm.fd);
}

static sv_always_inline unsigned move_packets(bool kept_acks_too)
{
	unsigned work =
		kept_acks_too ? sv_shm_receive_all(&sv_rt.shm) : sv_shm_read(&sv_rt.shm, sv_fastpath_receive_lone);

	if (sv_unlikely(sv_rt.wired))
		work += sv_wire_receive();
	if (sv_unlikely(!TAILQ_EMPTY(&sv_rt.adapter.ready)))
		work += sv_engine_run_ready(&sv_rt.adapter);
	return work;
}

/* The target of a one-sided request may be watching memory between its polls, and the wire has no doorbell. */
static bool serves_one_sided(sv_time now)
{
	struct sv_progress *progress = &sv_rt.progress;

	if (progress->one_sided)
		progress->one_sided_until = now + ONE_SIDED_SPELL;
	progress->one_sided = false;
	return now < progress->one_sided_until;
}

static sv_noinline void note_effort(void)
{
	struct sv_progress *progress = &sv_rt.progress;
	sv_time now = sv_now(), took = now - progress->effort_since;
	bool polling = took < BRISK * (sv_time)(progress->effort_run / EFFORT) && !serves_one_sided(now);

	/* Reading the clock costs as much as taking a packet, so a busy program earns a longer run without. */
	if (took > 2 * CLOCK_EVERY)
		progress->effort_run = EFFORT;
	else if (took < CLOCK_EVERY && progress->effort_run < MOST_EFFORT)
		progress->effort_run *= 2;
	progress->effort_left = progress->effort_run;
	progress->effort_since = now;
	atomic_store_explicit(&progress->polling_at, polling ? now : 0, memory_order_relaxed);
	if (progress->state == (polling ? SV_THREAD_ASLEEP : SV_THREAD_STANDING_BACK) &&
	    (polling || progress->one_sided_until > now))
		sv_progress_wake();
	sv_timers_run(&sv_rt.adapter.timers, now);
}

static bool program_is_polling(sv_time now)
{
	sv_time at = atomic_load_explicit(&sv_rt.progress.polling_at, memory_order_relaxed);

	return at && at + STAND_BACK > now;
}

static void forget_polling(void)
{
	sv_rt.progress.effort_left = sv_rt.progress.effort_run = EFFORT;
	atomic_store_explicit(&sv_rt.progress.polling_at, 0, memory_order_relaxed);
}

void sv_progress_note_armed(void)
{
	if (sv_rt.progress.trusted_arms)
		sv_rt.progress.trusted_arms--;
	else
		sv_progress_expect_sleep();
}

void sv_progress_expect_sleep(void)
{
	sv_rt.progress.trusted_arms = 0;
	forget_polling();
	if (sv_rt.progress.state == SV_THREAD_STANDING_BACK)
		sv_progress_wake();
}

/* A poll looks at every ring. A crowd that each spun for a whole time slice would take one turn a second. */
static uint32_t rare_yield_interval(void)
{
	return YIELD_RARELY / sv_power_of_two_at_least(sv_rt.shm.count / FEW_PEERS);
}

/* How long a yield takes tells who else wants the processor: nobody, a peer that answers, or something that computes.
 */
static sv_noinline void yield_and_learn(void)
{
	struct sv_progress *progress = &sv_rt.progress;
	sv_time took = sv_now();

	sv_unlock(&sv_rt.lock);
	sv_yield();
	took = sv_now() - took;
	sv_lock(&sv_rt.lock);
	/* A program that shares its processor makes few polls between yields, and is polling all the same. */
	progress->effort_left -= EFFORT / 2;
	progress->yield_at = took > BRISK ? rare_yield_interval()
			     : took > progress->lone_yield_ns
				     ? YIELD_SOON
				     : (uint32_t)sv_min(2 * (uint64_t)progress->yield_at, YIELD_LATER);
}

/* One look on behalf of the program. The lock may be left and retaken at the end. */
static sv_always_inline void look(void)
{
	struct sv_progress *progress = &sv_rt.progress;
	unsigned work = move_packets(false);

	if (work) {
		progress->streak = 0;
		progress->effort_left -= (int32_t)(EFFORT_PER_PACKET * work);
	} else if (sv_unlikely(++progress->streak % LATE_EVERY == LATE_EVERY - 1) && !sv_shm_receive_all(&sv_rt.shm)) {
		sv_shm_kick_stalled(&sv_rt.shm, false);
	}
	if (sv_unlikely(--progress->effort_left <= 0))
		note_effort();
	sv_progress_flush(!work && progress->streak >= ACK_AFTER);
}

static sv_always_inline bool should_yield(void)
{
	const struct sv_progress *progress = &sv_rt.progress;

	return progress->streak && !(progress->streak & (progress->yield_at - 1));
}

void sv_progress_poll(void)
{
	_Atomic uint32_t *misses = &sv_rt.progress.misses;

	if (sv_unlikely(sv_lock_is_wanted(&sv_rt.lock) || !sv_lock_try(&sv_rt.lock))) {
		uint32_t count = atomic_load_explicit(misses, memory_order_relaxed) + 1;

		atomic_store_explicit(misses, count, memory_order_relaxed);
		if (count % EFFORT)
			sv_cpu_relax();
		else
			sv_yield(); /* the holder may be waiting for this processor */
		return;
	}
	if (sv_likely(sv_rt.active)) {
		look();
		if (sv_unlikely(should_yield()))
			yield_and_learn();
	}
	sv_unlock_fairly(&sv_rt.lock);
}

void sv_progress_catch_up(void)
{
	if (!sv_rt.active)
		return;
	sv_shm_receive_all(&sv_rt.shm);
	sv_progress_flush(true);
}

/* Spinning pays only while it is answered, so each vain spin doubles the number of chances that are passed over. */
struct spin_backoff {
	unsigned skip, penalty;
};

static bool may_spin(struct spin_backoff *backoff)
{
	if (!backoff->skip)
		return true;
	backoff->skip--;
	return false;
}

static void spun(struct spin_backoff *backoff, bool fruitful)
{
	backoff->skip = fruitful ? 0 : backoff->penalty;
	backoff->penalty = fruitful ? 0 : (unsigned)sv_min(2 * (uint64_t)backoff->penalty + 1, MOST_SPINS_SKIPPED);
}

static void let_others_in(void)
{
	sv_unlock_fairly(&sv_rt.lock);
	for (unsigned i = 0; i < EFFORT && sv_lock_is_wanted(&sv_rt.lock); i++)
		sv_cpu_relax();
	if (sv_lock_is_wanted(&sv_rt.lock))
		sv_yield();
	sv_lock(&sv_rt.lock);
}

bool sv_progress_spin_until(bool (*ready)(void *), void *argument, bool *collecting)
{
	static struct spin_backoff backoff;
	struct sv_progress *progress = &sv_rt.progress;
	int cancel_state = sv_rt.cancel_state;
	bool done = false;
	sv_time until;

	if (!sv_rt.active || !may_spin(&backoff))
		return false;
	progress->waiters++;
	publish_sleep();
	until = sv_now() + EVENT_SPIN;
	for (unsigned i = 1; !done && (i % 16 || sv_now() < until); i++) {
		*collecting = true;
		look();
		*collecting = false;
		if (!(done = ready(argument)))
			should_yield() ? yield_and_learn() : let_others_in();
	}
	spun(&backoff, done);
	progress->trusted_arms = done ? TRUSTED_ARMS : 0;
	progress->waiters--;
	publish_sleep();
	/* What came without a doorbell must not be left: the same fence as in going to sleep. */
	sv_full_fence();
	if (progress->state == SV_THREAD_ASLEEP && sv_shm_has_input(&sv_rt.shm)) {
		*collecting = true;
		look();
		*collecting = false;
		if (sv_shm_has_input(&sv_rt.shm))
			sv_progress_wake();
	}
	sv_rt.cancel_state = cancel_state;
	return ready(argument);
}

struct thread {
	struct spin_backoff backoff;
	sv_time retry;
	sv_time dispatched_at;
	bool descriptors_ready;
};

/* Returns whether a descriptor of the poller is ready. */
static bool doze(int poller_fd, int wire_fd, sv_time duration)
{
	struct pollfd fds[] = { { .fd = poller_fd, .events = POLLIN }, { .fd = wire_fd, .events = POLLIN } };
	struct timespec timeout = { (time_t)(duration / SV_SEC), (long)(duration % SV_SEC) };

	ppoll(fds, SV_COUNT(fds), duration == SV_NEVER ? NULL : &timeout, NULL);
	return fds[0].revents;
}

static unsigned pass(struct thread *thread, sv_time now)
{
	unsigned work = move_packets(true);

	if (thread->descriptors_ready || now - thread->dispatched_at > STAND_BACK) {
		sv_progress_flush(false);
		thread->descriptors_ready = false;
		thread->dispatched_at = now;
		sv_poller_dispatch(&sv_rt.poller);
		work += move_packets(false);
	}
	work += sv_timers_run(&sv_rt.adapter.timers, now);
	sv_progress_flush(!work);
	return work;
}

static void stand_back(struct thread *thread)
{
	/* Each check interrupts the program. A peer on the wire has no doorbell to ring if the program stops. */
	sv_time period = STAND_BACK, longest = sv_rt.wired ? STAND_BACK : LONGEST_STAND_BACK;
	int fd = sv_rt.poller.fd;

	sv_progress_flush(true);
	set_state(SV_THREAD_STANDING_BACK);
	sv_unlock(&sv_rt.lock);
	do {
		thread->descriptors_ready = doze(fd, -1, period);
		period = sv_min(2 * period, longest);
	} while (!thread->descriptors_ready && program_is_polling(sv_now()));
	sv_lock(&sv_rt.lock);
	/* A peer found that the program had left frames unread. */
	if (sv_shm_has_input(&sv_rt.shm))
		forget_polling();
}

/* How long the thread may sleep, given what cannot announce itself. */
static sv_time plan_sleep(struct thread *thread, sv_time now)
{
	sv_time wake_at = sv_timers_next(&sv_rt.adapter.timers);

	if (sv_rt.shm.deaf) {
		sv_log_explain(SV_LOG_SETUP, "cannot accept a peer: the process is out of descriptors or memory");
		sv_shm_listen_again(&sv_rt.shm);
		sv_unlock(&sv_rt.lock);
		sv_nap(LAST_RETRY);
		sv_lock(&sv_rt.lock);
		return 0;
	}
	if (!TAILQ_EMPTY(&sv_rt.adapter.ready) || sv_rt.shm.owing || sv_shm_has_input(&sv_rt.shm)) {
		wake_at = sv_min(wake_at, now + thread->retry);
		thread->retry = sv_min(2 * thread->retry, LAST_RETRY);
	}
	sv_rt.progress.wake_at = wake_at;
	return wake_at == SV_NEVER ? SV_NEVER : wake_at - sv_min(now, wake_at);
}

static void fall_asleep(struct thread *thread, sv_time now)
{
	int poller_fd = sv_rt.poller.fd, wire_fd = sv_rt.wired ? sv_wire_fd() : -1;
	sv_time duration;

	sv_rt.progress.wake_at = 0;
	set_state(SV_THREAD_ASLEEP);
	/* Pairs with the fence in sv_shm_flush(): either a sender sees the sleep or we see its frames. */
	sv_full_fence();
	if (sv_shm_receive_all(&sv_rt.shm))
		return;
	sv_shm_kick_stalled(&sv_rt.shm, true);
	duration = plan_sleep(thread, now);
	sv_unlock(&sv_rt.lock);
	thread->descriptors_ready = doze(poller_fd, wire_fd, duration);
	sv_lock(&sv_rt.lock);
	thread->dispatched_at = sv_now();
}

static bool is_wanted(void)
{
	return sv_rt.progress.started && pthread_equal(sv_rt.progress.thread, pthread_self());
}

/* Works until the links have been quiet for a moment, or the program takes over. */
static sv_time work_and_spin(struct thread *thread)
{
	sv_time now = sv_now(), until = 0;
	bool spinning = false, waited = false, fruitful = false;

	for (; is_wanted(); now = sv_now()) {
		if (pass(thread, now)) {
			spinning = until ? spinning : may_spin(&thread->backoff);
			fruitful |= waited;
			until = now + THREAD_SPIN;
			thread->retry = FIRST_RETRY;
		} else if (spinning && now < until) {
			waited = true;
		} else {
			break;
		}
		if (program_is_polling(now))
			return now;
		let_others_in();
	}
	if (spinning)
		spun(&thread->backoff, fruitful);
	return now;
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

static void *run(void *alive)
{
	struct thread thread = { .retry = FIRST_RETRY, .descriptors_ready = true };

	prctl(PR_SET_NAME, "softverbs");
	ask_for_prompt_wakeups();
	atomic_store_explicit(&sv_rt.progress.arrived, true, memory_order_relaxed);
	pthread_mutex_lock(alive);
	sv_lock(&sv_rt.lock);
	while (is_wanted()) {
		sv_time now;

		set_state(SV_THREAD_RUNNING);
		now = work_and_spin(&thread);
		if (!is_wanted())
			break;
		if (program_is_polling(now))
			stand_back(&thread);
		else
			fall_asleep(&thread, now);
	}
	sv_unlock(&sv_rt.lock);
	pthread_mutex_unlock(alive);
	return NULL;
}

int sv_progress_start(void)
{
	struct sv_progress *progress = &sv_rt.progress;
	sigset_t blocked, saved;
	int error;

	sigfillset(&blocked);
	sigdelset(&blocked, SIGSEGV);
	sigdelset(&blocked, SIGBUS);
	pthread_sigmask(SIG_SETMASK, &blocked, &saved);
	progress->yield_at = YIELD_LATER;
	forget_polling();
	progress->lone_yield_ns = 4 * sv_system_call_ns() + 500;
	atomic_store_explicit(&progress->arrived, false, memory_order_relaxed);
	error = pthread_create(&progress->thread, NULL, run, &sv_rt.public->alive);
	pthread_sigmask(SIG_SETMASK, &saved, NULL);
	progress->started = !error;
	/* A thread that is starting holds a sanitizer's locks, which a fork at that moment would leave taken. */
	for (sv_time until = sv_now() + SV_SEC;
	     !error && !atomic_load_explicit(&progress->arrived, memory_order_relaxed) && sv_now() < until;)
		sv_nap(10 * SV_US);
	return error;
}

void sv_progress_stop(void)
{
	struct sv_progress *progress = &sv_rt.progress;
	pthread_t thread = progress->thread;
	int cancel_state = sv_rt.cancel_state;

	sv_progress_flush(true);
	sv_progress_wake();
	progress->started = false;
	progress->leaving++;
	sv_unlock(&sv_rt.lock);
	pthread_join(thread, NULL);
	sv_lock(&sv_rt.lock);
	progress->leaving--;
	sv_rt.cancel_state = cancel_state;
}
