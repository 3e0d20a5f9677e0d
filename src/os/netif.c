/* Interfaces from getifaddrs, and routes from a UDP socket that is connected but never used. */
#include "os/netif.h"

#include "os/descriptor.h"

#include <errno.h>
#include <ifaddrs.h>
#include <linux/rtnetlink.h>
#include <net/if.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <unistd.h>

enum rank {
	RANK_LINK,
	RANK_IPV4,
	RANK_IPV6,
	RANK_LINK_LOCAL,
	RANK_NO_CARRIER,
	RANK_LOOPBACK_IPV4,
	RANK_LOOPBACK_IPV6,
	RANK_COUNT,
};

#define DISCARD_PORT 9

static const uint8_t ipv4_prefix[12] = { [10] = 0xff, [11] = 0xff };

socklen_t sv_sockaddr_from_gid(union sv_sockaddr *out, const uint8_t gid[16], uint16_t port, unsigned scope)
{
	if (sv_gid_is_ipv4(gid) || sv_gid_is_ipv4_group(gid)) {
		out->v4 = (struct sockaddr_in){ .sin_family = AF_INET, .sin_port = htons(port) };
		memcpy(&out->v4.sin_addr, gid + sizeof(ipv4_prefix), sizeof(out->v4.sin_addr));
		return sizeof(out->v4);
	}
	out->v6 = (struct sockaddr_in6){ .sin6_family = AF_INET6, .sin6_port = htons(port), .sin6_scope_id = scope };
	memcpy(&out->v6.sin6_addr, gid, sizeof(out->v6.sin6_addr));
	return sizeof(out->v6);
}

bool sv_sockaddr_to_gid(const struct sockaddr *addr, uint8_t gid[16])
{
	const union sv_sockaddr *known = (const void *)addr;

	if (addr && addr->sa_family == AF_INET) {
		memcpy(gid, ipv4_prefix, sizeof(ipv4_prefix));
		memcpy(gid + sizeof(ipv4_prefix), &known->v4.sin_addr, sizeof(known->v4.sin_addr));
		return true;
	}
	if (addr && addr->sa_family == AF_INET6) {
		memcpy(gid, &known->v6.sin6_addr, sizeof(known->v6.sin6_addr));
		return true;
	}
	return false;
}

/* An IPv4 address may carry a label such as "eth0:1", which still means eth0. */
static bool has_name(const struct ifaddrs *entry, const char *name, size_t length)
{
	return strcspn(entry->ifa_name, ":") == length && strncmp(entry->ifa_name, name, length) == 0;
}

static const char *next_name(const char *names)
{
	names += strcspn(names, ",");
	return *names ? names + 1 : names;
}

static bool is_named(const struct ifaddrs *entry, const char *names)
{
	for (; *names; names = next_name(names))
		if (has_name(entry, names, strcspn(names, ",")))
			return true;
	return false;
}

/* IFF_RUNNING can lag a second behind. <linux/if.h> has the other flag, but clashes with glibc's headers. */
static bool has_carrier(const struct ifaddrs *entry)
{
	const unsigned lower_up = 1U << 16;

	return (entry->ifa_flags & IFF_UP) && (entry->ifa_flags & (IFF_RUNNING | lower_up));
}

static enum rank rank_of(const struct ifaddrs *entry, const uint8_t gid[16])
{
	bool ipv4 = sv_gid_is_ipv4(gid);

	if (sv_gid_equal(gid, in6addr_any.s6_addr))
		return RANK_LINK;
	if (entry->ifa_flags & IFF_LOOPBACK)
		return ipv4 ? RANK_LOOPBACK_IPV4 : RANK_LOOPBACK_IPV6;
	if (!has_carrier(entry))
		return RANK_NO_CARRIER;
	if (ipv4 ? gid[12] == 169 && gid[13] == 254 : sv_gid_is_link_local(gid))
		return RANK_LINK_LOCAL;
	return ipv4 ? RANK_IPV4 : RANK_IPV6;
}

/* False if the interface has gone since it was listed. */
static bool describe(int fd, const struct ifaddrs *entry, struct sv_netif_addr *out)
{
	struct ifreq request = { 0 };

	(void)snprintf(out->name, sizeof(out->name), "%.*s", (int)strcspn(entry->ifa_name, ":"), entry->ifa_name);
	memcpy(request.ifr_name, out->name, sizeof(request.ifr_name));
	if (ioctl(fd, SIOCGIFINDEX, &request) < 0)
		return false;
	out->ifindex = (unsigned)request.ifr_ifindex;
	if (ioctl(fd, SIOCGIFMTU, &request) < 0)
		return false;
	out->mtu = (unsigned)request.ifr_mtu;
	out->loopback = entry->ifa_flags & IFF_LOOPBACK;
	out->up = entry->ifa_flags & IFF_UP;
	out->carrier = has_carrier(entry);
	return true;
}

static int collect(const struct ifaddrs *all, const char *names, bool everything, struct sv_netif_addr *out, int max)
{
	int fd = sv_socket(AF_INET, SOCK_DGRAM, 0);
	int count = 0;

	if (fd < 0)
		return -errno;
	for (enum rank rank = 0; rank < RANK_COUNT; rank++) {
		for (const struct ifaddrs *entry = all; entry && count < max; entry = entry->ifa_next) {
			struct sv_netif_addr found = { 0 };

			if (!(everything || (entry->ifa_flags & IFF_UP)) || (*names && !is_named(entry, names)))
				continue;
			if ((sv_sockaddr_to_gid(entry->ifa_addr, found.gid) || (everything && *names)) &&
			    rank_of(entry, found.gid) == rank && describe(fd, entry, &found))
				out[count++] = found;
		}
	}
	close(fd);
	return count;
}

static int list(const char *only, bool everything, struct sv_netif_addr *out, int max)
{
	struct ifaddrs *all;
	int result;

	if (getifaddrs(&all) < 0)
		return -errno;
	result = collect(all, only ? only : "", everything, out, max);
	freeifaddrs(all);
	return result;
}

int sv_netif_list(const char *only, struct sv_netif_addr *out, int max)
{
	return list(only, false, out, max);
}

int sv_netif_survey(const char *only, struct sv_netif_addr *out, int max)
{
	return list(only, true, out, max);
}

int sv_netif_subscribe(void)
{
	struct sockaddr_nl groups = { .nl_family = AF_NETLINK,
				      .nl_groups = RTMGRP_LINK | RTMGRP_IPV4_IFADDR | RTMGRP_IPV6_IFADDR };
	int fd = sv_socket(AF_NETLINK, SOCK_RAW | SOCK_NONBLOCK, NETLINK_ROUTE);

	if (fd < 0 || !bind(fd, (struct sockaddr *)&groups, sizeof(groups)))
		return fd;
	close(fd);
	return -1;
}

/* What a message says does not matter, since the whole list is read again. Nor does it if some overflowed. */
bool sv_netif_drain(int fd)
{
	int saved = errno;
	bool any = false;
	char byte;

	while (syscall(SYS_recvfrom, fd, &byte, 1, MSG_DONTWAIT, NULL, NULL) > 0 || errno == ENOBUFS) {
		errno = 0;
		any = true;
	}
	errno = saved;
	return any;
}

bool sv_netif_is_local(const uint8_t gid[16])
{
	struct ifaddrs *all;
	bool found = false;

	if (sv_netif_is_loopback(gid))
		return true;
	if (getifaddrs(&all) < 0)
		return false;
	for (const struct ifaddrs *entry = all; entry && !found; entry = entry->ifa_next) {
		uint8_t own[16];

		found = sv_sockaddr_to_gid(entry->ifa_addr, own) && memcmp(own, gid, sizeof(own)) == 0;
	}
	freeifaddrs(all);
	return found;
}

int sv_netif_route(const uint8_t dgid[16], unsigned scope, uint8_t sgid[16])
{
	union sv_sockaddr addr;
	socklen_t length = sv_sockaddr_from_gid(&addr, dgid, DISCARD_PORT, scope);
	int fd = sv_socket(addr.any.sa_family, SOCK_DGRAM, 0);
	int result = 0;

	if (fd < 0)
		return -errno;
	if (connect(fd, &addr.any, length) < 0 || getsockname(fd, &addr.any, &length) < 0)
		result = -errno;
	else
		sv_sockaddr_to_gid(&addr.any, sgid);
	close(fd);
	return result;
}
