/* Reading a frame's headers. Its bytes are untrusted. */
#include "flow/headers.h"

#include <endian.h>
#include <net/ethernet.h>
#include <netinet/in.h>
#include <string.h>

enum {
	IPV4_HEADER = 20,
	IPV6_HEADER = 40,
	IPV6_EXTENSION_UNIT = 8,
	TCP_HEADER = 20,
	UDP_HEADER = 8,
	IPV4_FRAGMENT = 0x3fff, /* "more fragments", and the offset */
};

static uint32_t read16(const uint8_t *at)
{
	return (uint32_t)at[0] << 8 | at[1];
}

static void parse_transport(const uint8_t *frame, struct sv_headers *headers)
{
	struct sv_flow_key *key = &headers->key;
	uint32_t length = headers->end - headers->transport;

	if (key->protocol == IPPROTO_TCP && length >= TCP_HEADER)
		key->layers |= SV_LAYER_TCP;
	else if (key->protocol == IPPROTO_UDP && length >= UDP_HEADER)
		key->layers |= SV_LAYER_UDP;
	else
		return;
	memcpy(&key->src_port, frame + headers->transport, 2);
	memcpy(&key->dst_port, frame + headers->transport + 2, 2);
}

/* Test programs often leave the length field at 0 or too large, and adapters steer their frames all the same. */
static uint32_t packet_end(uint32_t header_end, uint32_t stated_end, uint32_t length)
{
	return stated_end > header_end && stated_end < length ? stated_end : length;
}

static void parse_ipv4(const uint8_t *frame, uint32_t length, struct sv_headers *headers)
{
	const uint8_t *ip = frame + headers->network;
	struct sv_flow_key *key = &headers->key;
	uint32_t room = length - headers->network, size = room ? (ip[0] & 0xfU) * 4 : 0;

	if (size < IPV4_HEADER || size > room || ip[0] >> 4 != 4)
		return;
	key->layers |= SV_LAYER_IPV4;
	key->tos = ip[1];
	key->ip_flags = ip[6] >> 5;
	key->ttl = ip[8];
	key->protocol = ip[9];
	memcpy(key->src_ip, ip + 12, 4);
	memcpy(key->dst_ip, ip + 16, 4);
	headers->transport = headers->network + size;
	headers->end = packet_end(headers->transport, headers->network + read16(ip + 2), length);
	if (!(read16(ip + 6) & IPV4_FRAGMENT))
		parse_transport(frame, headers);
}

static void parse_ipv6(const uint8_t *frame, uint32_t length, struct sv_headers *headers)
{
	const uint8_t *ip = frame + headers->network;
	struct sv_flow_key *key = &headers->key;
	uint32_t at = headers->network + IPV6_HEADER;

	if (at > length || ip[0] >> 4 != 6)
		return;
	key->layers |= SV_LAYER_IPV6;
	key->tos = (uint8_t)(read16(ip) >> 4);
	key->flow_label = htobe32((ip[1] & 0xfU) << 16 | read16(ip + 2));
	key->protocol = ip[6];
	key->ttl = ip[7];
	memcpy(key->src_ip, ip + 8, 16);
	memcpy(key->dst_ip, ip + 24, 16);
	headers->end = packet_end(at, at + read16(ip + 4), length);
	while ((key->protocol == IPPROTO_HOPOPTS || key->protocol == IPPROTO_ROUTING ||
		key->protocol == IPPROTO_DSTOPTS) &&
	       at + IPV6_EXTENSION_UNIT <= headers->end &&
	       at + (frame[at + 1] + 1U) * IPV6_EXTENSION_UNIT <= headers->end) {
		key->protocol = frame[at];
		at += (frame[at + 1] + 1U) * IPV6_EXTENSION_UNIT;
	}
	headers->transport = at;
	parse_transport(frame, headers);
}

void sv_headers_parse(const uint8_t *frame, uint32_t length, struct sv_headers *headers)
{
	struct sv_flow_key *key = &headers->key;

	*headers = (struct sv_headers){ .network = SV_ETHERNET_HEADER };
	memcpy(key->dst_mac, frame, 6);
	memcpy(key->src_mac, frame + 6, 6);
	if (read16(frame + SV_VLAN_OFFSET) == ETHERTYPE_VLAN && length >= SV_ETHERNET_HEADER + SV_VLAN_BYTES) {
		key->layers = SV_LAYER_VLAN;
		memcpy(&key->vlan_tag, frame + SV_VLAN_OFFSET + 2, 2);
		headers->network += SV_VLAN_BYTES;
	}
	memcpy(&key->ether_type, frame + headers->network - 2, 2);
	if (key->ether_type == htobe16(ETHERTYPE_IP))
		parse_ipv4(frame, length, headers);
	else if (key->ether_type == htobe16(ETHERTYPE_IPV6))
		parse_ipv6(frame, length, headers);
}
