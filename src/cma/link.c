/* Carries MADs: out through a queue for each peer whose ring is full, and in to the process that they are for. */
#include "cma/cma.h"

#include "inject/tap.h"
#include "os/system.h"

#include <stdlib.h>

/* Beyond this a MAD is dropped, and the CM's own retries take over. */
#define MAX_WAITING 4096
#define FIRST_PAUSE (100 * SV_US)
#define LONGEST_PAUSE (50 * SV_MS)

struct queued_mad {
	struct queued_mad *next;
	struct sv_route route;
	unsigned flags;
	uint8_t bytes[SV_MAD_BYTES];
};

/* One for each process, and number 0 for the wire. */
static struct outbox {
	struct queued_mad *first, *last;
	unsigned count;
	bool lost; /* the link lost a MAD, so the process may be dead */
} outboxes[SV_SLOTS];

static struct sv_timer retry_timer;
static sv_time retry_pause;

static void drop_first(struct outbox *outbox)
{
	struct queued_mad *queued = outbox->first;

	outbox->first = queued->next;
	outbox->count--;
	free(queued);
}

void sv_cma_link_discard(unsigned slot)
{
	outboxes[slot].lost = false;
	while (outboxes[slot].first)
		drop_first(&outboxes[slot]);
}

void sv_cma_link_forget(void)
{
	for (unsigned slot = 0; slot < SV_SLOTS; slot++)
		sv_cma_link_discard(slot);
	retry_timer = (struct sv_timer){ 0 };
}

static bool try_send(unsigned slot, const struct queued_mad *queued)
{
	enum sv_sent sent = sv_mad_send(SV_CMA_DEVICE, &queued->route, slot, queued->flags, queued->bytes);

	outboxes[slot].lost |= slot && sent == SV_SEND_LOST;
	return sent != SV_SEND_FULL;
}

static void retry(struct sv_timer *timer, sv_time now)
{
	bool waiting = false;

	retry_pause = sv_min(2 * retry_pause, LONGEST_PAUSE);
	for (unsigned slot = 0; slot < SV_SLOTS; slot++) {
		struct outbox *outbox = &outboxes[slot];

		while (outbox->first && try_send(slot, outbox->first)) {
			drop_first(outbox);
			retry_pause = FIRST_PAUSE;
		}
		/* A process that died before a link to it was made is not reported to us. */
		if (outbox->lost && slot != sv_rt.fabric.slot && sv_fabric_pid(&sv_rt.fabric, slot) < 0)
			sv_cma_peer_died(slot);
		outbox->lost = false;
		waiting |= outbox->first != NULL;
	}
	if (waiting)
		sv_timer_arm(&sv_rt.adapter.timers, timer, now + retry_pause);
}

static void retry_after(sv_time pause)
{
	sv_time when = sv_now() + pause;

	if (retry_timer.armed && retry_timer.when <= when)
		return;
	retry_pause = pause;
	retry_timer.fire = retry;
	sv_timer_arm(&sv_rt.adapter.timers, &retry_timer, when);
}

static void post(unsigned slot, const struct sv_path *path, unsigned flags, const uint8_t bytes[SV_MAD_BYTES])
{
	struct queued_mad queued = { .route = { .path = *path, .kind = slot ? SV_ROUTE_LOCAL : SV_ROUTE_WIRE },
				     .flags = flags };
	struct outbox *outbox = &outboxes[slot];

	memcpy(queued.bytes, bytes, sizeof(queued.bytes));
	if (!outbox->first && try_send(slot, &queued)) {
		if (outbox->lost)
			retry_after(LONGEST_PAUSE);
		return;
	}

	struct queued_mad *copy = outbox->count < MAX_WAITING ? malloc(sizeof(*copy)) : NULL;

	if (!copy)
		return;
	*copy = queued;
	*(outbox->first ? &outbox->last->next : &outbox->first) = copy;
	outbox->last = copy;
	outbox->count++;
	retry_after(FIRST_PAUSE);
}

void sv_cma_link_send(struct sv_cm *cm sv_unused, const struct sv_cm_peer *peer, const uint8_t bytes[SV_MAD_BYTES])
{
	post(peer->slot, &peer->path, 0, bytes);
}

struct sv_cm_peer sv_cma_local_peer(unsigned slot)
{
	return (struct sv_cm_peer){ .slot = (uint8_t)slot, .lossless = !sv_tap_may_lose(slot) };
}

/* The process that a MAD from another host is for, or 0 if any will do. */
static unsigned addressee(const struct sv_mad *mad, const struct sv_path *path)
{
	struct sv_mad_ip ip;

	if (mad->remote_id)
		return sv_cm_slot_of_id(mad->remote_id);

	unsigned slot = sv_name_holder(&sv_rt.fabric, sv_cma_request_name(path->sgid, mad->local_id), 1);

	if (!slot && sv_mad_is_request(mad) && sv_mad_ip_get(mad, &ip))
		slot = sv_cma_port_holder(ip.port_space, ip.destination, ip.destination_port);
	return slot;
}

static bool pass_on(const struct sv_pkt *pkt, const struct sv_mad *mad)
{
	unsigned slot = addressee(mad, pkt->path);

	if (!slot || slot == sv_rt.fabric.slot || sv_fabric_pid(&sv_rt.fabric, slot) < 0)
		return false;
	post(slot, pkt->path, SV_PKT_FROM_WIRE, pkt->data);
	return true;
}

/* Without --roce this process is closed to other hosts, so the one that passed the MAD on must answer it. */
static void pass_back(const struct sv_pkt *pkt, const struct sv_mad *mad, unsigned slot)
{
	if (sv_mad_is_request(mad)) {
		sv_refuse(sv_thread_why(), SV_CM_ADDRESS, "it came from %s, and this process does not run under --roce",
			  sv_cma_ip_text(pkt->path->sgid).text);
		sv_explain(&sv_rt.adapter, "a connection request to port %u was rejected", (uint16_t)mad->service_id);
	}
	post(slot, pkt->path, SV_PKT_FROM_WIRE, pkt->data);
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

void sv_cma_input(const struct sv_pkt *pkt, unsigned slot, uint8_t device sv_unused)
{
	bool from_wire = pkt->flags & SV_PKT_FROM_WIRE;
	struct sv_mad mad;

	if (!pkt->data || !pkt->path || (from_wire && sv_gid_is_group(pkt->path->dgid)) ||
	    !sv_mad_decode(pkt->data, pkt->length, &mad)) {
		sv_count(SV_CMA_DEVICE->counters, SV_COUNT_DROP_MALFORMED, 1);
		return;
	}
	if (!slot && pass_on(pkt, &mad))
		return;
	if (from_wire && !sv_rt.wired) {
		pass_back(pkt, &mad, slot);
		return;
	}
	/* A process that only uses verbs still answers for the host, so that nobody waits on a port that is closed. */
	sv_cma_prepare();

	struct sv_cm_peer from = sv_cma_local_peer(slot);

	if (from_wire)
		from = (struct sv_cm_peer){ 0 };
	from.path = way_back(pkt->path);
	sv_cm_input(&sv_cma.cm, &from, &mad, sv_now());
	sv_cma_arm_timer();
}
