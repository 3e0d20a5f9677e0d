/* The one READ without a region that is answered, for UCX's sake. */
#include "harness/harness.h"

PAIR_TEST(ucx_flush_reads_zeros_and_nothing_like_it_is_allowed)
{
	static const struct {
		enum ibv_wr_opcode opcode;
		struct target target;
		uint32_t length;
	} others[] = {
		{ IBV_WR_RDMA_WRITE, { 0, 0xff }, 8 },
		{ IBV_WR_RDMA_READ, { 8, 0xff }, 8 },
		{ IBV_WR_RDMA_READ, { 0, 0xfe }, 8 },
		{ IBV_WR_RDMA_READ, { 0, 0xff }, 16 },
	};

	for (size_t i = 0; i < COUNT(others); i++) {
		struct conn conn = CONNECT(.type = IBV_QPT_RC);

		if (on(B)) {
			meet();
			continue;
		}
		fill(here.tx, 8, 1);
		EQ(conn_run(&conn, rdma_request(IBV_WR_RDMA_READ, 1, (struct target){ 0, 0xff }), tx_span(8)),
		   IBV_WC_SUCCESS);
		CHECK(memcmp(here.tx, (char[8]){ 0 }, 8) == 0);
		EQ(conn_run(&conn, rdma_request(others[i].opcode, 2, others[i].target), tx_span(others[i].length)),
		   IBV_WC_REM_ACCESS_ERR);
		meet();
	}
}
