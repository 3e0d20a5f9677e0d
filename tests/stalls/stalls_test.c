/* Completions that no event will announce, and the RNR timer that looks like none. */
#include "diag/said.h"

#include <stdlib.h>

static struct ibv_cq *armed_after_a_completion(struct ibv_comp_channel *channel, uint64_t id)
{
	struct ibv_cq *cq = MADE(ibv_create_cq(here.ctx, 64, NULL, channel, 0));
	struct ibv_qp *qp = looped_qp(cq, IBV_QPT_RC);

	post_recv(qp, id, rx_slot(0));
	force_state(qp, IBV_QPS_ERR);
	OK(ibv_req_notify_cq(cq, 0));
	return cq;
}

TEST(stranded_completions_are_explained_unless_they_are_polled_or_their_cq_goes)
{
	struct ibv_comp_channel *channel = MADE(ibv_create_comp_channel(here.ctx));

	FLUSHED(armed_after_a_completion(channel, 1), 1);

	struct ibv_cq *gone = MADE(ibv_create_cq(here.ctx, 64, NULL, channel, 0));
	struct ibv_qp *qp = looped_qp(gone, IBV_QPT_RC);

	post_recv(qp, 2, rx_slot(0));
	force_state(qp, IBV_QPS_ERR);
	OK(ibv_req_notify_cq(gone, 0));
	OK(ibv_destroy_qp(qp));
	OK(ibv_destroy_cq(gone));
	SAID("CQ %u of softverbs0 is armed, and has held 1 unpolled completion",
	     armed_after_a_completion(channel, 3)->handle);
	SAID("the oldest is wr_id 3");
	EQ(times_said("is armed"), 1);
	CHECK(!readable_within(channel->fd, 0));
}

BARE_TEST(stranded_completions_may_be_suppressed_by_who_armed_the_cq)
{
	static const char line[] = "stranded obj:stall_cases\n";
	char path[] = "suppressions.XXXXXX";
	int fd = mkstemp(path);

	CHECK(fd >= 0 && write(fd, line, strlen(line)) > 0);
	close(fd);
	open_with("SUPPRESS", path);
	armed_after_a_completion(MADE(ibv_create_comp_channel(here.ctx)), 1);
	sleep(4);
	SILENT();
}

TEST(repeated_waits_of_655_ms_are_explained)
{
	struct ibv_qp *qp = plain_qp(here.pd, here.cq, IBV_QPT_RC);
	struct tuning slow = patient;

	slow.min_rnr_timer = 0;
	bring_up(qp, qp->qp_num, slow);
	for (int round = 0; round < 3; round++) {
		SILENT();
		OK(post(qp, request(IBV_WR_SEND, 1), tx_span(8)));
		post_recv(qp, 1, rx_slot(0));
		DONE(here.cq, 1);
		DONE(here.cq, 1);
	}
	SAID("has met 3 RNR waits of 655 ms");
	SAID("its min_rnr_timer is 0");
}
