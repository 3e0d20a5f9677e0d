/* The state behind --fault's packet faults and outages, and --pcap. It is all under the one lock that the shards then
 * share. */
#pragma once

#include "chaos/chaos.h"
#include "datapath/datapath.h"
#include "diag/fault_spec.h"

/* A packet with all that is needed to send it. Its payload is in pkt.data, and is not the program's memory. */
struct sv_held {
	TAILQ_ENTRY(sv_held) link;
	sv_time due;
	struct sv_io *io;
	struct sv_device *device;
	struct sv_route route;
	unsigned slot;
	uint64_t batch; /* of the capture, that must be written before it leaves */
	struct sv_pkt pkt;
};

TAILQ_HEAD(sv_held_list, sv_held);

/* Packets for one destination that wait out a delay, the capture or a full link. */
struct sv_delay_queue {
	struct sv_inject *inject;
	struct sv_held_list packets;
	struct sv_held *delayed; /* the first that has yet to be due and captured, or NULL */
	unsigned count;
	bool blocked; /* by the link */
	struct sv_timer timer;
};

/* At most one of each QP's packets is in each of these, oldest first. */
struct sv_hold_queue {
	struct sv_inject *inject;
	struct sv_held_list packets;
	struct sv_timer timer;
	sv_time wait;
};

struct sv_records_batch {
	uint8_t *bytes;
	size_t size, room;
};

/* Records gather under the lock, and whoever leaves it next writes them. */
struct sv_capture {
	int fd; /* or -1 */
	_Atomic bool unwritten;
	bool writing, overflowed;
	uint64_t taken, written, reminded_of; /* batches */
	struct sv_records_batch gathering, spare;
	struct sv_timer reminder;
};

struct sv_outages {
	sv_time opened_at;
	uint64_t requests;
	uint32_t done;                            /* a bit for each timed rule */
	unsigned ports_down, peers_lost, removed; /* a bit for each device */
	struct sv_timer timer;
};

struct sv_inject {
	struct sv_service service;
	struct sv_tap tap;
	struct sv_datapath *datapath;
	struct sv_node *node;
	bool observes;          /* for --strict or a sanitizer, which must see what each packet touches */
	bool set_while_running; /* packet faults began after peers may have connected */
	struct sv_chaos chaos;
	struct sv_faults faults;
	struct sv_outages outages;
	uint64_t seed;
	uint32_t mads_drawn;
	struct sv_capture capture;
	struct sv_hold_queue overtaken;
	/*
	 * A dropped ACK is sent after all if the process leaves before it is asked again. It was then only late, and a
	 * correct peer does not fail its last request for no better reason than that this side finished first.
	 */
	struct sv_hold_queue dropped_acks;
	struct sv_delay_queue delayed[SV_SLOTS]; /* number 0 is for the wire and for multicast */
};

void sv_inject_init(struct sv_inject *inject, struct sv_datapath *datapath);
/*
 * Once the process has joined: puts the tap in place if the settings ask for it, tells the fabric, and starts the
 * outages. Returns an errno, with the facts in sv_thread_why().
 */
int sv_inject_open(struct sv_inject *inject);
/* From now on packets may be lost: puts the tap in place, and tells the fabric. */
void sv_inject_lose_packets(struct sv_inject *inject);
