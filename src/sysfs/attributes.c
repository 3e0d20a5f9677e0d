/* What the view of sysfs holds, in the kernel's formats. */
#include <fcntl.h>
#include <inttypes.h>
#include <net/if.h>
#include <stdio.h>
#include <unistd.h>

#include "base/sysfs_view.h"
#include "core/address.h"
#include "device/port.h"
#include "link/counters.h"
#include "os/fabric_dir.h"
#include "os/netif.h"
#include "sysfs/tree.h"

#define PORT_FOLDER SV_VIEW_SYS "/%s/ports/%u"
#define HEX_GROUPS_SIZE 40

/* Four digits to a group, as GUIDs and GIDs are shown. */
static const char *hex_groups(const void *object, size_t size, char text[HEX_GROUPS_SIZE])
{
	const uint8_t *bytes = object;
	int used = 0;

	for (size_t i = 0; i < size; i += 2)
		used += snprintf(text + used, HEX_GROUPS_SIZE - used, "%s%02x%02x", i ? ":" : "", bytes[i],
				 bytes[i + 1]);
	return text;
}

static void describe_node(struct sv_sysfs *sysfs, const struct sv_device *device)
{
	uint64_t guid = htobe64(device->guid);
	char text[HEX_GROUPS_SIZE], folder[128];

	/* Not under /sys/devices/virtual, whose devices hwloc leaves out. */
	snprintf(folder, sizeof(folder), "/sys/devices/softverbs/infiniband/%s", device->ibv.name);
	sv_sysfs_enter(sysfs, SV_VIEW_SYS);
	sv_sysfs_link_folder(sysfs, device->ibv.name, folder);

	sv_sysfs_enter(sysfs, SV_VIEW_SYS "/%s", device->ibv.name);
	sv_sysfs_file(sysfs, "node_type", "1: CA");
	sv_sysfs_file(sysfs, "node_desc", "%s", device->ibv.name);
	sv_sysfs_file(sysfs, "node_guid", "%s", hex_groups(&guid, sizeof(guid), text));
	sv_sysfs_file(sysfs, "sys_image_guid", "%s", text);
	sv_firmware_version(text, sizeof(text));
	sv_sysfs_file(sysfs, "fw_ver", "%s", text);
	sv_sysfs_file(sysfs, "hca_type", "softverbs");
	sv_sysfs_file(sysfs, "hw_rev", "0x1");
	sv_sysfs_file(sysfs, "board_id", "softverbs");

	sv_sysfs_enter(sysfs, SV_VIEW_DEV);
	sv_sysfs_link(sysfs, device->ibv.dev_name, "/dev/null");
	sv_sysfs_link(sysfs, "rdma_cm", "/dev/null");
}

/* Under --mlx5 they are those of a ConnectX-5, by which UCX picks its transports. */
static void describe_pci_ids(struct sv_sysfs *sysfs)
{
	const struct sv_node *node = sysfs->node;

	sv_sysfs_file(sysfs, "vendor", "0x%04x", node->settings.mlx5 ? 0x15b3 : node->adapter.limits.vendor_id);
	sv_sysfs_file(sysfs, "device", "0x%04x", node->settings.mlx5 ? 0x1017 : node->adapter.limits.vendor_part_id);
}

/* Every processor is near. The mask has 32 of them to a word, the highest first. */
static void describe_bus(struct sv_sysfs *sysfs, const struct sv_device *device)
{
	unsigned cpus = sv_min(sv_max(sysconf(_SC_NPROCESSORS_CONF), 1), 416);
	char mask[128];
	int used = snprintf(mask, sizeof(mask), "%x", UINT32_MAX >> (31 - (cpus - 1) % 32));

	for (unsigned word = (cpus - 1) / 32; word; word--)
		used += snprintf(mask + used, sizeof(mask) - used, ",ffffffff");
	sv_sysfs_enter(sysfs, SV_VIEW_SYS "/%s/device", device->ibv.name);
	sv_sysfs_file(sysfs, "local_cpus", "%s", mask);
	sv_sysfs_file(sysfs, "local_cpulist", "0-%u", cpus - 1);
	sv_sysfs_file(sysfs, "numa_node", "-1");
	describe_pci_ids(sysfs);
	if (!sysfs->node->settings.mlx5)
		return;
	/* UCX looks in the parent device, which for an adapter is its PCI function. */
	sv_sysfs_enter(sysfs, "/sys/devices/softverbs");
	describe_pci_ids(sysfs);
}

/* Programs expect one interface to a port, so they get the one with the most widely reachable address. */
static void describe_interface(struct sv_sysfs *sysfs, const struct sv_device *device)
{
	const struct sv_node *node = sysfs->node;
	const char *own = node->ports.port[device->index].interface;
	struct sv_netif_addr best;

	sv_sysfs_enter(sysfs, SV_VIEW_SYS "/%s/device/net", device->ibv.name);
	if (!sv_sysfs_wants_folder(sysfs) ||
	    (*own ? sv_netif_survey(own, &best, 1)
		  : sv_netif_list(sv_settings_interfaces(&node->settings), &best, 1)) != 1)
		return;
	sv_sysfs_enter(sysfs, SV_VIEW_SYS "/%s/device/net/%s", device->ibv.name, best.name);
	sv_sysfs_file(sysfs, "dev_id", "0x0");
	sv_sysfs_file(sysfs, "dev_port", "0");
	sv_sysfs_file(sysfs, "ifindex", "%u", best.ifindex);
}

static void describe_port(struct sv_sysfs *sysfs, const struct sv_device *device, unsigned number)
{
	struct ibv_port_attr port;

	sv_port_describe(device, number, &port);
	sv_sysfs_enter(sysfs, PORT_FOLDER, device->ibv.name, number);
	sv_sysfs_file(sysfs, "state", port.state == IBV_PORT_DOWN ? "1: DOWN" : "4: ACTIVE");
	sv_sysfs_file(sysfs, "phys_state", port.state == IBV_PORT_DOWN ? "3: Disabled" : "5: LinkUp");
	sv_sysfs_file(sysfs, "link_layer", device->ethernet ? "Ethernet" : "InfiniBand");
	sv_sysfs_file(sysfs, "rate", "100 Gb/sec (4X EDR)");
	sv_sysfs_file(sysfs, "lid", "0x%x", port.lid);
	sv_sysfs_file(sysfs, "lid_mask_count", "%u", port.lmc);
	sv_sysfs_file(sysfs, "sm_lid", "0x%x", port.sm_lid);
	sv_sysfs_file(sysfs, "sm_sl", "%u", port.sm_sl);
	sv_sysfs_file(sysfs, "cap_mask", "0x%08x", port.port_cap_flags);
	sv_sysfs_file(sysfs, "pkeys/0", "0xffff");
}

static void describe_gids(struct sv_sysfs *sysfs, const struct sv_device *device, unsigned number)
{
	sv_sysfs_enter(sysfs, PORT_FOLDER, device->ibv.name, number);
	for (unsigned i = 0; i < SV_MAX_GIDS; i++) {
		const struct sv_gid *gid = &device->gids[i];
		char name[32], text[HEX_GROUPS_SIZE];

		snprintf(name, sizeof(name), "gids/%u", i);
		sv_sysfs_file(sysfs, name, "%s", hex_groups(gid->raw, sizeof(gid->raw), text));
		snprintf(name, sizeof(name), "gid_attrs/types/%u", i);
		if (sv_gid_in_use(gid))
			sv_sysfs_file(sysfs, name, device->ethernet ? "RoCE v2" : "IB/RoCE v1");
		else
			sv_sysfs_remove(sysfs, name);
		snprintf(name, sizeof(name), "gid_attrs/ndevs/%u", i);
		if (device->ethernet && sv_gid_in_use(gid) && if_indextoname(gid->ifindex, text))
			sv_sysfs_file(sysfs, name, "%s", text);
		else
			sv_sysfs_remove(sysfs, name);
	}
}

static void sum_counters(const struct sv_sysfs *sysfs, unsigned device, uint64_t sum[SV_COUNTERS_USED])
{
	int fabric = open(sysfs->fabric, O_PATH | O_DIRECTORY | O_CLOEXEC), directory;

	if (fabric < 0)
		return;
	directory = openat(fabric, SV_MEMBERS_DIR, O_PATH | O_DIRECTORY | O_CLOEXEC);
	close(fabric);
	if (directory < 0)
		return;
	sv_counters_add(directory, 0, device, sum);
	close(directory);
}

static void describe_counters(struct sv_sysfs *sysfs, const struct sv_device *device, unsigned number)
{
#define NAME(identifier, name, meaning) name,
	static const char *const names[] = { SV_COUNTERS(NAME) };
	/* What cannot happen without a cable. */
	static const char *const zeros[] = {
		"symbol_error",
		"link_error_recovery",
		"link_downed",
		"local_link_integrity_errors",
		"excessive_buffer_overrun_errors",
		"port_rcv_remote_physical_errors",
		"port_rcv_switch_relay_errors",
		"port_rcv_constraint_errors",
		"port_xmit_constraint_errors",
		"port_xmit_wait",
		"VL15_dropped",
	};
	uint64_t sum[SV_COUNTERS_USED] = { 0 };

	sv_sysfs_enter(sysfs, PORT_FOLDER "/counters", device->ibv.name, number);
	bool wanted = sv_sysfs_wants_folder(sysfs);

	sv_sysfs_enter(sysfs, PORT_FOLDER "/hw_counters", device->ibv.name, number);
	if (!wanted && !sv_sysfs_wants_folder(sysfs))
		return;
	/* The device counts once for all its ports. */
	if (number == sv_first_plugged_port(&sysfs->node->adapter.limits))
		sum_counters(sysfs, device->index, sum);
	for (size_t i = 0; i < SV_COUNT(names); i++)
		sv_sysfs_file(sysfs, names[i], "%" PRIu64, sum[i]);

	sv_sysfs_enter(sysfs, PORT_FOLDER "/counters", device->ibv.name, number);
	/* InfiniBand counts data in words of four bytes. */
	sv_sysfs_file(sysfs, "port_xmit_data", "%" PRIu64, (sum[SV_COUNT_TX_BYTES] + 3) / 4);
	sv_sysfs_file(sysfs, "port_rcv_data", "%" PRIu64, (sum[SV_COUNT_RX_BYTES] + 3) / 4);
	sv_sysfs_file(sysfs, "port_xmit_packets", "%" PRIu64, sum[SV_COUNT_TX_PACKETS]);
	sv_sysfs_file(sysfs, "port_rcv_packets", "%" PRIu64, sum[SV_COUNT_RX_PACKETS]);
	sv_sysfs_file(sysfs, "port_xmit_discards", "%" PRIu64, sum[SV_COUNT_DROP_NO_ROUTE]);
	sv_sysfs_file(sysfs, "port_rcv_errors", "%" PRIu64, sum[SV_COUNT_DROP_MALFORMED] + sum[SV_COUNT_DROP_ICRC]);
	for (size_t i = 0; i < SV_COUNT(zeros); i++)
		sv_sysfs_file(sysfs, zeros[i], "0");
}

void sv_sysfs_describe(struct sv_sysfs *sysfs)
{

	for (unsigned i = 0; i < sysfs->node->settings.devices; i++) {
		const struct sv_device *device = &sysfs->devices[i];

		describe_node(sysfs, device);
		describe_bus(sysfs, device);
		describe_interface(sysfs, device);
		for (unsigned port = 1; port <= sysfs->node->adapter.limits.phys_port_cnt; port++) {
			describe_port(sysfs, device, port);
			describe_gids(sysfs, device, port);
			describe_counters(sysfs, device, port);
		}
	}
}
