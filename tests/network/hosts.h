/*
 * A case's own hosts. Side A is 10.77.0.1 and side B is 10.77.0.2, each on an interface named `wire`. After
 * two_hosts() both run the case, as in a PAIR_TEST, until part().
 */
#pragma once

#include "cm/ids.h"
#include "robust/crowd.h"

#include <limits.h>

/* Zero fields get defaults: an MTU of 1500, no delay, the machine's socket buffers, and `here` open. */
struct network {
	int mtu;
	int round_trip_ms;
	bool stock_buffers; /* Linux's default rmem_max and wmem_max */
	bool unopened;
};

/* The timeout and retries of perftest and the pingpongs: 67 ms, 7 times. */
extern const struct tuning usual;
/* Makes setsockopt() refuse SO_ATTACH_REUSEPORT_CBPF. */
extern bool refuse_steering;
/* Side B's process, in side A. */
extern pid_t other_host;

void two_hosts(struct network network);
#define TWO_HOSTS(...) two_hosts((struct network){ __VA_ARGS__ })
/* Both sides call it: each opens that device, and learns the other's address. */
void open_both(int device_index);
void part(void);

/* A network namespace with nothing but loopback, and a fabric of its own. */
void become_a_host(void);
__attribute__((format(printf, 1, 2))) void shell(const char *format, ...);
/* Returns once the interface has a carrier. */
void await_link(const char *name);

/* The host's total. */
uint64_t counter(const char *name);
/* Both sides call it: `length` bytes on each side, and where the other's are. */
struct ibv_mr *share_region(size_t length, struct target *far);
