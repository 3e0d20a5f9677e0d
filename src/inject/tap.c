/* Decides each packet's fate: dropped, repeated, overtaken or passed on. delay_queue.c then delays and sends it. */

#include "core/diagnostics.h"
#include "datapath/routing.h"
#include "device/port.h"
#include "diag/log.h"
#include "engine/engine.h"
#include "inject/capture.h"
#include "inject/delay_queue.h"
#include "inject/outages.h"
#include "os/system.h"
#include "strict/accesses.h"

#include <inttypes.h>
#include <stdlib.h>

#define OVERTAKE_WITHIN SV_MS /* how long a packet waits for the next one to pass it */
#define LATE_ACK_WITHIN (2 * SV_SEC)

enum chance {
	DROP,
	DUPLICATE,
	REORDER
};

static void release(struct sv_hold_queue *queue, struct sv_held *held, bool send)
{
	TAILQ_REMOVE(&queue->packets, held, link);
	if (send)
		sv_delay_queue_send(queue->inject, held);
	free(held);
}

static void expire(struct sv_timer *timer, sv_time now)
{
	struct sv_hold_queue *queue = sv_container_of(timer, struct sv_hold_queue, timer);
	struct sv_held *held;

	while ((held = TAILQ_FIRST(&queue->packets)) && held->due <= now)
		release(queue, held, queue == &queue->inject->overtaken);
	if (held)
		sv_timer_arm(sv_adapter_timers(&queue->inject->node->adapter), timer, held->due);
}

static bool hold(struct sv_hold_queue *queue, const struct sv_held *packet)
{
	struct sv_held *held = sv_held_copy(packet, sv_now() + queue->wait);

	if (!held)
		return false;
	TAILQ_INSERT_TAIL(&queue->packets, held, link);
	if (!queue->timer.armed)
		sv_timer_arm(sv_adapter_timers(&queue->inject->node->adapter), &queue->timer, held->due);
	return true;
}

static struct sv_held *find_in(struct sv_hold_queue *queue, uint32_t src_qp)
{
	struct sv_held *held;

	TAILQ_FOREACH (held, &queue->packets, link)
		if (held->pkt.src_qp == src_qp)
			break;
	return held;
}

static void empty_hold_queues(struct sv_inject *inject, bool send)
{
	while (!TAILQ_EMPTY(&inject->overtaken.packets))
		release(&inject->overtaken, TAILQ_FIRST(&inject->overtaken.packets), send);
	while (!TAILQ_EMPTY(&inject->dropped_acks.packets))
		release(&inject->dropped_acks, TAILQ_FIRST(&inject->dropped_acks.packets), send);
}

static void choose_seed(struct sv_inject *inject)
{
	if (inject->node->settings.has_seed)
		inject->seed = inject->node->settings.seed;
	if (inject->node->settings.has_seed || inject->seed ||
	    (!sv_faults_are_random(&inject->faults) && !inject->chaos.behaviours))
		return;
	inject->seed = (uint32_t)sv_secret();
	sv_log_explainf(SV_LOG_FAULT, "chose its faults by --seed %" PRIu64, inject->seed);
}

/*
 * A QP's requests and its responses each have a stream of their own, so that timing does not shift one against the
 * other. It follows from the QP's index, since the rest of its number depends on which process started first.
 */
static uint64_t next_draw(struct sv_inject *inject, struct sv_qp *qp, const struct sv_pkt *pkt)
{
	bool response = sv_traits[pkt->opcode] & SV_IS_RESPONSE;
	uint64_t stream = qp ? 2 * sv_index_of(qp->ibv.qp_num) + response : 0;

	struct sv_diagnostics *diagnostics = qp ? sv_diagnostics_of(&qp->object) : NULL;

	return sv_mix(sv_mix(inject->seed) ^
		      (stream << 32 | (diagnostics ? diagnostics->qp.faults_drawn[response]++ : inject->mads_drawn++)));
}

static bool roll(uint64_t draw, enum chance chance, uint32_t ppm)
{
	return sv_random_below(&(struct sv_random){ draw + chance }, SV_CERTAIN) < ppm;
}

static enum sv_sent lose(struct sv_device *device, const char *fault)
{
	sv_count(device->counters, SV_COUNT_DROP_INJECTED, 1);
	sv_refuse(sv_thread_why(), SV_INJECTED, "packets were dropped by --fault %s", fault);
	return SV_SEND_LOST;
}

/*
 * A peer that connected before a fault was set runs no retry timer until it hears of a loss, and would wait for this
 * response for ever.
 */
static void tell_requester(const struct sv_inject *inject, struct sv_qp *qp, const struct sv_pkt *pkt)
{
	if (inject->set_while_running && qp && (sv_traits[pkt->opcode] & SV_IS_RESPONSE))
		sv_datapath_dropped(qp, NULL);
}

static enum sv_sent apply_faults(struct sv_inject *inject, struct sv_qp *qp, const struct sv_held *packet,
				 uint64_t draw)
{
	const struct sv_packet_faults *faults = &inject->faults.packets[packet->device->index];
	bool is_ack = sv_pkt_is_plain_ack(&packet->pkt);
	struct sv_held *earlier = is_ack ? find_in(&inject->dropped_acks, packet->pkt.src_qp) : NULL;

	if (earlier)
		release(&inject->dropped_acks, earlier, false);
	if (roll(draw, DROP, faults->drop_ppm)) {
		if (is_ack)
			hold(&inject->dropped_acks, packet);
		return lose(packet->device, "drop");
	}
	if (roll(draw, DUPLICATE, faults->duplicate_ppm))
		sv_delay_queue_send(inject, packet);
	earlier = find_in(&inject->overtaken, packet->pkt.src_qp);
	if (!earlier && roll(draw, REORDER, faults->reorder_ppm) && hold(&inject->overtaken, packet)) {
		sv_refuse(sv_thread_why(), SV_INJECTED, "packets were held back by --fault reorder");
		tell_requester(inject, qp, &packet->pkt);
		return SV_SENT;
	}
	enum sv_sent sent = sv_delay_queue_send(inject, packet);

	if (earlier)
		release(&inject->overtaken, earlier, true);
	return sent;
}

static enum sv_sent disturb(struct sv_inject *inject, struct sv_io *io, struct sv_qp *qp, struct sv_device *device,
			    const struct sv_route *route, unsigned slot, const struct sv_pkt *pkt)
{
	uint8_t payload[SV_DELAY_MAX_PAYLOAD];

	if (!sv_fabric_tap(&inject->node->fabric, inject->node->fabric.slot) || device->down ||
	    route->kind == SV_ROUTE_NONE || (sv_traits[pkt->opcode] & SV_IS_NOTE) || pkt->length > sizeof(payload))
		return sv_route_send(io, device, route, slot, pkt);
	if (inject->outages.peers_lost >> device->index & 1)
		return lose(device, "peer=lost");

	struct sv_held packet = { .io = io, .device = device, .route = *route, .slot = slot, .pkt = *pkt };

	/* A packet that is not taken draws nothing, or a full ring would change which ones are hit. */
	if (sv_delay_queue_is_full(inject, &packet))
		return SV_SEND_FULL;
	if (!sv_pkt_gather(pkt, payload))
		return SV_SEND_FAULT;
	packet.pkt.data = payload;
	return apply_faults(inject, qp, &packet, next_draw(inject, qp, pkt));
}

static enum sv_sent tap_send(struct sv_tap *tap, struct sv_io *io, struct sv_qp *qp, struct sv_device *device,
			     const struct sv_route *route, unsigned slot, const struct sv_pkt *pkt)
{
	struct sv_inject *inject = sv_container_of(tap, struct sv_inject, tap);
	enum sv_sent sent = disturb(inject, io, qp, device, route, slot, pkt);

	if (sent == SV_SEND_LOST)
		tell_requester(inject, qp, pkt);
	return sent;
}

/* The device that a packet has come to. One for no QP, such as a MAD, goes by its address. */
static struct sv_device *device_for(struct sv_node *node, const struct sv_qp *qp, const struct sv_pkt *pkt,
				    uint8_t addressed)
{
	struct sv_device *owner =
		!qp && pkt->path && addressed == SV_ANY_DEVICE ? sv_device_with_address(node, pkt->path->dgid) : NULL;

	return qp ? qp->device : owner ? owner : &node->devices[addressed < node->settings.devices ? addressed : 0];
}

/* False drops the packet. */
static bool admit(struct sv_inject *inject, struct sv_io *io, const struct sv_pkt *pkt, unsigned slot,
		  struct sv_device *device)
{
	/* A sender, and a process that passes on a MAD, have captured it already if they write to the same file. */
	bool seen_there = slot && (!(pkt->flags & SV_PKT_FROM_WIRE) || pkt->dest_qp == SV_GSI_QP);

	if (sv_traits[pkt->opcode] & SV_IS_NOTE)
		return true;
	if (inject->outages.peers_lost >> device->index & 1) {
		lose(device, "peer=lost");
		sv_report_drop(io, pkt);
		return false;
	}
	if (!seen_there || sv_fabric_tap(&inject->node->fabric, slot) >> 2 !=
				   sv_fabric_tap(&inject->node->fabric, inject->node->fabric.slot) >> 2)
		sv_capture_arrival(inject, pkt, slot);
	return true;
}

static struct sv_qp *receiver(const struct sv_inject *inject, uint32_t qp_num)
{
	struct sv_qp *qp = sv_qp_find(&inject->node->adapter, qp_num);
	struct sv_target *target =
		qp && qp->ibv.qp_type != IBV_QPT_XRC_RECV ? NULL : sv_target_find(&inject->datapath->xrc, qp_num);

	return target ? &target->responder : qp;
}

static bool tap_deliver(struct sv_tap *tap, struct sv_io *io, const struct sv_pkt *pkt, unsigned slot, uint8_t device,
			bool may_wait)
{
	struct sv_inject *inject = sv_container_of(tap, struct sv_inject, tap);
	struct sv_qp *qp = receiver(inject, pkt->dest_qp);
	struct sv_accesses accesses;
	struct sv_chaos_input room;

	if (!(pkt->flags & SV_PKT_OFFERED) && !admit(inject, io, pkt, slot, device_for(inject->node, qp, pkt, device)))
		return true;

	sv_accesses_before_input(inject->observes ? qp : NULL, pkt, &accesses);
	if (inject->chaos.behaviours)
		pkt = sv_chaos_input(&inject->chaos, qp, pkt, &room);
	if (!sv_deliver(io, pkt, slot, device, may_wait))
		return false;
	sv_accesses_after_input(&accesses);
	return true;
}

static void tap_input(struct sv_tap *tap, struct sv_qp *qp, const struct sv_pkt *pkt)
{
	struct sv_accesses accesses;

	sv_accesses_before_input(sv_container_of(tap, struct sv_inject, tap)->observes ? qp : NULL, pkt, &accesses);
	sv_engine_input(qp, pkt);
	sv_accesses_after_input(&accesses);
}

/* Sends the packets that are being held, each in its time, since a network would still deliver them. */
static void drain(struct sv_service *service)
{
	struct sv_inject *inject = sv_container_of(service, struct sv_inject, service);

	if (!inject->datapath->tap || !sv_io_is_open(inject->datapath->io))
		return;
	sv_chaos_release_all(&inject->chaos);
	empty_hold_queues(inject, !inject->outages.peers_lost);
	sv_delay_queue_drain(inject);
}

static void close_tap(struct sv_service *service, bool forked)
{
	struct sv_inject *inject = sv_container_of(service, struct sv_inject, service);

	if (!forked)
		drain(service);
	empty_hold_queues(inject, false);
	sv_delay_queue_discard(inject);
	sv_capture_close(inject);
	sv_chaos_stop(&inject->chaos, &inject->node->adapter);
	inject->datapath->tap = NULL;
	inject->set_while_running = false;
	if (forked) {
		inject->outages = (struct sv_outages){ 0 };
		inject->mads_drawn = inject->node->timewait_lost = 0;
	}
}

int sv_inject_open(struct sv_inject *inject)
{
	struct sv_node *node = inject->node;
	uint32_t word = sv_faults_touch_packets(&inject->faults) ? SV_TAP_WANTS_PACKETS | SV_TAP_MAY_LOSE : 0,
		 capture = 0;
	int error = node->settings.pcap ? sv_capture_open(inject, &capture) : 0;

	if (capture)
		word |= SV_TAP_WANTS_PACKETS | capture << 2;
	atomic_store(&node->fabric.page->tap[node->fabric.slot], word);
	inject->datapath->tap = word || inject->observes || inject->chaos.behaviours ? &inject->tap : NULL;
	choose_seed(inject);
	inject->chaos.seed = inject->seed;
	inject->chaos.stored = inject->observes ? sv_accesses_note_store : NULL;
	if (inject->chaos.behaviours)
		sv_chaos_start(&inject->chaos, &node->adapter);
	return error ? error : sv_outages_open(inject);
}

void sv_inject_lose_packets(struct sv_inject *inject)
{
	const struct sv_fabric *fabric = &inject->node->fabric;

	if (!(atomic_fetch_or(&fabric->page->tap[fabric->slot], SV_TAP_WANTS_PACKETS | SV_TAP_MAY_LOSE) &
	      SV_TAP_MAY_LOSE))
		inject->set_while_running = true;
	inject->datapath->tap = &inject->tap;
	choose_seed(inject);
}

static void init_hold_queue(struct sv_hold_queue *queue, struct sv_inject *inject, sv_time wait)
{
	*queue = (struct sv_hold_queue){ .inject = inject, .timer.fire = expire, .wait = wait };
	TAILQ_INIT(&queue->packets);
}

void sv_inject_init(struct sv_inject *inject, struct sv_datapath *datapath)
{
	inject->service = (struct sv_service){ .exiting = drain, .close = close_tap };
	inject->tap = (struct sv_tap){ tap_send, tap_deliver, tap_input, sv_delay_queue_write_capture };
	inject->datapath = datapath;
	inject->node = datapath->node;
	inject->capture.fd = -1;
	init_hold_queue(&inject->overtaken, inject, OVERTAKE_WITHIN);
	init_hold_queue(&inject->dropped_acks, inject, LATE_ACK_WITHIN);
	datapath->services[SV_SERVICE_TAP] = &inject->service;
}
