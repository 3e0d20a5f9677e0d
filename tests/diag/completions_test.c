/* A failed request keeps its status, and its explanation has the facts from both ends. */
#include "said.h"

#include <pthread.h>
#include <signal.h>
#include <sys/wait.h>

static void expect_failure(struct ibv_qp *qp, struct ibv_send_wr wr, struct ibv_sge sge, enum ibv_wc_status status)
{
	OK(post(qp, wr, sge));
	EXPECT(qp->send_cq, wr.wr_id, status);
}

static void expect_retries_to_run_out(struct ibv_qp *qp, uint32_t peer)
{
	expect_failure(qp, request(IBV_WR_SEND, 7), tx_span(8), IBV_WC_RETRY_EXC_ERR);
	SAID("QP %u (dest_qp_num %u): IBV_WR_SEND wr_id 7 failed with IBV_WC_RETRY_EXC_ERR", qp->qp_num, peer);
	SAID("retry_cnt %u", hasty.retry_cnt);
}

/* Both sides make a QP, and A's goes to RTS. */
static struct ibv_qp *half_connected(uint32_t *peer)
{
	struct ibv_qp *qp = plain_qp(here.pd, here.cq, IBV_QPT_RC);

	*peer = qp->qp_num;
	swap(peer, sizeof(*peer));
	if (am(A))
		bring_up(qp, *peer, hasty);
	return qp;
}

PAIR_TEST(retry_names_an_absent_qp)
{
	uint32_t peer;
	struct ibv_qp *qp = half_connected(&peer);

	if (on(B))
		OK(ibv_destroy_qp(qp));
	if (on(A)) {
		expect_retries_to_run_out(qp, peer);
		SAID("QP %u is absent", peer);
	}
}

BARE_TEST(retry_names_a_dead_process)
{
	uint32_t peer;
	int sock;
	pid_t child = fork_peer(&sock);

	become(child ? A : B, sock);
	open_side();
	struct ibv_qp *qp = half_connected(&peer);

	meet();
	if (!child)
		raise(SIGKILL);
	EQ(waitpid(child, NULL, 0), child);
	expect_retries_to_run_out(qp, peer);
	SAID("dead");
}

PAIR_TEST(retry_names_a_qp_that_is_not_ready)
{
	uint32_t peer;
	struct ibv_qp *qp = half_connected(&peer);

	if (on(B))
		bring_to(qp, IBV_QPS_INIT, peer, hasty);
	if (on(A)) {
		expect_retries_to_run_out(qp, peer);
		SAID("QP %u is in IBV_QPS_INIT, not yet in IBV_QPS_RTR", peer);
	}
}

PAIR_TEST(retry_names_a_qp_that_is_connected_elsewhere)
{
	uint32_t peer;
	struct ibv_qp *qp = half_connected(&peer);

	if (on(B))
		bring_up(qp, peer + 1, hasty);
	if (on(A)) {
		expect_retries_to_run_out(qp, peer);
		SAID("QP %u is connected to another QP: its dest_qp_num is %u", peer, qp->qp_num + 1);
	}
}

PAIR_TEST(retry_names_both_psns)
{
	uint32_t peer;
	struct ibv_qp *qp = half_connected(&peer);
	struct ibv_qp_attr attr = qp_attr(qp, IBV_QPS_RTR, peer, hasty);

	if (on(B)) {
		attr.rq_psn = FIRST_PSN - 1000;
		bring_to(qp, IBV_QPS_INIT, peer, hasty);
		OK(ibv_modify_qp(qp, &attr, rtr_mask(IBV_QPT_RC)));
	}
	if (on(A)) {
		expect_retries_to_run_out(qp, peer);
		SAID("QP %u expects PSN %u, not %u", peer, FIRST_PSN - 1000, FIRST_PSN);
	}
}

BARE_TEST(retry_names_an_address_that_needs_roce)
{
	open_with("PROFILE", "rxe");
	struct ibv_qp *qp = plain_qp(here.pd, here.cq, IBV_QPT_RC);

	/* Without --roce nothing is sent to this address, which is reserved for examples. */
	there.gid = (union ibv_gid){ .raw = { [10] = 0xff, 0xff, 198, 51, 100, 1 } };
	bring_up(qp, 17, hasty);
	expect_retries_to_run_out(qp, 17);
	SAID("198.51.100.1");
	SAID("--roce");
}

PAIR_TEST(rnr_names_the_empty_queue_and_the_count)
{
	struct tuning two_tries = patient;

	two_tries.rnr_retry = 2;
	struct conn conn = CONNECT(.tuning = &two_tries);

	if (on(A)) {
		EQ(conn_run(&conn, request(IBV_WR_SEND, 3), tx_span(8)), IBV_WC_RNR_RETRY_EXC_ERR);
		SAID("wr_id 3 failed with IBV_WC_RNR_RETRY_EXC_ERR");
		SAID("3 tries, with rnr_retry 2");
		SAID("QP %u has no receive: its receive queue is empty", conn.far.qp_num);
	}
}

PAIR_TEST(length_errors_name_both_lengths_at_both_ends)
{
	struct conn conn = CONNECT();

	if (on(B))
		conn_recv(&conn, 4, span(here.rx_mr, 0, 100));
	if (on(A))
		EQ(conn_run(&conn, request(IBV_WR_SEND, 5), tx_span(300)), IBV_WC_REM_INV_REQ_ERR);
	if (on(B)) {
		EXPECT(here.cq, 4, IBV_WC_LOC_LEN_ERR);
		SAID("receive wr_id 4 failed with IBV_WC_LOC_LEN_ERR");
		SAID("wr_id 5 failed with IBV_WC_REM_INV_REQ_ERR");
		EQ(times_said("needs 300 bytes or more; receive wr_id 4 holds 100"), 2);
	}
}

PAIR_TEST(invalid_request_names_both_path_mtus)
{
	uint32_t peer;

	there.mtu = am(A) ? IBV_MTU_1024 : IBV_MTU_512;
	struct ibv_qp *qp = half_connected(&peer);

	if (on(B))
		bring_up(qp, peer, hasty);
	if (on(A)) {
		expect_failure(qp, rdma_request(IBV_WR_RDMA_WRITE, 1, there.rx), tx_span(5000), IBV_WC_REM_INV_REQ_ERR);
		SAID("path_mtu is 1024 bytes at QP %u, and 512 at QP %u", qp->qp_num, peer);
	}
}

PAIR_TEST(access_error_names_the_key_the_bounds_and_the_far_process)
{
	struct conn conn = CONNECT();
	pid_t far = getpid();

	SHARE(B, far);
	if (!on(A))
		return;
	EQ(conn_run(&conn, rdma_request(IBV_WR_RDMA_WRITE, 7, offset_by(there.rx, BUF - 8)), tx_span(16)),
	   IBV_WC_REM_ACCESS_ERR);
	SAID("pid %d QP %u (dest_qp_num %u): IBV_WR_RDMA_WRITE wr_id 7 failed with IBV_WC_REM_ACCESS_ERR", getpid(),
	     conn.qp->qp_num, conn.far.qp_num);
	SAID("rkey 0x%x covers %d bytes at 0x%" PRIx64, there.rx.rkey, BUF, there.rx.addr);
	SAID("the request ends 8 bytes past it");
	SAID("at the peer, pid %d: ", far);
	SAID("IBV_EVENT_QP_ACCESS_ERR");
}

static void write_with_rkey(uint32_t rkey, void *address)
{
	struct ibv_qp *from = plain_qp(here.pd, here.cq, IBV_QPT_RC), *to = plain_qp(here.pd, here.cq, IBV_QPT_RC);

	bring_up(from, to->qp_num, patient);
	bring_up(to, from->qp_num, patient);
	expect_failure(from, rdma_request(IBV_WR_RDMA_WRITE, 1, (struct target){ (uintptr_t)address, rkey }),
		       tx_span(8), IBV_WC_REM_ACCESS_ERR);
}

static void write_with_lkey(uint32_t lkey, void *address)
{
	expect_failure(looped_qp(plain_cq(32), IBV_QPT_RC), rdma_request(IBV_WR_RDMA_WRITE, 2, there.rx),
		       (struct ibv_sge){ (uintptr_t)address, 8, lkey }, IBV_WC_LOC_PROT_ERR);
	SAID("wr_id 2 failed with IBV_WC_LOC_PROT_ERR");
}

TEST(key_errors_name_a_stale_key)
{
	struct ibv_mr *mr = region(4096, ACCESS_ALL), was = *mr;

	OK(ibv_dereg_mr(mr));
	write_with_lkey(was.lkey, was.addr);
	SAID("lkey 0x%x covered 4096 bytes at %p", was.lkey, was.addr);
	SAID("it is stale: the region was deregistered");
	write_with_rkey(was.rkey, was.addr);
	SAID("rkey 0x%x covered 4096 bytes", was.rkey);
}

TEST(key_errors_name_another_pd)
{
	struct ibv_pd *other = MADE(ibv_alloc_pd(here.ctx));
	struct ibv_mr *mr = MADE(ibv_reg_mr(other, here.rx, 64, ACCESS_ALL));

	write_with_lkey(mr->lkey, here.rx);
	SAID("in PD %u of softverbs0; the queue is in another PD or device, PD %u", other->handle, here.pd->handle);
}

BARE_TEST(key_errors_name_another_device)
{
	OK(setenv("SOFTVERBS_DEVICES", "2", 1));
	open_side_on(1);
	struct ibv_mr *foreign = here.rx_mr;

	open_side_on(0);
	write_with_lkey(foreign->lkey, foreign->addr);
	SAID("of softverbs1; the queue is in another PD or device");
}

TEST(key_errors_name_swapped_keys)
{
	write_with_rkey(here.rx_mr->lkey, here.rx);
	SAID("rkey 0x%x is an lkey used as an rkey", here.rx_mr->lkey);
	write_with_lkey(here.tx_mr->rkey, here.tx);
	SAID("lkey 0x%x is an rkey used as an lkey", here.tx_mr->rkey);
}

TEST(key_errors_name_a_missing_right)
{
	struct ibv_mr *mr = region(4096, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ);

	write_with_rkey(mr->rkey, mr->addr);
	SAID("it lacks IBV_ACCESS_REMOTE_WRITE, having IBV_ACCESS_LOCAL_WRITE|IBV_ACCESS_REMOTE_READ");
}

TEST(flushes_name_their_first_error_once)
{
	struct ibv_qp *qp = looped_qp(here.cq, IBV_QPT_RC);

	expect_failure(qp, request(IBV_WR_SEND, 1), (struct ibv_sge){ 8, 8, 0x1234 }, IBV_WC_LOC_PROT_ERR);
	for (int id = 2; id < 8; id++)
		expect_failure(qp, request(IBV_WR_SEND, id), tx_span(8), IBV_WC_WR_FLUSH_ERR);
	EQ(times_said("IBV_WC_WR_FLUSH_ERR"), 1);
	SAID("the first error was this: IBV_WR_SEND wr_id 1 failed with IBV_WC_LOC_PROT_ERR");
}

TEST(flushes_at_teardown_stay_quiet)
{
	struct ibv_qp *qp = looped_qp(here.cq, IBV_QPT_RC);

	post_recv(qp, 1, rx_slot(0));
	force_state(qp, IBV_QPS_ERR);
	FLUSHED(here.cq, 1);
	SILENT();
}

TEST(overrun_names_the_size_beside_the_queues)
{
	struct ibv_cq *cq = plain_cq(3);
	struct ibv_qp *qp = looped_qp(cq, IBV_QPT_RC);

	for (int i = 0; i < 8; i++)
		OK(post(qp, rdma_request(IBV_WR_RDMA_WRITE, 1, there.rx), tx_span(8)));
	expect_event(IBV_EVENT_CQ_ERR);
	SAID("(cqe %d) overran: IBV_EVENT_CQ_ERR", cq->cqe);
	SAID("QP %u (max_send_wr 16, max_recv_wr 16)", qp->qp_num);
}

TEST(hang_names_endless_rnr_and_the_receives_that_reset_threw_away)
{
	struct ibv_qp *qp = plain_qp(here.pd, here.cq, IBV_QPT_RC);

	bring_to(qp, IBV_QPS_INIT, 0, patient);
	post_recv(qp, 1, rx_slot(0));
	post_recv(qp, 2, rx_slot(1));
	force_state(qp, IBV_QPS_RESET);
	bring_up(qp, qp->qp_num, patient);
	OK(post(qp, request(IBV_WR_SEND, 9), tx_span(8)));
	SAID("wr_id 9 has been waiting");
	SAID("rnr_retry 7");
	SAID("IBV_QPS_RESET threw away 2 posted receives");
	post_recv(qp, 3, rx_slot(0));
	DONE(here.cq, 3);
}

static void *destroy_cq(void *cq)
{
	OK(ibv_destroy_cq(cq));
	return NULL;
}

TEST(hang_names_completion_events_that_were_not_acknowledged)
{
	struct ibv_comp_channel *channel = MADE(ibv_create_comp_channel(here.ctx));
	struct ibv_cq *cq = MADE(ibv_create_cq(here.ctx, 63, NULL, channel, 0));
	struct ibv_qp *qp = looped_qp(cq, IBV_QPT_RC);
	pthread_t thread;
	void *context;

	OK(ibv_req_notify_cq(cq, 0));
	OK(post(qp, rdma_request(IBV_WR_RDMA_WRITE, 1, there.rx), tx_span(8)));
	OK(ibv_get_cq_event(channel, &cq, &context));
	OK(ibv_destroy_qp(qp));
	OK(pthread_create(&thread, NULL, destroy_cq, cq));
	SAID("ibv_destroy_cq");
	SAID("ibv_ack_cq_events");
	ibv_ack_cq_events(cq, 1);
	OK(pthread_join(thread, NULL));
}

static void *destroy_qp(void *qp)
{
	OK(ibv_destroy_qp(qp));
	return NULL;
}

TEST(hang_names_asynchronous_events_that_were_not_acknowledged)
{
	struct ibv_qp *qp = looped_qp(here.cq, IBV_QPT_RC);
	struct ibv_async_event event;
	pthread_t thread;

	OK(post(qp, rdma_request(IBV_WR_RDMA_WRITE, 1, offset_by(there.rx, BUF)), tx_span(8)));
	OK(ibv_get_async_event(here.ctx, &event));
	OK(pthread_create(&thread, NULL, destroy_qp, qp));
	SAID("ibv_destroy_qp");
	SAID("ibv_ack_async_event");
	ibv_ack_async_event(&event);
	OK(pthread_join(thread, NULL));
}
