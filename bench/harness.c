/* What the benchmark's programs share. */
#include "harness.h"

#include <errno.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

void bench_fail(const char *file, int line, const char *condition)
{
	fprintf(stderr, "%s:%d: failed: %s (errno: %s)\n", file, line, condition, strerror(errno));
	_exit(1);
}

uint64_t bench_now_ns(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}

double bench_cycles_per_ns(void)
{
	double rates[5];

	for (size_t i = 0; i < 5; i++) {
		uint64_t start_ns = bench_now_ns(), start = bench_cycles(), elapsed_ns;

		do
			elapsed_ns = bench_now_ns() - start_ns;
		while (elapsed_ns < 2000000);
		rates[i] = (double)(bench_cycles() - start) / (double)elapsed_ns;
	}
	return bench_quantile(rates, 5, 0.5);
}

static int ascending(const void *a, const void *b)
{
	double x = *(const double *)a, y = *(const double *)b;

	return (x > y) - (x < y);
}

double bench_quantile(double *values, size_t count, double fraction)
{
	qsort(values, count, sizeof(*values), ascending);
	return values[(size_t)((double)count * fraction)];
}

void bench_report(const char *name, double value, const char *unit)
{
	printf("%s %.6g %s\n", name, value, unit);
	fflush(stdout);
}

unsigned bench_number(const char *text)
{
	char *end;
	unsigned long number = strtoul(text, &end, 10);

	CHECK(end != text && !*end && number <= UINT32_MAX);
	return (unsigned)number;
}

void *bench_pages(size_t length, int flags)
{
	void *pages = mmap(NULL, length, PROT_READ | PROT_WRITE, flags | MAP_ANONYMOUS, -1, 0);

	CHECK(pages != MAP_FAILED);
	return pages;
}

int bench_loopback_socket(int type, struct sockaddr_in *address)
{
	socklen_t length = sizeof(*address);
	int fd = socket(AF_INET, type, 0);

	*address = (struct sockaddr_in){ .sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK) };
	CHECK(fd >= 0 && !bind(fd, (struct sockaddr *)address, length));
	CHECK(!getsockname(fd, (struct sockaddr *)address, &length));
	return fd;
}

void bench_pin(unsigned n)
{
	cpu_set_t allowed, chosen;
	int cpu = 0;

	CHECK(!sched_getaffinity(0, sizeof(allowed), &allowed));
	for (n %= (unsigned)CPU_COUNT(&allowed); !CPU_ISSET(cpu, &allowed) || n--;)
		cpu++;
	CPU_ZERO(&chosen);
	CPU_SET(cpu, &chosen);
	CHECK(!sched_setaffinity(0, sizeof(chosen), &chosen));
}

struct bench_pair bench_fork(void)
{
	pid_t parent = getpid();
	int ends[2];

	CHECK(!socketpair(AF_UNIX, SOCK_STREAM, 0, ends));
	pid_t child = fork();
	int side = child == 0;

	CHECK(child >= 0);
	if (!child)
		CHECK(!prctl(PR_SET_PDEATHSIG, SIGKILL) && getppid() == parent);
	close(ends[!side]);
	bench_pin(side);
	return (struct bench_pair){ .child = child, .socket = ends[side] };
}

void bench_exchange(const struct bench_pair *pair, const void *mine, void *theirs, size_t length)
{
	CHECK(send(pair->socket, mine, length, 0) == (ssize_t)length);
	CHECK(recv(pair->socket, theirs, length, MSG_WAITALL) == (ssize_t)length);
}

void bench_barrier(const struct bench_pair *pair)
{
	char token = 0;

	bench_exchange(pair, &token, &token, 1);
}

void bench_join(const struct bench_pair *pair)
{
	int status;

	bench_barrier(pair);
	if (!pair->child)
		exit(0);
	CHECK(waitpid(pair->child, &status, 0) == pair->child && status == 0);
}
