/* softverbs.h sets faults in a process that started without any, also on queues that are already in use. */
#include "diag/said.h"

#include <softverbs.h>

static uint64_t counted(const char *name)
{
	uint64_t value;

	OK(softverbs_counter(name, &value));
	return value;
}

TEST(live_call_faults_count_from_when_they_are_set_until_they_are_cleared)
{
	MADE(ibv_alloc_pd(here.ctx));
	OK(softverbs_fault("ibv_alloc_pd=ENOMEM@2+"));
	MADE(ibv_alloc_pd(here.ctx));
	REFUSED(ibv_alloc_pd(here.ctx), ENOMEM);
	OK(softverbs_clear_faults());
	OK(softverbs_fault("ibv_alloc_pd=EPERM@2"));
	MADE(ibv_alloc_pd(here.ctx));
	REFUSED(ibv_alloc_pd(here.ctx), EPERM);
	MADE(ibv_alloc_pd(here.ctx));
}

BARE_TEST(live_faults_may_be_set_before_the_device_is_opened)
{
	OK(softverbs_fault("ibv_open_device=EBUSY@1,port=down"));

	struct ibv_device *device = *MADE(ibv_get_device_list(NULL));
	struct ibv_port_attr port;

	REFUSED(ibv_open_device(device), EBUSY);
	OK(ibv_query_port(MADE(ibv_open_device(device)), PORT, &port));
	EQ(port.state, IBV_PORT_DOWN);
}

TEST(live_refusals_name_their_cause_and_change_nothing)
{
	uint64_t value;

	EQ(softverbs_fault("ibv_alloc_pd=ENOMEM,drop=lots"), EINVAL);
	SAID("bad fault 'drop=lots'");
	EQ(softverbs_fault("softverbs1:port=down"), EINVAL);
	SAID("names softverbs1");
	EQ(softverbs_counter("retires", &value), EINVAL);
	SAID("no counter is named 'retires'");
	MADE(ibv_alloc_pd(here.ctx));
}

TEST(live_outages_may_be_set_any_number_of_times)
{
	for (int i = 0; i < 40; i++) {
		OK(softverbs_fault("port=down"));
		expect_event(IBV_EVENT_PORT_ERR);
		OK(softverbs_fault("port=up@1ms"));
		expect_event(IBV_EVENT_PORT_ACTIVE);
	}
}

PROCESS_PAIR_TEST(live_faults_reach_existing_builders_and_extended_cqs)
{
	struct ibv_cq_ex *cq = extended_cq(0, 0);
	struct conn conn = CONNECT(.builder = true, .send_cq = ibv_cq_ex_to_cq(cq));

	if (!on(A))
		return;
	EQ(conn_run(&conn, rdma_request(IBV_WR_RDMA_WRITE, 1, there.rx), tx_span(8)), IBV_WC_SUCCESS);
	OK(softverbs_fault("ibv_start_poll=EIO@1,wr=RETRY_EXC_ERR@2"));
	EQ(ibv_start_poll(cq, &(struct ibv_poll_cq_attr){ 0 }), EIO);
	EQ(conn_run(&conn, rdma_request(IBV_WR_RDMA_WRITE, 2, there.rx), tx_span(8)), IBV_WC_SUCCESS);
	EQ(conn_run(&conn, rdma_request(IBV_WR_RDMA_WRITE, 3, there.rx), tx_span(8)), IBV_WC_RETRY_EXC_ERR);
}

/* The faults begin at one end only, with requests in flight. */
static void transfer_while_packets_are_lost(enum ibv_qp_type type, enum role faulty)
{
	static const struct tuning brisk = {
		.timeout = 13, .retry_cnt = 7, .rnr_retry = 7, .min_rnr_timer = 1, .rd_atomic = 4, .access = REMOTE_ALL
	};
	struct conn conn = CONNECT(.type = type, .tuning = &brisk);
	uint64_t before = counted("drop_injected");

	for (unsigned round = 0; round < 12; round++) {
		if (on(B))
			conn_recv(&conn, round, span(here.rx_mr, BUF / 2, BUF / 2));
		if (on(A)) {
			fill(here.tx, BUF / 2, round);
			OK(conn_post(&conn, rdma_request(IBV_WR_RDMA_WRITE, 1, there.rx), tx_span(BUF / 2)));
			OK(conn_post(&conn, rdma_request(IBV_WR_RDMA_READ, 2, there.rx), span(here.rx_mr, 0, BUF / 2)));
			OK(conn_post(&conn, request(IBV_WR_SEND, 3), tx_span(BUF / 2)));
		}
		if (round == 2 && am(faulty))
			OK(softverbs_fault("drop=4%,duplicate=4%,reorder=4%"));
		for (int id = 1; am(A) && id <= 3; id++)
			DONE(here.cq, id);
		if (am(B))
			DONE(here.cq, round);
		CHECK(filled(here.rx + (am(B) ? BUF / 2 : 0), BUF / 2, round));
	}
	CHECK((counted("drop_injected") > before) == am(faulty));
}

PROCESS_PAIR_TEST(live_loss_at_the_requester_is_recovered)
{
	transfer_while_packets_are_lost(IBV_QPT_RC, A);
}

PROCESS_PAIR_TEST(live_loss_at_the_responder_is_recovered)
{
	transfer_while_packets_are_lost(IBV_QPT_RC, B);
}

PROCESS_PAIR_TEST(live_loss_at_an_xrc_target_is_recovered)
{
	transfer_while_packets_are_lost(IBV_QPT_XRC_SEND, B);
}

PROCESS_PAIR_TEST(live_lost_peer_ends_direct_copies_too)
{
	struct conn conn = CONNECT(.tuning = &hasty);

	for (int lost = 0; lost < 2; lost++) {
		if (on(B) && lost)
			OK(softverbs_fault("peer=lost"));
		if (on(A))
			EQ(conn_run(&conn, rdma_request(IBV_WR_RDMA_WRITE, 1, there.rx), tx_span(BUF)),
			   lost ? IBV_WC_RETRY_EXC_ERR : IBV_WC_SUCCESS);
	}
	meet();
}
