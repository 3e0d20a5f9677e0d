/* The port follows the host's interfaces, and with --device-per-interface each has a device. */
#include "hosts.h"

#include <arpa/inet.h>

/* Sleeps on the descriptor, and makes no call that would look at the interfaces. */
static void await_event(struct ibv_context *context, enum ibv_event_type type)
{
	struct ibv_async_event event;

	do {
		CHECK(readable_within(context->async_fd, WAIT_MS));
		OK(ibv_get_async_event(context, &event));
		ibv_ack_async_event(&event);
	} while (event.event_type != type);
	EQ(event.element.port_num, PORT);
}

/* The first entries, with "-" for an empty one. */
static void expect_gids(struct ibv_context *context, const char *expected)
{
	char text[512] = "";
	size_t used = 0, end = 0;

	for (int i = 0; i < 8; i++) {
		union ibv_gid gid;

		OK(ibv_query_gid(context, PORT, i, &gid));
		bool empty = !gid.global.subnet_prefix && !gid.global.interface_id;

		used += (size_t)snprintf(text + used, sizeof(text) - used, "%s%s", i ? " " : "",
					 empty ? "-" : address_of(&gid));
		end = empty ? end : used;
	}
	text[end] = 0;
	if (strcmp(text, expected) != 0)
		FAIL("the GIDs are '%s', and should be '%s'", text, expected);
}

static struct ibv_port_attr port_of_context(struct ibv_context *context)
{
	struct ibv_port_attr port;

	OK(ibv_query_port(context, PORT, &port));
	return port;
}

static struct ibv_context *open_device(int index, int expected_count)
{
	int count;
	struct ibv_device **list = MADE(ibv_get_device_list(&count));
	struct ibv_context *context;

	EQ(count, expected_count);
	context = MADE(ibv_open_device(list[index]));
	ibv_free_device_list(list);
	return context;
}

/* An interface whose other end is on this host too, and has no address. */
static void add_interface(const char *name, const char *address, int mtu)
{
	shell("n=%s; ip link add name $n type veth peer name $n-far && ip link set $n addrgenmode none mtu %d && "
	      "ip link set $n-far addrgenmode none up && ip address add %s/24 dev $n && ip link set $n up",
	      name, mtu, address);
	await_link(name);
}

BARE_TEST(port_goes_down_and_up_with_its_link_at_both_ends)
{
	struct conn conn;

	TWO_HOSTS();
	if (on(A))
		shell("ip link set wire down");
	await_event(here.ctx, IBV_EVENT_PORT_ERR);
	EQ(port_of_context(here.ctx).state, IBV_PORT_DOWN);
	expect_gids(here.ctx, am(A) ? "10.77.0.1" : "10.77.0.2");
	if (on(A))
		shell("ip link set wire up");
	await_event(here.ctx, IBV_EVENT_PORT_ACTIVE);
	EQ(port_of_context(here.ctx).state, IBV_PORT_ACTIVE);
	conn = CONNECT();
	conn_prove(&conn);
	part();
}

BARE_TEST(port_keeps_each_address_at_its_index)
{
	become_a_host();
	add_interface("one", "10.1.0.1", 1500);
	open_side();
	shell("ip address add 10.2.0.1/24 dev one");
	await_event(here.ctx, IBV_EVENT_GID_CHANGE);
	shell("ip address add 10.3.0.1/24 dev one");
	expect_gids(here.ctx, "10.1.0.1 10.2.0.1 10.3.0.1");
	shell("ip address del 10.1.0.1/24 dev one && ip address del 10.2.0.1/24 dev one");
	expect_gids(here.ctx, "- - 10.3.0.1");
	shell("ip address add 10.2.0.1/24 dev one");
	expect_gids(here.ctx, "- 10.2.0.1 10.3.0.1");
}

BARE_TEST(port_of_an_interface_that_is_down_opens_down)
{
	become_a_host();
	add_interface("one", "10.1.0.1", 1500);
	shell("ip link set one down");
	OK(setenv("SOFTVERBS_ROCE", "one", 1));
	here.ctx = open_device(0, 1);
	EQ(port_of_context(here.ctx).state, IBV_PORT_DOWN);
	shell("ip link set one up");
	await_event(here.ctx, IBV_EVENT_PORT_ACTIVE);
	shell("ip link del one");
	await_event(here.ctx, IBV_EVENT_PORT_ERR);
	expect_gids(here.ctx, "");
}

BARE_TEST(port_names_an_interface_that_does_not_exist)
{
	become_a_host();
	OK(setenv("SOFTVERBS_ROCE", "lo,eht0", 1));
	REFUSED(ibv_get_device_list(NULL), ENODEV);
	SAID("--roce cannot use eht0");
}

BARE_TEST(port_lists_loopback_only_while_it_is_all_there_is)
{
	struct link link;

	become_a_host();
	open_side();
	expect_gids(here.ctx, "127.0.0.1 ::1");
	add_interface("one", "10.1.0.1", 1500);
	expect_gids(here.ctx, "10.1.0.1");
	link = link_up();
	prove(link.client, link.server);
}

BARE_TEST(port_lists_loopback_if_it_is_named)
{
	become_a_host();
	add_interface("one", "10.1.0.1", 1500);
	OK(setenv("SOFTVERBS_ROCE", "lo,one", 1));
	open_side();
	expect_gids(here.ctx, "10.1.0.1 127.0.0.1 ::1");
}

BARE_TEST(port_serves_unlisted_loopback_by_udp_too)
{
	struct link link;

	become_a_host();
	add_interface("one", "10.1.0.1", 1500);
	OK(setenv("SOFTVERBS_WIRE_ONLY", "1", 1));
	link = link_up();
	prove(link.client, link.server);
}

BARE_TEST(port_with_a_new_smaller_interface_keeps_its_connections)
{
	struct conn conn;

	TWO_HOSTS(.mtu = 9000);
	conn = CONNECT(.tuning = &usual);
	if (am(A)) {
		add_interface("other", "10.88.0.1", 1500);
		EQ(port_of_context(here.ctx).active_mtu, IBV_MTU_1024);
		EQ(conn_run(&conn, rdma_request(IBV_WR_RDMA_WRITE, 0, there.rx), tx_span(BUF)), IBV_WC_SUCCESS);
	}
	part();
}

BARE_TEST(port_tells_the_ids_of_an_address_that_goes)
{
	struct rdma_cm_id *affected, *other;

	become_a_host();
	add_interface("one", "10.1.0.1", 1500);
	add_interface("two", "10.2.0.1", 1500);
	affected = listener_on(RDMA_PS_TCP, "10.1.0.1");
	other = listener_on(RDMA_PS_TCP, "10.2.0.1");
	shell("ip address del 10.1.0.1/24 dev one");
	AWAIT(affected, ADDR_CHANGE);
	NO_EVENT(other);
}

/* Side B listens on every address. Returns the id at this end. */
static struct rdma_cm_id *connect_to(const char *address)
{
	struct rdma_cm_id *id = am(B) ? listener_on(RDMA_PS_TCP, "0.0.0.0") : NULL;
	uint16_t port = id ? port_of(id) : 0;

	SHARE(B, port);
	id = id ? pick_up(id) : dial(address, port);
	AWAIT(id, ESTABLISHED);
	return id;
}

static void share_a_fabric(void)
{
	char fabric[PATH_MAX];

	snprintf(fabric, sizeof(fabric), "%s", MADE(getenv("SOFTVERBS_FABRIC")));
	SHARE(A, fabric);
	OK(setenv("SOFTVERBS_FABRIC", fabric, 1));
}

BARE_TEST(port_joins_containers_that_share_a_fabric)
{
	TWO_HOSTS(.unopened = true);
	share_a_fabric();
	connect_to("10.77.0.2");
	part();
}

BARE_TEST(port_without_roce_tells_a_container_what_to_do)
{
	struct rdma_cm_id *id;

	OK(unsetenv("SOFTVERBS_ROCE"));
	TWO_HOSTS(.unopened = true);
	share_a_fabric();
	if (am(A)) {
		id = new_id(RDMA_PS_TCP);
		OK(rdma_resolve_addr(id, NULL, ip("10.77.0.2", 7000), RESOLVE_MS));
		AWAIT(id, ADDR_ERROR);
		SAID("give both ends --roce");
	}
	part();
}

BARE_TEST(devices_have_their_own_gids_mtu_and_state)
{
	struct ibv_context *second;

	become_a_host();
	add_interface("one", "10.1.0.1", 1500);
	add_interface("two", "10.2.0.1", 9000);
	OK(setenv("SOFTVERBS_DEVICE_PER_INTERFACE", "1", 1));
	open_side();
	second = open_device(1, 2);
	expect_gids(here.ctx, "10.1.0.1");
	expect_gids(second, "10.2.0.1");
	EQ(here.port.active_mtu, IBV_MTU_1024);
	EQ(port_of_context(second).active_mtu, IBV_MTU_4096);
	OK(access("/sys/class/infiniband/softverbs1/device/net/two", F_OK));
	shell("ip link set one down");
	await_event(here.ctx, IBV_EVENT_PORT_ERR);
	EQ(port_of_context(second).state, IBV_PORT_ACTIVE);
	CHECK(!readable_within(second->async_fd, 0));
	/* Loopback goes to a device that is up. */
	CHECK(link_up().client->verbs->device == second->device);
}

BARE_TEST(devices_are_too_few_for_nine_interfaces)
{
	become_a_host();
	shell("for i in 1 2 3 4 5 6 7 8 9; do ip link add name n$i type veth && ip address add 10.$i.0.1/24 dev n$i; "
	      "done");
	OK(setenv("SOFTVERBS_DEVICE_PER_INTERFACE", "1", 1));
	REFUSED(ibv_get_device_list(NULL), EINVAL);
	SAID("choose some with --roce=IFACE,IFACE");
	OK(setenv("SOFTVERBS_ROCE", "n9,n2", 1));
	here.port.link_layer = IBV_LINK_LAYER_ETHERNET;
	expect_gids(open_device(0, 2), "10.9.0.1");
}

static void add_second_link(const char *network, int first_host)
{
	if (am(A))
		shell("ip link add name second type veth peer name second netns %d", other_host);
	meet();
	shell("ip link set second addrgenmode none && ip address add %s.%d/24 dev second && ip link set second up",
	      network, first_host + am(B));
	await_link("second");
	OK(setenv("SOFTVERBS_DEVICE_PER_INTERFACE", "1", 1));
}

BARE_TEST(devices_are_picked_by_route)
{
	TWO_HOSTS(.unopened = true);
	add_second_link("10.78.0", 1);
	CHECK(!strcmp(connect_to("10.78.0.2")->verbs->device->name, "softverbs1"));
	CHECK(!strcmp(connect_to("10.77.0.2")->verbs->device->name, "softverbs0"));
	part();
}

/* Both links are in one subnet, so the routes prefer the first, which here passes nothing. */
BARE_TEST(devices_send_by_their_own_interfaces)
{
	struct conn conn;

	TWO_HOSTS(.unopened = true);
	add_second_link("10.77.0", 11);
	shell("tc qdisc add dev wire root tbf rate 8bit burst 10 limit 1 && "
	      "for i in all second; do echo 0 >/proc/sys/net/ipv4/conf/$i/rp_filter; done");
	meet();
	open_both(1);
	conn = CONNECT(.tuning = &usual);
	conn_prove(&conn);
	part();
}

BARE_TEST(devices_take_nothing_that_is_for_another_one)
{
	struct conn conn;

	TWO_HOSTS(.unopened = true);
	add_second_link("10.78.0", 1);
	open_both(0);
	there.gid.raw[13] = am(A) ? 78 : 77;
	conn = CONNECT(.type = IBV_QPT_UD);
	if (am(B))
		conn_recv(&conn, 1, rx_slot(0));
	if (on(A)) {
		shell("ip route add 10.78.0.2/32 via 10.77.0.2");
		EQ(conn_run(&conn, request(IBV_WR_SEND, 0), tx_span(8)), IBV_WC_SUCCESS);
	}
	if (on(B)) {
		EVENTUALLY(counter("wire_rx_packets"));
		QUIET(here.cq);
	}
	part();
}
