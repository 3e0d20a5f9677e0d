/* Socket options, which decide what the kernel puts in the IP header and what it tells us of one. */
#include "link/roce/udp_socket.h"

#include "os/descriptor.h"
#include "os/netif.h"
#include "packet/envelope.h"

#include <errno.h>
#include <linux/filter.h>
#include <netinet/udp.h>
#include <unistd.h>

/* The kernel lowers both to its own limits. */
#define RECEIVE_BUFFER (16 << 20)
#define SEND_BUFFER (512 << 10)

#define FIRST_SOURCE_PORT 0xc000
#define SOURCE_PORTS 0x4000

static bool set(int fd, int level, int option, int value)
{
	return setsockopt(fd, level, option, &value, sizeof(value)) == 0;
}

static int give_up(int fd)
{
	int error = errno;

	close(fd);
	return -error;
}

static bool bind_any(int fd, bool ipv4, uint16_t port)
{
	static const uint8_t any_ipv4[16] = { [10] = 0xff, 0xff }, any_ipv6[16];
	union sv_sockaddr addr;
	socklen_t length = sv_sockaddr_from_gid(&addr, ipv4 ? any_ipv4 : any_ipv6, port, 0);

	return bind(fd, &addr.any, length) == 0;
}

/* Only the destination address is vital, since the ICRC covers it. An IPv6 socket takes IPv4 as well. */
static bool prepare_to_receive(int fd, bool ipv4)
{
	set(fd, SOL_SOCKET, SO_RCVBUF, RECEIVE_BUFFER);
	set(fd, SOL_IP, IP_RECVTOS, 1);
	set(fd, SOL_IP, IP_RECVTTL, 1);
	set(fd, SOL_IP, IP_MULTICAST_ALL, 0);
	if (ipv4)
		return set(fd, SOL_IP, IP_PKTINFO, 1);
	set(fd, SOL_IPV6, IPV6_RECVTCLASS, 1);
	set(fd, SOL_IPV6, IPV6_RECVHOPLIMIT, 1);
	set(fd, SOL_IPV6, IPV6_FLOWINFO, 1);
	set(fd, SOL_IPV6, IPV6_MULTICAST_ALL, 0);
	/* rxe and adapters send no UDP checksum, which IPv6 otherwise demands. */
	set(fd, SOL_UDP, UDP_NO_CHECK6_RX, 1);
	return set(fd, SOL_IPV6, IPV6_V6ONLY, 0) && set(fd, SOL_IPV6, IPV6_RECVPKTINFO, 1);
}

int sv_udp_open_receiver(bool first, bool offload)
{
	int fd = sv_socket(AF_INET6, SOCK_DGRAM | SOCK_NONBLOCK, 0);
	bool ipv4 = fd < 0 && errno == EAFNOSUPPORT;

	if (ipv4)
		fd = sv_socket(AF_INET, SOCK_DGRAM | SOCK_NONBLOCK, 0);
	if (fd < 0)
		return -errno;
	if (offload)
		set(fd, SOL_UDP, UDP_GRO, 1);
	/* The first allows sharing only once it is bound, or it would join the sockets of this user's other fabric. */
	if (!prepare_to_receive(fd, ipv4) || !set(fd, SOL_SOCKET, SO_REUSEPORT, !first) ||
	    !bind_any(fd, ipv4, SV_ROCE_PORT) || !set(fd, SOL_SOCKET, SO_REUSEPORT, 1))
		return give_up(fd);
	return fd;
}

int sv_udp_open_group(const uint8_t mgid[16], unsigned ifindex)
{
	struct group_req request = { .gr_interface = ifindex };
	bool ipv4 = sv_gid_is_ipv4_group(mgid);
	int fd = sv_socket(ipv4 ? AF_INET : AF_INET6, SOCK_DGRAM | SOCK_NONBLOCK, 0);
	union sv_sockaddr addr;
	socklen_t length = sv_sockaddr_from_gid(&addr, mgid, SV_ROCE_PORT, ifindex);

	if (fd < 0)
		return -errno;
	memcpy(&request.gr_group, &addr, length);
	/* IPv6 would otherwise give each interface's socket a copy. */
	set(fd, SOL_SOCKET, SO_BINDTOIFINDEX, (int)ifindex);
	if (!prepare_to_receive(fd, ipv4) || !set(fd, SOL_SOCKET, SO_REUSEPORT, 1) || bind(fd, &addr.any, length) ||
	    setsockopt(fd, ipv4 ? SOL_IP : SOL_IPV6, MCAST_JOIN_GROUP, &request, sizeof(request)))
		return give_up(fd);
	return fd;
}

/*
 * The ICRC covers the IPv4 identification, so we must know it. It is 0, and counts up through the segments of one
 * send, only on a socket that is unconnected and never fragments.
 */
static bool prepare_to_send(int fd, bool ipv4)
{
	struct sock_filter nothing = BPF_STMT(BPF_RET | BPF_K, 0);
	struct sock_fprog filter = { .len = 1, .filter = &nothing };

	setsockopt(fd, SOL_SOCKET, SO_ATTACH_FILTER, &filter, sizeof(filter));
	set(fd, SOL_SOCKET, SO_SNDBUF, SEND_BUFFER);
	/* Members of a group on this host get their copies through shared memory. */
	if (ipv4)
		return set(fd, SOL_IP, IP_MULTICAST_LOOP, 0) && set(fd, SOL_IP, IP_MTU_DISCOVER, IP_PMTUDISC_DO);
	return set(fd, SOL_IPV6, IPV6_V6ONLY, 1) && set(fd, SOL_IPV6, IPV6_MULTICAST_LOOP, 0) &&
	       set(fd, SOL_IPV6, IPV6_DONTFRAG, 1);
}

int sv_udp_open_sender(bool ipv4, uint16_t *port)
{
	int fd = sv_socket(ipv4 ? AF_INET : AF_INET6, SOCK_DGRAM | SOCK_NONBLOCK, 0);
	unsigned start = (unsigned)getpid() * 131 + *port;

	if (fd < 0)
		return -errno;
	if (!prepare_to_send(fd, ipv4))
		return give_up(fd);
	for (unsigned i = 0; i < SOURCE_PORTS; i++) {
		*port = (uint16_t)(FIRST_SOURCE_PORT + (start + i) % SOURCE_PORTS);
		if (bind_any(fd, ipv4, *port))
			return fd;
		if (errno != EADDRINUSE)
			break;
	}
	return give_up(fd);
}

bool sv_udp_can_segment(int fd)
{
	return set(fd, SOL_UDP, UDP_SEGMENT, 0);
}
