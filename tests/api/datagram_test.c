/* UD: addressing, Q_Keys, the GRH and multicast. */
#include "harness/harness.h"

#include <netinet/ip.h>

enum {
	MULTICAST_QP = 0xffffff,
	HOP_LIMIT = 9,
	TRAFFIC_CLASS = 0x28,
	FLOW_LABEL = 0x12345,
};

static void send_to(struct ibv_qp *qp, struct ibv_ah *ah, uint32_t qp_num, uint32_t qkey, uint32_t length)
{
	OK(post(qp, datagram(100, ah, qp_num, qkey), tx_span(length)));
	DONE(qp->send_cq, 100);
}

/* Over IPv4 the last 20 bytes of the GRH's place hold the IP header. */
static void check_grh(const struct ibv_grh *grh)
{
	const struct iphdr *ip = (const struct iphdr *)((const uint8_t *)grh + GRH - sizeof(*ip));

	if (gid_is_ipv4(&here.gid) && is_ethernet()) {
		CHECK(ip->version == 4 && ip->protocol == IPPROTO_UDP);
		CHECK(!memcmp(&ip->saddr, there.gid.raw + 12, 4) && !memcmp(&ip->daddr, here.gid.raw + 12, 4));
		CHECK(ip->tos == TRAFFIC_CLASS && (am(A) || ip->ttl == HOP_LIMIT));
		return;
	}
	EQ(be32toh(grh->version_tclass_flow), 6U << 28 | TRAFFIC_CLASS << 20 | FLOW_LABEL);
	CHECK(am(A) || grh->hop_limit == HOP_LIMIT);
	CHECK(!memcmp(&grh->sgid, &there.gid, 16) && !memcmp(&grh->dgid, &here.gid, 16));
}

PAIR_TEST(ud_answers_through_a_handle_made_from_the_completion)
{
	struct conn conn = CONNECT(.type = IBV_QPT_UD, .send_cq = plain_cq(4));

	for (int global = needs_grh(); global < 2; global++) {
		struct ibv_ah_attr path = path_there(global);
		struct ibv_grh *grh = (struct ibv_grh *)here.rx;
		struct ibv_wc wc;

		path.grh.hop_limit = HOP_LIMIT;
		path.grh.traffic_class = TRAFFIC_CLASS;
		path.grh.flow_label = FLOW_LABEL;
		path.dlid = is_ethernet() ? 0x4321 : path.dlid; /* ignored there */
		conn_recv(&conn, 1, rx_slot(0));
		if (on(A))
			send_to(conn.qp, MADE(ibv_create_ah(here.pd, &path)), conn.far.qp_num, QKEY, 10);
		wc = DONE(here.cq, 1);
		EQ(wc.src_qp, conn.far.qp_num);
		EQ(wc.wc_flags, global ? IBV_WC_GRH : 0);
		EQ(wc.byte_len, GRH + 10);
		if (!is_ethernet())
			EQ(wc.slid, there.lid);
		if (global)
			check_grh(grh);
		if (am(B))
			send_to(conn.qp, MADE(ibv_create_ah_from_wc(here.pd, &wc, grh, PORT)), wc.src_qp, QKEY, 10);
	}
}

PAIR_TEST(ud_drops_in_silence)
{
	struct conn conn = CONNECT(.type = IBV_QPT_UD);

	if (on(A))
		send_to(conn.qp, conn.ah, conn.far.qp_num, QKEY, 1); /* no receive yet */
	if (on(B)) {
		QUIET(here.cq);
		conn_recv(&conn, 1, rx_slot(0));
	}
	if (on(A)) {
		send_to(conn.qp, conn.ah, conn.far.qp_num, QKEY + 1, 2);
		send_to(conn.qp, conn.ah, conn.far.qp_num ^ 0x8000, QKEY, 3);
		send_to(conn.qp, conn.ah, conn.far.qp_num, 0x80000000, 4); /* the high bit means the QP's own Q_Key */
	}
	if (on(B))
		EQ(DONE(here.cq, 1).byte_len, GRH + 4);
}

PAIR_TEST(ud_never_reaches_a_connected_qp)
{
	struct conn rc = CONNECT(.type = IBV_QPT_RC);
	struct conn ud = CONNECT(.type = IBV_QPT_UD);

	conn_recv(&rc, 1, rx_slot(0));
	if (on(A))
		send_to(ud.qp, ud.ah, rc.far.qp_num, QKEY, 8);
	if (on(B))
		QUIET(here.cq);
}

PAIR_TEST(ud_receive_needs_room_for_the_grh)
{
	struct conn conn = CONNECT(.type = IBV_QPT_UD);

	conn_recv(&conn, 1, span(here.rx_mr, 0, GRH + 99));
	if (on(A))
		send_to(conn.qp, conn.ah, conn.far.qp_num, QKEY, 100);
	if (on(B)) {
		EXPECT(here.cq, 1, IBV_WC_LOC_LEN_ERR);
		CHECK(untouched(here.rx + GRH + 99, SLOT));
	}
}

TEST(ud_message_above_the_mtu_is_a_length_error)
{
	struct ibv_qp *qp = looped_qp(here.cq, IBV_QPT_UD);

	OK(post(qp, datagram(1, ah_there(), qp->qp_num, QKEY), tx_span((128U << here.port.active_mtu) + 1)));
	EXPECT(here.cq, 1, IBV_WC_LOC_LEN_ERR);
}

struct group {
	union ibv_gid gid;
	uint16_t lid;
	struct ibv_ah *ah;
};

/* Both sides get the same group, which no other case uses. */
static struct group make_group(void)
{
	struct group group = { .gid.raw = { 0xff, 0x0e }, .lid = is_ethernet() ? 0 : 0xc001 };
	struct ibv_ah_attr path = path_there(true);
	uint32_t suffix = htobe32(239U << 24 | getpid());

	SHARE(A, suffix);
	memcpy(group.gid.raw + 12, &suffix, 4);
	if (gid_is_ipv4(&here.gid))
		group.gid.raw[10] = group.gid.raw[11] = 0xff;
	path.grh.dgid = group.gid;
	path.dlid = group.lid;
	group.ah = MADE(ibv_create_ah(here.pd, &path));
	return group;
}

/* A QP with its own CQ and two receives. */
static struct ibv_qp *join(const struct group *group, int first_slot)
{
	struct ibv_qp *qp = looped_qp(plain_cq(8), IBV_QPT_UD);

	OK(ibv_attach_mcast(qp, &group->gid, group->lid));
	for (int slot = first_slot; slot < first_slot + 2; slot++)
		post_recv(qp, slot, rx_slot(slot));
	return qp;
}

static void expect_copy(struct ibv_qp *qp, int slot, uint32_t length)
{
	struct ibv_wc wc = DONE(qp->recv_cq, slot);

	CHECK(wc.wc_flags & IBV_WC_GRH);
	EQ(wc.byte_len, GRH + length);
	CHECK(filled(here.rx + slot * SLOT + GRH, length, 1));
}

PAIR_TEST(multicast_gives_each_member_one_copy)
{
	struct group group = make_group();
	struct ibv_qp *sender = looped_qp(here.cq, IBV_QPT_UD), *members[2] = { join(&group, 0), join(&group, 2) };

	fill(here.tx, 100, 1);
	OK(ibv_attach_mcast(members[0], &group.gid, group.lid)); /* again, to no effect */
	if (on(A))
		send_to(sender, group.ah, MULTICAST_QP, QKEY, 100);
	expect_copy(members[0], 0, 100);
	expect_copy(members[1], 2, 100);
	OK(ibv_detach_mcast(members[0], &group.gid, group.lid));
	if (on(B))
		send_to(sender, group.ah, MULTICAST_QP, QKEY, 50);
	expect_copy(members[1], 3, 50);
	QUIET(members[0]->recv_cq);
}

PAIR_TEST(multicast_comes_back_to_its_sender_unless_blocked)
{
	struct ibv_qp_init_attr_ex attr = {
		.send_cq = here.cq,
		.recv_cq = plain_cq(4),
		.cap = { 1, 1, 1, 1, 0 },
		.qp_type = IBV_QPT_UD,
		.comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_CREATE_FLAGS,
		.pd = here.pd,
	};
	struct group group = make_group();

	fill(here.tx, 100, 1);
	for (int blocked = 0; am(A) && blocked < 2; blocked++) {
		struct ibv_qp *qp;

		attr.create_flags = blocked ? IBV_QP_CREATE_BLOCK_SELF_MCAST_LB : 0;
		qp = MADE(ibv_create_qp_ex(here.ctx, &attr));
		bring_up(qp, 0, patient);
		post_recv(qp, 0, rx_slot(0));
		OK(ibv_attach_mcast(qp, &group.gid, group.lid));
		send_to(qp, group.ah, MULTICAST_QP, QKEY, 100);
		if (!blocked)
			expect_copy(qp, 0, 100);
		QUIET(qp->recv_cq);
	}
}

PAIR_TEST(multicast_attach_rules)
{
	struct group group = make_group();
	struct ibv_qp *qp = looped_qp(here.cq, IBV_QPT_UD);

	EQ(ibv_attach_mcast(plain_qp(here.pd, here.cq, IBV_QPT_RC), &group.gid, group.lid), EINVAL);
	EQ(ibv_attach_mcast(qp, &here.gid, group.lid), EINVAL);
	EQ(ibv_detach_mcast(qp, &group.gid, group.lid), EINVAL);
	OK(ibv_attach_mcast(qp, &group.gid, group.lid));
	EQ(ibv_destroy_qp(qp), EBUSY);
	OK(ibv_detach_mcast(qp, &group.gid, group.lid));
	OK(ibv_destroy_qp(qp));
}
