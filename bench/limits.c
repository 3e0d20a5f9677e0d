/* What this host allows between two processes: the measuring stick for softverbs.
 *
 *   limits [NAME]...      with no names, every figure
 *
 * The two sides are pinned to the first two CPUs of the affinity mask. Each figure is the median of a few short slices.
 * GB is 1e9 bytes. Traffic stays on 127.0.0.1. */
#include "harness.h"

#include <errno.h>
#include <linux/futex.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <netinet/udp.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

#define KIB ((size_t)1024)
#define MIB (1024 * KIB)
#define SLICES 7
#define SLICE_NS 10000000
#define RING 4096
#define FLOOR "cacheline_floor"
#define UDP_MAX 65507
#define UDP_WINDOW 3 /* three full batches fit the default receive buffer */

#define LOAD(x) atomic_load_explicit(&(x), memory_order_acquire)
#define STORE(x, v) atomic_store_explicit(&(x), (v), memory_order_release)

static struct {
	_Alignas(128) _Atomic uint64_t ping; /* written by the driver */
	_Alignas(128) _Atomic uint64_t pong; /* written by the peer */
	_Alignas(128) _Atomic uint32_t futex;
	_Alignas(128) uint64_t ring[RING];
} * shared;
static char *source, *destination;
static size_t size;
static uint64_t sequence;
static int fd[2]; /* the driver's and the peer's */
static pid_t peer;

/* A *_step does one operation and returns the work done: half round trips, messages or bytes.
 * A *_answer does the other process's part of it. */

/* One line for each direction, as between two RDMA WRITE buffers. */
static size_t line_step(void)
{
	STORE(shared->ping, ++sequence);
	while (LOAD(shared->pong) != sequence)
		;
	return 2;
}

static void line_answer(void)
{
	sequence++;
	while (LOAD(shared->ping) != sequence)
		;
	STORE(shared->pong, sequence);
}

/* Every message is published on its own; each side caches the other's index. */
static size_t ring_step(void)
{
	static uint64_t tail;

	while (sequence - tail == RING)
		tail = LOAD(shared->pong);
	shared->ring[sequence % RING] = sequence;
	STORE(shared->ping, ++sequence);
	return 1;
}

static void ring_answer(void)
{
	uint64_t head = LOAD(shared->ping);

	if (head == sequence)
		return;
	for (; sequence != head; sequence++)
		CHECK(shared->ring[sequence % RING] == sequence);
	STORE(shared->pong, sequence);
}

static size_t memcpy_step(void)
{
	static void *(*volatile copy)(void *, const void *, size_t) = memcpy;

	copy(destination, source, size);
	return size;
}

static size_t cma_step(void)
{
	struct iovec from = { source, size }, to = { destination, size };

	CHECK(process_vm_writev(peer, &from, 1, &to, 1, 0) == (ssize_t)size);
	return size > 8 ? size : 1;
}

static void stand_by(void)
{
	pause();
}

static void futex_give(uint32_t turn)
{
	STORE(shared->futex, turn);
	syscall(SYS_futex, &shared->futex, FUTEX_WAKE, 1, 0, 0, 0);
}

static void futex_await(uint32_t turn)
{
	while (LOAD(shared->futex) != turn)
		syscall(SYS_futex, &shared->futex, FUTEX_WAIT, !turn, 0, 0, 0);
}

static size_t futex_step(void)
{
	futex_give(1);
	futex_await(0);
	return 2;
}

static void futex_answer(void)
{
	futex_await(1);
	futex_give(0);
}

static void event_open(void)
{
	for (int i = 0; i < 2; i++) {
		fd[i] = eventfd(0, 0);
		CHECK(fd[i] >= 0);
	}
}

static size_t event_step(void)
{
	eventfd_t count;

	CHECK(!eventfd_write(fd[1], 1) && !eventfd_read(fd[0], &count));
	return 2;
}

static void event_answer(void)
{
	eventfd_t count;

	CHECK(!eventfd_read(fd[1], &count) && !eventfd_write(fd[0], 1));
}

static void set_option(int socket, int level, int name, int value)
{
	CHECK(!setsockopt(socket, level, name, &value, sizeof(value)));
}

static void tcp_open(void)
{
	struct sockaddr_in server, client;
	int listener = bench_loopback_socket(SOCK_STREAM, &server);

	fd[0] = bench_loopback_socket(SOCK_STREAM, &client);
	CHECK(!listen(listener, 1) && !connect(fd[0], (struct sockaddr *)&server, sizeof(server)));
	fd[1] = accept(listener, NULL, NULL);
	for (int i = 0; i < 2; i++)
		set_option(fd[i], IPPROTO_TCP, TCP_NODELAY, 1);
}

static void udp_open(void)
{
	struct sockaddr_in address[2];

	for (int i = 0; i < 2; i++)
		fd[i] = bench_loopback_socket(SOCK_DGRAM, &address[i]);
	for (int i = 0; i < 2; i++)
		CHECK(!connect(fd[i], (struct sockaddr *)&address[!i], sizeof(address[0])));
}

static void gso_open(void)
{
	udp_open();
	set_option(fd[0], SOL_UDP, UDP_SEGMENT, (int)size);
	set_option(fd[1], SOL_UDP, UDP_GRO, 1);
	set_option(fd[1], SOL_SOCKET, SO_RCVBUF, MIB);
}

static size_t put(int socket, size_t length)
{
	CHECK(send(socket, source, length, 0) == (ssize_t)length);
	return length;
}

static size_t busy_get(int socket)
{
	ssize_t length;

	do
		length = recv(socket, destination, MIB, MSG_DONTWAIT);
	while (length < 0 && errno == EAGAIN);
	CHECK(length > 0);
	return (size_t)length;
}

static size_t echo_step(void)
{
	put(fd[0], size);
	busy_get(fd[0]);
	return 2;
}

static void echo_answer(void)
{
	put(fd[1], busy_get(fd[1]));
}

static size_t stream_step(void)
{
	return put(fd[0], size);
}

static void stream_answer(void)
{
	CHECK(recv(fd[1], destination, MIB, 0) > 0);
}

/* The receiver returns credit through shared memory, so nothing counted is ever dropped. */
static size_t gso_step(void)
{
	size_t batch = UDP_MAX / size * size;

	while (sequence - LOAD(shared->pong) >= UDP_WINDOW * batch)
		;
	sequence += batch;
	return put(fd[0], batch);
}

static void gso_answer(void)
{
	sequence += busy_get(fd[1]);
	STORE(shared->pong, sequence);
}

enum unit {
	NS,
	MMSG,
	GBS
};

static const struct figure {
	const char *name;
	enum unit unit;
	int steps; /* between two readings of the clock */
	size_t size;
	void (*open)(void);
	size_t (*step)(void);
	void (*answer)(void);
} figures[] = {
	{ "cacheline_half_rtt", NS, 1024, 8, NULL, line_step, line_answer },
	{ .name = FLOOR },
	{ "ring_8b_rate", MMSG, 8192, 8, NULL, ring_step, ring_answer },
	{ "memcpy_64k", GBS, 64, 64 * KIB, NULL, memcpy_step, stand_by },
	{ "memcpy_1m", GBS, 4, MIB, NULL, memcpy_step, stand_by },
	{ "cma_write_8b", NS, 256, 8, NULL, cma_step, stand_by },
	{ "cma_write_64k", GBS, 16, 64 * KIB, NULL, cma_step, stand_by },
	{ "cma_write_1m", GBS, 2, MIB, NULL, cma_step, stand_by },
	{ "futex_half_rtt", NS, 16, 0, NULL, futex_step, futex_answer },
	{ "eventfd_half_rtt", NS, 16, 0, event_open, event_step, event_answer },
	{ "tcp_half_rtt", NS, 16, 8, tcp_open, echo_step, echo_answer },
	{ "udp_half_rtt", NS, 16, 8, udp_open, echo_step, echo_answer },
	{ "tcp_bw", GBS, 1, MIB, tcp_open, stream_step, stream_answer },
	{ "udp_gso_4k_bw", GBS, 16, 4 * KIB, gso_open, gso_step, gso_answer },
	{ "udp_gso_1k_bw", GBS, 16, KIB, gso_open, gso_step, gso_answer },
	{ 0 },
};

static double work_per_ns(const struct figure *figure)
{
	uint64_t start = bench_now_ns(), elapsed, work = 0;

	do {
		for (int i = 0; i < figure->steps; i++)
			work += figure->step();
		elapsed = bench_now_ns() - start;
	} while (elapsed < SLICE_NS);
	return (double)work / (double)elapsed;
}

static void measure(const struct figure *figure)
{
	double rates[SLICES];

	alarm(20);
	size = figure->size;
	shared = bench_pages(sizeof(*shared), MAP_SHARED);
	source = bench_pages(MIB, MAP_PRIVATE);
	destination = bench_pages(MIB, MAP_PRIVATE);
	if (figure->open)
		figure->open();

	struct bench_pair pair = bench_fork();

	peer = pair.child;
	memset(source, 1, MIB);
	memset(destination, 2, MIB);
	bench_barrier(&pair);
	while (!pair.child)
		figure->answer();

	work_per_ns(figure); /* warms up */
	for (int i = 0; i < SLICES; i++)
		rates[i] = work_per_ns(figure);
	kill(peer, SIGKILL);
	waitpid(peer, NULL, 0);

	double rate = bench_quantile(rates, SLICES, 0.5);

	if (figure->unit == NS)
		bench_report(figure->name, 1 / rate, "ns");
	else if (figure->unit == MMSG)
		bench_report(figure->name, rate * 1e3, "Mmsg/s");
	else
		bench_report(figure->name, rate, "GB/s");
}

/*
 * The least that news can take from one CPU to the other: one crossing of one cache line. The sides take turns to add
 * to a word by compare-and-swap, which fetches the line ready for writing. A plain store to a line that the other side
 * is reading costs two crossings, one to take the line away and one to give it back. A crossing's cost also depends on
 * the line's address, so this is the median round trip of the best of several.
 */
static void measure_floor(void)
{
	enum {
		LINES = 32,
		STRIDE = (4096 + 128) / sizeof(uint64_t),
		BURSTS = 65,
		TRIPS = 16, /* between two readings of the clock */
	};
	_Atomic uint64_t *words = bench_pages(LINES * STRIDE * sizeof(*words), MAP_SHARED | MAP_POPULATE);
	struct bench_pair pair = bench_fork();
	double cycles[BURSTS], medians[LINES];

	alarm(20);
	bench_barrier(&pair);
	for (size_t line = 0; line < LINES; line++) {
		uint64_t turn = !pair.child;

		for (size_t burst = 0; burst < BURSTS; burst++) {
			uint64_t start = bench_cycles();

			for (int trip = 0; trip < TRIPS; trip++, turn += 2)
				while (!atomic_compare_exchange_weak(&words[line * STRIDE], &(uint64_t){ turn },
								     turn + 1))
					;
			cycles[burst] = (double)(bench_cycles() - start);
		}
		medians[line] = bench_quantile(cycles, BURSTS, 0.5);
	}
	bench_join(&pair);
	bench_report(FLOOR, bench_quantile(medians, LINES, 0) / (2 * TRIPS) / bench_cycles_per_ns(), "ns");
}

/* Each figure has a fresh process, so that none inherits state from another. */
static bool run(const struct figure *figure)
{
	pid_t child = fork();
	int status;

	CHECK(child >= 0);
	if (!child) {
		if (figure->step)
			measure(figure);
		else
			measure_floor();
		exit(0);
	}
	if (waitpid(child, &status, 0) == child && status == 0)
		return true;
	fprintf(stderr, "%s: could not be measured\n", figure->name);
	return false;
}

static bool run_named(const char *name)
{
	if (!strcmp(name, "cycles_per_ns")) {
		bench_report(name, bench_cycles_per_ns(), "GHz");
		return true;
	}
	for (const struct figure *figure = figures; figure->name; figure++)
		if (!strcmp(name, figure->name))
			return run(figure);
	fprintf(stderr, "unknown figure '%s'; the figures are:\n  cycles_per_ns\n", name);
	for (const struct figure *figure = figures; figure->name; figure++)
		fprintf(stderr, "  %s\n", figure->name);
	return false;
}

int main(int argc, char **argv)
{
	bool measured = true;

	for (int i = 1; i < argc; i++)
		measured &= run_named(argv[i]);
	for (const struct figure *figure = figures; argc == 1 && figure->name; figure++)
		measured &= run(figure);
	return !measured;
}
