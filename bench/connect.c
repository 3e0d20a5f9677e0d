/* Connections made and ended per second, one at a time, between two processes on 127.0.0.1.
 *
 *   connect rdma COUNT     resolve, create a QP, connect, accept, disconnect, destroy
 *   connect tcp COUNT      socket, connect, accept, close
 *
 * In both, the server ends each connection as soon as it has it, and the client waits for that. */
#include "harness.h"

#include <rdma/rdma_cma.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#define RESOLVE_MS 2000

static void tcp_server(const struct bench_pair *pair, unsigned count)
{
	struct sockaddr_in address, unused;
	int listener = bench_loopback_socket(SOCK_STREAM, &address);

	CHECK(!listen(listener, 16));
	bench_exchange(pair, &address, &unused, sizeof(address));
	while (count--)
		CHECK(!close(accept(listener, NULL, NULL)));
}

static void tcp_connect_once(struct sockaddr_in *server)
{
	int fd = socket(AF_INET, SOCK_STREAM, 0);
	char byte;

	CHECK(fd >= 0 && !connect(fd, (struct sockaddr *)server, sizeof(*server)));
	CHECK(read(fd, &byte, 1) == 0 && !close(fd));
}

/* One of each for the process, as applications have. */
static struct rdma_event_channel *channel;
static struct ibv_cq *cq;

static struct rdma_cm_id *create_id(void)
{
	struct rdma_cm_id *id;

	if (!channel)
		channel = rdma_create_event_channel();
	CHECK(channel && !rdma_create_id(channel, &id, NULL, RDMA_PS_TCP));
	return id;
}

static struct rdma_cm_id *bind_id(void)
{
	struct sockaddr_in address = { .sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK) };
	struct rdma_cm_id *id = create_id();

	CHECK(!rdma_bind_addr(id, (struct sockaddr *)&address));
	cq = ibv_create_cq(id->verbs, 16, NULL, NULL, 0);
	CHECK(cq);
	return id;
}

static void create_qp(struct rdma_cm_id *id)
{
	struct ibv_qp_init_attr attr = {
		.send_cq = cq,
		.recv_cq = cq,
		.cap = { .max_send_wr = 8, .max_recv_wr = 8, .max_send_sge = 1, .max_recv_sge = 1 },
		.qp_type = IBV_QPT_RC,
	};

	CHECK(!rdma_create_qp(id, NULL, &attr));
}

static void destroy(struct rdma_cm_id *id)
{
	rdma_destroy_qp(id);
	CHECK(!rdma_destroy_id(id));
}

static enum rdma_cm_event_type next_event(struct rdma_cm_id **id)
{
	struct rdma_cm_event *event;

	CHECK(!rdma_get_cm_event(channel, &event));

	enum rdma_cm_event_type type = event->event;

	*id = event->id;
	CHECK(!rdma_ack_cm_event(event));
	return type;
}

static void rdma_server(const struct bench_pair *pair, unsigned count)
{
	struct rdma_cm_id *listener = bind_id(), *id;
	struct rdma_conn_param parameters = { 0 };
	struct sockaddr_in unused;

	CHECK(!rdma_listen(listener, 16));
	bench_exchange(pair, rdma_get_local_addr(listener), &unused, sizeof(unused));
	while (count) {
		enum rdma_cm_event_type type = next_event(&id);

		if (type == RDMA_CM_EVENT_CONNECT_REQUEST) {
			create_qp(id);
			CHECK(!rdma_accept(id, &parameters));
		} else if (type == RDMA_CM_EVENT_ESTABLISHED) {
			CHECK(!rdma_disconnect(id));
		} else {
			CHECK(type == RDMA_CM_EVENT_DISCONNECTED);
			destroy(id);
			count--;
		}
	}
}

static void rdma_connect_once(struct sockaddr_in *server)
{
	struct rdma_conn_param parameters = { .retry_count = 7 };
	struct rdma_cm_id *id = create_id();

	CHECK(!rdma_resolve_addr(id, NULL, (struct sockaddr *)server, RESOLVE_MS));
	CHECK(next_event(&id) == RDMA_CM_EVENT_ADDR_RESOLVED);
	CHECK(!rdma_resolve_route(id, RESOLVE_MS) && next_event(&id) == RDMA_CM_EVENT_ROUTE_RESOLVED);
	create_qp(id);
	CHECK(!rdma_connect(id, &parameters) && next_event(&id) == RDMA_CM_EVENT_ESTABLISHED);
	CHECK(next_event(&id) == RDMA_CM_EVENT_DISCONNECTED && !rdma_disconnect(id));
	destroy(id);
}

int main(int argc, char **argv)
{
	if (argc != 3 || (strcmp(argv[1], "rdma") != 0 && strcmp(argv[1], "tcp") != 0)) {
		fputs("usage: connect rdma|tcp COUNT\n", stderr);
		return 2;
	}

	int rdma = !strcmp(argv[1], "rdma");
	unsigned count = bench_number(argv[2]);
	struct bench_pair pair = bench_fork();

	if (!pair.child) {
		(rdma ? rdma_server : tcp_server)(&pair, count);
	} else {
		struct sockaddr_in server = { 0 };

		/* An id that stays keeps the device, and so the CQ, open. */
		if (rdma)
			bind_id();
		bench_exchange(&pair, &server, &server, sizeof(server));

		uint64_t start = bench_now_ns();

		for (unsigned i = 0; i < count; i++)
			(rdma ? rdma_connect_once : tcp_connect_once)(&server);
		bench_report("rate", count * 1e9 / (double)(bench_now_ns() - start), "/s");
	}
	bench_join(&pair);
	return 0;
}
