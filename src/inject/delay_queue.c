/* A packet is captured before its link takes it, so that no answer comes before it in the file. */
#include "inject/delay_queue.h"

#include "datapath/progress.h"
#include "datapath/routing.h"
#include "inject/capture.h"
#include "os/system.h"

#include <stdlib.h>

#define RETRY_PAUSE (500 * SV_US)
#define DRAIN_PATIENCE (100 * SV_MS)

enum {
	MOST_DELAYED = 16384
};

/* Number 0 is for the wire and for multicast. */
static struct delay_queue {
	struct sv_held_list packets;
	unsigned count;
	struct sv_timer timer;
} queues[SV_SLOTS];

static struct delay_queue *queue_of(const struct sv_held *packet)
{
	return &queues[packet->route.kind == SV_ROUTE_LOCAL ? packet->slot : 0];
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

static void remove_first(struct delay_queue *queue)
{
	struct sv_held *held = TAILQ_FIRST(&queue->packets);

	TAILQ_REMOVE(&queue->packets, held, link);
	queue->count--;
	free(held);
}

/* Returns when to look again. */
static sv_time advance(struct delay_queue *queue, sv_time now)
{
	while (queue->count) {
		struct sv_held *held = TAILQ_FIRST(&queue->packets);

		if (held->due > now)
			return held->due;
		if (transmit(held) == SV_SEND_FULL)
			return now + sv_min(RETRY_PAUSE + (now - held->due) / 16, DRAIN_PATIENCE);
		remove_first(queue);
	}
	return SV_NEVER;
}

static void expired(struct sv_timer *timer, sv_time now)
{
	sv_time next = advance(sv_container_of(timer, struct delay_queue, timer), now);

	if (next != SV_NEVER)
		sv_timer_arm(&sv_rt.adapter.timers, timer, next);
}

bool sv_delay_queue_is_full(const struct sv_held *packet)
{
	struct delay_queue *queue = queue_of(packet);

	if (queue->count)
		advance(queue, sv_now());
	return queue->count >= MOST_DELAYED || (queue->count && TAILQ_FIRST(&queue->packets)->captured);
}

enum sv_sent sv_delay_queue_send(const struct sv_held *packet)
{
	struct delay_queue *queue = queue_of(packet);
	struct sv_held attempt = *packet;
	enum sv_sent sent = queue->count || sv_rt.faults.delay_ns ? SV_SEND_FULL : transmit(&attempt);

	if (sent != SV_SEND_FULL)
		return sent;
	struct sv_held *held = sv_held_copy(&attempt, sv_now() + sv_rt.faults.delay_ns);

	if (!held) {
		sv_refuse(sv_thread_why(), SV_NO_MEMORY, "there was no memory to hold a packet back");
		return SV_SEND_LOST;
	}
	if (!queue->count++)
		TAILQ_INIT(&queue->packets);
	TAILQ_INSERT_TAIL(&queue->packets, held, link);
	queue->timer.fire = expired;
	if (!queue->timer.armed)
		sv_timer_arm(&sv_rt.adapter.timers, &queue->timer, held->due);
	return SV_SENT;
}

void sv_delay_queue_drain(void)
{
	for (sv_time now = sv_now(), end = now + sv_rt.faults.delay_ns + DRAIN_PATIENCE;; now = sv_now()) {
		sv_time next = SV_NEVER;

		for (unsigned i = 0; i < SV_SLOTS; i++)
			next = sv_min(next, advance(&queues[i], now));
		sv_progress_flush(true);
		if (next > end)
			return;
		sv_nap(next - now);
	}
}

void sv_delay_queue_discard(void)
{
	for (unsigned i = 0; i < SV_SLOTS; i++)
		while (queues[i].count)
			remove_first(&queues[i]);
}
