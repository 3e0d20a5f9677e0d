/* Addresses, connected pairs, patterns and threads for the rsocket tests. */
#include "sockets.h"

#include "base/random.h"

#include <arpa/inet.h>
#include <dirent.h>
#include <stdio.h>

void check_failure(ssize_t result, int error, const char *file, int line)
{
	int actual = errno;

	if (result == -1 && actual == error)
		return;
	print_error("returned %zd (%s) instead of failing with: %s\n", result, strerror(actual), strerror(error));
	_fail(file, line);
}

struct address host_address(int family)
{
	const char *other = getenv("RSOCKET_TEST_ADDRESS");
	struct address address = { .v4.sin_family = AF_INET, .length = sizeof(address.v4) };

	if (family == AF_INET6)
		return (struct address){ .v6 = { .sin6_family = AF_INET6, .sin6_addr = IN6ADDR_LOOPBACK_INIT },
					 .length = sizeof(address.v6) };
	assert_int_equal(inet_pton(AF_INET, other ? other : "127.0.0.1", &address.v4.sin_addr), 1);
	return address;
}

struct address local_address(int fd)
{
	struct address address = { .length = sizeof(address.v6) };

	assert_int_equal(rgetsockname(fd, &address.any, &address.length), 0);
	return address;
}

void assert_same_address(const struct address *a, const struct address *b)
{
	assert_int_equal(a->length, b->length);
	assert_memory_equal(&a->any, &b->any, a->length);
}

int open_socket(int family, int type)
{
	int fd = rsocket(family, type, 0);

	assert_return_code(fd, errno);
	return fd;
}

int bound_socket(int family, int type)
{
	struct address address = host_address(family);
	int fd = open_socket(family, type);

	assert_return_code(rbind(fd, &address.any, address.length), errno);
	return fd;
}

int listening_socket(int family)
{
	int fd = bound_socket(family, SOCK_STREAM);

	assert_return_code(rlisten(fd, 1), errno);
	return fd;
}

void set_option(int fd, int level, int name, int value)
{
	assert_return_code(rsetsockopt(fd, level, name, &value, sizeof(value)), errno);
}

int get_option(int fd, int level, int name)
{
	int value = -1;
	socklen_t length = sizeof(value);

	assert_return_code(rgetsockopt(fd, level, name, &value, &length), errno);
	assert_int_equal(length, sizeof(value));
	return value;
}

struct pair connect_pair(void (*prepare)(int fd))
{
	int listener = listening_socket(AF_INET);
	struct address address = local_address(listener);
	struct pair pair = { .client = open_socket(AF_INET, SOCK_STREAM) };

	if (prepare) {
		prepare(listener);
		prepare(pair.client);
	}
	assert_return_code(rconnect(pair.client, &address.any, address.length), errno);
	pair.server = raccept(listener, NULL, NULL);
	assert_return_code(pair.server, errno);
	assert_int_equal(rclose(listener), 0);
	return pair;
}

void close_pair(struct pair pair)
{
	assert_int_equal(rclose(pair.client), 0);
	assert_int_equal(rclose(pair.server), 0);
}

int await(int fd, short events)
{
	struct pollfd watched = { .fd = fd, .events = events };

	assert_int_equal(rpoll(&watched, 1, PATIENCE_MS), 1);
	return watched.revents;
}

void fill(uint8_t *bytes, size_t length, uint64_t position)
{
	for (size_t i = 0; i < length; i++)
		bytes[i] = (uint8_t)sv_mix(position + i);
}

bool is_filled(const uint8_t *bytes, size_t length, uint64_t position)
{
	for (size_t i = 0; i < length; i++) {
		if (bytes[i] != (uint8_t)sv_mix(position + i))
			return false;
	}
	return true;
}

static void *run_call(void *argument)
{
	struct background *job = argument;

	job->tid = gettid();
	job->result = job->call(job->fd);
	job->error = errno;
	return NULL;
}

static bool is_asleep(pid_t tid)
{
	char text[256];

	snprintf(text, sizeof(text), "/proc/self/task/%d/stat", tid);
	FILE *file = fopen(text, "re");
	bool asleep = file && fgets(text, sizeof(text), file) && strstr(text, ") S ");

	if (file)
		fclose(file);
	return asleep;
}

void start_blocked(struct background *job, ssize_t (*call)(int fd), int fd)
{
	*job = (struct background){ .call = call, .fd = fd };
	assert_int_equal(pthread_create(&job->thread, NULL, run_call, job), 0);
	/* A thread also sleeps for a moment on a lock, so it must be seen asleep several times in a row. */
	for (int seen = 0, waited_ms = 0; seen < 10; waited_ms++) {
		assert_true(waited_ms < PATIENCE_MS);
		seen = is_asleep(job->tid) ? seen + 1 : 0;
		usleep(1000);
	}
}

ssize_t finish(struct background *job)
{
	assert_int_equal(pthread_join(job->thread, NULL), 0);
	errno = job->error;
	return job->result;
}

ssize_t receive_byte(int fd)
{
	char byte;

	return rrecv(fd, &byte, 1, 0);
}

int count_entries(const char *directory)
{
	DIR *listing = opendir(directory);
	int count = 0;

	assert_non_null(listing);
	while (readdir(listing))
		count++;
	closedir(listing);
	return count;
}
