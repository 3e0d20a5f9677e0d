/* Frames, rules and raw QPs for the cases. */
#pragma once

#include "api/harness/harness.h"

#define SAID(text) EVENTUALLY(strstr(case_output(), text))

enum {
	FRAME = 100, /* bytes of one without a VLAN tag */
	UDP_PAYLOAD_AT = 42,
	RAW_DEPTH = 64,
};

/* Zero fields give UDP over IPv4, to the unicast address 02:00:00:00:00:01. The checksums are left at 0. */
struct shape_of_frame {
	uint16_t port; /* the destination */
	uint16_t vlan;
	uint8_t host; /* the last byte of the source address */
	bool tcp, ipv6, multicast;
};

/* Writes it at the start of here.tx, and returns its length. */
uint32_t write_frame(struct shape_of_frame shape);
/* Sends what is there, and waits for the completion on here.cq. */
void send_written(struct ibv_qp *qp, uint32_t length, unsigned flags);
#define SEND(qp, ...) send_written(qp, write_frame((struct shape_of_frame){ __VA_ARGS__ }), 0)

/* In RTS. It sends to here.cq, and receives to `cq`, or to a CQ of its own if that is NULL. */
struct ibv_qp *raw_qp(struct ibv_cq *cq, uint32_t create_flags);
/* The same with a receive in each of the first RAW_DEPTH slots of here.rx. */
struct ibv_qp *receiver(struct ibv_cq *cq, uint32_t create_flags);

/* Zero fields give a normal rule that takes every frame. */
struct shape_of_rule {
	enum ibv_flow_attr_type type;
	uint16_t priority;
	uint32_t flags, tag;
	uint16_t port, port_mask, vlan; /* a port makes it UDP, unless `tcp` */
	bool tcp, ipv6, drop;
	struct ibv_counters *counters;
};

/* May return NULL. */
struct ibv_flow *try_rule(struct ibv_qp *qp, struct shape_of_rule shape);
#define RULE(qp, ...) MADE(try_rule(qp, (struct shape_of_rule){ __VA_ARGS__ }))

/* The destination port of the QP's next frame, which is over IPv4 and has no VLAN tag. */
uint16_t next_port(struct ibv_qp *qp);
