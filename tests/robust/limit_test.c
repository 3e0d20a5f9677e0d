/* Every limit that the device advertises can be reached, and one more is refused. */
#include "crowd.h"

static void *make_pd(void)
{
	return ibv_alloc_pd(here.ctx);
}

static void *make_cq(void)
{
	return ibv_create_cq(here.ctx, 1, NULL, NULL, 0);
}

static struct ibv_qp *qp_with(struct ibv_qp_cap cap, enum ibv_qp_type type)
{
	return ibv_create_qp(here.pd, &(struct ibv_qp_init_attr){
					      .send_cq = here.cq, .recv_cq = here.cq, .cap = cap, .qp_type = type });
}

static void *make_qp(void)
{
	return qp_with((struct ibv_qp_cap){ 1, 1, 1, 1, 0 }, IBV_QPT_RC);
}

static struct ibv_srq *srq_with(int depth, int sges)
{
	return ibv_create_srq(here.pd, &(struct ibv_srq_init_attr){ .attr = { (uint32_t)depth, (uint32_t)sges, 0 } });
}

static void *make_srq(void)
{
	return srq_with(1, 1);
}

static void *make_mr(void)
{
	return ibv_reg_mr(here.pd, here.tx, SLOT, ACCESS_ALL);
}

static void *make_mw(void)
{
	return ibv_alloc_mw(here.pd, IBV_MW_TYPE_1);
}

static void *make_ah(void)
{
	struct ibv_ah_attr path = path_there(needs_grh());

	return ibv_create_ah(here.pd, &path);
}

/* Returns the last one made. */
static void *exhaust(void *(*make)(void), int room)
{
	void *last = NULL;

	for (int i = 0; i < room; i++) {
		if (!(last = make()))
			FAIL("number %d of %d: %s", i + 1, room, strerror(errno));
	}
	REFUSED(make(), ENOMEM);
	return last;
}

/* The side has one PD, one CQ and two regions already. */
TEST(limit_on_pds)
{
	OK(ibv_dealloc_pd(exhaust(make_pd, here.dev.max_pd - 1)));
	exhaust(make_pd, 1);
}

TEST(limit_on_cqs)
{
	OK(ibv_destroy_cq(exhaust(make_cq, here.dev.max_cq - 1)));
	exhaust(make_cq, 1);
}

TEST(limit_on_qps)
{
	OK(ibv_destroy_qp(exhaust(make_qp, here.dev.max_qp)));
	exhaust(make_qp, 1);
}

TEST(limit_on_srqs)
{
	OK(ibv_destroy_srq(exhaust(make_srq, here.dev.max_srq)));
	exhaust(make_srq, 1);
}

TEST(limit_on_regions_and_windows_at_once)
{
	OK(ibv_dereg_mr(exhaust(make_mr, here.dev.max_mr - 2)));
	exhaust(make_mr, 1);
	OK(ibv_dealloc_mw(exhaust(make_mw, here.dev.max_mw)));
	exhaust(make_mw, 1);
}

TEST(limit_on_address_handles)
{
	OK(ibv_destroy_ah(exhaust(make_ah, here.dev.max_ah)));
	exhaust(make_ah, 1);
}

TEST(limit_on_each_size_of_a_queue)
{
	uint32_t depth = (uint32_t)here.dev.max_qp_wr, sges = (uint32_t)here.dev.max_sge;

	OK(ibv_destroy_cq(plain_cq(here.dev.max_cqe)));
	REFUSED(ibv_create_cq(here.ctx, here.dev.max_cqe + 1, NULL, NULL, 0), EINVAL);
	OK(ibv_destroy_srq(MADE(srq_with(here.dev.max_srq_wr, here.dev.max_srq_sge))));
	REFUSED(srq_with(here.dev.max_srq_wr + 1, 1), EINVAL);
	REFUSED(srq_with(1, here.dev.max_srq_sge + 1), EINVAL);
	OK(ibv_destroy_qp(MADE(qp_with((struct ibv_qp_cap){ depth, depth, sges, sges, 0 }, IBV_QPT_RC))));
	REFUSED(qp_with((struct ibv_qp_cap){ depth + 1, 1, 1, 1, 0 }, IBV_QPT_RC), EINVAL);
	REFUSED(qp_with((struct ibv_qp_cap){ 1, depth + 1, 1, 1, 0 }, IBV_QPT_RC), EINVAL);
	REFUSED(qp_with((struct ibv_qp_cap){ 1, 1, sges + 1, 1, 0 }, IBV_QPT_RC), EINVAL);
	REFUSED(qp_with((struct ibv_qp_cap){ 1, 1, 1, sges + 1, 0 }, IBV_QPT_RC), EINVAL);
}

PROCESS_PAIR_TEST(limit_on_depth_can_be_filled_and_drained)
{
	int depth = here.dev.max_qp_wr;

	here.cq = plain_cq(depth);
	struct conn conn = CONNECT(.depth = (uint32_t)depth);

	if (on(B)) {
		for (int i = 0; i < depth; i++)
			conn_recv(&conn, i, rx_slot(0));
		EQ(try_recv(conn.qp, 0, rx_slot(0)), ENOMEM);
	}
	if (on(A)) {
		for (int i = 0; i < depth; i++)
			OK(conn_post(&conn, request(IBV_WR_SEND, i), tx_span(SLOT)));
		EQ(conn_post(&conn, request(IBV_WR_SEND, 0), tx_span(SLOT)), ENOMEM);
	}
	meet();
	for (int i = 0; i < depth; i++)
		DONE(here.cq, i);
}

TEST(limit_on_reads_in_flight)
{
	struct tuning most = patient;

	most.rd_atomic = (uint8_t)here.dev.max_qp_rd_atom;
	struct ibv_qp *qp = make_qp();

	bring_up(qp, qp->qp_num, most);
	force_state(qp, IBV_QPS_RESET);
	bring_to(qp, IBV_QPS_INIT, qp->qp_num, most);
	most.rd_atomic++;
	EQ(move_qp(qp, IBV_QPS_RTR, rtr_mask(IBV_QPT_RC), qp->qp_num, most), EINVAL);
}

static int attach(struct ibv_qp *qp, int group)
{
	union ibv_gid gid = { .raw = { 0xff, 0x12, [14] = (uint8_t)(group >> 8), (uint8_t)group } };

	return ibv_attach_mcast(qp, &gid, (uint16_t)(0xc000 + group));
}

TEST(limit_on_multicast_groups_and_members)
{
	struct ibv_qp *qp = plain_qp(here.pd, here.cq, IBV_QPT_UD);

	for (int group = 0; group < here.dev.max_mcast_grp; group++)
		OK(attach(qp, group));
	EQ(attach(qp, here.dev.max_mcast_grp), ENOMEM);
	for (int members = 1; members < here.dev.max_mcast_qp_attach; members++)
		OK(attach(plain_qp(here.pd, here.cq, IBV_QPT_UD), 0));
	EQ(attach(plain_qp(here.pd, here.cq, IBV_QPT_UD), 0), ENOMEM);
}

/* Says whether it could open the device, and then holds it. */
static pid_t start_member(bool *joined)
{
	int sock;
	pid_t pid = fork_peer(&sock);

	if (!pid) {
		*joined = ibv_open_device(MADE(ibv_get_device_list(NULL))[0]);
		tell(sock, joined, sizeof(*joined));
		for (;;)
			pause();
	}
	hear(sock, joined, sizeof(*joined));
	close(sock);
	return pid;
}

BARE_TEST(limit_on_processes_in_a_fabric)
{
	enum {
		MOST = 255
	};
	char fabric[512];
	bool joined;
	pid_t last = 0;

	snprintf(fabric, sizeof(fabric), "%s-full", MADE(getenv("SOFTVERBS_FABRIC")));
	OK(setenv("SOFTVERBS_FABRIC", fabric, 1));
	OK(unsetenv("SOFTVERBS_QUIET"));
	for (int i = 0; i < MOST; i++) {
		trying("member %d", i + 1);
		last = start_member(&joined);
		CHECK(joined);
	}
	start_member(&joined);
	CHECK(!joined && strstr(case_output(), "255"));
	OK(kill(last, SIGKILL));
	EQ(waitpid(last, NULL, 0), last);
	start_member(&joined);
	CHECK(joined);
}
