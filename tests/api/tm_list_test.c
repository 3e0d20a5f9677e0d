/* Tag matching: creating the SRQ, and the operations on its list. */
#include "tm.h"

static void expect_failed_delete(void)
{
	struct tm_wc wc = TM_NEXT();

	EQ(wc.id, OP);
	EQ(wc.status, IBV_WC_TM_ERR);
}

PUPPET_TEST(tm_limits)
{
	struct ibv_srq_init_attr_ex attr;
	uint32_t handles[MAX_TAGS];
	struct ibv_ops_wr wr;
	struct ibv_sge sge;

	tm_setup();
	CHECK(tm.caps.max_num_tags >= MAX_TAGS && tm.caps.max_ops && tm.caps.max_sge);
	CHECK(tm.caps.max_rndv_hdr_size >= RNDV_HEADERS);
	attr = tm_srq_attr();
	attr.comp_mask &= ~IBV_SRQ_INIT_ATTR_TM;
	REFUSED(ibv_create_srq_ex(here.ctx, &attr), EINVAL);
	attr = tm_srq_attr();
	attr.tm_cap.max_num_tags = 0;
	REFUSED(ibv_create_srq_ex(here.ctx, &attr), EINVAL);
	wr = tm_op(IBV_WR_TAG_SYNC, 0);
	EQ(tm_post(plain_srq(4, 1), &wr), EINVAL);
	wr.opcode = (enum ibv_ops_wr_opcode)99;
	EQ(tm_post(tm.srq, &wr), EINVAL);

	for (int i = 0; i < MAX_TAGS; i++) {
		handles[i] = tm_add(i, i, EXACT);
		for (int j = 0; j < i; j++)
			CHECK(handles[i] != handles[j]);
	}
	sge = rx_slot(MAX_TAGS);
	wr = tm_add_op(MAX_TAGS, &sge, 99, EXACT, 0);
	EQ(tm_post(tm.srq, &wr), ENOMEM);
	tm_send(IBV_TMH_EAGER, 3, 8);
	TM_MATCHED(3);
	tm_add(MAX_TAGS, 99, EXACT); /* a polled match makes room */
}

TEST(tm_creation_checks_every_limit)
{
	struct ibv_srq_init_attr_ex attr[6];

	tm_open(MAX_TAGS, 0);
	EQ(tm.caps.flags, IBV_TM_CAP_RC);
	for (size_t i = 0; i < COUNT(attr); i++)
		attr[i] = tm_srq_attr();
	attr[0].comp_mask &= ~IBV_SRQ_INIT_ATTR_CQ;
	attr[1].comp_mask &= ~IBV_SRQ_INIT_ATTR_PD;
	attr[2].tm_cap.max_num_tags = tm.caps.max_num_tags + 1;
	attr[3].tm_cap.max_ops = tm.caps.max_ops + 1;
	attr[4].attr.max_wr = here.dev.max_srq_wr + 1;
	attr[5].cq = here.cq; /* not an extended one */
	for (size_t i = 0; i < COUNT(attr); i++) {
		trying("mistake %zu", i);
		REFUSED(ibv_create_srq_ex(here.ctx, &attr[i]), EINVAL);
	}
	attr[0] = tm_srq_attr();
	attr[0].tm_cap = (struct ibv_tm_cap){ tm.caps.max_num_tags, tm.caps.max_ops };
	OK(ibv_destroy_srq(MADE(ibv_create_srq_ex(here.ctx, &attr[0]))));
}

TEST(tm_takes_only_rc_qps)
{
	struct ibv_qp_init_attr attr = { .send_cq = here.cq, .recv_cq = here.cq, .cap = { 1, 0, 1, 0, 0 } };

	tm_open(MAX_TAGS, 0);
	attr.srq = tm.srq;
	attr.qp_type = IBV_QPT_UD;
	REFUSED(ibv_create_qp(here.pd, &attr), EINVAL);
	attr.qp_type = IBV_QPT_UC;
	REFUSED(ibv_create_qp(here.pd, &attr), EINVAL);
}

TEST(tm_srq_holds_its_cq_and_goes_with_entries_posted)
{
	struct ibv_qp *qp;

	tm_open(MAX_TAGS, SPARES);
	qp = tm_receiver();
	tm_add(0, 1, EXACT);
	EQ(ibv_destroy_srq(tm.srq), EBUSY);
	OK(ibv_destroy_qp(qp));
	EQ(ibv_destroy_cq(ibv_cq_ex_to_cq(tm.cq)), EBUSY);
	OK(ibv_destroy_srq(tm.srq));
	CHECK(!start_batch(tm.cq, 0));
	OK(ibv_destroy_cq(ibv_cq_ex_to_cq(tm.cq)));
}

PUPPET_TEST(tm_chain_stops_at_its_first_bad_element)
{
	struct ibv_sge sges[3] = { rx_slot(0), rx_slot(1), rx_slot(2) };
	struct ibv_ops_wr chain[4], *bad = NULL;

	tm_setup();
	chain[0] = tm_add_op(0, &sges[0], 5, EXACT, 0);
	chain[1] = tm_op(IBV_WR_TAG_SYNC, 0);
	chain[2] = tm_add_op(1, &sges[1], 6, EXACT, 0);
	chain[2].tm.add.num_sge = (int)tm.caps.max_sge + 1;
	chain[3] = tm_add_op(2, &sges[2], 6, EXACT, 0);
	for (int i = 0; i < 4; i++) {
		chain[i].wr_id = OP + i;
		chain[i].next = i < 3 ? &chain[i + 1] : NULL;
	}
	EQ(ibv_post_srq_ops(tm.srq, chain, &bad), EINVAL);
	CHECK(bad == &chain[2]);
	TM_EXPECT(OP, IBV_WC_TM_ADD, 0);
	TM_EXPECT(OP + 1, IBV_WC_TM_SYNC, 0);
	tm_send(IBV_TMH_EAGER, 5, 8);
	TM_MATCHED(0);
	tm_send(IBV_TMH_EAGER, 6, 8);
	TM_UNEXPECTED(TMH + 8);
}

TEST(tm_operations_are_not_limited_by_max_ops)
{
	enum {
		OPERATIONS = 100,
	};
	struct ibv_ops_wr wr = tm_op(IBV_WR_TAG_SYNC, 0);

	tm_open(MAX_TAGS, 0);
	CHECK(tm_srq_attr().tm_cap.max_ops < OPERATIONS);
	for (int i = 0; i < OPERATIONS; i++)
		OK(tm_post(tm.srq, &wr));
	for (int i = 0; i < OPERATIONS; i++)
		TM_EXPECT(OP, IBV_WC_TM_SYNC, 0);
}

PUPPET_TEST(tm_entry_needs_no_buffer)
{
	struct ibv_ops_wr wr = tm_add_op(4, NULL, 5, EXACT, 0);

	tm_setup();
	OK(tm_post(tm.srq, &wr));
	TM_EXPECT(OP, IBV_WC_TM_ADD, 0);
	tm_send(IBV_TMH_EAGER, 5, 0);
	EQ(TM_MATCHED(4).length, 0);
}

PUPPET_TEST(tm_entry_scatters_over_max_sge_pieces)
{
	struct ibv_sge sges[64];
	struct ibv_ops_wr wr = tm_add_op(4, sges, 5, EXACT, 0);
	size_t pieces;

	tm_setup();
	pieces = tm.caps.max_sge;
	CHECK(pieces <= COUNT(sges));
	for (size_t i = 0; i < pieces; i++)
		sges[i] = span(here.rx_mr, (pieces - i) * SLOT, 10);
	wr.tm.add.num_sge = (int)pieces;
	OK(tm_post(tm.srq, &wr));
	memset(sges, 0, sizeof(sges)); /* the list was copied */
	TM_EXPECT(OP, IBV_WC_TM_ADD, 0);
	tm_send(IBV_TMH_EAGER, 5, 10 * pieces);
	EQ(TM_MATCHED(4).length, 10 * pieces);
	for (size_t i = 0; i < pieces; i++)
		CHECK(!memcmp(here.rx + (pieces - i) * SLOT, here.tx + TMH + 10 * i, 10));
}

PUPPET_TEST(tm_delete)
{
	uint32_t first, second;

	tm_setup();
	first = tm_add(1, 5, EXACT);
	second = tm_add(2, 5, EXACT);
	tm_post_delete(first);
	TM_EXPECT(OP, IBV_WC_TM_DEL, 0);
	tm_send(IBV_TMH_EAGER, 5, 8);
	tm_post_delete(second); /* too late: matched, though not yet polled */
	TM_MATCHED(2);
	expect_failed_delete();
	tm_send(IBV_TMH_EAGER, 5, 8); /* that error harmed nothing */
	TM_UNEXPECTED(TMH + 8);
	CHECK(untouched(here.rx + SLOT, SLOT));
}

PUPPET_TEST(tm_stale_handle_hits_no_new_entry)
{
	uint32_t stale;

	tm_open(1, SPARES); /* so that every entry reuses one slot */
	tm.link = tm_connect(patient);
	stale = tm_add(0, 5, EXACT);
	tm_post_delete(stale);
	TM_EXPECT(OP, IBV_WC_TM_DEL, 0);
	for (int round = 0; round < 300; round++) {
		CHECK(tm_add(1, 5, EXACT) != stale);
		tm_post_delete(stale);
		expect_failed_delete();
		tm_send(IBV_TMH_EAGER, 5, 8);
		TM_MATCHED(1);
	}
}

TEST(tm_unknown_handle_fails_and_silently_if_unsignaled)
{
	static const uint32_t handles[] = { 0, 1, MAX_TAGS, 0x12345678, UINT32_MAX };

	tm_open(MAX_TAGS, 0);
	for (size_t i = 0; i < COUNT(handles); i++) {
		struct ibv_ops_wr wr = tm_delete_op(handles[i], 0);

		OK(tm_post(tm.srq, &wr));
		expect_failed_delete();
		wr.flags = 0;
		OK(tm_post(tm.srq, &wr));
		tm_sync(0, 0);
	}
}

PUPPET_TEST(tm_holds_65536_tags)
{
	enum {
		TAGS = 65536,
		WILDCARD = 40000,
	};
	static const struct {
		int tag, entry;
	} sends[] = {
		{ 0, 0 },
		{ WILDCARD - 1, WILDCARD - 1 },
		{ TAGS - 1, WILDCARD }, /* the wildcard is older than that tag's own entry */
		{ TAGS - 1, TAGS - 1 },
	};
	struct ibv_sge sge = rx_slot(0);

	tm_open(TAGS, SPARES);
	tm.link = tm_connect(patient);
	for (int i = 0; i <= TAGS; i++) {
		struct ibv_ops_wr wr = tm_add_op(i, &sge, i, i == WILDCARD ? 0 : EXACT, 0);

		wr.flags = 0;
		EQ(tm_post(tm.srq, &wr), i < TAGS ? 0 : ENOMEM);
	}
	for (size_t i = 0; i < COUNT(sends); i++) {
		tm_send(IBV_TMH_EAGER, sends[i].tag, 8);
		TM_MATCHED(sends[i].entry);
	}
}
