/* The devices' identities, and their ports' state. */
#include "device/port.h"

#include "device/events.h"
#include "device/gids.h"
#include "queue/qp.h"

#include <endian.h>
#include <stdio.h>
#include <stdlib.h>

enum {
	WIDTH_4X = 2,
	SPEED_EDR = 32,
	PHYSICAL_DISABLED = 3,
	PHYSICAL_LINK_UP = 5,
	SUBNET_TIMEOUT = 18,
	LID_BLOCKS = (SV_FIRST_MULTICAST_LID - 1) / SV_MAX_DEVICES,
};

/* Every process on a fabric derives the same. Another fabric has other numbers, so a foreign address is known as such.
 */
static void name_device(struct sv_node *node, unsigned index, uint64_t identity)
{
	struct sv_device *device = &node->devices[index];
	struct ibv_device *ibv = &device->ibv;
	uint64_t guid = (uint64_t)sv_default_limits.vendor_id << 40 | (identity >> 32) << 8 | (index + 1);
	union ibv_gid gid = { .global = { htobe64(UINT64_C(0xfe80) << 48), htobe64(guid) } };

	ibv->node_type = IBV_NODE_CA;
	ibv->transport_type = IBV_TRANSPORT_IB;
	snprintf(ibv->name, sizeof(ibv->name), "softverbs%u", index);
	snprintf(ibv->dev_name, sizeof(ibv->dev_name), "uverbs%u", index);
	snprintf(ibv->dev_path, sizeof(ibv->dev_path), "/sys/class/infiniband_verbs/uverbs%u", index);
	snprintf(ibv->ibdev_path, sizeof(ibv->ibdev_path), "/sys/class/infiniband/softverbs%u", index);
	device->adapter = &node->adapter;
	device->index = (uint8_t)index;
	device->guid = guid;
	device->down = false;
	device->unplugged = &node->unplugged[index];
	device->ethernet = node->settings.roce || node->adapter.limits.ethernet;
	device->lid = device->ethernet ? 0 : (uint16_t)((uint32_t)identity % LID_BLOCKS * SV_MAX_DEVICES + index + 1);
	memset(device->gids, 0, sizeof(device->gids));
	if (!device->ethernet)
		memcpy(device->gids[0].raw, gid.raw, 16);
}

int sv_ports_create(struct sv_node *node)
{
	static struct sv_survey survey; /* too large for a coroutine's stack; the control lock covers it */
	int error = sv_ports_choose(node);

	if (error)
		return error;
	for (unsigned i = 0; i < node->settings.devices; i++)
		name_device(node, i, atomic_load(&node->fabric.page->identity));
	sv_ports_survey(node, &survey);
	sv_ports_follow(node, &survey);
	if (survey.count < 0 && node->settings.roce)
		return sv_refuse_system(-survey.count, "list the interfaces for --roce");
	return 0;
}

/* What peers may copy directly, and what the fast path may take, depends on the port's state. */
static void republish_qps(const struct sv_device *device)
{
	for (unsigned i = 0; i < SV_SHARDS; i++) {
		const struct sv_table *qps = &device->adapter->shards[i]->qps;

		for (uint32_t index = 1; index < qps->used; index++) {
			struct sv_qp *qp = sv_table_get(qps, index);

			if (qp && qp->device == device)
				sv_qp_publish(qp);
		}
	}
}

uint64_t sv_device_count(const struct sv_device *device, enum sv_counter which)
{
	uint64_t sum = 0;

	for (unsigned i = 0; i < SV_SHARDS; i++)
		sum += sv_counter_read(&device->adapter->shards[i]->counters[device->index], which);
	return sum;
}

static struct sv_port *port_of(const struct sv_device *device)
{
	return &sv_node_of(device->adapter)->ports.port[device->index];
}

static void update_state(struct sv_device *device)
{
	bool down = port_of(device)->forced_down || port_of(device)->link_down;

	if (device->down == down)
		return;
	device->down = down;
	republish_qps(device);
	sv_port_event(device, down ? IBV_EVENT_PORT_ERR : IBV_EVENT_PORT_ACTIVE);
}

void sv_port_set_down(struct sv_device *device, bool down)
{
	port_of(device)->forced_down = down;
	update_state(device);
}

void sv_port_set_link(struct sv_device *device, bool up)
{
	port_of(device)->link_down = !up;
	update_state(device);
}

void sv_port_describe(const struct sv_device *device, unsigned port, struct ibv_port_attr *attr)
{
	bool down = device->down || sv_port_is_unplugged(&device->adapter->limits, port);

	memset(attr, 0, sizeof(*attr));
	attr->state = down ? IBV_PORT_DOWN : IBV_PORT_ACTIVE;
	attr->phys_state = down ? PHYSICAL_DISABLED : PHYSICAL_LINK_UP;
	attr->max_mtu = sv_mtu_of(device->adapter->limits.max_mtu);
	attr->active_mtu = device->active_mtu;
	attr->gid_tbl_len = SV_MAX_GIDS;
	attr->port_cap_flags = IBV_PORT_CM_SUP | (device->ethernet ? IBV_PORT_IP_BASED_GIDS : 0);
	attr->max_msg_sz = device->adapter->limits.max_msg_sz;
	attr->qkey_viol_cntr = (uint32_t)sv_device_count(device, SV_COUNT_DROP_QKEY);
	attr->pkey_tbl_len = 1;
	attr->lid = attr->sm_lid = device->lid;
	attr->max_vl_num = 1;
	attr->subnet_timeout = device->ethernet ? 0 : SUBNET_TIMEOUT;
	attr->active_width = WIDTH_4X;
	attr->active_speed = SPEED_EDR;
	attr->link_layer = device->ethernet ? IBV_LINK_LAYER_ETHERNET : IBV_LINK_LAYER_INFINIBAND;
	attr->flags = device->ethernet ? IBV_QPF_GRH_REQUIRED : 0;
}

void sv_firmware_version(char *text, size_t size)
{
	char *rest;
	unsigned long major = strtoul(SOFTVERBS_VERSION, &rest, 10), minor = strtoul(rest + 1, &rest, 10);

	snprintf(text, size, "%lu.%lu.%03lu", major, minor, strtoul(rest + 1, NULL, 10));
}
