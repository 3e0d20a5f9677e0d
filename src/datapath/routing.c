/* Sending: where an address leads, and the link that takes a packet there. */
#include "datapath/routing.h"

#include "datapath/direct.h"
#include "engine/engine.h"
#include "inject/tap.h"
#include "link/roce/wire.h"
#include "link/shm/peer.h"
#include "mcast/groups.h"
#include "os/netif.h"

enum {
	NO_DEVICE = SV_MAX_DEVICES
};

static unsigned device_with_lid(uint16_t lid)
{
	for (unsigned i = 0; i < sv_rt.settings.devices; i++)
		if (sv_rt.devices[i].lid == lid)
			return i;
	return NO_DEVICE;
}

/* The host's addresses belong to all its devices. */
static unsigned device_with_gid(const uint8_t gid[16])
{
	for (unsigned i = 0; i < sv_rt.settings.devices; i++)
		if (!sv_rt.devices[i].ethernet && sv_gid_equal(sv_rt.devices[i].gids[0].raw, gid))
			return i;
	return sv_gid_index(&sv_rt.devices[0], gid) >= 0 || sv_netif_is_local(gid) ? SV_ANY_DEVICE : NO_DEVICE;
}

static unsigned device_on_infiniband(const struct sv_path *path)
{
	unsigned by_lid = device_with_lid(path->dlid), by_gid = path->global ? device_with_gid(path->dgid) : by_lid;

	/* Programs written for RoCE leave the LID at 0. */
	if (path->global && !path->dlid)
		return by_gid;
	return by_gid == by_lid || by_gid == SV_ANY_DEVICE ? by_lid : NO_DEVICE;
}

void sv_route_resolve(struct sv_device *device, struct sv_route *route)
{
	const struct sv_path *path = &route->path;
	bool wire = device->ethernet && sv_rt.settings.roce;
	unsigned owner;

	route->device = SV_ANY_DEVICE;
	if (path->global && sv_gid_is_group(path->dgid)) {
		route->kind = SV_ROUTE_GROUP;
		return;
	}
	owner = device->ethernet ? device_with_gid(path->dgid) : device_on_infiniband(path);
	if (owner != NO_DEVICE && !(wire && sv_rt.settings.wire_only)) {
		route->kind = SV_ROUTE_LOCAL;
		route->device = (uint8_t)owner;
	} else {
		route->kind = wire ? SV_ROUTE_WIRE : SV_ROUTE_NONE;
	}
}

#define LOST(device, ...)                                                                                              \
	(sv_count((device)->counters, SV_COUNT_DROP_NO_ROUTE, 1), sv_refuse(sv_thread_why(), SV_RETRIES, __VA_ARGS__), \
	 SV_SEND_LOST)

static sv_cold enum sv_sent nowhere(struct sv_device *device, const struct sv_path *path)
{
	if (device->ethernet)
		return LOST(device, "dgid %s is not this host's; reaching another host needs --roce",
			    sv_gid_text(path->dgid).text);
	if (path->global && (!path->dlid || device_with_lid(path->dlid) != NO_DEVICE))
		return LOST(device, "no port on this fabric has dgid %s; reaching another host needs --roce",
			    sv_gid_text(path->dgid).text);
	return LOST(device,
		    "no port on this fabric has dlid %u (this one has %u); another host needs --roce, and a process "
		    "on this one the same --fabric",
		    path->dlid, device->lid);
}

static sv_noinline enum sv_sent send_elsewhere(struct sv_device *device, const struct sv_route *route,
					       const struct sv_pkt *pkt)
{
	if (device->down)
		return LOST(device, "the port of %s is down", device->ibv.name);
	if (route->kind == SV_ROUTE_GROUP && pkt->dest_qp == SV_MULTICAST_QP && (sv_traits[pkt->opcode] & SV_HAS_DETH))
		return sv_group_send(device, route, pkt);
	if (route->kind != SV_ROUTE_WIRE)
		return nowhere(device, &route->path);
	if (pkt->length > sv_mtu_bytes(device->active_mtu) && (sv_traits[pkt->opcode] & SV_HAS_PAYLOAD))
		return LOST(device,
			    "its packets of %u bytes exceed the link's MTU: path_mtu is above active_mtu, %u bytes",
			    pkt->length, sv_mtu_bytes(device->active_mtu));
	return sv_wire_send(device, route, pkt);
}

static sv_cold enum sv_sent unreachable(struct sv_device *device, const struct sv_route *route, unsigned slot,
					const struct sv_pkt *pkt)
{
	int error = errno;

	if (error != ESRCH)
		return LOST(device, "the process of QP %u cannot be reached: %s", pkt->dest_qp, strerror(error));
	/* Any process can speak for an XRC target, and this one will find the SRQ missing. */
	if ((sv_traits[pkt->opcode] & SV_HAS_XRCETH) && slot != sv_rt.fabric.slot) {
		struct sv_peer *self = sv_shm_peer(&sv_rt.shm, sv_rt.fabric.slot);

		if (self)
			return sv_shm_send(self, pkt, NULL, route->device);
	}
	return LOST(device, "QP %u is absent: its process is dead, or never was on this fabric", pkt->dest_qp);
}

static sv_cold enum sv_sent ring_full(struct sv_device *device, struct sv_peer *peer, const struct sv_pkt *pkt)
{
	unsigned transport = pkt->opcode & SV_TRANSPORT_MASK;

	if (transport == SV_RC || transport == SV_XRC || pkt->dest_qp == SV_GSI_QP || !sv_shm_is_stuck(peer))
		return SV_SEND_FULL;
	return LOST(device, "the process of QP %u has stopped reading", pkt->dest_qp);
}

enum sv_sent sv_route_send(struct sv_device *device, const struct sv_route *route, unsigned slot,
			   const struct sv_pkt *pkt)
{
	bool with_path = (pkt->opcode & SV_TRANSPORT_MASK) == SV_UD;
	struct sv_peer *peer;
	enum sv_sent sent;

	if (sv_unlikely(route->kind != SV_ROUTE_LOCAL || device->down))
		return send_elsewhere(device, route, pkt);
	peer = sv_shm_peer(&sv_rt.shm, slot);
	if (sv_unlikely(!peer))
		return unreachable(device, route, slot, pkt);
	sent = sv_shm_send(peer, pkt, with_path ? &route->path : NULL, route->device);
	return sv_unlikely(sent == SV_SEND_FULL) ? ring_full(device, peer, pkt) : sent;
}

sv_flatten int sv_datapath_send(struct sv_qp *qp, const struct sv_route *route, const struct sv_pkt *pkt)
{
	enum sv_sent sent = sv_unlikely(sv_rt.tapped) ? sv_tap_send(qp, qp->device, route, sv_pkt_slot(pkt), pkt)
						      : sv_route_send(qp->device, route, sv_pkt_slot(pkt), pkt);

	if (sv_likely(sent == SV_SENT))
		sv_runtime_note_traffic();
	return sent;
}

struct sv_pkt sv_mad_packet(const uint8_t mad[SV_MAD_BYTES])
{
	static uint32_t psn;

	return (struct sv_pkt){
		.opcode = SV_UD | SV_SEND_ONLY,
		.dest_qp = SV_GSI_QP,
		.src_qp = SV_GSI_QP,
		.psn = psn++ & SV_PSN_MASK,
		.qkey = SV_GSI_QKEY,
		.length = SV_MAD_BYTES,
		.data = mad,
	};
}

enum sv_sent sv_mad_send(struct sv_device *device, const struct sv_route *route, unsigned slot, unsigned flags,
			 const uint8_t mad[SV_MAD_BYTES])
{
	struct sv_pkt pkt = sv_mad_packet(mad);

	pkt.flags = (uint8_t)flags;
	/* One that is passed on has been through the tap already. */
	return sv_rt.tapped && !(flags & SV_PKT_FROM_WIRE) ? sv_tap_send(NULL, device, route, slot, &pkt)
							   : sv_route_send(device, route, slot, &pkt);
}

void sv_datapath_dropped(sv_unused struct sv_qp *qp, const struct sv_pkt *pkt)
{
	unsigned transport = pkt->opcode & SV_TRANSPORT_MASK;
	struct sv_peer *peer = sv_rt.shm.by_slot[sv_slot_of(pkt->src_qp)];
	struct sv_pkt note = {
		.opcode = SV_NOTE_DROPPED,
		.dest_qp = pkt->src_qp,
		.src_qp = pkt->dest_qp,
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
