/* Faults that name a device or take it away, and a connection whose last event never comes. */
#include "cm/ids.h"

#include <softverbs.h>
#include <stdlib.h>

static enum ibv_wc_status try_write(struct ibv_qp *qp)
{
	OK(post(qp, rdma_request(IBV_WR_RDMA_WRITE, 1, there.rx), tx_span(8)));
	return NEXT(here.cq).status;
}

BARE_TEST(a_fault_that_names_a_device_spares_the_others)
{
	OK(setenv("SOFTVERBS_DEVICES", "2", 1));
	OK(setenv(
		"SOFTVERBS_FAULT",
		"softverbs0:port=down@1ms,softverbs0:drop=100%,softverbs0:wr=FATAL_ERR,softverbs0:ibv_alloc_pd=ENOMEM",
		1));
	open_side_on(1);

	struct ibv_context *first = MADE(ibv_open_device(*MADE(ibv_get_device_list(NULL))));
	struct ibv_port_attr port;

	EVENTUALLY(!ibv_query_port(first, PORT, &port) && port.state == IBV_PORT_DOWN);
	REFUSED(ibv_alloc_pd(first), ENOMEM);
	EQ(try_write(looped_qp(here.cq, IBV_QPT_RC)), IBV_WC_SUCCESS);
	CHECK(!readable_within(here.ctx->async_fd, 0));
}

TEST(a_removed_device_flushes_refuses_and_can_still_be_cleaned_up)
{
	struct ibv_qp *qp = looped_qp(here.cq, IBV_QPT_RC);
	struct ibv_device *device = here.ctx->device;
	int count;

	post_recv(qp, 5, rx_slot(0));
	OK(softverbs_fault("device=removed"));
	expect_event(IBV_EVENT_DEVICE_FATAL);
	FLUSHED(here.cq, 5);
	REFUSED(ibv_alloc_pd(here.ctx), EIO);
	REFUSED(ibv_open_device(device), ENODEV);
	CHECK(!*MADE(ibv_get_device_list(&count)) && count == 0);
	OK(ibv_destroy_qp(qp));
	OK(ibv_dereg_mr(here.tx_mr));
	OK(ibv_close_device(here.ctx));
	OK(softverbs_clear_faults());
	open_side();
	EQ(try_write(looped_qp(here.cq, IBV_QPT_RC)), IBV_WC_SUCCESS);
}

BARE_TEST(a_removed_device_tells_its_ids_but_not_a_wildcard)
{
	struct link link = link_up();
	struct rdma_cm_id *wildcard = listener_on(RDMA_PS_TCP, "0.0.0.0");

	OK(softverbs_fault("device=removed@1ms"));
	AWAIT(link.client, DEVICE_REMOVAL);
	NO_EVENT(wildcard);
	drop(link.client);
	drop(link.server);
	drop(link.listener);
}

static bool timewait_ends(int ms)
{
	struct link link = link_up();

	OK(rdma_disconnect(link.client));
	AWAIT(link.server, DISCONNECTED);
	OK(rdma_disconnect(link.server));
	AWAIT(link.client, DISCONNECTED);
	return readable_within(link.client->channel->fd, ms);
}

BARE_TEST(a_lost_timewait_leaves_out_the_last_event)
{
	long long start = now_ms();

	CHECK(timewait_ends(WAIT_MS));
	OK(softverbs_fault("timewait=lost"));
	CHECK(!timewait_ends((int)(now_ms() - start) + 5 * QUIET_MS));
}
