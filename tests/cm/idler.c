/*
 * Holds connections that carry nothing, and prints each event. SIGTERM makes it exit without closing anything.
 *
 * Usage: cm_idler listen ADDRESS PORT | cm_idler connect ADDRESS PORT COUNT
 */
#include "cm/ids.h"

#include <poll.h>
#include <signal.h>
#include <sys/signalfd.h>

static void handle(struct rdma_cm_event *event)
{
	printf("%s %d\n", rdma_event_str(event->event), event->status);
	if (event->event == RDMA_CM_EVENT_CONNECT_REQUEST) {
		give_qp(event->id);
		OK(rdma_accept(event->id, NULL));
	}
	OK(rdma_ack_cm_event(event));
}

static void move_to(struct rdma_event_channel *channel, struct rdma_cm_id *id)
{
	struct rdma_event_channel *own = id->channel;

	OK(rdma_migrate_id(id, channel));
	rdma_destroy_event_channel(own);
}

int main(int argc, char **argv)
{
	struct rdma_event_channel *channel = MADE(rdma_create_event_channel());
	struct rdma_cm_event *event;
	sigset_t term;

	CHECK(argc >= 4);
	setvbuf(stdout, NULL, _IOLBF, 0);
	sigemptyset(&term);
	sigaddset(&term, SIGTERM);
	OK(sigprocmask(SIG_BLOCK, &term, NULL));

	struct pollfd waits[] = { { channel->fd, POLLIN, 0 }, { signalfd(-1, &term, 0), POLLIN, 0 } };
	uint16_t port = (uint16_t)strtoul(argv[3], NULL, 10);

	if (!strcmp(argv[1], "listen")) {
		struct rdma_cm_id *listener = bound_id(RDMA_PS_TCP, argv[2], port);

		move_to(channel, listener);
		OK(rdma_listen(listener, 0));
		puts("listening");
	}
	for (unsigned long count = argc > 4 ? strtoul(argv[4], NULL, 10) : 0; count; count--)
		move_to(channel, dial(argv[2], port));
	while (poll(waits, COUNT(waits), -1) < 0 || !waits[1].revents) {
		if (waits[0].revents && !rdma_get_cm_event(channel, &event))
			handle(event);
	}
	return 0;
}
