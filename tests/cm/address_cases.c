/* Binding, ports and address resolution. */
#include "cm/ids.h"

#include <netdb.h>

static void set_flag(struct rdma_cm_id *id, int name)
{
	OK(rdma_set_option(id, RDMA_OPTION_ID, name, &(int){ 1 }, sizeof(int)));
}

BARE_TEST(only_a_specific_address_puts_an_id_on_the_device)
{
	struct rdma_cm_id *any = bound_id(RDMA_PS_TCP, "0.0.0.0", 0), *one = bound_id(RDMA_PS_TCP, LOOPBACK, 2500);
	struct ibv_context **devices = MADE(rdma_get_devices(NULL));

	CHECK(port_of(any) && port_of(one) && port_of(any) != port_of(one));
	CHECK(!any->verbs && !any->pd);
	CHECK(one->verbs == devices[0] && one->pd && one->port_num == 1);
	FAILS(rdma_bind_addr(one, ip(LOOPBACK, 0)), EINVAL);
	FAILS(rdma_create_qp(any, NULL, &(struct ibv_qp_init_attr){ .qp_type = IBV_QPT_RC }), EINVAL);
	SAID("id->verbs is NULL");
	rdma_free_devices(devices);
}

/* The second binder is another process, and then this one. */
BARE_TEST(addresses_that_overlap_cannot_share_a_port)
{
	static const struct {
		const char *first, *second;
		bool overlap;
	} pairs[] = {
		{ LOOPBACK, LOOPBACK, true },   { LOOPBACK, "0.0.0.0", true }, { "0.0.0.0", LOOPBACK, true },
		{ LOOPBACK, "::", true },       { "::", LOOPBACK, true },      { "::", "0.0.0.0", true },
		{ "0.0.0.0", "0.0.0.0", true }, { "::", "::1", true },         { LOOPBACK, "127.0.0.2", false },
		{ "0.0.0.0", "::1", false },    { "::1", LOOPBACK, false },    { "::1", "::", true },
	};
	uint16_t ports[COUNT(pairs)];
	int sock;

	/* Other cases take ports at random, and only from 32768 on. */
	for (size_t i = 0; i < COUNT(pairs); i++)
		ports[i] = port_of(bound_id(RDMA_PS_TCP, pairs[i].first, (uint16_t)(2000 + i)));

	pid_t child = fork_peer(&sock);

	if (child)
		reap(child);
	for (size_t i = 0; i < COUNT(pairs); i++) {
		struct rdma_cm_id *id = new_id(RDMA_PS_TCP);

		trying("%s then %s", pairs[i].first, pairs[i].second);
		/* Linux's cma_check_port() says EADDRINUSE only where neither is a wildcard. */
		if (pairs[i].overlap)
			FAILS(rdma_bind_addr(id, ip(pairs[i].second, ports[i])), i ? EADDRNOTAVAIL : EADDRINUSE);
		else
			OK(rdma_bind_addr(id, ip(pairs[i].second, ports[i])));
		if (!i)
			SAID("127.0.0.1:2000 in RDMA_PS_TCP overlaps with an id of pid");
		drop(bound_id(RDMA_PS_UDP, pairs[i].second, ports[i]));
		drop(id);
	}
}

BARE_TEST(a_clients_port_is_its_own_until_it_is_destroyed)
{
	struct rdma_cm_id *clients[] = { new_id(RDMA_PS_IPOIB), bound_id(RDMA_PS_IPOIB, LOOPBACK, 0) };

	for (size_t i = 0; i < COUNT(clients); i++) {
		struct rdma_cm_id *id = new_id(RDMA_PS_IPOIB);

		route(clients[i], LOOPBACK, 7);

		uint16_t port = port_of(clients[i]);

		FAILS(rdma_bind_addr(id, ip(LOOPBACK, port)), EADDRINUSE);
		drop(clients[i]);
		OK(rdma_bind_addr(id, ip(LOOPBACK, port)));
	}
}

BARE_TEST(reuse_shares_a_port_until_someone_listens)
{
	struct rdma_cm_id *first = new_id(RDMA_PS_TCP), *second = new_id(RDMA_PS_TCP), *third = new_id(RDMA_PS_TCP);

	set_flag(first, RDMA_OPTION_ID_REUSEADDR);
	set_flag(second, RDMA_OPTION_ID_REUSEADDR);
	OK(rdma_bind_addr(first, ip(LOOPBACK, 2100)));
	OK(rdma_bind_addr(second, ip(LOOPBACK, 2100)));
	FAILS(rdma_bind_addr(third, ip(LOOPBACK, 2100)), EADDRINUSE);
	FAILS(rdma_listen(first, 0), EADDRINUSE);
	drop(second);
	OK(rdma_listen(first, 0));
	set_flag(third, RDMA_OPTION_ID_REUSEADDR);
	FAILS(rdma_bind_addr(third, ip(LOOPBACK, 2100)), EADDRINUSE);
	dial(LOOPBACK, 2100);
	AWAIT(first, CONNECT_REQUEST);
	drop(first);
	OK(rdma_bind_addr(third, ip(LOOPBACK, 2100)));
}

BARE_TEST(an_ipv6_wildcard_takes_ipv4_unless_told_not_to)
{
	struct rdma_cm_id *both = listener_on(RDMA_PS_TCP, "::"), *only = new_id(RDMA_PS_TCP);

	dial(LOOPBACK, port_of(both));
	EQ(rdma_get_local_addr(AWAIT(both, CONNECT_REQUEST).id)->sa_family, AF_INET);
	set_flag(only, RDMA_OPTION_ID_AFONLY);
	OK(rdma_bind_addr(only, ip("::", 2200)));
	OK(rdma_listen(only, 0));
	EQ(AWAIT(dial(LOOPBACK, 2200), REJECTED).status, REJECTED_NO_LISTENER);
	SAID("port 2200 is bound on another address");
	bound_id(RDMA_PS_TCP, "0.0.0.0", 2200);
	dial("::1", 2200);
	AWAIT(only, CONNECT_REQUEST);
}

BARE_TEST(a_wildcard_destination_is_this_host)
{
	struct rdma_cm_id *listener = listener_on(RDMA_PS_TCP, LOOPBACK);

	dial("0.0.0.0", port_of(listener));
	AWAIT(listener, CONNECT_REQUEST);
}

BARE_TEST(a_link_local_address_needs_a_scope)
{
	struct rdma_cm_id *id = new_id(RDMA_PS_TCP);

	FAILS(rdma_bind_addr(id, ip("fe80::1", 0)), EINVAL);
	OK(rdma_resolve_addr(id, NULL, ip("fe80::1", 7), RESOLVE_MS));
	EQ(AWAIT(id, ADDR_ERROR).status, -EINVAL);
	SAID("fe80::1 is link-local and has no scope");
}

BARE_TEST(calls_out_of_order_or_range_are_refused)
{
	struct rdma_cm_id *id = new_id(RDMA_PS_TCP), *other;
	struct rdma_conn_param param = { .qp_num = 9 };
	uint8_t timeout = 32;

	FAILS(rdma_create_id(id->channel, &other, NULL, 7), EINVAL);
	FAILS(rdma_connect(id, &param), EINVAL);
	SAID("is new; it must have had RDMA_CM_EVENT_ROUTE_RESOLVED");
	FAILS(rdma_accept(id, &param), EINVAL);
	FAILS(rdma_reject(id, NULL, 0), EINVAL);
	FAILS(rdma_disconnect(id), EINVAL);
	FAILS(rdma_establish(id), EINVAL);
	FAILS(rdma_bind_addr(id, &(struct sockaddr){ .sa_family = AF_UNIX }), EINVAL);
	FAILS(rdma_resolve_addr(id, ip("::1", 0), ip(LOOPBACK, 7), RESOLVE_MS), EINVAL);
	FAILS(rdma_set_option(id, RDMA_OPTION_ID, 99, &timeout, 1), ENOSYS);
	FAILS(rdma_set_option(id, RDMA_OPTION_ID, RDMA_OPTION_ID_TOS, &timeout, 4), EINVAL);
	OK(rdma_set_option(id, RDMA_OPTION_ID, RDMA_OPTION_ID_ACK_TIMEOUT, &timeout, 1)); /* Linux takes any value */
	OK(rdma_listen(id, 0));
	CHECK(port_of(id));
	FAILS(rdma_listen(id, 0), EINVAL);
	FAILS(rdma_resolve_addr(id, NULL, ip(LOOPBACK, 7), RESOLVE_MS), EINVAL);
}

BARE_TEST(getaddrinfo_fills_in_what_the_hints_leave_open)
{
	struct rdma_addrinfo hints = { .ai_port_space = RDMA_PS_UDP }, *info;

	OK(rdma_getaddrinfo(LOOPBACK, "77", NULL, &info));
	CHECK(info->ai_qp_type == IBV_QPT_RC && info->ai_port_space == RDMA_PS_TCP && !info->ai_src_addr);
	CHECK(!memcmp(info->ai_dst_addr, ip(LOOPBACK, 77), info->ai_dst_len));
	rdma_freeaddrinfo(info);

	hints.ai_flags = RAI_PASSIVE;
	hints.ai_family = AF_INET6;
	OK(rdma_getaddrinfo(NULL, "77", &hints, &info));
	CHECK(info->ai_qp_type == IBV_QPT_UD && info->ai_flags == RAI_PASSIVE && !info->ai_dst_addr);
	CHECK(!memcmp(info->ai_src_addr, ip("::", 77), info->ai_src_len));
	rdma_freeaddrinfo(info);

	hints = (struct rdma_addrinfo){ .ai_src_addr = ip(LOOPBACK, 0), .ai_src_len = sizeof(struct sockaddr_in) };
	OK(rdma_getaddrinfo(NULL, NULL, &hints, &info));
	CHECK(info->ai_src_addr != hints.ai_src_addr &&
	      !memcmp(info->ai_src_addr, hints.ai_src_addr, info->ai_src_len));
	rdma_freeaddrinfo(info);

	hints.ai_flags = RAI_NUMERICHOST;
	EQ(rdma_getaddrinfo("no number", NULL, &hints, &info), EAI_NONAME);
	FAILS(rdma_getaddrinfo(NULL, NULL, NULL, &info), EINVAL);
}
