/* Receiving: which QP or service takes a packet, and what a peer's death means for each. */
#include "base/names.h"
#include "datapath/routing.h"
#include "device/port.h"
#include "engine/engine.h"
#include "link/shm/peer.h"
#include "packet/roce.h"

#include <stdio.h>

static struct sv_counters *counters_of(const struct sv_io *io, uint8_t device)
{
	return &io->shard.counters[device < io->datapath->node->settings.devices ? device : 0];
}

/* XRC targets and the services are the first shard's. A peer that sends their packets to another has them dropped. */
static bool is_first(const struct sv_io *io)
{
	return !io->shard.index;
}

static void take_note(struct sv_io *io, const struct sv_pkt *pkt, unsigned slot)
{
	struct sv_qp *qp = sv_shard_find_qp(&io->shard, pkt->dest_qp);
	unsigned peer = qp && !qp->target && pkt->life == qp->life ? sv_endpoint_slot(qp->req.peer) : 0;

	if (pkt->opcode == SV_NOTE_TARGET_EVENT && is_first(io))
		sv_target_tell_handles(&io->datapath->xrc, pkt->dest_qp, (enum ibv_event_type)pkt->imm);
	else if (pkt->opcode == SV_NOTE_DROPPED && peer && (peer == slot || slot == io->datapath->node->fabric.slot))
		sv_engine_loss(qp, (const char *)pkt->data, pkt->length);
}

static sv_cold void drop(struct sv_io *io, const struct sv_pkt *pkt, uint8_t device)
{
	const struct sv_target *target = is_first(io) ? sv_target_find(&io->datapath->xrc, pkt->dest_qp) : NULL;
	const struct sv_qp *qp = target ? &target->responder : sv_qp_find(io->shard.adapter, pkt->dest_qp);
	struct sv_why *why = sv_thread_why();

	sv_count(counters_of(io, device), SV_COUNT_DROP_NO_QP, 1);
	if (!qp)
		sv_refuse(why, SV_RETRIES, "QP %u is absent: it was destroyed, or never existed", pkt->dest_qp);
	else if (sv_is_addressed(qp, device))
		sv_refuse(why, SV_RETRIES, "QP %u is of type %s", pkt->dest_qp, sv_qp_type_name(qp->ibv.qp_type));
	else if (qp->device->down)
		sv_refuse(why, SV_RETRIES, "the port of QP %u is down", pkt->dest_qp);
	else
		sv_refuse(why, SV_RETRIES, "QP %u is on %s, but the address is softverbs%u's", pkt->dest_qp,
			  qp->device->ibv.name, device);
	sv_report_drop(io, pkt);
}

static sv_noinline bool deliver_other(struct sv_io *io, const struct sv_pkt *pkt, unsigned slot, uint8_t device,
				      bool may_wait)
{
	struct sv_service *const *services = io->datapath->services;
	uint32_t traits = sv_traits[pkt->opcode];
	bool for_service = (traits & SV_HAS_DETH) && is_first(io);

	if (for_service && pkt->dest_qp == SV_GSI_QP)
		return services[SV_SERVICE_CM]->input(services[SV_SERVICE_CM], pkt, slot, may_wait);
	if (for_service && pkt->dest_qp == SV_MULTICAST_QP)
		return services[SV_SERVICE_MULTICAST]->input(services[SV_SERVICE_MULTICAST], pkt, slot, may_wait);
	if (pkt->opcode == SV_NOTE_FRAME && is_first(io))
		return services[SV_SERVICE_RAW]->input(services[SV_SERVICE_RAW], pkt, slot, may_wait);
	if (traits & SV_IS_NOTE)
		take_note(io, pkt, slot);
	else
		drop(io, pkt, device);
	return true;
}

/* Like the wire itself, this may lose the packet. Returns whether that process exists. */
static sv_noinline bool forward(struct sv_io *io, const struct sv_pkt *pkt, unsigned slot)
{
	struct sv_peer *peer = sv_shm_peer(&io->shm, sv_endpoint(slot, sv_pkt_shard(pkt)));

	if (peer && sv_shm_send(peer, pkt, pkt->path, SV_ANY_DEVICE) == SV_SENT)
		sv_count(counters_of(io, 0), SV_COUNT_WIRE_FORWARDED, 1);
	return peer != NULL;
}

/* A request for an SRQ that is gone lands in any process. The refusal is for one that holds the target to give. */
static sv_noinline bool passed_to_holder(struct sv_io *io, const struct sv_pkt *pkt)
{
	struct sv_datapath *datapath = io->datapath;
	unsigned holder = sv_srq_find(io->shard.adapter, pkt->srq) ? 0 : sv_target_holder(&datapath->xrc, pkt->dest_qp);

	return holder && holder != datapath->node->fabric.slot && forward(io, pkt, holder);
}

static sv_always_inline bool deliver_to_target(struct sv_io *io, const struct sv_pkt *pkt, unsigned slot,
					       uint8_t device, bool may_wait)
{
	struct sv_target *target = is_first(io) ? sv_target_find(&io->datapath->xrc, pkt->dest_qp) : NULL;

	if (sv_unlikely(!target || !sv_is_addressed(&target->responder, device)))
		return deliver_other(io, pkt, slot, device, may_wait);
	if (sv_unlikely(pkt->flags & SV_PKT_FROM_WIRE) && LIST_EMPTY(&target->handles) && passed_to_holder(io, pkt))
		return true;
	return sv_target_deliver(target, pkt, may_wait);
}

bool sv_deliver(struct sv_io *io, const struct sv_pkt *pkt, unsigned slot, uint8_t device, bool may_wait)
{
	struct sv_qp *qp;

	if (sv_traits[pkt->opcode] & SV_HAS_XRCETH)
		return deliver_to_target(io, pkt, slot, device, may_wait);
	qp = sv_shard_find_qp(&io->shard, pkt->dest_qp);
	if (sv_unlikely(!qp || pkt->opcode >= SV_NOTE || !sv_is_addressed(qp, device)))
		return deliver_other(io, pkt, slot, device, may_wait);
	if (sv_unlikely(sv_engine_delays(qp, pkt, may_wait)))
		return false;
	sv_node_note_traffic(sv_node_of(qp->adapter));
	sv_engine_input(qp, pkt);
	sv_engine_transmit(qp);
	return true;
}

sv_flatten bool sv_deliver_from_link(struct sv_shm *shm, const struct sv_pkt *pkt, unsigned slot, uint8_t device,
				     bool may_wait)
{
	struct sv_io *io = sv_io_of_shm(shm);
	struct sv_tap *tap = io->datapath->tap;

	return sv_unlikely(tap != NULL) ? tap->deliver(tap, io, pkt, slot, device, may_wait)
					: sv_deliver(io, pkt, slot, device, may_wait);
}

/* The QP or XRC target, if the packet is from its peer. */
static struct sv_qp *connected_to(struct sv_io *first, const struct sv_pkt *pkt)
{
	struct sv_target *target =
		sv_traits[pkt->opcode] & SV_HAS_XRCETH ? sv_target_find(&first->datapath->xrc, pkt->dest_qp) : NULL;
	struct sv_qp *qp = target ? &target->responder : sv_qp_find(first->shard.adapter, pkt->dest_qp);

	return qp && qp->route.kind == SV_ROUTE_WIRE && sv_gid_equal(qp->route.path.dgid, pkt->path->sgid) ? qp : NULL;
}

static sv_noinline void take_notice(struct sv_io *first, const struct sv_pkt *pkt)
{
	struct sv_qp *qp = pkt->opcode == SV_CNP ? sv_qp_find(first->shard.adapter, pkt->dest_qp) : NULL;

	if (qp && (qp->ibv.qp_type == IBV_QPT_UD || connected_to(first, pkt)))
		sv_count(qp->counters, SV_COUNT_CNP_RECEIVED, 1);
	else if (pkt->opcode == SV_CNP)
		return;
	if (qp && sv_qp_is_reliable(qp))
		sv_engine_congested(qp);
	else
		sv_wire_take_notice(first->wire, pkt);
}

/* It is the reader that paces a READ's responses, whatever their sender does about a CNP. */
static sv_noinline void notify_sender(struct sv_io *first, const struct sv_pkt *pkt)
{
	struct sv_qp *qp = connected_to(first, pkt);

	if (sv_traits[pkt->opcode] & SV_HAS_DETH) {
		if (pkt->dest_qp != SV_GSI_QP && pkt->dest_qp != SV_MULTICAST_QP)
			sv_wire_notify(first->wire, first->datapath->node->devices, pkt, pkt->src_qp);
	} else if (qp) {
		if (sv_roce_is_marked(pkt) && (sv_traits[pkt->opcode] & SV_IS_READ))
			sv_engine_congested(qp);
		sv_wire_notify(first->wire, qp->device, pkt, qp->attr.dest_qp_num);
	}
}

/* A NIC has only its own QPs. Otherwise every device has every address. */
static uint8_t addressed_device(struct sv_node *node, const struct sv_pkt *pkt)
{
	const struct sv_device *device =
		node->settings.device_per_interface ? sv_device_with_address(node, pkt->path->dgid) : NULL;

	return device ? device->index : SV_ANY_DEVICE;
}

void sv_deliver_from_wire(struct sv_node *node, const struct sv_pkt *pkt)
{
	struct sv_io *first = sv_datapath_of(&node->adapter)->io, *io;
	uint32_t traits = sv_traits[pkt->opcode];
	unsigned slot = sv_pkt_slot(pkt), mine = node->fabric.slot;

	if (sv_unlikely(!(traits & (SV_IS_REQUEST | SV_IS_RESPONSE)))) {
		take_notice(first, pkt);
		return;
	}
	if (slot != mine && slot && pkt->dest_qp != SV_MULTICAST_QP && forward(first, pkt, slot))
		return;
	if (sv_unlikely(sv_roce_is_marked(pkt) || sv_roce_wants_receipt(pkt)))
		notify_sender(first, pkt);
	if ((traits & SV_IS_REQUEST) && !(traits & (SV_IS_SEND | SV_HAS_IMM)))
		first->progress.one_sided = true;
	/* A socket cannot keep a packet, but the ring to this process can. */
	io = &first[sv_pkt_shard(pkt)];
	if (io->shard.borrower)
		io = sv_io_of(io->shard.borrower);
	if (!sv_deliver_from_link(&io->shm, pkt, 0, addressed_device(node, pkt), traits & SV_HAS_XRCETH))
		forward(first, pkt, mine);
}

static void suspect_all(struct sv_shard *shard, unsigned slot, const char *what)
{
	for (uint32_t index = 1; index < shard->qps.used; index++) {
		struct sv_qp *qp = sv_table_get(&shard->qps, index);
		char text[96];

		if (qp && qp->route.kind == SV_ROUTE_LOCAL && sv_endpoint_slot(qp->req.peer) == slot &&
		    qp->req.unacked != qp->req.highest)
			sv_engine_loss(qp, text,
				       (size_t)snprintf(text, sizeof(text), "the process of QP %u %s",
							qp->attr.dest_qp_num, what));
	}
}

/* The counts of its direct copies go with its links, and a later process in its slot starts afresh. */
void sv_peer_ending(struct sv_shm *shm, unsigned slot)
{
	const struct sv_table *qps = &sv_io_of_shm(shm)->shard.qps;

	for (uint32_t index = 1; index < qps->used; index++) {
		struct sv_qp *qp = sv_table_get(qps, index);

		if (!qp || !qp->link_caps.direct || sv_endpoint_slot(qp->req.peer) != slot)
			continue;
		sv_qp_count_copies(qp);
		qp->resp.copied = qp->direct.in_sequence = 0;
		sv_qp_publish_psn(qp);
	}
}

void sv_peer_died(struct sv_shm *shm, unsigned slot)
{
	struct sv_io *io = sv_io_of_shm(shm);
	struct sv_datapath *datapath = io->datapath;

	suspect_all(&io->shard, slot, "is dead, or has closed the device");
	if (!is_first(io))
		return;
	for (unsigned i = 0; i < SV_SERVICES; i++)
		if (datapath->services[i]->peer_died)
			datapath->services[i]->peer_died(datapath->services[i], slot);
	sv_targets_sweep(&datapath->xrc);
	if (io->wire)
		sv_wire_peer_died(io->wire, slot);
}

void sv_peer_dropped(struct sv_shm *shm, unsigned slot)
{
	suspect_all(&sv_io_of_shm(shm)->shard, slot, "dropped packets");
}
