/* Compare-and-swap, fetch-and-add and atomic write. */
#include "harness/harness.h"

#include <stdatomic.h>

static uint64_t run_atomic(const struct conn *conn, enum ibv_wr_opcode opcode, uint64_t compare_add, uint64_t swap_in)
{
	struct ibv_send_wr wr = rdma_request(opcode, 1, there.rx);
	struct ibv_wc wc;

	wr.wr.atomic.compare_add = compare_add;
	wr.wr.atomic.swap = swap_in;
	OK(conn_post(conn, wr, tx_span(8)));
	wc = DONE(here.cq, 1);
	EQ(wc.opcode, opcode == IBV_WR_ATOMIC_CMP_AND_SWP ? IBV_WC_COMP_SWAP : IBV_WC_FETCH_ADD);
	EQ(wc.byte_len, 8);
	return *(uint64_t *)here.tx;
}

PAIR_TEST(atomics_return_the_old_value_in_host_order)
{
	uint64_t *word = (uint64_t *)here.rx;

	for (int form = 0; form < 4; form++) {
		struct conn conn = CONNECT(.type = form / 2 ? IBV_QPT_XRC_SEND : IBV_QPT_RC, .builder = form % 2);

		trying("form %d", form);
		*word = 0xffffffff;
		if (on(A)) {
			EQ(run_atomic(&conn, IBV_WR_ATOMIC_FETCH_AND_ADD, 1, 0), 0xffffffff);
			EQ(run_atomic(&conn, IBV_WR_ATOMIC_CMP_AND_SWP, 0, 7), 0x100000000);
			EQ(run_atomic(&conn, IBV_WR_ATOMIC_CMP_AND_SWP, 0x100000000, UINT64_MAX), 0x100000000);
			EQ(run_atomic(&conn, IBV_WR_ATOMIC_FETCH_AND_ADD, 0x0102, 0), UINT64_MAX);
		}
		if (on(B)) {
			EQ(*word, 0x0101);
			CHECK(untouched(here.rx + 8, SLOT));
		}
	}
}

PAIR_TEST(atomics_lose_nothing_against_the_targets_own)
{
	enum {
		ADDS = 2048,
	};
	_Atomic uint64_t *word = (_Atomic uint64_t *)here.rx;
	struct conn conn = CONNECT(.type = IBV_QPT_RC);
	uint64_t own = 0;

	*word = 0;
	if (on(A)) {
		for (int i = 0; i < ADDS; i++) {
			OK(conn_post(&conn, rdma_request(IBV_WR_ATOMIC_FETCH_AND_ADD, i, there.rx),
				     span(here.tx_mr, 8 * i, 8)));
			for (int done = i + 1 - CONN_DEPTH; i % CONN_DEPTH == CONN_DEPTH - 1 && done <= i; done++) {
				DONE(here.cq, done);
				EQ(((uint64_t *)here.tx)[done] & UINT32_MAX, done);
			}
		}
		return;
	}
	for (; (atomic_fetch_add(word, 1ULL << 32) & UINT32_MAX) < ADDS; own++)
		if (own % 256 == 0)
			usleep(1);
	EQ(*word, (own + 1) << 32 | ADDS);
}

PAIR_TEST(atomic_write_stores_eight_aligned_bytes)
{
	struct conn conn = CONNECT(.builder = true);

	fill(here.tx, 8, 1);
	if (on(A)) {
		OK(conn_post(&conn, rdma_request(IBV_WR_ATOMIC_WRITE, 1, offset_by(there.rx, 8)), tx_span(8)));
		memset(here.tx, 0, 8); /* the value was copied */
		EQ(DONE(here.cq, 1).opcode, IBV_WC_ATOMIC_WRITE);
		EQ(conn_run(&conn, rdma_request(IBV_WR_ATOMIC_WRITE, 2, offset_by(there.rx, 20)), tx_span(8)),
		   IBV_WC_REM_INV_REQ_ERR);
	}
	if (on(B))
		CHECK(untouched(here.rx, 8) && filled(here.rx + 8, 8, 1) && untouched(here.rx + 16, SLOT));
}
