/* What is said about rdma_cm's error events, hangs and injected failures. */
#include "said.h"

#include <arpa/inet.h>
#include <pthread.h>
#include <rdma/rdma_cma.h>

static struct rdma_cm_id *new_id(void)
{
	struct rdma_cm_id *id;

	OK(rdma_create_id(MADE(rdma_create_event_channel()), &id, NULL, RDMA_PS_TCP));
	return id;
}

static struct rdma_cm_event *fetch(struct rdma_cm_id *id, enum rdma_cm_event_type type)
{
	struct rdma_cm_event *event;

	OK(rdma_get_cm_event(id->channel, &event));
	EQ(event->event, type);
	return event;
}

static struct sockaddr_in ipv4(const char *address, uint16_t port)
{
	return (struct sockaddr_in){ AF_INET, htons(port), { inet_addr(address) }, { 0 } };
}

static struct rdma_cm_id *connecting_to(uint16_t port)
{
	struct ibv_qp_init_attr attr = { .qp_type = IBV_QPT_RC, .cap = { 1, 1, 1, 1, 0 } };
	struct sockaddr_in address = ipv4("127.0.0.1", port);
	struct rdma_cm_id *id = new_id();

	OK(rdma_resolve_addr(id, NULL, (struct sockaddr *)&address, 2000));
	OK(rdma_ack_cm_event(fetch(id, RDMA_CM_EVENT_ADDR_RESOLVED)));
	OK(rdma_resolve_route(id, 2000));
	OK(rdma_ack_cm_event(fetch(id, RDMA_CM_EVENT_ROUTE_RESOLVED)));
	OK(rdma_create_qp(id, NULL, &attr));
	OK(rdma_connect(id, &(struct rdma_conn_param){ .retry_count = 7 }));
	return id;
}

BARE_TEST(cm_names_a_missing_listener)
{
	EQ(fetch(connecting_to(7001), RDMA_CM_EVENT_REJECTED)->status, 8);
	SAID("RDMA_CM_EVENT_REJECTED with status 8");
	SAID("no listener on 127.0.0.1:7001");
}

BARE_TEST(cm_names_a_refusal_and_traces_its_transitions)
{
	struct sockaddr_in address = ipv4("127.0.0.1", 7002);

	OK(setenv("SOFTVERBS_TRACE", "1", 1));
	struct rdma_cm_id *listener = new_id();

	OK(rdma_bind_addr(listener, (struct sockaddr *)&address));
	OK(rdma_listen(listener, 1));
	struct rdma_cm_id *id = connecting_to(7002);

	OK(rdma_reject(fetch(listener, RDMA_CM_EVENT_CONNECT_REQUEST)->id, NULL, 0));
	EQ(fetch(id, RDMA_CM_EVENT_REJECTED)->status, 28);
	SAID("the peer refused: it called rdma_reject");
	SAID("rdma_listen: ok");
	SAID("-> REQ_SENT");
}

BARE_TEST(cm_names_a_missing_route)
{
	/* Without --roce nothing is sent to this address, which is reserved for examples. */
	struct sockaddr_in address = ipv4("198.51.100.1", 7003);
	struct rdma_cm_id *id = new_id();

	OK(rdma_resolve_addr(id, NULL, (struct sockaddr *)&address, 2000));
	fetch(id, RDMA_CM_EVENT_ADDR_ERROR);
	SAID("RDMA_CM_EVENT_ADDR_ERROR");
	SAID("198.51.100.1");
	SAID("no route");
}

BARE_TEST(cm_names_a_missing_scope)
{
	struct sockaddr_in6 address = { AF_INET6, htons(7004), .sin6_addr.s6_addr = { 0xfe, 0x80, [15] = 9 } };
	struct rdma_cm_id *id = new_id();

	if (rdma_resolve_addr(id, NULL, (struct sockaddr *)&address, 2000) == 0)
		fetch(id, RDMA_CM_EVENT_ADDR_ERROR);
	SAID("fe80::9 is link-local and has no scope");
}

static void *destroy_id(void *id)
{
	OK(rdma_destroy_id(id));
	return NULL;
}

BARE_TEST(hang_names_cm_events_that_were_not_acknowledged)
{
	struct sockaddr_in address = ipv4("127.0.0.1", 7005);
	struct rdma_cm_id *id = new_id();
	pthread_t thread;

	OK(rdma_resolve_addr(id, NULL, (struct sockaddr *)&address, 2000));
	struct rdma_cm_event *event = fetch(id, RDMA_CM_EVENT_ADDR_RESOLVED);

	OK(pthread_create(&thread, NULL, destroy_id, id));
	SAID("rdma_destroy_id");
	SAID("rdma_ack_cm_event");
	OK(rdma_ack_cm_event(event));
	OK(pthread_join(thread, NULL));
}

BARE_TEST(fault_fails_a_cm_call_in_its_own_style)
{
	struct sockaddr_in address = ipv4("127.0.0.1", 0);

	OK(setenv("SOFTVERBS_FAULT", "rdma_bind_addr=EADDRINUSE@2", 1));
	OK(rdma_bind_addr(new_id(), (struct sockaddr *)&address));
	struct rdma_cm_id *id = new_id();

	EQ(rdma_bind_addr(id, (struct sockaddr *)&address), -1);
	EQ(errno, EADDRINUSE);
	OK(rdma_bind_addr(id, (struct sockaddr *)&address));
	EQ(times_said("rdma_bind_addr failed with EADDRINUSE"), 1);
}

BARE_TEST(strict_finds_an_id_used_after_it_was_destroyed)
{
	OK(setenv("SOFTVERBS_STRICT", "1", 1));
	struct rdma_cm_id *id = new_id();

	OK(rdma_destroy_id(id));
	EQ(rdma_disconnect(id), -1);
	EQ(errno, EINVAL);
	SAID("strict: rdma_disconnect uses id %p after it was destroyed", (void *)id);
	EQ(rdma_destroy_id(id), -1);
}

BARE_TEST(nothing_succeeds_after_a_disconnect_and_nothing_is_said)
{
	struct ibv_qp_init_attr attr = { .qp_type = IBV_QPT_RC, .cap = { 1, 1, 1, 1, 0 } };
	struct sockaddr_in address = ipv4("127.0.0.1", 7006);
	struct rdma_cm_id *listener = new_id();

	OK(rdma_bind_addr(listener, (struct sockaddr *)&address));
	OK(rdma_listen(listener, 1));
	struct rdma_cm_id *client = connecting_to(7006), *server = fetch(listener, RDMA_CM_EVENT_CONNECT_REQUEST)->id;

	OK(rdma_create_qp(server, NULL, &attr));
	post_recv(server->qp, 1, (struct ibv_sge){ 0 });
	OK(rdma_accept(server, &(struct rdma_conn_param){ 0 }));
	fetch(client, RDMA_CM_EVENT_ESTABLISHED);
	fetch(server, RDMA_CM_EVENT_ESTABLISHED);
	OK(rdma_disconnect(client));
	fetch(server, RDMA_CM_EVENT_DISCONNECTED);
	OK(post(client->qp, request(IBV_WR_SEND, 2), (struct ibv_sge){ 0 }));
	FLUSHED(client->send_cq, 2);
	OK(rdma_disconnect(server));
	FLUSHED(server->recv_cq, 1);
	SILENT();
}
