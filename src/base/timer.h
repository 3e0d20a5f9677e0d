/* Timers in a pairing heap. They live inside their owners, so arming one cannot fail. The caller brings the time. */
#pragma once

#include "base/compiler.h"

struct sv_timer {
	void (*fire)(struct sv_timer *timer, sv_time now);
	sv_time when;
	struct sv_timer *child, *next, *before; /* `before` is the previous sibling, or else the parent */
	bool armed;
};

struct sv_timers {
	struct sv_timer *first;
};

/* Moves the timer if it is armed already. */
void sv_timer_arm(struct sv_timers *timers, struct sv_timer *timer, sv_time when);
void sv_timer_cancel(struct sv_timers *timers, struct sv_timer *timer);

/* Fires those due at `now`, each disarmed first, and returns how many. One that rearms must choose a later time. */
unsigned sv_timers_run(struct sv_timers *timers, sv_time now);

static inline sv_time sv_timers_next(const struct sv_timers *timers)
{
	return timers->first ? timers->first->when : SV_NEVER;
}
