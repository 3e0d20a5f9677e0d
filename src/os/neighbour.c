/* The next hop and its address come from rtnetlink. A datagram to the discard port makes the kernel ask for it. */
#include "os/neighbour.h"

#include "os/descriptor.h"
#include "os/netif.h"
#include "os/system.h"

#include <errno.h>
#include <linux/if_vlan.h>
#include <linux/rtnetlink.h>
#include <linux/sockios.h>
#include <net/if.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/ioctl.h>

/* As long as ARP tries by default, and as libibverbs waits. */
#define PATIENCE (3 * SV_SEC)
#define LOOK_AGAIN (10 * SV_MS)
#define DISCARD_PORT 9
#define REPLY_BYTES (32 << 10)
#define RESOLVED (NUD_REACHABLE | NUD_STALE | NUD_DELAY | NUD_PROBE | NUD_PERMANENT | NUD_NOARP)

struct hop {
	uint8_t family, length;
	uint8_t address[16];
	unsigned ifindex;
	uint8_t *mac;
};

/* The attribute of this type and length in a message whose own header has `skip` bytes, or NULL. */
static const void *attribute(const struct nlmsghdr *message, size_t skip, unsigned type, size_t length)
{
	const struct rtattr *at = (const void *)((const char *)message + NLMSG_SPACE(skip));

	for (int left = (int)message->nlmsg_len - (int)NLMSG_SPACE(skip); RTA_OK(at, left); at = RTA_NEXT(at, left))
		if (at->rta_type == type && RTA_PAYLOAD(at) == length)
			return RTA_DATA(at);
	return NULL;
}

/* Whether `take` accepts one of the messages that answer the request. */
static bool ask(const struct nlmsghdr *request, bool (*take)(const struct nlmsghdr *, struct hop *), struct hop *hop)
{
	int fd = sv_socket(AF_NETLINK, SOCK_RAW, NETLINK_ROUTE);
	struct nlmsghdr *reply = malloc(REPLY_BYTES);
	bool more = fd >= 0 && reply && send(fd, request, request->nlmsg_len, 0) > 0, taken = false;

	for (ssize_t left; more && (left = recv(fd, reply, REPLY_BYTES, 0)) > 0;) {
		for (const struct nlmsghdr *at = reply; more && NLMSG_OK(at, left); at = NLMSG_NEXT(at, left)) {
			taken = at->nlmsg_type >= NLMSG_MIN_TYPE && take(at, hop);
			more = !taken && at->nlmsg_type >= NLMSG_MIN_TYPE && (at->nlmsg_flags & NLM_F_MULTI);
		}
	}
	free(reply);
	if (fd >= 0)
		sv_close(fd);
	return taken;
}

static bool take_route(const struct nlmsghdr *route, struct hop *hop)
{
	const void *router = attribute(route, sizeof(struct rtmsg), RTA_GATEWAY, hop->length);

	if (router)
		memcpy(hop->address, router, hop->length);
	return true;
}

static bool find_route(struct hop *hop)
{
	struct {
		struct nlmsghdr header;
		struct rtmsg route;
		struct rtattr out;
		uint32_t ifindex;
		struct rtattr to;
		uint8_t address[16];
	} request = {
		.header = { sizeof(request) - sizeof(request.address) + hop->length, RTM_GETROUTE, NLM_F_REQUEST, 0,
			    0 },
		.route = { .rtm_family = hop->family, .rtm_dst_len = 8 * hop->length },
		.out = { RTA_LENGTH(sizeof(uint32_t)), RTA_OIF },
		.ifindex = hop->ifindex,
		.to = { RTA_LENGTH(hop->length), RTA_DST },
	};

	memcpy(request.address, hop->address, hop->length);
	return ask(&request.header, take_route, hop);
}

static bool take_neighbour(const struct nlmsghdr *message, struct hop *hop)
{
	const struct ndmsg *neighbour = NLMSG_DATA(message);
	const void *address = attribute(message, sizeof(*neighbour), NDA_DST, hop->length);
	const void *mac = attribute(message, sizeof(*neighbour), NDA_LLADDR, ETH_ALEN);

	if (!address || !mac || (unsigned)neighbour->ndm_ifindex != hop->ifindex ||
	    !(neighbour->ndm_state & RESOLVED) || memcmp(address, hop->address, hop->length) != 0)
		return false;
	memcpy(hop->mac, mac, ETH_ALEN);
	return true;
}

static bool find_neighbour(struct hop *hop)
{
	struct {
		struct nlmsghdr header;
		struct ndmsg neighbour;
	} request = { { sizeof(request), RTM_GETNEIGH, NLM_F_REQUEST | NLM_F_DUMP, 0, 0 },
		      { .ndm_family = hop->family } };

	return ask(&request.header, take_neighbour, hop);
}

static void solicit(const struct sv_path *path)
{
	union sv_sockaddr to;
	socklen_t length = sv_sockaddr_from_gid(&to, path->dgid, DISCARD_PORT, path->ifindex);
	int fd = sv_socket(to.any.sa_family, SOCK_DGRAM | SOCK_NONBLOCK, 0);

	if (fd < 0)
		return;
	sendto(fd, "", 0, 0, &to.any, length);
	sv_close(fd);
}

static int ask_interface(unsigned long command, void *request)
{
	int fd = sv_socket(AF_INET, SOCK_DGRAM, 0), error = fd < 0 || ioctl(fd, command, request) ? errno : 0;

	if (fd >= 0)
		sv_close(fd);
	return error;
}

static int find_own(unsigned ifindex, uint8_t mac[ETH_ALEN])
{
	struct ifreq request = { .ifr_ifindex = (int)ifindex };
	int error = ask_interface(SIOCGIFNAME, &request);

	if (!error && !(error = ask_interface(SIOCGIFHWADDR, &request)))
		memcpy(mac, request.ifr_hwaddr.sa_data, ETH_ALEN);
	return error;
}

int sv_neighbour_find(const struct sv_path *path, uint8_t mac[ETH_ALEN])
{
	const uint8_t *gid = path->dgid;
	bool ipv4 = sv_gid_is_ipv4(gid) || sv_gid_is_ipv4_group(gid);
	struct hop hop = { ipv4 ? AF_INET : AF_INET6, ipv4 ? 4 : 16, { 0 }, path->ifindex, mac };

	if (sv_gid_is_group(gid)) {
		/* RFC 1112 and RFC 2464. */
		memcpy(mac,
		       ipv4 ? (uint8_t[]){ 1, 0, 0x5e, gid[13] & 0x7f, gid[14], gid[15] }
			    : (uint8_t[]){ 0x33, 0x33, gid[12], gid[13], gid[14], gid[15] },
		       ETH_ALEN);
		return 0;
	}
	if (sv_netif_is_local(gid))
		return find_own(path->ifindex, mac);
	memcpy(hop.address, gid + sizeof(path->dgid) - hop.length, hop.length);
	if (!find_route(&hop))
		return EHOSTUNREACH;
	if (find_neighbour(&hop))
		return 0;
	solicit(path);
	for (sv_time end = sv_now() + PATIENCE; sv_now() < end; sv_nap(LOOK_AGAIN))
		if (find_neighbour(&hop))
			return 0;
	return EHOSTUNREACH;
}

uint16_t sv_neighbour_vlan(unsigned ifindex)
{
	struct vlan_ioctl_args request = { .cmd = GET_VLAN_VID_CMD };

	return if_indextoname(ifindex, request.device1) && !ask_interface(SIOCGIFVLAN, &request)
		       ? (uint16_t)request.u.VID
		       : 0xffff;
}

bool sv_neighbour_is_router(const struct sv_path *path)
{
	bool ipv4 = sv_gid_is_ipv4(path->dgid);
	struct hop hop = { ipv4 ? AF_INET : AF_INET6, ipv4 ? 4 : 16, { 0 }, path->ifindex, NULL };
	const uint8_t *destination = path->dgid + sizeof(hop.address) - hop.length;
	int cancel_state;

	memcpy(hop.address, destination, hop.length);
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
	find_route(&hop);
	pthread_setcancelstate(cancel_state, NULL);
	return memcmp(hop.address, destination, hop.length) != 0;
}
