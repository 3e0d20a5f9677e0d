/* Keeps the releases that hit each region, and reports the next use of such memory. The release itself is legal. */
#include "strict/pinned.h"

#include "base/memory_observer.h"
#include "diag/findings.h"
#include "os/lock.h"
#include "os/mappings.h"
#include "os/system.h"
#include "strict/intervals.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

#pragma weak sv_memory_observe
#pragma weak sv_memory_thread_flag

enum {
	MOST_RELEASES = 4 /* for each region. With more, some go unreported. */
};

struct release {
	uintptr_t start, end; /* equal while it is unused */
	enum sv_release how;
	const char *call;
	struct sv_backtrace trace;
};

struct sv_pinned {
	struct sv_interval interval;
	uint64_t moment;
	pid_t pid;
	unsigned next_release;
	struct release releases[MOST_RELEASES];
	struct sv_backtrace registered;
};

/* The allocator's callers come here with any lock held, so this one comes last, and nothing is allocated under it. */
static struct {
	struct sv_lock lock;
	_Atomic pid_t pid; /* a forked child starts afresh at its first registration */
	struct sv_interval *regions;
	_Atomic uint64_t moment;
	_Atomic bool any_freed;
	uint64_t pinned_bytes;
	bool memlock_warned;
} all;

/* An initial-exec variable here would make dlopen find room for all of this library's in the static TLS block. */
static volatile bool *inside(void)
{
	static _Thread_local volatile bool without_hooks;

	return sv_memory_thread_flag ? sv_memory_thread_flag() : &without_hooks;
}

/* Fails in a signal handler that has interrupted the holder, and in a child that was forked while it was held. */
static bool lock(void)
{
	if (*inside())
		return false;
	*inside() = true;
	if (sv_lock_try(&all.lock))
		return true;
	if (all.pid != getpid())
		return *inside() = false;
	sv_lock(&all.lock);
	return true;
}

static void unlock(void)
{
	sv_unlock(&all.lock);
	*inside() = false;
}

static struct sv_pinned *pinned_of(struct sv_interval *interval)
{
	return sv_container_of(interval, struct sv_pinned, interval);
}

static bool overlaps(const struct release *release, uintptr_t start, uintptr_t end)
{
	return sv_max(release->start, start) < sv_min(release->end, end);
}

static uint64_t moment(void)
{
	return atomic_load_explicit(&all.moment, memory_order_relaxed);
}

struct news {
	uint64_t moment;
	struct release release;
};

/* Lost pages never come back, so they are kept rather than a freed block. */
static void note_release(struct sv_interval *interval, void *argument)
{
	struct sv_pinned *pinned = pinned_of(interval);
	const struct news *news = argument;
	struct release *chosen = NULL;

	if (pinned->moment > news->moment)
		return;
	for (unsigned i = 0; i < MOST_RELEASES; i++) {
		struct release *release = &pinned->releases[(pinned->next_release + i) % MOST_RELEASES];

		/* What is done to memory that is already lost is no news. */
		if (release->how != SV_RELEASE_FREED &&
		    release->start <= sv_max(news->release.start, interval->start) &&
		    release->end >= sv_min(news->release.end, interval->end))
			return;
		if (release->start == release->end || (!chosen && release->how == SV_RELEASE_FREED))
			chosen = release;
	}
	if (chosen)
		*chosen = news->release;
	pinned->next_release++;
}

/* MADV_DONTNEED leaves a shared mapping its pages. */
static bool is_shared(uintptr_t address)
{
	int fd = sv_mappings_open();
	struct sv_mappings walk;
	struct sv_mapping mapping;

	if (fd < 0)
		return false;
	sv_mappings_start(&walk, fd, address);

	bool shared = sv_mappings_next(&walk, &mapping) && mapping.shared;

	sv_close(fd);
	return shared;
}

static bool visit(uintptr_t start, uintptr_t end, void (*call)(struct sv_interval *, void *), void *argument)
{
	int saved_errno = errno;
	bool found = false;

	if (lock()) {
		found = sv_intervals_visit(all.regions, start, end, call, argument);
		unlock();
	}
	errno = saved_errno;
	return found;
}

static bool released(uint64_t before, enum sv_release how, const char *call, uintptr_t address, size_t length)
{
	if (!visit(address, address + length, NULL, NULL))
		return false;

	struct news news = { before, { .start = address, .end = address + length, .how = how, .call = call } };
	int saved_errno = errno;

	*inside() = true;
	sv_backtrace_take(&news.release.trace);

	bool harmless = how == SV_RELEASE_PURGED && is_shared(address);

	*inside() = false;
	errno = saved_errno;
	if (how == SV_RELEASE_FREED)
		atomic_store_explicit(&all.any_freed, true, memory_order_relaxed);
	return !harmless && visit(address, address + length, note_release, &news);
}

static void note_allocation(struct sv_interval *interval, void *argument)
{
	const struct sv_interval *block = argument;

	for (unsigned i = 0; i < MOST_RELEASES; i++) {
		struct release *release = &pinned_of(interval)->releases[i];

		if (release->how != SV_RELEASE_FREED || !overlaps(release, block->start, block->end))
			continue;
		if (block->end < release->end)
			release->start = block->end;
		else
			release->end = sv_max(block->start, release->start);
	}
}

static void allocated(uintptr_t address, size_t length)
{
	struct sv_interval block = { .start = address, .end = address + length };

	if (atomic_load_explicit(&all.any_freed, memory_order_relaxed))
		visit(block.start, block.end, note_allocation, &block);
}

/* Linux counts each region's pages, also those that another region has pinned. */
static uint64_t bytes_pinned_by(const struct sv_interval *interval)
{
	uint64_t page = (uint64_t)getpagesize();

	return sv_round_up(interval->end, page) - (interval->start & ~(page - 1));
}

static void check_memlock(const struct sv_region *region)
{
	struct rlimit limit;

	if (all.memlock_warned || getrlimit(RLIMIT_MEMLOCK, &limit) != 0 || all.pinned_bytes <= limit.rlim_cur)
		return;
	all.memlock_warned = true;
	sv_finding_report(SV_WARNING_MEMLOCK, "ibv_reg_mr", NULL,
			  "%" PRIu64 " bytes at %p bring the registered memory to %" PRIu64
			  " bytes, and RLIMIT_MEMLOCK is %" PRIu64
			  "\nan adapter refuses this with ENOMEM, unless the process has CAP_IPC_LOCK; see ulimit -l",
			  region->length, region->address, all.pinned_bytes, (uint64_t)limit.rlim_cur);
}

static void start_in_this_process(void)
{
	static const struct sv_memory_observer observer = { moment, released, allocated };

	all.regions = NULL;
	all.pinned_bytes = 0;
	all.lock = (struct sv_lock){ 0 };
	all.pid = getpid();
	if (sv_memory_observe)
		sv_memory_observe(&observer);
}

static struct sv_pinned *pin(const struct sv_region *region)
{
	struct sv_pinned *pinned = calloc(1, sizeof(*pinned));

	if (!pinned)
		return NULL;
	if (all.pid != getpid())
		start_in_this_process();
	pinned->interval.start = (uintptr_t)region->address;
	pinned->interval.end = pinned->interval.start + region->length;
	pinned->moment = atomic_fetch_add_explicit(&all.moment, 1, memory_order_relaxed) + 1;
	sv_backtrace_take(&pinned->registered);
	if (lock()) {
		pinned->pid = all.pid;
		sv_intervals_add(&all.regions, &pinned->interval);
		all.pinned_bytes += bytes_pinned_by(&pinned->interval);
		unlock();
	}
	check_memlock(region);
	return pinned;
}

static void unpin(struct sv_pinned *pinned)
{
	if (pinned->pid == all.pid) {
		if (!lock())
			return;
		sv_intervals_remove(&all.regions, &pinned->interval);
		all.pinned_bytes -= bytes_pinned_by(&pinned->interval);
		unlock();
	}
	free(pinned);
}

void sv_pinned_cover(struct sv_mr *mr, const struct sv_region *region)
{
	struct sv_diagnostics *diagnostics = mr->object.diagnostics;

	if (!diagnostics)
		return;
	if (diagnostics->mr.pinned)
		unpin(diagnostics->mr.pinned);
	diagnostics->mr.pinned = NULL;
	/* An on-demand region follows the address, on an adapter too. */
	if (region && region->length && !region->null && !region->dm && !(region->access & IBV_ACCESS_ON_DEMAND))
		diagnostics->mr.pinned = pin(region);
}

struct sv_qp_name sv_queue_name(const struct sv_qp *qp, const struct sv_srq *srq)
{
	struct sv_qp_name name;

	if (qp)
		return sv_qp_name(qp);
	snprintf(name.text, sizeof(name.text), "SRQ %u", srq->ibv.handle);
	return name;
}

/* Each release is reported once. */
static bool take_release(struct sv_pinned *pinned, uintptr_t start, uintptr_t end, struct release *taken)
{
	bool found = false;

	if (!lock())
		return false;
	for (struct release *release = pinned->releases; release < pinned->releases + MOST_RELEASES; release++) {
		if (!overlaps(release, start, end))
			continue;
		if (!found || taken->how == SV_RELEASE_FREED)
			*taken = *release;
		found = true;
		release->end = release->start;
	}
	unlock();
	return found;
}

void sv_pinned_check_use(struct sv_located memory, size_t length, const struct sv_region_user *user)
{
	static const char *const fates[] = {
		[SV_RELEASE_FREED] = "freed",
		[SV_RELEASE_UNMAPPED] = "unmapped",
		[SV_RELEASE_REPLACED] = "replaced",
		[SV_RELEASE_PURGED] = "purged",
	};
	struct sv_pinned *pinned =
		memory.mr && memory.mr->object.diagnostics ? memory.mr->object.diagnostics->mr.pinned : NULL;
	struct release release = { 0 };
	char who[80];

	if (!pinned || !take_release(pinned, memory.address, memory.address + length, &release))
		return;
	if (user->remote)
		snprintf(who, sizeof(who), "the peer's %s", user->what);
	else
		snprintf(who, sizeof(who), "%s wr_id %" PRIu64, user->what, user->wr_id);

	const struct sv_earlier_call earlier[] = { { "the registration", &pinned->registered },
						   { release.call, &release.trace } };

	sv_finding_report_all(SV_FINDING_STALE_REGION, user->call, earlier, SV_COUNT(earlier),
			      "%s: %s uses memory that was %s after it was registered\n"
			      "it is %zu bytes at %#" PRIxPTR ", with %s 0x%x; the region is %zu bytes at %p\n%s",
			      sv_queue_name(user->qp, user->srq).text, who, fates[release.how], length, memory.address,
			      user->remote ? "rkey" : "lkey", user->key, memory.mr->ibv.length, memory.mr->ibv.addr,
			      release.how == SV_RELEASE_FREED
				      ? "the allocator may give it to anyone"
				      : "an adapter would use the old pages, and not what is at that address now");
}
