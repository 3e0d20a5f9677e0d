/* XRC: opening domains, and the objects made in them. */
#include "xrc.h"

#include <signal.h>
#include <sys/wait.h>

static int reopen(int fd, int mode)
{
	char path[64];

	snprintf(path, sizeof(path), "/proc/self/fd/%d", fd);
	fd = open(path, mode);
	CHECK(fd >= 0);
	return fd;
}

TEST(xrcd_open_rules)
{
	int fd = scratch_file(), same_inode = reopen(fd, O_RDONLY);
	struct ibv_xrcd *first, *second;
	struct xrc_srq srq;
	struct ibv_qp *qp;

	CHECK(here.dev.device_cap_flags & IBV_DEVICE_XRC);
	REFUSED(open_xrcd(fd, 0), EAGAIN);
	first = MADE(open_xrcd(fd, O_CREAT | O_EXCL));
	close(fd); /* the domain hangs on the inode, not the descriptor */
	REFUSED(open_xrcd(same_inode, O_CREAT | O_EXCL), EINVAL);
	second = MADE(open_xrcd(same_inode, 0));
	OK(ibv_close_xrcd(MADE(open_xrcd(scratch_file(), O_CREAT | O_EXCL))));

	srq = xrc_srq(first, here.rx_mr, 0);
	EQ(ibv_close_xrcd(first), EBUSY);
	OK(ibv_destroy_srq(srq.srq));
	qp = xrc_target(first);
	EQ(ibv_close_xrcd(first), EBUSY);
	OK(ibv_destroy_qp(qp));
	OK(ibv_close_xrcd(first));
	REFUSED(open_xrcd(same_inode, O_CREAT | O_EXCL), EINVAL);
	OK(ibv_close_xrcd(second)); /* the last reference */
	REFUSED(open_xrcd(same_inode, 0), EAGAIN);
	MADE(open_xrcd(same_inode, O_CREAT | O_EXCL));
}

TEST(xrcd_open_refusals)
{
	struct ibv_xrcd_init_attr attr = { IBV_XRCD_INIT_ATTR_FD, -1, O_CREAT };
	int fd = scratch_file();

	REFUSED(ibv_open_xrcd(here.ctx, &attr), EINVAL);
	attr.comp_mask = IBV_XRCD_INIT_ATTR_OFLAGS;
	REFUSED(ibv_open_xrcd(here.ctx, &attr), EINVAL);
	attr.comp_mask = IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS | IBV_XRCD_INIT_ATTR_RESERVED;
	REFUSED(ibv_open_xrcd(here.ctx, &attr), EOPNOTSUPP);
	REFUSED(open_xrcd(1000, O_CREAT), EBADF);
	REFUSED(open_xrcd(-2, O_CREAT), EBADF);
	REFUSED(open_xrcd(fd, O_EXCL), EAGAIN);
	MADE(open_xrcd(reopen(fd, O_WRONLY), O_CREAT));
	REFUSED(open_xrcd(fd, O_EXCL), EINVAL);
}

TEST(xrcd_without_a_file_ignores_the_flags)
{
	static const int flags[] = { 0, O_EXCL, O_CREAT | O_EXCL, O_CREAT | O_EXCL };

	for (size_t i = 0; i < COUNT(flags); i++)
		MADE(open_xrcd(-1, flags[i]));
}

/* File systems hand a freed inode number straight out again. */
TEST(xrcd_keeps_its_inode_from_being_reused)
{
	for (int i = 0; i < 20; i++) {
		int fd = scratch_file();

		MADE(open_xrcd(fd, O_CREAT | O_EXCL));
		close(fd);
	}
}

TEST(xrcd_is_busy_by_handle)
{
	int fd = scratch_file();
	struct ibv_xrcd *maker = MADE(open_xrcd(fd, O_CREAT)), *opener = MADE(open_xrcd(fd, 0));
	struct ibv_xrcd *idle = MADE(open_xrcd(fd, 0));
	struct ibv_qp *made = xrc_target(maker), *opened = MADE(open_target(opener, made->qp_num));

	CHECK(maker != opener && maker->context == here.ctx);
	OK(ibv_close_xrcd(idle));
	EQ(ibv_close_xrcd(opener), EBUSY);
	OK(ibv_destroy_qp(made));
	OK(ibv_close_xrcd(maker));
	EQ(state_of(opened), IBV_QPS_RESET);
	OK(ibv_destroy_qp(opened));
	OK(ibv_close_xrcd(opener));
}

BARE_TEST(xrcd_ends_with_the_process_that_held_it)
{
	int fd = scratch_file(), sock;
	pid_t holder = fork_peer(&sock);
	struct ibv_xrcd *xrcd;
	uint32_t qp_num;

	open_side();
	if (!holder) {
		qp_num = xrc_target(MADE(open_xrcd(fd, O_CREAT)))->qp_num;
		tell(sock, &qp_num, sizeof(qp_num));
		pause();
	}
	hear(sock, &qp_num, sizeof(qp_num));
	REFUSED(open_xrcd(fd, O_CREAT | O_EXCL), EINVAL);
	OK(kill(holder, SIGKILL));
	EQ(waitpid(holder, NULL, 0), holder);
	REFUSED(open_xrcd(fd, 0), EAGAIN);
	xrcd = MADE(open_xrcd(fd, O_CREAT | O_EXCL));
	REFUSED(open_target(xrcd, qp_num), EINVAL);
}

BARE_TEST(xrcd_of_one_file_is_another_on_each_device)
{
	int fd = scratch_file();
	uint32_t qp_num;

	setenv("SOFTVERBS_DEVICES", "2", 1);
	open_side_on(0);
	qp_num = xrc_target(MADE(open_xrcd(fd, O_CREAT | O_EXCL)))->qp_num;
	open_side_on(1);
	REFUSED(open_target(MADE(open_xrcd(fd, O_CREAT | O_EXCL)), qp_num), EINVAL);
}

/* Everyone races for each file, and keeps what it wins until all have finished. */
BARE_TEST(xrcd_exclusive_creation_has_one_winner)
{
	int files[200], socks[4], wins[COUNT(files)] = { 0 };
	bool won[COUNT(files)];

	for (size_t i = 0; i < COUNT(files); i++)
		files[i] = scratch_file();
	for (size_t racer = 0; racer < COUNT(socks); racer++) {
		if (fork_peer(&socks[racer]))
			continue;
		open_side();
		meet_over(socks[racer]);
		for (size_t i = 0; i < COUNT(files); i++)
			won[i] = open_xrcd(files[i], O_CREAT | O_EXCL);
		tell(socks[racer], won, sizeof(won));
		pause();
	}
	for (size_t racer = 0; racer < COUNT(socks); racer++)
		hear(socks[racer], won, 1);
	for (size_t racer = 0; racer < COUNT(socks); racer++)
		tell(socks[racer], won, 1);
	for (size_t racer = 0; racer < COUNT(socks); racer++) {
		hear(socks[racer], won, sizeof(won));
		for (size_t i = 0; i < COUNT(files); i++)
			wins[i] += won[i];
	}
	for (size_t i = 0; i < COUNT(files); i++)
		EQ(wins[i], 1);
}

TEST(xrc_srq_needs_a_domain_a_pd_and_a_cq)
{
	static const uint32_t needed[] = { IBV_SRQ_INIT_ATTR_XRCD, IBV_SRQ_INIT_ATTR_CQ, IBV_SRQ_INIT_ATTR_PD };
	struct ibv_xrcd *xrcd = private_xrcd();
	struct xrc_srq srq = xrc_srq(xrcd, here.rx_mr, 0);
	struct ibv_qp_init_attr rc = { .send_cq = here.cq, .recv_cq = here.cq, .srq = srq.srq, .qp_type = IBV_QPT_RC };

	for (size_t i = 0; i < COUNT(needed); i++) {
		struct ibv_srq_init_attr_ex attr = xrc_srq_attr(xrcd, here.pd, here.cq);

		attr.comp_mask &= ~needed[i];
		REFUSED(ibv_create_srq_ex(here.ctx, &attr), EINVAL);
	}
	REFUSED(ibv_create_qp(here.pd, &rc), EINVAL);
	EQ(ibv_destroy_cq(srq.cq), EBUSY);
	OK(ibv_destroy_srq(srq.srq));
	OK(ibv_destroy_cq(srq.cq));
}

TEST(xrc_qps_have_only_their_own_half)
{
	struct ibv_qp_init_attr_ex attr = {
		.send_cq = here.cq,
		.cap = { 4, 4, 1, 1, 0 },
		.qp_type = IBV_QPT_XRC_SEND,
		.comp_mask = IBV_QP_INIT_ATTR_PD,
		.pd = here.pd,
	};
	struct ibv_qp *initiator = MADE(ibv_create_qp_ex(here.ctx, &attr)), *target;
	struct ibv_pd *unused = MADE(ibv_alloc_pd(here.ctx));

	CHECK(attr.cap.max_send_wr >= 4 && !attr.cap.max_recv_wr && !attr.cap.max_recv_sge);
	attr.qp_type = IBV_QPT_XRC_RECV;
	REFUSED(ibv_create_qp_ex(here.ctx, &attr), EINVAL);
	attr.comp_mask |= IBV_QP_INIT_ATTR_XRCD;
	attr.xrcd = private_xrcd();
	attr.pd = unused;
	target = MADE(ibv_create_qp_ex(here.ctx, &attr));
	CHECK(target->pd == unused);
	OK(ibv_dealloc_pd(unused)); /* an echo, not a use */
	bring_up(initiator, target->qp_num, patient);
	bring_up(target, initiator->qp_num, patient);
	EQ(try_recv(initiator, 1, rx_slot(0)), EINVAL);
	EQ(try_recv(target, 1, rx_slot(0)), EINVAL);
	EQ(post(target, request(IBV_WR_SEND, 1), tx_span(0)), EINVAL);
}

TEST(xrc_transition_masks)
{
	const int responder = IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
	struct ibv_qp *ini = xrc_initiator(), *tgt = xrc_target(private_xrcd());

	OK(move_qp(ini, IBV_QPS_INIT, init_mask(IBV_QPT_XRC_SEND), 0, patient));
	OK(move_qp(tgt, IBV_QPS_INIT, init_mask(IBV_QPT_XRC_RECV), 0, patient));
	EQ(move_qp(ini, IBV_QPS_RTR, rtr_mask(IBV_QPT_XRC_SEND) | IBV_QP_QKEY, tgt->qp_num, patient), EINVAL);
	EQ(move_qp(tgt, IBV_QPS_RTR, rtr_mask(IBV_QPT_XRC_RECV) & ~responder, ini->qp_num, patient), EINVAL);
	OK(move_qp(ini, IBV_QPS_RTR, rtr_mask(IBV_QPT_XRC_SEND), tgt->qp_num, patient));
	OK(move_qp(tgt, IBV_QPS_RTR, rtr_mask(IBV_QPT_XRC_RECV), ini->qp_num, patient));
	EQ(move_qp(ini, IBV_QPS_RTS, rts_mask(IBV_QPT_XRC_RECV), 0, patient), EINVAL);
	EQ(move_qp(tgt, IBV_QPS_RTS, rts_mask(IBV_QPT_XRC_RECV) | IBV_QP_QKEY, 0, patient), EINVAL);
	OK(move_qp(ini, IBV_QPS_RTS, rts_mask(IBV_QPT_XRC_SEND), 0, patient));
	OK(move_qp(tgt, IBV_QPS_RTS, rts_mask(IBV_QPT_XRC_RECV), 0, patient));
}

/* As perftest does. Linux allows it: see modify_qp_mask() in drivers/infiniband/core/uverbs_cmd.c. */
TEST(xrc_halves_take_the_masks_of_rc_and_ignore_the_other_half)
{
	struct ibv_qp *halves[] = { xrc_initiator(), xrc_target(private_xrcd()) };
	struct ibv_qp_init_attr init;
	struct ibv_qp_attr attr;

	for (int i = 0; i < 2; i++) {
		OK(move_qp(halves[i], IBV_QPS_INIT, init_mask(IBV_QPT_RC), 0, patient));
		OK(move_qp(halves[i], IBV_QPS_RTR, rtr_mask(IBV_QPT_RC), halves[!i]->qp_num, patient));
		OK(move_qp(halves[i], IBV_QPS_RTS, rts_mask(IBV_QPT_RC), 0, patient));
		OK(ibv_query_qp(halves[i], &attr, IBV_QP_MIN_RNR_TIMER | IBV_QP_RETRY_CNT, &init));
		EQ(attr.min_rnr_timer, i ? patient.min_rnr_timer : 0);
		EQ(attr.retry_cnt, i ? 0 : patient.retry_cnt);
	}
}

TEST(xrc_open_qp_rules)
{
	static const uint32_t needed[] = { IBV_QP_OPEN_ATTR_NUM, IBV_QP_OPEN_ATTR_XRCD, IBV_QP_OPEN_ATTR_TYPE };
	struct ibv_xrcd *xrcd = private_xrcd();
	struct ibv_qp *target = xrc_target(xrcd), *opened;
	struct ibv_qp_open_attr good = {
		.comp_mask = needed[0] | needed[1] | needed[2] | IBV_QP_OPEN_ATTR_CONTEXT,
		.qp_num = target->qp_num,
		.xrcd = xrcd,
		.qp_context = &good,
		.qp_type = IBV_QPT_XRC_RECV,
	};
	struct ibv_qp_open_attr bad = good;

	bad.qp_type = IBV_QPT_XRC_SEND;
	REFUSED(ibv_open_qp(here.ctx, &bad), EINVAL);
	for (size_t i = 0; i < COUNT(needed); i++) {
		bad = good;
		bad.comp_mask &= ~needed[i];
		REFUSED(ibv_open_qp(here.ctx, &bad), EINVAL);
	}
	REFUSED(open_target(xrcd, target->qp_num + 1), EINVAL);
	opened = MADE(ibv_open_qp(here.ctx, &good));
	CHECK(opened != target && opened->context == here.ctx && opened->qp_context == &good);
	CHECK(!opened->pd && !opened->send_cq && !opened->recv_cq && !opened->srq);
	EQ(opened->state, IBV_QPS_UNKNOWN);
	bring_to(opened, IBV_QPS_RTR, 12345, patient);
	EQ(state_of(target), IBV_QPS_RTR);
}
