/* The host's network interfaces and routes, with every address in the form of a GID (IPv4 as ::ffff:a.b.c.d). */
#pragma once

#include "base/path.h"

#include <netinet/in.h>

struct sv_netif_addr {
	uint8_t gid[16];
	unsigned ifindex;
	unsigned mtu;
	char name[16];
	bool loopback, up, carrier;
};

union sv_sockaddr {
	struct sockaddr any;
	struct sockaddr_in v4;
	struct sockaddr_in6 v6;
};

/*
 * Stores up to `max` addresses of the interfaces that are up, or of the comma-separated names in `only` (NULL or empty
 * for all), and returns how many it stored. Clients take the first that suits them, so the most widely reachable come
 * first: IPv4, routable IPv6, link-local, and loopback last. Fails with a negative errno.
 */
int sv_netif_list(const char *only, struct sv_netif_addr *out, int max);
/* The same with the interfaces that are down. Each that is named also gets an entry whose address is all zeros. */
int sv_netif_survey(const char *only, struct sv_netif_addr *out, int max);

/* Returns a socket that becomes readable when an interface or an address changes, or -1. */
int sv_netif_subscribe(void);
/* Empties that socket without waiting, and returns whether it told of anything. It is no cancellation point. */
bool sv_netif_drain(int fd);

static inline bool sv_netif_is_loopback(const uint8_t gid[16])
{
	return sv_gid_is_ipv4(gid) ? gid[12] == IN_LOOPBACKNET : sv_gid_equal(gid, in6addr_loopback.s6_addr);
}

/* Whether the address belongs to this network namespace. All of 127.0.0.0/8 does. */
bool sv_netif_is_local(const uint8_t gid[16]);

/*
 * Finds the source address that the kernel would use towards `dgid`, without sending anything. `scope` is the
 * interface index for a link-local or multicast IPv6 address, else 0. Returns 0 or a negative errno.
 */
int sv_netif_route(const uint8_t dgid[16], unsigned scope, uint8_t sgid[16]);

/* An IPv4 GID gives an AF_INET address. `port` is in host order. Returns the address's length. */
socklen_t sv_sockaddr_from_gid(union sv_sockaddr *out, const uint8_t gid[16], uint16_t port, unsigned scope);

/* False if the address is neither AF_INET nor AF_INET6. */
bool sv_sockaddr_to_gid(const struct sockaddr *addr, uint8_t gid[16]);
