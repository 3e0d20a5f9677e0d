/* A packet is captured before its link takes it, so that no answer comes before it in the file. */
#include "runtime/tap_line.h"

#include "os/system.h"
#include "runtime/capture.h"
#include "runtime/progress.h"
#include "runtime/routing.h"

#include <stdlib.h>

#define RETRY_PAUSE (500 * SV_US)
#define DRAIN_PATIENCE (100 * SV_MS)

enum {
	MOST_DELAYED = 16384
};

/* Number 0 is for the wire and for multicast. */
static struct line {
	struct sv_held_list packets;
	unsigned count;
	struct sv_timer timer;
} lines[SV_SLOTS];

static struct line *line_of(const struct sv_held *packet)
{
	return &lines[packet->route.kind == SV_ROUTE_LOCAL ? packet->slot : 0];
}

struct sv_held *sv_held_copy(const struct sv_held *packet, sv_time due)
{
	struct sv_held *held = malloc(sizeof(*held) + packet->pkt.length);

	if (!held)
		return NULL;
	*held = *packet;
	held->due = due;
	held->pkt.data = memcpy(held + 1, packet->pkt.data, packet->pkt.length);
	return held;
}

static enum sv_sent transmit(struct sv_held *packet)
{
	if (!packet->captured && !packet->device->down)
		sv_capture_departure(&packet->pkt, &packet->route, packet->slot);
	packet->captured = true;
	return sv_route_send(packet->device, &packet->route, packet->slot, &packet->pkt);
}

static void remove_first(struct line *line)
{
	struct sv_held *held = TAILQ_FIRST(&line->packets);

	TAILQ_REMOVE(&line->packets, held, link);
	line->count--;
	free(held);
}

/* Returns when to look again. */
static sv_time advance(struct line *line, sv_time now)
{
	while (line->count) {
		struct sv_held *held = TAILQ_FIRST(&line->packets);

		if (held->due > now)
			return held->due;
		if (transmit(held) == SV_SEND_FULL)
			return now + sv_min(RETRY_PAUSE + (now - held->due) / 16, DRAIN_PATIENCE);
		remove_first(line);
	}
	return SV_NEVER;
}

static void expired(struct sv_timer *timer, sv_time now)
{
	sv_time next = advance(sv_container_of(timer, struct line, timer), now);

	if (next != SV_NEVER)
		sv_timer_arm(&sv_rt.adapter.timers, timer, next);
}

bool sv_line_is_full(const struct sv_held *packet)
{
	struct line *line = line_of(packet);

	if (line->count)
		advance(line, sv_now());
	return line->count >= MOST_DELAYED || (line->count && TAILQ_FIRST(&line->packets)->captured);
}

enum sv_sent sv_line_send(const struct sv_held *packet)
{
	struct line *line = line_of(packet);
	struct sv_held attempt = *packet;
	enum sv_sent sent = line->count || sv_rt.faults.delay_ns ? SV_SEND_FULL : transmit(&attempt);

	if (sent != SV_SEND_FULL)
		return sent;
	struct sv_held *held = sv_held_copy(&attempt, sv_now() + sv_rt.faults.delay_ns);

	if (!held) {
		sv_refuse(&sv_rt.adapter.why, SV_NO_MEMORY, "there was no memory to hold a packet back");
		return SV_SEND_LOST;
	}
	if (!line->count++)
		TAILQ_INIT(&line->packets);
	TAILQ_INSERT_TAIL(&line->packets, held, link);
	line->timer.fire = expired;
	if (!line->timer.armed)
		sv_timer_arm(&sv_rt.adapter.timers, &line->timer, held->due);
	return SV_SENT;
}

void sv_line_drain(void)
{
	for (sv_time now = sv_now(), end = now + sv_rt.faults.delay_ns + DRAIN_PATIENCE;; now = sv_now()) {
		sv_time next = SV_NEVER;

		for (unsigned i = 0; i < SV_SLOTS; i++)
			next = sv_min(next, advance(&lines[i], now));
		sv_progress_settle(true);
		if (next > end)
			return;
		sv_nap(next - now);
	}
}

void sv_line_discard(void)
{
	for (unsigned i = 0; i < SV_SLOTS; i++)
		while (lines[i].count)
			remove_first(&lines[i]);
}
