/* A probe is one packet to another host, sent so that we learn if nothing there has the RoCE port open. */
#pragma once

#include "packet/roce.h"

/* Returns a descriptor, which the caller closes, or -1 if the packet could not be sent. */
int sv_udp_probe(const struct sv_pkt *pkt, const struct sv_path *path);

/* Whether the host has said by now that the port is closed. */
bool sv_udp_probe_was_refused(int fd);
