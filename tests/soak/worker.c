/* A worker's event loop. */
#include "soak.h"

#include <poll.h>

enum {
	CQ_ENTRIES = 1 << 16,
	BATCH = 32,
	TEND_MS = 2
};

static int drain(struct ibv_cq *cq, void (*on_completion)(const struct ibv_wc *))
{
	struct ibv_wc wcs[BATCH];
	int count = ibv_poll_cq(cq, BATCH, wcs);

	CHECK(count >= 0);
	for (int i = 0; i < count; i++)
		on_completion(&wcs[i]);
	return count;
}

static void take_cq_event(struct ibv_comp_channel *channel)
{
	struct ibv_cq *cq;
	void *context;

	OK(ibv_get_cq_event(channel, &cq, &context));
	ibv_ack_cq_events(cq, 1);
	OK(ibv_req_notify_cq(cq, 0));
}

/* Everything must live on the context that rdma_cm uses. */
static void open_cm_side(void)
{
	open_side();
	struct ibv_context **devices = MADE(rdma_get_devices(NULL));

	here.ctx = MADE(devices[0]);
	here.pd = MADE(ibv_alloc_pd(here.ctx));
}

void work(void)
{
	open_cm_side();
	struct rdma_event_channel *cm_channel = MADE(rdma_create_event_channel());
	struct ibv_comp_channel *cq_channel = MADE(ibv_create_comp_channel(here.ctx));
	struct ibv_cq *rc_cq = MADE(ibv_create_cq(here.ctx, CQ_ENTRIES, NULL, cq_channel, 0));
	struct ibv_cq *xrc_cq = MADE(ibv_create_cq(here.ctx, CQ_ENTRIES, NULL, cq_channel, 0));
	struct pollfd fds[] = { { cm_channel->fd, POLLIN, 0 }, { cq_channel->fd, POLLIN, 0 } };
	bool sleeps = (self + own_life) % 3 != 0; /* the rest spin */
	struct rdma_cm_event *event;

	if (sleeps) {
		OK(ibv_req_notify_cq(rc_cq, 0));
		OK(ibv_req_notify_cq(xrc_cq, 0));
	}
	OK(fcntl(cm_channel->fd, F_SETFL, O_NONBLOCK));
	links_open(cm_channel, rc_cq);
	xrc_lanes_open(xrc_cq);
	while (!board->finished) {
		int handled = drain(rc_cq, links_on_completion) + drain(xrc_cq, xrc_lanes_on_completion);

		links_tend();
		xrc_lanes_tend();
		CHECK(poll(fds, COUNT(fds), sleeps && !handled ? TEND_MS : 0) >= 0);
		while (fds[0].revents && rdma_get_cm_event(cm_channel, &event) == 0)
			links_on_event(event);
		if (fds[1].revents)
			take_cq_event(cq_channel);
	}
}
