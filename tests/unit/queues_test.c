/* QP states, work queues and CQs. */
#include "unit/fixture.h"

static struct sv_qp *connected_qp(uint32_t depth)
{
	struct sv_qp *qp = sim_qp(node, IBV_QPT_RC, NULL, depth);

	sim_connect(qp, sim_qp(sim_peer_of(node), IBV_QPT_RC, NULL, depth), sim_attr(IBV_MTU_1024));
	return qp;
}

static int move_to(struct sv_qp *qp, enum ibv_qp_state to)
{
	return sv_qp_modify(qp, &(struct ibv_qp_attr){ .qp_state = to }, IBV_QP_STATE);
}

static int post_write(struct sv_qp *qp, uint64_t wr_id, unsigned flags)
{
	return sim_post_send(qp,
			     (struct ibv_send_wr){ .wr_id = wr_id, .opcode = IBV_WR_RDMA_WRITE, .send_flags = flags });
}

static void expect(struct sv_cq *cq, uint64_t wr_id, enum ibv_wc_status status)
{
	struct ibv_wc wc = { 0 };

	assert_true(sim_poll(cq, &wc, NULL));
	assert_int_equal(wc.wr_id, wr_id);
	assert_int_equal(wc.status, status);
}

static void only_the_specifications_transitions_exist(void **state)
{
	/* From each of RESET, INIT, RTR, RTS, SQD, SQE and ERR, to each: y with no attributes, a with some. */
	static const char *const table[] = {
		"ya.....", "yya...y", "y..a..y", "y..yy.y", "y..yy.y", "y..y..y", "y.....y"
	};
	struct sv_qp *qp = sim_qp(node, IBV_QPT_UC, NULL, 1);

	(void)state;
	for (unsigned from = 0; from <= IBV_QPS_ERR; from++) {
		for (unsigned to = 0; to <= IBV_QPS_ERR; to++) {
			qp->state = (uint8_t)from;

			int error = sv_qp_check_modify(qp, &(struct ibv_qp_attr){ .qp_state = to }, IBV_QP_STATE);

			assert_int_equal(!error                                            ? 'y'
					 : strstr(sv_why(&node->adapter)->text, "missing") ? 'a'
											   : '.',
					 table[from][to]);
		}
	}
}

static void a_refused_modification_changes_nothing(void **state)
{
	struct sv_qp *qp = connected_qp(1);
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_RTS, .path_mig_state = 9 };

	(void)state;
	assert_int_equal(sv_qp_modify(qp, &attr, IBV_QP_STATE | IBV_QP_ACCESS_FLAGS | IBV_QP_PATH_MIG_STATE), EINVAL);
	assert_int_equal(qp->attr.qp_access_flags, SV_REMOTE_ACCESS);
	assert_int_equal(qp->state, IBV_QPS_RTS);
}

static void a_send_slot_is_free_only_once_a_later_completion_is_polled(void **state)
{
	struct sv_qp *qp = connected_qp(4);

	(void)state;
	for (unsigned i = 0; i < 4; i++)
		assert_int_equal(post_write(qp, i, i == 1 ? IBV_SEND_SIGNALED : 0), 0);
	sim_run_until_idle(sim);
	assert_int_equal(post_write(qp, 4, 0), ENOMEM);
	expect(qp->send_cq, 1, IBV_WC_SUCCESS);
	assert_int_equal(post_write(qp, 4, 0), 0);
	assert_int_equal(post_write(qp, 5, 0), 0);
	assert_int_equal(post_write(qp, 6, 0), ENOMEM);
}

static void a_chain_stops_at_its_bad_request_or_is_undone_whole(void **state)
{
	struct sv_qp *qp = connected_qp(4);
	struct ibv_send_wr second = { .opcode = IBV_WR_TSO }, first = { .next = &second }, *bad;

	(void)state;
	assert_int_equal(sv_sq_post(qp, &first, &bad, true), EINVAL);
	assert_int_equal(qp->sq.posted, 0);
	assert_int_equal(sv_sq_post(qp, &first, &bad, false), EINVAL);
	assert_ptr_equal(bad, &second);
	assert_int_equal(qp->sq.posted, 1);
}

static void error_flushes_everything_in_order_and_reset_discards(void **state)
{
	struct sv_qp *flushed = connected_qp(4), *reset = connected_qp(4);
	struct sim_buffer *buffer = sim_buffer(node, 8, 1);

	(void)state;
	for (unsigned i = 0; i < 2; i++) {
		assert_int_equal(post_write(flushed, i, 0) | sim_post_recv(flushed, NULL, i, buffer), 0);
		assert_int_equal(post_write(reset, i, IBV_SEND_SIGNALED) | sim_post_recv(reset, NULL, i, buffer), 0);
	}
	assert_int_equal(move_to(flushed, IBV_QPS_ERR) | move_to(reset, IBV_QPS_RESET), 0);
	assert_int_equal(post_write(flushed, 2, 0) | sim_post_recv(flushed, NULL, 2, buffer), 0);
	sim_run_until_idle(sim);
	for (unsigned i = 0; i < 3; i++) {
		expect(flushed->send_cq, i, IBV_WC_WR_FLUSH_ERR);
		expect(flushed->recv_cq, i, IBV_WC_WR_FLUSH_ERR);
	}
	assert_int_equal(sv_cq_fill(reset->send_cq) + sv_cq_fill(reset->recv_cq), 0);
	assert_int_equal(node->explanations, 0);
}

static void a_cq_keeps_its_entries_when_resized_and_overruns_once(void **state)
{
	struct sv_qp *qp = connected_qp(64);
	struct sv_cq *cq = qp->send_cq;

	(void)state;
	node->adapter.exact_depths = true;
	assert_int_equal(move_to(qp, IBV_QPS_ERR) | sv_cq_resize(cq, 4), 0);
	for (unsigned i = 0; i < 6; i++) {
		post_write(qp, i, 0);
		if (i < 3)
			expect(cq, i, IBV_WC_WR_FLUSH_ERR);
	}
	assert_int_equal(sv_cq_resize(cq, 2), EINVAL);
	assert_int_equal(sv_cq_resize(cq, 9), 0);
	expect(cq, 3, IBV_WC_WR_FLUSH_ERR);
	for (unsigned i = 0; i < 7; i++)
		post_write(qp, i, 0);
	assert_int_equal(node->async_events[IBV_EVENT_CQ_ERR], 0);
	post_write(qp, 0, 0);
	post_write(qp, 0, 0);
	assert_int_equal(node->async_events[IBV_EVENT_CQ_ERR], 1);
}

static void moderation_holds_an_event_for_its_count_or_its_period(void **state)
{
	struct ibv_modify_cq_attr attr = { IBV_CQ_ATTR_MODERATE, { .cq_count = 3, .cq_period = 100 } };
	struct sv_qp *qp = connected_qp(16);

	(void)state;
	assert_int_equal(move_to(qp, IBV_QPS_ERR) | sv_cq_moderate(qp->send_cq, &attr), 0);
	qp->send_cq->armed = SV_ARMED_ALL;
	for (unsigned i = 1; i <= 4; i++) {
		post_write(qp, i, 0);
		assert_int_equal(node->completion_events, i >= 3);
	}
	qp->send_cq->armed = SV_ARMED_ALL;
	post_write(qp, 5, 0);
	sim_run_until_idle(sim);
	assert_int_equal(node->completion_events, 2);
	assert_int_equal(sim->now - SV_SEC, 100 * SV_US);
}

static void an_srq_keeps_its_order_when_resized_and_reports_its_limit_once(void **state)
{
	struct sv_srq *srq = sim_srq(node, IBV_SRQT_BASIC, NULL, 4);
	struct sv_qp *qp = sim_qp(node, IBV_QPT_RC, srq, 1);
	struct sim_buffer *buffer = sim_buffer(node, 8, 1);
	struct ibv_srq_attr attr = { .max_wr = 8, .srq_limit = 3 };

	(void)state;
	for (unsigned i = 0; i < 8; i++) {
		if (i == 4) {
			assert_int_equal(sim_post_recv(NULL, srq, i, buffer), ENOMEM);
			assert_int_equal(sv_srq_modify(srq, &attr, IBV_SRQ_MAX_WR | IBV_SRQ_LIMIT), 0);
		}
		assert_int_equal(sim_post_recv(NULL, srq, i, buffer), 0);
	}
	for (unsigned i = 0; i < 8; i++) {
		assert_true(sv_recv_begin(qp, srq));
		sv_recv_complete(qp, &(struct sv_arrival){ .opcode = IBV_WC_RECV });
		expect(qp->recv_cq, i, IBV_WC_SUCCESS);
		assert_int_equal(node->async_events[IBV_EVENT_SRQ_LIMIT_REACHED], i >= 5);
	}
}

static void a_pd_in_use_names_its_holder(void **state)
{
	(void)state;
	sim_qp(node, IBV_QPT_UD, NULL, 1);
	assert_int_equal(sv_pd_destroy(sv_pd_of(node->pd)), EBUSY);
	assert_non_null(strstr(sv_why(&node->adapter)->text, "QP 65537"));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(only_the_specifications_transitions_exist),
		TEST(a_refused_modification_changes_nothing),
		TEST(a_send_slot_is_free_only_once_a_later_completion_is_polled),
		TEST(a_chain_stops_at_its_bad_request_or_is_undone_whole),
		TEST(error_flushes_everything_in_order_and_reset_discards),
		TEST(a_cq_keeps_its_entries_when_resized_and_overruns_once),
		TEST(moderation_holds_an_event_for_its_count_or_its_period),
		TEST(an_srq_keeps_its_order_when_resized_and_reports_its_limit_once),
		TEST(a_pd_in_use_names_its_holder),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
