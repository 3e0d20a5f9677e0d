/* The three kinds of UDP socket that the wire uses. Each function returns a descriptor or a negative errno. */
#pragma once

#include "base/path.h"

#include <netinet/in.h>

/* <linux/in6.h> has it, but clashes with glibc's headers. */
#ifndef IPV6_FLOWINFO
#define IPV6_FLOWINFO 11
#endif

/* Binds port 4791 of every address. The `first` fails if anything else has the port; the others then share it. */
int sv_udp_open_receiver(bool first, bool offload);

/* Receives what is sent to one multicast group on one interface, for as long as it is open. */
int sv_udp_open_group(const uint8_t mgid[16], unsigned ifindex);

/* Sends, and receives nothing. `port` says which of this process's senders it is, and returns one in RoCEv2's range. */
int sv_udp_open_sender(bool ipv4, uint16_t *port);

/* Whether the kernel can cut one send into many datagrams. */
bool sv_udp_can_segment(int fd);
