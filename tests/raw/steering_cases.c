/* Which QP gets a frame. Every case has a fabric's rules to itself, so they run one at a time. */
#include "raw/frames.h"

#include <signal.h>
#include <sys/wait.h>

enum {
	LAST = 9 /* the port of a frame that shows that nothing came before it */
};

PAIR_TEST(a_frame_arrives_unchanged_and_only_by_a_rule)
{
	struct ibv_qp *qp = receiver(NULL, 0);
	struct ibv_flow *flow = NULL;

	if (on(A))
		SEND(qp, .port = 1);
	if (on(B))
		flow = RULE(qp, .port = 1);
	if (on(A)) {
		SEND(qp, .port = 2);
		SEND(qp, .port = 1, .tcp = true);
		SEND(qp, .port = 1, .host = 7);
	}
	if (on(B)) {
		struct ibv_wc wc = DONE(qp->recv_cq, 0);

		EQ(wc.opcode, IBV_WC_RECV);
		EQ(wc.byte_len, write_frame((struct shape_of_frame){ .port = 1, .host = 7 }));
		CHECK(!memcmp(here.rx, here.tx, FRAME) && untouched(here.rx + FRAME, SLOT - FRAME));
		EQ(ibv_destroy_qp(qp), EBUSY);
		OK(ibv_destroy_flow(flow));
	}
	if (on(A))
		SEND(qp, .port = 1);
	meet();
	QUIET(qp->recv_cq);
	OK(ibv_destroy_qp(qp));
}

PAIR_TEST(priorities_hold_between_processes)
{
	struct ibv_qp *sender = raw_qp(NULL, 0), *qp = receiver(NULL, 0);

	if (am(A))
		RULE(qp, .priority = 2, .port = 0x100, .port_mask = 0xff00);
	else
		RULE(qp, .priority = 1, .port = 0x101);
	RULE(qp, .port = LAST);
	if (on(A)) {
		SEND(sender, .port = 0x101);
		SEND(sender, .port = 0x102);
		SEND(sender, .port = 0x201);
		SEND(sender, .port = LAST);
	}
	EQ(next_port(qp), am(A) ? 0x102 : 0x101);
	EQ(next_port(qp), LAST);
	meet();
}

TEST(sniffers_defaults_drops_and_rules_that_do_not_trap)
{
	struct ibv_qp *sender = receiver(NULL, 0), *sniffer = receiver(NULL, 0), *rest = receiver(NULL, 0),
		      *groups = receiver(NULL, 0), *copy = receiver(NULL, 0), *owner = receiver(NULL, 0);
	const struct {
		struct ibv_qp *qp;
		uint16_t ports[6];
	} expected[] = {
		{ sniffer, { 1, 2, 3, 4, 5 } },
		{ rest, { 3, 4, 5 } },
		{ groups, { 4 } },
		{ copy, { 1, 5 } },
		{ owner, { 1 } },
		{ sender, { 0 } },
	};

	RULE(sniffer, .type = IBV_FLOW_ATTR_SNIFFER);
	RULE(rest, .type = IBV_FLOW_ATTR_ALL_DEFAULT);
	RULE(groups, .type = IBV_FLOW_ATTR_MC_DEFAULT);
	RULE(owner, .port = 1);
	RULE(owner, .port = 1);
	RULE(owner, .port = 2, .drop = true);
	RULE(copy, .port = 1, .port_mask = 0xfffb, .flags = IBV_FLOW_ATTR_FLAGS_DONT_TRAP);
	RULE(sender, .port = 3);
	for (uint16_t port = 1; port <= 5; port++)
		SEND(sender, .port = port, .multicast = port == 4);
	for (size_t i = 0; i < COUNT(expected); i++) {
		trying("QP %zu", i);
		for (const uint16_t *port = expected[i].ports; *port; port++)
			EQ(next_port(expected[i].qp), *port);
		EMPTY(expected[i].qp->recv_cq);
	}
}

PAIR_TEST(counters_count_what_is_dropped_on_the_way_in_or_out)
{
	struct ibv_counters *counters = MADE(ibv_create_counters(here.ctx, &(struct ibv_counters_init_attr){ 0 }));
	struct ibv_counter_attach_attr packets = { IBV_COUNTER_PACKETS, .index = 2 },
				       bytes = { IBV_COUNTER_BYTES, .index = 0 };
	struct ibv_qp *qp = receiver(NULL, 0);
	struct ibv_flow *flow;
	uint64_t values[3];

	REFUSED(try_rule(qp, (struct shape_of_rule){ .counters = counters }), EINVAL);
	OK(ibv_attach_counters_point_flow(counters, &packets, NULL));
	OK(ibv_attach_counters_point_flow(counters, &bytes, NULL));
	flow = RULE(qp, .port = am(A) ? 1 : 2, .drop = true, .counters = counters,
		    .flags = am(A) ? IBV_FLOW_ATTR_FLAGS_EGRESS : 0);
	if (on(B))
		RULE(qp, .priority = 1);
	if (on(A))
		for (const char *port = "\1\2\2\1\2\11"; *port; port++)
			SEND(qp, .port = (uint16_t)*port);
	if (on(B))
		EQ(next_port(qp), LAST);
	OK(ibv_read_counters(counters, values, COUNT(values), 0));
	EQ(values[2], am(A) ? 2 : 3);
	EQ(values[1], 0);
	EQ(values[0], values[2] * FRAME);
	EQ(ibv_attach_counters_point_flow(counters, &bytes, NULL), EBUSY);
	EQ(ibv_destroy_counters(counters), EBUSY);
	OK(ibv_destroy_flow(flow));
	OK(ibv_destroy_counters(counters));
}

BARE_TEST(the_rules_of_a_killed_process_go_with_it)
{
	int sock;
	pid_t child = fork_peer(&sock);

	open_side();
	struct ibv_qp *sender = raw_qp(NULL, 0), *qp = receiver(NULL, 0);
	struct ibv_wc wc;

	RULE(qp, .priority = child ? 1 : 0);
	meet_over(sock);
	if (!child)
		pause(); /* until it is killed */
	SEND(sender, .port = 1);
	QUIET(qp->recv_cq);
	OK(kill(child, SIGKILL));
	EQ(waitpid(child, NULL, 0), child);
	EVENTUALLY((SEND(sender, .port = 2), poll_for(qp->recv_cq, &wc, 1)));
}

TEST(a_forked_child_that_closes_the_device_leaves_the_rules)
{
	struct ibv_qp *sender = raw_qp(NULL, 0), *qp = receiver(NULL, 0);
	int sock;

	RULE(qp, .port = 1);
	pid_t child = fork_peer(&sock);

	if (!child)
		_exit(ibv_close_device(here.ctx));
	reap(child);
	SEND(sender, .port = 1);
	EQ(next_port(qp), 1);
}

TEST(a_bad_rule_is_refused_with_its_cause)
{
	struct ibv_qp *qp = raw_qp(NULL, 0);
	struct {
		struct ibv_flow_attr attr;
		struct ibv_flow_spec_eth eth;
		struct ibv_flow_spec_ipv4 ip;
	} rule = { { .num_of_specs = 2, .port = PORT },
		   { IBV_FLOW_SPEC_ETH, sizeof(rule.eth), .val.ether_type = htole16(0x800), .mask.ether_type = 0xffff },
		   { IBV_FLOW_SPEC_IPV4, .size = sizeof(rule.ip) } };

	REFUSED(ibv_create_flow(qp, &rule.attr), EINVAL);
	SAID("ether_type is 0x0008 in network order, but the IP spec needs 0x0800");
	rule.eth.val.ether_type = htobe16(0x800);
	OK(ibv_destroy_flow(MADE(ibv_create_flow(qp, &rule.attr))));
	REFUSED(ibv_create_flow(plain_qp(here.pd, here.cq, IBV_QPT_RC), &rule.attr), EINVAL);
	rule.ip.size = 0;
	REFUSED(ibv_create_flow(qp, &rule.attr), EINVAL);
	rule.ip.type = IBV_FLOW_SPEC_GRE;
	REFUSED(ibv_create_flow(qp, &rule.attr), EOPNOTSUPP);
	rule.attr = (struct ibv_flow_attr){ .port = 0 };
	REFUSED(ibv_create_flow(qp, &rule.attr), EINVAL);
	REFUSED(try_rule(qp, (struct shape_of_rule){ .tag = 1 << 24 }), EINVAL);
}
