/* The refusals that may yet turn out to be probes. */
#include "process/held_back.h"

#include "diag/log.h"
#include "diag/trace.h"
#include "os/recovery.h"
#include "os/system.h"
#include "process/runtime.h"

#include <stdio.h>
#include <unistd.h>

/* The time that a program has to recover, against how late a real failure is explained. */
#define HOLD SV_SEC

enum {
	MOST_HELD = 8,
	/* One request at the limit and one past it is a test of the limit, not yet a search for it. */
	STEPS_OF_A_SEARCH = 2,
};

struct request {
	char goal[32]; /* the verb, without the suffix of a variant */
	uintptr_t thread, object;
	uint64_t size;
	sv_time at;
};

struct refusal {
	struct request request;
	enum sv_reason reason;
	char text[SV_WHY_TEXT + 64];
};

static _Thread_local struct request current;
/* The last that the thread was granted, and how many growing ones in a row led to it. */
static _Thread_local struct request granted;
static _Thread_local unsigned growth;

static struct refusal held[MOST_HELD];
static _Atomic unsigned held_count;
static pid_t held_by; /* a forked child must not repeat them */

static void expired(sv_unused struct sv_timer *fired, sv_time now);
static struct sv_timer timer = { .fire = expired };

/* This may run in a signal handler. */
static void say_all(void)
{
	unsigned count = atomic_exchange(&held_count, 0);

	for (unsigned i = 0; i < count && held_by == getpid(); i++)
		sv_log_explain(held[i].reason, held[i].text);
}

static void watch_oldest(void)
{
	struct sv_timers *timers = sv_adapter_timers(&sv_rt.node.adapter);

	sv_timer_cancel(timers, &timer);
	if (held_count)
		sv_timer_arm(timers, &timer, held[0].request.at + HOLD);
	sv_recovery_last_words(held_count ? say_all : NULL);
}

static void remove_held(unsigned index)
{
	memmove(&held[index], &held[index + 1], (--held_count - index) * sizeof(*held));
}

static void expired(sv_unused struct sv_timer *fired, sv_time now)
{
	while (held_count && held[0].request.at + HOLD <= now) {
		sv_log_explain(held[0].reason, held[0].text);
		remove_held(0);
	}
	watch_oldest();
}

void sv_held_back_explain(void)
{
	say_all();
	watch_oldest();
}

void sv_held_back_describe(uintptr_t object, uint64_t size)
{
	current.object = object;
	current.size = size;
}

static void name_goal(struct request *request, const char *verb)
{
	static const char *const variants[] = { "_ex", "_iova" };
	size_t length = strlen(verb);

	for (size_t i = 0; i < SV_COUNT(variants); i++)
		if (length > strlen(variants[i]) && !strcmp(verb + length - strlen(variants[i]), variants[i]))
			length -= strlen(variants[i]);
	snprintf(request->goal, sizeof(request->goal), "%.*s", (int)length, verb);
}

static bool has_same_goal(const struct request *a, const struct request *b)
{
	return a->thread == b->thread && a->object == b->object && !strcmp(a->goal, b->goal);
}

static bool grows(const struct request *request)
{
	return has_same_goal(request, &granted) && request->size > granted.size && request->at - granted.at < HOLD;
}

/* A search for a free port stays in one port space. */
static bool ends_search_for_port(const struct request *request, const struct refusal *refusal)
{
	return refusal->reason == SV_CM_PORT && request->thread == refusal->request.thread &&
	       request->object != refusal->request.object && !strcmp(request->goal, refusal->request.goal);
}

static void grant(const struct request *request)
{
	unsigned before = held_count;

	if (request->size) {
		growth = grows(request) ? growth + 1 : 1;
		granted = *request;
	}
	for (unsigned i = 0; i < held_count;) {
		bool given_up = ends_search_for_port(request, &held[i]);

		if (given_up)
			sv_log_explain(held[i].reason, held[i].text);
		if (given_up || has_same_goal(request, &held[i].request))
			remove_held(i);
		else
			i++;
	}
	if (held_count != before)
		watch_oldest();
}

/* Only the device's own answer can be a probe's. */
static bool is_the_devices_answer(enum sv_reason reason)
{
	return reason != SV_SYSTEM && reason != SV_NO_MEMORY && reason != SV_INJECTED && reason != SV_CM_ADDRESS &&
	       reason != SV_NOT_MAPPABLE;
}

/* --strict and --trace want each at once. */
static bool may_be_a_probe(enum sv_reason reason)
{
	const struct sv_settings *settings = &sv_rt.node.settings;

	return sv_rt.node.joined && !settings->strict && !settings->trace && !settings->quiet &&
	       is_the_devices_answer(reason) && (!sv_reason_is_absence(reason) || settings->profile);
}

static void hold(const struct request *request, const char *verb, int error)
{
	struct sv_why *why = sv_thread_why();
	struct refusal *refusal = &held[held_count];

	refusal->request = *request;
	refusal->reason = why->reason;
	snprintf(refusal->text, sizeof(refusal->text), "%s failed with %s\n%s", verb, sv_errno_name(error), why->text);
	held_count++;
	watch_oldest();
	/* The timer needs the progress thread. */
	if (sv_runtime_activate())
		sv_held_back_explain();
}

static bool is_being_sought(const struct request *request)
{
	for (unsigned i = 0; i < held_count; i++)
		if (has_same_goal(request, &held[i].request))
			return true;
	return false;
}

void sv_held_back_settle(const char *verb, int error)
{
	struct sv_why *why = sv_thread_why();
	struct request request = current;

	current = (struct request){ 0 };
	if (error && !(why->text[0] && may_be_a_probe(why->reason)))
		return;
	name_goal(&request, verb);
	request.thread = sv_thread_self();
	request.at = sv_now();
	if (!error) {
		grant(&request);
		return;
	}
	if (held_by != getpid())
		sv_held_back_explain();
	held_by = getpid();
	if (!(why->reason == SV_OVER_LIMIT && growth >= STEPS_OF_A_SEARCH && grows(&request))) {
		if (held_count < MOST_HELD)
			hold(&request, verb, error);
		else if (!is_being_sought(&request))
			return;
	}
	why->text[0] = '\0';
}
