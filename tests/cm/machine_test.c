/* The CM's state machines, one lost or crossing message at a time. */
#include "cm/network.h"
#include "support/unit.h"

#define MOMENT SV_MS
#define ONE_TRY (sv_cm_duration(SV_CM_RESPONSE_TIMEOUT) + MOMENT)
#define ALL_TRIES ((SV_CM_MAX_RETRIES + 1) * ONE_TRY)
#define ALWAYS 1000

static struct network net;
static struct end *client, *server;

static int open_hosts(void **state sv_unused)
{
	network_open(&net, false, 1);
	return 0;
}

static int open_fabric(void **state sv_unused)
{
	network_open(&net, true, 1);
	return 0;
}

static int close_network(void **state sv_unused)
{
	network_close(&net);
	return 0;
}

static void request(void)
{
	client = network_connect(&net, 0, 1);
	server = client + 1;
	network_run(&net, MOMENT);
}

static void oblige(struct end *end)
{
	network_oblige(&net, end);
	network_run(&net, MOMENT);
}

static void establish(void)
{
	request();
	oblige(server);
	oblige(client);
}

static void assert_both_established(void)
{
	assert_int_equal(net.end_count, 2);
	assert_int_equal(client->conn->state, SV_CM_ESTABLISHED);
	assert_int_equal(server->conn->state, SV_CM_ESTABLISHED);
	assert_true(server->heard[SV_CM_NEWS_ESTABLISHED]);
}

static void assert_rejected(const struct end *end, unsigned reason)
{
	assert_true(end->heard[SV_CM_NEWS_REJECTED]);
	assert_int_equal(end->last.reason, reason);
}

static void a_connection_takes_five_messages_and_ends_in_timewait(void **state sv_unused)
{
	establish();
	network_run(&net, 100 * SV_SEC);
	assert_both_established();
	assert_true(sv_cm_disconnect(client->conn, net.now));
	network_run(&net, MOMENT);
	assert_true(client->heard[SV_CM_NEWS_DISCONNECTED] && server->heard[SV_CM_NEWS_DISCONNECTED]);
	assert_false(client->heard[SV_CM_NEWS_TIMEWAIT_EXIT] || server->heard[SV_CM_NEWS_TIMEWAIT_EXIT]);
	network_run(&net, sv_cm_duration(SV_CM_TIMEWAIT_TIMEOUT));
	assert_true(client->heard[SV_CM_NEWS_TIMEWAIT_EXIT] && server->heard[SV_CM_NEWS_TIMEWAIT_EXIT]);
	for (int kind = SV_MAD_REQ; kind <= SV_MAD_DREP; kind++)
		assert_int_equal(net.sent[kind], kind != SV_MAD_MRA && kind != SV_MAD_REJ);
}

static void each_lost_message_of_the_set_up_is_made_good(void **state sv_unused)
{
	net.drop[SV_MAD_REQ] = net.drop[SV_MAD_REP] = net.drop[SV_MAD_RTU] = 2;
	request();
	assert_int_equal(net.end_count, 1);
	network_run(&net, 2 * ONE_TRY);
	oblige(server);
	assert_false(client->heard[SV_CM_NEWS_REPLY]);
	network_run(&net, 2 * ONE_TRY);
	oblige(client);
	assert_int_equal(server->conn->state, SV_CM_REP_SENT);
	network_run(&net, 2 * ONE_TRY);
	assert_both_established();
}

static void silence_is_unreachable_after_every_retry(void **state sv_unused)
{
	net.drop[SV_MAD_REQ] = ALWAYS;
	request();
	network_run(&net, ALL_TRIES - 2 * ONE_TRY);
	assert_false(client->heard[SV_CM_NEWS_UNREACHABLE]);
	network_run(&net, 2 * ONE_TRY);
	assert_true(client->heard[SV_CM_NEWS_UNREACHABLE]);
	assert_int_equal(net.sent[SV_MAD_REQ], SV_CM_MAX_RETRIES + 1);
}

static void an_mra_buys_a_slow_program_time(void **state sv_unused)
{
	request();
	network_run(&net, 60 * SV_SEC);
	oblige(server);
	network_run(&net, 60 * SV_SEC);
	oblige(client);
	assert_both_established();
}

static void a_request_that_is_never_answered_ends_on_both_sides(void **state sv_unused)
{
	request();
	network_run(&net, sv_cm_duration(SV_CM_SERVICE_TIMEOUT) + ALL_TRIES + ONE_TRY);
	assert_true(client->heard[SV_CM_NEWS_UNREACHABLE]);
	assert_rejected(server, SV_REJECT_TIMEOUT);
	assert_false(network_accept(&net, server));
}

static void no_listener_is_rejected_without_state(void **state sv_unused)
{
	client = network_request(&net, 0, 1, (struct sv_mad){ .kind = SV_MAD_REQ, .service_id = SERVICE + 1 });
	network_run(&net, MOMENT);
	assert_rejected(client, SV_REJECT_INVALID_SERVICE_ID);
	assert_null(net.nodes[1].cm.by_id);
}

static void a_lost_rej_is_repeated_after_its_id_is_gone(void **state sv_unused)
{
	net.drop[SV_MAD_REJ] = 1;
	request();
	assert_true(sv_cm_reject(server->conn, SV_REJECT_CONSUMER, "busy", 5, net.now));
	network_release(&net, server);
	network_run(&net, ONE_TRY);
	assert_rejected(client, SV_REJECT_CONSUMER);
	assert_string_equal((char *)client->last.private_data, "busy");
	assert_int_equal(net.end_count, 2);
}

static void a_reply_to_a_forgotten_request_is_rejected(void **state sv_unused)
{
	net.drop[SV_MAD_REJ] = 1;
	request();
	network_release(&net, client);
	oblige(server);
	assert_rejected(server, SV_REJECT_INVALID_COMM_ID);
}

static void crossing_dreqs_disconnect_both(void **state sv_unused)
{
	establish();
	net.drop[SV_MAD_DREP] = ALWAYS;
	assert_true(sv_cm_disconnect(client->conn, net.now));
	assert_true(sv_cm_disconnect(server->conn, net.now));
	network_run(&net, MOMENT);
	assert_true(client->heard[SV_CM_NEWS_DISCONNECTED] && server->heard[SV_CM_NEWS_DISCONNECTED]);
}

static void a_dreq_that_overtakes_the_rtu_establishes_first(void **state sv_unused)
{
	net.drop[SV_MAD_RTU] = 1;
	establish();
	sv_cm_disconnect(client->conn, net.now);
	network_run(&net, MOMENT);
	assert_true(server->heard[SV_CM_NEWS_ESTABLISHED] && server->heard[SV_CM_NEWS_DISCONNECTED]);
}

static void a_released_connection_repeats_its_dreq(void **state sv_unused)
{
	establish();
	net.drop[SV_MAD_DREQ] = 3;
	network_release(&net, client);
	network_run(&net, 3 * ONE_TRY);
	assert_true(server->heard[SV_CM_NEWS_DISCONNECTED]);
}

static void an_unanswered_dreq_still_disconnects(void **state sv_unused)
{
	establish();
	network_kill(&net, 1);
	sv_cm_disconnect(client->conn, net.now);
	network_run(&net, ALL_TRIES);
	assert_true(client->heard[SV_CM_NEWS_DISCONNECTED]);
	assert_int_equal(client->conn->cause, SV_CM_BY_TIMEOUT);
}

static void a_dreq_needs_the_right_host_ids_and_qp(void **state sv_unused)
{
	establish();

	const struct sv_cm_conn *conn = server->conn;
	struct sv_mad good = {
		.kind = SV_MAD_DREQ, .local_id = conn->remote_id, .remote_id = conn->local_id, .qp_num = conn->local_qp
	};
	struct sv_mad wrong_id = good, wrong_qp = good;

	wrong_id.local_id++;
	wrong_qp.qp_num++;
	network_inject(&net, 2, 1, &good);
	network_inject(&net, 0, 1, &wrong_id);
	network_inject(&net, 0, 1, &wrong_qp);
	network_run(&net, MOMENT);
	assert_both_established();
	network_inject(&net, 0, 1, &good);
	network_run(&net, MOMENT);
	assert_true(server->heard[SV_CM_NEWS_DISCONNECTED]);
}

static void a_qp_that_connects_again_makes_its_old_connection_stale(void **state sv_unused)
{
	establish();

	struct sv_mad again = { .kind = SV_MAD_REQ, .service_id = SERVICE, .qp_num = client->conn->local_qp };

	sv_cm_abandon(client->conn);
	client->conn = NULL;
	client = network_request(&net, 0, 1, again);
	network_run(&net, MOMENT);
	assert_rejected(client, SV_REJECT_STALE);
	assert_true(server->heard[SV_CM_NEWS_DISCONNECTED]);
	client = network_request(&net, 0, 1, again);
	network_run(&net, MOMENT);
	assert_int_equal(client[1].conn->state, SV_CM_REQ_RCVD);
}

static void a_reply_that_names_a_connected_qp_is_stale(void **state sv_unused)
{
	establish();

	struct end *old = client;
	struct sv_mad rep = { .kind = SV_MAD_REP, .qp_num = server->conn->local_qp };

	request();
	assert_true(sv_cm_accept(server->conn, &rep, net.now));
	network_run(&net, MOMENT);
	assert_rejected(client, SV_REJECT_STALE);
	assert_rejected(server, SV_REJECT_STALE);
	assert_true(old->heard[SV_CM_NEWS_DISCONNECTED]);
}

static void a_sidr_request_is_reported_once_however_often_it_is_asked(void **state sv_unused)
{
	net.drop[SV_MAD_SIDR_REP] = 1;
	client = network_request(&net, 0, 1, (struct sv_mad){ .kind = SV_MAD_SIDR_REQ, .service_id = SERVICE });
	network_run(&net, 3 * ONE_TRY);
	oblige(client + 1);
	network_release(&net, client + 1);
	network_run(&net, ONE_TRY);
	assert_int_equal(net.end_count, 2);
	assert_true(client->heard[SV_CM_NEWS_SIDR_REPLY]);
	assert_int_equal(client->last.reason, SV_SIDR_SUCCESS);
	assert_int_not_equal(client->last.qp_num, 0);
}

static void a_probe_ends_only_a_connection_that_the_peer_has_lost(void **state sv_unused)
{
	establish();
	sv_cm_probe(client->conn);
	sv_cm_probe(server->conn);
	network_run(&net, MOMENT);
	assert_both_established();
	sv_cm_abandon(server->conn);
	server->conn = NULL;
	sv_cm_probe(client->conn);
	network_run(&net, MOMENT);
	assert_true(client->heard[SV_CM_NEWS_DISCONNECTED]);
}

static void a_stopped_process_times_nothing_out(void **state sv_unused)
{
	net.nodes[1].stopped = true;
	request();
	network_run(&net, 120 * SV_SEC);
	net.nodes[1].stopped = false;
	network_run(&net, MOMENT);
	oblige(server);
	oblige(client);
	assert_both_established();
}

static void a_stopped_process_does_not_hold_a_disconnect_up_for_ever(void **state sv_unused)
{
	establish();
	net.nodes[1].stopped = true;
	sv_cm_disconnect(client->conn, net.now);
	network_run(&net, ALL_TRIES);
	assert_true(client->heard[SV_CM_NEWS_DISCONNECTED]);
	net.nodes[1].stopped = false;
	network_run(&net, MOMENT);
	assert_true(server->heard[SV_CM_NEWS_DISCONNECTED]);
}

static void death_is_a_rejection_until_the_connection_is_made(void **state sv_unused)
{
	struct end *connected;

	establish();
	connected = client;
	request();
	network_kill(&net, 1);
	assert_true(connected->heard[SV_CM_NEWS_DISCONNECTED]);
	assert_rejected(client, SV_REJECT_CONSUMER);
}

static void a_local_connection_leaves_nothing_in_timewait(void **state sv_unused)
{
	establish();
	network_release(&net, client);
	network_run(&net, MOMENT);
	network_release(&net, server);
	assert_null(net.nodes[0].cm.by_id);
	assert_null(net.nodes[1].cm.by_id);
}

#define BETWEEN_HOSTS(test) cmocka_unit_test_setup_teardown(test, open_hosts, close_network)
#define ON_A_FABRIC(test) cmocka_unit_test_setup_teardown(test, open_fabric, close_network)

int main(void)
{
	const struct CMUnitTest tests[] = {
		BETWEEN_HOSTS(a_connection_takes_five_messages_and_ends_in_timewait),
		BETWEEN_HOSTS(each_lost_message_of_the_set_up_is_made_good),
		BETWEEN_HOSTS(silence_is_unreachable_after_every_retry),
		BETWEEN_HOSTS(an_mra_buys_a_slow_program_time),
		BETWEEN_HOSTS(a_request_that_is_never_answered_ends_on_both_sides),
		BETWEEN_HOSTS(no_listener_is_rejected_without_state),
		BETWEEN_HOSTS(a_lost_rej_is_repeated_after_its_id_is_gone),
		BETWEEN_HOSTS(a_reply_to_a_forgotten_request_is_rejected),
		BETWEEN_HOSTS(crossing_dreqs_disconnect_both),
		BETWEEN_HOSTS(a_dreq_that_overtakes_the_rtu_establishes_first),
		BETWEEN_HOSTS(a_released_connection_repeats_its_dreq),
		BETWEEN_HOSTS(an_unanswered_dreq_still_disconnects),
		BETWEEN_HOSTS(a_dreq_needs_the_right_host_ids_and_qp),
		BETWEEN_HOSTS(a_qp_that_connects_again_makes_its_old_connection_stale),
		BETWEEN_HOSTS(a_reply_that_names_a_connected_qp_is_stale),
		BETWEEN_HOSTS(a_sidr_request_is_reported_once_however_often_it_is_asked),
		BETWEEN_HOSTS(a_probe_ends_only_a_connection_that_the_peer_has_lost),
		ON_A_FABRIC(a_request_that_is_never_answered_ends_on_both_sides),
		ON_A_FABRIC(a_stopped_process_times_nothing_out),
		ON_A_FABRIC(a_stopped_process_does_not_hold_a_disconnect_up_for_ever),
		ON_A_FABRIC(death_is_a_rejection_until_the_connection_is_made),
		ON_A_FABRIC(a_local_connection_leaves_nothing_in_timewait),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
