/* What the parts of --chaos share: the state of one QP, and the lengths of the waits. */
#pragma once

#include "chaos/chaos.h"

/* A wait lasts from this long to twice as long. Each trades the speed of a run against what it shows. */
#define SV_CHAOS_BRIEF (400 * SV_US) /* for the program's next post to come */
#define SV_CHAOS_VISIBLE (2 * SV_MS) /* for a thread that watches memory to get a processor */
/* However often a wait is renewed. It is well under the shortest retry timeout on a lossy route. */
#define SV_CHAOS_LONGEST (8 * SV_MS)
/* For a program that never comes to wait for its CQ. */
#define SV_CHAOS_PATIENCE (250 * SV_MS)

struct sv_chaos_qp {
	struct sv_chaos *chaos;
	struct sv_qp *qp;
	struct sv_random random;
	LIST_ENTRY(sv_chaos_qp) link, storing_link, poll_link;
	bool awaits_poll, has_sent;

	/* While this is armed, the requests from count `held` on are not sent. */
	struct sv_timer requests;
	sv_time requests_since;
	uint32_t held;
	uint32_t reads_up_to; /* those from `held` up to here all fetch data */
	uint32_t released;    /* those before it have had their wait */

	/* While this is armed, no response is sent. So nothing is acknowledged before it is stored. */
	struct sv_timer responses;
	sv_time responses_since;
	SLIST_HEAD(, sv_store) stores;
	uint32_t store_count, store_bytes;
	uint8_t placement; /* of the WRITE in progress; see placement.c */

	struct sv_timer flush;
	bool flushed;
};

/* Makes it if need be. NULL if the QP is to be left alone. */
struct sv_chaos_qp *sv_chaos_qp_of(struct sv_chaos *chaos, struct sv_qp *qp);

static inline sv_time sv_chaos_now(const struct sv_chaos_qp *state)
{
	return state->chaos->host->now(state->qp->adapter);
}

static inline sv_time sv_chaos_after(struct sv_chaos_qp *state, sv_time least)
{
	return sv_chaos_now(state) + least + sv_random_below(&state->random, (uint32_t)least);
}

/* The worse of two choices is taken seven times in eight, so that the other is tried too. */
static inline bool sv_chaos_mostly(struct sv_chaos_qp *state)
{
	return sv_random_below(&state->random, 8) != 0;
}

/* delays.c */
bool sv_chaos_holds_request(struct sv_chaos_qp *state, const struct sv_pkt *pkt);
void sv_chaos_release_requests(struct sv_chaos_qp *state);
bool sv_chaos_defers_flush(struct sv_chaos_qp *state);
void sv_chaos_cancel_delays(struct sv_chaos_qp *state);

/* placement.c */
void sv_chaos_place_stores(struct sv_chaos_qp *state);
void sv_chaos_discard_stores(struct sv_chaos_qp *state);
void sv_chaos_release_responses(struct sv_chaos_qp *state);
