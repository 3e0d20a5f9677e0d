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
	MOST_DELAYED = 16384 /* memory, against the bandwidth of a delayed path */
};

static struct sv_delay_queue *queue_of(struct sv_inject *inject, const struct sv_held *packet)
{
	return &inject->delayed[packet->route.kind == SV_ROUTE_LOCAL ? packet->slot : 0];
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

/* Nobody waits for a reliable request whose QP has been reset, and it must not reach a later connection. */
static bool is_abandoned(const struct sv_inject *inject, const struct sv_pkt *pkt)
{
	unsigned transport = pkt->opcode & SV_TRANSPORT_MASK;
	const struct sv_qp *qp = sv_qp_find(&inject->node->adapter, pkt->src_qp);

	return (transport == SV_RC || transport == SV_XRC) && (sv_traits[pkt->opcode] & SV_IS_REQUEST) &&
	       (!qp || qp->life != pkt->life);
}

static enum sv_sent transmit(struct sv_inject *inject, struct sv_held *packet)
{
	if (is_abandoned(inject, &packet->pkt))
		return SV_SENT;
	if (!packet->captured && !packet->device->down)
		sv_capture_departure(inject, &packet->pkt, &packet->route, packet->slot);
	packet->captured = true;
	return sv_route_send(packet->io, packet->device, &packet->route, packet->slot, &packet->pkt);
}

static void remove_first(struct sv_delay_queue *queue)
{
	struct sv_held *held = TAILQ_FIRST(&queue->packets);

	TAILQ_REMOVE(&queue->packets, held, link);
	queue->count--;
	free(held);
}

/* Returns when to look again. */
static sv_time advance(struct sv_delay_queue *queue, sv_time now)
{
	while (queue->count) {
		struct sv_held *held = TAILQ_FIRST(&queue->packets);

		if (held->due > now)
			return held->due;
		if (transmit(queue->inject, held) == SV_SEND_FULL)
			return now + sv_min(RETRY_PAUSE + (now - held->due) / 16, DRAIN_PATIENCE);
		remove_first(queue);
	}
	return SV_NEVER;
}

static void expired(struct sv_timer *timer, sv_time now)
{
	struct sv_delay_queue *queue = sv_container_of(timer, struct sv_delay_queue, timer);
	sv_time next = advance(queue, now);

	if (next != SV_NEVER)
		sv_timer_arm(sv_adapter_timers(&queue->inject->node->adapter), timer, next);
}

bool sv_delay_queue_is_full(struct sv_inject *inject, const struct sv_held *packet)
{
	struct sv_delay_queue *queue = queue_of(inject, packet);

	if (queue->count)
		advance(queue, sv_now());
	return queue->count >= MOST_DELAYED || (queue->count && TAILQ_FIRST(&queue->packets)->captured);
}

enum sv_sent sv_delay_queue_send(struct sv_inject *inject, const struct sv_held *packet)
{
	struct sv_delay_queue *queue = queue_of(inject, packet);
	struct sv_held attempt = *packet;
	enum sv_sent sent = queue->count || inject->faults.delay_ns ? SV_SEND_FULL : transmit(inject, &attempt);

	if (sent != SV_SEND_FULL)
		return sent;
	struct sv_held *held = sv_held_copy(&attempt, sv_now() + inject->faults.delay_ns);

	if (!held) {
		sv_refuse(sv_thread_why(), SV_NO_MEMORY, "there was no memory to hold a packet back");
		return SV_SEND_LOST;
	}
	if (!queue->count++)
		TAILQ_INIT(&queue->packets);
	TAILQ_INSERT_TAIL(&queue->packets, held, link);
	queue->inject = inject;
	queue->timer.fire = expired;
	if (!queue->timer.armed)
		sv_timer_arm(sv_adapter_timers(&inject->node->adapter), &queue->timer, held->due);
	return SV_SENT;
}

void sv_delay_queue_drain(struct sv_inject *inject)
{
	for (sv_time now = sv_now(), end = now + inject->faults.delay_ns + DRAIN_PATIENCE;; now = sv_now()) {
		sv_time next = SV_NEVER;

		for (unsigned i = 0; i < SV_SLOTS; i++)
			next = sv_min(next, advance(&inject->delayed[i], now));
		struct sv_holds holds = sv_unlock_shards(inject->datapath);

		if (next <= end)
			sv_nap(next - now);
		sv_relock_shards(inject->datapath, &holds);
		if (next > end)
			return;
	}
}

void sv_delay_queue_discard(struct sv_inject *inject)
{
	for (unsigned i = 0; i < SV_SLOTS; i++)
		while (inject->delayed[i].count)
			remove_first(&inject->delayed[i]);
}
