/* The pairing heap behind the timers. */
#include "base/timer.h"

static struct sv_timer *meld(struct sv_timer *a, struct sv_timer *b)
{
	struct sv_timer *top, *under;

	if (!a || !b)
		return a ? a : b;
	top = b->when < a->when ? b : a;
	under = top == a ? b : a;
	under->before = top;
	under->next = top->child;
	if (top->child)
		top->child->before = under;
	top->child = under;
	return top;
}

static struct sv_timer *detach(struct sv_timer **list)
{
	struct sv_timer *timer = *list;

	if (timer) {
		*list = timer->next;
		timer->next = timer->before = NULL;
	}
	return timer;
}

/* Melds siblings in pairs, then the pairs from last to first: the two passes keep removal logarithmic. */
static struct sv_timer *meld_siblings(struct sv_timer *siblings)
{
	struct sv_timer *pairs = NULL, *top = NULL;

	while (siblings) {
		struct sv_timer *one = detach(&siblings);
		struct sv_timer *pair = meld(one, detach(&siblings));

		pair->next = pairs;
		pairs = pair;
	}
	while (pairs)
		top = meld(top, detach(&pairs));
	return top;
}

void sv_timer_cancel(struct sv_timers *timers, struct sv_timer *timer)
{
	if (!timer->armed)
		return;
	if (timer == timers->first) {
		timers->first = NULL;
	} else {
		*(timer->before->child == timer ? &timer->before->child : &timer->before->next) = timer->next;
		if (timer->next)
			timer->next->before = timer->before;
	}
	timers->first = meld(timers->first, meld_siblings(timer->child));
	timer->child = timer->next = timer->before = NULL;
	timer->armed = false;
}

void sv_timer_arm(struct sv_timers *timers, struct sv_timer *timer, sv_time when)
{
	sv_timer_cancel(timers, timer);
	timer->when = when;
	timer->armed = true;
	timers->first = meld(timers->first, timer);
}

unsigned sv_timers_run(struct sv_timers *timers, sv_time now)
{
	unsigned fired = 0;

	for (; timers->first && timers->first->when <= now; fired++) {
		struct sv_timer *timer = timers->first;

		sv_timer_cancel(timers, timer);
		timer->fire(timer, now);
	}
	return fired;
}
