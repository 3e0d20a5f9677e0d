#include "cm/ids.h"

#include <netdb.h>

struct happening await_at(struct place at, struct rdma_event_channel *channel, enum rdma_cm_event_type type)
{
	struct rdma_cm_event *event;

	if (!readable_within(channel->fd, WAIT_MS))
		fail_at(at, "%s did not come", rdma_event_str(type));
	ok_at(at, "rdma_get_cm_event", rdma_get_cm_event(channel, &event));
	if (event->event != type)
		fail_at(at, "got %s with status %d, not %s", rdma_event_str(event->event), event->status,
			rdma_event_str(type));

	struct happening copy = {
		event->id, event->listen_id, event->status, event->param.conn, event->param.ud, { 0 }
	};

	if (copy.conn.private_data_len)
		memcpy(copy.data, copy.conn.private_data, copy.conn.private_data_len);
	ok_at(at, "rdma_ack_cm_event", rdma_ack_cm_event(event));
	return copy;
}

struct sockaddr *ip(const char *text, uint16_t port)
{
	static _Thread_local struct sockaddr_in6 addresses[4];
	static _Thread_local unsigned next;
	struct sockaddr_in6 *address = &addresses[next++ % COUNT(addresses)];
	struct addrinfo *found;

	OK(getaddrinfo(text, NULL, &(struct addrinfo){ .ai_flags = AI_NUMERICHOST }, &found));
	memcpy(address, found->ai_addr, found->ai_addrlen);
	freeaddrinfo(found);
	address->sin6_port = htons(port);
	return (struct sockaddr *)address;
}

uint16_t port_of(struct rdma_cm_id *id)
{
	return ntohs(rdma_get_src_port(id));
}

struct rdma_cm_id *new_id(enum rdma_port_space space)
{
	struct rdma_cm_id *id;

	OK(rdma_create_id(MADE(rdma_create_event_channel()), &id, NULL, space));
	return id;
}

struct rdma_cm_id *bound_id(enum rdma_port_space space, const char *address, uint16_t port)
{
	struct rdma_cm_id *id = new_id(space);

	OK(rdma_bind_addr(id, ip(address, port)));
	return id;
}

struct rdma_cm_id *listener_on(enum rdma_port_space space, const char *address)
{
	struct rdma_cm_id *id = bound_id(space, address, 0);

	OK(rdma_listen(id, 0));
	return id;
}

void route(struct rdma_cm_id *id, const char *address, uint16_t port)
{
	OK(rdma_resolve_addr(id, NULL, ip(address, port), RESOLVE_MS));
	EQ(AWAIT(id, ADDR_RESOLVED).status, 0);
	OK(rdma_resolve_route(id, RESOLVE_MS));
	EQ(AWAIT(id, ROUTE_RESOLVED).status, 0);
}

struct rdma_cm_id *routed_id(enum rdma_port_space space, const char *address, uint16_t port)
{
	struct rdma_cm_id *id = new_id(space);

	route(id, address, port);
	return id;
}

void give_qp(struct rdma_cm_id *id)
{
	struct ibv_qp_init_attr attr = { .cap = { 4, 4, 1, 1, 0 }, .qp_type = id->qp_type, .sq_sig_all = 1 };

	OK(rdma_create_qp(id, NULL, &attr));
}

struct rdma_cm_id *dial(const char *address, uint16_t port)
{
	struct rdma_cm_id *id = routed_id(RDMA_PS_TCP, address, port);

	give_qp(id);
	OK(rdma_connect(id, NULL));
	return id;
}

struct rdma_cm_id *pick_up(struct rdma_cm_id *listener)
{
	struct rdma_cm_id *id = AWAIT(listener, CONNECT_REQUEST).id;

	give_qp(id);
	OK(rdma_accept(id, NULL));
	return id;
}

struct link link_up(void)
{
	struct link link = { .listener = listener_on(RDMA_PS_TCP, LOOPBACK) };

	link.client = dial(LOOPBACK, port_of(link.listener));
	link.server = pick_up(link.listener);
	AWAIT(link.client, ESTABLISHED);
	AWAIT(link.server, ESTABLISHED);
	return link;
}

void prove(struct rdma_cm_id *from, struct rdma_cm_id *to)
{
	char sent[] = "hello", received[sizeof(sent)] = "";
	struct ibv_mr *source = MADE(rdma_reg_msgs(from, sent, sizeof(sent)));
	struct ibv_mr *sink = MADE(rdma_reg_msgs(to, received, sizeof(received)));

	OK(rdma_post_recv(to, NULL, received, sizeof(received), sink));
	OK(rdma_post_send(from, NULL, sent, sizeof(sent), source, 0));
	DONE(to->recv_cq, 0);
	DONE(from->send_cq, 0);
	CHECK(!strcmp(received, sent));
	OK(rdma_dereg_mr(source));
	OK(rdma_dereg_mr(sink));
}

void drop(struct rdma_cm_id *id)
{
	if (id->qp)
		rdma_destroy_qp(id);
	OK(rdma_destroy_id(id));
}
