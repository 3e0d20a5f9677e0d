/* Receiving: which QP or service takes a packet, and what a peer's death means for each. */
#include "base/names.h"
#include "datapath/direct.h"
#include "datapath/routing.h"
#include "engine/engine.h"
#include "inject/tap.h"
#include "link/roce/wire.h"
#include "link/shm/peer.h"
#include "mcast/groups.h"
#include "xrc/xrc.h"

#include <stdio.h>

static struct sv_counters *counters_of(uint8_t device)
{
	return sv_rt.devices[device < sv_rt.settings.devices ? device : 0].counters;
}

static void take_note(const struct sv_pkt *pkt, unsigned slot)
{
	struct sv_qp *qp = sv_qp_find(&sv_rt.adapter, pkt->dest_qp);

	if (pkt->opcode == SV_NOTE_TARGET_EVENT)
		sv_target_tell_handles(pkt->dest_qp, (enum ibv_event_type)pkt->imm);
	else if (qp && !qp->target && qp->req.peer_slot && (qp->req.peer_slot == slot || slot == sv_rt.fabric.slot))
		sv_engine_loss(qp, (const char *)pkt->data, pkt->length);
}

static sv_cold void drop(const struct sv_pkt *pkt, const struct sv_qp *qp, uint8_t device)
{
	struct sv_why *why = sv_thread_why();

	sv_count(counters_of(device), SV_COUNT_DROP_NO_QP, 1);
	if (!qp)
		sv_refuse(why, SV_RETRIES, "QP %u is absent: it was destroyed, or never existed", pkt->dest_qp);
	else if (sv_is_addressed(qp, device))
		sv_refuse(why, SV_RETRIES, "QP %u is of type %s", pkt->dest_qp, sv_qp_type_name(qp->ibv.qp_type));
	else if (qp->device->down)
		sv_refuse(why, SV_RETRIES, "the port of QP %u is down", pkt->dest_qp);
	else
		sv_refuse(why, SV_RETRIES, "QP %u is on %s, but the address is softverbs%u's", pkt->dest_qp,
			  qp->device->ibv.name, device);
	sv_datapath_dropped(NULL, pkt);
}

static sv_noinline bool deliver_other(const struct sv_pkt *pkt, unsigned slot, uint8_t device, bool may_wait)
{
	uint32_t traits = sv_traits[pkt->opcode];
	struct sv_target *target;

	if (traits & SV_IS_NOTE) {
		take_note(pkt, slot);
	} else if (pkt->dest_qp == SV_GSI_QP && (traits & SV_HAS_DETH)) {
		if (pkt->length == SV_MAD_BYTES && pkt->qkey == SV_GSI_QKEY && !sv_rt.devices[0].down)
			sv_cma_input(pkt, slot, device);
		else
			sv_count(counters_of(device), SV_COUNT_DROP_INVALID, 1);
	} else if (pkt->dest_qp == SV_MULTICAST_QP && (traits & SV_HAS_DETH)) {
		return sv_group_deliver(pkt, may_wait);
	} else {
		target = sv_target_find(pkt->dest_qp);
		drop(pkt, target ? &target->responder : sv_qp_find(&sv_rt.adapter, pkt->dest_qp), device);
	}
	return true;
}

/* Like the wire itself, this may lose the packet. Returns whether that process exists. */
static sv_noinline bool forward(const struct sv_pkt *pkt, unsigned slot)
{
	struct sv_peer *peer = sv_shm_peer(&sv_rt.shm, slot);

	if (peer && sv_shm_send(peer, pkt, pkt->path, SV_ANY_DEVICE) == SV_SENT)
		sv_count(counters_of(0), SV_COUNT_WIRE_FORWARDED, 1);
	return peer != NULL;
}

/* A request for an SRQ that is gone lands in any process. The refusal is for one that holds the target to give. */
static sv_noinline bool passed_to_holder(const struct sv_pkt *pkt)
{
	unsigned holder = sv_srq_find(&sv_rt.adapter, pkt->srq) ? 0 : sv_target_holder(pkt->dest_qp);

	return holder && holder != sv_rt.fabric.slot && forward(pkt, holder);
}

static sv_always_inline bool deliver_to_target(const struct sv_pkt *pkt, unsigned slot, uint8_t device, bool may_wait)
{
	struct sv_target *target = sv_target_find(pkt->dest_qp);

	if (sv_unlikely(!target || !sv_is_addressed(&target->responder, device)))
		return deliver_other(pkt, slot, device, may_wait);
	if (sv_unlikely(pkt->flags & SV_PKT_FROM_WIRE) && LIST_EMPTY(&target->handles) && passed_to_holder(pkt))
		return true;
	return sv_target_deliver(target, pkt, may_wait);
}

bool sv_deliver(const struct sv_pkt *pkt, unsigned slot, uint8_t device, bool may_wait)
{
	struct sv_qp *qp;

	if (sv_traits[pkt->opcode] & SV_HAS_XRCETH)
		return deliver_to_target(pkt, slot, device, may_wait);
	qp = sv_qp_find(&sv_rt.adapter, pkt->dest_qp);
	if (sv_unlikely(!qp || pkt->opcode >= SV_NOTE || !sv_is_addressed(qp, device)))
		return deliver_other(pkt, slot, device, may_wait);
	if (sv_unlikely(sv_engine_is_backlogged(qp, pkt)) && may_wait)
		return false;
	sv_runtime_note_traffic();
	sv_engine_input(qp, pkt);
	sv_engine_transmit(qp);
	return true;
}

sv_flatten bool sv_deliver_from_link(const struct sv_pkt *pkt, unsigned slot, uint8_t device, bool may_wait)
{
	return sv_unlikely(sv_rt.tapped) ? sv_tap_deliver(pkt, slot, device, may_wait)
					 : sv_deliver(pkt, slot, device, may_wait);
}

void sv_deliver_from_wire(const struct sv_pkt *pkt)
{
	uint32_t traits = sv_traits[pkt->opcode];
	unsigned slot = sv_pkt_slot(pkt), mine = sv_rt.fabric.slot;

	if (traits & SV_IS_NOTE)
		return;
	if (slot != mine && slot && pkt->dest_qp != SV_MULTICAST_QP && forward(pkt, slot))
		return;
	if ((traits & SV_IS_REQUEST) && !(traits & (SV_IS_SEND | SV_HAS_IMM)))
		sv_rt.progress.one_sided = true;
	/* A socket cannot keep a packet, but the ring to this process can. */
	if (!sv_deliver_from_link(pkt, 0, SV_ANY_DEVICE, traits & SV_HAS_XRCETH))
		forward(pkt, mine);
}

static void suspect_all(unsigned slot, const char *what)
{
	for (uint32_t index = 1; index < sv_rt.adapter.qps.used; index++) {
		struct sv_qp *qp = sv_table_get(&sv_rt.adapter.qps, index);
		char text[96];

		if (qp && qp->route.kind == SV_ROUTE_LOCAL && qp->req.peer_slot == slot &&
		    qp->req.unacked != qp->req.highest)
			sv_engine_loss(qp, text,
				       (size_t)snprintf(text, sizeof(text), "the process of QP %u %s",
							qp->attr.dest_qp_num, what));
	}
}

void sv_peer_died(unsigned slot)
{
	suspect_all(slot, "is dead, or has closed the device");
	sv_cma_peer_died(slot);
	sv_targets_sweep();
	if (sv_rt.wired)
		sv_wire_peer_died(slot);
}

void sv_peer_dropped(unsigned slot)
{
	suspect_all(slot, "dropped packets");
}
