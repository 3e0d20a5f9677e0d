/* AF_IB addresses, and the calls that only newer headers declare. */
#include "cm/ids.h"

#include <arpa/inet.h>
#include <dlfcn.h>
#include <infiniband/ib.h>
#include <netdb.h>

#define NEWER(name) ((int (*)())MADE(dlvsym(RTLD_DEFAULT, #name, "RDMACM_1.4")))

enum {
	ADDRINFO_RESOLVED = 16,
	ADDRINFO_ERROR,
	USER
};

static struct sockaddr *ib(const union ibv_gid *gid, enum rdma_port_space space, uint16_t port)
{
	static struct sockaddr_ib address;

	address = (struct sockaddr_ib){ .sib_family = AF_IB,
					.sib_pkey = 0xffff,
					.sib_sid = htobe64((uint64_t)space << 16 | port),
					.sib_sid_mask = htobe64(port ? UINT64_MAX : RDMA_IB_IP_PS_MASK) };
	if (gid)
		memcpy(&address.sib_addr, gid, sizeof(*gid));
	return (struct sockaddr *)&address;
}

static struct rdma_cm_id *routed_by_gid(enum rdma_port_space space, const union ibv_gid *gid, uint16_t port)
{
	struct rdma_cm_id *id = new_id(space);

	OK(rdma_resolve_addr(id, NULL, ib(gid, space, port), RESOLVE_MS));
	AWAIT(id, ADDR_RESOLVED);
	OK(rdma_resolve_route(id, RESOLVE_MS));
	AWAIT(id, ROUTE_RESOLVED);
	give_qp(id);
	return id;
}

/* The private data begins as an IP header would, and fills the room that such a header would take. */
PROCESS_PAIR_TEST(af_ib_ids_connect_by_gid_with_all_the_private_data)
{
	uint8_t data[92] = { 0, 0x40, [91] = 7 };
	struct rdma_cm_id *id = new_id(RDMA_PS_IB);
	uint16_t port;

	OK(rdma_bind_addr(id, ib(&here.gid, RDMA_PS_IB, 0)));
	OK(rdma_listen(id, 1));
	CHECK(id->verbs && (port = port_of(id)));
	SHARE(B, port);
	if (am(A)) {
		id = routed_by_gid(RDMA_PS_IB, &there.gid, port);
		EQ(be16toh(rdma_get_dst_port(id)), port);
		OK(rdma_connect(id,
				&(struct rdma_conn_param){ .private_data = data, .private_data_len = sizeof(data) }));
	} else {
		struct happening request = AWAIT(id, CONNECT_REQUEST);
		const struct sockaddr_ib *peer = (struct sockaddr_ib *)rdma_get_peer_addr(id = request.id);

		EQ(request.conn.private_data_len, sizeof(data));
		CHECK(!memcmp(request.data, data, sizeof(data)));
		CHECK(peer->sib_family == AF_IB && !memcmp(&peer->sib_addr, &there.gid, sizeof(there.gid)));
		EQ(port_of(id), port);
		give_qp(id);
		OK(rdma_accept(id, NULL));
	}
	AWAIT(id, ESTABLISHED);
	meet();
}

BARE_TEST(af_ib_shares_the_ports_but_not_the_listeners_of_ip)
{
	struct rdma_cm_id *by_ip = listener_on(RDMA_PS_TCP, "::"), *by_gid = new_id(RDMA_PS_TCP), *client, *server;

	FAILS(rdma_bind_addr(by_gid, ib(NULL, RDMA_PS_TCP, port_of(by_ip))), EADDRNOTAVAIL);
	FAILS(rdma_bind_addr(by_gid, ib(NULL, RDMA_PS_UDP, 0)), EPROTONOSUPPORT);
	FAILS(rdma_bind_addr(by_gid, ib(&(union ibv_gid){ .raw = { 0xfe, 0x80, [15] = 9 } }, RDMA_PS_TCP, 0)),
	      EADDRNOTAVAIL);
	OK(rdma_bind_addr(by_gid, ib(NULL, RDMA_PS_TCP, 0)));
	OK(rdma_listen(by_gid, 1));
	client = routed_by_gid(RDMA_PS_TCP, NULL, port_of(by_ip));
	OK(rdma_connect(client, NULL));
	EQ(AWAIT(client, REJECTED).status, REJECTED_NO_LISTENER);
	client = routed_by_gid(RDMA_PS_TCP, NULL, port_of(by_gid));
	OK(rdma_connect(client, NULL));
	server = pick_up(by_gid);
	AWAIT(client, ESTABLISHED);
	AWAIT(server, ESTABLISHED);
	prove(client, server);
}

BARE_TEST(getaddrinfo_reads_a_gid_for_af_ib)
{
	struct rdma_addrinfo *info,
		hints = { .ai_flags = RAI_FAMILY | RAI_NUMERICHOST, .ai_family = AF_IB, .ai_port_space = RDMA_PS_IB };
	union ibv_gid gid;

	OK(rdma_getaddrinfo("fe80::2:3", "7471", &hints, &info));
	EQ(inet_pton(AF_INET6, "fe80::2:3", &gid), 1);
	EQ(info->ai_family, AF_IB);
	EQ(info->ai_dst_len, sizeof(struct sockaddr_ib));
	CHECK(!memcmp(info->ai_dst_addr, ib(&gid, RDMA_PS_IB, 7471), info->ai_dst_len));
	rdma_freeaddrinfo(info);
}

BARE_TEST(resolve_addrinfo_reports_by_an_event_and_keeps_one_result)
{
	struct rdma_addrinfo *info, numeric = { .ai_flags = RAI_NUMERICHOST };
	struct rdma_cm_id *id = new_id(RDMA_PS_TCP);

	FAILS(NEWER(rdma_query_addrinfo)(id, &info), ENOENT);
	OK(NEWER(rdma_resolve_addrinfo)(id, "no address", "80", &numeric));
	EQ(await_at(AT, id->channel, (enum rdma_cm_event_type)ADDRINFO_ERROR).status, EAI_NONAME);
	OK(NEWER(rdma_resolve_addrinfo)(id, LOOPBACK, "80", &numeric));
	FAILS(NEWER(rdma_resolve_addrinfo)(id, LOOPBACK, "81", &numeric), EBUSY);
	await_at(AT, id->channel, (enum rdma_cm_event_type)ADDRINFO_RESOLVED);
	OK(NEWER(rdma_query_addrinfo)(id, &info));
	CHECK(!memcmp(info->ai_dst_addr, ip(LOOPBACK, 80), sizeof(struct sockaddr_in)));
	rdma_freeaddrinfo(info);
	OK(NEWER(rdma_resolve_addrinfo)(id, LOOPBACK, "81", &numeric));
	OK(rdma_destroy_id(id));
}

BARE_TEST(a_program_writes_an_event_of_its_own)
{
	struct rdma_cm_id *id = new_id(RDMA_PS_TCP);
	struct rdma_cm_event *event;
	uint64_t argument;

	FAILS(NEWER(rdma_write_cm_event)(id, RDMA_CM_EVENT_ESTABLISHED, 0, UINT64_C(0)), EINVAL);
	OK(NEWER(rdma_write_cm_event)(id, USER, 5, UINT64_MAX - 1));
	OK(rdma_get_cm_event(id->channel, &event));
	memcpy(&argument, &event->param, sizeof(argument));
	CHECK(event->id == id && event->status == 5 && argument == UINT64_MAX - 1);
	CHECK(!strcmp(rdma_event_str(event->event), "RDMA_CM_EVENT_USER"));
}
