/*
 * Packet faults, the capture and the checker's view of arrivals: a wrapper round both links, on the path only while
 * sv_rt.tapped.
 */
#pragma once

#include "process/runtime.h"

/* Sets sv_rt.tapped if the settings ask for it, and tells the fabric. Returns an errno, with the facts in `why`. */
int sv_tap_open(void);
/* Sends the packets that are being held, each in its time, since a network would still deliver them. */
void sv_tap_drain(void);
void sv_tap_close(void);
/* In a forked child: the timers are gone. */
void sv_tap_forget(void);

/*
 * Whether traffic with the process in `slot` must go as MTU-sized packets, with timers running and nothing copied
 * directly, and whether it may be lost. Either end may be the cause.
 */
bool sv_tap_wants_packets(unsigned slot);
bool sv_tap_may_lose(unsigned slot);

/* Stands in for sv_route_send(), which it calls for each packet that goes on. `qp` is NULL for a MAD. */
enum sv_sent sv_tap_send(struct sv_qp *qp, struct sv_device *device, const struct sv_route *route, unsigned slot,
			 const struct sv_pkt *pkt);

/* Stands in for sv_deliver(). `slot` is 0 for a packet that comes straight from the wire. */
bool sv_tap_deliver(const struct sv_pkt *pkt, unsigned slot, uint8_t device, bool may_wait);

/* Stands in for sv_engine_input(), for each member of a multicast group. */
void sv_tap_input(struct sv_qp *qp, const struct sv_pkt *pkt);
