/* The devices' identities and ports: names, GUIDs, LIDs, GID tables and MTU. */
#pragma once

#include "device/node.h"

/* Fills in node->devices. Needs the fabric's path, not a slot. Returns an errno, with the facts in sv_thread_why(). */
int sv_ports_create(struct sv_node *node);

/* In a control call: brings the ports up to date. It leaves every lock if it must ask the kernel. */
void sv_ports_refresh(struct sv_node *node);

/* The first device whose port lists the address, or NULL. */
struct sv_device *sv_device_with_address(struct sv_node *node, const uint8_t gid[16]);
/* The device that rdma_cm uses for a local address. One that no port lists, such as loopback, gets any that is up. */
struct sv_device *sv_device_for_address(struct sv_node *node, const uint8_t gid[16]);

/*
 * A port is down while it is taken down, or has no link. Its contexts are told, and nothing passes it. Under every
 * shard's lock.
 */
void sv_port_set_down(struct sv_device *device, bool down);
void sv_port_set_link(struct sv_device *device, bool up);

/* What this process has counted for the device. */
uint64_t sv_device_count(const struct sv_device *device, enum sv_counter which);

/* What both the verbs and the view of sysfs report. */
void sv_port_describe(const struct sv_device *device, unsigned port, struct ibv_port_attr *attr);
void sv_firmware_version(char *text, size_t size);
