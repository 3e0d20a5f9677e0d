/* Frames, rules and raw QPs for the cases. */
#include "raw/frames.h"

#include <netinet/in.h>

static uint8_t *put16(uint8_t *at, unsigned value)
{
	at[0] = (uint8_t)(value >> 8);
	at[1] = (uint8_t)value;
	return at + 2;
}

uint32_t write_frame(struct shape_of_frame shape)
{
	const uint8_t addresses[] = { shape.multicast ? 3 : 2, 0, 0, 0, 0, 1, 2, 0, 0, 0, 0, 2 };
	uint8_t *at = here.tx + sizeof(addresses), protocol = shape.tcp ? IPPROTO_TCP : IPPROTO_UDP;
	unsigned header = shape.ipv6 ? 40 : 20, rest = FRAME - 14 - header;

	fill(here.tx, FRAME + 4, shape.port);
	memcpy(here.tx, addresses, sizeof(addresses));
	if (shape.vlan)
		at = put16(put16(at, 0x8100), shape.vlan);
	at = memset(put16(at, shape.ipv6 ? 0x86dd : 0x0800), 0, header + 8);
	if (shape.ipv6) {
		memcpy(at, (uint8_t[]){ 0x60, 0, 0, 0, 0, (uint8_t)rest, protocol, 64 }, 8);
		at[23] = shape.host;
	} else {
		memcpy(at, (uint8_t[]){ 0x45, 0, 0, FRAME - 14, 0, 0, 0, 0, 64, protocol }, 10);
		memcpy(at + 12, (uint8_t[]){ 10, 77, 0, shape.host, 10, 77, 0, 2 }, 8);
	}
	put16(put16(put16(at + header, 1000), shape.port), rest);
	return FRAME + (shape.vlan ? 4 : 0);
}

void send_written(struct ibv_qp *qp, uint32_t length, unsigned flags)
{
	struct ibv_send_wr wr = request(IBV_WR_SEND, 1);

	wr.send_flags |= flags;
	OK(post(qp, wr, tx_span(length)));
	EQ(DONE(here.cq, 1).opcode, IBV_WC_SEND);
}

struct ibv_qp *raw_qp(struct ibv_cq *cq, uint32_t create_flags)
{
	struct ibv_qp_init_attr_ex attr = { .send_cq = here.cq,
					    .recv_cq = cq ? cq : plain_cq(RAW_DEPTH),
					    .cap = { RAW_DEPTH, RAW_DEPTH, 2, 2, 128 },
					    .qp_type = IBV_QPT_RAW_PACKET,
					    .comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_CREATE_FLAGS,
					    .pd = here.pd,
					    .create_flags = create_flags };
	struct ibv_qp *qp = MADE(ibv_create_qp_ex(here.ctx, &attr));

	OK(ibv_modify_qp(qp, &(struct ibv_qp_attr){ .qp_state = IBV_QPS_INIT, .port_num = PORT },
			 IBV_QP_STATE | IBV_QP_PORT));
	force_state(qp, IBV_QPS_RTR);
	force_state(qp, IBV_QPS_RTS);
	return qp;
}

/* Each receiver of a side has slots of its own, and a receive's wr_id is its slot. */
struct ibv_qp *receiver(struct ibv_cq *cq, uint32_t create_flags)
{
	static _Thread_local size_t next_slot;
	struct ibv_qp *qp = raw_qp(cq, create_flags);

	for (unsigned i = 0; i < RAW_DEPTH; i++, next_slot++)
		post_recv(qp, next_slot, rx_slot(next_slot));
	return qp;
}

struct ibv_flow *try_rule(struct ibv_qp *qp, struct shape_of_rule shape)
{
	struct {
		struct ibv_flow_attr attr;
		char specs[6 * sizeof(struct ibv_flow_spec)];
	} rule = { .attr = { .type = shape.type, .priority = shape.priority, .port = PORT, .flags = shape.flags } };
	char *at = rule.specs;

#define ADD(structure, ...)                                                                                            \
	(at = mempcpy(at, &(struct structure){ .size = sizeof(struct structure), __VA_ARGS__ },                        \
		      sizeof(struct structure)),                                                                       \
	 rule.attr.num_of_specs++)
	if (shape.vlan)
		ADD(ibv_flow_spec_eth, .type = IBV_FLOW_SPEC_ETH, .val.vlan_tag = htobe16(shape.vlan),
		    .mask.vlan_tag = htobe16(0xfff));
	if (shape.ipv6)
		ADD(ibv_flow_spec_ipv6, .type = IBV_FLOW_SPEC_IPV6);
	if (shape.port)
		ADD(ibv_flow_spec_tcp_udp, .type = shape.tcp ? IBV_FLOW_SPEC_TCP : IBV_FLOW_SPEC_UDP,
		    .val.dst_port = htobe16(shape.port), .mask.dst_port = htobe16(shape.port_mask ?: 0xffff));
	if (shape.tag)
		ADD(ibv_flow_spec_action_tag, .type = IBV_FLOW_SPEC_ACTION_TAG, .tag_id = shape.tag);
	if (shape.drop)
		ADD(ibv_flow_spec_action_drop, .type = IBV_FLOW_SPEC_ACTION_DROP);
	if (shape.counters)
		ADD(ibv_flow_spec_counter_action, .type = IBV_FLOW_SPEC_ACTION_COUNT, .counters = shape.counters);
#undef ADD
	rule.attr.size = (uint16_t)(at - (char *)&rule);
	return ibv_create_flow(qp, &rule.attr);
}

uint16_t next_port(struct ibv_qp *qp)
{
	struct ibv_wc wc = NEXT(qp->recv_cq);
	const uint8_t *port = here.rx + wc.wr_id * SLOT + 36;

	EQ(wc.status, IBV_WC_SUCCESS);
	EQ(wc.qp_num, qp->qp_num);
	return (uint16_t)(port[0] << 8 | port[1]);
}
