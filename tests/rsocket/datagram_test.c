/* Datagram rsockets. */
#include "sockets.h"

enum {
	LARGEST_IPV4 = 2040
};

static void send_to(int from, int to, size_t length)
{
	struct address target = local_address(to);
	uint8_t bytes[LARGEST_IPV4];

	fill(bytes, length, length);
	assert_int_equal(rsendto(from, bytes, length, 0, &target.any, target.length), length);
}

static struct address expect_datagram(int fd, size_t length)
{
	struct address source = { .length = sizeof(source.v6) };
	uint8_t bytes[2 * LARGEST_IPV4];

	await(fd, POLLIN);
	assert_int_equal(rrecvfrom(fd, bytes, sizeof(bytes), 0, &source.any, &source.length), length);
	assert_true(is_filled(bytes, length, length));
	return source;
}

static void check_exchange(int family)
{
	static const size_t lengths[] = { 100, 0, 1, 1000, 2024, 64 };
	struct pair pair = { bound_socket(family, SOCK_DGRAM), bound_socket(family, SOCK_DGRAM) };
	struct address client = local_address(pair.client);

	for (size_t i = 0; i < sizeof(lengths) / sizeof(lengths[0]); i++) {
		send_to(pair.client, pair.server, lengths[i]);
		struct address source = expect_datagram(pair.server, lengths[i]);

		assert_same_address(&source, &client);
		send_to(pair.server, pair.client, lengths[i]);
		expect_datagram(pair.client, lengths[i]);
	}
	close_pair(pair);
}

static void ipv4_datagrams_keep_their_length_and_source(void **state)
{
	(void)state;
	check_exchange(AF_INET);
}

static void ipv6_datagrams_keep_their_length_and_source(void **state)
{
	(void)state;
	check_exchange(AF_INET6);
}

static void introduced_peers_need_udp_no_more(void **state)
{
	struct pair pair = { bound_socket(AF_INET, SOCK_DGRAM), bound_socket(AF_INET, SOCK_DGRAM) };
	struct address nobody = host_address(AF_INET);

	(void)state;
	send_to(pair.client, pair.server, 10);
	expect_datagram(pair.server, 10);
	/* Connected elsewhere, the client's UDP socket hears nothing from the server. */
	nobody.v4.sin_port = local_address(pair.client).v4.sin_port;
	assert_int_equal(connect(pair.client, &nobody.any, nobody.length), 0);
	for (size_t length = 1; length <= 30; length++)
		send_to(pair.server, pair.client, length);
	for (size_t length = 1; length <= 30; length++)
		expect_datagram(pair.client, length);
	close_pair(pair);
}

static void an_unbound_sender_gets_a_port_and_can_be_answered(void **state)
{
	struct pair pair = { open_socket(AF_INET, SOCK_DGRAM), bound_socket(AF_INET, SOCK_DGRAM) };

	(void)state;
	send_to(pair.client, pair.server, 5);
	struct address source = expect_datagram(pair.server, 5);

	assert_int_equal(source.v4.sin_port, local_address(pair.client).v4.sin_port);
	assert_int_equal(rsendto(pair.server, "x", 1, 0, &source.any, source.length), 1);
	assert_int_equal(receive_byte(pair.client), 1);
	close_pair(pair);
}

static void a_connected_socket_hears_only_its_peer(void **state)
{
	struct pair pair = { bound_socket(AF_INET, SOCK_DGRAM), bound_socket(AF_INET, SOCK_DGRAM) };
	int stranger = open_socket(AF_INET, SOCK_DGRAM);
	struct address server = local_address(pair.server);

	(void)state;
	assert_fails(rsend(pair.client, "x", 1, 0), EDESTADDRREQ);
	assert_int_equal(rconnect(pair.client, &server.any, server.length), 0);
	send_to(stranger, pair.client, 7);
	send_to(pair.server, pair.client, 8);
	expect_datagram(pair.client, 8);
	assert_int_equal(rsend(pair.client, "x", 1, 0), 1);
	assert_int_equal(receive_byte(pair.server), 1);
	assert_int_equal(rclose(stranger), 0);
	close_pair(pair);
}

static void a_short_buffer_truncates_and_a_long_datagram_is_refused(void **state)
{
	struct pair pair = { bound_socket(AF_INET, SOCK_DGRAM), bound_socket(AF_INET, SOCK_DGRAM) };
	struct address server = local_address(pair.server);
	uint8_t bytes[LARGEST_IPV4 + 1] = { 0 };
	struct msghdr msg = { .msg_iov = &(struct iovec){ bytes, 10 }, .msg_iovlen = 1 };

	(void)state;
	assert_fails(rsendto(pair.client, bytes, sizeof(bytes), 0, &server.any, server.length), EMSGSIZE);
	send_to(pair.client, pair.server, LARGEST_IPV4);
	assert_int_equal(rrecv(pair.server, bytes, 1, MSG_PEEK | MSG_TRUNC), LARGEST_IPV4);
	assert_int_equal(rrecvmsg(pair.server, &msg, 0), 10);
	assert_int_equal(msg.msg_flags, MSG_TRUNC);
	assert_true(is_filled(bytes, 10, LARGEST_IPV4));
	assert_fails(rrecv(pair.server, bytes, 1, MSG_DONTWAIT), EAGAIN);
	assert_fails(rlisten(pair.server, 1), EOPNOTSUPP);
	close_pair(pair);
}

static void plain_udp_is_ignored(void **state)
{
	struct pair pair = { open_socket(AF_INET, SOCK_DGRAM), bound_socket(AF_INET, SOCK_DGRAM) };
	struct address server = local_address(pair.server);
	int plain = socket(AF_INET, SOCK_DGRAM, 0);
	uint8_t junk[3000];

	(void)state;
	memset(junk, 0x55, sizeof(junk));
	for (size_t length = 0; length < sizeof(junk); length = 2 * length + 1)
		assert_int_equal(sendto(plain, junk, length, 0, &server.any, server.length), length);
	send_to(pair.client, pair.server, 9);
	expect_datagram(pair.server, 9);
	close(plain);
	close_pair(pair);
}

static void a_sleeping_receiver_is_woken_by_either_path(void **state)
{
	struct pair pair = { bound_socket(AF_INET, SOCK_DGRAM), bound_socket(AF_INET, SOCK_DGRAM) };
	struct background job;

	(void)state;
	for (int i = 0; i < 3; i++) {
		start_blocked(&job, receive_byte, pair.server);
		send_to(pair.client, pair.server, 1);
		assert_int_equal(finish(&job), 1);
	}
	close_pair(pair);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(ipv4_datagrams_keep_their_length_and_source),
		cmocka_unit_test(ipv6_datagrams_keep_their_length_and_source),
		cmocka_unit_test(introduced_peers_need_udp_no_more),
		cmocka_unit_test(an_unbound_sender_gets_a_port_and_can_be_answered),
		cmocka_unit_test(a_connected_socket_hears_only_its_peer),
		cmocka_unit_test(a_short_buffer_truncates_and_a_long_datagram_is_refused),
		cmocka_unit_test(plain_udp_is_ignored),
		cmocka_unit_test(a_sleeping_receiver_is_woken_by_either_path),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
