/*
 * Packet faults and the capture: a wrapper round both links, on the path only while sv_rt.tapped. Every connected QP
 * then sends MTU-sized packets with its timer running, and nothing is copied directly.
 */
#pragma once

#include "runtime/runtime.h"

/* Sets sv_rt.tapped if the settings ask for it. Returns an errno, with the facts in adapter.why. */
int sv_tap_open(void);
void sv_tap_close(void);
/* In a forked child: the timers are gone. */
void sv_tap_forget(void);

/* Stands in for sv_route_send(), which it calls for each packet that goes on. `qp` is NULL for a MAD. */
enum sv_sent sv_tap_send(struct sv_qp *qp, struct sv_device *device, const struct sv_route *route, unsigned slot,
			 const struct sv_pkt *pkt);

/* Sees each packet that comes straight from the wire. False drops it. */
bool sv_tap_receive(const struct sv_pkt *pkt);
