/* An ACK that waits to ride on an answer still arrives when no answer comes. */
#include "robust/crowd.h"

enum {
	ROUNDS = 20,
	EXCHANGES = 50
};

static void write_byte(const struct conn *conn, uint8_t value)
{
	here.tx[0] = value;
	EQ(conn_run(conn, rdma_request(IBV_WR_RDMA_WRITE, value, there.rx), tx_span(1)), IBV_WC_SUCCESS);
}

/* Each watches its memory and answers a WRITE with a WRITE. The last one finds its target in a system call. */
PROCESS_PAIR_TEST(answer_that_stays_out_does_not_keep_the_ack)
{
	struct conn conn = CONNECT();

	for (int round = 0; round < ROUNDS; round++) {
		for (uint8_t value = 1; value <= (uint8_t)EXCHANGES; value++) {
			if (am(A))
				write_byte(&conn, value);
			EVENTUALLY(*(volatile uint8_t *)here.rx == value);
			if (am(B))
				write_byte(&conn, value);
		}
		if (am(A))
			write_byte(&conn, 0);
		meet();
		CHECK(am(A) || *(volatile uint8_t *)here.rx == 0);
		meet();
	}
}
