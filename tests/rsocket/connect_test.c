/* Making and ending stream connections, and their options. */
#include "sockets.h"

#include <infiniband/sa.h>
#include <signal.h>
#include <sys/wait.h>

static void check_both_ends_agree(int family)
{
	int listener = listening_socket(family);
	int client = open_socket(family, SOCK_STREAM);
	struct address target = local_address(listener);
	struct address seen = { .length = sizeof(seen.v6) };

	assert_int_not_equal(target.v4.sin_port, 0);
	assert_fails(rgetpeername(client, &seen.any, &seen.length), ENOTCONN);
	assert_int_equal(rconnect(client, &target.any, target.length), 0);
	assert_fails(rconnect(client, &target.any, target.length), EISCONN);
	int server = raccept(listener, &seen.any, &seen.length);
	struct address source = local_address(client);

	assert_same_address(&seen, &source);
	assert_int_equal(rgetpeername(client, &seen.any, &seen.length), 0);
	assert_same_address(&seen, &target);
	close_pair((struct pair){ client, server });
	assert_int_equal(rclose(listener), 0);
}

static void both_ends_agree_on_ipv4_addresses(void **state)
{
	(void)state;
	check_both_ends_agree(AF_INET);
}

static void both_ends_agree_on_ipv6_addresses(void **state)
{
	(void)state;
	check_both_ends_agree(AF_INET6);
}

static void a_refused_socket_can_connect_again(void **state)
{
	int listener = listening_socket(AF_INET);
	struct address target = local_address(listener);
	int client = open_socket(AF_INET, SOCK_STREAM);

	(void)state;
	assert_int_equal(rclose(listener), 0);
	assert_fails(rconnect(client, &target.any, target.length), ECONNREFUSED);
	listener = open_socket(AF_INET, SOCK_STREAM);
	assert_int_equal(rbind(listener, &target.any, target.length), 0);
	assert_int_equal(rlisten(listener, 1), 0);
	assert_int_equal(rconnect(client, &target.any, target.length), 0);
	/* The connection was never accepted, and ends with its listener. */
	assert_int_equal(rclose(listener), 0);
	assert_true(receive_byte(client) <= 0);
	assert_int_equal(rclose(client), 0);
}

static int outcome_of_nonblocking_connect(const struct address *target)
{
	int client = open_socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK);

	assert_fails(rconnect(client, &target->any, target->length), EINPROGRESS);
	int events = await(client, POLLOUT);
	int error = get_option(client, SOL_SOCKET, SO_ERROR);

	assert_int_equal(events, error ? POLLOUT | POLLERR | POLLHUP : POLLOUT);
	assert_int_equal(get_option(client, SOL_SOCKET, SO_ERROR), 0);
	assert_int_equal(rclose(client), 0);
	return error;
}

static void a_nonblocking_connect_reports_through_so_error(void **state)
{
	int listener = listening_socket(AF_INET);
	struct address target = local_address(listener);

	(void)state;
	assert_int_equal(rfcntl(listener, F_SETFL, O_NONBLOCK), 0);
	assert_int_equal(rfcntl(listener, F_GETFL), O_NONBLOCK);
	assert_fails(raccept(listener, NULL, NULL), EAGAIN);
	assert_int_equal(outcome_of_nonblocking_connect(&target), 0);
	assert_int_equal(await(listener, POLLIN), POLLIN);
	assert_int_equal(rclose(listener), 0);
	assert_int_equal(outcome_of_nonblocking_connect(&target), ECONNREFUSED);
}

static void connections_are_accepted_in_order(void **state)
{
	enum {
		COUNT = 20
	};
	int listener = listening_socket(AF_INET);
	struct address target = local_address(listener);
	int clients[COUNT];

	(void)state;
	for (int i = 0; i < COUNT; i++) {
		clients[i] = open_socket(AF_INET, SOCK_STREAM);
		assert_int_equal(rconnect(clients[i], &target.any, target.length), 0);
		assert_int_equal(rsend(clients[i], &i, sizeof(i), 0), sizeof(i));
	}
	for (int i = 0; i < COUNT; i++) {
		int server = raccept(listener, NULL, NULL);
		int number = -1;

		assert_int_equal(rrecv(server, &number, sizeof(number), MSG_WAITALL), sizeof(number));
		assert_int_equal(number, i);
		close_pair((struct pair){ clients[i], server });
	}
	assert_int_equal(rclose(listener), 0);
}

static void a_client_that_is_no_rsocket_is_rejected(void **state)
{
	int listener = listening_socket(AF_INET);
	struct address target = local_address(listener);
	struct ibv_qp_init_attr attr = { .cap = { 1, 1, 1, 1, 0 }, .qp_type = IBV_QPT_RC };
	struct rdma_cm_id *id;

	(void)state;
	assert_int_equal(rdma_create_id(NULL, &id, NULL, RDMA_PS_TCP), 0);
	assert_int_equal(rdma_resolve_addr(id, NULL, &target.any, PATIENCE_MS), 0);
	assert_int_equal(rdma_resolve_route(id, PATIENCE_MS), 0);
	assert_int_equal(rdma_create_qp(id, NULL, &attr), 0);
	assert_fails(rdma_connect(id, &(struct rdma_conn_param){ .private_data = "hi", .private_data_len = 2 }),
		     ECONNREFUSED);
	rdma_destroy_ep(id);
	assert_int_equal(outcome_of_nonblocking_connect(&target), 0);
	assert_int_equal(rclose(listener), 0);
}

static void mistakes_get_the_errors_of_sockets(void **state)
{
	int listener = listening_socket(AF_INET);
	int idle = open_socket(AF_INET, SOCK_STREAM);
	struct address taken = local_address(listener);
	struct address other_family = host_address(AF_INET6);
	char byte = 0;

	(void)state;
	assert_fails(rsocket(AF_UNIX, SOCK_STREAM, 0), EOPNOTSUPP);
	assert_fails(rsocket(AF_INET, SOCK_STREAM, IPPROTO_UDP), EOPNOTSUPP);
	assert_fails(rbind(idle, &taken.any, taken.length), EADDRINUSE);
	assert_fails(rbind(idle, &taken.any, 3), EINVAL);
	assert_fails(rbind(idle, &other_family.any, other_family.length), EAFNOSUPPORT);
	assert_fails(rbind(listener, &taken.any, taken.length), EINVAL);
	assert_fails(raccept(idle, NULL, NULL), EINVAL);
	assert_fails(rsend(idle, &byte, 1, 0), ENOTCONN);
	assert_fails(rrecv(idle, &byte, 1, 0), ENOTCONN);
	assert_fails(rrecv(listener, &byte, 1, 0), ENOTCONN);
	assert_fails(rshutdown(idle, SHUT_RDWR), ENOTCONN);
	assert_fails(rsetsockopt(idle, SOL_SOCKET, SO_SNDBUF, &byte, 1), EINVAL);
	assert_fails(rsetsockopt(idle, SOL_SOCKET, SO_MARK, &idle, sizeof(idle)), EOPNOTSUPP);
	close_pair((struct pair){ idle, listener });
	assert_fails(rclose(idle), EBADF);
	assert_fails(rsend(STDIN_FILENO, &byte, 1, 0), EBADF);
	assert_fails(rrecv(-1, &byte, 1, 0), EBADF);
	assert_fails(rlisten(INT32_MAX, 1), EBADF);
}

static void set_many_options(int fd)
{
	set_option(fd, SOL_SOCKET, SO_RCVBUF, 10000);
	set_option(fd, SOL_RDMA, RDMA_SQSIZE, 100);
	set_option(fd, SOL_RDMA, RDMA_IOMAPSIZE, 600);
	set_option(fd, IPPROTO_TCP, TCP_NODELAY, 5);
	set_option(fd, IPPROTO_TCP, TCP_KEEPIDLE, 77);
	set_option(fd, SOL_SOCKET, SO_KEEPALIVE, 1);
}

static void options_pass_to_accepted_sockets_and_sizes_then_stay(void **state)
{
	struct pair pair = connect_pair(set_many_options);
	struct ibv_path_data route;
	socklen_t length = sizeof(route);

	(void)state;
	set_option(pair.server, SOL_SOCKET, SO_RCVBUF, 50000);
	assert_fails(rsetsockopt(pair.server, SOL_RDMA, RDMA_SQSIZE, &length, sizeof(length)), EINVAL);
	assert_int_equal(get_option(pair.server, SOL_SOCKET, SO_RCVBUF), 20000);
	assert_int_equal(get_option(pair.server, SOL_RDMA, RDMA_SQSIZE), 100);
	assert_int_equal(get_option(pair.server, SOL_RDMA, RDMA_IOMAPSIZE), 512);
	assert_int_equal(get_option(pair.server, IPPROTO_TCP, TCP_NODELAY), 1);
	assert_int_equal(get_option(pair.server, IPPROTO_TCP, TCP_KEEPIDLE), 77);
	assert_int_equal(get_option(pair.server, SOL_SOCKET, SO_KEEPALIVE), 1);
	assert_int_equal(get_option(pair.server, SOL_SOCKET, SO_TYPE), SOCK_STREAM);
	assert_int_equal(rgetsockopt(pair.client, SOL_RDMA, RDMA_ROUTE, &route, &length), 0);
	assert_int_equal(length, sizeof(route));
	assert_int_equal(128 << (route.path.mtu & 0x3f), get_option(pair.client, IPPROTO_TCP, TCP_MAXSEG));
	close_pair(pair);
}

static void keepalive_probes_leave_the_stream_alone(void **state)
{
	struct pair pair = connect_pair(NULL);

	(void)state;
	set_option(pair.client, IPPROTO_TCP, TCP_KEEPIDLE, 1);
	set_option(pair.client, SOL_SOCKET, SO_KEEPALIVE, 1);
	assert_int_equal(rpoll(&(struct pollfd){ .fd = pair.server, .events = POLLIN }, 1, 1200), 0);
	assert_int_equal(rsend(pair.client, "x", 1, 0), 1);
	assert_int_equal(receive_byte(pair.server), 1);
	close_pair(pair);
}

static _Noreturn void connect_and_wait_to_be_killed(int inherited, const struct address *target)
{
	int client = rsocket(AF_INET, SOCK_STREAM, 0);

	if (rlisten(inherited, 1) == 0 || rconnect(client, &target->any, target->length) != 0 ||
	    rsend(client, "x", 1, 0) != 1)
		_exit(1);
	receive_byte(client);
	_exit(1);
}

static void a_killed_peer_ends_the_stream(void **state)
{
	int listener = listening_socket(AF_INET);
	struct address target = local_address(listener);
	int status;

	(void)state;
	pid_t child = fork();

	if (child == 0)
		connect_and_wait_to_be_killed(listener, &target);
	await(listener, POLLIN);
	int server = raccept(listener, NULL, NULL);

	assert_int_equal(receive_byte(server), 1);
	assert_int_equal(kill(child, SIGKILL), 0);
	assert_int_equal(waitpid(child, &status, 0), child);
	assert_true(WIFSIGNALED(status));
	assert_true(await(server, POLLIN) & POLLHUP);
	assert_fails(rsend(server, "x", 1, 0), ECONNRESET);
	assert_int_equal(receive_byte(server), 0);
	close_pair((struct pair){ server, listener });
}

static void closed_sockets_leave_no_descriptors(void **state)
{
	(void)state;
	close_pair(connect_pair(set_many_options));
	int descriptors = count_entries("/proc/self/fd");

	for (int i = 0; i < 50; i++)
		close_pair(connect_pair(set_many_options));
	assert_int_equal(count_entries("/proc/self/fd"), descriptors);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(both_ends_agree_on_ipv4_addresses),
		cmocka_unit_test(both_ends_agree_on_ipv6_addresses),
		cmocka_unit_test(a_refused_socket_can_connect_again),
		cmocka_unit_test(a_nonblocking_connect_reports_through_so_error),
		cmocka_unit_test(connections_are_accepted_in_order),
		cmocka_unit_test(a_client_that_is_no_rsocket_is_rejected),
		cmocka_unit_test(mistakes_get_the_errors_of_sockets),
		cmocka_unit_test(options_pass_to_accepted_sockets_and_sizes_then_stay),
		cmocka_unit_test(keepalive_probes_leave_the_stream_alone),
		cmocka_unit_test(closed_sockets_leave_no_descriptors),
		cmocka_unit_test(a_killed_peer_ends_the_stream),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
