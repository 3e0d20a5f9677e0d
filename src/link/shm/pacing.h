/*
 * When a reader keeps away from its rings. A look at the cell that a writer is about to fill takes the line from it,
 * and the line must then cross between the cores twice more. So a reader pauses behind a stream, and after a request
 * until shortly before the reply is due.
 */
#pragma once

#include "os/system.h"

/* In nanoseconds. */
#define SV_STREAM_PAUSE 1000 /* a stream's rate, against the latency of its last frame */
#define SV_QUICK_REPLY 600   /* for a slower reply the crossings do not count, and the pause could delay others */
#define SV_LONG_LOOK 150     /* a reply that comes sooner after the first look was on its way, and gains nothing */

#define SV_TIME_EVERY 32 /* requests: the cost of timing one, against how soon a change of pace is learnt */

struct sv_pacing {
	sv_time pause_until; /* or 0 */
	sv_time asked_at;    /* of the request that is being timed; or 0 */
	sv_time looked_at;   /* when the last pause ended */
	uint32_t pause_ns;   /* after a request; or 0 */
	uint32_t requests;
};

static inline void sv_pacing_stream_ended(struct sv_pacing *pacing)
{
	pacing->pause_until = sv_now() + SV_STREAM_PAUSE;
}

/* After a request that itself answers one. One that is timed gets no pause. */
static sv_always_inline void sv_pacing_asked(struct sv_pacing *pacing)
{
	if (sv_unlikely(!(++pacing->requests % SV_TIME_EVERY)))
		pacing->pause_until = pacing->asked_at = sv_now();
	else if (pacing->pause_ns)
		pacing->pause_until = sv_now() + pacing->pause_ns;
}

/* The reply is written about half way between the request and its arrival. */
static sv_always_inline void sv_pacing_answered(struct sv_pacing *pacing)
{
	sv_time now, took;

	if (sv_likely(!pacing->asked_at))
		return;
	now = sv_now();
	took = now - pacing->asked_at;
	pacing->pause_ns = took < SV_QUICK_REPLY && now - pacing->looked_at > SV_LONG_LOOK ? (uint32_t)took * 3 / 8 : 0;
	pacing->asked_at = 0;
}

/* Before a look at the rings. */
static sv_always_inline void sv_pacing_wait(struct sv_pacing *pacing)
{
	if (sv_likely(!pacing->pause_until))
		return;
	do
		pacing->looked_at = sv_now();
	while (pacing->looked_at < pacing->pause_until);
	pacing->pause_until = 0;
}
