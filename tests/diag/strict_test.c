/* Each bug that passes by luck is reported by --strict, and what is correct is not. */
#include "said.h"

#include <sys/mman.h>

static char run_dir[] = "run.XXXXXX";

static void prepare_run(void)
{
	OK(setenv("SOFTVERBS_RUN_DIR", MADE(mkdtemp(run_dir)), 1));
}

static struct ibv_qp *strict_qp(void)
{
	prepare_run();
	open_with("STRICT", "1");
	return looped_qp(here.cq, IBV_QPT_RC);
}

static bool run_fails(void)
{
	char mark[64];

	snprintf(mark, sizeof(mark), "%s/strict", run_dir);
	return access(mark, F_OK) == 0;
}

#define FOUND(...) (SAID(__VA_ARGS__), SAID("backtrace of"), CHECK(run_fails()))
#define WARNED(...) (SAID(__VA_ARGS__), SAID("strict warning"), CHECK(!run_fails()))

static struct ibv_send_wr write_request(uint64_t id, unsigned flags)
{
	struct ibv_send_wr wr = rdma_request(IBV_WR_RDMA_WRITE, id, there.rx);

	wr.send_flags = flags;
	return wr;
}

BARE_TEST(strict_finds_a_send_buffer_changed_before_the_poll)
{
	struct ibv_qp *qp = strict_qp();

	OK(post(qp, write_request(7, IBV_SEND_SIGNALED), tx_span(10000)));
	here.tx[9999]++;
	DONE(here.cq, 7);
	FOUND("QP %u (dest_qp_num %u): the buffer of IBV_WR_RDMA_WRITE wr_id 7 was changed before", qp->qp_num,
	      qp->qp_num);
	SAID("10000 bytes at %p, with lkey 0x%x", (void *)here.tx, here.tx_mr->lkey);
	SAID(" strict_finds_a_send_buffer_changed_before_the_poll (");
}

static void change_an_unsignaled_buffer(void)
{
	struct ibv_cq_ex *cq = extended_cq(0, 0);
	struct conn conn = CONNECT(.builder = true, .send_cq = ibv_cq_ex_to_cq(cq));

	if (!on(A))
		return;
	OK(conn_post(&conn, write_request(7, 0), tx_span(100)));
	here.tx[0]++;
	OK(conn_post(&conn, write_request(8, IBV_SEND_SIGNALED), span(here.tx_mr, 200, 100)));
	CHECK(start_batch(cq, WAIT_MS));
	ibv_end_poll(cq);
	FOUND("wr_id 7 was changed");
	SAID("backtrace of ibv_wr_complete");
	EQ(times_said("wr_id 8"), 0);
}

BARE_TEST(strict_follows_unsignaled_requests_through_the_extended_calls)
{
	prepare_run();
	pair_with("STRICT", "1", change_an_unsignaled_buffer);
}

BARE_TEST(strict_allows_reuse_when_inline_or_polled)
{
	struct ibv_qp *qp = strict_qp();

	OK(post(qp, write_request(1, IBV_SEND_SIGNALED | IBV_SEND_INLINE), tx_span(16)));
	here.tx[0]++;
	DONE(here.cq, 1);
	for (int i = 0; i < 100; i++) {
		OK(post(qp, write_request(2, IBV_SEND_SIGNALED), tx_span(16)));
		DONE(here.cq, 2);
		here.tx[0]++;
	}
	SILENT();
}

static void let_the_device_write_into_posted_buffers(void)
{
	struct conn conn = CONNECT();

	fill(here.tx, BUF, am(A));
	if (on(A)) {
		for (int id = 0; id < 4; id++)
			conn_recv(&conn, id, span(here.rx_mr, 0, BUF / 2));
		conn_recv(&conn, 4, span(here.rx_mr, BUF / 2, BUF / 4));
		conn_recv(&conn, 5, span(here.rx_mr, BUF - 64, 64));
		EQ(conn_run(&conn, rdma_request(IBV_WR_RDMA_READ, 9, there.tx), span(here.rx_mr, BUF - 64, 64)),
		   IBV_WC_SUCCESS);
	}
	if (on(B)) {
		EQ(conn_run(&conn, rdma_request(IBV_WR_RDMA_WRITE, 9, offset_by(there.rx, BUF / 2)), tx_span(BUF / 4)),
		   IBV_WC_SUCCESS);
		for (int id = 0; id < 6; id++)
			EQ(conn_run(&conn, request(IBV_WR_SEND, 9), span(here.tx_mr, id, id < 4 ? BUF / 2 : 8)),
			   IBV_WC_SUCCESS);
	}
	if (on(A))
		for (int id = 0; id < 6; id++)
			DONE(here.cq, id);
	SAID("strict warning: QP");
	EQ(times_said("is already posted"), 1);
	EQ(times_said("strict warning: ") + times_said("strict: "), 1);
}

BARE_TEST(strict_does_not_blame_the_program_for_the_devices_writes)
{
	pair_with("STRICT", "1", let_the_device_write_into_posted_buffers);
}

BARE_TEST(strict_finds_a_receive_buffer_written_while_posted)
{
	struct ibv_qp *qp = strict_qp();

	post_recv(qp, 5, rx_slot(0));
	here.rx[3]++;
	OK(post(qp, request(IBV_WR_SEND, 6), tx_span(8)));
	DONE(here.cq, 5);
	FOUND("receive wr_id 5 was written while the request was posted");
	SAID("backtrace of ibv_post_recv");
}

BARE_TEST(strict_checks_receives_that_were_never_used)
{
	strict_qp();
	struct ibv_srq *srq = plain_srq(4, 1);

	post_srq(srq, 5, rx_slot(0));
	here.rx[3]++;
	OK(ibv_destroy_srq(srq));
	FOUND("receive wr_id 5 was written");
}

BARE_TEST(strict_finds_a_region_deregistered_under_posted_work)
{
	struct ibv_qp *qp = strict_qp();
	struct ibv_mr *mr = region(4096, ACCESS_ALL), was = *mr;

	post_recv(qp, 5, span(mr, 0, 64));
	OK(ibv_dereg_mr(mr));
	FOUND("receive wr_id 5 is still posted, and its region is deregistered");
	SAID("lkey 0x%x", was.lkey);
	SAID("4096 bytes at %p", was.addr);
	SAID("backtrace of ibv_dereg_mr");
	OK(post(qp, write_request(6, IBV_SEND_SIGNALED), tx_span(8)));
	OK(ibv_dereg_mr(here.tx_mr));
	SAID("IBV_WR_RDMA_WRITE wr_id 6 is still posted");
}

BARE_TEST(strict_allows_deregistering_after_a_flush_reset_or_destroy)
{
	struct ibv_qp *qps[] = { strict_qp(), looped_qp(here.cq, IBV_QPT_RC), looped_qp(here.cq, IBV_QPT_RC) };

	for (size_t i = 0; i < COUNT(qps); i++) {
		post_recv(qps[i], 5, rx_slot(i));
		OK(post(qps[i], rdma_request(IBV_WR_RDMA_WRITE, 6, there.tx), rx_slot(9)));
	}
	force_state(qps[0], IBV_QPS_ERR);
	force_state(qps[1], IBV_QPS_RESET);
	OK(ibv_destroy_qp(qps[2]));
	OK(ibv_dereg_mr(here.rx_mr));
	SILENT();
}

BARE_TEST(strict_finds_a_region_unmapped_under_posted_work)
{
	struct ibv_qp *qp = strict_qp();
	struct ibv_mr *mr = region(4096, ACCESS_ALL);

	OK(post(qp, write_request(6, IBV_SEND_SIGNALED), span(mr, 0, 64)));
	OK(mprotect(mr->addr, 4096, PROT_NONE));
	NEXT(here.cq);
	FOUND("wr_id 6 was unmapped");
}

BARE_TEST(strict_finds_objects_used_after_they_were_destroyed)
{
	struct ibv_qp *qp = strict_qp();
	struct ibv_cq *cq = plain_cq(4);
	struct ibv_pd *pd = MADE(ibv_alloc_pd(here.ctx));
	uint32_t number = qp->qp_num, lkey = here.rx_mr->lkey;
	struct ibv_wc wc;

	OK(ibv_destroy_qp(qp));
	EQ(post(qp, write_request(1, 0), tx_span(8)), EINVAL);
	FOUND("ibv_post_send uses QP %u after it was destroyed", number);
	SAID("backtrace of the call that destroyed it");
	EQ(move_qp(qp, IBV_QPS_ERR, IBV_QP_STATE, 0, patient), EINVAL);
	SAID("ibv_modify_qp uses QP %u", number);
	OK(ibv_destroy_cq(cq));
	CHECK(ibv_poll_cq(cq, 1, &wc) < 0);
	SAID("ibv_poll_cq uses CQ");
	OK(ibv_dealloc_pd(pd));
	REFUSED(ibv_reg_mr(pd, here.tx, 8, 0), EINVAL);
	SAID("uses PD");
	OK(ibv_dereg_mr(here.rx_mr));
	EQ(ibv_dereg_mr(here.rx_mr), EINVAL);
	SAID("ibv_dereg_mr uses MR lkey 0x%x", lkey);
}

BARE_TEST(strict_finds_a_destroyed_address_handle_in_a_request)
{
	strict_qp();
	struct ibv_qp *qp = looped_qp(here.cq, IBV_QPT_UD);
	struct ibv_ah *ah = ah_there();

	OK(ibv_destroy_ah(ah));
	EQ(post(qp, datagram(1, ah, qp->qp_num, QKEY), tx_span(8)), EINVAL);
	FOUND("ibv_post_send uses AH");
}

BARE_TEST(strict_finds_a_context_used_after_it_was_closed)
{
	struct ibv_qp *qp = strict_qp();

	OK(ibv_close_device(here.ctx));
	REFUSED(ibv_alloc_pd(here.ctx), EINVAL);
	FOUND("ibv_alloc_pd uses the context of softverbs0 after");
	EQ(try_recv(qp, 1, (struct ibv_sge){ 0 }), EINVAL);
	SAID("ibv_post_recv uses QP");
}

BARE_TEST(strict_finds_objects_used_in_a_forked_child)
{
	struct ibv_qp *qp = strict_qp();
	pid_t child = fork();

	if (!child) {
		EQ(post(qp, write_request(1, 0), tx_span(8)), EINVAL);
		exit(0);
	}
	reap(child);
	FOUND("pid %d strict: ibv_post_send uses QP %u in a forked child", child, qp->qp_num);
	EQ(times_said("left"), 0);
}

static struct ibv_cq_ex *cq_with_a_completion(uint64_t wc_flags)
{
	strict_qp();
	struct ibv_cq_ex *cq = extended_cq(wc_flags, 0);

	OK(post(looped_qp(ibv_cq_ex_to_cq(cq), IBV_QPT_RC), write_request(1, IBV_SEND_SIGNALED), tx_span(8)));
	return cq;
}

BARE_TEST(strict_finds_a_misused_batch)
{
	struct ibv_cq_ex *cq = cq_with_a_completion(0);
	struct ibv_poll_cq_attr attr = { 0 };
	struct ibv_wc wc;

	CHECK(start_batch(cq, WAIT_MS));
	EQ(ibv_start_poll(cq, &attr), EINVAL);
	FOUND("ibv_start_poll inside a batch");
	CHECK(ibv_poll_cq(ibv_cq_ex_to_cq(cq), 1, &wc) < 0);
	SAID("ibv_poll_cq inside a batch");
	EQ(ibv_next_poll(cq), ENOENT);
	ibv_wc_read_opcode(cq);
	SAID("ibv_wc_read_opcode with no current completion");
	ibv_end_poll(cq);
	EQ(times_said("outside a batch"), 0);
	EQ(ibv_start_poll(cq, &attr), ENOENT);
	ibv_end_poll(cq);
	SAID("ibv_end_poll outside a batch");
	EQ(ibv_next_poll(cq), EINVAL);
	SAID("ibv_next_poll outside a batch");
}

BARE_TEST(strict_finds_a_reader_that_was_not_asked_for)
{
	struct ibv_cq_ex *cq = cq_with_a_completion(IBV_WC_EX_WITH_QP_NUM);

	CHECK(start_batch(cq, WAIT_MS));
	CHECK(ibv_wc_read_qp_num(cq) != 0);
	EQ(ibv_wc_read_opcode(cq), IBV_WC_RDMA_WRITE);
	SILENT();
	EQ(ibv_wc_read_byte_len(cq), 8);
	ibv_end_poll(cq);
	FOUND("ibv_wc_read_byte_len needs IBV_WC_EX_WITH_BYTE_LEN");
}

BARE_TEST(strict_makes_queues_exactly_as_deep_as_asked)
{
	strict_qp();
	struct ibv_qp_init_attr attr = {
		.send_cq = here.cq, .recv_cq = here.cq, .qp_type = IBV_QPT_RC, .cap = { 5, 3, 1, 1, 0 }
	};
	struct ibv_qp *qp = MADE(ibv_create_qp(here.pd, &attr));

	bring_up(qp, qp->qp_num, patient);
	for (int i = 0; i <= 5; i++)
		EQ(post(qp, write_request(1, 0), tx_span(8)), i < 5 ? 0 : ENOMEM);
	EQ(attr.cap.max_recv_wr, 3);
	EQ(plain_cq(10)->cqe, 10);
}

BARE_TEST(strict_warns_of_a_small_cq)
{
	strict_qp();
	struct ibv_cq *cq = plain_cq(40);

	plain_qp(here.pd, cq, IBV_QPT_RC);
	SILENT();
	plain_qp(here.pd, cq, IBV_QPT_RC);
	plain_qp(here.pd, cq, IBV_QPT_RC);
	WARNED("has cqe 40, but the queues that feed it hold 64 requests");
	EQ(times_said("strict warning"), 1);
}

BARE_TEST(strict_warns_of_an_empty_region)
{
	strict_qp();
	MADE(ibv_reg_mr(here.pd, here.tx + 1, 0, 0)); /* Linux refuses it only at the start of a page */
	WARNED("has length 0");
}

BARE_TEST(strict_warns_of_a_wide_retry_count)
{
	struct tuning wide = patient;

	open_with("STRICT", "1");
	struct ibv_qp *qp = plain_qp(here.pd, here.cq, IBV_QPT_RC);

	wide.retry_cnt = 13;
	bring_up(qp, qp->qp_num, wide);
	WARNED("retry_cnt is 13, but its range is 0 to 7; an adapter keeps the low bits, so it counts as 5");
}

BARE_TEST(strict_warns_of_objects_left_at_exit)
{
	prepare_run();
	pid_t child = fork();

	if (!child) {
		open_with("STRICT", "1");
		exit(0);
	}
	reap(child);
	WARNED("left at exit: 2 MRs, 1 CQ, 1 PD");
}

BARE_TEST(strict_says_when_only_the_end_of_a_buffer_changed)
{
	struct ibv_qp *qp = strict_qp();

	post_recv(qp, 5, span(here.rx_mr, 0, 4096 + GRH));
	here.rx[4096]++;
	OK(ibv_destroy_qp(qp));
	FOUND("only its very end differs");
}

BARE_TEST(strict_reads_no_address_from_a_request_that_has_none)
{
	strict_qp();
	EQ(post(looped_qp(here.cq, IBV_QPT_UD), rdma_request(IBV_WR_RDMA_WRITE, 1, (struct target){ 8, 0 }),
		tx_span(8)),
	   EINVAL);
}
