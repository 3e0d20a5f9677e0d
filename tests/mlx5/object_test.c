/* The objects behind rings: what is offered and refused, their lifetimes, and completion events. */
#include "driver.h"

#include <arpa/inet.h>
#include <endian.h>
#include <rdma/rdma_cma.h>

TEST(dc_devx_and_the_rest_are_refused_quietly)
{
	struct ibv_qp_init_attr_ex attr = { .send_cq = here.cq,
					    .recv_cq = here.cq,
					    .qp_type = IBV_QPT_DRIVER,
					    .comp_mask = IBV_QP_INIT_ATTR_PD,
					    .pd = here.pd };
	struct mlx5dv_qp_init_attr dc = { .comp_mask = MLX5DV_QP_INIT_ATTR_MASK_DC,
					  .dc_init_attr.dc_type = MLX5DV_DCTYPE_DCI };
	struct mlx5dv_cq_init_attr compressed = { .comp_mask = MLX5DV_CQ_INIT_ATTR_MASK_COMPRESSED_CQE };
	struct mlx5dv_context features = { .comp_mask = UINT64_MAX, .flags = UINT64_MAX };
	struct mlx5dv_obj objects = { .qp = { plain_qp(here.pd, here.cq, IBV_QPT_UC), &(struct mlx5dv_qp){ 0 } },
				      .pd = { here.pd, &(struct mlx5dv_pd){ 0 } } };

	CHECK(mlx5dv_is_supported(here.ctx->device));
	OK(mlx5dv_query_device(here.ctx, &features));
	EQ(features.comp_mask | features.flags, 0);
	REFUSED(mlx5dv_create_qp(here.ctx, &attr, &dc), EOPNOTSUPP);
	REFUSED(mlx5dv_create_cq(here.ctx, &(struct ibv_cq_init_attr_ex){ .cqe = 1 }, &compressed), EOPNOTSUPP);
	REFUSED(mlx5dv_open_device(here.ctx->device, &(struct mlx5dv_context_attr){ MLX5DV_CONTEXT_FLAGS_DEVX, 0 }),
		EOPNOTSUPP);
	REFUSED(ibv_alloc_dm(here.ctx, &(struct ibv_alloc_dm_attr){ .length = 64 }), EOPNOTSUPP);
	EQ(mlx5dv_devx_general_cmd(here.ctx, "", 0, NULL, 0), EOPNOTSUPP);
	EQ(mlx5dv_init_obj(&objects, MLX5DV_OBJ_QP), EOPNOTSUPP);
	EQ(mlx5dv_init_obj(&objects, MLX5DV_OBJ_PD), EOPNOTSUPP);
	SILENT();
}

TEST(a_bad_entry_size_is_explained)
{
	struct mlx5dv_cq_init_attr dv = { .comp_mask = MLX5DV_CQ_INIT_ATTR_MASK_CQE_SIZE, .cqe_size = 32 };

	REFUSED(mlx5dv_create_cq(here.ctx, &(struct ibv_cq_init_attr_ex){ .cqe = 1 }, &dv), EINVAL);
	SAID("cqe_size is 32");
}

TEST(a_cq_takes_verbs_until_it_is_given_a_ring)
{
	struct ibv_cq_init_attr_ex attr = { .cqe = DEPTH };
	struct ibv_cq *ibv = ibv_cq_ex_to_cq(MADE(mlx5dv_create_cq(here.ctx, &attr, NULL)));
	struct ibv_qp *qp = looped_qp(ibv, IBV_QPT_RC);

	OK(post(qp, rdma_request(IBV_WR_RDMA_WRITE, 1, there.rx), tx_span(8)));
	DONE(ibv, 1);
	struct ring_cq cq = expose_cq(ibv);

	OK(post(qp, rdma_request(IBV_WR_RDMA_WRITE, 2, there.rx), tx_span(8)));
	SENT(&cq, 0);
	SAID("the entry for wr_id 2 of QP %u has no wqe_counter", qp->qp_num);
}

TEST(objects_of_plain_verbs_get_rings_too)
{
	struct ring_cq cq = { .ibv = plain_cq(DEPTH) };
	struct ring_qp qp = { .ibv = looped_qp(cq.ibv, IBV_QPT_RC) };
	struct mlx5dv_obj objects = { .qp = { qp.ibv, &qp.dv }, .cq = { cq.ibv, &cq.dv } };
	struct entry write = entry(MLX5_OPCODE_RDMA_WRITE, SIGNALED);

	OK(mlx5dv_init_obj(&objects, MLX5DV_OBJ_QP | MLX5DV_OBJ_CQ));
	void *first = qp.dv.sq.buf;

	OK(mlx5dv_init_obj(&objects, MLX5DV_OBJ_QP | MLX5DV_OBJ_CQ));
	CHECK(qp.dv.sq.buf == first);
	fill(here.tx, 900, 1);
	add_target(&write, there.rx);
	add_inline(&write, here.tx, 900);
	SENT(&cq, send_entry(&qp, &write));
	CHECK(filled(here.rx, 900, 1));
}

TEST(reset_starts_the_rings_again)
{
	struct ring_cq cq = ring_cq(DEPTH, 64, NULL);
	struct ring_qp qp = ring_qp(&cq, IBV_QPT_RC, NULL);

	for (unsigned life = 0; life < 3; life++) {
		bring_up(qp.ibv, qp.ibv->qp_num, patient);
		fill(here.tx, 8, life);
		receive_into(&qp, rx_slot(life));
		receive_into(&qp, rx_slot(10));
		send_pointer(&qp, 0, tx_span(8));
		ENTRY(&cq, MLX5_CQE_RESP_SEND, 0);
		CHECK(filled(here.rx + (size_t)life * SLOT, 8, life));
		force_state(qp.ibv, IBV_QPS_RESET);
		EQ(qp.dv.dbrec[MLX5_SND_DBR] | qp.dv.dbrec[MLX5_RCV_DBR], 0);
		qp.sent = qp.received = 0;
	}
}

TEST(doorbells_count_before_the_verb_that_follows_them)
{
	struct ring_cq cq = ring_cq(DEPTH, 64, NULL);
	struct ring_qp qp = looped_ring_qp(&cq, IBV_QPT_RC, NULL);
	struct entry nop = entry(MLX5_OPCODE_NOP, SIGNALED);

	send_entry(&qp, &nop);
	receive_into(&qp, rx_slot(0));
	force_state(qp.ibv, IBV_QPS_ERR);
	send_entry(&qp, &nop);
	OK(ibv_destroy_qp(qp.ibv));
	SENT(&cq, 0);
	RECEIVE_FAILS(&cq, 0, WR_FLUSH_ERR);
	SEND_FAILS(&cq, 1, WR_FLUSH_ERR);
}

TEST(rings_last_as_long_as_their_objects_and_hold_nothing_after)
{
	struct ibv_pd *pd = here.pd = MADE(ibv_alloc_pd(here.ctx));
	struct ring_cq cq = ring_cq(DEPTH, 64, NULL);
	struct ring_srq srq = expose_srq(plain_srq(8, 1));
	struct ring_qp qp = looped_ring_qp(&cq, IBV_QPT_RC, srq.ibv);
	struct entry nop = entry(MLX5_OPCODE_NOP, SIGNALED);

	EQ(ibv_destroy_cq(cq.ibv), EBUSY);
	EQ(ibv_destroy_srq(srq.ibv), EBUSY);
	SENT(&cq, send_entry(&qp, &nop));
	OK(ibv_destroy_qp(qp.ibv));
	OK(ibv_destroy_srq(srq.ibv));
	OK(ibv_destroy_cq(cq.ibv));
	OK(ibv_dealloc_pd(pd));
}

static void prove_rings(void)
{
	struct ring_cq cq = ring_cq(DEPTH, 64, NULL);
	struct ring_qp qp = looped_ring_qp(&cq, IBV_QPT_RC, NULL);

	receive_into(&qp, rx_slot(0));
	send_pointer(&qp, 0, tx_span(8));
	ENTRY(&cq, MLX5_CQE_RESP_SEND, 0);
}

BARE_TEST(rings_end_with_their_context_and_a_new_one_has_its_own)
{
	for (unsigned i = 0; i < 3; i++) {
		open_side();
		prove_rings();
		OK(ibv_close_device(here.ctx));
		usleep(5000);
	}
}

TEST(a_forked_child_makes_rings_of_its_own)
{
	int sock;

	prove_rings();
	pid_t child = fork_peer(&sock);

	if (!child) {
		open_side();
		prove_rings();
		_exit(0);
	}
	reap(child);
}

/* librdmacm calls the verbs with libibverbs' locks held, which the progress thread wants while it moves rings. */
TEST(rdma_cm_makes_qps_beside_busy_rings)
{
	struct ring_cq cq = ring_cq(DEPTH, 64, NULL);
	struct ring_qp qp = looped_ring_qp(&cq, IBV_QPT_RC, NULL);
	struct entry nop = entry(MLX5_OPCODE_NOP, 0);
	struct sockaddr_in address = { .sin_family = AF_INET };
	struct rdma_cm_id *id;

	EQ(inet_pton(AF_INET, address_of(&here.gid), &address.sin_addr), 1);
	OK(rdma_create_id(NULL, &id, NULL, RDMA_PS_TCP));
	OK(rdma_resolve_addr(id, NULL, (struct sockaddr *)&address, WAIT_MS));
	for (long long end = now_ms() + 300; now_ms() < end;) {
		struct ibv_qp_init_attr attr = { .cap = { 1, 1, 1, 1, 0 }, .qp_type = IBV_QPT_RC };

		send_entry(&qp, &nop);
		OK(rdma_create_qp(id, NULL, &attr));
		rdma_destroy_qp(id);
	}
	nop.flags = SIGNALED;
	SENT(&cq, send_entry(&qp, &nop));
}

static void arm_by_doorbell(const struct ring_cq *cq, uint32_t command)
{
	uint64_t doorbell = (uint64_t)(command | (cq->taken & 0xffffff)) << 32 | cq->dv.cqn;

	__atomic_store_n((uint64_t *)((char *)cq->dv.cq_uar + MLX5_CQ_DOORBELL), htobe64(doorbell), __ATOMIC_RELEASE);
}

static void arm(const struct ring_cq *cq, bool by_verb, bool solicited)
{
	if (by_verb)
		OK(ibv_req_notify_cq(cq->ibv, solicited));
	else
		arm_by_doorbell(cq, solicited ? MLX5_CQ_DB_REQ_NOT_SOL : MLX5_CQ_DB_REQ_NOT);
}

static void expect_event_and_entry(struct ring_cq *cq)
{
	struct ibv_cq *from;
	void *context;

	CHECK(readable_within(cq->ibv->channel->fd, WAIT_MS));
	OK(ibv_get_cq_event(cq->ibv->channel, &from, &context));
	CHECK(from == cq->ibv && peek(cq));
	ibv_ack_cq_events(from, 1);
	while (peek(cq))
		TAKE(cq);
}

static void check_arming(bool by_verb)
{
	struct ring_cq cq = ring_cq(DEPTH, 64, MADE(ibv_create_comp_channel(here.ctx)));
	struct ring_qp qp = looped_ring_qp(&cq, IBV_QPT_RC, NULL);
	int fd = cq.ibv->channel->fd;

	for (unsigned i = 0; i < 4; i++)
		receive_into(&qp, rx_slot(i));
	arm(&cq, by_verb, false);
	CHECK(!readable_within(fd, QUIET_MS));
	send_pointer(&qp, 0, tx_span(8));
	expect_event_and_entry(&cq);

	trying("an entry that waits already");
	send_pointer(&qp, 0, tx_span(8));
	EVENTUALLY(peek(&cq));
	CHECK(!readable_within(fd, 0));
	arm(&cq, by_verb, false);
	expect_event_and_entry(&cq);

	trying("solicited entries only");
	arm(&cq, by_verb, true);
	force_state(qp.ibv, IBV_QPS_RTS);
	send_pointer(&qp, 0, tx_span(8));
	ENTRY(&cq, MLX5_CQE_RESP_SEND, 2);
	CHECK(!readable_within(fd, QUIET_MS));
	send_pointer(&qp, MLX5_WQE_CTRL_SOLICITED, tx_span(8));
	expect_event_and_entry(&cq);
}

TEST(arming_by_doorbell_raises_an_event_with_the_entry_in_the_ring)
{
	check_arming(false);
}

TEST(arming_by_verb_raises_an_event_with_the_entry_in_the_ring)
{
	check_arming(true);
}
