/* Attachments to multicast groups, and the copying of a datagram to each member. */

#include "mcast/groups.h"

#include "engine/engine.h"

#include "link/shm/peer.h"

#include <stdlib.h>

struct sv_group {
	LIST_ENTRY(sv_group) link;
	uint8_t gid[16];
	unsigned count;
	struct sv_qp *qps[];
};

/* An IPv4 group has two spellings. */
static void canonical(uint8_t out[16], const uint8_t gid[16])
{
	memcpy(out, gid, 16);
	if (sv_gid_is_ipv4_group(gid))
		out[0] = out[1] = 0;
}

static uint64_t name_of(const uint8_t gid[16])
{
	uint64_t halves[2];

	canonical((uint8_t *)halves, gid);
	return sv_name(SV_NAME_GROUP, sv_mix(sv_mix(halves[0]) ^ halves[1]));
}

static struct sv_group *find(const struct sv_mcast *mcast, const uint8_t gid[16])
{
	struct sv_group *group;
	uint8_t wanted[16];

	canonical(wanted, gid);
	LIST_FOREACH (group, &mcast->groups, link)
		if (sv_gid_equal(group->gid, wanted))
			return group;
	return NULL;
}

/* Its place in the group, or the group's count. */
static unsigned place_of(const struct sv_group *group, const struct sv_qp *qp)
{
	unsigned i = 0;

	while (i < group->count && group->qps[i] != qp)
		i++;
	return i;
}

static int join(struct sv_mcast *mcast, const uint8_t gid[16], struct sv_group **made)
{
	struct sv_wire *wire = sv_datapath_wire(mcast->datapath);
	struct sv_node *node = mcast->datapath->node;
	const struct sv_limits *limits = &node->adapter.limits;
	struct sv_why *why = sv_thread_why();
	struct sv_group *group;
	int error;

	if (mcast->group_count >= limits->max_mcast_grp)
		return sv_refuse(why, limits->max_mcast_grp ? SV_EXHAUSTED : SV_UNSUPPORTED,
				 "the process is in %u groups; max_mcast_grp is %u", mcast->group_count,
				 limits->max_mcast_grp);
	group = calloc(1, sizeof(*group) + limits->max_mcast_qp_attach * sizeof(struct sv_qp *));
	if (!group || sv_name_share(&node->fabric, name_of(gid))) {
		free(group);
		return sv_refuse(why, SV_NO_MEMORY, "cannot record the group");
	}
	canonical(group->gid, gid);
	if (wire && (error = sv_wire_join(wire, group->gid))) {
		sv_name_release(&node->fabric, name_of(gid));
		free(group);
		return error;
	}
	atomic_fetch_add(&node->fabric.page->group_changes, 1);
	LIST_INSERT_HEAD(&mcast->groups, group, link);
	mcast->group_count++;
	*made = group;
	return 0;
}

int sv_group_attach(struct sv_mcast *mcast, struct sv_qp *qp, const uint8_t gid[16], uint16_t lid)
{
	struct sv_adapter *adapter = qp->adapter;
	struct sv_group *group = find(mcast, gid);
	int error = sv_object_check_own(adapter, &qp->object, "QP");

	if (error)
		return error;
	if (qp->ibv.qp_type != IBV_QPT_UD)
		return sv_refuse(sv_thread_why(), SV_BAD_ARGUMENT, "QP %u is not of type IBV_QPT_UD", qp->ibv.qp_num);
	if (!sv_gid_is_group(gid))
		return sv_refuse(sv_thread_why(), SV_BAD_ARGUMENT, "gid %s is no multicast address",
				 sv_gid_text(gid).text);
	if (!qp->device->ethernet && (lid < SV_FIRST_MULTICAST_LID || lid == UINT16_MAX))
		return sv_refuse(sv_thread_why(), SV_BAD_ARGUMENT,
				 "lid is 0x%x; a multicast LID is from 0xc000 to 0xfffe", lid);
	if (!group && (error = join(mcast, gid, &group)))
		return error;
	if (!group || place_of(group, qp) < group->count)
		return 0;
	if (group->count >= adapter->limits.max_mcast_qp_attach)
		return sv_refuse(sv_thread_why(), SV_EXHAUSTED, "the group has %u QPs; max_mcast_qp_attach is %u",
				 group->count, adapter->limits.max_mcast_qp_attach);
	adapter->ops->join_shards(adapter->shards[0], qp->shard); /* the first shard delivers to it */
	group->qps[group->count++] = qp;
	qp->object.users++;
	return 0;
}

static bool detach(struct sv_mcast *mcast, struct sv_group *group, struct sv_qp *qp)
{
	struct sv_wire *wire = sv_datapath_wire(mcast->datapath);
	struct sv_node *node = mcast->datapath->node;
	unsigned place = place_of(group, qp);

	if (place == group->count)
		return false;
	group->qps[place] = group->qps[--group->count];
	qp->object.users--;
	if (group->count)
		return true;
	if (wire)
		sv_wire_leave(wire, group->gid);
	sv_name_release(&node->fabric, name_of(group->gid));
	atomic_fetch_add(&node->fabric.page->group_changes, 1);
	LIST_REMOVE(group, link);
	mcast->group_count--;
	free(group);
	return true;
}

int sv_group_detach(struct sv_mcast *mcast, struct sv_qp *qp, const uint8_t gid[16])
{
	struct sv_group *group = find(mcast, gid);

	if (sv_object_is_inherited(qp->adapter, &qp->object) || (group && detach(mcast, group, qp)))
		return 0;
	return sv_refuse(sv_thread_why(), SV_BAD_ARGUMENT, "QP %u is not attached to %s", qp->ibv.qp_num,
			 sv_gid_text(gid).text);
}

void sv_groups_detach_all(struct sv_mcast *mcast, struct sv_qp *qp)
{
	for (struct sv_group *group = LIST_FIRST(&mcast->groups), *next; group && qp->object.users; group = next) {
		next = LIST_NEXT(group, link);
		detach(mcast, group, qp);
	}
}

/* The process's names are gone. */
static void forget(struct sv_service *service, sv_unused bool forked)
{
	struct sv_mcast *mcast = sv_container_of(service, struct sv_mcast, service);

	for (struct sv_group *group = LIST_FIRST(&mcast->groups), *next; group; group = next) {
		next = LIST_NEXT(group, link);
		for (unsigned i = 0; i < group->count; i++)
			group->qps[i]->object.users--;
		free(group);
	}
	LIST_INIT(&mcast->groups);
	mcast->group_count = 0;
	memset(mcast->recent, 0, sizeof(mcast->recent));
}

static struct sv_mcast_members *members_of(struct sv_mcast *mcast, unsigned shard, const uint8_t gid[16])
{
	struct sv_node *node = mcast->datapath->node;
	uint64_t name = name_of(gid);
	uint32_t changes = atomic_load(&node->fabric.page->group_changes);
	struct sv_mcast_members *members = &mcast->recent[shard][name % SV_COUNT(*mcast->recent)];

	if (members->name != name || members->changes != changes) {
		members->name = name;
		members->changes = changes;
		sv_name_holders(&node->fabric, name, &members->slots);
	}
	return members;
}

/* All or none, since a datagram that is sent again must not reach a member twice. */
static enum sv_sent send_to_members(struct sv_service *service, struct sv_io *io, struct sv_device *device,
				    const struct sv_route *route, const struct sv_pkt *pkt)
{
	struct sv_wire *wire = sv_datapath_wire(io->datapath);
	struct sv_mcast_members *members =
		members_of(sv_container_of(service, struct sv_mcast, service), io->shard.index, route->path.dgid);
	struct sv_peer *peers[SV_SLOTS];
	enum sv_sent sent = SV_SENT;
	unsigned count = 0;

	for (unsigned slot = 1; slot < SV_SLOTS; slot++) {
		struct sv_peer *peer;

		if (!sv_slot_set_has(&members->slots, slot))
			continue;
		if (!(peer = sv_shm_peer(&io->shm, sv_endpoint(slot, 0))))
			members->name = 0; /* it has died, so ask again next time */
		else if (sv_shm_has_room(peer, pkt))
			peers[count++] = peer;
		else if (!sv_shm_is_stuck(peer))
			return SV_SEND_FULL;
	}
	if (wire && (sent = sv_wire_send(wire, device, route, pkt)) == SV_SEND_FULL)
		return sent;
	for (unsigned i = 0; i < count && sent != SV_SEND_FAULT; i++)
		sent = sv_shm_send(peers[i], pkt, &route->path, SV_ANY_DEVICE);
	return sent;
}

static bool deliver(struct sv_service *service, const struct sv_pkt *pkt, sv_unused unsigned slot, bool may_wait)
{
	struct sv_mcast *mcast = sv_container_of(service, struct sv_mcast, service);
	struct sv_tap *tap = mcast->datapath->tap;
	struct sv_group *group = pkt->path->global ? find(mcast, pkt->path->dgid) : NULL;

	for (unsigned i = 0; group && i < group->count; i++)
		if (sv_engine_delays(group->qps[i], pkt, may_wait))
			return false;
	for (unsigned i = 0; group && i < group->count; i++) {
		struct sv_qp *qp = group->qps[i];
		bool own = !(pkt->flags & SV_PKT_FROM_WIRE) && pkt->src_qp == qp->ibv.qp_num;

		if (qp->device->down || (own && qp->blocks_own_multicast))
			continue;
		sv_node_note_traffic(mcast->datapath->node);
		if (tap)
			tap->input(tap, qp, pkt);
		else
			sv_engine_input(qp, pkt);
	}
	return true;
}

void sv_mcast_init(struct sv_mcast *mcast, struct sv_datapath *datapath)
{
	mcast->service = (struct sv_service){ .input = deliver, .send = send_to_members, .close = forget };
	mcast->datapath = datapath;
	datapath->services[SV_SERVICE_MULTICAST] = &mcast->service;
}
