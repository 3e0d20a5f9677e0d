/* CQs, completion channels and asynchronous events. */
#include "harness/harness.h"

#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <time.h>

/* Receives posted in ERR complete at once. */
static struct ibv_qp *failed_qp(struct ibv_cq *cq)
{
	struct ibv_qp *qp = looped_qp(cq, IBV_QPT_RC);

	force_state(qp, IBV_QPS_ERR);
	return qp;
}

static void complete(struct ibv_qp *failed, int first, int count)
{
	for (int id = first; id < first + count; id++)
		post_recv(failed, id, rx_slot(0));
}

static struct ibv_cq *cq_with_channel(struct ibv_comp_channel *channel)
{
	return MADE(ibv_create_cq(here.ctx, 64, &here, channel ? channel : MADE(ibv_create_comp_channel(here.ctx)), 0));
}

static struct ibv_cq *take_event(struct ibv_comp_channel *channel)
{
	struct ibv_cq *cq;
	void *context;

	OK(ibv_get_cq_event(channel, &cq, &context));
	CHECK(context == &here);
	ibv_ack_cq_events(cq, 1);
	return cq;
}

TEST(cq_creation_limits)
{
	struct ibv_cq *cq = plain_cq(here.dev.max_cqe);
	struct ibv_qp *qp = plain_qp(here.pd, cq, IBV_QPT_RC);

	CHECK(cq->cqe >= here.dev.max_cqe && cq->context == here.ctx);
	REFUSED(ibv_create_cq(here.ctx, here.dev.max_cqe + 1, NULL, NULL, 0), EINVAL);
	REFUSED(ibv_create_cq(here.ctx, 0, NULL, NULL, 0), EINVAL);
	REFUSED(ibv_create_cq(here.ctx, -1, NULL, NULL, 0), EINVAL);
	REFUSED(ibv_create_cq(here.ctx, 1, NULL, NULL, here.ctx->num_comp_vectors), EINVAL);
	REFUSED(ibv_create_cq(here.ctx, 1, NULL, NULL, -1), EINVAL);
	EQ(ibv_destroy_cq(cq), EBUSY);
	OK(ibv_destroy_qp(qp));
	OK(ibv_destroy_cq(cq));
}

TEST(cq_poll_takes_no_more_than_asked)
{
	struct ibv_wc wc[8];

	complete(failed_qp(here.cq), 0, 5);
	memset(wc, GUARD, sizeof(wc));
	EQ(ibv_poll_cq(here.cq, 0, wc), 0);
	EQ(ibv_poll_cq(here.cq, 3, wc), 3);
	CHECK(wc[2].wr_id == 2 && untouched((uint8_t *)&wc[3], sizeof(*wc)));
	EQ(ibv_poll_cq(here.cq, 8, wc), 2);
	EQ(wc[1].wr_id, 4);
}

TEST(cq_resize_keeps_its_completions)
{
	struct ibv_cq *cq = plain_cq(4);
	struct ibv_qp *qp = failed_qp(cq);

	complete(qp, 0, 3);
	FLUSHED(cq, 0);
	FLUSHED(cq, 1);
	complete(qp, 3, 3); /* so that it has wrapped */
	EQ(ibv_resize_cq(cq, 3), EINVAL);
	EQ(ibv_resize_cq(cq, here.dev.max_cqe + 1), EINVAL);
	OK(ibv_resize_cq(cq, 100));
	CHECK(cq->cqe >= 100);
	complete(qp, 6, 96);
	for (int id = 2; id < 100; id++)
		FLUSHED(cq, id);
	OK(ibv_resize_cq(cq, 2));
	FLUSHED(cq, 100);
	FLUSHED(cq, 101);
	CHECK(!readable_within(here.ctx->async_fd, 0));
}

TEST(cq_overrun_raises_an_event)
{
	struct ibv_cq *cq = plain_cq(5);
	struct ibv_qp *qp = failed_qp(cq);

	complete(qp, 0, cq->cqe);
	CHECK(!readable_within(here.ctx->async_fd, 0));
	complete(qp, 0, 1);
	CHECK(expect_event(IBV_EVENT_CQ_ERR).element.cq == cq);
	OK(ibv_destroy_qp(qp));
	OK(ibv_destroy_cq(cq));
	CHECK(!readable_within(here.ctx->async_fd, 0));
}

PAIR_TEST(cq_event_comes_once_for_each_arming)
{
	struct ibv_cq *cq = cq_with_channel(NULL);
	struct conn conn = CONNECT(.send_cq = cq, .recv_cq = cq);

	for (int id = 0; id < 12; id++) {
		conn_recv(&conn, id, rx_slot(0));
		if (id % 3 == 0) {
			OK(ibv_req_notify_cq(cq, 0));
			OK(ibv_req_notify_cq(cq, 0));
		}
		if (on(A))
			OK(conn_post(&conn, request(IBV_WR_SEND, id), tx_span(8)));
		if (id % 3 == 0) {
			struct ibv_wc wc;

			CHECK(id % 2 || readable_within(cq->channel->fd, WAIT_MS));
			CHECK(take_event(cq->channel) == cq);
			CHECK(ibv_poll_cq(cq, 1, &wc) == 1 && wc.wr_id == (uint64_t)id);
		} else {
			DONE(cq, id);
		}
		CHECK(!readable_within(cq->channel->fd, 0));
	}
}

/* The application polls for a while, then sleeps; a lost wake-up would hang this. */
PAIR_TEST(cq_events_drive_a_ping_pong)
{
	struct ibv_cq *cq = cq_with_channel(NULL);
	struct conn conn = CONNECT(.send_cq = plain_cq(CONN_DEPTH), .recv_cq = cq);
	struct ibv_wc wc;

	conn_recv(&conn, 0, rx_slot(0));
	meet();
	for (int round = 0; round < 200; round++) {
		if (am(round % 2)) {
			EQ(conn_run(&conn, request(IBV_WR_SEND, round), tx_span(8)), IBV_WC_SUCCESS);
			continue;
		}
		while (!ibv_poll_cq(cq, 1, &wc)) {
			OK(ibv_req_notify_cq(cq, 0));
			if (ibv_poll_cq(cq, 1, &wc))
				break;
			CHECK(round % 3 || readable_within(cq->channel->fd, WAIT_MS));
			take_event(cq->channel);
		}
		EQ(wc.status, IBV_WC_SUCCESS);
		conn_recv(&conn, 0, rx_slot(0));
	}
}

PAIR_TEST(cq_solicited_only_wakes_for_the_flag_or_an_error)
{
	static const enum ibv_qp_type types[] = { IBV_QPT_RC, IBV_QPT_UC, IBV_QPT_UD, IBV_QPT_XRC_SEND };
	struct ibv_cq *cq = cq_with_channel(NULL);

	for (size_t i = 0; i < 2 * COUNT(types); i++) {
		struct conn conn = CONNECT(.type = types[i / 2], .recv_cq = cq);
		struct ibv_send_wr wr = request(IBV_WR_SEND, 1);

		conn_recv(&conn, 1, span(here.rx_mr, 0, BUF));
		OK(ibv_req_notify_cq(cq, 1));
		wr.send_flags |= i % 2 ? IBV_SEND_SOLICITED : 0;
		if (on(A))
			EQ(conn_run(&conn, wr, tx_span(conn.ah ? 8 : 20000)), IBV_WC_SUCCESS);
		if (on(B)) {
			DONE(cq, 1);
			EQ(readable_within(cq->channel->fd, i % 2 ? WAIT_MS : 0), i % 2);
			CHECK(i % 2 == 0 || take_event(cq->channel) == cq);
		}
	}
	if (on(B)) {
		struct ibv_qp *qp = plain_qp(here.pd, cq, IBV_QPT_RC);

		OK(ibv_req_notify_cq(cq, 1));
		bring_to(qp, IBV_QPS_INIT, 0, patient);
		post_recv(qp, 1, rx_slot(0));
		force_state(qp, IBV_QPS_ERR);
		CHECK(take_event(cq->channel) == cq);
	}
}

TEST(cq_channel_is_shared_and_forgets_a_destroyed_cq)
{
	struct ibv_comp_channel *channel = MADE(ibv_create_comp_channel(here.ctx));
	struct ibv_cq *cqs[3];
	struct ibv_qp *qps[3];

	CHECK(fcntl(channel->fd, F_GETFD) & FD_CLOEXEC);
	for (int i = 0; i < 3; i++) {
		cqs[i] = cq_with_channel(channel);
		qps[i] = failed_qp(cqs[i]);
		complete(qps[i], 0, 1);
		OK(ibv_req_notify_cq(cqs[i], 0));
	}
	CHECK(!readable_within(channel->fd, 0)); /* only new completions count */
	for (int i = 0; i < 3; i++)
		complete(qps[i], 1, 1);
	for (int i = 0; i < 3; i++) {
		CHECK(i == 2 || readable_within(channel->fd, 0));
		CHECK(i == 2 || take_event(channel) == cqs[i]);
		EQ(ibv_destroy_comp_channel(channel), EBUSY);
		OK(ibv_destroy_qp(qps[i]));
		OK(ibv_destroy_cq(cqs[i]));
	}
	CHECK(!readable_within(channel->fd, 0));
	OK(ibv_destroy_comp_channel(channel));
}

static void ignore(int signal_number)
{
	(void)signal_number;
}

static void expect_both_waits_to_fail(struct ibv_comp_channel *channel, int error)
{
	struct ibv_async_event event;
	struct ibv_cq *cq;
	void *context;

	EQ(ibv_get_cq_event(channel, &cq, &context), -1);
	EQ(errno, error);
	EQ(ibv_get_async_event(here.ctx, &event), -1);
	EQ(errno, error);
}

TEST(cq_waits_obey_signals_and_o_nonblock)
{
	struct ibv_cq *cq = cq_with_channel(NULL);
	struct sigevent notice = { .sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGUSR1 };
	struct itimerspec often = { { 0, 20000000 }, { 0, 20000000 } };
	timer_t timer;

	OK(ibv_req_notify_cq(looped_qp(cq, IBV_QPT_RC)->send_cq, 0));
	OK(sigaction(SIGUSR1, &(struct sigaction){ .sa_handler = ignore }, NULL));
	OK(timer_create(CLOCK_MONOTONIC, &notice, &timer));
	OK(timer_settime(timer, 0, &often, NULL));
	expect_both_waits_to_fail(cq->channel, EINTR);
	OK(timer_delete(timer));
	OK(fcntl(cq->channel->fd, F_SETFL, O_NONBLOCK));
	OK(fcntl(here.ctx->async_fd, F_SETFL, O_NONBLOCK));
	expect_both_waits_to_fail(cq->channel, EAGAIN);
}

static atomic_bool acknowledged;

static void *acknowledge_cq_later(void *cq)
{
	usleep(QUIET_MS * 1000);
	acknowledged = true;
	ibv_ack_cq_events(cq, 1);
	return NULL;
}

static void *acknowledge_event_later(void *event)
{
	usleep(QUIET_MS * 1000);
	acknowledged = true;
	ibv_ack_async_event(event);
	return NULL;
}

TEST(cq_destroy_waits_for_acknowledgement)
{
	struct ibv_cq *cq = cq_with_channel(NULL);
	struct ibv_qp *qp = failed_qp(cq);
	pthread_t thread;
	void *context;

	OK(ibv_req_notify_cq(cq, 0));
	complete(qp, 0, 1);
	OK(ibv_get_cq_event(cq->channel, &cq, &context));
	OK(ibv_destroy_qp(qp));
	OK(pthread_create(&thread, NULL, acknowledge_cq_later, cq));
	OK(ibv_destroy_cq(cq));
	CHECK(acknowledged);
	OK(pthread_join(thread, NULL));
}

TEST(qp_destroy_waits_for_fetched_events_and_drops_the_others)
{
	struct ibv_qp_init_attr attr = {
		.send_cq = here.cq, .recv_cq = here.cq, .srq = plain_srq(1, 1), .qp_type = IBV_QPT_RC
	};
	struct ibv_async_event event;
	struct ibv_qp *qps[2];
	pthread_t thread;

	for (int i = 0; i < 2; i++) {
		qps[i] = MADE(ibv_create_qp(here.pd, &attr));
		bring_up(qps[i], qps[i]->qp_num, patient);
		force_state(qps[i], IBV_QPS_ERR);
	}
	OK(ibv_get_async_event(here.ctx, &event));
	CHECK(event.element.qp == qps[0]);
	OK(ibv_destroy_qp(qps[1]));
	CHECK(!readable_within(here.ctx->async_fd, 0));
	OK(pthread_create(&thread, NULL, acknowledge_event_later, &event));
	OK(ibv_destroy_qp(qps[0]));
	CHECK(acknowledged);
	OK(pthread_join(thread, NULL));
}

TEST(cq_moderation_waits_for_a_count_or_a_period)
{
	enum {
		PERIOD_MS = 60,
	};
	struct ibv_modify_cq_attr attr = { IBV_CQ_ATTR_MODERATE, { .cq_count = 3, .cq_period = PERIOD_MS * 1000 } };
	struct ibv_cq *cq = cq_with_channel(NULL);
	struct ibv_qp *qp = looped_qp(cq, IBV_QPT_UD);
	struct ibv_send_wr wr = datagram(1, ah_there(), qp->qp_num, QKEY);
	long long start = now_ms();

	CHECK(device_attr_ex().cq_mod_caps.max_cq_period >= attr.moderate.cq_period);
	OK(ibv_modify_cq(cq, &attr));
	OK(ibv_req_notify_cq(cq, 0));
	OK(post(qp, wr, tx_span(8)));
	take_event(cq->channel);
	CHECK(now_ms() - start >= PERIOD_MS - 1);
	OK(ibv_req_notify_cq(cq, 0));
	for (int i = 0; i < 3; i++)
		OK(post(qp, wr, tx_span(8)));
	CHECK(readable_within(cq->channel->fd, 0));
	attr.attr_mask = IBV_CQ_ATTR_RESERVED;
	EQ(ibv_modify_cq(cq, &attr), EINVAL);
}

PAIR_TEST(cq_overrun_stops_the_qp_that_fed_it)
{
	struct ibv_cq *cq = plain_cq(1);
	struct conn conn = CONNECT(.recv_cq = cq);

	for (int id = 0; id <= cq->cqe; id++) {
		conn_recv(&conn, id, rx_slot(0));
		if (on(A))
			OK(conn_post(&conn, request(IBV_WR_SEND, id), tx_span(8)));
	}
	if (on(B)) {
		CHECK(expect_event(IBV_EVENT_CQ_ERR).element.cq == cq);
		CHECK(expect_event(IBV_EVENT_QP_FATAL).element.qp == conn.qp);
		EQ(state_of(conn.qp), IBV_QPS_ERR);
	}
}
