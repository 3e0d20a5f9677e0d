/* What the benchmark's programs share: a clock, two pinned processes, and the output format.
 * Each program prints lines of "name value unit", and exits with 1 at the first call that fails. */
#pragma once

#include <netinet/in.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

#define CHECK(holds) ((holds) ? (void)0 : bench_fail(__FILE__, __LINE__, #holds))

_Noreturn void bench_fail(const char *file, int line, const char *condition);

uint64_t bench_now_ns(void);

/* The processor's cheapest clock, which is also the one that perftest reads. */
static inline uint64_t bench_cycles(void)
{
#if defined(__x86_64__)
	return __builtin_ia32_rdtsc();
#elif defined(__aarch64__)
	uint64_t count;

	__asm__ volatile("isb; mrs %0, cntvct_el0" : "=r"(count));
	return count;
#else
	return bench_now_ns();
#endif
}

double bench_cycles_per_ns(void);

/* Sorts `values` and returns the one that `fraction` of them lie below. */
double bench_quantile(double *values, size_t count, double fraction);

void bench_report(const char *name, double value, const char *unit);

/* A decimal argument. */
unsigned bench_number(const char *text);

/* Zeroed pages; `flags` is MAP_PRIVATE or MAP_SHARED. */
void *bench_pages(size_t length, int flags);

/* A socket bound to a free port of 127.0.0.1, which it stores in `address`. */
int bench_loopback_socket(int type, struct sockaddr_in *address);

/* Pins the calling thread to the nth CPU of its affinity mask, counting round and round. */
void bench_pin(unsigned n);

/* Two processes, each pinned to a CPU, and a channel between them. */
struct bench_pair {
	pid_t child; /* 0 in the child, which dies with its parent */
	int socket;
};

struct bench_pair bench_fork(void);

/* Gives `mine` to the other process and waits for `theirs`. */
void bench_exchange(const struct bench_pair *pair, const void *mine, void *theirs, size_t length);

void bench_barrier(const struct bench_pair *pair);

/* Waits until both have finished. Returns only in the parent. */
void bench_join(const struct bench_pair *pair);
