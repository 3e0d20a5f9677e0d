/*
 * The UDP link, under --roce. Every call but sv_wire_open() is made under the first shard's lock, which all shards then
 * share. The data path runs on the program's threads with cancellation enabled, so it must reach the kernel through
 * syscall(), which is no cancellation point.
 */
#pragma once

#include "device/node.h"
#include "os/poller.h"
#include "packet/pkt.h"

struct sv_wire;

struct sv_wire_user {
	struct sv_node *node;
	struct sv_poller *poller;
	/* The packet has `path` and SV_PKT_FROM_WIRE, and may be for another process. */
	void (*deliver)(struct sv_node *node, const struct sv_pkt *pkt);
};

/*
 * Joins the processes that share port 4791, which may mean waiting for one of them, and so needs no shard's lock. Then
 * sv_wire_start() begins to serve it, or closes it. Both return an errno, with the facts in sv_thread_why().
 */
int sv_wire_open(const struct sv_wire_user *user, struct sv_wire **made);
int sv_wire_start(struct sv_wire *wire);
/* A forked child closes its descriptors, and changes nothing that the parent shares. */
void sv_wire_close(struct sv_wire *wire, bool forked);

/*
 * Queues a packet for a route of kind SV_ROUTE_WIRE or SV_ROUTE_GROUP, copying its payload. A group's members on this
 * fabric are served by shared memory, so the packet must not loop back. SV_SEND_FULL has no event for its end.
 */
enum sv_sent sv_wire_send(struct sv_wire *wire, struct sv_device *device, const struct sv_route *route,
			  const struct sv_pkt *pkt);

/*
 * Sends what is queued; called before the lock is dropped. A plain ACK may be kept back, to be replaced by a later one
 * or to leave behind the reply, unless `idle`: the program has nothing to poll, or is about to sleep, or is changing a
 * QP.
 */
sv_noinline void sv_wire_flush(struct sv_wire *wire, bool idle);
/* Whether an ACK is being kept back. */
bool sv_wire_owes(const struct sv_wire *wire);

/* Reads one batch without waiting, and passes each packet to `deliver`. Returns how many there were. */
unsigned sv_wire_receive(struct sv_wire *wire);
/* Readable while sv_wire_receive() has work. The same descriptor for as long as the link is open. */
int sv_wire_fd(const struct sv_wire *wire);

/* Each group is joined once. Returns an errno, with the facts in sv_thread_why(). */
int sv_wire_join(struct sv_wire *wire, const uint8_t gid[16]);
void sv_wire_leave(struct sv_wire *wire, const uint8_t gid[16]);

/*
 * Answers a packet that is for this process, and that a router marked or that asks for a receipt. `peer_qp` sent it.
 */
void sv_wire_notify(struct sv_wire *wire, struct sv_device *device, const struct sv_pkt *pkt, uint32_t peer_qp);
/* Takes a receipt, or a CNP for a UC or UD QP. */
void sv_wire_take_notice(struct sv_wire *wire, const struct sv_pkt *pkt);

/* How many bytes of packets the peer's socket is taken to hold. */
uint32_t sv_wire_window_bytes(const struct sv_wire *wire);

void sv_wire_peer_died(struct sv_wire *wire, unsigned slot);
