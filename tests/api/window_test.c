/* Memory windows of types 1 and 2. B owns the window, and A goes through it. */
#include "harness/harness.h"

enum {
	START = 4096,
	SIZE = 20000,
	READ_WRITE = IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE,
};

struct rig {
	struct conn conn;
	struct ibv_mw *mw;
	struct ibv_mw_bind_info info;
	uint32_t rkey;
};

static struct rig make_rig(enum ibv_mw_type type, bool builder)
{
	struct ibv_mr *mr = MADE(ibv_reg_mr(here.pd, here.rx, BUF, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_MW_BIND));
	struct rig rig = {
		.conn = CONNECT(.builder = builder),
		.mw = MADE(ibv_alloc_mw(here.pd, type)),
		.info = { mr, (uintptr_t)here.rx + START, SIZE, READ_WRITE },
	};

	CHECK(rig.mw->type == type && rig.mw->pd == here.pd && rig.mw->context == here.ctx);
	rig.rkey = rig.mw->rkey;
	return rig;
}

static enum ibv_wc_status try_bind(struct rig *rig)
{
	struct ibv_mw_bind bind = { .wr_id = 1, .send_flags = IBV_SEND_SIGNALED, .bind_info = rig->info };
	struct ibv_send_wr wr = request(IBV_WR_BIND_MW, 1);
	struct ibv_wc wc;

	wr.bind_mw.mw = rig->mw;
	wr.bind_mw.rkey = rig->rkey = ibv_inc_rkey(rig->rkey);
	wr.bind_mw.bind_info = rig->info;
	if (rig->mw->type == IBV_MW_TYPE_1) {
		OK(ibv_bind_mw(rig->conn.qp, rig->mw, &bind));
		rig->rkey = rig->mw->rkey;
	} else {
		OK(conn_post(&rig->conn, wr, tx_span(0)));
	}
	wc = NEXT(here.cq);
	CHECK(wc.status || wc.opcode == IBV_WC_BIND_MW);
	return wc.status;
}

/* Both sides call it. Returns the start of the window. */
static struct target bind_at_b(struct rig *rig)
{
	struct target target;

	if (on(B))
		EQ(try_bind(rig), IBV_WC_SUCCESS);
	target = (struct target){ rig->info.mw_access_flags & IBV_ACCESS_ZERO_BASED ? 0 : rig->info.addr, rig->rkey };
	SHARE(B, target);
	return target;
}

static void expect_access(const struct conn *conn, enum ibv_wr_opcode opcode, struct target target,
			  enum ibv_wc_status status)
{
	static _Thread_local unsigned seed;
	uint32_t length = opcode == IBV_WR_ATOMIC_FETCH_AND_ADD ? 8 : SIZE;

	memset(here.rx, GUARD, BUF);
	fill(here.tx, SIZE, ++seed);
	if (on(A))
		EQ(conn_run(conn, rdma_request(opcode, 1, target), tx_span(length)), status);
	if (on(B))
		CHECK(status ? untouched(here.rx, BUF) : filled(here.rx + START, SIZE, seed));
}

#define ALLOWED(conn, target) expect_access(conn, IBV_WR_RDMA_WRITE, target, IBV_WC_SUCCESS)
#define DENIED(conn, target) expect_access(conn, IBV_WR_RDMA_WRITE, target, IBV_WC_REM_ACCESS_ERR)

static struct ibv_send_wr invalidation(enum ibv_wr_opcode opcode, uint32_t rkey)
{
	struct ibv_send_wr wr = request(opcode, 1);

	wr.invalidate_rkey = rkey;
	return wr;
}

PAIR_TEST(window_grants_only_its_range_and_rights)
{
	for (int i = 0; i < 8; i++) {
		struct rig rig = make_rig(i % 2 ? IBV_MW_TYPE_2 : IBV_MW_TYPE_1, i >= 4);
		struct target target = bind_at_b(&rig);

		trying("round %d", i);
		ALLOWED(&rig.conn, target);
		if (i / 2 == 0)
			DENIED(&rig.conn, offset_by(target, 1));
		if (i / 2 == 1)
			DENIED(&rig.conn, offset_by(target, -1));
		if (i / 2 == 2)
			expect_access(&rig.conn, IBV_WR_ATOMIC_FETCH_AND_ADD, target, IBV_WC_REM_ACCESS_ERR);
		if (i / 2 < 3)
			continue;
		if (on(B)) {
			EQ(ibv_dereg_mr(rig.info.mr), EBUSY);
			OK(ibv_dealloc_mw(rig.mw));
			OK(ibv_dereg_mr(rig.info.mr));
		}
		DENIED(&rig.conn, target);
	}
}

PAIR_TEST(window_of_type_1_serves_every_qp_until_bound_again)
{
	struct rig rig = make_rig(IBV_MW_TYPE_1, false);
	struct conn other = CONNECT(.type = IBV_QPT_RC);
	struct target first = bind_at_b(&rig), second;

	ALLOWED(&other, first);
	second = bind_at_b(&rig);
	ALLOWED(&other, second);
	DENIED(&other, first);
	rig.info.length = 0;
	second.rkey = bind_at_b(&rig).rkey;
	OK(ibv_dereg_mr(rig.info.mr));
	DENIED(&rig.conn, second);
}

PAIR_TEST(window_of_type_2_serves_only_its_qp)
{
	struct rig rig = make_rig(IBV_MW_TYPE_2, false);
	struct conn other = CONNECT(.type = IBV_QPT_RC);
	struct target target;

	rig.info.mw_access_flags |= IBV_ACCESS_ZERO_BASED;
	target = bind_at_b(&rig);
	DENIED(&other, target);
	ALLOWED(&rig.conn, target);
	if (on(B))
		EQ(try_bind(&rig), IBV_WC_MW_BIND_ERR); /* it must be invalidated first */
}

PAIR_TEST(window_is_invalidated_locally_or_by_a_send)
{
	for (int i = 0; i < 4; i++) {
		struct rig rig = make_rig(IBV_MW_TYPE_2, i % 2);
		struct target target = { 0 };

		for (int round = 0; round < 2; round++) {
			trying("form %d, round %d", i, round);
			target = bind_at_b(&rig);
			ALLOWED(&rig.conn, target);
			conn_recv(&rig.conn, 2, tx_span(SIZE));
			if (i < 2 && on(B)) {
				OK(conn_post(&rig.conn, invalidation(IBV_WR_LOCAL_INV, target.rkey), tx_span(0)));
				EQ(DONE(here.cq, 1).opcode, IBV_WC_LOCAL_INV);
			}
			if (i >= 2 && on(A))
				EQ(conn_run(&rig.conn, invalidation(IBV_WR_SEND_WITH_INV, target.rkey),
					    tx_span(round * SIZE)),
				   IBV_WC_SUCCESS);
			if (i >= 2 && on(B)) {
				struct ibv_wc wc = DONE(here.cq, 2);

				EQ(wc.wc_flags, IBV_WC_WITH_INV);
				EQ(wc.invalidated_rkey, target.rkey);
			}
		}
		OK(ibv_dereg_mr(rig.info.mr));
		DENIED(&rig.conn, target);
		meet();
		OK(ibv_destroy_qp(rig.conn.qp));
	}
}

PAIR_TEST(window_bind_needs_a_fitting_region)
{
	for (int mistake = 0; mistake < 4; mistake++) {
		struct rig rig = make_rig(IBV_MW_TYPE_2, false);

		trying("mistake %d", mistake);
		if (mistake == 0)
			rig.info.mr = here.rx_mr; /* lacks IBV_ACCESS_MW_BIND */
		if (mistake == 1)
			rig.info.mr = MADE(ibv_reg_mr(here.pd, here.rx, BUF, IBV_ACCESS_MW_BIND)); /* not writable */
		if (mistake == 2)
			rig.info.length = BUF;
		if (mistake == 3)
			rig.mw = MADE(ibv_alloc_mw(MADE(ibv_alloc_pd(here.ctx)), IBV_MW_TYPE_2));
		EQ(try_bind(&rig), IBV_WC_MW_BIND_ERR);
		EQ(state_of(rig.conn.qp), IBV_QPS_ERR);
	}
	REFUSED(ibv_alloc_mw(here.pd, 3), EINVAL);
}

PAIR_TEST(window_invalidation_spares_regions_and_type_1)
{
	for (int i = 0; i < 2; i++) {
		struct rig rig = make_rig(IBV_MW_TYPE_1, false);
		struct conn other = CONNECT(.type = IBV_QPT_RC);
		struct target target = i ? bind_at_b(&rig) : offset_by(there.rx, START);

		conn_recv(&rig.conn, 2, rx_slot(0));
		if (on(A))
			CHECK(conn_run(&rig.conn, invalidation(IBV_WR_SEND_WITH_INV, target.rkey), tx_span(0)));
		meet();
		CHECK(NEXT(here.cq).status);
		ALLOWED(&other, target);
	}
}
