/* Bytes on a stream: order, flow control, flags, shutdown, and calls that are asleep. */
#include "base/random.h"
#include "sockets.h"

#include <signal.h>

enum {
	LARGEST_CALL = 100000
};

/* One direction of a transfer, in calls of random sizes. */
struct transfer {
	pthread_t thread;
	int fd;
	size_t total;
	uint32_t largest_call;
	struct sv_random random;
	size_t done;
};

static void *send_all(void *argument)
{
	struct transfer *transfer = argument;
	uint8_t bytes[LARGEST_CALL];

	while (transfer->done < transfer->total) {
		size_t length = sv_min(1 + sv_random_below(&transfer->random, transfer->largest_call),
				       transfer->total - transfer->done);

		fill(bytes, length, transfer->done);
		if (rsend(transfer->fd, bytes, length, 0) != (ssize_t)length)
			break;
		transfer->done += length;
	}
	rshutdown(transfer->fd, SHUT_WR);
	return NULL;
}

static void *receive_all(void *argument)
{
	struct transfer *transfer = argument;
	uint8_t bytes[LARGEST_CALL];

	for (;;) {
		ssize_t got = rrecv(transfer->fd, bytes, 1 + sv_random_below(&transfer->random, LARGEST_CALL), 0);

		if (got <= 0 || !is_filled(bytes, (size_t)got, transfer->done))
			return NULL;
		transfer->done += (size_t)got;
	}
}

static void check_both_ways_at_once(void (*prepare)(int), size_t total, uint32_t largest_call)
{
	struct pair pair = connect_pair(prepare);
	struct transfer transfers[4];

	for (size_t i = 0; i < SV_COUNT(transfers); i++) {
		transfers[i] = (struct transfer){ .fd = i < 2 ? pair.client : pair.server,
						  .total = total,
						  .largest_call = largest_call,
						  .random = { i } };
		assert_int_equal(
			pthread_create(&transfers[i].thread, NULL, i % 2 ? send_all : receive_all, &transfers[i]), 0);
	}
	for (size_t i = 0; i < SV_COUNT(transfers); i++)
		assert_int_equal(pthread_join(transfers[i].thread, NULL), 0);
	for (size_t i = 0; i < SV_COUNT(transfers); i++)
		assert_int_equal(transfers[i].done, total);
	close_pair(pair);
}

static void make_smallest(int fd)
{
	set_option(fd, SOL_SOCKET, SO_SNDBUF, 2501);
	set_option(fd, SOL_SOCKET, SO_RCVBUF, 3001);
	set_option(fd, SOL_RDMA, RDMA_SQSIZE, 0);
	set_option(fd, SOL_RDMA, RDMA_RQSIZE, 0);
	set_option(fd, SOL_RDMA, RDMA_INLINE, 0);
}

static void four_threads_move_bytes_both_ways(void **state)
{
	(void)state;
	check_both_ways_at_once(NULL, 8 << 20, LARGEST_CALL);
}

static void the_smallest_queues_and_odd_buffers_lose_nothing(void **state)
{
	(void)state;
	check_both_ways_at_once(make_smallest, 1 << 19, 700);
}

static void credits_survive_their_sixteen_bits(void **state)
{
	(void)state;
	check_both_ways_at_once(NULL, 70000, 1);
}

static void a_sender_is_held_back_until_the_receiver_reads(void **state)
{
	struct pair pair = connect_pair(make_smallest);
	size_t capacity = (size_t)get_option(pair.server, SOL_SOCKET, SO_RCVBUF);
	uint8_t bytes[LARGEST_CALL];

	(void)state;
	fill(bytes, capacity, 0);
	assert_int_equal(rsend(pair.client, bytes, capacity, 0), capacity);
	assert_fails(rsend(pair.client, bytes, 1, MSG_DONTWAIT), EAGAIN);
	assert_int_equal(rpoll(&(struct pollfd){ .fd = pair.client, .events = POLLOUT }, 1, 20), 0);
	memset(bytes, 0, capacity);
	assert_int_equal(rrecv(pair.server, bytes, capacity, MSG_WAITALL), capacity);
	assert_true(is_filled(bytes, capacity, 0));
	assert_fails(rrecv(pair.server, bytes, 1, MSG_DONTWAIT), EAGAIN);
	assert_int_equal(await(pair.client, POLLOUT), POLLOUT);
	close_pair(pair);
}

static void peeking_leaves_bytes_and_vectors_are_filled_in_turn(void **state)
{
	struct pair pair = connect_pair(NULL);
	struct iovec out[] = { { "ab", 2 }, { NULL, 0 }, { "cdefg", 5 } };
	char text[8] = "";
	struct iovec in[] = { { text + 4, 3 }, { NULL, 0 }, { text, 4 } };

	(void)state;
	assert_int_equal(rsend(pair.client, "", 0, 0), 0);
	assert_int_equal(rwritev(pair.client, out, 3), 7);
	assert_int_equal(rrecv(pair.server, text, 3, MSG_PEEK), 3);
	assert_string_equal(text, "abc");
	assert_int_equal(rreadv(pair.server, in, 3), 7);
	assert_string_equal(text, "defgabc");
	assert_int_equal(rsendmsg(pair.server, &(struct msghdr){ .msg_iov = out, .msg_iovlen = 3 }, 0), 7);
	assert_int_equal(rrecvmsg(pair.client, &(struct msghdr){ .msg_iov = in, .msg_iovlen = 3 }, MSG_WAITALL), 7);
	assert_fails(rwritev(pair.client, out, -1), EINVAL);
	close_pair(pair);
}

static void a_half_closed_stream_still_carries_the_other_way(void **state)
{
	struct pair pair = connect_pair(NULL);
	char text[8] = "";

	(void)state;
	assert_int_equal(rwrite(pair.client, "ask", 3), 3);
	assert_int_equal(rshutdown(pair.client, SHUT_WR), 0);
	assert_fails(rwrite(pair.client, "x", 1), EPIPE);
	assert_int_equal(rrecv(pair.server, text, sizeof(text), MSG_WAITALL), 3);
	assert_int_equal(receive_byte(pair.server), 0);
	assert_int_equal(await(pair.server, POLLIN | POLLOUT | POLLRDHUP), POLLIN | POLLOUT | POLLRDHUP);
	assert_int_equal(rwrite(pair.server, "answer", 6), 6);
	assert_int_equal(rclose(pair.server), 0);
	assert_int_equal(await(pair.client, POLLRDHUP), POLLRDHUP);
	assert_int_equal(rread(pair.client, text, sizeof(text)), 6);
	assert_string_equal(text, "answer");
	assert_int_equal(receive_byte(pair.client), 0);
	assert_int_equal(await(pair.client, POLLIN), POLLIN | POLLHUP);
	assert_int_equal(rclose(pair.client), 0);
}

static void closing_needs_no_call_from_a_peer_that_has_run_out_of_credits(void **state)
{
	struct pair pair = connect_pair(make_smallest);
	int credits = get_option(pair.server, SOL_RDMA, RDMA_RQSIZE);
	char text[64];

	(void)state;
	for (int i = 0; i < credits; i++)
		assert_int_equal(rsend(pair.client, "x", 1, 0), 1);
	assert_int_equal(rclose(pair.client), 0);
	assert_int_equal(rrecv(pair.server, text, sizeof(text), MSG_WAITALL), credits);
	assert_int_equal(rclose(pair.server), 0);
}

static void a_receive_timeout_ends_the_wait(void **state)
{
	struct pair pair = connect_pair(NULL);
	struct timeval timeout = { .tv_usec = 20000 };

	(void)state;
	assert_int_equal(rsetsockopt(pair.server, SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof(timeout)), 0);
	assert_fails(receive_byte(pair.server), EAGAIN);
	close_pair(pair);
}

static void shutdown_and_close_wake_other_threads(void **state)
{
	struct pair pair = connect_pair(NULL);
	struct background job;

	(void)state;
	start_blocked(&job, receive_byte, pair.server);
	assert_int_equal(rshutdown(pair.server, SHUT_RD), 0);
	assert_int_equal(finish(&job), 0);
	start_blocked(&job, receive_byte, pair.client);
	close_pair(pair);
	ssize_t result = finish(&job);

	assert_true(result == 0 || errno == EBADF);
}

static void ignore_signal(int number)
{
	(void)number;
}

static void a_signal_interrupts_a_wait_unless_it_restarts_calls(void **state)
{
	struct pair pair = connect_pair(NULL);
	struct background job;

	(void)state;
	sigaction(SIGUSR1, &(struct sigaction){ .sa_handler = ignore_signal }, NULL);
	sigaction(SIGUSR2, &(struct sigaction){ .sa_handler = ignore_signal, .sa_flags = SA_RESTART }, NULL);
	start_blocked(&job, receive_byte, pair.server);
	pthread_kill(job.thread, SIGUSR1);
	assert_fails(finish(&job), EINTR);
	start_blocked(&job, receive_byte, pair.server);
	pthread_kill(job.thread, SIGUSR2);
	usleep(10000);
	assert_int_equal(rsend(pair.client, "x", 1, 0), 1);
	assert_int_equal(finish(&job), 1);
	close_pair(pair);
}

static void a_cancelled_thread_leaves_the_socket_usable(void **state)
{
	struct pair pair = connect_pair(NULL);
	struct background job;
	void *how;

	(void)state;
	start_blocked(&job, receive_byte, pair.server);
	pthread_cancel(job.thread);
	assert_int_equal(pthread_join(job.thread, &how), 0);
	assert_ptr_equal(how, PTHREAD_CANCELED);
	assert_int_equal(rsend(pair.client, "x", 1, 0), 1);
	assert_int_equal(receive_byte(pair.server), 1);
	close_pair(pair);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_sender_is_held_back_until_the_receiver_reads),
		cmocka_unit_test(peeking_leaves_bytes_and_vectors_are_filled_in_turn),
		cmocka_unit_test(a_half_closed_stream_still_carries_the_other_way),
		cmocka_unit_test(closing_needs_no_call_from_a_peer_that_has_run_out_of_credits),
		cmocka_unit_test(a_receive_timeout_ends_the_wait),
		cmocka_unit_test(shutdown_and_close_wake_other_threads),
		cmocka_unit_test(a_signal_interrupts_a_wait_unless_it_restarts_calls),
		cmocka_unit_test(a_cancelled_thread_leaves_the_socket_usable),
		cmocka_unit_test(four_threads_move_bytes_both_ways),
		cmocka_unit_test(the_smallest_queues_and_odd_buffers_lose_nothing),
		cmocka_unit_test(credits_survive_their_sixteen_bits),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
