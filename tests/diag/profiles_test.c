/* Each shipped profile gives its adapter's limits and refusals. */
#include "said.h"

static struct ibv_cq_ex *cq_with(uint64_t wc_flags, uint32_t flags)
{
	struct ibv_cq_init_attr_ex attr = {
		.cqe = 1, .wc_flags = wc_flags, .comp_mask = IBV_CQ_INIT_ATTR_MASK_FLAGS, .flags = flags
	};

	return ibv_create_cq_ex(here.ctx, &attr);
}

static struct ibv_qp *qp_with(enum ibv_qp_type type, struct ibv_qp_cap cap)
{
	return ibv_create_qp(here.pd, &(struct ibv_qp_init_attr){
					      .send_cq = here.cq, .recv_cq = here.cq, .qp_type = type, .cap = cap });
}

/* The port works, the advertised limits are the enforced ones, and nothing leads to a vendor's calls. */
static void open_profile(const char *name, bool ethernet, uint32_t max_qp_wr, uint32_t max_sge)
{
	open_with("PROFILE", name);
	EQ(is_ethernet(), ethernet);
	EQ(here.dev.max_qp_wr, max_qp_wr);
	EQ(here.dev.max_sge, max_sge);
	CHECK(here.dev.vendor_id != 0x02c9 && here.dev.vendor_id != 0x15b3 && here.dev.vendor_part_id != 4119);
	CHECK(!strstr(here.ctx->device->name, "mlx"));
	MADE(qp_with(IBV_QPT_RC, (struct ibv_qp_cap){ max_qp_wr, 1, 1, max_sge, 0 }));
	REFUSED(qp_with(IBV_QPT_RC, (struct ibv_qp_cap){ max_qp_wr + 1, 1, 1, 1, 0 }), EINVAL);
	REFUSED(qp_with(IBV_QPT_RC, (struct ibv_qp_cap){ 1, 1, max_sge + 1, 1, 0 }), EINVAL);
	OK(post(looped_qp(here.cq, IBV_QPT_RC), rdma_request(IBV_WR_RDMA_WRITE, 1, there.rx), tx_span(10000)));
	DONE(here.cq, 1);
}

BARE_TEST(profile_mlx4_has_its_rules_for_extended_cqs)
{
	open_profile("mlx4", false, 16351, 32);
	MADE(cq_with(IBV_WC_STANDARD_FLAGS, IBV_CREATE_CQ_ATTR_SINGLE_THREADED));
	MADE(cq_with(IBV_WC_EX_WITH_COMPLETION_TIMESTAMP | IBV_WC_EX_WITH_BYTE_LEN, 0));
	REFUSED(cq_with(IBV_WC_EX_WITH_COMPLETION_TIMESTAMP | IBV_WC_EX_WITH_SLID, 0), EOPNOTSUPP);
	SAID("IBV_WC_EX_WITH_SLID");
	REFUSED(cq_with(IBV_WC_EX_WITH_COMPLETION_TIMESTAMP | IBV_WC_EX_WITH_SL, 0), EOPNOTSUPP);
	REFUSED(cq_with(IBV_WC_EX_WITH_CVLAN, 0), EOPNOTSUPP);
	REFUSED(cq_with(0, IBV_CREATE_CQ_ATTR_IGNORE_OVERRUN), EOPNOTSUPP);
	EQ(device_attr_ex().tm_caps.max_num_tags, 0);
}

BARE_TEST(profile_mlx5_keeps_tag_matching_with_one_sge)
{
	open_profile("mlx5", false, 32768, 30);
	EQ(device_attr_ex().tm_caps.max_sge, 1);
	MADE(cq_with(IBV_WC_EX_WITH_COMPLETION_TIMESTAMP | IBV_WC_EX_WITH_SLID, 0));
}

static struct ibv_ah *ah_to(union ibv_gid gid)
{
	struct ibv_ah_attr attr = path_there(true);
	union ibv_gid own;

	/* The source must be of the same family. */
	for (int i = 0; !ibv_query_gid(here.ctx, PORT, i, &own) && i < here.port.gid_tbl_len; i++)
		if ((own.global.subnet_prefix || own.global.interface_id) && gid_is_ipv4(&own) == gid_is_ipv4(&gid))
			attr.grh.sgid_index = (uint8_t)i;
	attr.grh.dgid = gid;
	return ibv_create_ah(here.pd, &attr);
}

BARE_TEST(profile_pvrdma_has_its_rules_for_address_handles)
{
	open_profile("pvrdma", true, 1024, 16);
	MADE(ah_to((union ibv_gid){ .raw = { 0xfe, 0x80, [15] = 1 } }));
	MADE(ah_to((union ibv_gid){ .raw = { [10] = 0xff, 0xff, 192, 0, 2, 1 } }));
	MADE(ah_to((union ibv_gid){ .raw = { 0xff, 0x0e, [15] = 1 } }));
	REFUSED(ah_to((union ibv_gid){ .raw = { 0x20, 0x01, 0x0d, 0xb8, [15] = 1 } }), EINVAL);
	SAID("2001:db8::1");
	REFUSED(ibv_create_ah(here.pd, &(struct ibv_ah_attr){ .dlid = 1, .port_num = PORT }), EINVAL);
	REFUSED(qp_with(IBV_QPT_UC, (struct ibv_qp_cap){ 1, 1, 1, 1, 0 }), EOPNOTSUPP);
	REFUSED(cq_with(0, 0), EOPNOTSUPP);
	EQ(ibv_resize_cq(here.cq, 2000), EOPNOTSUPP);
	CHECK(ibv_rereg_mr(here.tx_mr, IBV_REREG_MR_CHANGE_ACCESS, NULL, NULL, 0, 0) != 0);
	REFUSED(open_xrcd(-1, O_CREAT), EOPNOTSUPP);
	REFUSED(ibv_reg_mr(here.pd, here.tx, BUF, 1 << 8 /* IBV_ACCESS_FLUSH_GLOBAL */), EOPNOTSUPP);
	CHECK(!(here.dev.device_cap_flags & IBV_DEVICE_XRC));
}

BARE_TEST(profile_e810_has_no_srqs_or_atomics)
{
	open_profile("e810", true, 8127, 6);
	EQ(here.dev.atomic_cap, IBV_ATOMIC_NONE);
	EQ(here.dev.max_srq, 0);
	REFUSED(ibv_create_srq(here.pd, &(struct ibv_srq_init_attr){ .attr = { 1, 1, 0 } }), EOPNOTSUPP);
	EQ(post(looped_qp(here.cq, IBV_QPT_RC), rdma_request(IBV_WR_ATOMIC_FETCH_AND_ADD, 1, there.rx), tx_span(8)),
	   EINVAL);
	MADE(qp_with(IBV_QPT_RC, (struct ibv_qp_cap){ 1, 1, 1, 1, 101 }));
	REFUSED(qp_with(IBV_QPT_RC, (struct ibv_qp_cap){ 1, 1, 1, 1, 102 }), EINVAL);
}

BARE_TEST(profile_rxe_has_small_cqs_and_messages)
{
	open_profile("rxe", true, 32768, 32);
	EQ(here.port.max_msg_sz, 8 << 20);
	REFUSED(ibv_create_cq(here.ctx, 32768, NULL, NULL, 0), EINVAL);
	SAID("cqe is 32768; max_cqe is 32767");
	REFUSED(ibv_alloc_td(here.ctx, &(struct ibv_td_init_attr){ 0 }), EOPNOTSUPP);
}

BARE_TEST(profile_of_each_adapter_has_its_messages_atomics_and_inline_data)
{
	static const struct {
		const char *name;
		uint32_t max_msg_sz, max_inline_data;
		enum ibv_atomic_cap atomics;
		bool resizes_srqs;
	} adapters[] = {
		{ "mlx4", 1U << 30, 928, IBV_ATOMIC_HCA, false },   { "mlx5", 1U << 30, 828, IBV_ATOMIC_HCA, false },
		{ "e810", INT32_MAX, 101, IBV_ATOMIC_NONE, false }, { "pvrdma", 1U << 31, 0, IBV_ATOMIC_HCA, false },
		{ "rxe", 8 << 20, 512, IBV_ATOMIC_HCA, true },
	};

	for (size_t i = 0; i < COUNT(adapters); i++) {
		trying("%s", adapters[i].name);
		open_with("PROFILE", adapters[i].name);
		EQ(here.port.max_msg_sz, adapters[i].max_msg_sz);
		EQ(here.dev.atomic_cap, adapters[i].atomics);
		EQ(!!(here.dev.device_cap_flags & IBV_DEVICE_SRQ_RESIZE), adapters[i].resizes_srqs);
		if (here.dev.max_srq)
			EQ(ibv_modify_srq(plain_srq(4, 1), &(struct ibv_srq_attr){ .max_wr = 64 }, IBV_SRQ_MAX_WR),
			   adapters[i].resizes_srqs ? 0 : EINVAL);
		MADE(qp_with(IBV_QPT_RC, (struct ibv_qp_cap){ 1, 1, 1, 1, adapters[i].max_inline_data }));
		REFUSED(qp_with(IBV_QPT_RC, (struct ibv_qp_cap){ 1, 1, 1, 1, adapters[i].max_inline_data + 1 }),
			EINVAL);
		OK(ibv_close_device(here.ctx));
	}
}

BARE_TEST(profile_mlx4_gives_a_read_fewer_sges)
{
	struct ibv_send_wr *bad, wr = rdma_request(IBV_WR_RDMA_READ, 1, (struct target){ 0 });
	struct ibv_sge sges[31] = { 0 };

	open_with("PROFILE", "mlx4");
	struct ibv_qp *qp = MADE(qp_with(IBV_QPT_RC, (struct ibv_qp_cap){ 4, 1, COUNT(sges), 1, 0 }));

	bring_up(qp, qp->qp_num, patient);
	wr.sg_list = sges;
	wr.num_sge = COUNT(sges);
	EQ(ibv_post_send(qp, &wr, &bad), EINVAL);
	SAID("num_sge 31; max_sge_rd is 30");
	wr.num_sge--;
	OK(ibv_post_send(qp, &wr, &bad));
	DONE(here.cq, 1);
}
