/*
 * AF_IB addresses: a GID, and a service ID that holds the port space and the port. A request between two such ids has
 * no IP header, so all its private data is the program's, and its addresses are those of the packet.
 */
#include "cma/cma.h"

#include "device/port.h"
#include "os/netif.h"

#include <endian.h>
#include <infiniband/ib.h>
#include <inttypes.h>

#define PORT_BITS UINT64_C(0xffff)

static uint64_t service_id_of(uint16_t space, uint16_t port)
{
	return (uint64_t)space << 16 | port;
}

void sv_cma_ib_address_read(const struct sockaddr *socket_address, struct sv_cma_address *address)
{
	struct sockaddr_ib given;

	memcpy(&given, socket_address, sizeof(given));
	memcpy(address->ip, &given.sib_addr, sizeof(address->ip));
	address->family = AF_IB;
	address->scope = (uint32_t)given.sib_scope_id;
	address->service_id = be64toh(given.sib_sid);
	address->service_mask = be64toh(given.sib_sid_mask);
}

void sv_cma_ib_address_write(const struct sv_cma_address *address, uint16_t space, struct sockaddr_storage *out)
{
	struct sockaddr_ib shown = { .sib_family = AF_IB,
				     .sib_pkey = htobe16(SV_CMA_PKEY),
				     .sib_sid = htobe64(service_id_of(space, address->port)),
				     .sib_sid_mask = UINT64_MAX,
				     .sib_scope_id = address->scope };

	memcpy(&shown.sib_addr, address->ip, sizeof(address->ip));
	memcpy(out, &shown, sizeof(shown));
}

int sv_cma_ib_address_adopt(const struct sv_cma_id *id, struct sv_cma_address *address, bool is_destination)
{
	uint64_t mask = is_destination && address->service_id ? UINT64_MAX : address->service_mask;
	uint16_t space = id->endpoint.id.ps;

	if (address->family != AF_IB)
		return 0;
	if ((address->service_id ^ service_id_of(space, 0)) & mask & ~PORT_BITS) {
		sv_refuse(sv_thread_why(), SV_BAD_ARGUMENT,
			  "sib_sid is %#" PRIx64 "; in the id's %s it is %#" PRIx64 " plus a port", address->service_id,
			  sv_cma_space_name(space), service_id_of(space, 0));
		return EPROTONOSUPPORT;
	}
	address->port = (uint16_t)(address->service_id & mask);
	/* Loopback is no address of its own here: it stands for the port. */
	if (sv_gid_equal(address->ip, in6addr_loopback.s6_addr))
		memset(address->ip, 0, sizeof(address->ip));
	if (is_destination && sv_cma_is_wildcard(address->ip)) {
		sv_ports_refresh(id->cma->node);
		memcpy(address->ip, id->device->gids[0].raw, sizeof(address->ip));
	}
	return 0;
}

void sv_cma_ib_request_put(const struct sv_cma_id *id, struct sv_mad *request)
{
	request->service_id = service_id_of(id->endpoint.id.ps, id->destination.port);
}

bool sv_cma_ib_request_get(const struct sv_mad *request, const uint8_t source[16], const uint8_t destination[16],
			   struct sv_mad_ip *ends)
{
	*ends = (struct sv_mad_ip){ .port_space = (uint16_t)(request->service_id >> 16),
				    .destination_port = (uint16_t)request->service_id };
	memcpy(ends->source, source, sizeof(ends->source));
	memcpy(ends->destination, destination, sizeof(ends->destination));
	return !(request->service_id >> 32) && sv_cma_space_name(ends->port_space);
}
