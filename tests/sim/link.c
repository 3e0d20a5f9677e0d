/* The simulated link. A wire's packets go through the real codec, so the engine sees only what a wire would keep. */
#include "packet/roce.h"
#include "sim/world.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#define FLIGHT_TIME (5 * SV_US)

struct sim_packet {
	struct sim_packet *next;
	sv_time due;
	struct sv_pkt pkt;
	size_t size;
	uint8_t bytes[];
};

static uint8_t sometimes(struct sim *sim, unsigned most)
{
	return sim_chance(sim, 60) ? (uint8_t)(1 + sim_below(sim, most)) : 0;
}

void sim_link_choose_faults(struct sim *sim)
{
	struct sim_link *link = &sim->link;

	link->full = sometimes(sim, 30);
	link->capacity = sim_chance(sim, 30) ? 1 + sim_below(sim, 8) : 1024;
	if (link->wire) {
		link->drop = sometimes(sim, 10);
		link->repeat = sometimes(sim, 10);
		link->reorder = sometimes(sim, 10);
		link->max_window = 4U << sim_below(sim, 7);
		link->read_psns = 2U << sim_below(sim, 6);
	} else {
		link->by_ref = sim_chance(sim, 50);
		link->fastpath = sim_chance(sim, 70);
		link->unfetched = sometimes(sim, 20);
		link->direct = sometimes(sim, 100);
		link->max_window = link->read_psns = sim_chance(sim, 50) ? 1 << 22 : 32;
	}
}

/* A packet that is put off lets later ones pass, sometimes for longer than a retransmission takes. */
static void enqueue(struct sim_node *to, struct sim_packet *packet)
{
	struct sim *sim = to->sim;
	struct sim_packet **place = &to->arriving;

	to->link_free_at = sv_max(to->link_free_at, sim->now) + packet->size * sim->link.ns_per_byte;
	packet->due = to->link_free_at + FLIGHT_TIME + sim->link.delay;
	if (sim_chance(sim, sim->link.reorder))
		packet->due += sim_below(sim, sim_chance(sim, 20) ? 10 * SV_MS : 30 * SV_US);
	while (*place && (*place)->due <= packet->due)
		place = &(*place)->next;
	packet->next = *place;
	*place = packet;
	to->arriving_count++;
}

static struct sim_packet *pack(const struct sim *sim, const struct sv_pkt *pkt)
{
	size_t size = sim->link.wire ? sv_roce_size(pkt) : pkt->flags & SV_PKT_BY_REF ? 0 : pkt->length;
	struct sim_packet *packet = malloc(sizeof(*packet) + size);

	sim_check(packet);
	packet->pkt = *pkt;
	packet->size = size;
	if (sim->link.wire)
		sim_check(
			sv_roce_encode(pkt, &(struct sv_envelope){ .path = &sim->nodes[0].from_peer }, packet->bytes));
	else if (size)
		sim_check(sv_pkt_gather(pkt, packet->bytes));
	return packet;
}

static void trace(const struct sim *sim, const char *what, const struct sv_pkt *pkt)
{
	if (sim_verbose)
		fprintf(stderr, "%10" PRIu64 " us %-7s to %#x opcode %#04x psn %u syndrome %#x, %u bytes\n",
			(sim->now - SV_SEC) / SV_US, what, pkt->dest_qp, pkt->opcode, pkt->psn, pkt->syndrome,
			pkt->length);
}

static bool overflows(const struct sim_node *to)
{
	const struct sim_link *link = &to->sim->link;

	return link->ns_per_byte && to->link_free_at > to->sim->now + (sv_time)link->queue_bytes * link->ns_per_byte;
}

int sim_link_send(struct sv_qp *qp, sv_unused const struct sv_route *route, const struct sv_pkt *pkt)
{
	struct sim_node *to = sim_peer_of(sim_node_of(qp->adapter));
	struct sim *sim = to->sim;
	struct sim_link *link = &sim->link;

	sim_check(sv_traits[pkt->opcode] && pkt->psn <= SV_PSN_MASK);
	sim_check(!link->wire || pkt->length <= 1U << qp->mtu_shift);
	if (to->arriving_count >= link->capacity || sim_chance(sim, link->full))
		return SV_SEND_FULL;
	if (link->drop_next == pkt->opcode || sim_chance(sim, link->drop) || overflows(to)) {
		link->drop_next = link->drop_next == pkt->opcode ? -1 : link->drop_next;
		trace(sim, "lost", pkt);
		return SV_SENT;
	}
	trace(sim, "sent", pkt);
	enqueue(to, pack(sim, pkt));
	if (sim_chance(sim, link->repeat))
		enqueue(to, pack(sim, pkt));
	return SV_SENT;
}

void sim_link_dropped(struct sv_qp *qp, const struct sv_pkt *pkt)
{
	struct sim_node *to = sim_peer_of(sim_node_of(qp->adapter));
	struct sv_pkt note = { .opcode = SV_NOTE_DROPPED,
			       .dest_qp = pkt ? pkt->src_qp : qp->attr.dest_qp_num,
			       .life = pkt ? pkt->life : qp->resp.life,
			       .psn = pkt ? pkt->psn : qp->resp.psn,
			       .length = (uint32_t)strlen(sv_why(qp->adapter)->text),
			       .data = (const uint8_t *)sv_why(qp->adapter)->text };

	if (!to->sim->link.wire)
		enqueue(to, pack(to->sim, &note));
}

sv_time sim_link_next_arrival(const struct sim_node *node)
{
	return node->arriving ? node->arriving->due : SV_NEVER;
}

static bool fetch(const struct sv_pkt *pkt, uint32_t offset, const struct iovec *to, unsigned count)
{
	struct sim_node *from = pkt->link;
	struct sv_qp *qp = sv_qp_find(&from->adapter, pkt->src_qp);
	struct sv_key_use use = { .key = pkt->by_ref.lkey, .iova = pkt->by_ref.iova, .length = pkt->length };
	struct iovec piece;

	if (!qp || qp->record->version != pkt->by_ref.version || sim_chance(from->sim, from->sim->link.unfetched))
		return false;
	use.pd = qp->pd;
	return !sv_key_resolve(&from->adapter, &use, false, &piece) &&
	       sv_copy_scatter(to, count, (const char *)piece.iov_base + offset);
}

static struct sv_pkt unpack(struct sim_node *node, const struct sim_packet *packet)
{
	struct sv_pkt pkt = packet->pkt;

	if (node->sim->link.wire) {
		memset(&pkt, 0x5a, sizeof(pkt));
		sim_check(sv_roce_decode(packet->bytes, packet->size, &pkt) == SV_ROCE_GOOD);
		pkt.flags |= SV_PKT_FROM_WIRE;
	} else {
		pkt.data = pkt.flags & SV_PKT_BY_REF ? NULL : packet->bytes;
		pkt.fetch = fetch;
		pkt.link = sim_peer_of(node);
	}
	pkt.path = node->sim->link.wire || (sv_traits[pkt.opcode] & SV_HAS_DETH) ? &node->from_peer : NULL;
	return pkt;
}

void sim_link_deliver(struct sim_node *node)
{
	struct sim_packet *packet = node->arriving;
	struct sv_pkt pkt = unpack(node, packet);
	struct sv_qp *qp = sv_qp_find(&node->adapter, pkt.dest_qp);

	node->arriving = packet->next;
	node->arriving_count--;
	trace(node->sim, "arrives", &packet->pkt);
	if (qp && pkt.opcode == SV_NOTE_DROPPED) {
		if (pkt.life == qp->life)
			sv_engine_loss(qp, (const char *)pkt.data, pkt.length);
	} else if (qp && !sim_fastpath_input(qp, &pkt)) {
		sv_engine_input(qp, node->sim->intercept ? node->sim->intercept(qp, &pkt) : &pkt);
		/* A real link answers some packets at once, and others after a batch. */
		(sim_chance(node->sim, 50) ? sv_engine_transmit : sv_qp_schedule)(qp);
	}
	free(packet);
}

void sim_link_clear(struct sim_node *node)
{
	for (struct sim_packet *next; node->arriving; node->arriving = next) {
		next = node->arriving->next;
		free(node->arriving);
	}
	node->arriving_count = 0;
}
