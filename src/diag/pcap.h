/* The capture file of --pcap, which all processes of a command append to. */
#pragma once

#include "packet/roce.h"

/*
 * Opens the capture and gives it a header if it is empty. `fresh` empties it first, unless some process is writing to
 * it. Returns a descriptor, or -1 with the cause in `error`.
 */
int sv_pcap_open(const char *path, bool fresh, char *error, size_t size);

#define SV_PCAP_MAX_RECORD (16 + 14 + SV_ROCE_MAX_FRAME)

/*
 * Writes the packet as the record of an Ethernet frame, and returns its size. The path's GIDs are its IP addresses. A
 * packet that is too long, or whose memory is gone, gives 0.
 */
size_t sv_pcap_format(const struct sv_pkt *pkt, const struct sv_path *path, uint8_t *out);
/* Appends whole records with one write. Returns 0 or an errno, also at the limit on a file's size. */
int sv_pcap_append(int fd, const void *records, size_t size);
