/* The peers that a datagram rsocket knows, and the UD QPs and address handles that reach them. */
#include "base/random.h"
#include "rsocket/datagram.h"
#include "rsocket/service.h"

#include <errno.h>
#include <stdlib.h>

enum {
	/* Anyone can send to the port, so the table is bounded. A peer that is forgotten is introduced again. */
	BUCKET_PEERS = 16,
	RESOLVE_TIMEOUT_MS = 2000,
};

int sv_rs_outlet_post_receive(struct sv_rs_outlet *outlet, size_t slot)
{
	struct ibv_sge sge = sv_rs_memory_sge(&outlet->queues.in, slot * SV_RS_UD_BUFFER_BYTES, SV_RS_UD_BUFFER_BYTES);
	struct ibv_recv_wr wr = { .wr_id = SV_RS_RECEIVE_ID | slot, .sg_list = &sge, .num_sge = 1 };
	struct ibv_recv_wr *refused;

	return -ibv_post_recv(outlet->queues.qp, &wr, &refused);
}

/* The UDP socket holds the port; an id needs only the address, which chooses its device. */
static void without_port(const struct sv_rs_address *address, union sv_sockaddr *out)
{
	sv_sockaddr_from_gid(out, address->ip, 0, address->scope);
}

static int open_outlet(struct sv_rs_outlet *outlet, struct sv_rs_socket *socket)
{
	struct sv_rs_options *options = &socket->options;
	struct ibv_port_attr port;
	union sv_sockaddr addr;
	int result = sv_rs_service_create_id(socket, RDMA_PS_UDP, &outlet->id);

	if (result != 0)
		return result;
	without_port(&outlet->source, &addr);
	if (rdma_bind_addr(outlet->id, &addr.any) != 0)
		return -errno;
	if (!outlet->id->verbs)
		return -ENODEV;
	result = -ibv_query_port(outlet->id->verbs, outlet->id->port_num, &port);
	if (result == 0)
		result = sv_rs_queues_fit(options, outlet->id->verbs, 0);
	if (result != 0)
		return result;
	struct sv_rs_queue_sizes sizes = {
		.sends = sv_rs_datagram_slots(options->send_depth, options->send_bytes),
		.receives = sv_rs_datagram_slots(options->receive_depth, options->receive_bytes),
	};

	sizes.out_bytes = (size_t)sizes.sends * SV_RS_DATAGRAM_BYTES;
	sizes.in_bytes = sizes.receives * SV_RS_UD_BUFFER_BYTES;
	outlet->send_slots = sizes.sends;
	outlet->mtu_bytes = 256U << (port.active_mtu - IBV_MTU_256);
	result = sv_rs_queues_open(&outlet->queues, socket, outlet->id, &sizes);
	for (size_t slot = 0; slot < sizes.receives && result == 0; slot++)
		result = sv_rs_outlet_post_receive(outlet, slot);
	return result;
}

static void free_outlet(struct sv_rs_outlet *outlet)
{
	sv_rs_queues_close(&outlet->queues, outlet->id);
	if (outlet->id)
		rdma_destroy_id(outlet->id);
	free(outlet);
}

static int outlet_towards(struct sv_rs_datagram *datagram, const struct sv_rs_address *peer, struct sv_rs_outlet **out)
{
	struct sv_rs_address source = datagram->bound_to;
	int result = 0;

	if (sv_rs_address_is_any(&source)) {
		source.scope = peer->scope;
		result = sv_netif_route(peer->ip, peer->scope, source.ip);
	}
	if (result != 0)
		return result;
	SLIST_FOREACH (*out, &datagram->outlets, link) {
		if (sv_rs_address_equal(&(*out)->source, &source))
			return 0;
	}
	struct sv_rs_outlet *outlet = calloc(1, sizeof(*outlet));

	if (!outlet)
		return -ENOMEM;
	outlet->source = source;
	result = open_outlet(outlet, &datagram->socket);
	if (result != 0) {
		free_outlet(outlet);
		return result;
	}
	SLIST_INSERT_HEAD(&datagram->outlets, outlet, link);
	datagram->socket.has_queues = true;
	/* Those asleep armed only the CQs that were there. */
	sv_rs_wake(&datagram->socket);
	*out = outlet;
	return 0;
}

static void free_peer(struct sv_rs_peer *peer)
{
	if (peer->ah)
		ibv_destroy_ah(peer->ah);
	free(peer);
}

static struct sv_rs_bucket *bucket_of(struct sv_rs_datagram *datagram, const struct sv_rs_address *address)
{
	uint64_t halves[2];

	memcpy(halves, address->ip, sizeof(halves));
	return &datagram->peers[sv_mix(sv_mix(halves[0] ^ address->port) ^ halves[1]) % SV_RS_PEER_BUCKETS];
}

int sv_rs_peer_get(struct sv_rs_datagram *datagram, const struct sv_rs_address *address, struct sv_rs_peer **out)
{
	struct sv_rs_bucket *bucket = bucket_of(datagram, address);
	struct sv_rs_peer *oldest_idle = NULL;
	struct sv_rs_outlet *outlet;
	unsigned count = 0;

	LIST_FOREACH (*out, bucket, link) {
		if (sv_rs_address_equal(&(*out)->address, address))
			return 0;
		if ((*out)->last_send <= (*out)->outlet->sends_done)
			oldest_idle = *out;
		count++;
	}
	int result = outlet_towards(datagram, address, &outlet);

	if (result != 0)
		return result;
	struct sv_rs_peer *peer = calloc(1, sizeof(*peer));

	if (!peer)
		return -ENOMEM;
	peer->address = *address;
	peer->outlet = outlet;
	LIST_INSERT_HEAD(bucket, peer, link);
	if (count >= BUCKET_PEERS && oldest_idle) {
		LIST_REMOVE(oldest_idle, link);
		free_peer(oldest_idle);
	}
	*out = peer;
	return 0;
}

static int create_ah(struct sv_rs_peer *peer, const struct rdma_cm_id *route)
{
	const struct ibv_sa_path_rec *path = route->route.path_rec;
	struct ibv_ah_attr attr = {
		.grh = { .dgid = path->dgid,
			 .flow_label = ntohl(path->flow_label),
			 .hop_limit = path->hop_limit,
			 .traffic_class = path->traffic_class },
		.dlid = ntohs(path->dlid),
		.sl = path->sl,
		.static_rate = path->rate,
		.port_num = route->port_num,
	};
	struct ibv_port_attr port;
	union ibv_gid gid;
	int error = ibv_query_port(route->verbs, route->port_num, &port);

	if (error)
		return -error;
	attr.is_global = port.link_layer == IBV_LINK_LAYER_ETHERNET || path->hop_limit > 1;
	for (int i = 0; attr.is_global && i < port.gid_tbl_len && i <= UINT8_MAX; i++) {
		if (ibv_query_gid(route->verbs, route->port_num, i, &gid) == 0 &&
		    memcmp(gid.raw, path->sgid.raw, sizeof(gid.raw)) == 0) {
			attr.grh.sgid_index = (uint8_t)i;
			break;
		}
	}
	peer->ah = ibv_create_ah(peer->outlet->queues.qp->pd, &attr);
	return peer->ah ? 0 : -errno;
}

int sv_rs_peer_resolve(struct sv_rs_peer *peer)
{
	union sv_sockaddr source;
	union sv_sockaddr destination;
	struct rdma_cm_id *route;

	if (peer->ah)
		return 0;
	if (rdma_create_id(NULL, &route, NULL, RDMA_PS_UDP) != 0)
		return -errno;
	without_port(&peer->outlet->source, &source);
	sv_rs_address_write(&peer->address, AF_UNSPEC, &destination);
	bool found = rdma_resolve_addr(route, &source.any, &destination.any, RESOLVE_TIMEOUT_MS) == 0 &&
		     rdma_resolve_route(route, RESOLVE_TIMEOUT_MS) == 0;
	int result = found ? create_ah(peer, route) : -errno;

	rdma_destroy_id(route);
	return result;
}

void sv_rs_peers_free(struct sv_rs_datagram *datagram)
{
	for (size_t i = 0; i < SV_RS_PEER_BUCKETS; i++) {
		for (struct sv_rs_peer *peer = LIST_FIRST(&datagram->peers[i]), *next; peer; peer = next) {
			next = LIST_NEXT(peer, link);
			free_peer(peer);
		}
	}
	for (struct sv_rs_outlet *outlet = SLIST_FIRST(&datagram->outlets), *next; outlet; outlet = next) {
		next = SLIST_NEXT(outlet, link);
		free_outlet(outlet);
	}
}
