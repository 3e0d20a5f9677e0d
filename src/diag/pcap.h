/* The capture file of --pcap, which all processes of a command append to. */
#pragma once

#include "packet/pkt.h"

/*
 * Opens the capture and gives it a header if it is empty. `fresh` empties it first, unless some process is writing to
 * it. Returns a descriptor, or -1 with the cause in `error`.
 */
int sv_pcap_open(const char *path, bool fresh, char *error, size_t size);

/*
 * Appends the packet as an Ethernet frame, with one write. The path's GIDs are its IP addresses. Returns 0 or an errno;
 * a packet whose memory is gone is left out.
 */
int sv_pcap_write(int fd, const struct sv_pkt *pkt, const struct sv_path *path);
