/* Conversions between socket addresses and sv_rs_address. */
#include "rsocket/address.h"

#include <errno.h>
#include <string.h>

int sv_rs_address_read(const struct sockaddr *addr, socklen_t length, struct sv_rs_address *out)
{
	union sv_sockaddr copy = { .v6 = { 0 } };

	if (!addr)
		return -EFAULT;
	if (length < sizeof(copy.v4))
		return -EINVAL;
	memcpy(&copy, addr, sv_min(length, sizeof(copy)));
	bool ipv6 = copy.any.sa_family == AF_INET6;

	if (ipv6 && length < sizeof(copy.v6))
		return -EINVAL;
	if (!sv_sockaddr_to_gid(&copy.any, out->ip))
		return -EAFNOSUPPORT;
	out->port = ntohs(ipv6 ? copy.v6.sin6_port : copy.v4.sin_port);
	out->scope = ipv6 ? copy.v6.sin6_scope_id : 0;
	return 0;
}

socklen_t sv_rs_address_write(const struct sv_rs_address *address, int family, union sv_sockaddr *out)
{
	if (family != AF_INET6 || !sv_rs_address_is_ipv4(address))
		return sv_sockaddr_from_gid(out, address->ip, address->port, address->scope);
	out->v6 = (struct sockaddr_in6){ .sin6_family = AF_INET6, .sin6_port = htons(address->port) };
	memcpy(&out->v6.sin6_addr, address->ip, sizeof(address->ip));
	return sizeof(out->v6);
}

void sv_rs_address_report(const struct sv_rs_address *address, int family, struct sockaddr *out, socklen_t *length)
{
	union sv_sockaddr full;

	if (!out || !length)
		return;
	socklen_t full_length = sv_rs_address_write(address, family, &full);

	memcpy(out, &full, sv_min(*length, full_length));
	*length = full_length;
}

struct sv_rs_address sv_rs_address_any(int family)
{
	struct sv_rs_address any = { 0 };

	if (family == AF_INET)
		any.ip[10] = any.ip[11] = 0xff;
	return any;
}

bool sv_rs_address_is_any(const struct sv_rs_address *address)
{
	struct sv_rs_address any = sv_rs_address_any(sv_rs_address_is_ipv4(address) ? AF_INET : AF_INET6);

	return memcmp(address->ip, any.ip, sizeof(any.ip)) == 0;
}
