/* hello [TEXT]: sends the text to a child process, over a connection that librdmacm makes on 127.0.0.1. */
#include <arpa/inet.h>
#include <rdma/rdma_verbs.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

static char message[256];

static void require(int holds, const char *step)
{
	if (holds)
		return;
	perror(step);
	exit(1);
}

static struct rdma_cm_id *make_endpoint(struct rdma_addrinfo *address)
{
	struct ibv_qp_init_attr attr = { .cap = { 1, 1, 1, 1, 0 }, .qp_type = IBV_QPT_RC, .sq_sig_all = 1 };
	struct rdma_cm_id *id;

	address->ai_family = AF_INET;
	address->ai_qp_type = IBV_QPT_RC;
	address->ai_port_space = RDMA_PS_TCP;
	require(rdma_create_ep(&id, address, NULL, &attr) == 0, "rdma_create_ep");
	return id;
}

static void receive(struct sockaddr_in *any_port, int pipe_to_sender)
{
	struct rdma_cm_id *id,
		*listener = make_endpoint(&(struct rdma_addrinfo){ .ai_flags = RAI_PASSIVE,
								   .ai_src_addr = (struct sockaddr *)any_port,
								   .ai_src_len = sizeof(*any_port) });
	in_port_t port = rdma_get_src_port(listener);
	struct ibv_wc wc;

	require(rdma_listen(listener, 1) == 0 && write(pipe_to_sender, &port, sizeof(port)) > 0, "rdma_listen");
	require(rdma_get_request(listener, &id) == 0, "rdma_get_request");
	struct ibv_mr *mr = rdma_reg_msgs(id, message, sizeof(message));

	require(mr && rdma_post_recv(id, NULL, message, sizeof(message), mr) == 0, "rdma_post_recv");
	require(rdma_accept(id, NULL) == 0, "rdma_accept");
	require(rdma_get_recv_comp(id, &wc) == 1 && wc.status == IBV_WC_SUCCESS, "receiving");
	printf("received on %s: %s\n", ibv_get_device_name(id->verbs->device), message);
}

static void transmit(struct sockaddr_in *receiver)
{
	struct rdma_cm_id *id = make_endpoint(
		&(struct rdma_addrinfo){ .ai_dst_addr = (struct sockaddr *)receiver, .ai_dst_len = sizeof(*receiver) });
	struct ibv_mr *mr = rdma_reg_msgs(id, message, sizeof(message));
	struct ibv_wc wc;

	require(mr && rdma_connect(id, NULL) == 0, "rdma_connect");
	require(rdma_post_send(id, NULL, message, strlen(message) + 1, mr, 0) == 0, "rdma_post_send");
	require(rdma_get_send_comp(id, &wc) == 1 && wc.status == IBV_WC_SUCCESS, "sending");
}

int main(int argc, char **argv)
{
	struct sockaddr_in address = { .sin_family = AF_INET, .sin_addr = { htonl(INADDR_LOOPBACK) } };
	int ends[2], status;

	require(socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0, "socketpair");
	pid_t child = fork();

	require(child >= 0, "fork");
	close(ends[child != 0]);
	if (child == 0) {
		receive(&address, ends[1]);
		/* Stay until the sender has its acknowledgement. */
		return read(ends[1], &status, 1) != 0;
	}
	require(read(ends[0], &address.sin_port, sizeof(address.sin_port)) > 0, "waiting for the receiver");
	snprintf(message, sizeof(message), "%s", argc > 1 ? argv[1] : "hello");
	transmit(&address);
	close(ends[0]);
	return waitpid(child, &status, 0) != child || status != 0;
}
