/* Binding an id to an IP address, and finding out how another address is reached. */
#include "cma/cma.h"

#include "core/address.h"
#include "device/port.h"
#include "os/netif.h"

#define IPV4_AT 12

int sv_cma_address_read(const struct sockaddr *socket_address, struct sv_cma_address *address)
{
	const union sv_sockaddr *given = (const union sv_sockaddr *)socket_address;

	memset(address, 0, sizeof(*address));
	if (!socket_address)
		return sv_refuse(sv_thread_why(), SV_BAD_ARGUMENT, "the address is NULL");
	if (socket_address->sa_family == AF_IB) {
		sv_cma_ib_address_read(socket_address, address);
		return 0;
	}
	if (!sv_sockaddr_to_gid(socket_address, address->ip))
		return sv_refuse(sv_thread_why(), SV_BAD_ARGUMENT,
				 "sa_family is %u, and not AF_INET, AF_INET6 or AF_IB", socket_address->sa_family);
	address->family = socket_address->sa_family;
	address->port = ntohs(address->family == AF_INET ? given->v4.sin_port : given->v6.sin6_port);
	if (address->family == AF_INET6)
		address->scope = given->v6.sin6_scope_id;
	return 0;
}

static void write_address(const struct sv_cma_address *address, uint16_t space, struct sockaddr_storage *storage)
{
	union sv_sockaddr *out = (union sv_sockaddr *)storage;

	if (address->family == AF_IB) {
		sv_cma_ib_address_write(address, space, storage);
	} else if (address->family == AF_INET) {
		sv_sockaddr_from_gid(out, address->ip, address->port, 0);
	} else if (address->family == AF_INET6) {
		/* An IPv4-mapped address keeps the family that it was given in. */
		out->v6 = (struct sockaddr_in6){ .sin6_family = AF_INET6,
						 .sin6_port = htons(address->port),
						 .sin6_scope_id = address->scope };
		memcpy(&out->v6.sin6_addr, address->ip, sizeof(address->ip));
	}
}

void sv_cma_addresses_publish(struct sv_cma_id *id)
{
	struct rdma_addr *shown = &id->endpoint.id.route.addr;

	write_address(&id->source, id->endpoint.id.ps, &shown->src_storage);
	write_address(&id->destination, id->endpoint.id.ps, &shown->dst_storage);
}

bool sv_cma_is_wildcard(const uint8_t ip[16])
{
	static const uint8_t zeros[16];
	size_t first = sv_gid_is_ipv4(ip) ? IPV4_AT : 0;

	return !memcmp(ip + first, zeros, sizeof(zeros) - first);
}

/* Makes it the loopback address of its family. */
static void make_loopback(uint8_t ip[16])
{
	if (sv_gid_is_ipv4(ip))
		memcpy(ip + IPV4_AT, (const uint8_t[]){ IN_LOOPBACKNET, 0, 0, 1 }, 4);
	else
		memcpy(ip, &in6addr_loopback, sizeof(in6addr_loopback));
}

/* The GID table answers for most addresses without a system call. */
static bool is_local(const struct sv_cma_id *id, const struct sv_cma_address *address)
{
	const uint8_t *ip = address->ip;
	bool first_gid_counts = id->device->ethernet || address->family == AF_IB;

	if (sv_netif_is_loopback(ip))
		return true;
	sv_ports_refresh(id->cma->node);
	return sv_gid_index(sv_device_for_address(id->cma->node, ip), ip) >= (first_gid_counts ? 0 : 1) ||
	       sv_netif_is_local(ip);
}

static bool lacks_scope(const struct sv_cma_address *address)
{
	if (!sv_gid_is_link_local(address->ip) || address->scope || address->family == AF_IB)
		return false;
	sv_refuse(sv_thread_why(), SV_CM_ADDRESS,
		  "%s is link-local and has no scope: set sin6_scope_id, or write ADDRESS%%IFACE",
		  sv_cma_ip_text(address->ip).text);
	return true;
}

/*
 * Linux puts an id that is bound to loopback on no device, and libfabric relies on it: it binds to localhost, port 0,
 * and if that gives a device it tells its peers to connect there. That matters only when there are other hosts.
 */
static bool stays_off_device(const struct sv_cma_id *id, const struct sv_cma_address *address)
{
	return sv_cma_has_wire(id->cma) && sv_netif_is_loopback(address->ip) && !address->port &&
	       id->endpoint.id.qp_type != IBV_QPT_UD && !sv_netif_is_loopback(id->device->gids[0].raw);
}

static int bind_to(struct sv_cma_id *id, const struct sv_cma_address *address, bool for_client)
{
	bool is_wildcard = sv_cma_is_wildcard(address->ip);

	if (id->phase != SV_CMA_ID_IDLE)
		return sv_cma_refuse_state(id, "not be bound yet");
	if (lacks_scope(address))
		return EINVAL;
	if (!is_wildcard && !is_local(id, address))
		return sv_refuse(sv_thread_why(), SV_CM_ADDRESS, "no interface of this host has the address %s",
				 sv_cma_ip_text(address->ip).text);

	int error = sv_datapath_activate(id->cma->datapath);

	if (error)
		return error;
	id->source = *address;
	error = sv_cma_port_bind(id, for_client);
	if (error) {
		id->source = (struct sv_cma_address){ 0 };
		return error;
	}
	id->phase = SV_CMA_ID_BOUND;
	sv_cma_addresses_publish(id);
	if (!is_wildcard && !stays_off_device(id, address))
		sv_cma_path_choose(id);
	return 0;
}

int sv_cma_bind(struct rdma_cm_id *id, const struct sockaddr *socket_address)
{
	struct sv_cma_address address;
	int error = sv_cma_address_read(socket_address, &address);

	if (!error)
		error = sv_cma_ib_address_adopt(sv_cma_id_of(id), &address, false);
	return error ? error : bind_to(sv_cma_id_of(id), &address, false);
}

/* A group needs no route on this fabric, so any of the port's addresses in its family will do. */
static void find_source_for_group(const struct sv_cma_id *id, const struct sv_cma_address *group, uint8_t source[16])
{
	const struct sv_device *device = id->device;

	if (sv_cma_has_wire(id->cma) && !sv_netif_route(group->ip, group->scope, source) &&
	    sv_device_with_address(id->cma->node, source))
		return;
	for (size_t i = device->ethernet ? 0 : 1; i < SV_MAX_GIDS; i++) {
		memcpy(source, device->gids[i].raw, 16);
		if (sv_gid_in_use(&device->gids[i]) && sv_gid_is_ipv4(source) == sv_gid_is_ipv4(group->ip))
			return;
	}
	memcpy(source, group->ip, 16);
	make_loopback(source);
}

/* Checks that another host can be reached, and from which address if `source` is a wildcard. */
static int find_source_for_host(const struct sv_cma_id *id, const struct sv_cma_address *host, uint8_t source[16])
{
	struct sv_gid_text name = sv_cma_ip_text(host->ip);
	uint8_t preferred[16];
	int error = -sv_netif_route(host->ip, host->scope, preferred);

	if (error) {
		sv_refuse(sv_thread_why(), SV_CM_ADDRESS, "this host has no route to %s (%s)%s", name.text,
			  strerror(error),
			  sv_cma_has_wire(id->cma) ? "" : "; another host also needs softverbs run --roce");
		return error;
	}
	if (!sv_cma_has_wire(id->cma)) {
		sv_refuse(sv_thread_why(), SV_CM_ADDRESS,
			  "%s is not an address of this host, and there is no route to other hosts without "
			  "softverbs run --roce. A container with a network namespace of its own is another host, even "
			  "on the same --fabric: give both ends --roce",
			  name.text);
		return EHOSTUNREACH;
	}
	if (sv_cma_is_wildcard(source))
		memcpy(source, preferred, sizeof(preferred));
	if (sv_netif_is_loopback(source) || !sv_device_with_address(id->cma->node, source)) {
		sv_refuse(sv_thread_why(), SV_CM_ADDRESS,
			  "there is no route to %s from %s, which is not on a network interface that --roce covers",
			  name.text, sv_cma_ip_text(source).text);
		return ENODEV;
	}
	return 0;
}

/* Completes id->source, or gives the errno for RDMA_CM_EVENT_ADDR_ERROR. */
static int find_source(struct sv_cma_id *id)
{
	const struct sv_cma_address *destination = &id->destination;
	struct sv_cma_address source = id->source;
	bool is_group = sv_gid_is_group(destination->ip);

	if (lacks_scope(destination))
		return EINVAL;
	id->peer_is_here = !is_group && is_local(id, destination);
	if (!is_group && !id->peer_is_here) {
		int error = find_source_for_host(id, destination, source.ip);

		if (error)
			return error;
	} else if (sv_cma_is_wildcard(source.ip) && is_group) {
		find_source_for_group(id, destination, source.ip);
	} else if (sv_cma_is_wildcard(source.ip)) {
		memcpy(source.ip, destination->ip, sizeof(source.ip));
		if (sv_netif_is_loopback(source.ip))
			make_loopback(source.ip);
	}
	if (!source.scope && sv_gid_is_link_local(source.ip))
		source.scope = destination->scope;
	id->source = source;
	return 0;
}

static int bind_for_destination(struct sv_cma_id *id, const struct sockaddr *given,
				const struct sv_cma_address *destination)
{
	struct sv_cma_address source = { .family = destination->family };
	int error = 0;

	if (id->phase != SV_CMA_ID_IDLE && id->phase != SV_CMA_ID_BOUND)
		return sv_cma_refuse_state(id, "be new, or only bound");
	if (id->phase == SV_CMA_ID_BOUND)
		source = id->source;
	else if (given && given->sa_family)
		error = sv_cma_address_read(given, &source) ?: sv_cma_ib_address_adopt(id, &source, false);
	else if (sv_gid_is_ipv4(destination->ip))
		memcpy(source.ip, destination->ip, IPV4_AT);
	if (error)
		return error;
	if (source.family != destination->family)
		return sv_refuse(sv_thread_why(), SV_BAD_ARGUMENT,
				 "the source %s and the destination %s differ in sa_family",
				 sv_cma_address_text(&source).text, sv_cma_address_text(destination).text);
	return id->phase == SV_CMA_ID_IDLE ? bind_to(id, &source, true) : 0;
}

int sv_cma_resolve_addr(struct rdma_cm_id *public, const struct sockaddr *source, const struct sockaddr *given)
{
	struct sv_cma_id *id = sv_cma_id_of(public);
	struct sv_cma_address destination;
	int error = sv_cma_address_read(given, &destination);

	if (!error)
		error = sv_cma_ib_address_adopt(id, &destination, true);
	if (!error)
		error = sv_cma_events_reserve(id, 1);
	if (!error)
		error = bind_for_destination(id, source, &destination);
	if (error)
		return error;
	if (sv_cma_is_wildcard(destination.ip))
		make_loopback(destination.ip);
	else if (!destination.scope && sv_gid_is_link_local(destination.ip))
		destination.scope = id->source.scope;
	id->destination = destination;
	error = find_source(id);
	if (error) {
		sv_cma_explain_event(id, "RDMA_CM_EVENT_ADDR_ERROR", -error);
	} else {
		id->phase = SV_CMA_ID_ADDRESS_RESOLVED;
		sv_cma_port_make_client(id);
		sv_cma_path_choose(id);
	}
	sv_cma_addresses_publish(id);
	sv_cma_event_post(id,
			  sv_cma_event_new(id, error ? RDMA_CM_EVENT_ADDR_ERROR : RDMA_CM_EVENT_ADDR_RESOLVED, -error));
	return 0;
}

/* Tells the ids of a device, or only those with this address. */
static void tell_ids(struct sv_device *device, const uint8_t *ip, enum rdma_cm_event_type type)
{
	struct sv_service *service = sv_datapath_of(device->adapter)->services[SV_SERVICE_CM];
	struct sv_cma_id *id;

	LIST_FOREACH (id, &sv_container_of(service, struct sv_cma, service)->ids, in_service) {
		if (id->device == device && id->channel && !id->endpoint.synchronous && id->phase < SV_CMA_ID_CLOSED &&
		    (ip ? sv_gid_equal(id->source.ip, ip) : id->endpoint.id.port_num != 0) &&
		    !sv_cma_events_reserve(id, 1 + SV_CMA_EVENTS_PER_CONNECTION))
			sv_cma_event_post(id, sv_cma_event_new(id, type, 0));
	}
}

void sv_cma_address_left(struct sv_device *device, const uint8_t ip[16])
{
	/* Loopback leaves the table when a network comes, and works as before. */
	if (!sv_netif_is_loopback(ip))
		tell_ids(device, ip, RDMA_CM_EVENT_ADDR_CHANGE);
}

/* As under Linux, an id that is bound to a wildcard has no device, and is not told. */
void sv_cma_device_removed(struct sv_device *device)
{
	tell_ids(device, NULL, RDMA_CM_EVENT_DEVICE_REMOVAL);
}
