/* Peers that die, stop or fork, and connections in great numbers. */
#include "cm/ids.h"

#include <dirent.h>
#include <malloc.h>
#include <signal.h>
#include <sys/wait.h>

static int line;

/* Forks a process that listens. Returns the listener in the child, and NULL and the port in the parent. */
static struct rdma_cm_id *fork_server(pid_t *pid, uint16_t *port)
{
	*pid = fork_peer(&line);
	if (*pid) {
		hear(line, port, sizeof(*port));
		return NULL;
	}

	struct rdma_cm_id *listener = listener_on(RDMA_PS_TCP, LOOPBACK);

	*port = port_of(listener);
	tell(line, port, sizeof(*port));
	return listener;
}

static _Noreturn void stay(void)
{
	for (;;)
		pause();
}

static void signal_and_wait(pid_t pid, int number)
{
	OK(kill(pid, number));
	EQ(waitpid(pid, NULL, WUNTRACED), pid);
}

BARE_TEST(a_killed_peer_disconnects_and_frees_its_port)
{
	needs_one_host("on the wire, nobody is left to reject what a killed server had not answered");
	uint16_t port;
	pid_t pid;
	struct rdma_cm_id *listener = fork_server(&pid, &port);

	if (listener) {
		AWAIT(pick_up(listener), ESTABLISHED);
		meet_over(line);
		stay();
	}

	struct rdma_cm_id *client = dial(LOOPBACK, port);

	AWAIT(client, ESTABLISHED);
	meet_over(line);

	struct rdma_cm_id *unanswered = dial(LOOPBACK, port);

	signal_and_wait(pid, SIGKILL);
	bound_id(RDMA_PS_TCP, LOOPBACK, port);
	EQ(AWAIT(client, DISCONNECTED).status, 0);
	AWAIT(client, TIMEWAIT_EXIT);
	EQ(AWAIT(unanswered, REJECTED).status, REJECTED_BY_CONSUMER);
	SAID("the peer's process ended");
}

BARE_TEST(a_server_that_dies_before_it_has_read_anything_rejects)
{
	uint16_t port;
	pid_t pid;

	if (fork_server(&pid, &port))
		stay();
	signal_and_wait(pid, SIGSTOP);

	struct rdma_cm_id *client = dial(LOOPBACK, port);

	signal_and_wait(pid, SIGKILL);
	AWAIT(client, REJECTED);
}

/* So many requests fill the ring to the stopped process. */
BARE_TEST(a_stopped_server_answers_every_request_when_it_goes_on)
{
	needs_one_host("on the wire, requests to a stopped server are lost and come again in any order");
	enum {
		REQUESTS = 1500
	};
	struct rdma_event_channel *channel = MADE(rdma_create_event_channel());
	uint16_t port;
	pid_t pid;
	struct rdma_cm_id *listener = fork_server(&pid, &port);

	for (uint32_t n = 1; listener && n <= REQUESTS; n++) {
		struct happening request = AWAIT(listener, CONNECT_REQUEST);

		EQ(request.conn.qp_num, n);
		OK(rdma_accept(request.id, &(struct rdma_conn_param){ .qp_num = n }));
	}
	if (listener)
		stay();
	signal_and_wait(pid, SIGSTOP);
	for (uint32_t n = 1; n <= REQUESTS; n++) {
		struct rdma_cm_id *id;

		OK(rdma_create_id(channel, &id, NULL, RDMA_PS_TCP));
		route(id, LOOPBACK, port);
		OK(rdma_connect(id, &(struct rdma_conn_param){ .qp_num = n }));
	}
	OK(kill(pid, SIGCONT));
	for (uint32_t n = 1; n <= REQUESTS; n++)
		EQ(await_at(AT, channel, RDMA_CM_EVENT_CONNECT_RESPONSE).conn.qp_num, n);
}

BARE_TEST(a_forked_child_starts_afresh_and_leaves_its_parent_alone)
{
	struct link link = link_up();
	struct rdma_cm_id *unbound = new_id(RDMA_PS_TCP);
	pid_t child = fork_peer(&line);

	if (!child) {
		FAILS(rdma_disconnect(link.listener), EINVAL);
		SAID("belongs to the parent");
		route(unbound, LOOPBACK, port_of(link.listener));
		CHECK(unbound->verbs == link.client->verbs && unbound->pd != link.client->pd);
		drop(link.client);
		drop(link.server);
		drop(link.listener);
		give_qp(unbound);
		OK(rdma_connect(unbound, NULL));
		AWAIT(unbound, ESTABLISHED);
		return;
	}

	struct rdma_cm_id *server = pick_up(link.listener);

	CHECK(AWAIT(server, ESTABLISHED).id == server);
	CHECK(AWAIT(server, DISCONNECTED).id == server);
	reap(child);
	prove(link.client, link.server);
	CHECK(!readable_within(link.client->channel->fd, 0) && !readable_within(unbound->channel->fd, 0));
}

struct usage {
	size_t heap, mapped_pages, descriptors;
};

static struct usage usage(void)
{
	struct usage now = { .heap = mallinfo2().uordblks };
	FILE *statm = MADE(fopen("/proc/self/statm", "re"));
	DIR *descriptors = MADE(opendir("/proc/self/fd"));
	char text[64];

	now.mapped_pages = strtoul(MADE(fgets(text, sizeof(text), statm)), NULL, 10);
	while (readdir(descriptors))
		now.descriptors++;
	closedir(descriptors);
	fclose(statm);
	return now;
}

static void serve_once(struct rdma_cm_id *listener)
{
	struct rdma_cm_id *server = pick_up(listener);

	AWAIT(server, ESTABLISHED);
	OK(rdma_disconnect(server));
	AWAIT(server, DISCONNECTED);
	drop(server);
	meet_over(line);
}

static void call_once(uint16_t port)
{
	struct rdma_cm_id *client = dial(LOOPBACK, port);
	struct rdma_event_channel *channel = client->channel;

	AWAIT(client, ESTABLISHED);
	AWAIT(client, DISCONNECTED);
	drop(client);
	rdma_destroy_event_channel(channel);
	meet_over(line);
}

/* The margins allow for tables that fill as QP numbers go round: a leak of 32 bytes a connection exceeds them. */
BARE_TEST(ten_thousand_connections_leave_memory_and_descriptors_flat)
{
	needs_one_host("on the wire, the sockets for source ports and probes come and go");
	const char *sanitizer = getenv("SV_SANITIZE");
	bool sanitized = sanitizer && *sanitizer;
	const int warm_up = 500, cycles = sanitized ? 500 : 10000;
	struct usage before = { 0 };
	uint16_t port;
	pid_t pid;
	struct rdma_cm_id *listener = fork_server(&pid, &port);

	for (int cycle = -warm_up; cycle < cycles; cycle++) {
		if (!cycle)
			before = usage();
		if (listener)
			serve_once(listener);
		else
			call_once(port);
	}

	struct usage after = usage();

	meet_over(line);
	trying("heap %zu to %zu, pages %zu to %zu", before.heap, after.heap, before.mapped_pages, after.mapped_pages);
	EQ(after.descriptors, before.descriptors);
	CHECK(sanitized || (after.heap < before.heap + (256 << 10) && after.mapped_pages < before.mapped_pages + 256));
	SAID_NOTHING();
	if (pid)
		reap(pid);
}
