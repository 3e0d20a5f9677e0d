/* The last stretch of the tap: for each destination, a queue of packets that wait out a delay or a full link. */
#pragma once

#include "inject/inject.h"

#define SV_DELAY_MAX_PAYLOAD 4096

/* One allocation that also holds the payload, or NULL. */
struct sv_held *sv_held_copy(const struct sv_held *packet, sv_time due);

/* Whether the sender should wait. */
bool sv_delay_queue_is_full(struct sv_inject *inject, const struct sv_held *packet);
/* Sends the packet, now or later: SV_SENT or SV_SEND_LOST. */
enum sv_sent sv_delay_queue_send(struct sv_inject *inject, const struct sv_held *packet);

/* In a control call: waits until all is sent, but not for a peer that does not read. */
void sv_delay_queue_drain(struct sv_inject *inject);
void sv_delay_queue_discard(struct sv_inject *inject);

/* The tap's `unlocked`: writes the capture, and sends the packets that waited for that. */
void sv_delay_queue_write_capture(struct sv_tap *tap);
