/* This process's part in --pcap. Without it, these do nothing. */
#pragma once

#include "inject/inject.h"

/* `identity` gets 30 bits that name the file, never 0. Returns an errno, with the facts in sv_thread_why(). */
int sv_capture_open(struct sv_inject *inject, uint32_t *identity);
void sv_capture_close(struct sv_inject *inject);

/* `slot` is the process at the other end, if it is on this fabric. */
void sv_capture_departure(struct sv_inject *inject, const struct sv_pkt *pkt, const struct sv_route *route,
			  unsigned slot);
void sv_capture_arrival(struct sv_inject *inject, const struct sv_pkt *pkt, unsigned slot);
