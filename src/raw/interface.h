/* A port's packet socket, by which frames leave and arrive on a network interface under --roce. */
#pragma once

#include "datapath/datapath.h"
#include "flow/rule.h"

struct sv_interface {
	struct sv_watch watch; /* its descriptor is -1 while frames stay on the fabric */
	struct sv_device *device;
	unsigned users; /* raw QPs */
	int index;
	bool listening;
	uint8_t mac[6];
};

/* Opens the first Ethernet interface that gives the device a GID. Returns an errno, with the facts in the `why`. */
int sv_interface_open(struct sv_interface *interface, struct sv_device *device);
/* Begins to queue what arrives. */
int sv_interface_listen(struct sv_interface *interface);
/* Has the interface's own filter let through what a rule asks for, or no longer. */
void sv_interface_admit(const struct sv_interface *interface, const struct sv_flow_rule *rule, bool admit);

/* Neither waits, nor is a cancellation point. A frame that is not taken is counted. */
void sv_interface_send(const struct sv_interface *interface, const uint8_t *frame, uint32_t length);
/*
 * Reads a frame into `room`, which has `most` + SV_VLAN_BYTES bytes, and makes it what it would be on a cable. Returns
 * its length, 0 for one that is passed over, or -1 if none waits.
 */
int sv_interface_receive(const struct sv_interface *interface, uint8_t *room, uint32_t most, uint8_t **frame);
