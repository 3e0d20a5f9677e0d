/*
 * All that a process shows to others, in one memfd that they map read-only. Peers are sent its descriptor. An onlooker
 * opens /proc/PID/fd/N, with N from the fabric's page, which works on a stopped process too.
 */
#pragma once

#include "base/extents.h"
#include "base/records.h"

#include <pthread.h>

#define SV_MAX_LISTED 1024

/* An rdma_cm id that listens, for `softverbs ls`. */
struct sv_listener_record {
	uint16_t port_space; /* 0 while unused */
	uint16_t port;
	uint32_t backlog;
	uint8_t address[16]; /* as a GID */
};

/* A flow rule, for `softverbs ls`. */
struct sv_flow_record {
	_Atomic uint32_t version;
	uint32_t qp_num;
	uint16_t priority;
	uint8_t device;
	_Atomic uint64_t frames; /* that it has taken */
	char text[168];
};

struct sv_public {
	uint32_t version; /* SV_FABRIC_VERSION */
	uint32_t slot;
	uint64_t nonce, nonce_address; /* a peer that can read the one at the other may copy directly */
	uint8_t devices, ethernet;
	_Atomic uint32_t moves; /* odd while pages move, and `extents` change with them */

	/*
	 * For each shard: even while someone in the process will look at its rings again unasked. Otherwise a new odd
	 * number for each sleep, so that a sender rings the doorbell once for each.
	 */
	struct {
		_Alignas(SV_CACHE_LINE) _Atomic uint32_t sleep;
	} shards[SV_SHARDS];

	/* A robust mutex that the progress thread holds: the kernel marks it before the process's memory goes. */
	_Alignas(SV_CACHE_LINE) pthread_mutex_t alive;

	_Alignas(SV_CACHE_LINE) struct sv_listener_record listeners[SV_MAX_LISTED];
	_Atomic uint32_t flows_used; /* how far the array has ever been used */
	struct sv_flow_record flows[SV_MAX_LISTED];
	struct sv_extents extents;
	struct sv_records records;
};
