/* --fault shows a program what hardware could have shown it. */
#include "said.h"

enum {
	DATAGRAMS = 200
};

BARE_TEST(fault_fails_the_nth_call_in_any_of_its_forms)
{
	open_with("FAULT", "ibv_reg_mr=ENOMEM@3,ibv_reg_mr=EFAULT@5");
	REFUSED(ibv_reg_mr_iova2(here.pd, here.tx, 8, 0x1000, 0), ENOMEM);
	SAID("ibv_reg_mr failed with ENOMEM");
	SAID("call 3 was made to fail by --fault");
	MADE(ibv_reg_mr(here.pd, here.tx, 8, 0));
	REFUSED(ibv_reg_mr_iova(here.pd, here.tx, 8, 0x1000, 0), EFAULT);
	MADE(ibv_reg_mr(here.pd, here.tx, 8, 0));
}

BARE_TEST(fault_fails_the_very_first_call)
{
	OK(setenv("SOFTVERBS_FAULT", "ibv_get_device_list=EPERM@1", 1));
	REFUSED(ibv_get_device_list(NULL), EPERM);
	open_side();
}

BARE_TEST(fault_leaves_the_object_of_a_failed_call_usable)
{
	open_with("FAULT", "ibv_destroy_qp=EBUSY@1,ibv_post_send=ENOMEM@2,ibv_post_recv=EIO@1,ibv_poll_cq=EIO@1,"
			   "ibv_req_notify_cq=EIO@1,ibv_post_srq_recv=EIO@1");
	struct ibv_qp *qp = looped_qp(here.cq, IBV_QPT_RC);
	struct ibv_send_wr wr = rdma_request(IBV_WR_RDMA_WRITE, 2, there.rx), *bad = NULL;
	struct ibv_wc wc;

	EQ(ibv_destroy_qp(qp), EBUSY);
	EQ(try_recv(qp, 1, rx_slot(0)), EIO);
	EQ(try_srq(plain_srq(1, 1), 1, rx_slot(0)), EIO);
	EQ(ibv_req_notify_cq(here.cq, 0), EIO);
	OK(post(qp, rdma_request(IBV_WR_RDMA_WRITE, 1, there.rx), tx_span(8)));
	EQ(ibv_post_send(qp, &wr, &bad), ENOMEM);
	CHECK(bad == &wr);
	EQ(ibv_poll_cq(here.cq, 1, &wc), -EIO);
	DONE(here.cq, 1);
	QUIET(here.cq);
	OK(ibv_destroy_qp(qp));
}

BARE_TEST(fault_gives_the_nth_request_its_status_and_flushes_the_rest)
{
	open_with("FAULT", "wr=IBV_WC_REM_OP_ERR@3");
	struct ibv_qp *qp = looped_qp(here.cq, IBV_QPT_RC);

	fill(here.tx, 8, 1);
	for (size_t id = 1; id <= 4; id++)
		OK(post(qp, rdma_request(IBV_WR_RDMA_WRITE, id, offset_by(there.rx, 8 * id)), tx_span(8)));
	DONE(here.cq, 1);
	DONE(here.cq, 2);
	EXPECT(here.cq, 3, IBV_WC_REM_OP_ERR);
	FLUSHED(here.cq, 4);
	EQ(state_of(qp), IBV_QPS_ERR);
	CHECK(filled(here.rx + 16, 8, 1) && untouched(here.rx + 24, 16));
	SAID("wr_id 3 failed with IBV_WC_REM_OP_ERR");
	SAID("--fault");
}

BARE_TEST(fault_gives_no_remote_status_to_an_unreliable_request)
{
	open_with("FAULT", "wr=IBV_WC_RETRY_EXC_ERR");
	OK(post(looped_qp(here.cq, IBV_QPT_UC), rdma_request(IBV_WR_RDMA_WRITE, 1, there.rx), tx_span(8)));
	DONE(here.cq, 1);
}

static void transfer_checked_data(void)
{
	struct conn conn = CONNECT();

	for (unsigned round = 0; round < 4; round++) {
		fill(here.tx, BUF, round + am(A));
		conn_recv(&conn, 1, span(here.rx_mr, 0, BUF / 4));
		meet();
		OK(conn_post(&conn, rdma_request(IBV_WR_RDMA_WRITE, 2, offset_by(there.rx, BUF / 4)),
			     tx_span(BUF / 4)));
		OK(conn_post(&conn, rdma_request(IBV_WR_RDMA_READ, 3, there.tx), span(here.rx_mr, BUF / 2, BUF / 4)));
		OK(conn_post(&conn, request(IBV_WR_SEND, 4), tx_span(BUF / 4)));
		for (int i = 0; i < 4; i++)
			EQ(NEXT(here.cq).status, IBV_WC_SUCCESS);
		meet();
		for (size_t part = 0; part < 3; part++)
			CHECK(filled(here.rx + part * BUF / 4, BUF / 4, round + am(B)));
	}
	SILENT();
}

BARE_TEST(fault_on_one_side_costs_a_reliable_pair_nothing)
{
	OK(setenv("SOFTVERBS_SEED", "1", 1));
	pair_with("FAULT", "drop=10%,duplicate=10%,reorder=10%,delay=100us", transfer_checked_data);
}

/* Stores the numbers of the datagrams that arrive, in their order, and returns how many did. */
static unsigned datagrams_under(const char *fault, const char *seed, uint8_t arrived[2 * DATAGRAMS])
{
	unsigned count = 0;
	int sock;
	pid_t child = fork_peer(&sock);
	struct ibv_wc wc;

	if (child) {
		hear(sock, &count, sizeof(count));
		hear(sock, arrived, 2 * DATAGRAMS);
		reap(child);
		return count;
	}
	OK(setenv("SOFTVERBS_SEED", seed, 1));
	open_with("FAULT", fault);
	struct ibv_qp_init_attr attr = { .send_cq = plain_cq(DATAGRAMS),
					 .recv_cq = here.cq,
					 .qp_type = IBV_QPT_UD,
					 .cap = { DATAGRAMS, 2 * DATAGRAMS, 1, 1, 0 } };
	struct ibv_qp *qp = MADE(ibv_create_qp(here.pd, &attr));
	struct ibv_ah *ah = ah_there();

	bring_up(qp, 0, patient);
	for (size_t i = 0; i < 2 * DATAGRAMS; i++)
		post_recv(qp, i, rx_slot(i));
	for (size_t i = 0; i < DATAGRAMS; i++) {
		here.tx[i] = (uint8_t)i;
		OK(post(qp, datagram(i, ah, qp->qp_num, QKEY), span(here.tx_mr, i, 1)));
	}
	while (poll_for(here.cq, &wc, QUIET_MS))
		arrived[count++] = here.rx[wc.wr_id * SLOT + GRH];
	tell(sock, &count, sizeof(count));
	tell(sock, arrived, 2 * DATAGRAMS);
	_exit(0);
}

BARE_TEST(fault_drops_the_same_packets_for_the_same_seed)
{
	uint8_t first[2 * DATAGRAMS] = { 0 }, again[2 * DATAGRAMS] = { 0 }, other[2 * DATAGRAMS] = { 0 };
	unsigned count = datagrams_under("drop=25%", "7", first);

	CHECK(count > DATAGRAMS * 60 / 100 && count < DATAGRAMS * 90 / 100);
	EQ(datagrams_under("drop=25%", "7", again), count);
	CHECK(memcmp(first, again, count) == 0);
	datagrams_under("drop=25%", "8", other);
	CHECK(memcmp(first, other, count) != 0);
}

BARE_TEST(fault_repeats_and_reorders)
{
	uint8_t arrived[2 * DATAGRAMS] = { 0 };
	unsigned overtaken = 0;

	EQ(datagrams_under("duplicate=100%", "1", arrived), 2 * DATAGRAMS);
	CHECK(arrived[10] == 5 && arrived[11] == 5);
	EQ(datagrams_under("reorder=30%", "1", arrived), DATAGRAMS);
	for (size_t i = 1; i < DATAGRAMS; i++)
		overtaken += arrived[i] < arrived[i - 1];
	CHECK(overtaken > DATAGRAMS / 10 && overtaken < DATAGRAMS / 2);
}

BARE_TEST(fault_delays_each_way)
{
	open_with("FAULT", "delay=50ms");
	struct ibv_qp *qp = looped_qp(here.cq, IBV_QPT_RC);
	long long start = now_ms();

	OK(post(qp, rdma_request(IBV_WR_RDMA_WRITE, 1, there.rx), tx_span(8)));
	DONE(here.cq, 1);
	CHECK(now_ms() - start >= 100);
}

static enum ibv_port_state port_state(void)
{
	OK(ibv_query_port(here.ctx, PORT, &here.port));
	return here.port.state;
}

BARE_TEST(fault_takes_the_port_down_and_up_with_its_events)
{
	open_with("FAULT", "port=down@2,port=up@3");
	struct ibv_qp *qp = looped_qp(here.cq, IBV_QPT_RC);

	OK(post(qp, rdma_request(IBV_WR_RDMA_WRITE, 1, there.rx), tx_span(8)));
	DONE(here.cq, 1);
	OK(post(qp, rdma_request(IBV_WR_RDMA_WRITE, 2, there.rx), tx_span(8)));
	EQ(expect_event(IBV_EVENT_PORT_ERR).element.port_num, PORT);
	EQ(port_state(), IBV_PORT_DOWN);
	SAID("IBV_EVENT_PORT_ERR");
	QUIET(here.cq);
	OK(post(qp, rdma_request(IBV_WR_RDMA_WRITE, 3, there.rx), tx_span(8)));
	expect_event(IBV_EVENT_PORT_ACTIVE);
	EQ(port_state(), IBV_PORT_ACTIVE);
	DONE(here.cq, 2);
	DONE(here.cq, 3);
}

BARE_TEST(fault_comes_on_time_to_a_program_that_only_waits)
{
	OK(setenv("SOFTVERBS_FAULT", "port=up@300ms,port=down@100ms", 1));
	here.ctx = MADE(ibv_open_device(MADE(ibv_get_device_list(NULL))[0]));
	expect_event(IBV_EVENT_PORT_ERR);
	expect_event(IBV_EVENT_PORT_ACTIVE);
}

static void lose_the_peer(void)
{
	struct tuning brief = patient;

	brief.timeout = 15;
	struct conn conn = CONNECT(.tuning = &brief);

	conn_prove(&conn);
	fill(here.tx, 8, 1);
	if (on(A))
		OK(conn_post(&conn, rdma_request(IBV_WR_RDMA_WRITE, 2, there.rx), tx_span(8)));
	if (on(B))
		OK(conn_post(&conn, rdma_request(IBV_WR_RDMA_WRITE, 2, there.rx), tx_span(8)));
	EXPECT(here.cq, 2, IBV_WC_RETRY_EXC_ERR);
	CHECK(untouched(here.rx, 8));
	CHECK(!readable_within(here.ctx->async_fd, 0));
	SAID("--fault peer=lost");
}

BARE_TEST(fault_loses_a_peer_in_silence_both_ways)
{
	pair_with("FAULT", "peer=lost@2", lose_the_peer);
}
