/* Profiles with several ports, and with less inline data for UD. */
#include "cm/ids.h"

#include <stdio.h>
#include <stdlib.h>

static void use_profile(const char *text)
{
	static char path[] = "./profile.XXXXXX";
	int fd = mkstemp(path);

	CHECK(fd >= 0 && write(fd, text, strlen(text)) > 0);
	close(fd);
	OK(setenv("SOFTVERBS_PROFILE", path, 1));
}

static enum ibv_wc_status write_through(uint8_t port)
{
	static const struct tuning hasty = { .timeout = 12, .retry_cnt = 1, .rd_atomic = 1, .access = REMOTE_ALL };
	const int masks[] = { init_mask(IBV_QPT_RC), rtr_mask(IBV_QPT_RC), rts_mask(IBV_QPT_RC) };
	struct ibv_qp *qp = plain_qp(here.pd, here.cq, IBV_QPT_RC);

	for (enum ibv_qp_state state = IBV_QPS_INIT; state <= IBV_QPS_RTS; state++) {
		struct ibv_qp_attr attr = qp_attr(qp, state, qp->qp_num, hasty);

		attr.port_num = attr.ah_attr.port_num = port;
		OK(ibv_modify_qp(qp, &attr, masks[state - IBV_QPS_INIT]));
	}
	OK(post(qp, rdma_request(IBV_WR_RDMA_WRITE, 1, there.rx), tx_span(8)));
	return NEXT(here.cq).status;
}

BARE_TEST(only_the_ports_that_are_plugged_in_carry_traffic)
{
	struct ibv_port_attr attr;
	char state[16] = "";

	use_profile("phys_port_cnt = 3\nports_down = 2\n");
	open_side();
	EQ(here.dev.phys_port_cnt, 3);
	for (uint8_t port = 1; port <= 3; port++) {
		OK(ibv_query_port(here.ctx, port, &attr));
		EQ(attr.state, port == 2 ? IBV_PORT_DOWN : IBV_PORT_ACTIVE);
		EQ(write_through(port), port == 2 ? IBV_WC_RETRY_EXC_ERR : IBV_WC_SUCCESS);
	}
	EQ(ibv_query_port(here.ctx, 4, &attr), EINVAL);

	FILE *file = MADE(fopen("/sys/class/infiniband/softverbs0/ports/2/state", "re"));

	CHECK(fgets(state, sizeof(state), file) && strcmp(state, "1: DOWN\n") == 0);
	fclose(file);
}

BARE_TEST(rdma_cm_takes_the_first_port_that_is_plugged_in)
{
	use_profile("phys_port_cnt = 2\nports_down = 1\n");

	struct link link = link_up();

	EQ(link.client->port_num, 2);
	prove(link.client, link.server);
}

static struct ibv_qp *qp_with_inline(enum ibv_qp_type type, uint32_t bytes)
{
	return ibv_create_qp(here.pd, &(struct ibv_qp_init_attr){ .send_cq = here.cq,
								  .recv_cq = here.cq,
								  .qp_type = type,
								  .cap = { 4, 4, 1, 1, bytes } });
}

BARE_TEST(ud_may_have_a_lower_inline_limit)
{
	use_profile("max_inline_data = 256\nmax_inline_data_ud = 100\n");
	open_side();
	MADE(qp_with_inline(IBV_QPT_RC, 256));
	MADE(qp_with_inline(IBV_QPT_UD, 100));
	REFUSED(qp_with_inline(IBV_QPT_UD, 101), EINVAL);
}

BARE_TEST(a_pd_of_another_device_is_refused_by_both_names)
{
	OK(setenv("SOFTVERBS_DEVICES", "2", 1));
	open_side_on(1);

	struct rdma_cm_id *id = bound_id(RDMA_PS_TCP, LOOPBACK, 0);

	FAILS(rdma_create_qp(id, here.pd,
			     &(struct ibv_qp_init_attr){ .qp_type = IBV_QPT_RC, .cap = { 1, 1, 1, 1, 0 } }),
	      EINVAL);
	EVENTUALLY(strstr(case_output(), "the PD is softverbs1's, but the id's address belongs to softverbs0"));
}
