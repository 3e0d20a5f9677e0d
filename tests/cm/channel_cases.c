/* Event channels, synchronous ids, and what the ids of a device share. */
#include "cm/ids.h"

#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/time.h>
#include <sys/wait.h>

static struct rdma_cm_id *id_with_event(void)
{
	struct rdma_cm_id *id = new_id(RDMA_PS_TCP);

	OK(rdma_resolve_addr(id, NULL, ip(LOOPBACK, 7), RESOLVE_MS));
	return id;
}

static void ignore_signal(int number)
{
	(void)number;
}

BARE_TEST(a_channel_is_a_real_descriptor)
{
	struct rdma_cm_id *id = id_with_event();
	struct rdma_cm_event *event;
	int fd = id->channel->fd;

	CHECK(fcntl(fd, F_GETFD) & FD_CLOEXEC);
	CHECK(readable_within(fd, 0));
	AWAIT(id, ADDR_RESOLVED);
	CHECK(!readable_within(fd, 0));

	OK(sigaction(SIGALRM, &(struct sigaction){ .sa_handler = ignore_signal }, NULL));
	OK(setitimer(ITIMER_REAL, &(struct itimerval){ { 0, 20000 }, { 0, 20000 } }, NULL));
	FAILS(rdma_get_cm_event(id->channel, &event), EINTR);
	signal(SIGALRM, SIG_IGN);
	alarm(CASE_SECONDS);
	signal(SIGALRM, SIG_DFL);

	OK(fcntl(fd, F_SETFL, O_NONBLOCK));
	FAILS(rdma_get_cm_event(id->channel, &event), EAGAIN);
	OK(rdma_resolve_route(id, RESOLVE_MS));
	drop(id);
	CHECK(!readable_within(fd, 0));
	SAID_NOTHING();
}

static atomic_bool acknowledged;

static void *acknowledge_once_explained(void *event)
{
	EVENTUALLY(strstr(case_output(), "have not been passed to rdma_ack_cm_event"));
	acknowledged = true;
	OK(rdma_ack_cm_event(event));
	return NULL;
}

BARE_TEST(destroying_an_id_waits_for_its_events_and_says_so)
{
	struct rdma_cm_id *id = id_with_event();
	struct rdma_cm_event *event;
	pthread_t thread;

	OK(rdma_get_cm_event(id->channel, &event));
	OK(pthread_create(&thread, NULL, acknowledge_once_explained, event));
	OK(rdma_destroy_id(id));
	CHECK(acknowledged);
	OK(pthread_join(thread, NULL));
	SAID("rdma_destroy_id has waited");
}

BARE_TEST(a_request_can_be_destroyed_before_its_event_is_acknowledged)
{
	struct rdma_cm_id *listener = listener_on(RDMA_PS_TCP, LOOPBACK), *client = dial(LOOPBACK, port_of(listener));
	struct rdma_cm_event *event;

	OK(rdma_get_cm_event(listener->channel, &event));
	OK(rdma_destroy_id(event->id));
	OK(rdma_ack_cm_event(event));
	AWAIT(client, REJECTED);
}

static void *wait_for_ever(void *channel)
{
	struct rdma_cm_event *event;

	rdma_get_cm_event(channel, &event);
	FAIL("rdma_get_cm_event returned: %s", strerror(errno));
}

BARE_TEST(a_thread_that_waits_for_an_event_can_be_cancelled)
{
	struct rdma_cm_id *id = new_id(RDMA_PS_TCP);
	pthread_t thread;
	void *result;

	OK(pthread_create(&thread, NULL, wait_for_ever, id->channel));
	OK(pthread_cancel(thread));
	OK(pthread_join(thread, &result));
	CHECK(result == PTHREAD_CANCELED);
	route(id, LOOPBACK, 7);
	CHECK(!readable_within(id->channel->fd, 0));
}

BARE_TEST(migrating_takes_queued_events_along)
{
	struct rdma_cm_id *listener = listener_on(RDMA_PS_TCP, LOOPBACK), *client = dial(LOOPBACK, port_of(listener));
	struct rdma_event_channel *old = listener->channel, *new = MADE(rdma_create_event_channel());

	CHECK(readable_within(old->fd, WAIT_MS));
	OK(rdma_migrate_id(listener, new));
	CHECK(listener->channel == new && !readable_within(old->fd, 0));
	rdma_destroy_event_channel(old);

	struct rdma_cm_id *server = pick_up(listener);

	CHECK(server->channel == new);
	AWAIT(client, ESTABLISHED);
	OK(rdma_migrate_id(client, NULL));
	FAILS(rdma_migrate_id(client, NULL), EINVAL);
	OK(rdma_disconnect(client));
	EQ(client->event->event, RDMA_CM_EVENT_DISCONNECTED);
	OK(rdma_migrate_id(client, new));
	CHECK(!client->event);
}

static struct rdma_cm_id *endpoint(int flags, uint16_t port)
{
	struct rdma_addrinfo hints = { .ai_flags = flags, .ai_port_space = RDMA_PS_TCP }, *info;
	struct ibv_qp_init_attr attr = { .cap = { 1, 1, 1, 1, 0 }, .sq_sig_all = 1 };
	struct rdma_cm_id *id;
	char service[8];

	snprintf(service, sizeof(service), "%u", port);
	OK(rdma_getaddrinfo(LOOPBACK, service, &hints, &info));
	OK(rdma_create_ep(&id, info, NULL, &attr));
	rdma_freeaddrinfo(info);
	return id;
}

PROCESS_PAIR_TEST(synchronous_endpoints_connect_and_carry_a_message)
{
	struct rdma_cm_id *listener = NULL, *id;
	uint16_t port = 0;
	struct ibv_wc wc;

	if (am(B)) {
		listener = endpoint(RAI_PASSIVE, 0);
		OK(rdma_listen(listener, 1));
		port = port_of(listener);
	}
	SHARE(B, port);
	if (listener) {
		OK(rdma_get_request(listener, &id));
		OK(rdma_reject(id, NULL, 0));
		rdma_destroy_ep(id);
		OK(rdma_get_request(listener, &id));
		CHECK(id->qp && id->channel != listener->channel && id->recv_cq->cq_context == id);
		OK(rdma_post_recv(id, NULL, here.rx, 8, MADE(rdma_reg_msgs(id, here.rx, 8))));
		OK(rdma_accept(id, NULL));
		EQ(rdma_get_recv_comp(id, &wc), 1);
		CHECK(!memcmp(here.rx, "message", 8));
	} else {
		id = endpoint(0, port);
		FAILS(rdma_connect(id, NULL), ECONNREFUSED);
		EQ(id->event->status, REJECTED_BY_CONSUMER);
		rdma_destroy_ep(id);
		id = endpoint(0, port);
		OK(rdma_connect(id, NULL));
		OK(rdma_post_send(id, NULL, "message", 8, NULL, IBV_SEND_INLINE));
		EQ(rdma_get_send_comp(id, &wc), 1);
	}
	EQ(wc.status, IBV_WC_SUCCESS);
	meet();
	OK(rdma_disconnect(id));
	EQ(id->event->event, RDMA_CM_EVENT_DISCONNECTED);
	OK(rdma_disconnect(id));
	rdma_destroy_ep(id);
}

BARE_TEST(the_default_pd_lasts_as_long_as_any_id_or_region)
{
	struct rdma_cm_id *first = bound_id(RDMA_PS_TCP, LOOPBACK, 2600),
			  *second = bound_id(RDMA_PS_UDP, LOOPBACK, 2600);
	uint32_t handle = first->pd->handle;
	char byte;

	CHECK(first->pd == second->pd);
	drop(first);

	struct ibv_mr *mr = MADE(rdma_reg_msgs(second, &byte, 1));

	EQ(mr->pd->handle, handle);
	drop(second);
	first = bound_id(RDMA_PS_TCP, LOOPBACK, 2600);
	CHECK(first->pd != mr->pd);
	OK(ibv_dereg_mr(mr));
	handle = first->pd->handle;
	drop(first);
	CHECK(bound_id(RDMA_PS_TCP, LOOPBACK, 2600)->pd->handle != handle);
	SAID_NOTHING();
}

static void *come_and_go(void *unused)
{
	struct rdma_addrinfo info = { .ai_qp_type = IBV_QPT_XRC_RECV,
				      .ai_port_space = RDMA_PS_IB,
				      .ai_dst_addr = ip(LOOPBACK, 7) };

	for (int round = 0; round < 200; round++) {
		struct ibv_srq_init_attr attr = { .attr = { .max_wr = 1, .max_sge = 1 } };
		struct rdma_cm_id *id;

		OK(rdma_create_ep(&id, &info, NULL, NULL));
		OK(rdma_create_srq(id, NULL, &attr));
		rdma_destroy_ep(id);
	}
	return unused;
}

BARE_TEST(threads_can_race_for_the_default_pd_and_xrc_domain)
{
	pthread_t threads[4];

	for (size_t i = 0; i < COUNT(threads); i++)
		OK(pthread_create(&threads[i], NULL, come_and_go, NULL));
	for (size_t i = 0; i < COUNT(threads); i++)
		OK(pthread_join(threads[i], NULL));
	SAID_NOTHING();
}

static void *first_context(void *start)
{
	struct ibv_context **list, *context;

	pthread_barrier_wait(start);
	CHECK(list = rdma_get_devices(NULL));
	context = list[0];
	rdma_free_devices(list);
	return context;
}

static bool all_threads_get_one_context(void)
{
	pthread_t threads[4];
	void *contexts[COUNT(threads)];
	pthread_barrier_t start;
	bool same = true;

	OK(pthread_barrier_init(&start, NULL, COUNT(threads)));
	for (size_t i = 0; i < COUNT(threads); i++)
		OK(pthread_create(&threads[i], NULL, first_context, &start));
	for (size_t i = 0; i < COUNT(threads); i++) {
		OK(pthread_join(threads[i], &contexts[i]));
		same &= contexts[i] == contexts[0];
	}
	return same;
}

/* Only a process's first call opens the device, so each round has a process of its own. */
BARE_TEST(threads_can_race_to_open_the_device)
{
	for (int round = 0, status; round < 50; round++) {
		pid_t child = fork();

		if (!child)
			_exit(!all_threads_get_one_context());
		EQ(waitpid(child, &status, 0), child);
		EQ(status, 0);
	}
}

BARE_TEST(a_fault_fails_the_chosen_call_and_no_other)
{
	struct rdma_cm_id *id;

	setenv("SOFTVERBS_FAULT", "rdma_create_id=ENOMEM@2,rdma_listen=EIO@1,ibv_open_xrcd=ENOSPC@1", 1);
	id = bound_id(RDMA_PS_TCP, LOOPBACK, 2700);
	rdma_destroy_ep(endpoint(RAI_PASSIVE, 0));
	FAILS(rdma_create_id(NULL, &(struct rdma_cm_id *){ 0 }, NULL, RDMA_PS_TCP), ENOMEM);
	FAILS(rdma_listen(id, 0), EIO);
	OK(rdma_listen(id, 0));

	/* A failure to open the shared domain is not remembered. */
	struct ibv_srq_init_attr_ex attr = { .attr = { 1, 1, 0 },
					     .comp_mask = IBV_SRQ_INIT_ATTR_TYPE,
					     .srq_type = IBV_SRQT_XRC };

	FAILS(rdma_create_srq_ex(id, &attr), ENOSPC);
	OK(rdma_create_srq_ex(id, &attr));
}

BARE_TEST(a_trace_shows_calls_transitions_and_events)
{
	setenv("SOFTVERBS_TRACE", "1", 1);
	link_up();
	SAID("rdma_connect");
	SAID("REQ_SENT -> REP_RCVD on REP");
	SAID("REP_SENT -> ESTABLISHED on RTU");
	SAID("RDMA_CM_EVENT_CONNECT_REQUEST");
}
