/*
 * Traffic that moves to a second NIC when the first one's link goes down, and back when it returns.
 *
 *     server$ softverbs run --roce --device-per-interface -- ./failover
 *     client$ softverbs run --roce --device-per-interface -- ./failover FIRST-ADDRESS SECOND-ADDRESS
 *
 * The addresses are the server's, on two networks. Take the client's first interface down with `ip link set`, and up
 * again. The client sends numbered messages until it is interrupted.
 *
 *     cc failover.c -lrdmacm -libverbs -pthread
 */
#include <poll.h>
#include <pthread.h>
#include <rdma/rdma_verbs.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define PORT "7473"
#define LAST UINT32_MAX

static volatile sig_atomic_t interrupted;
static _Atomic uint32_t arrived;

static void require(bool holds, const char *doing)
{
	if (holds)
		return;
	perror(doing);
	exit(1);
}

/* rdma_cm picks the device whose interface leads to the address. NULL is for listening. */
static struct rdma_cm_id *make_endpoint(const char *address)
{
	struct rdma_addrinfo hints = { .ai_flags = address ? 0 : RAI_PASSIVE, .ai_port_space = RDMA_PS_TCP }, *found;
	struct ibv_qp_init_attr attr = { .cap = { 1, 1, 1, 1, sizeof(uint32_t) },
					 .qp_type = IBV_QPT_RC,
					 .sq_sig_all = 1 };
	struct rdma_cm_id *id;

	if (rdma_getaddrinfo(address, PORT, &hints, &found))
		return NULL;
	if (rdma_create_ep(&id, found, NULL, &attr))
		id = NULL;
	rdma_freeaddrinfo(found);
	return id;
}

/* A message whose ACK was lost with the link comes again by the other one, so repeats are passed over. */
static void *receive_messages(void *argument)
{
	struct rdma_cm_id *id = argument;
	uint32_t number;
	struct ibv_mr *mr = rdma_reg_msgs(id, &number, sizeof(number));
	struct ibv_wc wc;

	require(mr && !rdma_post_recv(id, NULL, &number, sizeof(number), mr), "posting a receive");
	for (bool connected = !rdma_accept(id, NULL); connected && rdma_get_recv_comp(id, &wc) > 0 && !wc.status;) {
		if (number == LAST) {
			printf("all %u messages arrived in order\n", arrived);
			exit(0);
		}
		require(number <= arrived, "a message is missing");
		atomic_compare_exchange_strong(&arrived, &(uint32_t){ number }, number + 1);
		require(!rdma_post_recv(id, NULL, &number, sizeof(number), mr), "posting a receive");
	}
	rdma_dereg_mr(mr);
	rdma_destroy_ep(id);
	return NULL;
}

static void serve(void)
{
	struct rdma_cm_id *listener = make_endpoint(NULL), *id;
	pthread_t thread;

	require(listener && !rdma_listen(listener, 0), "listening");
	puts("listening");
	for (;;) {
		require(!rdma_get_request(listener, &id), "rdma_get_request");
		require(!pthread_create(&thread, NULL, receive_messages, id) && !pthread_detach(thread), "a thread");
	}
}

static struct rdma_cm_id *connect_to(const char *address)
{
	struct rdma_cm_id *id = make_endpoint(address);

	if (id && !rdma_connect(id, NULL))
		return id;
	if (id)
		rdma_destroy_ep(id);
	return NULL;
}

/* Reads the device's events without waiting, and returns whether its port is up after them. */
static bool follow_port(struct ibv_context *device, bool up)
{
	struct ibv_async_event event;

	while (poll(&(struct pollfd){ device->async_fd, POLLIN, 0 }, 1, 0) > 0 &&
	       !ibv_get_async_event(device, &event)) {
		if (event.event_type == IBV_EVENT_PORT_ERR || event.event_type == IBV_EVENT_PORT_ACTIVE) {
			printf("%s: %s\n", ibv_get_device_name(device->device), ibv_event_type_str(event.event_type));
			up = event.event_type == IBV_EVENT_PORT_ACTIVE;
		}
		ibv_ack_async_event(&event);
	}
	return up;
}

static bool send_number(struct rdma_cm_id *id, uint32_t number)
{
	static const struct ibv_context *last_used;
	struct ibv_wc wc;

	if (rdma_post_send(id, NULL, &number, sizeof(number), NULL, IBV_SEND_INLINE) ||
	    rdma_get_send_comp(id, &wc) <= 0 || wc.status)
		return false;
	if (id->verbs != last_used)
		printf("sending by %s from message %u on\n", ibv_get_device_name(id->verbs->device), number);
	last_used = id->verbs;
	return true;
}

static void interrupt(int signal)
{
	interrupted = signal;
}

static void send_messages(const char *first_address, const char *second_address)
{
	struct rdma_cm_id *first = connect_to(first_address), *second = connect_to(second_address);
	struct ibv_context *device;
	uint32_t number = 0;
	bool up = true;

	require(first && second, "connecting");
	device = first->verbs;
	for (; !interrupted; number++, usleep(1000)) {
		up = follow_port(device, up);
		if (up && !first)
			first = connect_to(first_address);
		/* A link can also fail with a message under way, or beyond the switch. The QP then runs out of retries.
		 */
		if (first && !(up && send_number(first, number))) {
			rdma_destroy_ep(first);
			first = NULL;
		}
		require(first || send_number(second, number), "both links failed");
	}
	rdma_post_send(first ? first : second, NULL, &(uint32_t){ LAST }, sizeof(uint32_t), NULL, IBV_SEND_INLINE);
	rdma_get_send_comp(first ? first : second, &(struct ibv_wc){ 0 });
	printf("sent %u messages\n", number);
}

int main(int argc, char **argv)
{
	setvbuf(stdout, NULL, _IOLBF, 0);
	if (argc == 1)
		serve();
	if (argc != 3) {
		fprintf(stderr, "usage: %s [FIRST-ADDRESS SECOND-ADDRESS]\n", argv[0]);
		return 2;
	}
	signal(SIGINT, interrupt);
	signal(SIGTERM, interrupt);
	send_messages(argv[1], argv[2]);
	return 0;
}
