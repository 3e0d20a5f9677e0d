/* The refusals of ibv_create_qp that may yet turn out to be probes. */
#include "quirks/held_back.h"

#include "diag/log.h"
#include "os/system.h"
#include "process/runtime.h"

#include <stdio.h>
#include <unistd.h>

#define HOLD SV_SEC

enum {
	MOST_HELD = 8
};

static char held[MOST_HELD][SV_WHY_TEXT + 64];
static unsigned held_count;
static pid_t held_by; /* a forked child must not repeat them */

static void expired(sv_unused struct sv_timer *fired, sv_unused sv_time now)
{
	sv_held_back_explain();
}

static struct sv_timer timer = { .fire = expired };

void sv_held_back_drop(void)
{
	held_count = 0;
	sv_timer_cancel(&sv_rt.adapter.timers, &timer);
}

void sv_held_back_explain(void)
{
	for (unsigned i = 0; i < held_count && held_by == getpid(); i++)
		sv_log_explain(SV_OVER_LIMIT, held[i]);
	sv_held_back_drop();
}

void sv_held_back_add(const char *verb)
{
	struct sv_why *why = sv_thread_why();

	if (held_by != getpid())
		sv_held_back_drop();
	held_by = getpid();
	if (held_count < MOST_HELD)
		snprintf(held[held_count++], sizeof(*held), "%s failed with EINVAL\n%s", verb, why->text);
	if (!timer.armed)
		sv_timer_arm(&sv_rt.adapter.timers, &timer, sv_now() + HOLD);
	why->text[0] = '\0';
}
