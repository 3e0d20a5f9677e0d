/* Multicast from other hosts: a socket for each group on each interface, read by the progress thread. */
#include "link/roce/wire_state.h"

#include "core/address.h"
#include "link/roce/udp_socket.h"

#include <stdlib.h>
#include <unistd.h>

struct sv_wire_group {
	LIST_ENTRY(sv_wire_group) link;
	struct sv_watch watch;
	struct sv_wire *wire;
	uint8_t gid[16];
};

static void group_ready(struct sv_watch *watch)
{
	sv_wire_drain(sv_container_of(watch, struct sv_wire_group, watch)->wire, watch->fd);
}

static int join_on(struct sv_wire *wire, const uint8_t gid[16], unsigned ifindex)
{
	struct sv_wire_group *group = calloc(1, sizeof(*group));
	int error;

	if (!group)
		return ENOMEM;
	group->wire = wire;
	memcpy(group->gid, gid, sizeof(group->gid));
	group->watch = (struct sv_watch){ sv_udp_open_group(gid, ifindex), group_ready };
	error = group->watch.fd < 0 ? -group->watch.fd : sv_poller_add(wire->user.poller, &group->watch);
	if (!error) {
		LIST_INSERT_HEAD(&wire->groups, group, link);
		return 0;
	}
	if (group->watch.fd >= 0)
		close(group->watch.fd);
	free(group);
	return error;
}

/* Whether an entry of the GID table is its interface's first in that family. */
static bool stands_for_interface(const struct sv_gid *gids, size_t index, bool ipv4)
{
	for (size_t i = 0; i <= index; i++)
		if (sv_gid_in_use(&gids[i]) && gids[i].ifindex == gids[index].ifindex &&
		    sv_gid_is_ipv4(gids[i].raw) == ipv4)
			return i == index;
	return false;
}

static int join_on_port(struct sv_wire *wire, const uint8_t gid[16], const struct sv_gid *gids)
{
	for (size_t i = 0; i < SV_MAX_GIDS; i++) {
		int error = stands_for_interface(gids, i, sv_gid_is_ipv4_group(gid))
				    ? join_on(wire, gid, gids[i].ifindex)
				    : 0;

		/* An interface may have gone, or a group's scope may be none that IP knows. It still works locally. */
		if (error && error != ENODEV && error != EINVAL && error != EADDRNOTAVAIL) {
			sv_wire_leave(wire, gid);
			sv_refuse(sv_thread_why(), SV_SYSTEM, "cannot join the multicast group %s on %s: %s",
				  sv_gid_text(gid).text, sv_gid_text(gids[i].raw).text, strerror(error));
			return error;
		}
	}
	return 0;
}

int sv_wire_join(struct sv_wire *wire, const uint8_t gid[16])
{
	const struct sv_node *node = wire->user.node;
	unsigned distinct = node->settings.device_per_interface ? node->settings.devices : 1;
	int error = 0;

	for (unsigned i = 0; i < distinct && !error; i++)
		error = join_on_port(wire, gid, node->devices[i].gids);
	return error;
}

/* NULL stands for every group. */
static void close_sockets(struct sv_wire *wire, const uint8_t *gid, bool forked)
{
	for (struct sv_wire_group *group = LIST_FIRST(&wire->groups), *next; group; group = next) {
		next = LIST_NEXT(group, link);
		if (gid && !sv_gid_equal(group->gid, gid))
			continue;
		if (!forked)
			sv_poller_remove(wire->user.poller, &group->watch);
		close(group->watch.fd);
		LIST_REMOVE(group, link);
		free(group);
	}
}

void sv_wire_leave(struct sv_wire *wire, const uint8_t gid[16])
{
	close_sockets(wire, gid, false);
}

void sv_wire_groups_close(struct sv_wire *wire, bool forked)
{
	close_sockets(wire, NULL, forked);
}
