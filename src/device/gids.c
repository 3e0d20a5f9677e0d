/* Which interfaces a port has, which of their addresses it lists, and when it looks again. */
#include "device/gids.h"

#include "device/events.h"
#include "device/port.h"
#include "os/system.h"
#include "queue/qp.h"

#include <stdio.h>
#include <stdlib.h>

/* Without rtnetlink: system calls in a program that keeps asking, against how long it sees an old table. */
#define REFRESH (50 * SV_MS)

enum {
	MOST_HEADER_BYTES = 40 + 8 + 12 + 4 + 16 + 4 + 4, /* IPv6, UDP, BTH, XRCETH, RETH, ImmDt and ICRC */
};

static bool is_address(const struct sv_netif_addr *entry)
{
	return !sv_gid_equal(entry->gid, (const uint8_t[16]){ 0 });
}

static bool belongs_to(const struct sv_port *port, const struct sv_netif_addr *entry)
{
	return !*port->interface || !strcmp(port->interface, entry->name);
}

void sv_ports_survey(struct sv_node *node, struct sv_survey *survey)
{
	survey->changes = atomic_load(&node->ports.changes);
	survey->count =
		sv_netif_survey(*node->ports.names ? node->ports.names : sv_settings_interfaces(&node->settings),
				survey->addresses, SV_SURVEY_ROOM);
}

static bool has_interface(const struct sv_survey *survey, const char *name, size_t length)
{
	for (int i = 0; i < survey->count; i++)
		if (strlen(survey->addresses[i].name) == length && !memcmp(survey->addresses[i].name, name, length))
			return true;
	return false;
}

/* False if there are too many. */
static bool add_device(struct sv_node *node, const char *name, size_t length)
{
	struct sv_ports *ports = &node->ports;
	size_t used = strlen(ports->names);

	for (unsigned i = 0; i < node->settings.devices; i++)
		if (strlen(ports->port[i].interface) == length && !memcmp(ports->port[i].interface, name, length))
			return true;
	if (node->settings.devices == SV_MAX_DEVICES)
		return false;
	memcpy(ports->port[node->settings.devices++].interface, name, length);
	snprintf(ports->names + used, sizeof(ports->names) - used, "%s%.*s", used ? "," : "", (int)length, name);
	return true;
}

/* In the order of their indices, so that a device keeps its number whichever links are up. */
static bool add_every_interface(struct sv_node *node, const struct sv_survey *survey)
{
	for (unsigned last = 0;;) {
		const struct sv_netif_addr *next = NULL;

		for (const struct sv_netif_addr *at = survey->addresses; at < survey->addresses + survey->count; at++)
			if (!at->loopback && !sv_gid_is_link_local(at->gid) && at->ifindex > last &&
			    (!next || at->ifindex < next->ifindex))
				next = at;
		if (!next)
			return true;
		if (!add_device(node, next->name, strlen(next->name)))
			return false;
		last = next->ifindex;
	}
}

int sv_ports_choose(struct sv_node *node)
{
	struct sv_settings *settings = &node->settings;
	const char *names = sv_settings_interfaces(settings);
	static struct sv_survey survey; /* as in sv_ports_create() */
	bool fits = true;

	memset(node->ports.port, 0, sizeof(node->ports.port));
	*node->ports.names = 0;
	if (!names && !settings->device_per_interface)
		return 0;
	sv_ports_survey(node, &survey);
	if (survey.count < 0)
		return sv_refuse_system(-survey.count, "list the interfaces for --roce");
	settings->devices = settings->device_per_interface ? 0 : settings->devices;
	for (size_t length; names && *names; names += length + (names[length] == ',')) {
		length = strcspn(names, ",");
		if (!has_interface(&survey, names, length)) {
			sv_refuse(sv_thread_why(), SV_SYSTEM, "--roce cannot use %.*s: %s", (int)length, names,
				  strerror(ENODEV));
			return ENODEV;
		}
		fits &= !settings->device_per_interface || add_device(node, names, length);
	}
	fits &= names || add_every_interface(node, &survey);
	settings->devices += !settings->devices; /* loopback is all there is */
	if (fits)
		return 0;
	return sv_refuse(sv_thread_why(), SV_BAD_ARGUMENT,
			 "--device-per-interface makes at most %d devices, and there are more interfaces than that; "
			 "choose some with --roce=IFACE,IFACE",
			 SV_MAX_DEVICES);
}

/*
 * Programs take any GID that is listed, so under --roce each must reach other hosts. One that is listed already stays
 * while its link is down, as does one whose interface was asked for.
 */
static bool deserves_entry(const struct sv_device *device, const struct sv_port *port,
			   const struct sv_netif_addr *entry)
{
	const struct sv_settings *settings = &sv_node_of(device->adapter)->settings;

	if (!is_address(entry) || !belongs_to(port, entry))
		return false;
	if (!settings->roce)
		return entry->up;
	if (*port->interface || sv_settings_interfaces(settings))
		return true;
	if (entry->loopback)
		return !port->has_had_network;
	return entry->carrier || sv_gid_index(device, entry->gid) >= 0;
}

static bool is_still_there(const struct sv_gid *gid, const struct sv_netif_addr *const *entries, int count)
{
	for (int i = 0; i < count; i++)
		if (sv_gid_equal(gid->raw, entries[i]->gid) && gid->ifindex == entries[i]->ifindex)
			return true;
	return false;
}

/* Gives an address the first free index, or with `only_former` the one that it had before. */
static bool enter(struct sv_device *device, const struct sv_port *port, const struct sv_netif_addr *entry,
		  bool only_former)
{
	if (sv_gid_index(device, entry->gid) >= 0)
		return false;
	for (int i = 0; i < SV_MAX_GIDS; i++) {
		if (sv_gid_in_use(&device->gids[i]) || (only_former && !sv_gid_equal(port->former[i], entry->gid)))
			continue;
		memcpy(device->gids[i].raw, entry->gid, sizeof(entry->gid));
		device->gids[i].ifindex = entry->ifindex;
		return true;
	}
	return false;
}

/* Returns whether the table changed. */
static bool fill_table(struct sv_device *device, struct sv_port *port, const struct sv_netif_addr *const *entries,
		       int count)
{
	struct sv_node *node = sv_node_of(device->adapter);
	bool changed = false;

	for (int i = device->ethernet ? 0 : 1; i < SV_MAX_GIDS; i++) {
		if (!sv_gid_in_use(&device->gids[i]) || is_still_there(&device->gids[i], entries, count))
			continue;
		memcpy(port->former[i], device->gids[i].raw, sizeof(port->former[i]));
		device->gids[i] = (struct sv_gid){ 0 };
		changed = true;
		if (node->settings.roce && node->ports.address_left)
			node->ports.address_left(device, port->former[i]);
	}
	for (int i = 0; i < count; i++)
		changed |= enter(device, port, entries[i], true);
	for (int i = 0; i < count; i++)
		changed |= enter(device, port, entries[i], false);
	return changed;
}

static void follow(struct sv_node *node, struct sv_device *device, const struct sv_survey *survey)
{
	const struct sv_netif_addr *entries[SV_SURVEY_ROOM], *end = survey->addresses + survey->count;
	struct sv_port *port = &node->ports.port[device->index];
	uint32_t mtu = node->adapter.limits.max_mtu;
	bool carrier = false, changed;
	int count = 0;

	for (const struct sv_netif_addr *entry = survey->addresses; entry < end; entry++)
		port->has_had_network |= entry->carrier && !entry->loopback;
	for (const struct sv_netif_addr *entry = survey->addresses; entry < end; entry++) {
		if (deserves_entry(device, port, entry))
			entries[count++] = entry;
		else if (is_address(entry) || !belongs_to(port, entry))
			continue;
		carrier |= entry->carrier;
		while (node->settings.roce && mtu > 256 && mtu + MOST_HEADER_BYTES > entry->mtu)
			mtu /= 2;
	}
	device->active_mtu = sv_mtu_of(mtu);
	changed = fill_table(device, port, entries, count);
	if (changed && device->ethernet && port->surveyed)
		sv_port_event(device, IBV_EVENT_GID_CHANGE);
	port->surveyed = true;
	/* A host with no network at all still has its own processes to talk to. */
	sv_port_set_link(device, carrier || !node->settings.roce ||
					 (!port->has_had_network && !*port->interface &&
					  !sv_settings_interfaces(&node->settings)));
}

void sv_ports_follow(struct sv_node *node, const struct sv_survey *survey)
{
	struct sv_ports *ports = &node->ports;

	/* Another thread may have followed a later survey meanwhile. */
	if ((int32_t)(survey->changes - ports->followed) < 0)
		return;
	ports->followed = survey->changes;
	ports->refreshed_at = sv_now();
	ports->failed = survey->count < 0;
	for (unsigned i = 0; i < node->settings.devices && !ports->failed; i++)
		follow(node, &node->devices[i], survey);
}

static void take_announcements(struct sv_watch *watch)
{
	if (sv_netif_drain(watch->fd))
		sv_container_of(watch, struct sv_ports, watch)->changes++;
}

void sv_ports_watch(struct sv_node *node, struct sv_poller *poller)
{
	struct sv_ports *ports = &node->ports;

	if (!node->settings.roce)
		return;
	ports->watch = (struct sv_watch){ sv_netif_subscribe(), take_announcements };
	ports->watched = ports->watch.fd >= 0 && !sv_poller_add(poller, &ports->watch);
	if (ports->watched)
		ports->changes++; /* for whatever came before the subscription */
	else if (ports->watch.fd >= 0)
		sv_close(ports->watch.fd);
}

void sv_ports_unwatch(struct sv_node *node)
{
	if (node->ports.watched)
		sv_close(node->ports.watch.fd);
	node->ports.watched = false;
}

struct request {
	struct sv_node *node;
	struct sv_survey survey;
};

static void take_survey(void *argument)
{
	struct request *request = argument;

	sv_ports_survey(request->node, &request->survey);
}

void sv_ports_refresh(struct sv_node *node)
{
	struct sv_ports *ports = &node->ports;
	struct request *request;

	if (ports->watched)
		take_announcements(&ports->watch);
	if (!sv_ports_are_stale(node) &&
	    ((ports->watched && !ports->failed) || sv_now() - ports->refreshed_at <= REFRESH))
		return;
	if (!(request = malloc(sizeof(*request))))
		return;
	request->node = node;
	node->adapter.ops->unlocked(&node->adapter, take_survey, request);
	sv_ports_follow(node, &request->survey);
	free(request);
}

struct sv_device *sv_device_with_address(struct sv_node *node, const uint8_t gid[16])
{
	for (unsigned i = 0; i < node->settings.devices; i++)
		if (sv_gid_index(&node->devices[i], gid) >= 0)
			return &node->devices[i];
	return NULL;
}

struct sv_device *sv_device_for_address(struct sv_node *node, const uint8_t gid[16])
{
	struct sv_device *device =
		node->settings.device_per_interface ? sv_device_with_address(node, gid) : node->devices;

	for (unsigned i = 0; i < node->settings.devices && !device; i++)
		if (!node->devices[i].down)
			device = &node->devices[i];
	return device ? device : node->devices;
}
