/* Flow rules: reading one from a program's specs, and choosing those that take a frame. */
#pragma once

#include "base/reason.h"
#include "flow/headers.h"

/* It holds no pointer, since the processes of a fabric read each other's. */
struct sv_flow_rule {
	struct sv_flow_key value, mask; /* `value` has no bit outside `mask` */
	uint64_t serial;                /* the order of creation */
	uint32_t qp_num;
	uint32_t id; /* its owner's name for it */
	uint16_t priority;
	uint8_t type; /* enum ibv_flow_attr_type */
	uint8_t device, slot;
	uint8_t dont_trap, egress, drop;
};

/* What only the rule's owner does with a frame. */
struct sv_flow_actions {
	uint32_t tag;
	struct ibv_counters *counters;
};

/* Fills in what `attr`, and the specs that follow it, say. Returns an errno, with the facts in `why`. */
int sv_flow_rule_read(const struct ibv_flow_attr *attr, struct sv_flow_rule *rule, struct sv_flow_actions *actions,
		      struct sv_why *why);

/* As in "ipv4 udp dst_port 7000 drop". A text that does not fit is cut short. */
void sv_flow_rule_describe(const struct sv_flow_rule *rule, char *text, size_t size);

/* Puts rules in the order in which they are tried. */
void sv_flow_rules_sort(struct sv_flow_rule *rules, size_t count);

/* A frame at one port. */
struct sv_flow_query {
	const struct sv_flow_key *key;
	uint32_t sender; /* a QP whose rules, but for sniffers, are passed over; or 0 */
	uint8_t device;
	bool egress;
};

/* Stores the rules that take the frame, of those that are sorted, and returns how many. `taken` has room for all. */
size_t sv_flow_steer(const struct sv_flow_rule *rules, size_t count, const struct sv_flow_query *query,
		     const struct sv_flow_rule **taken);
