/* What the rsocket tests share. Both ends of a connection are in one process unless a test forks. */
#pragma once

#include "support/unit.h"

#include <errno.h>
#include <fcntl.h>
#include <netinet/tcp.h>
#include <pthread.h>
#include <rdma/rsocket.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
	PATIENCE_MS = 30000
};

#define assert_fails(call, error) check_failure((ssize_t)(call), (error), __FILE__, __LINE__)
void check_failure(ssize_t result, int error, const char *file, int line);

struct address {
	union {
		struct sockaddr any;
		struct sockaddr_in v4;
		struct sockaddr_in6 v6;
	};
	socklen_t length;
};

/* Port 0 on loopback, or on the address that RSOCKET_TEST_ADDRESS gives for a device that has no loopback. */
struct address host_address(int family);
struct address local_address(int fd);
void assert_same_address(const struct address *a, const struct address *b);

int open_socket(int family, int type);
int bound_socket(int family, int type);
int listening_socket(int family);
void set_option(int fd, int level, int name, int value);
int get_option(int fd, int level, int name);

struct pair {
	int client;
	int server;
};

/* `prepare`, unless NULL, is called on the client and on the listener before they meet. */
struct pair connect_pair(void (*prepare)(int fd));
void close_pair(struct pair pair);

/* Waits for one of `events` and returns all that were reported. */
int await(int fd, short events);

void fill(uint8_t *bytes, size_t length, uint64_t position);
bool is_filled(const uint8_t *bytes, size_t length, uint64_t position);

/* One blocking call on a thread of its own. */
struct background {
	pthread_t thread;
	ssize_t (*call)(int fd);
	int fd;
	_Atomic pid_t tid;
	ssize_t result;
	int error;
};

/* Returns once the thread is asleep. */
void start_blocked(struct background *job, ssize_t (*call)(int fd), int fd);
/* Returns the call's result, with its errno. */
ssize_t finish(struct background *job);
ssize_t receive_byte(int fd);

int count_entries(const char *directory);
