/* From a program's list of specs to a value and a mask. */
#include "flow/rule.h"

#include <endian.h>
#include <net/ethernet.h>
#include <netinet/in.h>
#include <string.h>

enum {
	MAX_TAG = 0xffffff, /* as on Mellanox adapters */
	MAX_FLOW_LABEL = 0xfffff,
	IP_FLAGS = 7,
};

/* A rule has at most one spec of each. */
enum place {
	LINK,
	NETWORK,
	TRANSPORT,
	TAG,
	DROP,
	COUNT,
};

static const struct kind {
	enum ibv_flow_spec_type type;
	const char *name;
	size_t size;
	enum place place;
	uint32_t layer;
} kinds[] = {
#define KIND(type, structure, place, layer)                                                                            \
	{                                                                                                              \
		type, #type, sizeof(struct structure), place, layer                                                    \
	}
	KIND(IBV_FLOW_SPEC_ETH, ibv_flow_spec_eth, LINK, 0),
	KIND(IBV_FLOW_SPEC_IPV4, ibv_flow_spec_ipv4, NETWORK, SV_LAYER_IPV4),
	KIND(IBV_FLOW_SPEC_IPV4_EXT, ibv_flow_spec_ipv4_ext, NETWORK, SV_LAYER_IPV4),
	KIND(IBV_FLOW_SPEC_IPV6, ibv_flow_spec_ipv6, NETWORK, SV_LAYER_IPV6),
	KIND(IBV_FLOW_SPEC_TCP, ibv_flow_spec_tcp_udp, TRANSPORT, SV_LAYER_TCP),
	KIND(IBV_FLOW_SPEC_UDP, ibv_flow_spec_tcp_udp, TRANSPORT, SV_LAYER_UDP),
	KIND(IBV_FLOW_SPEC_ACTION_TAG, ibv_flow_spec_action_tag, TAG, 0),
	KIND(IBV_FLOW_SPEC_ACTION_DROP, ibv_flow_spec_action_drop, DROP, 0),
	KIND(IBV_FLOW_SPEC_ACTION_COUNT, ibv_flow_spec_counter_action, COUNT, 0),
#undef KIND
};

static const struct kind *kind_of(uint32_t type)
{
	for (const struct kind *kind = kinds; kind < kinds + SV_COUNT(kinds); kind++)
		if (kind->type == type)
			return kind;
	return NULL;
}

static void take_field(void *to_value, void *to_mask, const void *value, const void *mask, size_t size)
{
	memcpy(to_mask, mask, size);
	for (size_t i = 0; i < size; i++)
		((uint8_t *)to_value)[i] = ((const uint8_t *)value)[i] & ((const uint8_t *)mask)[i];
}

static void take_spec(const struct ibv_flow_spec *spec, struct sv_flow_rule *rule, struct sv_flow_actions *actions)
{
#define TAKE(ours, part, theirs)                                                                                       \
	take_field(&rule->value.ours, &rule->mask.ours, &spec->part.val.theirs, &spec->part.mask.theirs,               \
		   sizeof(spec->part.val.theirs))
	switch (spec->hdr.type) {
	case IBV_FLOW_SPEC_ETH:
		TAKE(dst_mac, eth, dst_mac);
		TAKE(src_mac, eth, src_mac);
		TAKE(ether_type, eth, ether_type);
		TAKE(vlan_tag, eth, vlan_tag);
		rule->value.layers |= rule->mask.vlan_tag ? SV_LAYER_VLAN : 0;
		break;
	case IBV_FLOW_SPEC_IPV4:
		TAKE(src_ip, ipv4, src_ip);
		TAKE(dst_ip, ipv4, dst_ip);
		break;
	case IBV_FLOW_SPEC_IPV4_EXT:
		TAKE(src_ip, ipv4_ext, src_ip);
		TAKE(dst_ip, ipv4_ext, dst_ip);
		TAKE(protocol, ipv4_ext, proto);
		TAKE(tos, ipv4_ext, tos);
		TAKE(ttl, ipv4_ext, ttl);
		TAKE(ip_flags, ipv4_ext, flags);
		break;
	case IBV_FLOW_SPEC_IPV6:
		TAKE(src_ip, ipv6, src_ip);
		TAKE(dst_ip, ipv6, dst_ip);
		TAKE(flow_label, ipv6, flow_label);
		TAKE(protocol, ipv6, next_hdr);
		TAKE(tos, ipv6, traffic_class);
		TAKE(ttl, ipv6, hop_limit);
		break;
	case IBV_FLOW_SPEC_TCP:
	case IBV_FLOW_SPEC_UDP:
		TAKE(src_port, tcp_udp, src_port);
		TAKE(dst_port, tcp_udp, dst_port);
		break;
	case IBV_FLOW_SPEC_ACTION_TAG:
		actions->tag = spec->flow_tag.tag_id;
		break;
	case IBV_FLOW_SPEC_ACTION_COUNT:
		actions->counters = spec->flow_count.counters;
		break;
	default:
		rule->drop = true;
	}
#undef TAKE
}

/* The specs lie end to end, so none need be aligned. */
static int read_specs(const struct ibv_flow_attr *attr, struct sv_flow_rule *rule, struct sv_flow_actions *actions,
		      struct sv_why *why)
{
	const char *at = (const char *)(attr + 1);
	unsigned places = 0;

	for (unsigned i = 0; i < attr->num_of_specs; i++) {
		struct ibv_flow_spec spec;
		const struct kind *kind;

		memcpy(&spec, at, sizeof(spec.hdr));
		if (!(kind = kind_of(spec.hdr.type)))
			return sv_refuse(why, SV_UNSUPPORTED, "spec %u has type %#x, which the device does not have", i,
					 spec.hdr.type);
		if (spec.hdr.size != kind->size)
			return sv_refuse(why, SV_BAD_ARGUMENT, "spec %u has size %u; that of %s is %zu", i,
					 spec.hdr.size, kind->name, kind->size);
		if (places & 1U << kind->place)
			return sv_refuse(why, SV_BAD_ARGUMENT, "spec %u, %s, is the second for its layer or action", i,
					 kind->name);
		places |= 1U << kind->place;
		memcpy(&spec, at, kind->size);
		take_spec(&spec, rule, actions);
		rule->value.layers |= kind->layer;
		at += kind->size;
	}
	rule->mask.layers = rule->value.layers;
	if ((places & 1U << COUNT) && !actions->counters)
		return sv_refuse(why, SV_BAD_ARGUMENT, "IBV_FLOW_SPEC_ACTION_COUNT has no counters");
	return 0;
}

/* A rule that no frame can match is a mistake, most often of byte order. */
static int check_possible(const struct sv_flow_rule *rule, struct sv_why *why)
{
	const struct sv_flow_key *value = &rule->value, *mask = &rule->mask;
	uint16_t ether_type = value->layers & SV_LAYER_IPV4 ? ETHERTYPE_IP : ETHERTYPE_IPV6;
	uint8_t protocol = value->layers & SV_LAYER_TCP ? IPPROTO_TCP : IPPROTO_UDP;

	if ((value->layers & (SV_LAYER_IPV4 | SV_LAYER_IPV6)) &&
	    (htobe16(ether_type) & mask->ether_type) != value->ether_type)
		return sv_refuse(why, SV_BAD_ARGUMENT,
				 "ether_type is 0x%04x in network order, but the IP spec needs 0x%04x",
				 be16toh(value->ether_type), ether_type);
	if ((value->layers & (SV_LAYER_TCP | SV_LAYER_UDP)) && (protocol & mask->protocol) != value->protocol)
		return sv_refuse(why, SV_BAD_ARGUMENT, "the IP spec has protocol %u, but the spec of ports needs %u",
				 value->protocol, protocol);
	if (be32toh(value->flow_label) > MAX_FLOW_LABEL || value->ip_flags > IP_FLAGS)
		return sv_refuse(why, SV_BAD_ARGUMENT,
				 "flow_label has 20 bits in network order, and IPv4's flags have 3");
	return 0;
}

static int check_attr(const struct ibv_flow_attr *attr, struct sv_why *why)
{
	if (attr->comp_mask || (attr->flags & ~(IBV_FLOW_ATTR_FLAGS_DONT_TRAP | IBV_FLOW_ATTR_FLAGS_EGRESS)))
		return sv_refuse(why, SV_BAD_ARGUMENT, "comp_mask is %#x and flags %#x; one has an unknown bit",
				 attr->comp_mask, attr->flags);
	if ((unsigned)attr->type > IBV_FLOW_ATTR_SNIFFER)
		return sv_refuse(why, SV_BAD_ARGUMENT, "type is %u, which is no type of rule", attr->type);
	if (attr->flags && attr->type != IBV_FLOW_ATTR_NORMAL)
		return sv_refuse(why, SV_BAD_ARGUMENT, "flags is %#x; only IBV_FLOW_ATTR_NORMAL takes any",
				 attr->flags);
	return 0;
}

int sv_flow_rule_read(const struct ibv_flow_attr *attr, struct sv_flow_rule *rule, struct sv_flow_actions *actions,
		      struct sv_why *why)
{
	int error = check_attr(attr, why);

	*actions = (struct sv_flow_actions){ 0 };
	*rule = (struct sv_flow_rule){
		.priority = attr->priority,
		.type = (uint8_t)attr->type,
		.dont_trap = (attr->flags & IBV_FLOW_ATTR_FLAGS_DONT_TRAP) != 0,
		.egress = (attr->flags & IBV_FLOW_ATTR_FLAGS_EGRESS) != 0,
	};
	if (error || (error = read_specs(attr, rule, actions, why)))
		return error;
	if (actions->tag > MAX_TAG)
		return sv_refuse(why, SV_BAD_ARGUMENT, "tag_id is %#x; the most is %#x", actions->tag, MAX_TAG);
	if (attr->type == IBV_FLOW_ATTR_NORMAL)
		return check_possible(rule, why);
	/* The other types match by their type alone, and keep only the actions. */
	rule->value = rule->mask = (struct sv_flow_key){ .dst_mac = { attr->type == IBV_FLOW_ATTR_MC_DEFAULT } };
	return 0;
}
