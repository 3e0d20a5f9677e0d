/* The Ethernet address to which the host would send a packet. */
#pragma once

#include "base/path.h"

#include <linux/if_ether.h>

/* That of the path's destination, or of the router on the way. May wait three seconds. Returns 0 or an errno. */
int sv_neighbour_find(const struct sv_path *path, uint8_t mac[ETH_ALEN]);
/* The interface's VLAN, or 0xffff if it is none. */
uint16_t sv_neighbour_vlan(unsigned ifindex);

/* Whether the path's next hop is a router. This only asks the kernel, and is no cancellation point. */
bool sv_neighbour_is_router(const struct sv_path *path);
