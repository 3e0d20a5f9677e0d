/*
 * The fabric: a directory through which processes find each other. A process holds a slot, and any number of names.
 * Both are byte-range locks on one file, so the kernel releases them at death and a forked child inherits none.
 */
#pragma once

#include "link/counters.h"
#include "link/own_locks.h"

#include <limits.h>
#include <sys/types.h>

/* Changes whenever anything that processes share changes its layout or meaning. */
#define SV_FABRIC_VERSION 2

/* A name is a space and a key of 48 bits. */
enum sv_name_space {
	SV_NAME_VERSION,
	SV_NAME_SLOT,
	SV_NAME_XRC_DOMAIN,
	SV_NAME_XRC_TARGET,
	SV_NAME_GROUP,
	SV_NAME_CM,   /* the connection manager's, to divide as it likes */
	SV_NAME_WIRE, /* the UDP link's */
	SV_NAME_FLOW_RULES,
};

static inline uint64_t sv_name(enum sv_name_space space, uint64_t key)
{
	return (uint64_t)space << 48 | (key & ((UINT64_C(1) << 48) - 1));
}

/* The sockets of the UDP link's port. Whoever reads one holds the name of its number in SV_NAME_WIRE. */
#define SV_UDP_SOCKETS 64

/* Slot 0, where QP 1 lies, has a socket to itself. */
static inline unsigned sv_udp_socket_of(unsigned slot)
{
	return slot ? 1 + (slot - 1) % (SV_UDP_SOCKETS - 1) : 0;
}

struct sv_slot_set {
	uint64_t bits[SV_SLOTS / 64];
};

static inline bool sv_slot_set_has(const struct sv_slot_set *set, unsigned slot)
{
	return set->bits[slot / 64] >> (slot % 64) & 1;
}

/* The start of the lock file. */
struct sv_fabric_page {
	_Atomic uint32_t last_slot;
	_Atomic uint32_t group_changes;
	_Atomic uint64_t identity;           /* random; makes the fabric's LIDs and GUIDs */
	_Atomic int32_t public_fd[SV_SLOTS]; /* in each process, the descriptor of its sv_public */
	_Atomic uint32_t tap[SV_SLOTS];      /* what each process's --fault and --pcap ask of its peers */
	_Atomic uint16_t faults_asked[SV_SLOTS], faults_taken[SV_SLOTS]; /* see link/fault_requests.h */
};

/* The name of the socket on which a shard listens, from its slot and its index. */
#define SV_SHARD_SOCKET "slot-%u.%u"

struct sv_file_id {
	uint64_t device, inode;
};

/* Who and where the process was as it opened the fabric, and what it opened. */
struct sv_fabric_origin {
	uid_t uid;
	unsigned long long network;
	struct sv_file_id root, directory, locks;
};

struct sv_fabric {
	char path[PATH_MAX]; /* only to be shown */
	int directory;       /* its SV_MEMBERS_DIR, to be used as os/descriptor.h says */
	int locks;
	bool inherited;   /* the two are a forked child's, which has not joined */
	unsigned counted; /* a bit for each shard whose counters have room in the file */
	struct sv_fabric_origin opened;
	unsigned slot; /* 0 for an onlooker */
	struct sv_fabric_page *page;
	struct sv_endpoint_counters *counters;
	struct sv_own_locks own_locks;
};

/* The low bits of a process's `tap`. The rest names its capture. */
enum {
	SV_TAP_WANTS_PACKETS =
		1, /* traffic must go as MTU-sized packets, with timers running and nothing copied directly */
	SV_TAP_MAY_LOSE = 2
};

static inline uint32_t sv_fabric_tap(const struct sv_fabric *fabric, unsigned slot)
{
	return atomic_load_explicit(&fabric->page->tap[slot], memory_order_relaxed);
}

/* Whether this process or the one in `slot` asks that of the traffic between them. */
static inline bool sv_fabric_taps(const struct sv_fabric *fabric, unsigned slot, uint32_t flag)
{
	return (sv_fabric_tap(fabric, fabric->slot) | sv_fabric_tap(fabric, slot)) & flag;
}

/* These return 0 or an errno. The first two also write a sentence into `error`. */

/* Opens the fabric in a directory that exists, without taking part. */
int sv_fabric_open(struct sv_fabric *fabric, const char *path, char *error, size_t size);
/* Takes a slot. */
int sv_fabric_join(struct sv_fabric *fabric, char *error, size_t size);
/* Makes room for the counters of one of this process's shards. Joining does so for the first.
 * A full file system is no failure: the shard then goes uncounted. */
int sv_fabric_reserve_counters(struct sv_fabric *fabric, unsigned shard);
void sv_fabric_close(struct sv_fabric *fabric);
/* In a forked child, which has the descriptors but not the mappings. */
void sv_fabric_inherit(struct sv_fabric *fabric);
/*
 * Opens the parent's fabric, if this is a child that has changed its user or root and so could not find it again.
 * Otherwise closes what was inherited, and returns false.
 */
bool sv_fabric_reopen(struct sv_fabric *fabric);

/* Holds a name beside any others who do. Holding is not counted: one release ends it. */
int sv_name_share(struct sv_fabric *fabric, uint64_t name);
/* Holds a name, unless another process has claimed it: then EADDRINUSE. Those who only share it do not stand in the
 * way. */
int sv_name_claim(struct sv_fabric *fabric, uint64_t name);
/*
 * Like a claim, but with no holder to look up. Every call here costs time for each lock on the fabric, and the kernel
 * merges a process's consecutive reservations into one, so this is the way to hold thousands of names.
 */
int sv_name_reserve(struct sv_fabric *fabric, uint64_t name);
bool sv_name_is_reserved(struct sv_fabric *fabric, uint64_t name);
void sv_name_release(struct sv_fabric *fabric, uint64_t name);
/* Some slot that holds one of `count` consecutive names, this process included; or 0. */
unsigned sv_name_holder(struct sv_fabric *fabric, uint64_t name, uint64_t count);
void sv_name_holders(struct sv_fabric *fabric, uint64_t name, struct sv_slot_set *holders);

/* The process in another slot: -1 if there is none, and 0 if it is in a PID namespace that this one cannot see. */
pid_t sv_fabric_pid(struct sv_fabric *fabric, unsigned slot);
