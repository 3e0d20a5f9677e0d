/* One end of hosts.sh. The other is an ordinary UDP socket on another host. */
#include "raw/frames.h"

enum {
	OUR_PORT = 7000
};

static void swap_fields(uint8_t *first, size_t size)
{
	uint8_t kept[6];

	memcpy(kept, first, size);
	memcpy(first, first + size, size);
	memcpy(first + size, kept, size);
}

/* A datagram for another port comes first, and no rule takes it. */
TEST(echoes_a_datagram)
{
	struct ibv_qp *qp = receiver(NULL, 0);

	RULE(qp, .port = OUR_PORT);
	close(creat("ready", 0600));
	struct ibv_wc wc = DONE(qp->recv_cq, 0);

	EQ(wc.byte_len, UDP_PAYLOAD_AT + strlen("hello"));
	EQ(wc.wc_flags, IBV_WC_IP_CSUM_OK);
	CHECK(!memcmp(here.rx + UDP_PAYLOAD_AT, "hello", strlen("hello")));
	memcpy(here.tx, here.rx, wc.byte_len);
	swap_fields(here.tx, 6);
	swap_fields(here.tx + 26, 4);
	swap_fields(here.tx + 34, 2);
	here.tx[UDP_PAYLOAD_AT] = 'j'; /* so the far kernel takes it only with a new checksum */
	send_written(qp, wc.byte_len, IBV_SEND_IP_CSUM);
	QUIET(qp->recv_cq);
}

TEST(makes_two_qps)
{
	raw_qp(NULL, 0);
	raw_qp(NULL, 0);
}
