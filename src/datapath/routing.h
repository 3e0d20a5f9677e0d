/* Which link a packet leaves by, and which QP or service takes one that arrives. */
#pragma once

#include "core/qp.h"
#include "packet/mad.h"
#include "process/runtime.h"

/* The host's `route`: fills in route->kind and route->device from route->path. */
void sv_route_resolve(struct sv_device *device, struct sv_route *route);

/*
 * Hands a packet to its link, past the tap. `slot` is the process for SV_ROUTE_LOCAL. On SV_SEND_LOST the reason is in
 * sv_thread_why().
 */
enum sv_sent sv_route_send(struct sv_device *device, const struct sv_route *route, unsigned slot,
			   const struct sv_pkt *pkt);

/* The datagram that carries a MAD. */
struct sv_pkt sv_mad_packet(const uint8_t mad[SV_MAD_BYTES]);

/*
 * Sends a MAD to QP1 of a process on this fabric (route->kind SV_ROUTE_LOCAL, and `slot`; it may be this one, and is
 * then delivered later, not inside the call) or of another host. Like any datagram it may be lost. The receiver is
 * given route->path. To pass on a MAD that came from the wire, give the path that it came with and SV_PKT_FROM_WIRE.
 */
enum sv_sent sv_mad_send(struct sv_device *device, const struct sv_route *route, unsigned slot, unsigned flags,
			 const uint8_t mad[SV_MAD_BYTES]);

/*
 * Takes a packet from the UDP link: it has `path` and SV_PKT_FROM_WIRE. One for another process is forwarded to it. A
 * multicast packet goes only to this process's QPs.
 */
void sv_deliver_from_wire(const struct sv_pkt *pkt);

/* Takes a packet from process `slot`, addressed to `device`. False leaves it in the ring, if `may_wait`. */
bool sv_deliver_from_link(const struct sv_pkt *pkt, unsigned slot, uint8_t device, bool may_wait);
/* The same, past the tap. */
bool sv_deliver(const struct sv_pkt *pkt, unsigned slot, uint8_t device, bool may_wait);

static inline bool sv_is_addressed(const struct sv_qp *qp, uint8_t device)
{
	return (device == SV_ANY_DEVICE || device == qp->device->index) && !qp->device->down;
}

/* The process in that slot is gone, and all that it sent has been delivered. */
void sv_peer_died(unsigned slot);
/* It dropped packets and could not say whose. */
void sv_peer_dropped(unsigned slot);

/* The connection manager's side, in runtime/cm_*.c. `slot` is the sender's, or 0 straight from the wire. */
void sv_cma_input(const struct sv_pkt *pkt, unsigned slot, uint8_t device);
/* Called for each process that this one has exchanged a packet with. */
void sv_cma_peer_died(unsigned slot);
/* In a forked child: the timers, names and links are gone. */
void sv_cma_forget(void);
