/* Sending: where an address leads, and the link that takes a packet there. */
#include "datapath/routing.h"

#include "device/port.h"
#include "engine/engine.h"
#include "link/roce/wire.h"
#include "link/shm/peer.h"
#include "os/netif.h"

enum {
	NO_DEVICE = SV_MAX_DEVICES,
	BY_REF_BYTES = 16384,     /* from here on one copy by the kernel beats two through the ring */
	RING_WINDOW = 1 << 21,    /* the ring itself holds the sender back */
	RING_READ_PSNS = 1 << 16, /* well inside that window */
	WIRE_READ_BYTES = 65536,  /* a READ's responses come in bursts this long; larger parts need fewer requests */
	TAPPED_WINDOW_BYTES = 524288, /* speed under --fault and --pcap, against what one loss repeats */
};

static unsigned device_with_lid(struct sv_node *node, uint16_t lid)
{
	for (unsigned i = 0; i < node->settings.devices; i++)
		if (node->devices[i].lid == lid)
			return i;
	return NO_DEVICE;
}

/* The host's addresses belong to all its devices. */
static unsigned device_with_gid(struct sv_node *node, const uint8_t gid[16])
{
	for (unsigned i = 0; i < node->settings.devices; i++)
		if (!node->devices[i].ethernet && sv_gid_equal(node->devices[i].gids[0].raw, gid))
			return i;
	return sv_device_with_address(node, gid) || sv_netif_is_local(gid) ? SV_ANY_DEVICE : NO_DEVICE;
}

static unsigned device_on_infiniband(struct sv_node *node, const struct sv_path *path)
{
	unsigned by_lid = device_with_lid(node, path->dlid),
		 by_gid = path->global ? device_with_gid(node, path->dgid) : by_lid;

	/* Programs written for RoCE leave the LID at 0. */
	if (path->global && !path->dlid)
		return by_gid;
	return by_gid == by_lid || by_gid == SV_ANY_DEVICE ? by_lid : NO_DEVICE;
}

void sv_route_resolve(struct sv_device *device, struct sv_route *route)
{
	struct sv_node *node = sv_node_of(device->adapter);
	const struct sv_path *path = &route->path;
	bool wire = device->ethernet && node->settings.roce;
	unsigned owner;

	route->device = SV_ANY_DEVICE;
	if (path->global && sv_gid_is_group(path->dgid)) {
		route->kind = SV_ROUTE_GROUP;
		return;
	}
	owner = device->ethernet ? device_with_gid(node, path->dgid) : device_on_infiniband(node, path);
	if (owner != NO_DEVICE && !(wire && node->settings.wire_only)) {
		route->kind = SV_ROUTE_LOCAL;
		route->device = (uint8_t)owner;
	} else {
		route->kind = wire ? SV_ROUTE_WIRE : SV_ROUTE_NONE;
	}
}

void sv_route_connect(struct sv_qp *qp)
{
	struct sv_io *io = sv_io_of(qp->shard);
	const struct sv_datapath *datapath = io->datapath;
	const struct sv_peer *peer;
	bool local = qp->route.kind == SV_ROUTE_LOCAL,
	     wire = qp->route.kind == SV_ROUTE_WIRE && sv_datapath_wire(datapath);
	bool tapped = sv_fabric_taps(&datapath->node->fabric, local ? sv_slot_of(qp->attr.dest_qp_num) : 0,
				     SV_TAP_WANTS_PACKETS);

	if (wire || tapped || qp->ibv.qp_type == IBV_QPT_UD)
		qp->link_caps = (struct sv_link_caps){
			.max_payload = 1U << qp->mtu_shift,
			.max_window =
				(wire ? 2 * sv_wire_window_bytes(sv_datapath_wire(datapath)) : TAPPED_WINDOW_BYTES) >>
				qp->mtu_shift,
			.read_psns = WIRE_READ_BYTES >> qp->mtu_shift,
			.lossy = true,
		};
	else
		qp->link_caps = (struct sv_link_caps){
			.max_payload = SV_SHM_MAX_PAYLOAD,
			.max_window = RING_WINDOW,
			.read_psns = RING_READ_PSNS,
			.by_ref_bytes = sv_qp_is_reliable(qp) ? BY_REF_BYTES : 0,
			.fastpath = local && sv_qp_is_reliable(qp) && !datapath->tap,
			/* The tap must see each write into this process. */
			.direct = local && (qp->ibv.qp_type == IBV_QPT_RC || qp->ibv.qp_type == IBV_QPT_UC) &&
				  !datapath->tap,
		};
	if (!local)
		return;
	/* Greetings take a moment, and direct copies wait for them. A failure is found again by the first packet. */
	peer = sv_shm_peer(&io->shm, sv_endpoint_of(qp->attr.dest_qp_num));
	qp->req.peer = peer ? peer->endpoint : (uint16_t)sv_endpoint_of(qp->attr.dest_qp_num);
}

#define LOST(device, ...)                                                                                              \
	(sv_count(&io->shard.counters[(device)->index], SV_COUNT_DROP_NO_ROUTE, 1),                                    \
	 sv_refuse(sv_thread_why(), SV_RETRIES, __VA_ARGS__), SV_SEND_LOST)

static sv_cold enum sv_sent nowhere(struct sv_io *io, struct sv_device *device, const struct sv_path *path)
{
	struct sv_node *node = io->datapath->node;

	if (device->ethernet)
		return LOST(device, "dgid %s is not this host's; reaching another host needs --roce",
			    sv_gid_text(path->dgid).text);
	if (path->global && (!path->dlid || device_with_lid(node, path->dlid) != NO_DEVICE))
		return LOST(device, "no port on this fabric has dgid %s; reaching another host needs --roce",
			    sv_gid_text(path->dgid).text);
	return LOST(device,
		    "no port on this fabric has dlid %u (this one has %u); another host needs --roce, and a process "
		    "on this one the same --fabric",
		    path->dlid, device->lid);
}

static sv_noinline enum sv_sent send_elsewhere(struct sv_io *io, struct sv_device *device, const struct sv_route *route,
					       const struct sv_pkt *pkt)
{
	struct sv_service *groups = io->datapath->services[SV_SERVICE_MULTICAST];
	struct sv_wire *wire = sv_datapath_wire(io->datapath);

	if (device->down)
		return LOST(device, "the port of %s is down", device->ibv.name);
	if (route->kind == SV_ROUTE_GROUP && pkt->dest_qp == SV_MULTICAST_QP && (sv_traits[pkt->opcode] & SV_HAS_DETH))
		return groups->send(groups, io, device, route, pkt);
	if (route->kind != SV_ROUTE_WIRE || !wire)
		return nowhere(io, device, &route->path);
	return sv_wire_send(wire, device, route, pkt);
}

static sv_cold enum sv_sent unreachable(struct sv_io *io, struct sv_device *device, const struct sv_route *route,
					unsigned slot, const struct sv_pkt *pkt)
{
	struct sv_node *node = io->datapath->node;
	int error = errno;

	if (error != ESRCH)
		return LOST(device, "the process of QP %u cannot be reached: %s", pkt->dest_qp, strerror(error));
	/* Any process can speak for an XRC target, and this one will find the SRQ missing. */
	if ((sv_traits[pkt->opcode] & SV_HAS_XRCETH) && slot != node->fabric.slot) {
		struct sv_peer *self = sv_shm_peer(&io->shm, sv_endpoint(node->fabric.slot, 0));

		if (self)
			return sv_shm_send(self, pkt, NULL, route->device);
	}
	if (sv_pkt_shard(pkt) && slot && sv_fabric_pid(&node->fabric, slot) >= 0)
		return LOST(device, "QP %u is absent: it was destroyed, or never existed", pkt->dest_qp);
	return LOST(device, "QP %u is absent: its process is dead, or never was on this fabric", pkt->dest_qp);
}

static sv_cold enum sv_sent ring_full(struct sv_io *io, struct sv_device *device, struct sv_peer *peer,
				      const struct sv_pkt *pkt)
{
	unsigned transport = pkt->opcode & SV_TRANSPORT_MASK;

	if (transport == SV_RC || transport == SV_XRC || pkt->dest_qp == SV_GSI_QP || !sv_shm_is_stuck(peer))
		return SV_SEND_FULL;
	return LOST(device, "the process of QP %u has stopped reading", pkt->dest_qp);
}

enum sv_sent sv_route_send(struct sv_io *io, struct sv_device *device, const struct sv_route *route, unsigned slot,
			   const struct sv_pkt *pkt)
{
	bool with_path = (pkt->opcode & SV_TRANSPORT_MASK) == SV_UD;
	struct sv_peer *peer;
	enum sv_sent sent;

	if (sv_unlikely(route->kind != SV_ROUTE_LOCAL || device->down))
		return send_elsewhere(io, device, route, pkt);
	peer = sv_shm_peer(&io->shm, sv_endpoint(slot, sv_pkt_shard(pkt)));
	if (sv_unlikely(!peer))
		return unreachable(io, device, route, slot, pkt);
	sent = sv_shm_send(peer, pkt, with_path ? &route->path : NULL, route->device);
	return sv_unlikely(sent == SV_SEND_FULL) ? ring_full(io, device, peer, pkt) : sent;
}

sv_flatten int sv_datapath_send(struct sv_qp *qp, const struct sv_route *route, const struct sv_pkt *pkt)
{
	struct sv_io *io = sv_io_of(qp->shard);
	struct sv_tap *tap = io->datapath->tap;
	enum sv_sent sent = sv_unlikely(tap != NULL) ? tap->send(tap, io, qp, qp->device, route, sv_pkt_slot(pkt), pkt)
						     : sv_route_send(io, qp->device, route, sv_pkt_slot(pkt), pkt);

	if (sv_likely(sent == SV_SENT))
		sv_node_note_traffic(sv_node_of(qp->adapter));
	return sent;
}

enum sv_sent sv_mad_send(struct sv_datapath *datapath, struct sv_device *device, const struct sv_route *route,
			 unsigned slot, const struct sv_pkt *pkt)
{
	struct sv_tap *tap = datapath->tap;

	/* One that is passed on has been through the tap already. */
	return tap && !(pkt->flags & SV_PKT_FROM_WIRE) ? tap->send(tap, datapath->io, NULL, device, route, slot, pkt)
						       : sv_route_send(datapath->io, device, route, slot, pkt);
}

void sv_report_drop(struct sv_io *io, const struct sv_pkt *pkt)
{
	unsigned transport = pkt->opcode & SV_TRANSPORT_MASK;
	struct sv_peer *peer = sv_shm_find(&io->shm, sv_endpoint_of(pkt->src_qp));
	struct sv_pkt note = {
		.opcode = SV_NOTE_DROPPED,
		.dest_qp = pkt->src_qp,
		.src_qp = pkt->dest_qp,
		.life = pkt->life,
		.psn = pkt->psn,
		.length = (uint32_t)strlen(sv_thread_why()->text),
		.data = (const uint8_t *)sv_thread_why()->text,
	};

	if ((pkt->flags & SV_PKT_FROM_WIRE) || (transport != SV_RC && transport != SV_XRC) ||
	    !(sv_traits[pkt->opcode] & SV_IS_REQUEST) || !peer)
		return;
	if (sv_shm_send(peer, &note, NULL, SV_ANY_DEVICE) != SV_SENT)
		sv_shm_report_drops(peer);
}

void sv_datapath_dropped(struct sv_qp *qp, const struct sv_pkt *pkt)
{
	struct sv_pkt unanswered = {
		.opcode = SV_RC | SV_SEND_ONLY,
		.dest_qp = qp->ibv.qp_num,
		.src_qp = qp->attr.dest_qp_num,
		.life = qp->resp.life,
		.psn = qp->resp.psn,
	};

	if (pkt || qp->route.kind == SV_ROUTE_LOCAL)
		sv_report_drop(sv_io_of(qp->shard), pkt ? pkt : &unanswered);
}
