/* Memory or descriptors run out at each point in turn: the call fails with an errno, and nothing is left behind. */
#include "crowd.h"
#include "famine.h"

#include <arpa/inet.h>
#include <rdma/rsocket.h>
#include <sys/resource.h>

enum {
	MAX_UNDO = 32
};

/* What a scenario has made so far, to be destroyed last first. */
static struct undo {
	int (*destroy)(void *);
	void *object;
} undo[MAX_UNDO];
static int undo_count;

static bool worked(bool succeeded, const char *what)
{
	if (!succeeded && errno != ENOMEM && errno != EMFILE && errno != EAGAIN)
		FAIL("%s failed with: %s", what, strerror(errno));
	return succeeded;
}

/* Each of these ends the scenario if the call fails. */
#define STEP(succeeded)                                                                                                \
	do {                                                                                                           \
		errno = 0;                                                                                             \
		if (!worked((succeeded), #succeeded))                                                                  \
			return false;                                                                                  \
	} while (0)
#define MAKE(variable, call, destroyer)                                                                                \
	do {                                                                                                           \
		STEP(((variable) = (call)));                                                                           \
		undo[undo_count++] = (struct undo){ (int (*)(void *))(destroyer), (variable) };                        \
	} while (0)

static int free_device_list(struct ibv_device **list)
{
	ibv_free_device_list(list);
	return 0;
}

static bool connect_qp(struct ibv_qp *qp, uint32_t peer)
{
	STEP(!(errno = move_qp(qp, IBV_QPS_INIT, init_mask(qp->qp_type), peer, hasty)));
	STEP(!(errno = move_qp(qp, IBV_QPS_RTR, rtr_mask(qp->qp_type), peer, hasty)));
	STEP(!(errno = move_qp(qp, IBV_QPS_RTS, rts_mask(qp->qp_type), peer, hasty)));
	return true;
}

static bool open_basics(void)
{
	static uint8_t bytes[BUF];
	struct ibv_comp_channel *channel;
	struct ibv_device **list;

	MAKE(list, ibv_get_device_list(NULL), free_device_list);
	MAKE(here.ctx, ibv_open_device(list[0]), ibv_close_device);
	OK(ibv_query_port(here.ctx, PORT, &here.port));
	there = (struct far_side){ .lid = here.port.lid, .mtu = here.port.active_mtu };
	MAKE(here.pd, ibv_alloc_pd(here.ctx), ibv_dealloc_pd);
	MAKE(channel, ibv_create_comp_channel(here.ctx), ibv_destroy_comp_channel);
	MAKE(here.cq, ibv_create_cq(here.ctx, 16, NULL, channel, 0), ibv_destroy_cq);
	MAKE(here.tx_mr, ibv_reg_mr(here.pd, bytes, BUF, ACCESS_ALL), ibv_dereg_mr);
	return true;
}

static bool use_verbs(void)
{
	struct ibv_qp_init_attr attr = { .qp_type = IBV_QPT_RC, .cap = { 4, 4, 1, 1, 0 } };
	union ibv_gid group = { .raw = { 0xff, 0x12 } };
	struct ibv_qp *qp;
	void *other;

	if (!open_basics())
		return false;
	struct ibv_ah_attr path = path_there(false);

	attr.send_cq = attr.recv_cq = here.cq;
	MAKE(other, ibv_alloc_mw(here.pd, IBV_MW_TYPE_1), ibv_dealloc_mw);
	MAKE(other, ibv_create_ah(here.pd, &path), ibv_destroy_ah);
	MAKE(other, ibv_alloc_dm(here.ctx, &(struct ibv_alloc_dm_attr){ .length = SLOT }), ibv_free_dm);
	MAKE(other, ibv_create_srq(here.pd, &(struct ibv_srq_init_attr){ .attr = { 4, 1, 0 } }), ibv_destroy_srq);
	STEP(!(errno = ibv_modify_srq(other, &(struct ibv_srq_attr){ .max_wr = 100 }, IBV_SRQ_MAX_WR)));
	STEP(!(errno = ibv_resize_cq(here.cq, 1000)));
	MAKE(qp, ibv_create_qp(here.pd, &attr), ibv_destroy_qp);
	if (!connect_qp(qp, qp->qp_num))
		return false;
	OK(post(qp, rdma_request(IBV_WR_RDMA_WRITE, 1, target_in(here.tx_mr, SLOT)), tx_span(SLOT)));
	/* The link to a peer is made on the way, and without one the peer is out of reach. */
	enum ibv_wc_status status = NEXT(here.cq).status;

	if (status == IBV_WC_RETRY_EXC_ERR)
		return false;
	EQ(status, IBV_WC_SUCCESS);
	attr.qp_type = IBV_QPT_UD;
	MAKE(qp, ibv_create_qp(here.pd, &attr), ibv_destroy_qp);
	STEP(!(errno = ibv_attach_mcast(qp, &group, 0xc001)));
	OK(ibv_detach_mcast(qp, &group, 0xc001));
	return true;
}

static bool use_xrc_and_tags(void)
{
	struct ibv_xrcd *domain;
	struct ibv_qp *target;
	void *other;

	if (!open_basics())
		return false;
	MAKE(domain, open_xrcd(STDERR_FILENO, O_CREAT), ibv_close_xrcd);
	struct ibv_srq_init_attr_ex srq = xrc_srq_attr(domain, here.pd, here.cq);
	struct ibv_qp_init_attr_ex qp = { .qp_type = IBV_QPT_XRC_RECV,
					  .comp_mask = IBV_QP_INIT_ATTR_XRCD,
					  .xrcd = domain };

	MAKE(other, ibv_create_srq_ex(here.ctx, &srq), ibv_destroy_srq);
	MAKE(target, ibv_create_qp_ex(here.ctx, &qp), ibv_destroy_qp);
	struct ibv_qp_open_attr open = { IBV_QP_OPEN_ATTR_NUM | IBV_QP_OPEN_ATTR_XRCD | IBV_QP_OPEN_ATTR_TYPE,
					 target->qp_num, domain, NULL, IBV_QPT_XRC_RECV };

	MAKE(other, ibv_open_qp(here.ctx, &open), ibv_destroy_qp);
	MAKE(srq.cq, (struct ibv_cq *)ibv_create_cq_ex(here.ctx, &(struct ibv_cq_init_attr_ex){ .cqe = 8 }),
	     ibv_destroy_cq);
	srq.srq_type = IBV_SRQT_TM;
	srq.comp_mask ^= IBV_SRQ_INIT_ATTR_XRCD | IBV_SRQ_INIT_ATTR_TM;
	srq.tm_cap = (struct ibv_tm_cap){ 64, 16 };
	MAKE(other, ibv_create_srq_ex(here.ctx, &srq), ibv_destroy_srq);
	return connect_qp(target, target->qp_num);
}

static int close_rsocket(void *fd)
{
	return rclose((int)(intptr_t)fd);
}

static void keep_rsocket(int fd)
{
	undo[undo_count++] = (struct undo){ close_rsocket, (void *)(intptr_t)fd };
}

/* This goes through most of rdma_cm as well. */
static bool use_rsockets(void)
{
	struct sockaddr_in address = { .sin_family = AF_INET, .sin_addr = { htonl(INADDR_LOOPBACK) } };
	struct timeval patience = { .tv_sec = WAIT_MS / 1000 };
	socklen_t length = sizeof(address);
	int fds[3];
	char byte;

	for (int i = 0; i < 2; i++) {
		STEP((fds[i] = rsocket(AF_INET, SOCK_STREAM, 0)) >= 0);
		keep_rsocket(fds[i]);
		OK(rsetsockopt(fds[i], SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof(patience)));
	}
	STEP(!rbind(fds[0], (struct sockaddr *)&address, length));
	STEP(!rlisten(fds[0], 1));
	OK(rgetsockname(fds[0], (struct sockaddr *)&address, &length));
	/* It may be the listener that runs out. */
	if (rconnect(fds[1], (struct sockaddr *)&address, length) != 0)
		return errno != ECONNREFUSED && worked(false, "rconnect");
	STEP((fds[2] = raccept(fds[0], NULL, NULL)) >= 0);
	keep_rsocket(fds[2]);
	EQ(rsend(fds[1], "x", 1, 0), 1);
	EQ(rrecv(fds[2], &byte, 1, 0), 1);
	return true;
}

static bool run_and_undo(bool (*scenario)(void))
{
	bool finished = scenario();

	while (undo_count > 0) {
		undo_count--;
		OK(undo[undo_count].destroy(undo[undo_count].object));
	}
	return finished;
}

struct holdings {
	long blocks, mapped;
	int descriptors;
};

static struct holdings holdings(void)
{
	int descriptors = count_entries("/proc/self/fd");

	return (struct holdings){ blocks_held(), bytes_mapped(), descriptors };
}

/* What is made once and kept is in `before` already. A connection may outlive its id for a while. */
static void check_nothing_leaked(struct holdings before)
{
	for (long long end_ms = now_ms() + WAIT_MS;; usleep(1000)) {
		struct holdings after = holdings();

		if (after.blocks <= before.blocks && after.mapped <= before.mapped &&
		    after.descriptors <= before.descriptors)
			return;
		if (now_ms() > end_ms)
			FAIL("leaked %ld blocks, %ld mapped bytes and %d descriptors", after.blocks - before.blocks,
			     after.mapped - before.mapped, after.descriptors - before.descriptors);
	}
}

static void starve_of_memory(bool (*scenario)(void), bool lasting, struct holdings before)
{
	bool refused = true;

	for (long count = 0; refused; count++) {
		trying("%s failure after %ld allocations", lasting ? "lasting" : "one", count);
		famine_after(count, lasting);
		bool finished = run_and_undo(scenario);

		refused = famine_end();
		CHECK(finished || refused);
		CHECK(refused || count > 0);
	}
	check_nothing_leaked(before);
}

static void starve_of_descriptors(bool (*scenario)(void), struct holdings before)
{
	struct rlimit plenty;
	bool finished = false;

	OK(getrlimit(RLIMIT_NOFILE, &plenty));
	for (rlim_t most = 0; !finished; most++) {
		trying("%d descriptors", (int)most);
		CHECK(most < 100);
		OK(setrlimit(RLIMIT_NOFILE, &(struct rlimit){ most, plenty.rlim_max }));
		finished = run_and_undo(scenario);
		OK(setrlimit(RLIMIT_NOFILE, &plenty));
		check_nothing_leaked(before);
	}
}

static void starve(bool (*scenario)(void))
{
	CHECK(run_and_undo(scenario) && run_and_undo(scenario));
	struct holdings before = holdings();

	starve_of_descriptors(scenario, before);
	starve_of_memory(scenario, false, before);
	starve_of_memory(scenario, true, before);
}

BARE_TEST(starved_verbs)
{
	starve(use_verbs);
}

BARE_TEST(starved_xrc_and_tags)
{
	starve(use_xrc_and_tags);
}

BARE_TEST(starved_rdma_cm_and_rsockets)
{
	starve(use_rsockets);
}

static void starve_while_being_reached(void)
{
	struct ibv_qp *qp = plain_qp(here.pd, here.cq, IBV_QPT_UD);
	struct rlimit plenty;

	bring_up(qp, 0, patient);
	OK(getrlimit(RLIMIT_NOFILE, &plenty));
	OK(setrlimit(RLIMIT_NOFILE, &(struct rlimit){ 0, plenty.rlim_max }));
	SHARE(B, qp->qp_num);
	meet();
	usleep(QUIET_MS * 1000);
	OK(setrlimit(RLIMIT_NOFILE, &plenty));
	connect_and_prove();
}

TEST(starved_peer_can_be_reached_once_it_has_descriptors_again)
{
	struct peer peer = start_peer(starve_while_being_reached);
	struct ibv_qp *qp = plain_qp(here.pd, here.cq, IBV_QPT_UD);
	uint32_t far;

	bring_up(qp, 0, patient);
	SHARE(B, far);
	OK(post(qp, datagram(1, ah_there(), far, QKEY), tx_span(8)));
	DONE(here.cq, 1);
	meet();
	connect_and_prove();
	reap(peer.pid);
}
