/* Control calls' hold on every lock, and the grouping of shards under locks. */
#include "datapath/locks.h"

#include "datapath/progress.h"
#include "diag/log.h"
#include "os/system.h"

/* At exit: longer than a busy machine keeps a holder off its processor, and short for one that is stuck. */
#define EXIT_PATIENCE SV_SEC

static bool is_divided(const struct sv_datapath *datapath)
{
	return atomic_load_explicit(&datapath->divided, memory_order_relaxed);
}

static struct sv_io *leader_to_be(struct sv_io *io)
{
	return &io->datapath->io[is_divided(io->datapath) ? io->joined_to : 0];
}

/* The caller holds the lock of every leader. A new leader's may be taken by another thread as soon as it is named. */
static void regroup(struct sv_datapath *datapath)
{
	struct sv_io *last[SV_SHARDS] = { NULL }, *const end = datapath->io + SV_SHARDS;
	bool divisible = false;

	for (struct sv_io *io = datapath->io; io < end; io++) {
		struct sv_io **tail = &last[leader_to_be(io)->shard.index];

		io->next = NULL;
		if (!io->used)
			continue;
		if (*tail)
			(*tail)->next = io;
		*tail = io;
		divisible |= io->joined_to != 0;
	}
	for (struct sv_io *io = datapath->io; io < end; io++)
		if (last[io->shard.index])
			sv_progress_announce(io);
	atomic_store_explicit(&datapath->divisible, divisible, memory_order_relaxed);
	for (struct sv_io *io = datapath->io; io < end; io++)
		atomic_store_explicit(&io->leader, leader_to_be(io), memory_order_release);
}

void sv_groups_join(struct sv_shard *a, struct sv_shard *b)
{
	struct sv_io *one = sv_io_of(a), *other = sv_io_of(b);
	struct sv_datapath *datapath = one->datapath;
	uint8_t ours = one->joined_to, theirs = other->joined_to;
	uint8_t first = a->adapter->one_lock ? 0 : (uint8_t)sv_min(ours, theirs);

	if (one->used && other->used && ours == first && theirs == first)
		return;
	one->used = other->used = true;
	for (struct sv_io *io = datapath->io; io < datapath->io + SV_SHARDS; io++)
		if (io->joined_to == ours || io->joined_to == theirs)
			io->joined_to = first;
	regroup(datapath);
}

void sv_groups_divide(struct sv_datapath *datapath)
{
	if (!atomic_exchange_explicit(&datapath->divided, true, memory_order_relaxed))
		regroup(datapath);
}

void sv_groups_reset(struct sv_datapath *datapath)
{
	if (!LIST_EMPTY(&datapath->node->contexts))
		return;
	for (unsigned i = 0; i < SV_SHARDS; i++) {
		datapath->io[i].joined_to = (uint8_t)i;
		datapath->io[i].used = !i;
	}
	datapath->node->adapter.one_lock = false;
	atomic_store_explicit(&datapath->divided, false, memory_order_relaxed);
	regroup(datapath);
}

static bool is_posting_or_polling(const struct sv_datapath *datapath, uintptr_t thread)
{
	return thread && thread != atomic_load_explicit(&datapath->thread.self, memory_order_relaxed) &&
	       thread != atomic_load_explicit(&datapath->control.owner, memory_order_relaxed);
}

void sv_io_note_collision(struct sv_io *leader)
{
	struct sv_datapath *datapath = leader->datapath;
	uintptr_t holder = atomic_load_explicit(&leader->lock.owner, memory_order_relaxed);

	if (is_divided(datapath) || !atomic_load_explicit(&datapath->divisible, memory_order_relaxed) ||
	    holder == sv_thread_self() || !is_posting_or_polling(datapath, holder) ||
	    !is_posting_or_polling(datapath, sv_thread_self()))
		return;
	sv_lock(&datapath->io[0].lock);
	sv_groups_divide(datapath);
	sv_unlock(&datapath->io[0].lock);
}

struct sv_io *sv_io_lock_slowly(struct sv_io *io)
{
	sv_io_note_collision(sv_io_leader(io));
	for (;;) {
		struct sv_io *leader = sv_io_leader(io);

		sv_lock(&leader->lock);
		if (sv_io_leader(io) == leader)
			return leader;
		sv_unlock(&leader->lock);
	}
}

bool sv_holds_a_shard(const struct sv_datapath *datapath)
{
	for (unsigned i = 0; i < SV_SHARDS; i++)
		if (sv_lock_is_mine(&datapath->io[i].lock))
			return true;
	return false;
}

static void flush_groups(struct sv_datapath *datapath)
{
	for (struct sv_io *io = datapath->io; io < datapath->io + SV_SHARDS; io++)
		if (sv_io_leader(io) == io && sv_lock_is_mine(&io->lock))
			sv_progress_flush(io, true);
}

static struct sv_holds release_shards(struct sv_datapath *datapath)
{
	struct sv_holds holds = { 0 };

	for (unsigned i = SV_SHARDS; i--;)
		holds.shards[i] = sv_unlock_wholly(&datapath->io[i].lock);
	return holds;
}

struct sv_holds sv_unlock_shards(struct sv_datapath *datapath)
{
	flush_groups(datapath);
	return release_shards(datapath);
}

void sv_relock_shards(struct sv_datapath *datapath, const struct sv_holds *holds)
{
	for (unsigned i = 0; i < SV_SHARDS; i++)
		sv_relock(&datapath->io[i].lock, holds->shards[i]);
}

struct sv_holds sv_suspend(struct sv_datapath *datapath)
{
	struct sv_holds holds = sv_unlock_shards(datapath);

	holds.cancel_state = datapath->cancel_state;
	holds.control = sv_unlock_wholly(&datapath->control);
	sv_log_flush();
	return holds;
}

void sv_resume(struct sv_datapath *datapath, const struct sv_holds *holds)
{
	sv_relock(&datapath->control, holds->control);
	datapath->cancel_state = holds->cancel_state;
	sv_relock_shards(datapath, holds);
}

void sv_call_unlocked(struct sv_adapter *adapter, void (*call)(void *), void *argument)
{
	struct sv_datapath *datapath = sv_datapath_of(adapter);
	struct sv_holds holds = sv_suspend(datapath);

	call(argument);
	sv_resume(datapath, &holds);
}

void sv_enter(struct sv_datapath *datapath)
{
	int cancel_state, saved = errno;

	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
	if (sv_lock_is_mine(&datapath->control)) {
		datapath->control.depth++;
	} else {
		/* A hook on malloc may call a verb from inside the data path, against the order of the locks. */
		if (!sv_lock_try(&datapath->control)) {
			struct sv_holds holds = release_shards(datapath);

			sv_lock(&datapath->control);
			sv_relock_shards(datapath, &holds);
		}
		datapath->cancel_state = cancel_state;
	}
	for (unsigned i = 0; i < SV_SHARDS; i++)
		sv_lock(&datapath->io[i].lock);
	errno = saved;
}

void sv_leave(struct sv_datapath *datapath)
{
	int cancel_state = datapath->cancel_state, saved = errno;
	bool outermost = !datapath->control.depth;

	if (!datapath->io[0].lock.depth)
		flush_groups(datapath);
	for (unsigned i = SV_SHARDS; i--;)
		sv_unlock(&datapath->io[i].lock);
	sv_unlock_fairly(&datapath->control);
	if (outermost) {
		sv_log_flush();
		pthread_setcancelstate(cancel_state, NULL);
	}
	errno = saved;
}

static bool take_by(struct sv_lock *lock, sv_time deadline)
{
	bool taken;

	atomic_fetch_add_explicit(&lock->waiters, 1, memory_order_relaxed);
	while (!(taken = sv_lock_try(lock)) && sv_now() < deadline)
		sv_nap(20 * SV_US);
	atomic_fetch_sub_explicit(&lock->waiters, 1, memory_order_relaxed);
	return taken;
}

bool sv_try_enter(struct sv_datapath *datapath)
{
	sv_time deadline = sv_now() + EXIT_PATIENCE;

	/* If a lock is ours, exit() was called from a signal handler, and the state may be half changed. */
	if (sv_lock_is_mine(&datapath->control) || sv_holds_a_shard(datapath) || !take_by(&datapath->control, deadline))
		return false;
	for (unsigned i = 0; i < SV_SHARDS; i++) {
		if (!take_by(&datapath->io[i].lock, deadline)) {
			release_shards(datapath);
			sv_unlock(&datapath->control);
			return false;
		}
	}
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &datapath->cancel_state);
	return true;
}
