/* The last stretch of the tap: for each destination, a line of packets that wait out a delay or a full link. */
#pragma once

#include "process/runtime.h"

#define SV_DELAY_MAX_PAYLOAD 4096

/* A packet with all that is needed to send it. Its payload is in pkt.data, and is not the program's memory. */
struct sv_held {
	TAILQ_ENTRY(sv_held) link;
	sv_time due;
	struct sv_device *device;
	struct sv_route route;
	unsigned slot;
	bool captured;
	struct sv_pkt pkt;
};

TAILQ_HEAD(sv_held_list, sv_held);

/* One allocation that also holds the payload, or NULL. */
struct sv_held *sv_held_copy(const struct sv_held *packet, sv_time due);

/* Whether the sender should wait. */
bool sv_delay_queue_is_full(const struct sv_held *packet);
/* Sends the packet, now or later: SV_SENT or SV_SEND_LOST. */
enum sv_sent sv_delay_queue_send(const struct sv_held *packet);

/* Waits until all is sent, but not for a peer that does not read. */
void sv_delay_queue_drain(void);
void sv_delay_queue_discard(void);
