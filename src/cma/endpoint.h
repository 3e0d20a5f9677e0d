/* What librdmacm and the connection manager both see of an id. */
#pragma once

#include "base/compiler.h"

#include <rdma/rdma_cma.h>

struct sv_cma_device;

/* The connection manager fills in id.route, id.port_num and device_index; librdmacm fills in the rest. */
struct sv_cma_endpoint {
	struct rdma_cm_id id;
	bool synchronous; /* id.channel is its own */
	uint8_t device_index;
	struct sv_cma_device *device;
	uint32_t device_epoch;
	struct ibv_qp_init_attr *qp_template; /* for the QPs of a listener's requests */
	struct rdma_addrinfo *addrinfo;       /* from rdma_resolve_addrinfo, until the program takes it */
	bool resolving;
	struct ibv_ece local_ece, remote_ece;
};

/* The group that a multicast event or call is about. */
struct sv_cma_group {
	union ibv_gid gid;
	uint16_t lid;
	bool send_only;
};

static inline struct sv_cma_endpoint *sv_cma_endpoint_of(struct rdma_cm_id *id)
{
	return sv_container_of(id, struct sv_cma_endpoint, id);
}
