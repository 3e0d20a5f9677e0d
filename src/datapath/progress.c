/* Moving a group's packets, and telling whether the program does that often enough by itself. */
#include "datapath/progress.h"

#include "datapath/fastpath.h"
#include "datapath/thread.h"
#include "engine/engine.h"
#include "link/shm/batch.h"
#include "os/system.h"

/* A program that makes EFFORT in this time is polling. Longer leaves a slow poller's peers waiting for it. */
#define BRISK (500 * SV_US)
/* How often a poller reads the clock, and so runs timers: their precision against its speed. */
#define CLOCK_EVERY (20 * SV_US)
/* How long the thread stays after a one-sided request from the wire: a second busy core against that latency. */
#define ONE_SIDED_SPELL (20 * SV_MS)

enum {
	EFFORT = 64,            /* empty polls between readings of the clock, at the least */
	EFFORT_PER_PACKET = 16, /* what a packet costs beside an empty poll */
	MOST_EFFORT = 1024,     /* between two readings of the clock */
	ACK_AFTER =
		2, /* empty polls, after which no reply is expected to carry the ACK. More delays a one-way sender. */
	LATE_EVERY = 512,  /* empty polls between looks at what peers have left undone, which cost their cache lines */
	YIELD_SOON = 4,    /* empty polls before a yield, when the peer seems to share the processor */
	YIELD_LATER = 512, /* when nothing else wants it, and a yield only risks missing a packet */
	YIELD_RARELY = 4096,     /* when something that computes wants it, and would keep it for a time slice */
	FEW_PEERS = 2,           /* with more links than this a poll is dearer, so that interval shrinks */
	MOST_SPINS_SKIPPED = 64, /* processor time lost to vain spins, against how soon a busy spell is noticed */
	WIRE_DRAIN_BATCHES = 64, /* more than the socket holds, but an end to the wait while a peer keeps sending */
	LOCAL_ROUNDS = 16, /* exchanges within the process before a post returns, and leaves the rest to the thread */
};

void sv_progress_reset(struct sv_io *io)
{
	atomic_store_explicit(&io->progress.state, SV_THREAD_RUNNING, memory_order_relaxed);
	io->progress.yield_at = YIELD_LATER;
	sv_progress_forget_polling(io);
}

void sv_progress_publish_sleep(struct sv_io *leader)
{
	SV_FOR_GROUP (io, leader) {
		if (!sv_io_is_open(io))
			continue;
		_Atomic uint32_t *sleep = &io->shm.public->shards[io->shard.index].sleep;
		uint32_t old = atomic_load_explicit(sleep, memory_order_relaxed);

		if ((old & 1) != (sv_progress_state(leader) == SV_THREAD_ASLEEP && !io->waiters))
			atomic_store_explicit(sleep, old + 1, memory_order_relaxed);
	}
}

void sv_progress_set_state(struct sv_io *leader, enum sv_thread_state state)
{
	atomic_store_explicit(&leader->progress.state, (uint8_t)state, memory_order_relaxed);
	sv_progress_publish_sleep(leader);
}

void sv_progress_announce(struct sv_io *leader)
{
	sv_progress_set_state(leader, SV_THREAD_RUNNING);
	sv_thread_alarm(leader->datapath);
}

sv_noinline void sv_progress_wake(struct sv_io *leader)
{
	if (sv_progress_state(leader) != SV_THREAD_RUNNING)
		sv_progress_announce(leader);
}

static bool receive_local(struct sv_peer *peer)
{
	if (peer->shm->receiving || !sv_rx_cursor_has_frame(peer->cursor) || !sv_fastpath_receive(peer))
		return false;
	sv_shm_send_due_acks(peer->shm, false);
	return true;
}

/* What a group sends to itself it receives at once, which spares the thread. */
static sv_noinline void serve_local(const struct sv_io *io, const struct sv_io *leader)
{
	for (struct sv_peer *peer = io->shm.touched; peer; peer = peer->next_touched) {
		bool busy = peer->local && sv_io_leader(sv_io_of_shm(peer->local->shm)) == leader;

		for (unsigned round = 0; busy && round < LOCAL_ROUNDS; round++) {
			busy = receive_local(peer->local);
			busy |= receive_local(peer);
		}
	}
}

sv_noinline void sv_progress_flush_group(struct sv_io *leader, bool idle)
{
	bool asleep = sv_progress_state(leader) == SV_THREAD_ASLEEP, needed = false;

	SV_FOR_GROUP (io, leader) {
		if (sv_likely(!sv_shm_needs_flush(&io->shm, idle)))
			continue;
		if (io->shm.acks_to_weigh || (idle && io->shm.owing))
			sv_shm_send_due_acks(&io->shm, idle);
		if (io->shm.touched_local)
			serve_local(io, leader);
	}
	SV_FOR_GROUP (io, leader)
		if (io->shm.touched)
			sv_shm_wake_peers(&io->shm);
	for (const struct sv_io *io = leader; io && asleep; io = io->next)
		needed |= sv_io_needs_thread(io, leader->progress.wake_at);
	if (leader->wire) {
		sv_wire_flush(leader->wire, idle);
		needed |= asleep && sv_wire_owes(leader->wire);
	}
	if (sv_unlikely(needed))
		sv_progress_wake(leader);
}

static sv_always_inline unsigned move_packets(struct sv_io *leader, bool kept_acks_too)
{
	unsigned work = sv_unlikely(leader->wire != NULL) ? sv_wire_receive(leader->wire) : 0;

	SV_FOR_GROUP (io, leader) {
		work += kept_acks_too ? sv_shm_receive_all(&io->shm, false)
				      : sv_shm_read(&io->shm, sv_fastpath_receive_lone);
		if (sv_unlikely(sv_shard_has_work(&io->shard)))
			work += sv_engine_run_ready(&io->shard);
	}
	return work;
}

unsigned sv_progress_move(struct sv_io *leader, bool kept_acks_too)
{
	return move_packets(leader, kept_acks_too);
}

unsigned sv_progress_run_timers(struct sv_io *leader, sv_time now)
{
	unsigned fired = 0;

	SV_FOR_GROUP (io, leader)
		fired += sv_timers_run(&io->shard.timers, now);
	return fired;
}

unsigned sv_progress_receive_all(struct sv_io *leader, bool patient)
{
	unsigned frames = 0;

	SV_FOR_GROUP (io, leader)
		frames += sv_shm_receive_all(&io->shm, patient);
	return frames;
}

bool sv_progress_has_input(const struct sv_io *leader)
{
	for (const struct sv_io *io = leader; io; io = io->next)
		if (sv_shm_has_input(&io->shm))
			return true;
	return false;
}

void sv_progress_kick_stalled(struct sv_io *leader, bool now)
{
	SV_FOR_GROUP (io, leader)
		sv_shm_kick_stalled(&io->shm, now);
}

/* The target of a one-sided request may be watching memory between its polls, and the wire has no doorbell. */
static bool serves_one_sided(struct sv_progress *progress, sv_time now)
{
	if (progress->one_sided)
		progress->one_sided_until = now + ONE_SIDED_SPELL;
	progress->one_sided = false;
	return now < progress->one_sided_until;
}

static sv_noinline void note_effort(struct sv_io *leader)
{
	struct sv_progress *progress = &leader->progress;
	sv_time now = sv_now(), took = now - progress->effort_since;
	bool polling = took < BRISK * (sv_time)(progress->effort_run / EFFORT) && !serves_one_sided(progress, now);

	/* Reading the clock costs as much as taking a packet, so a busy program earns a longer run without. */
	if (took > 2 * CLOCK_EVERY)
		progress->effort_run = EFFORT;
	else if (took < CLOCK_EVERY && progress->effort_run < MOST_EFFORT)
		progress->effort_run *= 2;
	progress->effort_left = progress->effort_run;
	progress->effort_since = now;
	atomic_store_explicit(&progress->polling_at, polling ? now : 0, memory_order_relaxed);
	if (sv_progress_state(leader) == (polling ? SV_THREAD_ASLEEP : SV_THREAD_STANDING_BACK) &&
	    (polling || progress->one_sided_until > now))
		sv_progress_wake(leader);
	sv_progress_run_timers(leader, now);
}

bool sv_progress_is_polled(const struct sv_io *leader, sv_time now)
{
	sv_time at = atomic_load_explicit(&leader->progress.polling_at, memory_order_relaxed);

	return at && at + SV_STAND_BACK > now;
}

void sv_progress_forget_polling(struct sv_io *leader)
{
	leader->progress.effort_left = leader->progress.effort_run = EFFORT;
	atomic_store_explicit(&leader->progress.polling_at, 0, memory_order_relaxed);
}

void sv_progress_note_armed(struct sv_io *leader)
{
	if (leader->progress.trusted_arms)
		leader->progress.trusted_arms--;
	else
		sv_progress_expect_sleep(leader);
}

void sv_progress_expect_sleep(struct sv_io *leader)
{
	leader->progress.trusted_arms = 0;
	sv_progress_forget_polling(leader);
	if (sv_progress_state(leader) == SV_THREAD_STANDING_BACK)
		sv_progress_wake(leader);
}

/* A poll looks at every ring. A crowd that each spun for a whole time slice would take one turn a second. */
static uint32_t rare_yield_interval(const struct sv_io *leader)
{
	unsigned links = 0;

	for (const struct sv_io *io = leader; io; io = io->next)
		links += io->shm.count;
	return (uint32_t)sv_max(YIELD_RARELY / sv_power_of_two_at_least(links / FEW_PEERS), YIELD_SOON);
}

sv_time sv_progress_yield(void)
{
	sv_time start = sv_now();

	sv_yield();
	return sv_now() - start;
}

/* How long a yield takes tells who else wants the processor: nobody, a peer that answers, or something that computes.
 */
void sv_progress_yielded(struct sv_io *leader, sv_time took)
{
	struct sv_progress *progress = &leader->progress;

	/* A program that shares its processor makes few polls between yields, and is polling all the same. */
	progress->effort_left -= EFFORT / 2;
	progress->yield_at = took > BRISK ? rare_yield_interval(leader)
			     : took > leader->datapath->thread.lone_yield_ns
				     ? YIELD_SOON
				     : (uint32_t)sv_min(2 * (uint64_t)progress->yield_at, YIELD_LATER);
}

static sv_always_inline bool look(struct sv_io *leader)
{
	struct sv_progress *progress = &leader->progress;
	unsigned work = move_packets(leader, false);

	if (work) {
		progress->streak = 0;
		progress->effort_left -= (int32_t)(EFFORT_PER_PACKET * work);
	} else if (sv_unlikely(++progress->streak % LATE_EVERY == LATE_EVERY - 1) &&
		   !sv_progress_receive_all(leader, true)) {
		sv_progress_kick_stalled(leader, false);
	}
	if (sv_unlikely(--progress->effort_left <= 0))
		note_effort(leader);
	sv_progress_flush(leader, !work && progress->streak >= ACK_AFTER);
	return progress->streak && !(progress->streak & (progress->yield_at - 1));
}

bool sv_progress_look(struct sv_io *leader)
{
	return look(leader);
}

static sv_noinline void miss(struct sv_io *leader)
{
	uint32_t count = atomic_load_explicit(&leader->progress.misses, memory_order_relaxed) + 1;

	sv_io_note_collision(leader);
	atomic_store_explicit(&leader->progress.misses, count, memory_order_relaxed);
	if (count % EFFORT)
		sv_cpu_relax();
	else
		sv_yield(); /* the holder may be waiting for this processor */
}

static sv_noinline void yield_and_learn(struct sv_io *io)
{
	sv_time took = sv_progress_yield();
	struct sv_io *leader = sv_io_try_lock(io);

	if (leader) {
		sv_progress_yielded(leader, took);
		sv_unlock(&leader->lock);
	}
}

void sv_progress_poll(struct sv_io *io)
{
	struct sv_io *leader = sv_io_leader(io);
	bool should_yield;

	if (sv_unlikely(sv_lock_is_wanted(&leader->lock) || !(leader = sv_io_try_lock(io)))) {
		miss(sv_io_leader(io));
		return;
	}
	should_yield = look(leader);
	sv_unlock_fairly(&leader->lock);
	sv_datapath_unlocked(io->datapath);
	if (sv_unlikely(should_yield))
		yield_and_learn(io);
}

void sv_progress_catch_up(struct sv_io *leader)
{
	sv_progress_receive_all(leader, false);
	sv_progress_flush(leader, true);
}

void sv_progress_catch_up_all(struct sv_datapath *datapath)
{
	for (struct sv_io *io = datapath->io; io < datapath->io + SV_SHARDS; io++)
		if (sv_io_leader(io) == io)
			sv_progress_catch_up(io);
}

void sv_progress_drain(struct sv_qp *qp)
{
	struct sv_io *io = sv_io_of(qp->shard), *leader = sv_io_leader(io);

	if (!sv_io_is_open(io) || io->shm.receiving)
		return;
	/* A doorbell that is taken here was for the thread. */
	for (unsigned round = 0; round < SV_SLOTS && sv_poller_dispatch(&io->poller); round++)
		sv_progress_wake(leader);
	for (unsigned batch = 0; leader->wire && batch < WIRE_DRAIN_BATCHES && sv_wire_receive(leader->wire);)
		batch++;
	sv_shm_drain(&io->shm, qp->ibv.qp_num);
	if (io != leader->datapath->io && qp->object.users)
		sv_shm_drain(&leader->datapath->io->shm, qp->ibv.qp_num); /* it is attached to a multicast group */
	sv_progress_flush(leader, true);
}

bool sv_spin_backoff_allows(struct sv_spin_backoff *backoff)
{
	if (!backoff->skip)
		return true;
	backoff->skip--;
	return false;
}

void sv_spin_backoff_learn(struct sv_spin_backoff *backoff, bool fruitful)
{
	backoff->skip = fruitful ? 0 : backoff->penalty;
	backoff->penalty = fruitful ? 0 : (unsigned)sv_min(2 * (uint64_t)backoff->penalty + 1, MOST_SPINS_SKIPPED);
}

void sv_let_waiters_in(const struct sv_lock *lock)
{
	for (unsigned i = 0; i < EFFORT && sv_lock_is_wanted(lock); i++)
		sv_cpu_relax();
	if (sv_lock_is_wanted(lock))
		sv_yield();
}
