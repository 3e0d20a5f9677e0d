/* The devices' identities and ports: names, GUIDs, LIDs, GID tables and MTU. */
#pragma once

#include "device/node.h"

/* Fills in node->devices. Needs the fabric's path, not a slot. Returns an errno, with the facts in sv_thread_why(). */
int sv_ports_create(struct sv_node *node);

/*
 * Follows the interfaces, at most every 50 ms. An address keeps its index. An InfiniBand port has fe80:: and its GUID
 * at index 0 and the host's addresses after it; an Ethernet port has only the addresses. The first leaves every lock
 * while it asks the kernel. The second is for the data path, which cannot.
 */
void sv_ports_refresh(struct sv_node *node);
void sv_ports_refresh_locked(struct sv_node *node);

/* Takes a port down or up, and tells its contexts. Nothing passes a port that is down. Under every shard's lock. */
void sv_port_set_down(struct sv_device *device, bool down);

/* What both the verbs and the view of sysfs report. */
void sv_port_describe(const struct sv_device *device, struct ibv_port_attr *attr);
void sv_firmware_version(char *text, size_t size);
