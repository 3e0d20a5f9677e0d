/* The groups that an id has joined, and their GIDs. Attaching a QP to one is librdmacm's part. */
#include "cma/cma.h"

#include "base/names.h"

#include <stdlib.h>

#define MULTICAST_LIDS 0x3fff

struct sv_cma_membership {
	LIST_ENTRY(sv_cma_membership) link;
	uint8_t ip[16];
	struct sv_cma_group group;
};

/* The GIDs of IP over InfiniBand (RFC 4391), with Linux's mark for groups of rdma_cm in byte 7. */
static void infiniband_gid(const struct sv_cma_id *id, const uint8_t ip[16], uint8_t gid[16])
{
	static const uint8_t assigned[] = { 0xff, 0x12, 0xa0, 0x1b, 0xff, 0xff };

	memset(gid, 0, 16);
	memcpy(gid, assigned, sizeof(assigned));
	if (sv_cma_is_wildcard(ip)) {
		/* The subnet administrator would make a new group, whose GID others can then join as an IPv6 address.
		 */
		uint64_t unique = sv_random_next(&id->cma->cm.random);

		memcpy(gid + 8, &unique, sizeof(unique));
	} else if (!memcmp(ip, assigned, 4)) {
		memcpy(gid, ip, 16);
	} else {
		size_t first = sv_gid_is_ipv4(ip) ? 12 : 6;

		memcpy(gid + first, ip + first, 16 - first);
		gid[2] = sv_gid_is_ipv4(ip) ? 0x40 : 0x60;
		if (sv_gid_is_ipv4(ip))
			gid[12] &= 0x0f;
		if (id->endpoint.id.ps == RDMA_PS_UDP)
			gid[7] = 1;
	}
}

static int name_group(const struct sv_cma_id *id, const struct sv_cma_address *address, struct sv_cma_group *group)
{
	const uint8_t *ip = address->ip;

	if (!id->device->ethernet) {
		if (address->family == AF_IB && ip[0] == 0xff)
			memcpy(group->gid.raw, ip, sizeof(group->gid));
		else
			infiniband_gid(id, ip, group->gid.raw);
		group->lid =
			(uint16_t)(SV_FIRST_MULTICAST_LID + sv_mix(group->gid.global.interface_id) % MULTICAST_LIDS);
		return 0;
	}
	if (!sv_gid_is_group(ip))
		return sv_refuse(sv_thread_why(), SV_BAD_ARGUMENT,
				 "on Ethernet a group is a multicast address, and %s is not", sv_cma_ip_text(ip).text);
	memcpy(group->gid.raw, ip, sizeof(group->gid));
	return 0;
}

static void report_join(struct sv_cma_id *id, const struct sv_cma_group *group, void *context)
{
	struct sv_cma_event *event = sv_cma_event_new(id, RDMA_CM_EVENT_MULTICAST_JOIN, 0);

	event->group = *group;
	event->event.param.ud = (struct rdma_ud_param){
		.private_data = context,
		.ah_attr = { .grh = { .dgid = group->gid,
				      .sgid_index = id->gid_index,
				      .hop_limit = SV_CMA_HOP_LIMIT,
				      .traffic_class = id->type_of_service },
			     .dlid = group->lid,
			     .is_global = 1,
			     .port_num = id->endpoint.id.port_num },
		.qp_num = SV_MULTICAST_QP,
		.qkey = RDMA_UDP_QKEY,
	};
	sv_cma_event_post(id, event);
}

int sv_cma_join(struct rdma_cm_id *public, const struct sockaddr *given, bool send_only, void *context)
{
	struct sv_cma_id *id = sv_cma_id_of(public);
	struct sv_cma_group group = { .send_only = send_only };
	struct sv_cma_address address;

	if (!public->port_num || (id->phase != SV_CMA_ID_BOUND && id->phase != SV_CMA_ID_ADDRESS_RESOLVED))
		return sv_cma_refuse_state(id, "be on a device, by rdma_resolve_addr or by binding to one address");
	if (!sv_cma_is_datagram(id))
		return sv_refuse(sv_thread_why(), SV_BAD_ARGUMENT,
				 "the id's qp_type is %s, and multicast needs IBV_QPT_UD",
				 sv_qp_type_name(public->qp_type));

	int error = sv_cma_address_read(given, &address);

	if (!error)
		error = name_group(id, &address, &group);
	if (!error)
		error = sv_cma_events_reserve(id, 1);
	if (error)
		return error;

	struct sv_cma_membership *membership = malloc(sizeof(*membership));

	if (!membership)
		return sv_refuse(sv_thread_why(), SV_NO_MEMORY, "no memory for a multicast group");
	memcpy(membership->ip, address.ip, sizeof(membership->ip));
	membership->group = group;
	LIST_INSERT_HEAD(&id->groups, membership, link);
	report_join(id, &group, context);
	return 0;
}

/* Returns whether the join had not been fetched. */
static bool withdraw_join(struct sv_cma_id *id, const struct sv_cma_group *group)
{
	struct sv_cma_event *event;

	TAILQ_FOREACH (event, &id->queued, in_owner) {
		if (sv_gid_equal(event->group.gid.raw, group->gid.raw)) {
			sv_cma_event_withdraw(event);
			return true;
		}
	}
	return false;
}

int sv_cma_leave(struct rdma_cm_id *public, const struct sockaddr *given, struct sv_cma_group *group)
{
	struct sv_cma_id *id = sv_cma_id_of(public);
	struct sv_cma_membership *membership;
	struct sv_cma_address address;
	int error = sv_cma_address_read(given, &address);

	if (error)
		return error;
	LIST_FOREACH (membership, &id->groups, link) {
		if (sv_gid_equal(membership->ip, address.ip))
			break;
	}
	if (!membership) {
		sv_refuse(sv_thread_why(), SV_BAD_ARGUMENT, "the id has not joined %s",
			  sv_cma_ip_text(address.ip).text);
		return EADDRNOTAVAIL;
	}
	*group = membership->group;
	/* The QP is attached when the event is fetched, so here it has nothing to be detached from. */
	group->send_only |= withdraw_join(id, group);
	LIST_REMOVE(membership, link);
	free(membership);
	return 0;
}

void sv_cma_leave_all(struct sv_cma_id *id)
{
	for (struct sv_cma_membership *membership = LIST_FIRST(&id->groups), *next; membership; membership = next) {
		next = LIST_NEXT(membership, link);
		free(membership);
	}
	LIST_INIT(&id->groups);
}
