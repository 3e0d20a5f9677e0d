/* What the robustness cases share: peers that a case may kill, whole crowds of them, and a process's vital signs. */
#pragma once

#include "api/harness/harness.h"
#include "api/harness/host.h"

#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/wait.h>

/* Gives up on a peer that is gone within a millisecond or two. */
extern const struct tuning hasty;

/* A process that plays side B to the caller's A. */
struct peer {
	pid_t pid;
	int sock;
	struct far_side far;
};

/* The caller's side must be open. The peer opens its own, runs `body` and exits. The caller then faces it. */
struct peer start_peer(void (*body)(void));
/* Makes it the peer that `there`, meet() and CONNECT() refer to. */
void face(const struct peer *peer);

/* Each returns once the signal has had its effect. */
void kill_peer(const struct peer *peer);
void stop_peer(const struct peer *peer);

/* Bodies: the first connects and sleeps for ever; the second connects and takes part in conn_prove(). */
void connect_and_idle(void);
void connect_and_prove(void);

/* Connects `count` new processes all to all, and has each send to each other and check what it gets. */
void run_crowd(unsigned count, unsigned rounds);

void run_threads(unsigned count, void (*body)(unsigned index));

void *shared_zeros(size_t length);
int count_entries(const char *directory);
/* Resident bytes. */
long long resident(void);
