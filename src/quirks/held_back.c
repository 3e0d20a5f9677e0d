/* The refusals of ibv_create_qp that may yet turn out to be probes. */
#include "quirks/held_back.h"

#include "diag/log.h"
#include "os/system.h"

#include <stdio.h>
#include <unistd.h>

#define HOLD SV_SEC

enum {
	MOST_HELD = 8
};

static char held[MOST_HELD][SV_WHY_TEXT + 64];
static unsigned held_count;
static struct sv_adapter *held_for;
static pid_t held_by; /* a forked child must not repeat them */

static void expired(sv_unused struct sv_timer *fired, sv_unused sv_time now)
{
	sv_held_back_explain(held_for);
}

static struct sv_timer timer = { .fire = expired };

void sv_held_back_drop(struct sv_adapter *adapter)
{
	held_count = 0;
	sv_timer_cancel(sv_adapter_timers(adapter), &timer);
}

void sv_held_back_explain(struct sv_adapter *adapter)
{
	for (unsigned i = 0; i < held_count && held_by == getpid(); i++)
		sv_log_explain(SV_OVER_LIMIT, held[i]);
	sv_held_back_drop(adapter);
}

void sv_held_back_add(struct sv_adapter *adapter, const char *verb)
{
	struct sv_why *why = sv_thread_why();

	if (sv_node_of(adapter)->settings.strict)
		return;
	if (held_by != getpid())
		sv_held_back_drop(adapter);
	held_for = adapter;
	held_by = getpid();
	if (held_count < MOST_HELD)
		snprintf(held[held_count++], sizeof(*held), "%s failed with EINVAL\n%s", verb, why->text);
	if (!timer.armed)
		sv_timer_arm(sv_adapter_timers(adapter), &timer, sv_now() + HOLD);
	why->text[0] = '\0';
}
