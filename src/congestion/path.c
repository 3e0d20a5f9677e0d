/* A path's window, and the turns that its flows take in it. */
#include "congestion/path.h"

#include <stdlib.h>
#include <string.h>

/* After this long every flow of a stalled path may probe, so that each finds a dead peer in about its own time. */
#define SILENCE (64 * SV_MS)
/* On a slow link a turn is cut to about this, so that a round of many flows stays short. */
#define TURN_TIME SV_MS

enum {
	SEGMENT = 4096,              /* the growth in each round trip: the largest MTU, so that all paths grow alike */
	LEAST_WINDOW = 4 * SEGMENT,  /* with less, most losses are of a last packet, and cost a timeout */
	FIRST_WINDOW = 16 * SEGMENT, /* the speed of a first message, against the burst of many new senders */
	SHORT_PATH_WINDOW = 1024 << 10, /* more is no faster where there is no delay, and leaves the cache */
	BYTES_PER_NS = 1,               /* the rate for which a path's delay is allowed more than that */
	BATCH = 15 * SEGMENT,           /* what one system call sends */
	MOST_BATCHES = 4,               /* in a turn. More saves ACKs, and keeps other flows waiting. */
	TURNS_PER_WINDOW = 4,           /* so that the window is refilled before it has drained */
};

/* What is on its way takes no room in the peer's socket, so a long path may have more. */
static uint32_t ceiling_of(const struct sv_cc_path *path)
{
	uint64_t short_path = sv_min(path->most / 2, SHORT_PATH_WINDOW);

	return (uint32_t)sv_max(sv_min(short_path + path->rtt.least * BYTES_PER_NS, path->most), LEAST_WINDOW);
}

static struct sv_cc_path *find_path(struct sv_cc_paths *paths, const struct sv_cc_key *key)
{
	struct sv_cc_path *path;

	LIST_FOREACH (path, &paths->all, link)
		if (!memcmp(&path->key, key, sizeof(*key)))
			return path;
	path = calloc(1, sizeof(*path));
	return path ? path : &paths->spare;
}

void sv_cc_join(struct sv_cc_paths *paths, struct sv_cc_flow *flow, const struct sv_cc_key *key, uint32_t most)
{
	struct sv_cc_path *path = find_path(paths, key);

	if (!path->flows) {
		*path = (struct sv_cc_path){
			.key = *key, .most = most, .threshold = UINT32_MAX, .allocated = path != &paths->spare
		};
		path->window = (uint32_t)sv_min(FIRST_WINDOW, ceiling_of(path));
		TAILQ_INIT(&path->waiting);
		LIST_INSERT_HEAD(&paths->all, path, link);
	}
	path->flows++;
	*flow = (struct sv_cc_flow){ .path = path };
}

static void stop_waiting(struct sv_cc_flow *flow)
{
	if (flow->waiting)
		TAILQ_REMOVE(&flow->path->waiting, flow, link);
	flow->waiting = false;
}

struct sv_cc_flow *sv_cc_leave(struct sv_cc_flow *flow)
{
	struct sv_cc_path *path = flow->path;

	if (!path)
		return NULL;
	stop_waiting(flow);
	sv_cc_charge(flow, 0);
	flow->path = NULL;
	if (path->sender == flow)
		path->sender = NULL;
	if (--path->flows)
		return TAILQ_FIRST(&path->waiting);
	LIST_REMOVE(path, link);
	if (path->allocated)
		free(path);
	return NULL;
}

static bool is_silent(const struct sv_cc_path *path, sv_time now)
{
	return path->stalled && now - path->heard_at >= sv_max(SILENCE, 2 * sv_rtt_probe_timeout(&path->rtt));
}

static uint32_t turn_of(const struct sv_cc_path *path)
{
	uint64_t part = path->window / TURNS_PER_WINDOW,
		 in_time = path->window * TURN_TIME / sv_max(path->rtt.smoothed, 1);

	if (path->stalled)
		return 1;
	if (part < BATCH)
		return (uint32_t)(part / SEGMENT * SEGMENT);
	return BATCH * (uint32_t)sv_max(sv_min(sv_min(part, in_time) / BATCH, MOST_BATCHES), 1);
}

static bool has_room(const struct sv_cc_path *path, sv_time now)
{
	return path->in_flight + turn_of(path) <= (path->stalled ? LEAST_WINDOW : path->window) || is_silent(path, now);
}

static void start_turn(struct sv_cc_flow *flow, uint32_t bytes, sv_time now)
{
	struct sv_cc_path *path = flow->path;

	if (!path->in_flight && !path->stalled)
		path->heard_at = now;
	stop_waiting(flow);
	path->sender = flow;
	path->turn_left = bytes;
}

static void start_full_turn(struct sv_cc_flow *flow, sv_time now)
{
	flow->path->bypass_left = turn_of(flow->path);
	start_turn(flow, turn_of(flow->path), now);
}

bool sv_cc_ask(struct sv_cc_flow *flow, bool lone, sv_time now)
{
	struct sv_cc_path *path = flow->path;

	if (flow->waiting)
		return false;
	if (TAILQ_EMPTY(&path->waiting) && has_room(path, now)) {
		start_full_turn(flow, now);
		return true;
	}
	/* A short exchange need not wait for a round of bulk. Such packets get at most one turn's worth for each turn.
	 */
	if (lone && !path->stalled && path->bypass_left >= SEGMENT) {
		path->bypass_left -= SEGMENT;
		start_turn(flow, 1, now);
		return true;
	}
	TAILQ_INSERT_TAIL(&path->waiting, flow, link);
	flow->waiting = path->limited = true;
	return false;
}

struct sv_cc_flow *sv_cc_next(struct sv_cc_path *path, sv_time now)
{
	struct sv_cc_flow *flow = TAILQ_FIRST(&path->waiting);

	if (!flow || !has_room(path, now))
		return NULL;
	start_full_turn(flow, now);
	return flow;
}

/* Recovery ends with the answer to a packet that was sent during it. Under heavy loss none may be timed. */
static bool is_recovering(const struct sv_cc_path *path, sv_time now)
{
	return path->answered_to < path->reduced_at && now - path->reduced_at <= 2 * path->rtt.smoothed;
}

static void grow(struct sv_cc_path *path, uint32_t bytes)
{
	uint64_t window = path->window;

	if (window < path->threshold) {
		window = sv_min(window + bytes, path->threshold);
	} else if ((path->acknowledged += bytes) >= window) {
		path->acknowledged = 0;
		window += SEGMENT;
	}
	path->window = (uint32_t)sv_min(window, ceiling_of(path));
}

void sv_cc_acknowledged(struct sv_cc_path *path, uint32_t bytes, sv_time now)
{
	if (is_silent(path, now))
		path->window = (uint32_t)sv_min(path->window, FIRST_WINDOW);
	else if (path->limited && !is_recovering(path, now))
		grow(path, bytes);
	path->limited &= path->in_flight || !TAILQ_EMPTY(&path->waiting);
	path->stalled = false;
	path->heard_at = now;
}

void sv_cc_sample(struct sv_cc_path *path, sv_time sent_at, sv_time now)
{
	sv_rtt_sample(&path->rtt, now - sent_at);
	path->answered_to = sv_max(path->answered_to, sent_at);
}

void sv_cc_congested(struct sv_cc_path *path, sv_time now)
{
	if (is_recovering(path, now))
		return;
	path->window = path->threshold = (uint32_t)sv_max(path->window / 2, LEAST_WINDOW);
	path->acknowledged = 0;
	path->reduced_at = now;
}

void sv_cc_timed_out(struct sv_cc_flow *flow, sv_time sent_at)
{
	struct sv_cc_path *path = flow->path;

	sv_cc_charge(flow, 0);
	if (path->answered_to <= sent_at) {
		path->stalled = true;
		path->sender = NULL;
	}
}
