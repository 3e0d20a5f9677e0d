/* Carries MADs: out through a queue for each peer whose ring is full, and in to the process that they are for. */
#include "cma/cma.h"

#include "device/port.h"
#include "os/system.h"

#include <stdlib.h>

/* Beyond this a MAD is dropped, and the CM's own retries take over. */
#define MAX_WAITING 4096
/* Between tries at a full link: wake-ups, against the delay of the MADs that wait. */
#define FIRST_PAUSE (100 * SV_US)
#define LONGEST_PAUSE (50 * SV_MS)

struct sv_queued_mad {
	struct sv_queued_mad *next;
	struct sv_route route;
	unsigned flags;
	uint8_t bytes[SV_MAD_BYTES];
};

static void drop_first(struct sv_cma_outbox *outbox)
{
	struct sv_queued_mad *queued = outbox->first;

	outbox->first = queued->next;
	outbox->count--;
	free(queued);
}

void sv_cma_link_discard(struct sv_cma *cma, unsigned slot)
{
	cma->outboxes[slot].lost = false;
	while (cma->outboxes[slot].first)
		drop_first(&cma->outboxes[slot]);
}

void sv_cma_link_forget(struct sv_cma *cma)
{
	for (unsigned slot = 0; slot < SV_SLOTS; slot++)
		sv_cma_link_discard(cma, slot);
	sv_timer_cancel(sv_adapter_timers(&cma->node->adapter), &cma->retry_timer);
}

struct sv_pkt sv_cma_packet(struct sv_cma *cma, const uint8_t mad[SV_MAD_BYTES])
{
	return (struct sv_pkt){
		.opcode = SV_UD | SV_SEND_ONLY,
		.dest_qp = SV_GSI_QP,
		.src_qp = SV_GSI_QP,
		.psn = cma->mad_psn++ & SV_PSN_MASK,
		.qkey = SV_GSI_QKEY,
		.length = SV_MAD_BYTES,
		.data = mad,
	};
}

static bool try_send(struct sv_cma *cma, unsigned slot, const struct sv_queued_mad *queued)
{
	struct sv_pkt pkt = sv_cma_packet(cma, queued->bytes);
	const uint8_t *own = queued->flags & SV_PKT_FROM_WIRE ? queued->route.path.dgid : queued->route.path.sgid;
	enum sv_sent sent;

	pkt.flags = (uint8_t)queued->flags;
	sent = sv_mad_send(cma->datapath, sv_device_for_address(cma->node, own), &queued->route, slot, &pkt);
	cma->outboxes[slot].lost |= slot && sent == SV_SEND_LOST;
	return sent != SV_SEND_FULL;
}

static void retry(struct sv_timer *timer, sv_time now)
{
	struct sv_cma *cma = sv_container_of(timer, struct sv_cma, retry_timer);
	bool waiting = false;

	cma->retry_pause = sv_min(2 * cma->retry_pause, LONGEST_PAUSE);
	for (unsigned slot = 0; slot < SV_SLOTS; slot++) {
		struct sv_cma_outbox *outbox = &cma->outboxes[slot];

		while (outbox->first && try_send(cma, slot, outbox->first)) {
			drop_first(outbox);
			cma->retry_pause = FIRST_PAUSE;
		}
		/* A process that died before a link to it was made is not reported to us. */
		if (outbox->lost && slot != cma->node->fabric.slot && sv_fabric_pid(&cma->node->fabric, slot) < 0)
			sv_cma_peer_died(&cma->service, slot);
		outbox->lost = false;
		waiting |= outbox->first != NULL;
	}
	if (waiting)
		sv_timer_arm(sv_adapter_timers(&cma->node->adapter), timer, now + cma->retry_pause);
}

static void retry_after(struct sv_cma *cma, sv_time pause)
{
	sv_time when = sv_now() + pause;

	if (cma->retry_timer.armed && cma->retry_timer.when <= when)
		return;
	cma->retry_pause = pause;
	cma->retry_timer.fire = retry;
	sv_timer_arm(sv_adapter_timers(&cma->node->adapter), &cma->retry_timer, when);
}

static void post(struct sv_cma *cma, unsigned slot, const struct sv_path *path, unsigned flags,
		 const uint8_t bytes[SV_MAD_BYTES])
{
	struct sv_queued_mad queued = { .route = { .path = *path, .kind = slot ? SV_ROUTE_LOCAL : SV_ROUTE_WIRE },
					.flags = flags };
	struct sv_cma_outbox *outbox = &cma->outboxes[slot];

	memcpy(queued.bytes, bytes, sizeof(queued.bytes));
	if (!outbox->first && try_send(cma, slot, &queued)) {
		if (outbox->lost)
			retry_after(cma, LONGEST_PAUSE);
		return;
	}

	struct sv_queued_mad *copy = outbox->count < MAX_WAITING ? malloc(sizeof(*copy)) : NULL;

	if (!copy)
		return;
	*copy = queued;
	*(outbox->first ? &outbox->last->next : &outbox->first) = copy;
	outbox->last = copy;
	outbox->count++;
	retry_after(cma, FIRST_PAUSE);
}

void sv_cma_link_send(struct sv_cm *cm, const struct sv_cm_peer *peer, const uint8_t bytes[SV_MAD_BYTES])
{
	post(sv_cma_of(cm), peer->slot, &peer->path, 0, bytes);
}

struct sv_cm_peer sv_cma_local_peer(const struct sv_cma *cma, unsigned slot)
{
	return (struct sv_cm_peer){ .slot = (uint8_t)slot,
				    .lossless = !sv_fabric_taps(&cma->node->fabric, slot, SV_TAP_MAY_LOSE) };
}

/* The process that a MAD from another host is for, or 0 if any will do. */
static unsigned addressee(struct sv_cma *cma, const struct sv_mad *mad, const struct sv_path *path)
{
	struct sv_mad_ip ip;

	if (mad->remote_id)
		return sv_cm_slot_of_id(mad->remote_id);

	unsigned slot = sv_name_holder(&cma->node->fabric, sv_cma_request_name(path->sgid, mad->local_id), 1);

	if (!slot && sv_mad_is_request(mad) && sv_mad_ip_get(mad, &ip))
		slot = sv_cma_port_holder(cma, ip.port_space, ip.destination, ip.destination_port);
	if (!slot && sv_mad_is_request(mad) && sv_cma_ib_request_get(mad, path->sgid, path->dgid, &ip))
		slot = sv_cma_port_holder(cma, ip.port_space, ip.destination, ip.destination_port);
	return slot;
}

static bool pass_on(struct sv_cma *cma, const struct sv_pkt *pkt, const struct sv_mad *mad)
{
	unsigned slot = addressee(cma, mad, pkt->path);

	if (!slot || slot == cma->node->fabric.slot || sv_fabric_pid(&cma->node->fabric, slot) < 0)
		return false;
	post(cma, slot, pkt->path, SV_PKT_FROM_WIRE, pkt->data);
	return true;
}

/* Without --roce this process is closed to other hosts, so the one that passed the MAD on must answer it. */
static void pass_back(struct sv_cma *cma, const struct sv_pkt *pkt, const struct sv_mad *mad, unsigned slot)
{
	if (sv_mad_is_request(mad)) {
		sv_refuse(sv_thread_why(), SV_CM_ADDRESS, "it came from %s, and this process does not run under --roce",
			  sv_cma_ip_text(pkt->path->sgid).text);
		sv_explain(&cma->node->adapter, "a connection request to port %u was rejected",
			   (uint16_t)mad->service_id);
	}
	post(cma, slot, pkt->path, SV_PKT_FROM_WIRE, pkt->data);
}

static struct sv_path way_back(const struct sv_path *path)
{
	struct sv_path back = *path;

	memcpy(back.sgid, path->dgid, sizeof(back.sgid));
	memcpy(back.dgid, path->sgid, sizeof(back.dgid));
	back.slid = path->dlid;
	back.dlid = path->slid;
	back.hop_limit = SV_CMA_HOP_LIMIT;
	return back;
}

static void take_mad(struct sv_cma *cma, const struct sv_pkt *pkt, unsigned slot)
{
	bool from_wire = pkt->flags & SV_PKT_FROM_WIRE;
	struct sv_mad mad;

	if (!pkt->data || !pkt->path || (from_wire && sv_gid_is_group(pkt->path->dgid)) ||
	    !sv_mad_decode(pkt->data, pkt->length, &mad)) {
		sv_count(cma->node->devices[0].counters, SV_COUNT_DROP_MALFORMED, 1);
		return;
	}
	if (!slot && pass_on(cma, pkt, &mad))
		return;
	if (from_wire && !sv_cma_has_wire(cma)) {
		pass_back(cma, pkt, &mad, slot);
		return;
	}
	/* A process that only uses verbs still answers for the host, so that nobody waits on a port that is closed. */
	sv_cma_prepare(cma);

	struct sv_cm_peer from = sv_cma_local_peer(cma, slot);

	if (from_wire)
		from = (struct sv_cm_peer){ 0 };
	from.path = way_back(pkt->path);
	sv_cm_input(&cma->cm, &from, &mad, sv_now());
	sv_cma_arm_timer(cma);
}

bool sv_cma_input(struct sv_service *service, const struct sv_pkt *pkt, unsigned slot, bool may_wait sv_unused)
{
	struct sv_cma *cma = sv_container_of(service, struct sv_cma, service);
	struct sv_device *device = pkt->path ? sv_device_for_address(cma->node, pkt->path->dgid) : cma->node->devices;

	if (pkt->length == SV_MAD_BYTES && pkt->qkey == SV_GSI_QKEY && !device->down)
		take_mad(cma, pkt, slot);
	else
		sv_count(device->counters, SV_COUNT_DROP_INVALID, 1);
	return true;
}
