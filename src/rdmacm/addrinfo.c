/* rdma_getaddrinfo: getaddrinfo, with QP types and port spaces in the place of socket types and protocols. */
#include "rdmacm/rdmacm.h"

#include <endian.h>
#include <infiniband/ib.h>
#include <netdb.h>
#include <stdlib.h>
#include <string.h>

static bool copy_address(struct sockaddr **to, socklen_t *to_length, const struct sockaddr *from, socklen_t length)
{
	if (*to || !from || !length)
		return true;
	*to = malloc(length);
	if (!*to)
		return false;
	memcpy(*to, from, length);
	*to_length = length;
	return true;
}

static bool is_datagram(const struct rdma_addrinfo *hints)
{
	if (hints->ai_qp_type)
		return hints->ai_qp_type == IBV_QPT_UD;
	return hints->ai_port_space == RDMA_PS_UDP || hints->ai_port_space == RDMA_PS_IPOIB;
}

/* A GID is written as an IPv6 address is. */
static struct sockaddr_ib as_gid(const struct sockaddr_in6 *address, uint64_t space)
{
	uint16_t port = be16toh(address->sin6_port);
	struct sockaddr_ib result = { .sib_family = AF_IB,
				      .sib_pkey = UINT16_MAX,
				      .sib_sid = htobe64(space << 16 | port),
				      .sib_sid_mask = htobe64(port ? UINT64_MAX : RDMA_IB_IP_PS_MASK),
				      .sib_scope_id = address->sin6_scope_id };

	memcpy(&result.sib_addr, &address->sin6_addr, sizeof(result.sib_addr));
	return result;
}

/* Returns 0 or an EAI_ code. */
static int look_up(const char *node, const char *service, const struct rdma_addrinfo *hints, struct rdma_addrinfo *info)
{
	bool passive = hints->ai_flags & RAI_PASSIVE;
	bool wants_gid = hints->ai_family == AF_IB && (hints->ai_flags & RAI_FAMILY);
	struct sockaddr_ib gid;
	struct addrinfo *found;
	struct addrinfo wanted = {
		.ai_flags = (passive ? AI_PASSIVE : 0) | (hints->ai_flags & RAI_NUMERICHOST ? AI_NUMERICHOST : 0),
		/* Without RAI_FAMILY, AF_IB only asks for a translation, which is optional. */
		.ai_family = wants_gid                   ? AF_INET6
			     : hints->ai_family == AF_IB ? AF_UNSPEC
							 : hints->ai_family,
		.ai_socktype = is_datagram(hints) ? SOCK_DGRAM : SOCK_STREAM,
	};
	int status = getaddrinfo(node, service, &wanted, &found);

	if (status)
		return status;
	info->ai_flags = passive ? RAI_PASSIVE : 0;
	info->ai_family = wants_gid ? AF_IB : found->ai_family;
	if (!info->ai_qp_type)
		info->ai_qp_type = is_datagram(hints) ? IBV_QPT_UD : IBV_QPT_RC;
	if (!info->ai_port_space)
		info->ai_port_space = is_datagram(hints) ? RDMA_PS_UDP : RDMA_PS_TCP;
	if (wants_gid)
		gid = as_gid((const struct sockaddr_in6 *)found->ai_addr, (uint64_t)info->ai_port_space);
	if (!copy_address(
		    passive ? &info->ai_src_addr : &info->ai_dst_addr, passive ? &info->ai_src_len : &info->ai_dst_len,
		    wants_gid ? (struct sockaddr *)&gid : found->ai_addr, wants_gid ? sizeof(gid) : found->ai_addrlen))
		status = EAI_MEMORY;
	freeaddrinfo(found);
	return status;
}

static int describe(const char *node, const char *service, const struct rdma_addrinfo *hints,
		    struct rdma_addrinfo *info)
{
	int status = 0;

	*info = (struct rdma_addrinfo){ .ai_flags = hints->ai_flags,
					.ai_family = hints->ai_family,
					.ai_qp_type = hints->ai_qp_type,
					.ai_port_space = hints->ai_port_space };
	if (node || service)
		status = look_up(node, service, hints, info);
	else if (!copy_address(&info->ai_dst_addr, &info->ai_dst_len, hints->ai_dst_addr, hints->ai_dst_len))
		status = EAI_MEMORY;
	if (!status && !copy_address(&info->ai_src_addr, &info->ai_src_len, hints->ai_src_addr, hints->ai_src_len))
		status = EAI_MEMORY;
	return status;
}

int sv_rdmacm_look_up(const char *node, const char *service, const struct rdma_addrinfo *hints,
		      struct rdma_addrinfo **result)
{
	static const struct rdma_addrinfo no_hints;
	struct rdma_addrinfo *info = malloc(sizeof(*info));

	if (!info)
		return -1;

	int status = describe(node, service, hints ? hints : &no_hints, info);

	if (status)
		rdma_freeaddrinfo(info);
	else
		*result = info;
	return status;
}

/* Gives 0, -1 with errno set, or one of getaddrinfo's EAI_ codes. The look-up may be slow, and runs without the lock.
 */
SV_EXPORT int rdma_getaddrinfo(const char *node, const char *service, const struct rdma_addrinfo *hints,
			       struct rdma_addrinfo **res)
{
	int error = sv_rdmacm_begin(__func__);

	if (!error && !node && !service && !hints)
		error = sv_refuse(sv_rdmacm->why(), SV_BAD_ARGUMENT, "node, service and hints are all NULL");
	if (sv_rdmacm_end(__func__, error))
		return -1;
	return sv_rdmacm_look_up(node, service, hints, res);
}

SV_EXPORT void rdma_freeaddrinfo(struct rdma_addrinfo *res)
{
	for (struct rdma_addrinfo *next; res; res = next) {
		next = res->ai_next;
		free(res->ai_src_addr);
		free(res->ai_dst_addr);
		free(res->ai_src_canonname);
		free(res->ai_dst_canonname);
		free(res->ai_route);
		free(res->ai_connect);
		free(res);
	}
}
