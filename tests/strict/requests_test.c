/* --strict on fences, shared buffers, tags, lost sends and CQs without a lock; and --suppress. */
#include "found.h"

#include <infiniband/tm_types.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

static void post_to(struct ibv_qp *qp, enum ibv_wr_opcode opcode, uint64_t id, size_t local, size_t remote,
		    unsigned flags)
{
	struct ibv_send_wr wr = rdma_request(opcode, id, offset_by(there.rx, remote));

	wr.send_flags |= flags;
	OK(post(qp, wr, span(here.tx_mr, local, 64)));
}

BARE_TEST(strict_finds_a_write_that_may_pass_a_read)
{
	struct ibv_qp *qp = strict_qp();

	post_to(qp, IBV_WR_RDMA_READ, 1, 0, 0, 0);
	post_to(qp, IBV_WR_RDMA_WRITE, 2, 1000, 63, 0);
	FOUND("IBV_WR_RDMA_WRITE wr_id 2 needs IBV_SEND_FENCE, since IBV_WR_RDMA_READ wr_id 1");
}

BARE_TEST(strict_finds_a_write_of_what_a_read_has_yet_to_fetch)
{
	struct ibv_qp *qp = strict_qp();

	post_to(qp, IBV_WR_RDMA_READ, 1, 0, 0, 0);
	post_to(qp, IBV_WR_RDMA_WRITE, 2, 32, 1000, 0);
	FOUND("it sends some of the 64 bytes at %p", (void *)here.tx);
}

BARE_TEST(strict_needs_no_fence_after_a_fence_or_a_poll_or_for_other_bytes)
{
	struct ibv_qp *qp = strict_qp();

	post_to(qp, IBV_WR_RDMA_READ, 1, 0, 0, 0);
	post_to(qp, IBV_WR_RDMA_WRITE, 1, 64, 64, 0);
	post_to(qp, IBV_WR_RDMA_WRITE, 1, 64, 128, IBV_SEND_FENCE);
	post_to(qp, IBV_WR_RDMA_WRITE, 1, 0, 0, 0);
	post_to(qp, IBV_WR_RDMA_READ, 1, 256, 0, 0);
	for (int i = 0; i < 5; i++)
		DONE(here.cq, 1);
	post_to(qp, IBV_WR_RDMA_WRITE, 1, 256, 0, 0);
	DONE(here.cq, 1);
	SILENT();
}

BARE_TEST(strict_warns_of_a_source_that_changes_under_a_read)
{
	struct ibv_qp *qp = strict_qp();

	for (int early = 0; early < 2; early++) {
		SILENT();
		OK(post(qp, rdma_request(IBV_WR_RDMA_READ, 5, there.rx), tx_span(4096)));
		here.rx[4095] += early;
		DONE(here.cq, 5);
		here.rx[0]++;
	}
	WARNED("the source of IBV_WR_RDMA_READ wr_id 5 changed");
}

BARE_TEST(strict_warns_of_a_buffer_posted_twice_but_not_of_one_posted_again)
{
	struct ibv_qp *qp = strict_qp();

	post_recv(qp, 1, rx_slot(0));
	OK(post(qp, request(IBV_WR_SEND, 1), tx_span(8)));
	DONE(here.cq, 1);
	DONE(here.cq, 1);
	post_recv(qp, 2, rx_slot(0));
	post_recv(qp, 3, rx_slot(1));
	SILENT();
	post_recv(looped_qp(here.cq, IBV_QPT_RC), 4, rx_slot(0));
	WARNED("the buffer of receive wr_id 4 is already posted, as wr_id 2");
}

static struct ibv_qp *tagged_qp(void)
{
	judge_apart();
	open_side();
	here.cq = ibv_cq_ex_to_cq(extended_cq(0, 0));

	struct ibv_srq_init_attr_ex srq = {
		.attr = { .max_wr = 8, .max_sge = 1 },
		.comp_mask =
			IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD | IBV_SRQ_INIT_ATTR_CQ | IBV_SRQ_INIT_ATTR_TM,
		.srq_type = IBV_SRQT_TM,
		.pd = here.pd,
		.cq = here.cq,
		.tm_cap = { .max_num_tags = 8, .max_ops = 8 },
	};
	struct ibv_qp_init_attr attr = { .send_cq = here.cq,
					 .recv_cq = here.cq,
					 .qp_type = IBV_QPT_RC,
					 .srq = MADE(ibv_create_srq_ex(here.ctx, &srq)),
					 .cap = { 8, 0, 1, 0, 0 } };
	struct ibv_qp *qp = MADE(ibv_create_qp(here.pd, &attr));

	bring_up(qp, qp->qp_num, patient);
	return qp;
}

/* The tag is also its wr_id. */
static uint32_t add_tag(struct ibv_qp *qp, uint64_t tag, struct ibv_sge sge)
{
	struct ibv_ops_wr *bad, wr = { .opcode = IBV_WR_TAG_ADD, .tm.add = { tag, &sge, 1, tag, UINT64_MAX } };

	OK(ibv_post_srq_ops(qp->srq, &wr, &bad));
	return wr.tm.handle;
}

static void send_tag(struct ibv_qp *qp, uint64_t tag)
{
	*(struct ibv_tmh *)here.tx = (struct ibv_tmh){ .opcode = IBV_TMH_EAGER, .tag = htobe64(tag) };
	OK(post(qp, request(IBV_WR_SEND, tag), tx_span(64)));
	DONE(here.cq, tag);
	DONE(here.cq, tag);
}

BARE_TEST(strict_finds_a_tagged_buffer_that_was_written_while_posted)
{
	struct ibv_qp *qp = tagged_qp();

	add_tag(qp, 1, rx_slot(0));
	add_tag(qp, 2, rx_slot(1));
	here.rx[0]++;
	send_tag(qp, 2);
	here.rx[SLOT]++;
	SILENT();
	send_tag(qp, 1);
	FOUND("the buffer of tagged receive wr_id 1 was written");
	SAID("backtrace of ibv_post_srq_ops");
}

BARE_TEST(strict_finds_a_region_deregistered_under_a_tag_that_is_still_listed)
{
	struct ibv_qp *qp = tagged_qp();
	struct ibv_mr *mr = region(4096, ACCESS_ALL);
	struct ibv_ops_wr *bad, cancel = { .opcode = IBV_WR_TAG_DEL, .tm.handle = add_tag(qp, 1, span(mr, 0, 64)) };

	add_tag(qp, 2, span(mr, 64, 64));
	++*(char *)mr->addr; /* as software does that has matched it itself */
	OK(ibv_post_srq_ops(qp->srq, &cancel, &bad));
	send_tag(qp, 2);
	OK(ibv_dereg_mr(mr));
	SILENT();
	mr = region(4096, ACCESS_ALL);
	add_tag(qp, 3, span(mr, 0, 64));
	OK(ibv_dereg_mr(mr));
	FOUND("tagged receive wr_id 3 is still posted");
}

static struct ibv_qp *reset_under_sends(struct ibv_cq *cq)
{
	struct ibv_qp *qp = looped_qp(cq, IBV_QPT_RC);

	for (int i = 0; i < 3; i++)
		OK(post(qp, request(IBV_WR_SEND, 5 + i), tx_span(8)));
	force_state(qp, IBV_QPS_RESET);
	return qp;
}

BARE_TEST(strict_finds_sends_lost_to_reset_only_if_they_are_waited_for)
{
	struct ibv_wc wc;

	strict_qp();
	reset_under_sends(plain_cq(64));

	struct ibv_qp *qp = reset_under_sends(here.cq);

	EVENTUALLY(ibv_poll_cq(here.cq, 1, &wc) == 0 && run_fails());
	FOUND("QP %u: moving it to IBV_QPS_RESET threw away 3 signaled sends", qp->qp_num);
	SAID("the first is wr_id 5");
	EQ(times_said("threw away"), 1);
}

static void *poll_once(void *cq)
{
	struct ibv_wc wc;

	CHECK(ibv_poll_cq(cq, 1, &wc) == 0);
	return NULL;
}

static void poll_in_another_thread(struct ibv_cq *cq)
{
	pthread_t thread;

	OK(pthread_create(&thread, NULL, poll_once, cq));
	OK(pthread_join(thread, NULL));
}

BARE_TEST(strict_finds_two_threads_in_a_lockless_cq_unless_they_take_turns)
{
	strict_qp();

	struct ibv_cq_ex *ex = extended_cq(0, IBV_CREATE_CQ_ATTR_SINGLE_THREADED);
	struct ibv_cq *cq = ibv_cq_ex_to_cq(ex);

	poll_once(cq);
	poll_in_another_thread(cq);
	post_to(looped_qp(cq, IBV_QPT_RC), IBV_WR_RDMA_WRITE, 1, 0, 0, 0);
	CHECK(start_batch(ex, WAIT_MS));
	SILENT();
	poll_in_another_thread(cq);
	ibv_end_poll(ex);
	FOUND("ibv_poll_cq while another thread polls it");
	SAID("IBV_CREATE_CQ_ATTR_SINGLE_THREADED");
}

static void suppress(const char *text)
{
	static char path[] = "suppressions.XXXXXX";
	int fd = mkstemp(path);

	CHECK(fd >= 0 && write(fd, text, strlen(text)) > 0);
	close(fd);
	OK(setenv("SOFTVERBS_SUPPRESS", path, 1));
}

static __attribute__((noinline)) void reuse_too_soon(struct ibv_qp *qp)
{
	post_to(qp, IBV_WR_RDMA_WRITE, 1, 0, 0, 0);
	here.tx[0]++;
	DONE(here.cq, 1);
}

BARE_TEST(suppressions_hide_a_finding_only_in_the_named_function)
{
	suppress("\xef\xbb\xbf# ours\r\n\r\n  send-changed \t fun:reuse_too_*  obj:strict_c*  # why\r\nbatch\r\n");

	struct ibv_qp *qp = strict_qp();

	reuse_too_soon(qp);
	reuse_too_soon(qp);
	SILENT();
	CHECK(!run_fails());
	post_to(qp, IBV_WR_RDMA_WRITE, 2, 0, 0, 0);
	here.tx[0]++;
	DONE(here.cq, 2);
	FOUND("wr_id 2 was changed");
	SAID("to suppress it: send-changed fun:");
}

BARE_TEST(suppressions_for_another_finding_or_library_hide_nothing)
{
	suppress("receive-changed fun:reuse_too_soon\n* obj:libfabric.so*\n");
	reuse_too_soon(strict_qp());
	FOUND("wr_id 1 was changed");
}

BARE_TEST(suppressions_hide_the_explanation_of_a_full_receive_queue)
{
	suppress("queue-full obj:strict_cases\n");

	struct ibv_qp *qp = strict_qp();
	size_t slot = 0;

	while (!try_recv(qp, 1, rx_slot(slot++)))
		continue;
	SILENT();
}
