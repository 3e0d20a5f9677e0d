/*
 * The UDP link as the runtime uses it, under --roce. Every call but sv_wire_fd() and sv_wire_owes() is made under the
 * lock. The data path runs on the program's threads with cancellation enabled, so it must reach the kernel through
 * syscall(), which is no cancellation point.
 */
#pragma once

#include "process/runtime.h"

/* Joins the processes that share port 4791. Returns an errno, with the facts in sv_thread_why(). */
int sv_wire_open(void);
void sv_wire_close(void);
/* In a forked child: closes descriptors, and changes nothing that the parent shares. */
void sv_wire_forget(void);

/*
 * Queues a packet for a route of kind SV_ROUTE_WIRE or SV_ROUTE_GROUP, copying its payload. A group's members on this
 * fabric are served by shared memory, so the packet must not loop back.
 */
enum sv_sent sv_wire_send(struct sv_device *device, const struct sv_route *route, const struct sv_pkt *pkt);

/*
 * Sends what is queued; called before the lock is dropped. A plain ACK may be kept back, to be replaced by a later one
 * or to leave behind the reply, unless `idle`: the program has nothing to poll, or is about to sleep, or is changing a
 * QP.
 */
sv_noinline void sv_wire_flush(bool idle);
/* Whether an ACK is being kept back. */
bool sv_wire_owes(void);

/* Reads one batch without waiting, and passes each packet to sv_deliver_from_wire(). Returns how many there were. */
unsigned sv_wire_receive(void);
/* Readable while sv_wire_receive() has work. The same descriptor for as long as the link is open. */
int sv_wire_fd(void);

/* Each group is joined once. Returns an errno, with the facts in sv_thread_why(). */
int sv_wire_join(const uint8_t gid[16]);
void sv_wire_leave(const uint8_t gid[16]);

/* The most bytes that one QP may have in flight. */
uint32_t sv_wire_window_bytes(void);

void sv_wire_peer_died(unsigned slot);
