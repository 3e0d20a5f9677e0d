/*
 * The bytes of the fabric's file that this process has locked. Linux reports them through F_OFD_GETLK; gVisor has only
 * F_GETLK, which reports everyone's but the caller's, so there they are kept here.
 */
#pragma once

#include "base/compiler.h"

#include <pthread.h>

struct sv_own_locks {
	bool needed;
	pthread_mutex_t mutex;
	uint64_t *bytes;
	size_t count, room;
};

/* Returns 0 or ENOMEM. */
int sv_own_locks_add(struct sv_own_locks *locks, uint64_t byte);
void sv_own_locks_remove(struct sv_own_locks *locks, uint64_t byte);

/* Finds any one of the `count` bytes from `first`. */
bool sv_own_locks_find(struct sv_own_locks *locks, uint64_t first, uint64_t count, uint64_t *byte);

/* Also for a forked child, which inherits no lock. */
void sv_own_locks_clear(struct sv_own_locks *locks);
