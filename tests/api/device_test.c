/* The device, its port and tables, PDs and address handles. */
#include "harness/harness.h"

/* Three 16-bit decimals, the last padded to three digits. */
TEST(fw_ver_format)
{
	unsigned long part[3];
	char padded[64], *rest = here.dev.fw_ver;

	for (int i = 0; i < 3; i++)
		part[i] = strtoul(rest + (i && *rest), &rest, 10);
	snprintf(padded, sizeof(padded), "%lu.%lu.%03lu", part[0], part[1], part[2]);
	if ((part[0] | part[1] | part[2]) > 0xffff || strcmp(here.dev.fw_ver, padded) != 0)
		FAIL("fw_ver is '%s'", here.dev.fw_ver);
}

TEST(device_and_port)
{
	struct ibv_device_attr_ex ex = device_attr_ex();
	struct ibv_port_attr none;

	CHECK(!strcmp(ex.orig_attr.fw_ver, here.dev.fw_ver));
	CHECK(here.dev.node_guid && here.dev.node_guid == ibv_get_device_guid(here.ctx->device));
	CHECK(is_ethernet() || (here.port.link_layer == IBV_LINK_LAYER_INFINIBAND && here.port.lid));
	CHECK(here.port.active_mtu >= IBV_MTU_256 && here.port.active_mtu <= here.port.max_mtu);
	EQ(ibv_query_port(here.ctx, 0, &none), EINVAL);
	EQ(ibv_query_port(here.ctx, here.dev.phys_port_cnt + 1, &none), EINVAL);
}

TEST(device_advertises_what_it_does)
{
	const unsigned flags = IBV_DEVICE_XRC | IBV_DEVICE_MEM_WINDOW | IBV_DEVICE_MEM_WINDOW_TYPE_2B |
			       IBV_DEVICE_SRQ_RESIZE | IBV_DEVICE_RC_RNR_NAK_GEN;
	struct ibv_device_attr_ex ex = device_attr_ex();

	CHECK(!strcmp(ibv_get_device_name(here.ctx->device), "softverbs0"));
	EQ(here.ctx->device->node_type, IBV_NODE_CA);
	EQ(here.ctx->device->transport_type, IBV_TRANSPORT_IB);
	EQ(here.dev.device_cap_flags & flags, flags);
	CHECK(here.dev.atomic_cap != IBV_ATOMIC_NONE);
	EQ(here.port.max_msg_sz, 1U << 31);
	EQ(ex.phys_port_cnt_ex, 1);
	EQ(ex.max_wq_type_rq != 0, is_ethernet());
	EQ(ex.rss_caps.supported_qpts, is_ethernet() ? 1U << IBV_QPT_RAW_PACKET : 0);
	EQ(ex.tso_caps.max_tso, 0);
}

/* Programs built against other headers pass structures of other sizes. */
TEST(device_queries_stay_within_the_callers_structure)
{
	struct verbs_context *context = verbs_get_ctx(here.ctx);
	void *bytes = here.rx;

	OK(context->query_device_ex(here.ctx, NULL, bytes, sizeof(struct ibv_device_attr) + 8));
	CHECK(untouched(here.rx + sizeof(struct ibv_device_attr) + 8, 1000));
	OK(context->query_device_ex(here.ctx, NULL, bytes, 1000));
	EQ(here.rx[999], 0);
	memset(bytes, GUARD, 1000);
	OK((ibv_query_port)(here.ctx, PORT, bytes));
	CHECK(untouched(here.rx + 48, 100));
	EQ(context->query_device_ex(here.ctx, &(struct ibv_query_device_ex_input){ 1 }, bytes, 1000), EINVAL);
}

TEST(device_gid_queries_agree)
{
	struct ibv_gid_entry table[256], entry;
	ssize_t count = ibv_query_gid_table(here.ctx, table, COUNT(table), 0);
	int length = here.port.gid_tbl_len;
	union ibv_gid gid;

	CHECK(count > 0 && count < length);
	for (ssize_t i = 0; i < count; i++) {
		OK(ibv_query_gid(here.ctx, PORT, (int)table[i].gid_index, &gid));
		OK(ibv_query_gid_ex(here.ctx, PORT, table[i].gid_index, &entry, 0));
		CHECK(!memcmp(&gid, &table[i].gid, sizeof(gid)) && !memcmp(&entry, &table[i], sizeof(entry)));
		EQ(entry.gid_type, is_ethernet() ? IBV_GID_TYPE_ROCE_V2 : IBV_GID_TYPE_IB);
	}
	OK(ibv_query_gid(here.ctx, PORT, length - 1, &gid));
	CHECK(!gid.global.subnet_prefix && !gid.global.interface_id);
	EQ(ibv_query_gid_ex(here.ctx, PORT, length - 1, &entry, 0), ENODATA);
	EQ(ibv_query_gid(here.ctx, PORT, length, &gid), -1);
	EQ(ibv_query_gid(here.ctx, PORT + 1, 0, &gid), -1);
	EQ(ibv_query_gid_ex(here.ctx, PORT, length, &entry, 0), EINVAL);
	EQ(ibv_query_gid_ex(here.ctx, PORT, 0, &entry, 1), EINVAL);
	EQ(ibv_query_gid_table(here.ctx, table, count - 1, 0), -EINVAL);
}

TEST(device_has_the_default_pkey)
{
	__be16 pkey;

	OK(ibv_query_pkey(here.ctx, PORT, 0, &pkey));
	EQ(pkey, 0xffff);
	EQ(ibv_get_pkey_index(here.ctx, PORT, pkey), 0);
	EQ(ibv_get_pkey_index(here.ctx, PORT, htobe16(0x1234)), -1);
	EQ(ibv_query_pkey(here.ctx, PORT, here.port.pkey_tbl_len, &pkey), -1);
	EQ(errno, ENOENT);
	EQ(ibv_query_pkey(here.ctx, 0, 0, &pkey), -1);
}

TEST(device_has_raw_packets_only_on_ethernet)
{
	struct ibv_qp_init_attr raw = { .send_cq = here.cq, .recv_cq = here.cq, .qp_type = IBV_QPT_RAW_PACKET };
	struct ibv_wq_init_attr wq = { .wq_type = IBV_WQT_RQ, .max_wr = 1, .max_sge = 1, .pd = here.pd, .cq = here.cq };

	EQ(device_attr_ex().raw_packet_caps != 0, is_ethernet());
	EQ((here.dev.device_cap_flags & IBV_DEVICE_MANAGED_FLOW_STEERING) != 0, is_ethernet());
	if (is_ethernet())
		return;
	REFUSED(ibv_create_qp(here.pd, &raw), EOPNOTSUPP);
	REFUSED(ibv_create_wq(here.ctx, &wq), EOPNOTSUPP);
	REFUSED(ibv_create_rwq_ind_table(here.ctx, &(struct ibv_rwq_ind_table_init_attr){ 0 }), EOPNOTSUPP);
	REFUSED(ibv_create_flow(plain_qp(here.pd, here.cq, IBV_QPT_UD), &(struct ibv_flow_attr){ 0 }), EOPNOTSUPP);
	REFUSED(ibv_create_counters(here.ctx, &(struct ibv_counters_init_attr){ 0 }), EOPNOTSUPP);
}

/* The other side's context, in this process or not, is untouched by it. */
PAIR_TEST(device_closes_with_objects_left)
{
	struct far_side far = there;
	struct conn conn;

	CONNECT(.srq = plain_srq(4, 1));
	CONNECT(.type = IBV_QPT_XRC_SEND);
	CONNECT(.type = IBV_QPT_UD);
	if (on(A)) {
		OK(ibv_close_device(here.ctx));
		open_side();
		there = far;
	}
	conn = CONNECT(.type = IBV_QPT_RC);
	conn_prove(&conn);
}

/* A refused ibv_dealloc_pd leaves the PD usable. */
TEST(pd_busy)
{
	struct ibv_srq_init_attr attr = { .attr = { .max_wr = 4, .max_sge = 1 } };
	struct ibv_ah_attr path = path_there(true);
	struct ibv_pd *pd = MADE(ibv_alloc_pd(here.ctx));
	struct ibv_mr *mr = MADE(ibv_reg_mr(pd, here.tx, 64, 0));
	struct ibv_srq *srq;
	struct ibv_qp *qp;
	struct ibv_ah *ah;
	struct ibv_mw *mw;

	EQ(ibv_dealloc_pd(pd), EBUSY);
	OK(ibv_dereg_mr(mr));
	qp = plain_qp(pd, here.cq, IBV_QPT_RC);
	EQ(ibv_dealloc_pd(pd), EBUSY);
	OK(ibv_destroy_qp(qp));
	srq = MADE(ibv_create_srq(pd, &attr));
	EQ(ibv_dealloc_pd(pd), EBUSY);
	OK(ibv_destroy_srq(srq));
	ah = MADE(ibv_create_ah(pd, &path));
	EQ(ibv_dealloc_pd(pd), EBUSY);
	OK(ibv_destroy_ah(ah));
	mw = MADE(ibv_alloc_mw(pd, IBV_MW_TYPE_1));
	EQ(ibv_dealloc_pd(pd), EBUSY);
	OK(ibv_dealloc_mw(mw));
	OK(ibv_dealloc_pd(pd));
}

static struct ibv_ah *try_ah(struct ibv_ah_attr attr)
{
	return ibv_create_ah(here.pd, &attr);
}

TEST(ah_rules)
{
	static const union ibv_gid group = { .raw = { 0xff, 0x0e, [10] = 0xff, 0xff, 239, 1, 2, 3 } };
	struct ibv_ah *ah = MADE(try_ah(path_there(true)));
	struct ibv_ah_attr path = path_there(true);

	CHECK(ah->pd == here.pd && ah->context == here.ctx);
	OK(ibv_destroy_ah(ah));
	if (needs_grh())
		REFUSED(try_ah(path_there(false)), EINVAL);
	else
		MADE(try_ah(path_there(false)));
	path.port_num = 0;
	REFUSED(try_ah(path), EINVAL);
	path.port_num = here.dev.phys_port_cnt + 1;
	REFUSED(try_ah(path), EINVAL);
	path = path_there(true); /* a multicast handle needs no join; nothing is sent through it */
	path.grh.dgid = group;
	path.dlid = is_ethernet() ? 0 : 0xc001;
	OK(ibv_destroy_ah(MADE(try_ah(path))));
	path = path_there(true);
	path.sl = 16;
	OK(ibv_destroy_ah(MADE(try_ah(path))));
	path.grh.sgid_index = 255;
	REFUSED(try_ah(path), EINVAL);
	path.grh.sgid_index = here.port.gid_tbl_len - 1; /* in the table, but empty */
	REFUSED(try_ah(path), EINVAL);
}

BARE_TEST(devices_have_keys_and_addresses_of_their_own)
{
	struct far_side first_port, second_port;
	struct ibv_qp *qp[2];
	struct side first;

	setenv("SOFTVERBS_DEVICES", "2", 1);
	open_side_on(0);
	first = here;
	first_port = there;
	qp[0] = plain_qp(here.pd, here.cq, IBV_QPT_RC);
	open_side_on(1);
	second_port = there;
	qp[1] = plain_qp(here.pd, here.cq, IBV_QPT_RC);
	CHECK(!strcmp(ibv_get_device_name(here.ctx->device), "softverbs1"));
	CHECK(here.dev.node_guid != first.dev.node_guid && (is_ethernet() || here.port.lid != first.port.lid));
	REFUSED(ibv_create_qp(
			first.pd,
			&(struct ibv_qp_init_attr){ .send_cq = here.cq, .recv_cq = here.cq, .qp_type = IBV_QPT_RC }),
		EINVAL);

	there = first_port;
	bring_up(qp[1], qp[0]->qp_num, patient);
	there = second_port;
	bring_up(qp[0], qp[1]->qp_num, patient);
	fill(here.tx, SLOT, 1);
	OK(post(qp[1], rdma_request(IBV_WR_RDMA_WRITE, 1, first_port.rx), tx_span(SLOT)));
	DONE(here.cq, 1);
	CHECK(filled(first.rx, SLOT, 1));
	OK(post(qp[1], rdma_request(IBV_WR_RDMA_WRITE, 2, second_port.rx), tx_span(SLOT)));
	EXPECT(here.cq, 2, IBV_WC_REM_ACCESS_ERR);
	CHECK(untouched(here.rx, SLOT));
}
