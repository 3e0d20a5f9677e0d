/* This process's part in --pcap. Without it, these do nothing. */
#pragma once

#include "inject/inject.h"

/* `identity` gets 30 bits that name the file, never 0. Returns an errno, with the facts in sv_thread_why(). */
int sv_capture_open(struct sv_inject *inject, uint32_t *identity);
void sv_capture_close(struct sv_inject *inject);

/* Whether departures should wait for the file. */
bool sv_capture_is_behind(const struct sv_inject *inject);
/*
 * Writes one batch, and leaves the shards' locks meanwhile. False if there is none, or another thread is at it. The
 * caller can bear that gap.
 */
bool sv_capture_write(struct sv_inject *inject);

/*
 * `slot` is the process at the other end, if it is on this fabric. The first returns the count of written batches at
 * which the packet is in the file.
 */
uint64_t sv_capture_departure(struct sv_inject *inject, const struct sv_pkt *pkt, const struct sv_route *route,
			      unsigned slot);
void sv_capture_arrival(struct sv_inject *inject, const struct sv_pkt *pkt, unsigned slot);
