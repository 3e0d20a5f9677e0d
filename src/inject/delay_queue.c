/* A packet is written to the capture before its link takes it, so that no answer comes before it in the file. */
#include "inject/delay_queue.h"

#include "datapath/progress.h"
#include "datapath/routing.h"
#include "engine/engine.h"
#include "inject/capture.h"
#include "os/system.h"

#include <stdlib.h>

#define RETRY_PAUSE (500 * SV_US)
#define DRAIN_PATIENCE (100 * SV_MS)

enum {
	MOST_DELAYED = 16384, /* memory, against the bandwidth of a delayed path */
	WRITES_IN_A_ROW =
		4, /* enough for a request and its ACK within one process; more would keep a poll from returning */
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

static enum sv_sent transmit(struct sv_inject *inject, const struct sv_held *packet)
{
	if (is_abandoned(inject, &packet->pkt))
		return SV_SENT;
	return sv_route_send(packet->io, packet->device, &packet->route, packet->slot, &packet->pkt);
}

static void remove_first(struct sv_delay_queue *queue)
{
	struct sv_held *held = TAILQ_FIRST(&queue->packets);

	if (queue->delayed == held)
		queue->delayed = TAILQ_NEXT(held, link);
	TAILQ_REMOVE(&queue->packets, held, link);
	queue->count--;
	free(held);
}

static void capture_those_due(struct sv_delay_queue *queue, sv_time now)
{
	for (struct sv_held *held; (held = queue->delayed) && held->due <= now; queue->delayed = TAILQ_NEXT(held, link))
		if (!held->device->down && !is_abandoned(queue->inject, &held->pkt))
			held->batch = sv_capture_departure(queue->inject, &held->pkt, &held->route, held->slot);
}

/* The link's word on a packet that it knows to be lost belongs in the QP's explanation. */
static void tell_of_loss(struct sv_inject *inject, const struct sv_pkt *pkt)
{
	struct sv_qp *qp =
		sv_traits[pkt->opcode] & SV_IS_REQUEST ? sv_qp_find(&inject->node->adapter, pkt->src_qp) : NULL;

	if (qp)
		sv_engine_loss(qp, sv_thread_why()->text, strlen(sv_thread_why()->text));
}

/* Returns when to look again. */
static sv_time advance(struct sv_delay_queue *queue, sv_time now)
{
	capture_those_due(queue, now);
	for (queue->blocked = false; queue->count; remove_first(queue)) {
		struct sv_held *held = TAILQ_FIRST(&queue->packets);
		enum sv_sent sent;

		if (held == queue->delayed)
			return held->due;
		if (held->batch > queue->inject->capture.written)
			return now + RETRY_PAUSE;
		sent = transmit(queue->inject, held);
		queue->blocked = sent == SV_SEND_FULL;
		if (queue->blocked)
			return now + sv_min(RETRY_PAUSE + (now - held->due) / 16, DRAIN_PATIENCE);
		if (sent == SV_SEND_LOST)
			tell_of_loss(queue->inject, &held->pkt);
	}
	return SV_NEVER;
}

static sv_time advance_all(struct sv_inject *inject, sv_time now)
{
	sv_time next = SV_NEVER;

	for (unsigned i = 0; i < SV_SLOTS; i++)
		if (inject->delayed[i].count)
			next = sv_min(next, advance(&inject->delayed[i], now));
	return next;
}

void sv_delay_queue_write_capture(struct sv_tap *tap)
{
	struct sv_inject *inject = sv_container_of(tap, struct sv_inject, tap);
	int saved_errno = errno;
	struct sv_io *leader;

	if (!atomic_load_explicit(&inject->capture.unwritten, memory_order_relaxed) ||
	    sv_holds_a_shard(inject->datapath))
		return;
	leader = sv_io_lock(inject->datapath->io);
	for (unsigned round = 0; round < WRITES_IN_A_ROW && sv_capture_write(inject); round++) {
		advance_all(inject, sv_now());
		sv_progress_flush(leader, true);
	}
	if (inject->capture.unwritten && !inject->capture.writing)
		sv_progress_wake(leader);
	sv_unlock_fairly(&leader->lock);
	errno = saved_errno;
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
	return queue->count >= MOST_DELAYED || (queue->count && queue->blocked) || sv_capture_is_behind(inject);
}

enum sv_sent sv_delay_queue_send(struct sv_inject *inject, const struct sv_held *packet)
{
	struct sv_delay_queue *queue = queue_of(inject, packet);
	sv_time delay_ns = inject->faults.packets[packet->device->index].delay_ns;
	bool must_wait = queue->count || delay_ns || inject->capture.fd >= 0;
	enum sv_sent sent = must_wait ? SV_SEND_FULL : transmit(inject, packet);

	if (sent != SV_SEND_FULL)
		return sent;
	struct sv_held *held = sv_held_copy(packet, sv_now() + delay_ns);

	if (!held) {
		sv_refuse(sv_thread_why(), SV_NO_MEMORY, "there was no memory to hold a packet back");
		return SV_SEND_LOST;
	}
	if (!queue->count++)
		TAILQ_INIT(&queue->packets);
	TAILQ_INSERT_TAIL(&queue->packets, held, link);
	queue->inject = inject;
	if (!queue->delayed)
		queue->delayed = held;
	if (!delay_ns)
		capture_those_due(queue, held->due);
	queue->timer.fire = expired;
	if (!queue->timer.armed)
		sv_timer_arm(sv_adapter_timers(&inject->node->adapter), &queue->timer, held->due);
	return SV_SENT;
}

void sv_delay_queue_drain(struct sv_inject *inject)
{
	for (sv_time now = sv_now(), end = now + sv_faults_longest_delay(&inject->faults) + DRAIN_PATIENCE;;
	     now = sv_now()) {
		sv_time next = advance_all(inject, now);

		/* However slow the file is, what was sent before the end still leaves. */
		if (sv_capture_write(inject))
			next = advance_all(inject, now);
		if (inject->capture.writing)
			next = now + RETRY_PAUSE;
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
