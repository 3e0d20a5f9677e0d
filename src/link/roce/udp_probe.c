/* Each probe has a socket of its own, since an ICMP error would fail the next send on a shared one. */
#include "link/roce/udp_probe.h"

#include "os/descriptor.h"
#include "os/netif.h"

#include <errno.h>
#include <unistd.h>

/* The ICRC assumes the IPv4 identification of a socket that is unconnected and never fragments. */
static bool set_options(int fd, bool ipv4)
{
	const int on = 1, never_fragment = IP_PMTUDISC_DO;

	if (!ipv4)
		return !setsockopt(fd, SOL_IPV6, IPV6_RECVERR, &on, sizeof(on));
	return !setsockopt(fd, SOL_IP, IP_RECVERR, &on, sizeof(on)) &&
	       !setsockopt(fd, SOL_IP, IP_MTU_DISCOVER, &never_fragment, sizeof(never_fragment));
}

static bool send_from(int fd, const struct sv_pkt *pkt, const struct sv_path *path)
{
	uint8_t bytes[SV_ROCE_MAX_SIZE];
	union sv_sockaddr address;
	socklen_t length = sv_sockaddr_from_gid(&address, path->sgid, 0, path->ifindex);

	if (!set_options(fd, sv_path_is_ipv4(path)) || bind(fd, &address.any, length) ||
	    getsockname(fd, &address.any, &length))
		return false;
	if (!sv_roce_encode(pkt, &(struct sv_envelope){ .path = path, .src_port = ntohs(address.v4.sin_port) }, bytes))
		return false;
	length = sv_sockaddr_from_gid(&address, path->dgid, SV_ROCE_PORT, path->ifindex);
	return sendto(fd, bytes, sv_roce_size(pkt), 0, &address.any, length) >= 0;
}

int sv_udp_probe(const struct sv_pkt *pkt, const struct sv_path *path)
{
	int fd = sv_socket(sv_path_is_ipv4(path) ? AF_INET : AF_INET6, SOCK_DGRAM | SOCK_NONBLOCK, 0);

	if (fd < 0 || send_from(fd, pkt, path))
		return fd;
	close(fd);
	return -1;
}

bool sv_udp_probe_was_refused(int fd)
{
	int error = 0;

	getsockopt(fd, SOL_SOCKET, SO_ERROR, &error, &(socklen_t){ sizeof(error) });
	return error == ECONNREFUSED;
}
