/* Connecting, refusing and disconnecting, and what each carries. */
#include "cm/ids.h"

static void expect_padded(const struct happening *event, size_t field, size_t used)
{
	static const uint8_t zeros[256];

	EQ(event->conn.private_data_len, field);
	CHECK(filled(event->data, used, 1) && !memcmp(event->data + used, zeros, field - used));
}

BARE_TEST(private_data_is_bounded_and_arrives_padded)
{
	struct rdma_cm_id *listener = listener_on(RDMA_PS_TCP, LOOPBACK);
	uint8_t data[200];
	struct rdma_conn_param param = { .private_data = data };

	fill(data, sizeof(data), 1);
	for (int full = 0; full < 2; full++) {
		struct rdma_cm_id *client = routed_id(RDMA_PS_TCP, LOOPBACK, port_of(listener));

		give_qp(client);
		param.private_data_len = 57;
		FAILS(rdma_connect(client, &param), EINVAL);
		param.private_data_len = full ? 56 : 3;
		OK(rdma_connect(client, &param));

		struct happening event = AWAIT(listener, CONNECT_REQUEST);
		struct rdma_cm_id *server = event.id;

		expect_padded(&event, 56, param.private_data_len);
		give_qp(server);
		param.private_data_len = full ? 196 : 0;
		OK(rdma_accept(server, &param));
		event = AWAIT(client, ESTABLISHED);
		expect_padded(&event, 196, param.private_data_len);
		EQ(AWAIT(server, ESTABLISHED).conn.private_data_len, 0);
	}
	SAID("private_data_len is 57, and a request carries at most 56 bytes");
}

BARE_TEST(an_accept_that_cannot_be_sent_rejects_the_request)
{
	struct rdma_cm_id *listener = listener_on(RDMA_PS_TCP, LOOPBACK);
	struct rdma_cm_id *client = dial(LOOPBACK, port_of(listener)), *server = AWAIT(listener, CONNECT_REQUEST).id;
	static const uint8_t data[197];

	give_qp(server);
	/* librdmacm refuses this itself, so the request still stands. */
	FAILS(rdma_accept(server, &(struct rdma_conn_param){ .initiator_depth = 200 }), EINVAL);
	NO_EVENT(client);
	FAILS(rdma_accept(server, &(struct rdma_conn_param){ .private_data = data, .private_data_len = sizeof(data) }),
	      EINVAL);
	SAID("private_data_len is 197, and a reply carries at most 196 bytes");
	EQ(AWAIT(client, REJECTED).status, REJECTED_BY_CONSUMER);
	EQ(state_of(server->qp), IBV_QPS_ERR);
	FAILS(rdma_accept(server, NULL), EINVAL);
}

BARE_TEST(an_endpoint_has_the_qp_type_of_its_addrinfo)
{
	struct rdma_addrinfo hints = { .ai_qp_type = IBV_QPT_UC }, *info;
	struct ibv_qp_init_attr attr = { .cap = { 4, 4, 1, 1, 0 } };
	struct rdma_cm_id *id;

	OK(rdma_getaddrinfo(LOOPBACK, "2301", &hints, &info));
	OK(rdma_create_ep(&id, info, NULL, &attr));
	EQ(id->qp->qp_type, IBV_QPT_UC);
	rdma_freeaddrinfo(info);
}

BARE_TEST(no_listener_is_rejected_with_status_8)
{
	struct rdma_cm_id *client = dial(LOOPBACK, 2300);

	EQ(AWAIT(client, REJECTED).status, REJECTED_NO_LISTENER);
	EQ(state_of(client->qp), IBV_QPS_ERR);
	SAID("RDMA_CM_EVENT_REJECTED with status 8");
	SAID("no listener on 127.0.0.1:2300 in RDMA_PS_TCP");
}

BARE_TEST(rdma_reject_is_status_28_with_its_data)
{
	struct rdma_cm_id *listener = listener_on(RDMA_PS_TCP, LOOPBACK), *client = dial(LOOPBACK, port_of(listener));
	struct rdma_cm_id *server = AWAIT(listener, CONNECT_REQUEST).id;
	uint8_t data[149];

	fill(data, sizeof(data), 1);
	FAILS(rdma_reject(server, data, 149), EINVAL);
	OK(rdma_reject(server, data, 20));
	FAILS(rdma_accept(server, &(struct rdma_conn_param){ .qp_num = 9 }), EINVAL);

	struct happening event = AWAIT(client, REJECTED);

	EQ(event.status, REJECTED_BY_CONSUMER);
	expect_padded(&event, 148, 20);
	SAID("the peer refused");
}

BARE_TEST(destroying_either_side_of_a_request_rejects_it)
{
	struct rdma_cm_id *listener = listener_on(RDMA_PS_TCP, LOOPBACK), *client = dial(LOOPBACK, port_of(listener));

	drop(AWAIT(listener, CONNECT_REQUEST).id);
	EQ(AWAIT(client, REJECTED).status, REJECTED_BY_CONSUMER);

	drop(dial(LOOPBACK, port_of(listener)));

	struct rdma_cm_id *server = AWAIT(listener, CONNECT_REQUEST).id;
	int fd = listener->channel->fd;

	/* Messages keep their order, so once the next request is in, so is the withdrawal. */
	client = dial(LOOPBACK, port_of(listener));
	CHECK(readable_within(fd, WAIT_MS));
	FAILS(rdma_reject(server, NULL, 0), EINVAL);
	CHECK(!strstr(case_output(), "rdma_reject failed"));
	FAILS(rdma_accept(server, &(struct rdma_conn_param){ .qp_num = 9 }), EINVAL);
	SAID("gave up before its request was answered");
	drop(listener);
	CHECK(!readable_within(fd, 0));
	EQ(AWAIT(client, REJECTED).status, REJECTED_BY_CONSUMER);
}

BARE_TEST(a_reply_that_is_withdrawn_before_it_is_fetched_is_a_rejection)
{
	struct rdma_cm_id *listener = listener_on(RDMA_PS_TCP, LOOPBACK), *client = dial(LOOPBACK, port_of(listener));

	drop(pick_up(listener));
	/* Messages keep their order, so once this one is through, so is the rejection. */
	dial(LOOPBACK, port_of(listener));
	AWAIT(listener, CONNECT_REQUEST);
	EQ(AWAIT(client, REJECTED).status, REJECTED_BY_CONSUMER);
}

BARE_TEST(a_request_waits_briefly_for_rdma_listen)
{
	struct rdma_cm_id *late = bound_id(RDMA_PS_TCP, LOOPBACK, 0), *client = dial(LOOPBACK, port_of(late));

	EQ(AWAIT(client, REJECTED).status, REJECTED_NO_LISTENER);
	SAID("has not called rdma_listen");
	/* A machine may stall for longer than the wait, but not every time. */
	for (int tries = 0;; tries++) {
		CHECK(tries < 20);
		late = bound_id(RDMA_PS_TCP, LOOPBACK, 0);
		dial(LOOPBACK, port_of(late));
		usleep(10000);
		OK(rdma_listen(late, 0));
		if (readable_within(late->channel->fd, QUIET_MS))
			break;
	}
	AWAIT(late, CONNECT_REQUEST);
}

BARE_TEST(a_request_waits_for_a_port_that_its_server_opens_again)
{
	struct link link = link_up();
	uint16_t port = port_of(link.listener);

	drop(link.listener);

	struct rdma_cm_id *client = dial(LOOPBACK, port);

	CHECK(!readable_within(client->channel->fd, 40));

	struct rdma_cm_id *listener = bound_id(RDMA_PS_TCP, LOOPBACK, port);

	OK(rdma_listen(listener, 0));
	pick_up(listener);
	AWAIT(client, ESTABLISHED);
	SAID_NOTHING();
}

BARE_TEST(requests_beyond_the_backlog_wait_their_turn)
{
	needs_one_host("on the wire, requests may overtake each other");
	struct rdma_cm_id *listener = bound_id(RDMA_PS_TCP, LOOPBACK, 0), *clients[20];

	listener->context = &clients;
	OK(rdma_listen(listener, 2));
	for (size_t i = 0; i < COUNT(clients); i++)
		clients[i] = dial(LOOPBACK, port_of(listener));
	for (size_t i = 0; i < COUNT(clients); i++) {
		struct happening event = AWAIT(listener, CONNECT_REQUEST);

		CHECK(event.listen_id == listener && event.id->context == &clients);
		EQ(event.conn.qp_num, clients[i]->qp->qp_num);
	}
}

BARE_TEST(disconnected_reaches_both_sides_and_timewait_exit_follows)
{
	for (int server_first = 0; server_first < 2; server_first++) {
		struct link link = link_up();
		struct rdma_cm_id *first = server_first ? link.server : link.client;
		struct rdma_cm_id *second = server_first ? link.client : link.server;
		char byte;

		prove(first, second);
		OK(rdma_post_recv(second, NULL, &byte, 1, MADE(rdma_reg_msgs(second, &byte, 1))));
		OK(rdma_disconnect(first));
		EQ(state_of(first->qp), IBV_QPS_ERR);
		EQ(AWAIT(second, DISCONNECTED).status, 0);
		EQ(AWAIT(first, DISCONNECTED).status, 0);
		EQ(state_of(second->qp), IBV_QPS_RTS);
		OK(rdma_disconnect(second));
		FLUSHED(second->recv_cq, 0);
		OK(rdma_disconnect(first));
		AWAIT(first, TIMEWAIT_EXIT);
		AWAIT(second, TIMEWAIT_EXIT);
		CHECK(!readable_within(first->channel->fd, 0) && !readable_within(second->channel->fd, 0));
	}
	SAID_NOTHING();
}

BARE_TEST(destroying_an_id_or_its_channel_disconnects)
{
	struct link link = link_up();

	drop(link.listener);
	prove(link.client, link.server);
	drop(link.server);
	AWAIT(link.client, DISCONNECTED);

	link = link_up();
	rdma_destroy_event_channel(link.client->channel);
	AWAIT(link.server, DISCONNECTED);
	drop(link.client);
}

static struct ibv_qp_attr attributes_of(struct ibv_qp *qp)
{
	struct ibv_qp_attr attr;

	OK(ibv_query_qp(qp, &attr, 0x1fffff, &(struct ibv_qp_init_attr){ 0 }));
	return attr;
}

BARE_TEST(the_qps_get_what_the_two_sides_agreed)
{
	struct rdma_cm_id *listener = listener_on(RDMA_PS_TCP, LOOPBACK), *client = new_id(RDMA_PS_TCP);
	struct rdma_conn_param ask = { .responder_resources = 200, .initiator_depth = 5, .retry_count = 3 };
	struct rdma_conn_param grant = { .responder_resources = 4, .rnr_retry_count = 6 };

	OK(rdma_set_option(client, RDMA_OPTION_ID, RDMA_OPTION_ID_TOS, &(uint8_t){ 0x20 }, 1));
	OK(rdma_set_option(client, RDMA_OPTION_ID, RDMA_OPTION_ID_ACK_TIMEOUT, &(uint8_t){ 21 }, 1));
	route(client, LOOPBACK, port_of(listener));
	give_qp(client);
	FAILS(rdma_connect(client, &ask), EINVAL);
	ask.responder_resources = 2;
	ask.rnr_retry_count = 1;
	OK(rdma_connect(client, &ask));

	struct happening request = AWAIT(listener, CONNECT_REQUEST);

	CHECK(request.conn.responder_resources == 5 && request.conn.initiator_depth == 2);
	CHECK(request.conn.retry_count == 3 && request.conn.rnr_retry_count == 1);
	EQ(request.id->route.path_rec->traffic_class, 0x20);
	give_qp(request.id);
	OK(rdma_accept(request.id, &grant));
	EQ(AWAIT(client, ESTABLISHED).conn.initiator_depth, 4);

	struct ibv_qp_attr active = attributes_of(client->qp), passive = attributes_of(request.id->qp);

	CHECK(active.qp_state == IBV_QPS_RTS && passive.qp_state == IBV_QPS_RTS);
	CHECK(active.dest_qp_num == request.id->qp->qp_num && passive.dest_qp_num == client->qp->qp_num);
	CHECK(active.sq_psn == passive.rq_psn && active.rq_psn == passive.sq_psn);
	CHECK(active.max_rd_atomic == 4 && passive.max_dest_rd_atomic == 4);
	CHECK(active.max_dest_rd_atomic == 0 && passive.max_rd_atomic == 0);
	CHECK(active.retry_cnt == 3 && passive.retry_cnt == 3 && active.rnr_retry == 6 && passive.rnr_retry == 1);
	EQ(active.timeout, 21);
	EQ(active.qp_access_flags, IBV_ACCESS_REMOTE_WRITE);
	EQ(passive.qp_access_flags, REMOTE_ALL);
}

static struct ibv_qp *own_qp(struct rdma_cm_id *id)
{
	return plain_qp(id->pd, MADE(ibv_create_cq(id->verbs, 32, NULL, NULL, 0)), IBV_QPT_RC);
}

static void start_own_qp(struct rdma_cm_id *id, struct ibv_qp *qp)
{
	for (enum ibv_qp_state state = IBV_QPS_INIT; state <= IBV_QPS_RTS; state++) {
		struct ibv_qp_attr attr = { .qp_state = state };
		int mask;

		OK(rdma_init_qp_attr(id, &attr, &mask));
		OK(ibv_modify_qp(qp, &attr, mask));
	}
}

BARE_TEST(a_program_can_own_its_qps_and_exchange_ece)
{
	struct rdma_cm_id *listener = listener_on(RDMA_PS_TCP, LOOPBACK);
	struct rdma_cm_id *client = routed_id(RDMA_PS_TCP, LOOPBACK, port_of(listener));
	struct ibv_qp *active = own_qp(client), *passive = own_qp(client);
	struct ibv_ece ece = { .vendor_id = 0xabcdef, .options = 7 };

	FAILS(rdma_connect(client, NULL), EINVAL);
	FAILS(rdma_init_qp_attr(client, &(struct ibv_qp_attr){ .qp_state = IBV_QPS_RTR }, &(int){ 0 }), EINVAL);
	OK(rdma_set_local_ece(client, &ece));
	OK(rdma_connect(client, &(struct rdma_conn_param){ .qp_num = active->qp_num, .retry_count = 7 }));

	struct rdma_cm_id *server = AWAIT(listener, CONNECT_REQUEST).id;

	ece = (struct ibv_ece){ 0 };
	OK(rdma_get_remote_ece(server, &ece));
	CHECK(ece.vendor_id == 0xabcdef && ece.options == 7);
	ece.options = 3;
	OK(rdma_set_local_ece(server, &ece));
	start_own_qp(server, passive);
	OK(rdma_accept(server, &(struct rdma_conn_param){ .qp_num = passive->qp_num }));
	EQ(AWAIT(client, CONNECT_RESPONSE).conn.qp_num, passive->qp_num);
	OK(rdma_get_remote_ece(client, &ece));
	CHECK(ece.vendor_id == 0xabcdef && ece.options == 3);
	start_own_qp(client, active);

	post_recv(passive, 1, (struct ibv_sge){ 0 });
	OK(post(active, request(IBV_WR_SEND, 2), (struct ibv_sge){ 0 }));
	DONE(passive->recv_cq, 1);
	CHECK(!readable_within(server->channel->fd, 0));
	OK(rdma_notify(server, IBV_EVENT_COMM_EST));
	AWAIT(server, ESTABLISHED);
	FAILS(rdma_notify(server, IBV_EVENT_COMM_EST), EISCONN);
	OK(rdma_establish(client));
	FAILS(rdma_establish(client), EINVAL);
	NO_EVENT(server);

	client = dial(LOOPBACK, port_of(listener));
	OK(rdma_reject_ece(AWAIT(listener, CONNECT_REQUEST).id, NULL, 0));
	EQ(AWAIT(client, REJECTED).status, 35);
}

BARE_TEST(a_qp_number_in_two_connections_is_stale)
{
	struct link link = link_up();
	struct rdma_cm_id *again = routed_id(RDMA_PS_TCP, LOOPBACK, port_of(link.listener));

	OK(rdma_connect(again, &(struct rdma_conn_param){ .qp_num = link.client->qp->qp_num }));
	EQ(AWAIT(again, REJECTED).status, 10);
	AWAIT(link.server, DISCONNECTED);
	AWAIT(link.client, DISCONNECTED);
	SAID("stale");
}

BARE_TEST(a_qp_that_cannot_start_is_a_connect_error_and_a_rejection)
{
	struct rdma_cm_id *listener = listener_on(RDMA_PS_TCP, LOOPBACK), *client = dial(LOOPBACK, port_of(listener));

	force_state(client->qp, IBV_QPS_ERR);

	struct rdma_cm_id *server = pick_up(listener);

	EQ(AWAIT(client, CONNECT_ERROR).status, -EINVAL);
	EQ(AWAIT(server, REJECTED).status, REJECTED_BY_CONSUMER);
}
