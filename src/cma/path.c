/* An id's path record, and what follows from it: the path in a REQ, address handles, and the attributes of its QP. */
#include "cma/cma.h"

#include "base/names.h"
#include "core/address.h"
#include "device/port.h"
#include "os/netif.h"

#include <endian.h>
#include <infiniband/sa.h>

/* Exponents. The ACK timeout is one more: 67 ms on this fabric, 268 ms between hosts. */
#define LOCAL_PACKET_LIFE 13
#define WIRE_PACKET_LIFE 15
#define SELECT_EXACTLY 2
#define PERMISSIVE_LID 0xffff
#define FLOW_LABEL_MASK 0xfffffU

/* An InfiniBand port is reached by its LID and first GID. On Ethernet, so is a local address that it lacks. */
static uint8_t gid_index_for(const struct sv_device *device, const uint8_t ip[16])
{
	int index = device->ethernet && !sv_cma_is_wildcard(ip) ? sv_gid_index(device, ip) : -1;

	for (int i = 0; i < SV_MAX_GIDS && index < 0; i++) {
		if (sv_gid_in_use(&device->gids[i]))
			index = i;
	}
	return index < 0 ? 0 : (uint8_t)index;
}

static void set_ends(struct sv_cma_id *id, const uint8_t local[16], const uint8_t remote[16])
{
	struct rdma_ib_addr *shown = &id->endpoint.id.route.addr.addr.ibaddr;
	const struct sv_device *device;

	/* The program may have made its queues already. */
	if (!id->endpoint.id.port_num)
		id->device = sv_device_for_address(id->cma->node, local);
	device = id->device;
	id->endpoint.device_index = device->index;
	id->gid_index = gid_index_for(device, local);
	memcpy(shown->sgid.raw, device->gids[id->gid_index].raw, sizeof(shown->sgid));
	memcpy(shown->dgid.raw,
	       id->peer_is_here || sv_netif_is_loopback(remote) ? device->gids[gid_index_for(device, remote)].raw
								: remote,
	       sizeof(shown->dgid));
	shown->pkey = htobe16(SV_CMA_PKEY);
	id->endpoint.id.port_num = sv_first_plugged_port(&id->cma->node->adapter.limits);
}

void sv_cma_path_choose(struct sv_cma_id *id)
{
	set_ends(id, id->source.ip, id->destination.ip);
}

static void set_route(struct sv_cma_id *id)
{
	const struct sv_device *device = id->device;
	struct rdma_route *route = &id->endpoint.id.route;
	__be16 lid = device->ethernet ? 0 : htobe16(device->lid);

	id->path = (struct ibv_sa_path_rec){
		.sgid = route->addr.addr.ibaddr.sgid,
		.dgid = route->addr.addr.ibaddr.dgid,
		.slid = lid,
		.dlid = lid,
		.hop_limit = device->ethernet ? SV_CMA_HOP_LIMIT : 0,
		.traffic_class = id->type_of_service,
		.reversible = 1,
		.numb_path = 1,
		.pkey = route->addr.addr.ibaddr.pkey,
		.mtu_selector = SELECT_EXACTLY,
		.mtu = device->active_mtu,
		.rate_selector = SELECT_EXACTLY,
		.rate = IBV_RATE_100_GBPS,
		.packet_life_time_selector = SELECT_EXACTLY,
		.packet_life_time = id->peer_is_here ? LOCAL_PACKET_LIFE : WIRE_PACKET_LIFE,
	};
	route->path_rec = &id->path;
	route->num_paths = 1;
}

void sv_cma_path_accept(struct sv_cma_id *id, const struct sv_mad *request)
{
	/* The packet's own addresses count, so that nobody can point our QP at a third host. */
	if (id->peer_is_here)
		sv_cma_path_choose(id);
	else
		set_ends(id, id->peer.path.sgid, id->peer.path.dgid);
	set_route(id);
	if (request->kind != SV_MAD_REQ)
		return;
	id->path.mtu = request->mtu;
	id->path.sl = request->sl;
	id->path.traffic_class = request->traffic_class;
	id->path.flow_label = htobe32(request->flow_label);
	id->path.packet_life_time = request->ack_timeout - (request->ack_timeout > 0);
}

static int begin_route(struct sv_cma_id *id)
{
	if (id->phase != SV_CMA_ID_ADDRESS_RESOLVED)
		return sv_cma_refuse_state(id, "have had RDMA_CM_EVENT_ADDR_RESOLVED, and have no route yet");
	return sv_cma_events_reserve(id, 1);
}

static void finish_route(struct sv_cma_id *id)
{
	id->phase = SV_CMA_ID_ROUTE_RESOLVED;
	sv_cma_event_post(id, sv_cma_event_new(id, RDMA_CM_EVENT_ROUTE_RESOLVED, 0));
}

int sv_cma_resolve_route(struct rdma_cm_id *public)
{
	struct sv_cma_id *id = sv_cma_id_of(public);
	int error = begin_route(id);

	if (error)
		return error;
	if (id->device->down) {
		sv_refuse(sv_thread_why(), SV_CM_ADDRESS, "there is no route, since the port is down");
		sv_cma_explain_event(id, "RDMA_CM_EVENT_ROUTE_ERROR", -ENETDOWN);
		sv_cma_event_post(id, sv_cma_event_new(id, RDMA_CM_EVENT_ROUTE_ERROR, -ENETDOWN));
		return 0;
	}
	set_route(id);
	finish_route(id);
	return 0;
}

/* The ends stay those of the resolved address; the record gives the path's qualities. */
int sv_cma_path_set(struct sv_cma_id *id, const void *records, size_t length)
{
	const uint32_t wanted = IBV_PATH_FLAG_GMP | IBV_PATH_FLAG_PRIMARY | IBV_PATH_FLAG_BIDIRECTIONAL;
	struct ibv_path_data data = { 0 };
	int error = begin_route(id);

	if (error)
		return error;
	for (size_t at = 0; length % sizeof(data) == 0 && at < length && data.flags != wanted; at += sizeof(data))
		memcpy(&data, (const char *)records + at, sizeof(data));
	if (data.flags != wanted)
		return sv_refuse(sv_thread_why(), SV_BAD_ARGUMENT,
				 "the %zu bytes hold no struct ibv_path_data whose flags are IBV_PATH_FLAG_GMP|"
				 "IBV_PATH_FLAG_PRIMARY|IBV_PATH_FLAG_BIDIRECTIONAL",
				 length);
	set_route(id);
	id->path.mtu = (uint8_t)sv_max(IBV_MTU_256, sv_min(data.path.mtu & 0x3f, id->path.mtu));
	id->path.sl = be16toh(data.path.qosclass_sl) & 0xf;
	id->path.traffic_class = data.path.tclass;
	id->path.flow_label = htobe32(be32toh(data.path.flowlabel_hoplimit) >> 8 & FLOW_LABEL_MASK);
	id->path.packet_life_time = (uint8_t)sv_min(data.path.packetlifetime & 0x3f, 30);
	finish_route(id);
	return 0;
}

void sv_cma_path_to_request(const struct sv_cma_id *id, struct sv_mad *request)
{
	const struct ibv_sa_path_rec *path = &id->path;
	bool routed = id->device->ethernet;

	memcpy(request->local_gid, path->sgid.raw, sizeof(request->local_gid));
	memcpy(request->remote_gid, path->dgid.raw, sizeof(request->remote_gid));
	request->local_lid = routed ? PERMISSIVE_LID : be16toh(path->slid);
	request->remote_lid = routed ? PERMISSIVE_LID : be16toh(path->dlid);
	request->subnet_local = !routed;
	request->pkey = be16toh(path->pkey);
	request->flow_label = be32toh(path->flow_label);
	request->mtu = path->mtu;
	request->rate = path->rate;
	request->traffic_class = path->traffic_class;
	request->hop_limit = path->hop_limit;
	request->sl = path->sl;
	request->ack_timeout = path->packet_life_time + 1;
}

struct ibv_ah_attr sv_cma_path_to_ah(const struct sv_cma_id *id)
{
	const struct ibv_sa_path_rec *path = &id->path;

	return (struct ibv_ah_attr){
		.grh = { .dgid = path->dgid,
			 .flow_label = be32toh(path->flow_label),
			 .sgid_index = id->gid_index,
			 .hop_limit = path->hop_limit,
			 .traffic_class = path->traffic_class },
		.dlid = be16toh(path->dlid),
		.sl = path->sl,
		.is_global = id->device->ethernet,
		.port_num = id->endpoint.id.port_num,
	};
}

static int attributes_for_init(const struct sv_cma_id *id, struct ibv_qp_attr *attr)
{
	int mask = IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT;

	attr->port_num = id->endpoint.id.port_num;
	if (sv_cma_is_datagram(id)) {
		attr->qkey = RDMA_UDP_QKEY;
		return mask | IBV_QP_QKEY;
	}
	if (id->phase == SV_CMA_ID_CONNECTED)
		attr->qp_access_flags = IBV_ACCESS_REMOTE_WRITE;
	if (id->terms.peer_may_read)
		attr->qp_access_flags |= IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC;
	return mask | IBV_QP_ACCESS_FLAGS;
}

static int attributes_for_rtr(const struct sv_cma_id *id, struct ibv_qp_attr *attr)
{
	enum ibv_qp_type type = id->endpoint.id.qp_type;
	int mask = IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN;

	attr->ah_attr = sv_cma_path_to_ah(id);
	attr->path_mtu = id->path.mtu;
	attr->dest_qp_num = id->terms.remote_qp;
	attr->rq_psn = id->terms.receive_psn;
	if (type != IBV_QPT_RC && type != IBV_QPT_XRC_RECV)
		return mask;
	/* min_rnr_timer stays 0, the longest wait, as under Linux. */
	attr->max_dest_rd_atomic = id->terms.responder_resources;
	return mask | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
}

static int attributes_for_rts(const struct sv_cma_id *id, struct ibv_qp_attr *attr)
{
	enum ibv_qp_type type = id->endpoint.id.qp_type;
	int mask = IBV_QP_STATE | IBV_QP_SQ_PSN;

	attr->sq_psn = id->terms.send_psn;
	if (type == IBV_QPT_UC)
		return mask;
	attr->timeout = id->has_ack_timeout ? id->ack_timeout : id->terms.ack_timeout;
	if (type == IBV_QPT_XRC_RECV)
		return mask | IBV_QP_TIMEOUT;
	attr->retry_cnt = id->terms.retry_count;
	attr->rnr_retry = id->terms.rnr_retry_count;
	attr->max_rd_atomic = id->terms.initiator_depth;
	return mask | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC;
}

int sv_cma_init_qp_attr(struct rdma_cm_id *public, struct ibv_qp_attr *attr, int *mask)
{
	const struct sv_cma_id *id = sv_cma_id_of(public);
	enum ibv_qp_state state = attr->qp_state;

	if (!public->port_num || id->phase >= SV_CMA_ID_CLOSED)
		return sv_cma_refuse_state(id, "be on a device, by rdma_resolve_addr or by binding to one address");
	if (state != IBV_QPS_INIT && state != IBV_QPS_RTR && state != IBV_QPS_RTS)
		return sv_refuse(sv_thread_why(), SV_BAD_ARGUMENT, "qp_state is %s, and not IBV_QPS_INIT, _RTR or _RTS",
				 sv_qp_state_name(state));
	if (state != IBV_QPS_INIT && !sv_cma_is_datagram(id) && !id->terms.complete)
		return sv_cma_refuse_state(id,
					   "have had RDMA_CM_EVENT_CONNECT_REQUEST or RDMA_CM_EVENT_CONNECT_RESPONSE");
	memset(attr, 0, sizeof(*attr));
	attr->qp_state = state;
	if (state == IBV_QPS_INIT)
		*mask = attributes_for_init(id, attr);
	else if (sv_cma_is_datagram(id))
		*mask = IBV_QP_STATE | (state == IBV_QPS_RTS ? IBV_QP_SQ_PSN : 0);
	else
		*mask = state == IBV_QPS_RTR ? attributes_for_rtr(id, attr) : attributes_for_rts(id, attr);
	return 0;
}
