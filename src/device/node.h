/* The process as a node of the fabric: its adapter, its devices and its open contexts. */
#pragma once

#include "base/settings.h"
#include "core/shard.h"
#include "link/fabric.h"
#include "link/public.h"
#include "os/lock.h"
#include "os/poller.h"
#include "os/why.h"

/* What a device's port remembers of the host's interfaces. */
struct sv_port {
	char interface[16]; /* under --device-per-interface */
	bool surveyed;
	bool has_had_network; /* so loopback is not all there is */
	bool link_down, forced_down;
	uint8_t former[SV_MAX_GIDS][16]; /* the last address that left each index */
};

/* See device/gids.h. */
struct sv_ports {
	_Atomic uint32_t changes, followed; /* announcements by the kernel, and how many the ports reflect */
	bool watched, failed;
	struct sv_watch watch;
	sv_time refreshed_at;
	void (*address_left)(struct sv_device *device, const uint8_t gid[16]);
	char names[SV_MAX_DEVICES * 16]; /* the ports' interfaces, joined by commas */
	struct sv_port port[SV_MAX_DEVICES];
};

/* All but `events_lock` and `traffic_seen` change only under every shard's lock, so any one of those suffices to read.
 */
struct sv_node {
	struct sv_adapter adapter;
	_Atomic bool traffic_seen; /* or nobody asked to be told */
	bool joined;               /* a member of the fabric */
	struct sv_public *public;
	int public_fd;
	struct sv_settings settings;
	struct sv_fabric fabric;
	LIST_HEAD(, sv_open_context) contexts;
	struct sv_lock events_lock; /* between shards that raise asynchronous events. Nothing is taken under it. */
	struct sv_ports ports;
	unsigned timewait_lost;                           /* by --fault: a bit for each device */
	void (*device_removed)(struct sv_device *device); /* tells rdma_cm's ids */
	void (*take_fault_requests)(void);                /* for the progress thread, which holds no lock */
	struct sv_device unplugged[SV_MAX_DEVICES];       /* see struct sv_device */
	struct sv_device devices[SV_MAX_DEVICES];         /* the first settings.devices of them */
};

static inline struct sv_node *sv_node_of(struct sv_adapter *adapter)
{
	return sv_container_of(adapter, struct sv_node, adapter);
}

/* Creates a file in the launcher's directory for this command, if there is one: SV_MARK_TRAFFIC or SV_MARK_STRICT. */
sv_cold void sv_node_mark(const struct sv_node *node, const char *name);

static inline void sv_node_note_traffic(struct sv_node *node)
{
	if (sv_unlikely(!atomic_load_explicit(&node->traffic_seen, memory_order_relaxed))) {
		atomic_store_explicit(&node->traffic_seen, true, memory_order_relaxed);
		sv_node_mark(node, SV_MARK_TRAFFIC);
	}
}

/* Says in `why` that a system call failed, and returns `error`. `doing` completes "cannot ...". */
sv_cold int sv_refuse_system(int error, const char *doing);
