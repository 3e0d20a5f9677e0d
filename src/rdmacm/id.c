/* An id up to the point of connecting: creation, options, its channel, and its addresses. */
#include "rdmacm/rdmacm.h"

#include <endian.h>
#include <infiniband/ib.h>
#include <stdlib.h>

int sv_rdmacm_make_synchronous(struct rdma_cm_id *id)
{
	struct rdma_event_channel *own;
	int error = sv_rdmacm->create_channel(&own);

	if (error)
		return error;
	sv_rdmacm->migrate(id, own);
	sv_cma_endpoint_of(id)->synchronous = true;
	return 0;
}

int sv_rdmacm_create_id(struct rdma_event_channel *channel, void *context, enum rdma_port_space space,
			enum ibv_qp_type qp_type, struct rdma_cm_id **made)
{
	struct rdma_cm_id *id;
	int error = sv_rdmacm->create_id(channel, space, qp_type, &id);

	if (error)
		return error;
	error = channel ? 0 : sv_rdmacm_make_synchronous(id);
	if (error) {
		sv_rdmacm->free_id(id);
		return error;
	}
	id->context = context;
	*made = id;
	return 0;
}

SV_EXPORT int rdma_create_id(struct rdma_event_channel *channel, struct rdma_cm_id **id, void *context,
			     enum rdma_port_space ps)
{
	int error = sv_rdmacm_begin(__func__);

	return sv_rdmacm_end(__func__, error ? error : sv_rdmacm_create_id(channel, context, ps, 0, id));
}

void sv_rdmacm_destroy_id(struct rdma_cm_id *id)
{
	struct sv_cma_endpoint *endpoint = sv_cma_endpoint_of(id);
	struct rdma_event_channel *own = endpoint->synchronous ? id->channel : NULL;

	sv_rdmacm->close_id(id);
	sv_rdmacm_drop_event(id);
	sv_rdmacm->await_acks(id, "rdma_destroy_id");
	sv_rdmacm_detach_device(id);
	free(endpoint->qp_template);
	rdma_freeaddrinfo(endpoint->addrinfo);
	sv_rdmacm->free_id(id);
	if (own)
		sv_rdmacm->destroy_channel(own);
}

SV_EXPORT int rdma_destroy_id(struct rdma_cm_id *id)
{
	int error = sv_rdmacm_begin_on(__func__, id);

	if (!error)
		sv_rdmacm_destroy_id(id);
	return sv_rdmacm_end(__func__, error);
}

static int migrate(struct rdma_cm_id *id, struct rdma_event_channel *channel)
{
	struct sv_cma_endpoint *endpoint = sv_cma_endpoint_of(id);
	struct rdma_event_channel *old = id->channel;

	if (!channel && endpoint->synchronous)
		return sv_refuse(sv_rdmacm->why(), SV_BAD_ARGUMENT,
				 "channel is NULL, and the id is synchronous already");
	if (!channel) {
		int error = sv_rdmacm_make_synchronous(id);

		if (error)
			return error;
	} else if (channel != old) {
		sv_rdmacm->migrate(id, channel);
		if (endpoint->synchronous) {
			endpoint->synchronous = false;
			sv_rdmacm_drop_event(id);
			sv_rdmacm->destroy_channel(old);
		}
	}
	sv_rdmacm->await_acks(id, "rdma_migrate_id");
	return 0;
}

SV_EXPORT int rdma_migrate_id(struct rdma_cm_id *id, struct rdma_event_channel *channel)
{
	int error = sv_rdmacm_begin_on(__func__, id);

	return sv_rdmacm_end(__func__, error ? error : migrate(id, channel));
}

SV_EXPORT int rdma_set_option(struct rdma_cm_id *id, int level, int optname, void *optval, size_t optlen)
{
	int error = sv_rdmacm_begin_on(__func__, id);

	return sv_rdmacm_end(__func__, error ? error : sv_rdmacm->set_option(id, level, optname, optval, optlen));
}

int sv_rdmacm_bind(struct rdma_cm_id *id, const struct sockaddr *address)
{
	int error = sv_rdmacm->bind(id, address);

	return error ? error : sv_rdmacm_attach_device(id);
}

SV_EXPORT int rdma_bind_addr(struct rdma_cm_id *id, struct sockaddr *addr)
{
	int error = sv_rdmacm_begin_on(__func__, id);

	return sv_rdmacm_end(__func__, error ? error : sv_rdmacm_bind(id, addr));
}

int sv_rdmacm_resolve_addr(struct rdma_cm_id *id, const struct sockaddr *source, const struct sockaddr *destination)
{
	int error = sv_rdmacm->resolve_addr(id, source, destination);

	return error ? error : sv_rdmacm_complete(id);
}

/* Neither resolution asks anyone else, so neither needs its timeout. */
SV_EXPORT int rdma_resolve_addr(struct rdma_cm_id *id, struct sockaddr *src_addr, struct sockaddr *dst_addr,
				int timeout_ms sv_unused)
{
	int error = sv_rdmacm_begin_on(__func__, id);

	return sv_rdmacm_end(__func__, error ? error : sv_rdmacm_resolve_addr(id, src_addr, dst_addr));
}

int sv_rdmacm_resolve_route(struct rdma_cm_id *id)
{
	int error = sv_rdmacm->resolve_route(id);

	return error ? error : sv_rdmacm_complete(id);
}

SV_EXPORT int rdma_resolve_route(struct rdma_cm_id *id, int timeout_ms sv_unused)
{
	int error = sv_rdmacm_begin_on(__func__, id);

	return sv_rdmacm_end(__func__, error ? error : sv_rdmacm_resolve_route(id));
}

/* The port is in the same place in both IP families, and 0 while there is no address. */
static __be16 port_in(const struct sockaddr_storage *address)
{
	if (address->ss_family == AF_IB)
		return htobe16((uint16_t)be64toh(((const struct sockaddr_ib *)address)->sib_sid));
	return ((const struct sockaddr_in *)address)->sin_port;
}

SV_EXPORT __be16 rdma_get_src_port(struct rdma_cm_id *id)
{
	return port_in(&id->route.addr.src_storage);
}

SV_EXPORT __be16 rdma_get_dst_port(struct rdma_cm_id *id)
{
	return port_in(&id->route.addr.dst_storage);
}
