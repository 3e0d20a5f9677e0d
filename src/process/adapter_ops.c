/* What the pure code asks of the process. */
#include "datapath/direct.h"

#include "datapath/map_memory.h"
#include "datapath/routing.h"
#include "device/events.h"
#include "diag/log.h"
#include "inject/tap.h"
#include "link/roce/wire.h"
#include "link/shm/direct.h"
#include "link/shm/peer.h"
#include "os/system.h"
#include "xrc/xrc.h"

enum {
	BY_REF_BYTES = 16384,     /* from here on one copy by the kernel beats two through the ring */
	RING_WINDOW = 1 << 21,    /* the ring itself holds the sender back */
	RING_READ_PSNS = 1 << 16, /* well inside that window */
	WIRE_READ_BYTES = 65536,  /* nothing else paces a READ's responses */
	TAPPED_WINDOW_BYTES = 131072,
};

static sv_time now(sv_unused struct sv_adapter *adapter)
{
	return sv_now();
}

static uint64_t wall_clock_ns(sv_unused struct sv_adapter *adapter)
{
	return sv_wall_clock_ns();
}

static struct sv_why *why(sv_unused const struct sv_adapter *adapter)
{
	return sv_thread_why();
}

static void dropped(struct sv_qp *qp, const struct sv_pkt *pkt)
{
	struct sv_pkt unanswered = {
		.opcode = SV_RC | SV_SEND_ONLY,
		.dest_qp = qp->ibv.qp_num,
		.src_qp = qp->attr.dest_qp_num,
		.psn = qp->resp.psn,
	};

	if (pkt || qp->route.kind == SV_ROUTE_LOCAL)
		sv_datapath_dropped(qp, pkt ? pkt : &unanswered);
}

static void revoke_copies(sv_unused struct sv_adapter *adapter, uint32_t key_index, uint32_t qp_num)
{
	sv_direct_revoke(&sv_rt.shm, key_index, qp_num);
}

static void choose_link_caps(struct sv_qp *qp)
{
	bool local = qp->route.kind == SV_ROUTE_LOCAL, wire = qp->route.kind == SV_ROUTE_WIRE;
	bool tapped = sv_tap_wants_packets(local ? sv_slot_of(qp->attr.dest_qp_num) : 0);

	if (wire || tapped || qp->ibv.qp_type == IBV_QPT_UD)
		qp->link_caps = (struct sv_link_caps){
			.max_payload = 1U << qp->mtu_shift,
			.max_window = (wire ? sv_wire_window_bytes() : TAPPED_WINDOW_BYTES) >> qp->mtu_shift,
			.read_psns = WIRE_READ_BYTES >> qp->mtu_shift,
			.lossy = true,
		};
	else
		qp->link_caps = (struct sv_link_caps){
			.max_payload = SV_SHM_MAX_PAYLOAD,
			.max_window = RING_WINDOW,
			.read_psns = RING_READ_PSNS,
			.by_ref_bytes = sv_qp_is_reliable(qp) ? BY_REF_BYTES : 0,
			.fastpath = local && sv_qp_is_reliable(qp) && !sv_rt.tapped,
			.direct = local && (qp->ibv.qp_type == IBV_QPT_RC || qp->ibv.qp_type == IBV_QPT_UC),
		};
	/* The checker must see each write into this process. */
	qp->link_caps.direct &= !sv_rt.settings.strict;
	if (!local)
		return;
	/* Greetings take a moment, and direct copies wait for them. A failure is found again by the first packet. */
	qp->req.peer_slot = (uint8_t)sv_slot_of(qp->attr.dest_qp_num);
	sv_shm_peer(&sv_rt.shm, qp->req.peer_slot);
}

static void async_event(struct sv_context *context, const struct ibv_async_event *event)
{
	if (context)
		sv_async_event_queue(context, event);
	else
		sv_target_event(sv_qp_of(event->element.qp)->target, event->event_type);
}

static void explain(sv_unused struct sv_adapter *adapter, enum sv_reason reason, const char *text)
{
	int cancel_state;

	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
	sv_log_explain(reason, text);
	pthread_setcancelstate(cancel_state, NULL);
}

const struct sv_adapter_ops sv_adapter_ops = {
	.now = now,
	.wall_clock_ns = wall_clock_ns,
	.why = why,
	.send = sv_datapath_send,
	.dropped = dropped,
	.direct = sv_direct_offer,
	.revoke = revoke_copies,
	.cover = sv_map_memory_cover,
	.route = sv_route_resolve,
	.connect = choose_link_caps,
	.completion_event = sv_completion_event_queue,
	.async_event = async_event,
	.explain = explain,
};
