/* The UDP port space: finding a UD QP, and multicast. */
#include "cm/ids.h"

#define GROUP "239.1.2.3"

static void send_datagram(struct rdma_cm_id *from, struct rdma_ud_param *where, struct rdma_cm_id *to)
{
	static char buffer[GRH];
	struct ibv_ah *ah = MADE(ibv_create_ah(from->pd, &where->ah_attr));

	OK(rdma_post_recv(to, NULL, buffer, sizeof(buffer), MADE(rdma_reg_msgs(to, buffer, sizeof(buffer)))));
	OK(post(from->qp, datagram(0, ah, where->qp_num, where->qkey), (struct ibv_sge){ 0 }));
	DONE(from->send_cq, 0);
}

BARE_TEST(a_lookup_gives_the_address_qp_and_qkey)
{
	struct rdma_cm_id *listener = listener_on(RDMA_PS_UDP, LOOPBACK);
	struct rdma_cm_id *client = routed_id(RDMA_PS_UDP, LOOPBACK, port_of(listener));
	uint8_t data[181];
	struct rdma_conn_param param = { .private_data = data, .private_data_len = 181 };

	fill(data, sizeof(data), 2);
	give_qp(client);
	EQ(state_of(client->qp), IBV_QPS_RTS);
	FAILS(rdma_connect(client, &param), EINVAL);
	param.private_data_len = 180;
	OK(rdma_connect(client, &param));

	struct happening request = AWAIT(listener, CONNECT_REQUEST);

	CHECK(request.ud.private_data_len == 180 && filled(request.data, 180, 2));
	give_qp(request.id);
	param.private_data_len = 136;
	OK(rdma_accept(request.id, &param));

	struct happening reply = AWAIT(client, ESTABLISHED);

	CHECK(reply.ud.private_data_len == 136 && filled(reply.data, 136, 2));
	CHECK(reply.ud.qp_num == request.id->qp->qp_num && reply.ud.qkey == RDMA_UDP_QKEY);
	send_datagram(client, &reply.ud, request.id);
	DONE(request.id->recv_cq, 0);
	CHECK(!readable_within(listener->channel->fd, 0));
}

BARE_TEST(a_failed_lookup_is_unreachable_with_its_status)
{
	struct rdma_cm_id *listener = listener_on(RDMA_PS_UDP, LOOPBACK);
	struct rdma_cm_id *client = routed_id(RDMA_PS_UDP, LOOPBACK, port_of(listener));

	OK(rdma_connect(client, NULL));
	OK(rdma_reject(AWAIT(listener, CONNECT_REQUEST).id, "no", 3));

	struct happening refusal = AWAIT(client, UNREACHABLE);

	CHECK(refusal.status == 2 && !strcmp((char *)refusal.data, "no"));
	bound_id(RDMA_PS_TCP, LOOPBACK, 2400);
	client = routed_id(RDMA_PS_UDP, LOOPBACK, 2400);
	OK(rdma_connect(client, NULL));
	EQ(AWAIT(client, UNREACHABLE).status, 1);
	SAID("no listener on 127.0.0.1:2400 in RDMA_PS_UDP; port 2400 is bound in RDMA_PS_TCP");
}

static struct rdma_cm_id *join(uint32_t flags, struct rdma_ud_param *group)
{
	struct rdma_cm_id *id = new_id(RDMA_PS_UDP);
	struct rdma_cm_join_mc_attr_ex attr = { RDMA_CM_JOIN_MC_ATTR_ADDRESS | RDMA_CM_JOIN_MC_ATTR_JOIN_FLAGS, flags,
						ip(GROUP, 0) };

	FAILS(rdma_join_multicast_ex(id, &attr, NULL), EINVAL);
	OK(rdma_resolve_addr(id, NULL, ip(GROUP, 0), RESOLVE_MS));
	AWAIT(id, ADDR_RESOLVED);
	give_qp(id);
	OK(rdma_join_multicast_ex(id, &attr, id));
	*group = AWAIT(id, MULTICAST_JOIN).ud;
	CHECK(group->private_data == id && group->qp_num == 0xffffff && group->ah_attr.is_global);
	return id;
}

BARE_TEST(a_group_reaches_its_full_members_until_they_leave)
{
	struct rdma_ud_param group;
	struct rdma_cm_id *member = join(RDMA_MC_JOIN_FLAG_FULLMEMBER, &group);
	struct rdma_cm_id *sender = join(RDMA_MC_JOIN_FLAG_SENDONLY_FULLMEMBER, &group);

	send_datagram(sender, &group, member);
	DONE(member->recv_cq, 0);
	OK(rdma_leave_multicast(member, ip(GROUP, 0)));
	FAILS(rdma_leave_multicast(member, ip(GROUP, 0)), EADDRNOTAVAIL);
	send_datagram(sender, &group, member);
	send_datagram(member, &group, sender);
	QUIET(member->recv_cq);
	EMPTY(sender->recv_cq);

	OK(rdma_join_multicast(member, ip(GROUP, 0), NULL));
	OK(rdma_leave_multicast(member, ip(GROUP, 0)));
	CHECK(!readable_within(member->channel->fd, 0));
	FAILS(rdma_join_multicast(bound_id(RDMA_PS_TCP, LOOPBACK, 0), ip(GROUP, 0), NULL), EINVAL);
}
