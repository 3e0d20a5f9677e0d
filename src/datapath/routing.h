/* Which link a packet leaves by, and which QP or service takes one that arrives. Each call is under its shard's lock.
 */
#pragma once

#include "datapath/datapath.h"
#include "packet/mad.h"
#include "queue/qp.h"

/* The adapter's `route`, `connect`, `send` and `dropped`. */
void sv_route_resolve(struct sv_device *device, struct sv_route *route);
void sv_route_connect(struct sv_qp *qp);
int sv_datapath_send(struct sv_qp *qp, const struct sv_route *route, const struct sv_pkt *pkt);
void sv_datapath_dropped(struct sv_qp *qp, const struct sv_pkt *pkt);

/* Tells the sender of a request that it was dropped, for the reason in sv_thread_why(). */
void sv_report_drop(struct sv_io *io, const struct sv_pkt *pkt);

/*
 * Hands a packet to its link, past the tap. `slot` is the process for SV_ROUTE_LOCAL. On SV_SEND_LOST the reason is in
 * sv_thread_why().
 */
enum sv_sent sv_route_send(struct sv_io *io, struct sv_device *device, const struct sv_route *route, unsigned slot,
			   const struct sv_pkt *pkt);

/*
 * Sends a MAD's datagram to QP1 of a process on this fabric (route->kind SV_ROUTE_LOCAL, and `slot`; it may be this
 * one, and is then delivered later, not inside the call) or of another host. Like any datagram it may be lost. The
 * receiver is given route->path. To pass on a MAD that came from the wire, give the path that it came with and
 * SV_PKT_FROM_WIRE.
 */
enum sv_sent sv_mad_send(struct sv_datapath *datapath, struct sv_device *device, const struct sv_route *route,
			 unsigned slot, const struct sv_pkt *pkt);

/* The wire's `deliver`. A packet for another process is forwarded to it. Multicast goes only to this process's QPs. */
void sv_deliver_from_wire(struct sv_node *node, const struct sv_pkt *pkt);

/* Takes a packet from process `slot`, addressed to `device`. False leaves it with the link, if `may_wait`. */
bool sv_deliver_from_link(struct sv_shm *shm, const struct sv_pkt *pkt, unsigned slot, uint8_t device, bool may_wait);
/* The same, past the tap. `slot` is 0 for a packet that comes straight from the wire. */
bool sv_deliver(struct sv_io *io, const struct sv_pkt *pkt, unsigned slot, uint8_t device, bool may_wait);

static inline bool sv_is_addressed(const struct sv_qp *qp, uint8_t device)
{
	return (device == SV_ANY_DEVICE || device == qp->device->index) && !qp->device->down;
}

/* The links' `ending`, `died` and `dropped`. */
void sv_peer_ending(struct sv_shm *shm, unsigned slot);
void sv_peer_died(struct sv_shm *shm, unsigned slot);
void sv_peer_dropped(struct sv_shm *shm, unsigned slot);
