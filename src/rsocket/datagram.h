/*
 * A datagram rsocket: a UDP socket, which is its descriptor and holds its port, and a UD QP for each local address
 * in use. Datagrams go by UDP, introducing the sender's QP, until the peer has answered with its own.
 */
#pragma once

#include "rsocket/queues.h"

enum {
	SV_RS_PEER_BUCKETS = 256
};

struct sv_rs_peer;

/* The UD QP for one local address. Its sends complete in order, so their buffers form a ring. */
struct sv_rs_outlet {
	SLIST_ENTRY(sv_rs_outlet) link;
	struct sv_rs_address source;
	struct rdma_cm_id *id;
	struct sv_rs_queues queues;
	uint32_t mtu_bytes;
	uint32_t send_slots;
	uint64_t sends_posted;
	uint64_t sends_done;
};

struct sv_rs_peer {
	LIST_ENTRY(sv_rs_peer) link;
	struct sv_rs_address address;
	struct sv_rs_outlet *outlet;
	struct ibv_ah *ah; /* NULL until it has introduced itself */
	uint32_t qpn;
	uint64_t last_send; /* `ah` is in use until the outlet has done this many */
};

struct sv_rs_arrival {
	struct sv_rs_address from;
	uint32_t length;
	uint8_t bytes[SV_RS_DATAGRAM_BYTES];
};

struct sv_rs_datagram {
	struct sv_rs_socket socket;
	struct sv_rs_address bound_to;
	SLIST_HEAD(, sv_rs_outlet) outlets;
	LIST_HEAD(sv_rs_bucket, sv_rs_peer) peers[SV_RS_PEER_BUCKETS];

	struct sv_rs_arrival *inbox; /* a ring, made when the socket gets its port */
	uint32_t inbox_size;
	uint32_t inbox_head;
	uint32_t inbox_length;
	bool udp_may_hold_more; /* which was sent before whatever now comes by UD */
};

struct sv_rs_datagram *sv_rs_datagram_new(int family);

/* peers.c */

/* Finds or adds a peer, making the outlet towards it if need be. It may be forgotten once the lock is let go. */
int sv_rs_peer_get(struct sv_rs_datagram *datagram, const struct sv_rs_address *address, struct sv_rs_peer **out);
/* Makes the address handle, unless it is there. */
int sv_rs_peer_resolve(struct sv_rs_peer *peer);
void sv_rs_peers_free(struct sv_rs_datagram *datagram);

/* A receive buffer: room for the routing header, then a datagram. */
#define SV_RS_UD_BUFFER_BYTES (sizeof(struct ibv_grh) + SV_RS_DATAGRAM_BYTES)

int sv_rs_outlet_post_receive(struct sv_rs_outlet *outlet, size_t slot);

/* How many datagrams a queue of this depth and a buffer of these bytes hold. */
static inline uint32_t sv_rs_datagram_slots(int depth, int bytes)
{
	return (uint32_t)sv_max(sv_min((uint64_t)depth, (uint64_t)bytes / SV_RS_DATAGRAM_BYTES), 1);
}
