/*
 * Congestion control. A path leads from one address to one process of a peer, and has one window, which follows
 * NewReno as RFC 9002 gives it. Its flows, one for each QP, take turns in that window. A flow is charged for the
 * responses that it asks for, so the window covers READs. The caller brings the time.
 */
#pragma once

#include "congestion/rtt.h"

#include <sys/queue.h>

struct sv_cc_key {
	uint8_t sgid[16], dgid[16];
	uint32_t slot;
};

/* It starts zeroed. */
struct sv_cc_flow {
	struct sv_cc_path *path;
	TAILQ_ENTRY(sv_cc_flow) link;
	uint32_t charge; /* its part of the path's `in_flight` */
	bool waiting;
};

/* Amounts are in bytes. */
struct sv_cc_path {
	struct sv_cc_flow *sender; /* whose turn it is */
	uint32_t turn_left;
	uint32_t bypass_left; /* what lone packets may take ahead of the waiting flows */
	uint64_t in_flight;
	uint32_t window, threshold, most;
	uint32_t acknowledged; /* since the window last grew, above the threshold */
	bool limited;          /* the window has held a flow back since the path was last idle */
	bool stalled;          /* a flow has timed out, and nothing has been heard since */
	bool allocated;
	TAILQ_HEAD(, sv_cc_flow) waiting;
	struct sv_rtt rtt;
	sv_time heard_at;    /* of the last progress by any flow, or of the first packet after an idle spell */
	sv_time answered_to; /* a packet that was sent at this time has been answered */
	sv_time reduced_at;
	uint32_t flows;
	struct sv_cc_key key;
	LIST_ENTRY(sv_cc_path) link;
};

/* It starts zeroed. */
struct sv_cc_paths {
	LIST_HEAD(, sv_cc_path) all;
	struct sv_cc_path spare; /* shared by the flows for whose paths there was no memory */
};

/* `most` is what may be in flight on a long path. The peer's socket is taken to hold half of that with ease. */
void sv_cc_join(struct sv_cc_paths *paths, struct sv_cc_flow *flow, const struct sv_cc_key *key, uint32_t most);
/* Does nothing to a flow that has no path. Returns a waiting flow that should now be asked to send, or NULL. */
struct sv_cc_flow *sv_cc_leave(struct sv_cc_flow *flow);

static inline bool sv_cc_has_turn(const struct sv_cc_flow *flow)
{
	return flow->path->sender == flow && flow->path->turn_left;
}

/*
 * Starts the flow's turn, or else queues it for one. `lone` says that it has only one packet to send and none in
 * flight. While the path is stalled a turn is one packet.
 */
bool sv_cc_ask(struct sv_cc_flow *flow, bool lone, sv_time now);
/* Starts the turn of the flow that has waited longest, and returns it. NULL if none waits, or there is no room. */
struct sv_cc_flow *sv_cc_next(struct sv_cc_path *path, sv_time now);

/* Whether a packet of this weight would be the turn's last, and must therefore ask for an answer. */
static inline bool sv_cc_ends_turn(const struct sv_cc_flow *flow, uint32_t bytes)
{
	return flow->path->sender != flow || bytes >= flow->path->turn_left;
}

/* The flow now has this much in flight. */
static inline void sv_cc_charge(struct sv_cc_flow *flow, uint32_t bytes)
{
	flow->path->in_flight += (uint64_t)bytes - flow->charge;
	flow->charge = bytes;
}

static inline void sv_cc_sent(struct sv_cc_flow *flow, uint32_t bytes)
{
	if (flow->path->sender == flow)
		flow->path->turn_left -= (uint32_t)sv_min(bytes, flow->path->turn_left);
}

void sv_cc_acknowledged(struct sv_cc_path *path, uint32_t bytes, sv_time now);
/* A packet that was sent once, at `sent_at`, has been answered. */
void sv_cc_sample(struct sv_cc_path *path, sv_time sent_at, sv_time now);
/* A packet was lost, or marked by a router. All such news within one round trip halves the window once. */
void sv_cc_congested(struct sv_cc_path *path, sv_time now);

/*
 * When the wait for the answer to a packet begins. While the path delivers earlier packets this one is in a queue
 * behind them, and is not late. As in RACK (RFC 8985), only the answer to a later packet shows that it is.
 */
static inline sv_time sv_cc_overdue_from(const struct sv_cc_path *path, sv_time sent_at)
{
	return path->answered_to > sent_at ? sent_at : sv_max(sent_at, path->heard_at);
}

/*
 * The flow's packets of `sent_at` are overdue, and stop counting. That is no sign of congestion: the peer may be
 * waiting for a processor, or that one QP may be gone.
 */
void sv_cc_timed_out(struct sv_cc_flow *flow, sv_time sent_at);
