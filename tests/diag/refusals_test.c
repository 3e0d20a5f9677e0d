/* A refused call keeps its errno, and its explanation has the facts. */
#include "said.h"

#include <signal.h>
#include <sys/wait.h>

TEST(modify_names_the_transition_and_its_missing_and_extra_bits)
{
	struct ibv_qp *qp = plain_qp(here.pd, here.cq, IBV_QPT_RC);

	bring_to(qp, IBV_QPS_INIT, 0, patient);
	EQ(move_qp(qp, IBV_QPS_RTR, (rtr_mask(IBV_QPT_RC) & ~IBV_QP_MIN_RNR_TIMER) | IBV_QP_QKEY, 5, patient), EINVAL);
	SAID("pid %d ibv_modify_qp failed with EINVAL", getpid());
	SAID("QP %u", qp->qp_num);
	SAID("from IBV_QPS_INIT to IBV_QPS_RTR");
	SAID("missing IBV_QP_MIN_RNR_TIMER and has the extra IBV_QP_QKEY");
	EQ(move_qp(qp, IBV_QPS_RTS, rts_mask(IBV_QPT_RC), 5, patient), EINVAL);
	SAID("from IBV_QPS_INIT to IBV_QPS_RTS: there is no such transition");
}

TEST(modify_names_a_field_with_its_value_and_range)
{
	struct ibv_qp *qp = plain_qp(here.pd, here.cq, IBV_QPT_RC);
	struct tuning greedy = patient;

	greedy.rd_atomic = 200;
	bring_to(qp, IBV_QPS_INIT, 0, patient);
	EQ(move_qp(qp, IBV_QPS_RTR, rtr_mask(IBV_QPT_RC), 5, greedy), EINVAL);
	SAID("max_dest_rd_atomic is 200; its range is 0 to %d", here.dev.max_qp_rd_atom);
}

BARE_TEST(modify_on_ethernet_names_the_grh_and_the_gid_table)
{
	open_with("PROFILE", "rxe");
	struct ibv_qp *qp = plain_qp(here.pd, here.cq, IBV_QPT_RC);
	struct ibv_qp_attr attr = qp_attr(qp, IBV_QPS_RTR, 5, patient);

	bring_to(qp, IBV_QPS_INIT, 0, patient);
	attr.ah_attr.is_global = 0;
	EQ(ibv_modify_qp(qp, &attr, rtr_mask(IBV_QPT_RC)), EINVAL);
	SAID("is_global is 0, but a GRH is required");
	attr.ah_attr.is_global = 1;
	attr.ah_attr.grh.sgid_index = 31;
	EQ(ibv_modify_qp(qp, &attr, rtr_mask(IBV_QPT_RC)), EINVAL);
	SAID("sgid_index is 31, which is not in use; the GID table has [0] ");
	SAID("[%d] ::ffff:%s", here.gid_index, address_of(&here.gid));
}

static struct ibv_qp *qp_with(struct ibv_qp_cap cap)
{
	struct ibv_qp_init_attr attr = { .send_cq = here.cq, .recv_cq = here.cq, .qp_type = IBV_QPT_RC, .cap = cap };

	return ibv_create_qp(here.pd, &attr);
}

TEST(create_qp_is_explained_a_second_later)
{
	long long start = now_ms();

	REFUSED(qp_with((struct ibv_qp_cap){ 1, 1, 99, 1, 0 }), EINVAL);
	SAID("ibv_create_qp failed with EINVAL");
	CHECK(now_ms() - start >= 900);
	SAID("max_send_sge is 99; max_sge is %d", here.dev.max_sge);
}

BARE_TEST(create_qp_is_explained_at_exit)
{
	pid_t child = fork();

	if (!child) {
		open_side();
		REFUSED(qp_with((struct ibv_qp_cap){ 1000000, 1, 1, 1, 0 }), EINVAL);
		exit(0);
	}
	reap(child);
	EQ(times_said("max_send_wr is 1000000; max_qp_wr is "), 1);
}

TEST(create_qp_probes_stay_quiet)
{
	uint32_t size = 1 << 20;

	while (!qp_with((struct ibv_qp_cap){ size, 1, 1, 1, 0 }))
		size /= 2;
	/* A search from below ends on refusals. */
	for (size = 64; qp_with((struct ibv_qp_cap){ 1, 1, 1, 1, 2 * size });)
		size *= 2;
	REFUSED(qp_with((struct ibv_qp_cap){ 1, 1, 1, 1, size + 1 }), EINVAL);
	usleep(1500000);
	SILENT();
}

TEST(capability_probes_stay_quiet)
{
	struct ibv_qp_init_attr raw = { .send_cq = here.cq, .recv_cq = here.cq, .qp_type = IBV_QPT_RAW_PACKET };
	struct ibv_gid_entry entry;

	REFUSED(ibv_create_qp(here.pd, &raw), EOPNOTSUPP);
	REFUSED(ibv_reg_dmabuf_mr(here.pd, 0, 0, 0, -1, 0), EBADF);
	EQ(ibv_query_gid_ex(here.ctx, PORT, here.port.gid_tbl_len - 1, &entry, 0), ENODATA);
	OK(ibv_close_device(here.ctx));
	SILENT();
}

BARE_TEST(trace_says_that_raw_packets_need_ethernet)
{
	open_with("TRACE", "1");

	struct ibv_qp_init_attr raw = { .send_cq = here.cq, .recv_cq = here.cq, .qp_type = IBV_QPT_RAW_PACKET };

	REFUSED(ibv_create_qp(here.pd, &raw), EOPNOTSUPP);
	SAID("raw packets need an Ethernet port");
}

TEST(post_names_the_depth_with_its_counts)
{
	struct ibv_qp *qp = looped_qp(here.cq, IBV_QPT_RC);
	struct ibv_send_wr wr = rdma_request(IBV_WR_RDMA_WRITE, 1, there.rx);

	for (int i = 0; i < 15; i++) {
		wr.send_flags = i < 3 ? IBV_SEND_SIGNALED : 0;
		OK(post(qp, wr, tx_span(8)));
	}
	/* The last request can be seen in memory only after the first three have completed. */
	wr = rdma_request(IBV_WR_RDMA_READ, 1, there.tx);
	wr.send_flags = 0;
	here.tx[8] = 1;
	OK(post(qp, wr, span(here.rx_mr, SLOT, 16)));
	EVENTUALLY(__atomic_load_n(&here.rx[SLOT + 8], __ATOMIC_ACQUIRE) == 1);
	wr.wr_id = 77;
	EQ(post(qp, wr, tx_span(8)), ENOMEM);
	SAID("ibv_post_send");
	SAID("QP %u (dest_qp_num %u)", qp->qp_num, qp->qp_num);
	SAID("wr_id 77 does not fit: max_send_wr is 16, and the send queue holds 16 posted requests; 13 are "
	     "unsignaled");
	SAID("3 completions are unpolled");
	for (int i = 0; i < 16; i++)
		post_recv(qp, 1, rx_slot(0));
	EQ(try_recv(qp, 78, rx_slot(0)), ENOMEM);
	SAID("wr_id 78 does not fit: 16 receives are posted; max_recv_wr is 16");
}

PAIR_TEST(post_names_sges_and_inline_bytes)
{
	struct conn classic = CONNECT(), builder = CONNECT(.builder = true);
	struct ibv_send_wr wr = request(IBV_WR_SEND, 5);
	struct ibv_sge sges[CONN_SGES + 1];

	if (!on(A))
		return;
	for (size_t i = 0; i < COUNT(sges); i++)
		sges[i] = tx_span(1);
	EQ(conn_post_list(&classic, wr, sges, COUNT(sges)), EINVAL);
	SAID("wr_id 5 has num_sge %d; max_send_sge is %d", CONN_SGES + 1, CONN_SGES);
	wr.send_flags |= IBV_SEND_INLINE;
	EQ(conn_post(&classic, wr, tx_span(999)), EINVAL);
	SAID("wr_id 5 has 999 bytes with IBV_SEND_INLINE; max_inline_data is %u", classic.cap.max_inline_data);
	CHECK(conn_post(&builder, wr, tx_span(998)) != 0);
	SAID("ibv_wr_complete");
	SAID("998");
}

TEST(busy_names_the_holders)
{
	struct ibv_qp *qp = plain_qp(here.pd, here.cq, IBV_QPT_RC);

	EQ(ibv_destroy_cq(here.cq), EBUSY);
	SAID("ibv_destroy_cq failed with EBUSY");
	SAID("is still held by QP %u", qp->qp_num);
	EQ(ibv_dealloc_pd(here.pd), EBUSY);
	SAID("lkey 0x%x rkey 0x%x (%d bytes at %p)", here.tx_mr->lkey, here.tx_mr->rkey, BUF, (void *)here.tx);
}

TEST(reg_mr_names_the_missing_right)
{
	REFUSED(ibv_reg_mr(here.pd, here.tx, 8, IBV_ACCESS_REMOTE_WRITE), EINVAL);
	SAID("ibv_reg_mr");
	SAID("IBV_ACCESS_LOCAL_WRITE");
}

TEST(repeats_are_rate_limited)
{
	for (int i = 0; i < 5000; i++)
		EQ(ibv_dealloc_pd(here.pd), EBUSY);
	CHECK(times_said("ibv_dealloc_pd") >= 1 && times_said("ibv_dealloc_pd") <= 15);
	SAID("rate-limited");
	REFUSED(ibv_create_cq(here.ctx, 0, NULL, NULL, 0), EINVAL);
	SAID("ibv_create_cq");
}

BARE_TEST(quiet_keeps_the_errno)
{
	open_with("QUIET", "1");
	EQ(ibv_dealloc_pd(here.pd), EBUSY);
	SILENT();
}

BARE_TEST(log_moves_the_lines)
{
	char text[512] = "";

	open_with("LOG", "moved.log");
	EQ(ibv_dealloc_pd(here.pd), EBUSY);
	SILENT();
	CHECK(read(open("moved.log", O_RDONLY), text, sizeof(text) - 1) > 0);
	CHECK(strncmp(text, "softverbs: pid ", 15) == 0 && strstr(text, "EBUSY"));
}

TEST(a_closed_stderr_raises_no_sigpipe)
{
	int ends[2], saved = dup(STDERR_FILENO);
	sigset_t pending;

	OK(pipe(ends));
	close(ends[0]);
	dup2(ends[1], STDERR_FILENO);
	int error = ibv_dealloc_pd(here.pd);

	dup2(saved, STDERR_FILENO);
	EQ(error, EBUSY);
	OK(sigpending(&pending));
	CHECK(!sigismember(&pending, SIGPIPE));
}

BARE_TEST(trace_shows_control_calls_and_not_posts)
{
	open_with("TRACE", "1");
	struct ibv_qp *qp = looped_qp(here.cq, IBV_QPT_RC);
	uint32_t number = qp->qp_num;

	post_recv(qp, 1, rx_slot(0));
	OK(ibv_destroy_qp(qp));
	SAID("ibv_open_device");
	SAID("ibv_query_port");
	SAID("ibv_alloc_pd");
	SAID("lkey 0x%x", here.tx_mr->lkey);
	SAID("ibv_create_qp");
	SAID("QP %u", number);
	SAID("IBV_QPS_RTS");
	SAID("ibv_destroy_qp");
	EQ(times_said("ibv_post_recv"), 0);
}
