/* Decides each packet's fate: dropped, repeated, overtaken or passed on. tap_line.c then delays and sends it. */
#include "inject/tap.h"

#include "datapath/direct.h"
#include "datapath/routing.h"
#include "diag/log.h"
#include "diag/posted_wrs.h"
#include "engine/engine.h"
#include "inject/capture.h"
#include "inject/delay_queue.h"
#include "inject/outages.h"
#include "os/system.h"
#include "xrc/xrc.h"

#include <inttypes.h>
#include <stdlib.h>

#define OVERTAKE_WITHIN SV_MS /* how long a packet waits for the next one to pass it */
#define LATE_ACK_WITHIN (2 * SV_SEC)

/* The low bits of a process's word in the fabric's page; the rest names its capture. */
enum {
	WANTS_PACKETS = 1,
	MAY_LOSE = 2
};

enum chance {
	DROP,
	DUPLICATE,
	REORDER
};

/* At most one of each QP's packets is in each of these, oldest first. */
struct hold_queue {
	struct sv_held_list packets;
	struct sv_timer timer;
	sv_time wait;
};

static void expire(struct sv_timer *timer, sv_time now);

static struct hold_queue overtaken = { TAILQ_HEAD_INITIALIZER(overtaken.packets), { .fire = expire }, OVERTAKE_WITHIN };
/*
 * A dropped ACK is sent after all if the process leaves before it is asked again. It was then only late, and a correct
 * peer does not fail its last request for no better reason than that this side finished first.
 */
static struct hold_queue dropped_acks = { TAILQ_HEAD_INITIALIZER(dropped_acks.packets),
					  { .fire = expire },
					  LATE_ACK_WITHIN };

static uint64_t seed;
static uint32_t mads_drawn;

static void release(struct hold_queue *hold_queue, struct sv_held *held, bool send)
{
	TAILQ_REMOVE(&hold_queue->packets, held, link);
	if (send)
		sv_delay_queue_send(held);
	free(held);
}

static void expire(struct sv_timer *timer, sv_time now)
{
	struct hold_queue *hold_queue = sv_container_of(timer, struct hold_queue, timer);
	struct sv_held *held;

	while ((held = TAILQ_FIRST(&hold_queue->packets)) && held->due <= now)
		release(hold_queue, held, hold_queue == &overtaken);
	if (held)
		sv_timer_arm(&sv_rt.adapter.timers, timer, held->due);
}

static bool hold(struct hold_queue *hold_queue, const struct sv_held *packet)
{
	struct sv_held *held = sv_held_copy(packet, sv_now() + hold_queue->wait);

	if (!held)
		return false;
	TAILQ_INSERT_TAIL(&hold_queue->packets, held, link);
	if (!hold_queue->timer.armed)
		sv_timer_arm(&sv_rt.adapter.timers, &hold_queue->timer, held->due);
	return true;
}

static struct sv_held *find_in(struct hold_queue *hold_queue, uint32_t src_qp)
{
	struct sv_held *held;

	TAILQ_FOREACH (held, &hold_queue->packets, link)
		if (held->pkt.src_qp == src_qp)
			break;
	return held;
}

static void empty_hold_queues(bool send)
{
	while (!TAILQ_EMPTY(&overtaken.packets))
		release(&overtaken, TAILQ_FIRST(&overtaken.packets), send);
	while (!TAILQ_EMPTY(&dropped_acks.packets))
		release(&dropped_acks, TAILQ_FIRST(&dropped_acks.packets), send);
}

static void choose_seed(void)
{
	seed = sv_rt.settings.seed;
	if (sv_rt.settings.has_seed || !sv_faults_are_random(&sv_rt.faults))
		return;
	seed = (uint32_t)sv_secret();
	sv_log_explainf(SV_LOG_FAULT, "chose its faults by --seed %" PRIu64, seed);
}

int sv_tap_open(void)
{
	bool faulty = sv_faults_touch_packets(&sv_rt.faults);
	uint32_t word = faulty ? WANTS_PACKETS | MAY_LOSE : 0, capture = 0;
	int error = sv_rt.settings.pcap ? sv_capture_open(&capture) : 0;

	if (capture)
		word |= WANTS_PACKETS | capture << 2;
	atomic_store(&sv_rt.fabric.page->tap[sv_rt.fabric.slot], word);
	sv_rt.tapped = word || sv_rt.settings.strict;
	choose_seed();
	return error ? error : sv_outages_open();
}

void sv_tap_drain(void)
{
	if (!sv_rt.tapped || !sv_rt.active)
		return;
	empty_hold_queues(!sv_outages_peer_is_lost());
	sv_delay_queue_drain();
}

static void let_go(void)
{
	empty_hold_queues(false);
	sv_delay_queue_discard();
	sv_capture_close();
}

void sv_tap_close(void)
{
	sv_tap_drain();
	let_go();
}

void sv_tap_forget(void)
{
	let_go();
	sv_outages_forget();
	mads_drawn = 0;
}

static uint32_t word_of(unsigned slot)
{
	return atomic_load_explicit(&sv_rt.fabric.page->tap[slot], memory_order_relaxed);
}

bool sv_tap_wants_packets(unsigned slot)
{
	return (word_of(sv_rt.fabric.slot) | word_of(slot)) & WANTS_PACKETS;
}

bool sv_tap_may_lose(unsigned slot)
{
	return (word_of(sv_rt.fabric.slot) | word_of(slot)) & MAY_LOSE;
}

/*
 * A QP's requests and its responses each have a stream of their own, so that timing does not shift one against the
 * other. It follows from the QP's index, since the rest of its number depends on which process started first.
 */
static uint64_t next_draw(struct sv_qp *qp, const struct sv_pkt *pkt)
{
	bool response = sv_traits[pkt->opcode] & SV_IS_RESPONSE;
	uint64_t stream = qp ? 2 * sv_index_of(qp->ibv.qp_num) + response : 0;

	return sv_mix(sv_mix(seed) ^ (stream << 32 | (qp ? qp->faults_drawn[response]++ : mads_drawn++)));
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

static enum sv_sent apply_faults(const struct sv_held *packet, uint64_t draw)
{
	const struct sv_faults *faults = &sv_rt.faults;
	bool is_ack = sv_pkt_is_plain_ack(&packet->pkt);
	struct sv_held *earlier = is_ack ? find_in(&dropped_acks, packet->pkt.src_qp) : NULL;

	if (earlier)
		release(&dropped_acks, earlier, false);
	if (roll(draw, DROP, faults->drop_ppm)) {
		if (is_ack)
			hold(&dropped_acks, packet);
		return lose(packet->device, "drop");
	}
	if (roll(draw, DUPLICATE, faults->duplicate_ppm))
		sv_delay_queue_send(packet);
	earlier = find_in(&overtaken, packet->pkt.src_qp);
	if (!earlier && roll(draw, REORDER, faults->reorder_ppm) && hold(&overtaken, packet))
		return SV_SENT;
	enum sv_sent sent = sv_delay_queue_send(packet);

	if (earlier)
		release(&overtaken, earlier, true);
	return sent;
}

sv_noinline enum sv_sent sv_tap_send(struct sv_qp *qp, struct sv_device *device, const struct sv_route *route,
				     unsigned slot, const struct sv_pkt *pkt)
{
	uint8_t payload[SV_DELAY_MAX_PAYLOAD];

	if (!word_of(sv_rt.fabric.slot) || device->down || route->kind == SV_ROUTE_NONE ||
	    (sv_traits[pkt->opcode] & SV_IS_NOTE) || pkt->length > sizeof(payload))
		return sv_route_send(device, route, slot, pkt);
	if (sv_outages_peer_is_lost())
		return lose(device, "peer=lost");

	struct sv_held packet = { .device = device, .route = *route, .slot = slot, .pkt = *pkt };

	/* A packet that is not taken draws nothing, or a full ring would change which ones are hit. */
	if (sv_delay_queue_is_full(&packet))
		return SV_SEND_FULL;
	if (!sv_pkt_gather(pkt, payload))
		return SV_SEND_FAULT;
	packet.pkt.data = payload;
	return apply_faults(&packet, next_draw(qp, pkt));
}

/* False drops the packet. */
static bool admit(const struct sv_pkt *pkt, unsigned slot)
{
	/* A sender, and a process that passes on a MAD, have captured it already if they write to the same file. */
	bool seen_there = slot && (!(pkt->flags & SV_PKT_FROM_WIRE) || pkt->dest_qp == SV_GSI_QP);

	if (sv_traits[pkt->opcode] & SV_IS_NOTE)
		return true;
	if (sv_outages_peer_is_lost()) {
		lose(&sv_rt.devices[0], "peer=lost");
		sv_datapath_dropped(NULL, pkt);
		return false;
	}
	if (!seen_there || word_of(slot) >> 2 != word_of(sv_rt.fabric.slot) >> 2)
		sv_capture_arrival(pkt, slot);
	return true;
}

static const struct sv_qp *checked_receiver(uint32_t qp_num)
{
	if (!sv_rt.settings.strict)
		return NULL;
	const struct sv_qp *qp = sv_qp_find(&sv_rt.adapter, qp_num);
	const struct sv_target *target = qp && qp->ibv.qp_type != IBV_QPT_XRC_RECV ? NULL : sv_target_find(qp_num);

	return target ? &target->responder : qp;
}

sv_noinline bool sv_tap_deliver(const struct sv_pkt *pkt, unsigned slot, uint8_t device, bool may_wait)
{
	static bool left_in_ring[SV_SLOTS]; /* and so it will be offered again */

	if (!left_in_ring[slot] && !admit(pkt, slot))
		return true;
	const struct sv_qp *qp = checked_receiver(pkt->dest_qp);
	uint32_t offset = qp ? sv_posted_wrs_before_input(qp, pkt) : 0;
	bool taken = sv_deliver(pkt, slot, device, may_wait);

	if (taken && (qp = checked_receiver(pkt->dest_qp)))
		sv_posted_wrs_after_input(qp, pkt, offset);
	left_in_ring[slot] = slot && !taken;
	return taken;
}

void sv_tap_input(struct sv_qp *qp, const struct sv_pkt *pkt)
{
	uint32_t offset = sv_rt.settings.strict ? sv_posted_wrs_before_input(qp, pkt) : 0;

	sv_engine_input(qp, pkt);
	if (sv_rt.settings.strict)
		sv_posted_wrs_after_input(qp, pkt, offset);
}
