/* The devices' identities and ports: names, GUIDs, LIDs, GID tables and MTU. */
#pragma once

#include "process/runtime.h"

/* Fills in sv_rt.devices. Needs the fabric's path, not a slot. Returns an errno, with the facts in sv_thread_why(). */
int sv_ports_create(void);

/*
 * Follows the interfaces, at most every 50 ms. An address keeps its index. An InfiniBand port has fe80:: and its GUID
 * at index 0 and the host's addresses after it; an Ethernet port has only the addresses.
 */
void sv_ports_refresh(void);

/* Takes a port down or up, and tells its contexts. Nothing passes a port that is down. */
void sv_port_set_down(struct sv_device *device, bool down);

/* What both the verbs and the view of sysfs report. */
void sv_port_describe(const struct sv_device *device, struct ibv_port_attr *attr);
void sv_firmware_version(char *text, size_t size);
