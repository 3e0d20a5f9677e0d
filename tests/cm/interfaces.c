/* Cases that rely on the interfaces and routes of the network namespace that interfaces.sh makes. */
#include "cm/ids.h"

#include <ifaddrs.h>
#include <net/if.h>
#include <netdb.h>

#define NEIGHBOUR "10.77.0.2"
#define FOREIGN "10.78.0.1"

static void connect_through(struct sockaddr *address)
{
	size_t length = address->sa_family == AF_INET ? sizeof(struct sockaddr_in) : sizeof(struct sockaddr_in6);
	char text[NI_MAXHOST];

	OK(getnameinfo(address, (socklen_t)length, text, sizeof(text), NULL, 0, NI_NUMERICHOST));
	trying("%s", text);

	struct rdma_cm_id *listener = listener_on(RDMA_PS_TCP, text), *client = dial(text, port_of(listener));
	struct rdma_cm_id *server = pick_up(listener);

	AWAIT(client, ESTABLISHED);
	CHECK(!memcmp(rdma_get_peer_addr(server), rdma_get_local_addr(client), length));
	CHECK(!memcmp(rdma_get_peer_addr(client), rdma_get_local_addr(server), length));
	CHECK(!memcmp(&client->route.addr.addr.ibaddr.dgid, &server->route.addr.addr.ibaddr.sgid,
		      sizeof(union ibv_gid)));
	EQ(server->route.num_paths, 1);
	EQ(server->route.path_rec->mtu, client->route.path_rec->mtu);
	prove(client, server);
}

BARE_TEST(network_every_local_address_can_be_connected_to)
{
	struct ifaddrs *all;

	OK(getifaddrs(&all));
	for (const struct ifaddrs *entry = all; entry; entry = entry->ifa_next) {
		int family = entry->ifa_addr ? entry->ifa_addr->sa_family : 0;

		if ((family == AF_INET || family == AF_INET6) && (entry->ifa_flags & IFF_UP))
			connect_through(entry->ifa_addr);
	}
	freeifaddrs(all);
	SAID_NOTHING();
}

BARE_TEST(network_a_foreign_address_is_an_error_and_not_a_hang)
{
	struct rdma_cm_id *id = new_id(RDMA_PS_TCP), *synchronous;

	FAILS(rdma_bind_addr(id, ip(FOREIGN, 0)), EADDRNOTAVAIL);
	SAID("no interface of this host has the address " FOREIGN);
	OK(rdma_resolve_addr(id, NULL, ip(FOREIGN, 7), RESOLVE_MS));
	EQ(AWAIT(id, ADDR_ERROR).status, -ENETUNREACH);
	SAID("no route to " FOREIGN);
	FAILS(rdma_resolve_route(id, RESOLVE_MS), EINVAL);
	route(id, LOOPBACK, 7);
	OK(rdma_create_id(NULL, &synchronous, NULL, RDMA_PS_TCP));
	FAILS(rdma_resolve_addr(synchronous, NULL, ip(FOREIGN, 7), RESOLVE_MS), ENETUNREACH);
}

BARE_TEST(network_a_loopback_probe_finds_no_device_when_there_are_other_hosts)
{
	EQ(!bound_id(RDMA_PS_TCP, LOOPBACK, 0)->verbs, !!getenv("SOFTVERBS_ROCE"));
}

BARE_TEST(network_a_neighbour_needs_roce)
{
	struct rdma_cm_id *id = new_id(RDMA_PS_TCP);

	OK(rdma_resolve_addr(id, NULL, ip(NEIGHBOUR, 7), RESOLVE_MS));
	if (getenv("SOFTVERBS_ROCE")) {
		AWAIT(id, ADDR_RESOLVED);
		CHECK(!memcmp(rdma_get_local_addr(id), ip("10.77.0.1", port_of(id)), sizeof(struct sockaddr_in)));
	} else {
		EQ(AWAIT(id, ADDR_ERROR).status, -EHOSTUNREACH);
		SAID("without softverbs run --roce");
	}
}
