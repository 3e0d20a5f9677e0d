/* rpoll(), rselect() and the repoll calls, over rsockets and ordinary descriptors together. */
#include "sockets.h"

#include <dlfcn.h>
#include <sys/epoll.h>

/* The system's librdmacm may be too old to link these against. */
static int (*set_create)(int flags);
static int (*set_control)(int set, int op, int fd, struct epoll_event *event);
static int (*set_wait)(int set, struct epoll_event *events, int most, int timeout_ms);

static int pipe_ends[2];

static int set_up(void **state)
{
	(void)state;
	set_create = dlsym(RTLD_DEFAULT, "repoll_create");
	set_control = dlsym(RTLD_DEFAULT, "repoll_ctl");
	set_wait = dlsym(RTLD_DEFAULT, "repoll_wait");
	return set_create && set_control && set_wait ? pipe(pipe_ends) : -1;
}

/* Returns 1 if the socket was ready, plus 2 if the pipe was. */
static ssize_t poll_socket_and_pipe(int fd)
{
	struct pollfd fds[] = { { pipe_ends[0], POLLIN, 0 }, { -1, POLLIN, 0 }, { fd, POLLIN, 0 } };

	return rpoll(fds, 3, -1) < 0 ? -1 : (fds[2].revents == POLLIN) + 2 * (fds[0].revents == POLLIN);
}

static ssize_t select_socket_and_pipe(int fd)
{
	fd_set readable;

	FD_ZERO(&readable);
	FD_SET(fd, &readable);
	FD_SET(pipe_ends[0], &readable);
	if (rselect(FD_SETSIZE, &readable, NULL, NULL, NULL) < 0)
		return -1;
	return FD_ISSET(fd, &readable) + 2 * FD_ISSET(pipe_ends[0], &readable);
}

static void check_either_wakes(ssize_t (*wait)(int fd))
{
	struct pair pair = connect_pair(NULL);
	struct background job;
	char byte;

	start_blocked(&job, wait, pair.server);
	assert_int_equal(write(pipe_ends[1], "x", 1), 1);
	assert_int_equal(finish(&job), 2);
	assert_int_equal(read(pipe_ends[0], &byte, 1), 1);
	start_blocked(&job, wait, pair.server);
	assert_int_equal(rsend(pair.client, "x", 1, 0), 1);
	assert_int_equal(finish(&job), 1);
	assert_int_equal(write(pipe_ends[1], "x", 1), 1);
	assert_int_equal(wait(pair.server), 3);
	assert_int_equal(read(pipe_ends[0], &byte, 1), 1);
	close_pair(pair);
}

static void rpoll_wakes_for_either_kind_of_descriptor(void **state)
{
	(void)state;
	check_either_wakes(poll_socket_and_pipe);
}

static void rselect_wakes_for_either_kind_of_descriptor(void **state)
{
	(void)state;
	check_either_wakes(select_socket_and_pipe);
}

static void every_thread_that_polls_a_socket_is_woken(void **state)
{
	struct pair pair = connect_pair(NULL);
	struct background jobs[3];

	(void)state;
	for (int i = 0; i < 3; i++)
		start_blocked(&jobs[i], poll_socket_and_pipe, pair.server);
	pthread_cancel(jobs[2].thread);
	finish(&jobs[2]);
	assert_int_equal(rsend(pair.client, "x", 1, 0), 1);
	assert_int_equal(finish(&jobs[0]), 1);
	assert_int_equal(finish(&jobs[1]), 1);
	close_pair(pair);
}

static void rselect_reports_only_what_was_asked_of_each_descriptor(void **state)
{
	struct pair pair = connect_pair(NULL);
	struct timeval brief = { .tv_usec = 10000 };
	fd_set readable;
	fd_set writable;

	(void)state;
	FD_ZERO(&readable);
	FD_ZERO(&writable);
	FD_SET(pair.server, &readable);
	FD_SET(pair.client, &writable);
	assert_int_equal(rselect(FD_SETSIZE, &readable, &writable, NULL, NULL), 1);
	assert_true(FD_ISSET(pair.client, &writable) && !FD_ISSET(pair.server, &readable));
	assert_int_equal(rshutdown(pair.client, SHUT_RDWR), 0);
	/* A hang-up is no exceptional condition. */
	assert_int_equal(rselect(FD_SETSIZE, NULL, NULL, &writable, &brief), 0);
	assert_false(FD_ISSET(pair.client, &writable));
	close_pair(pair);
	FD_SET(pair.server, &readable);
	assert_fails(rselect(FD_SETSIZE, &readable, NULL, NULL, &brief), EBADF);
}

static ssize_t wait_for_tag(int set)
{
	struct epoll_event event;

	return set_wait(set, &event, 1, PATIENCE_MS) == 1 ? (ssize_t)event.data.u32 : -1;
}

static void a_waiting_repoll_sees_a_socket_added_later(void **state)
{
	struct pair pair = connect_pair(NULL);
	struct epoll_event event = { EPOLLIN | EPOLLONESHOT, { .u32 = 7 } };
	struct background job;
	int set = set_create(0);

	(void)state;
	assert_int_equal(rsend(pair.client, "x", 1, 0), 1);
	start_blocked(&job, wait_for_tag, set);
	assert_int_equal(set_control(set, EPOLL_CTL_ADD, pair.server, &event), 0);
	assert_int_equal(finish(&job), 7);
	assert_int_equal(set_wait(set, &event, 1, 10), 0);
	assert_fails(set_control(set, EPOLL_CTL_ADD, pair.server, &event), EEXIST);
	assert_fails(set_control(set, EPOLL_CTL_DEL, pair.client, NULL), ENOENT);
	assert_int_equal(set_control(set, EPOLL_CTL_MOD, pair.server, &event), 0);
	assert_int_equal(wait_for_tag(set), 7);
	close_pair(pair);
	assert_int_equal(rclose(set), 0);
}

static void repoll_takes_turns_and_forgets_closed_sockets(void **state)
{
	struct pair pair = connect_pair(NULL);
	struct epoll_event event;
	int set = set_create(0);

	(void)state;
	assert_int_equal(set_control(set, EPOLL_CTL_ADD, pair.client, &(struct epoll_event){ EPOLLOUT, { .u32 = 1 } }),
			 0);
	assert_int_equal(set_control(set, EPOLL_CTL_ADD, pair.server, &(struct epoll_event){ EPOLLOUT, { .u32 = 2 } }),
			 0);
	assert_int_equal(wait_for_tag(set), 1);
	assert_int_equal(wait_for_tag(set), 2);
	close_pair(pair);
	assert_int_equal(set_wait(set, &event, 1, 0), 0);
	assert_fails(set_control(set, EPOLL_CTL_DEL, pair.client, NULL), ENOENT);
	assert_fails(rsend(set, "x", 1, 0), ENOTSOCK);
	assert_int_equal(rclose(set), 0);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(rpoll_wakes_for_either_kind_of_descriptor),
		cmocka_unit_test(rselect_wakes_for_either_kind_of_descriptor),
		cmocka_unit_test(every_thread_that_polls_a_socket_is_woken),
		cmocka_unit_test(rselect_reports_only_what_was_asked_of_each_descriptor),
		cmocka_unit_test(a_waiting_repoll_sees_a_socket_added_later),
		cmocka_unit_test(repoll_takes_turns_and_forgets_closed_sockets),
	};

	return cmocka_run_group_tests(tests, set_up, NULL);
}
