/* The headers of an Ethernet frame, as far as steering, RSS and checksums read them. */
#pragma once

#include "base/compiler.h"

#define SV_ETHERNET_HEADER 14
#define SV_VLAN_OFFSET 12
#define SV_VLAN_BYTES 4

enum sv_layer {
	SV_LAYER_VLAN = 1 << 0,
	SV_LAYER_IPV4 = 1 << 1,
	SV_LAYER_IPV6 = 1 << 2,
	SV_LAYER_TCP = 1 << 3,
	SV_LAYER_UDP = 1 << 4,
};

/* All that a rule can ask about, in network order. The fields of a layer that is absent are zero. */
struct sv_flow_key {
	uint8_t dst_mac[6], src_mac[6];
	uint16_t ether_type; /* the one behind the VLAN tag */
	uint16_t vlan_tag;
	uint8_t src_ip[16], dst_ip[16]; /* IPv4 takes the first four bytes */
	uint32_t flow_label;
	uint16_t src_port, dst_port;
	uint8_t protocol, tos, ttl, ip_flags;
	uint32_t layers; /* enum sv_layer */
};

struct sv_headers {
	struct sv_flow_key key;
	uint32_t network, transport; /* where the IP header starts, and what follows it */
	uint32_t end;                /* of the IP packet; padding may follow */
};

/* The frame has an Ethernet header. A layer that is cut short or malformed is absent, and a fragment has no ports. */
void sv_headers_parse(const uint8_t *frame, uint32_t length, struct sv_headers *headers);
