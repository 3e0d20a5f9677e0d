/*
 * When a reader keeps away from its rings. A look at the cell that a writer is about to fill takes the line from it,
 * and the line must then cross between the cores twice more. So a reader pauses behind a stream, and after a request
 * until shortly before the reply is due.
 */
#pragma once

#include "os/system.h"

#define SV_STREAM_PAUSE 1000 /* ns: a stream's rate, against the latency of its last frame */
#define SV_QUICK_REPLY 600   /* ns: for a slower reply the crossings do not count, and the pause could delay others */
#define SV_TIME_EVERY 16     /* requests: the cost of the clock, against how soon a change of pace is learnt */

struct sv_pacing {
	sv_time pause_until; /* or 0 */
	sv_time asked_at;    /* of the request that is being timed; or 0 */
	uint32_t reply_ns;   /* 0 unless the last reply that was timed was quick */
	uint32_t requests;
};

static inline void sv_pacing_stream_ended(struct sv_pacing *pacing)
{
	pacing->pause_until = sv_now() + SV_STREAM_PAUSE;
}

/* After a request that itself answers one. The pause is part of the time measured, so one that is too long shrinks. */
static sv_always_inline void sv_pacing_asked(struct sv_pacing *pacing)
{
	bool timed = !(++pacing->requests % SV_TIME_EVERY);
	sv_time now;

	if (!timed && !pacing->reply_ns)
		return;
	now = sv_now();
	pacing->pause_until = now + pacing->reply_ns * 3 / 8;
	pacing->asked_at = timed ? now : 0;
}

static sv_always_inline void sv_pacing_answered(struct sv_pacing *pacing)
{
	sv_time took;

	if (sv_likely(!pacing->asked_at))
		return;
	took = sv_now() - pacing->asked_at;
	pacing->reply_ns = took < SV_QUICK_REPLY ? (uint32_t)took : 0;
	pacing->asked_at = 0;
}

/* Before a look at the rings. */
static sv_always_inline void sv_pacing_wait(struct sv_pacing *pacing)
{
	if (sv_likely(!pacing->pause_until))
		return;
	while (sv_now() < pacing->pause_until)
		continue;
	pacing->pause_until = 0;
}
