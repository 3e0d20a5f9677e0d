/* Corners in which a program can tell Linux and its adapters from a device that only follows the manual. */
#include "harness/harness.h"

#include <sys/mman.h>

enum {
	SPOIL = 0x5a5a5a00,
};

TEST(linux_keeps_the_low_bits_of_wide_counts_and_timers)
{
	struct ibv_qp *qp = plain_qp(here.pd, here.cq, IBV_QPT_RC);
	struct ibv_qp_attr attr;

	bring_up(qp, qp->qp_num, (struct tuning){ 32 + 20, 13, 10, 64 + 3, 1, REMOTE_ALL });
	OK(ibv_query_qp(qp, &attr, IBV_QP_TIMEOUT, &(struct ibv_qp_init_attr){ 0 }));
	CHECK(attr.timeout == 20 && attr.retry_cnt == 5 && attr.rnr_retry == 2 && attr.min_rnr_timer == 3);
}

TEST(linux_takes_a_flag_that_only_permits)
{
	MADE(ibv_alloc_parent_domain(here.ctx,
				     &(struct ibv_parent_domain_init_attr){ .pd = here.pd, .comp_mask = 1 << 2 }));
}

TEST(linux_registers_whole_pages)
{
	void *read_only = mmap(NULL, BUF, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	MADE(ibv_reg_mr_iova(here.pd, here.tx + 8, 100, (1 << 20) + 8, 0));
	REFUSED(ibv_reg_mr_iova(here.pd, here.tx + 8, 100, 0, 0), EINVAL);
	REFUSED(ibv_reg_mr(here.pd, NULL, 0, 0), EINVAL);
	REFUSED(ibv_reg_mr(here.pd, here.tx, 0, 0), EINVAL);
	REFUSED(ibv_reg_mr(here.pd, read_only, BUF, IBV_ACCESS_MW_BIND), EFAULT);
	MADE(ibv_reg_mr(here.pd, read_only, BUF, IBV_ACCESS_REMOTE_READ));
}

TEST(linux_rereg_says_who_refused)
{
	struct ibv_mr *mr = here.tx_mr;

	EQ(ibv_rereg_mr(mr, 1 << 20, NULL, NULL, 0, 0), IBV_REREG_MR_ERR_INPUT);
	EQ(ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_TRANSLATION, NULL, here.rx, 0, 0), IBV_REREG_MR_ERR_INPUT);
	EQ(ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_PD, here.pd, NULL, 0, ACCESS_ALL), IBV_REREG_MR_ERR_INPUT);
	EQ(ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_ACCESS, NULL, NULL, 0, IBV_ACCESS_REMOTE_WRITE), IBV_REREG_MR_ERR_CMD);
	EQ(errno, EINVAL);
	EQ(ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_TRANSLATION, NULL, (void *)8, 8, 0), IBV_REREG_MR_ERR_CMD);
	EQ(errno, EFAULT);
}

PAIR_TEST(linux_has_no_inline_read_or_atomic)
{
	static const enum ibv_wr_opcode opcodes[] = { IBV_WR_RDMA_READ, IBV_WR_ATOMIC_FETCH_AND_ADD };
	struct conn conn = CONNECT();

	for (size_t i = 0; i < 3 * COUNT(opcodes); i++) {
		struct ibv_send_wr wr = rdma_request(opcodes[i % COUNT(opcodes)], 1, there.rx);

		EQ(conn_run(&conn, wr, tx_span(8)), IBV_WC_SUCCESS);
		wr.send_flags |= IBV_SEND_INLINE;
		EQ(conn_post(&conn, wr, tx_span(8)), EINVAL);
	}
	meet();
}

TEST(linux_fails_a_send_with_the_address_handle_of_another_pd)
{
	struct ibv_qp *qp = looped_qp(here.cq, IBV_QPT_UD);
	struct ibv_ah_attr attr = path_there(needs_grh());
	struct ibv_pd *parent =
		MADE(ibv_alloc_parent_domain(here.ctx, &(struct ibv_parent_domain_init_attr){ .pd = here.pd }));

	OK(post(qp, datagram(1, MADE(ibv_create_ah(parent, &attr)), qp->qp_num, QKEY), tx_span(8)));
	DONE(here.cq, 1);
	OK(post(qp, datagram(2, MADE(ibv_create_ah(MADE(ibv_alloc_pd(here.ctx)), &attr)), qp->qp_num, QKEY),
		tx_span(8)));
	EXPECT(here.cq, 2, IBV_WC_LOC_QP_OP_ERR);
}

TEST(linux_wants_gids_of_one_family_and_resolves_their_macs)
{
	static const union ibv_gid ipv4 = { .raw = { [10] = 0xff, 0xff, 192, 0, 2, 1 } },
				   ipv6 = { .raw = { 0xfd, [15] = 5 } },
				   group = { .raw = { [10] = 0xff, 0xff, 239, 129, 2, 3 } };
	struct ibv_ah_attr attr = path_there(true);
	uint8_t mac[ETHERNET_LL_SIZE];
	uint16_t vlan = 0;

	EQ(ibv_resolve_eth_l2_from_gid(here.ctx, &attr, mac, &vlan), is_ethernet() ? 0 : -EINVAL);
	if (!is_ethernet())
		return;
	EQ(vlan, 0xffff);
	attr.grh.dgid = group;
	OK(ibv_resolve_eth_l2_from_gid(here.ctx, &attr, mac, NULL));
	CHECK(!memcmp(mac, (uint8_t[]){ 1, 0, 0x5e, 1, 2, 3 }, sizeof(mac)));
	attr.grh.dgid = gid_is_ipv4(&here.gid) ? ipv6 : ipv4;
	REFUSED(ibv_create_ah(here.pd, &attr), EINVAL);
}

/* Between two hosts, this asks the kernel for a neighbour. */
PAIR_TEST(linux_resolves_the_mac_that_the_peer_has)
{
	struct ibv_ah_attr to_peer = path_there(true), to_self = to_peer;
	uint8_t found[ETHERNET_LL_SIZE], real[ETHERNET_LL_SIZE];

	to_self.grh.dgid = here.gid;
	EQ(ibv_resolve_eth_l2_from_gid(here.ctx, &to_self, real, NULL), is_ethernet() ? 0 : -EINVAL);
	if (!is_ethernet())
		return;
	swap(real, sizeof(real));
	OK(ibv_resolve_eth_l2_from_gid(here.ctx, &to_peer, found, NULL));
	CHECK(!memcmp(found, real, sizeof(real)));
	meet();
}

static uint32_t bind_window(const struct conn *conn, struct ibv_mw *mw)
{
	struct ibv_send_wr wr = request(IBV_WR_BIND_MW, 1);

	wr.bind_mw.mw = mw;
	wr.bind_mw.rkey = ibv_inc_rkey(mw->rkey);
	wr.bind_mw.bind_info = (struct ibv_mw_bind_info){ MADE(ibv_reg_mr(here.pd, here.rx, BUF,
									  IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_MW_BIND)),
							  (uintptr_t)here.rx, 64, IBV_ACCESS_REMOTE_WRITE };
	EQ(conn_run(conn, wr, tx_span(0)), IBV_WC_SUCCESS);
	return wr.bind_mw.rkey;
}

PAIR_TEST(linux_invalidates_a_window_only_through_its_qp)
{
	struct conn owner = CONNECT(), other = CONNECT();
	struct ibv_send_wr wr = request(IBV_WR_LOCAL_INV, 2);

	wr.invalidate_rkey = bind_window(&owner, MADE(ibv_alloc_mw(here.pd, IBV_MW_TYPE_2)));
	EQ(conn_run(&other, wr, tx_span(0)), IBV_WC_MW_BIND_ERR);
	EQ(conn_run(&owner, wr, tx_span(0)), IBV_WC_SUCCESS);
}

PAIR_TEST(linux_sends_with_invalidate_on_uc)
{
	struct conn conn = CONNECT(.type = IBV_QPT_UC);
	struct ibv_send_wr wr = request(IBV_WR_SEND_WITH_INV, 2);

	if (on(B)) {
		wr.invalidate_rkey = bind_window(&conn, MADE(ibv_alloc_mw(here.pd, IBV_MW_TYPE_2)));
		conn_recv(&conn, 3, rx_slot(1));
	}
	SHARE(B, wr.invalidate_rkey);
	if (on(A))
		EQ(conn_run(&conn, wr, tx_span(8)), IBV_WC_SUCCESS);
	if (on(B)) {
		struct ibv_wc wc = DONE(here.cq, 3);

		CHECK((wc.wc_flags & IBV_WC_WITH_INV) && wc.invalidated_rkey == wr.invalidate_rkey);
	}
	meet();
}

PAIR_TEST(linux_fails_the_receive_of_a_refused_write_with_immediate)
{
	struct conn conn = CONNECT();
	struct target wrong = { there.rx.addr, there.rx.rkey ^ SPOIL };

	if (on(B)) {
		conn_recv(&conn, 1, rx_slot(0));
		conn_recv(&conn, 2, rx_slot(1));
	}
	if (on(A))
		EQ(conn_run(&conn, rdma_request(IBV_WR_RDMA_WRITE_WITH_IMM, 3, wrong), tx_span(8)),
		   IBV_WC_REM_ACCESS_ERR);
	if (on(B)) {
		EXPECT(here.cq, 1, IBV_WC_LOC_ACCESS_ERR);
		FLUSHED(here.cq, 2);
	}
	meet();
}

PAIR_TEST(linux_finds_a_bad_lkey_only_when_the_response_comes)
{
	struct conn atomic = CONNECT(), read = CONNECT();
	struct target wrong = { there.rx.addr, there.rx.rkey ^ SPOIL };
	uint64_t *word = (uint64_t *)(void *)here.rx, before = *word;
	struct ibv_sge bad = tx_span(8);

	bad.lkey ^= SPOIL;
	if (on(A)) {
		EQ(conn_run(&atomic, rdma_request(IBV_WR_ATOMIC_FETCH_AND_ADD, 1, there.rx), bad), IBV_WC_LOC_PROT_ERR);
		EQ(conn_run(&read, rdma_request(IBV_WR_RDMA_READ, 2, wrong), bad), IBV_WC_REM_ACCESS_ERR);
	}
	if (on(B))
		EQ(__atomic_load_n(word, __ATOMIC_ACQUIRE), before + 1);
	meet();
}

/* The data path never reads a handle, a control call refuses a wrong one, and closing the device needs none. */
TEST(linux_refuses_a_handle_that_was_overwritten)
{
	struct conn conn = { .qp = looped_qp(here.cq, IBV_QPT_RC) };
	struct ibv_mw *mw = MADE(ibv_alloc_mw(here.pd, IBV_MW_TYPE_2));
	struct ibv_srq *srq = plain_srq(4, 1);
	struct ibv_cq *cq = plain_cq(4);

	mw->handle += SPOIL;
	bind_window(&conn, mw);
	EQ(ibv_dealloc_mw(mw), ENOENT);
	here.tx_mr->handle += SPOIL;
	EQ(ibv_dereg_mr(here.tx_mr), ENOENT);
	srq->handle += SPOIL + 1;
	EQ(ibv_destroy_srq(srq), ENOENT);
	cq->handle += SPOIL;
	EQ(ibv_destroy_cq(cq), ENOENT);
	conn.qp->handle++;
	EQ(ibv_destroy_qp(conn.qp), ENOENT);
	conn.qp->handle--;
	OK(ibv_destroy_qp(conn.qp));
	OK(ibv_close_device(here.ctx));
}
