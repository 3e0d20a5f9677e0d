/* The IP CM header: version, IP version, source port, then the two addresses, each right-aligned in 16 bytes. */
#include "packet/mad_ip.h"

#include <string.h>

enum {
	AT_VERSION = 0,
	AT_IP_VERSION = 1,
	AT_PORT = 2,
	AT_SOURCE = 4,
	AT_DESTINATION = 20
};

#define IPV4_OFFSET 12

static void put_address(uint8_t *field, const uint8_t address[16], bool is_ipv6)
{
	memcpy(field, address, 16);
	if (!is_ipv6)
		memset(field, 0, IPV4_OFFSET);
}

static void get_address(const uint8_t *field, uint8_t address[16], bool is_ipv6)
{
	static const uint8_t mapped_prefix[IPV4_OFFSET] = { [10] = 0xff, [11] = 0xff };

	memcpy(address, field, 16);
	if (!is_ipv6)
		memcpy(address, mapped_prefix, sizeof(mapped_prefix));
}

void sv_mad_ip_put(const struct sv_mad_ip *ip, struct sv_mad *request)
{
	uint8_t *header = request->private_data;

	request->service_id = (uint64_t)ip->port_space << 16 | ip->destination_port;
	header[AT_VERSION] = 0;
	header[AT_IP_VERSION] = (ip->is_ipv6 ? 6 : 4) << 4;
	header[AT_PORT] = (uint8_t)(ip->source_port >> 8);
	header[AT_PORT + 1] = (uint8_t)ip->source_port;
	put_address(header + AT_SOURCE, ip->source, ip->is_ipv6);
	put_address(header + AT_DESTINATION, ip->destination, ip->is_ipv6);
}

bool sv_mad_ip_get(const struct sv_mad *request, struct sv_mad_ip *ip)
{
	const uint8_t *header = request->private_data;
	unsigned ip_version = header[AT_IP_VERSION] >> 4;

	if (request->service_id >> 32 || header[AT_VERSION] || (ip_version != 4 && ip_version != 6))
		return false;
	ip->is_ipv6 = ip_version == 6;
	ip->port_space = (uint16_t)(request->service_id >> 16);
	ip->destination_port = (uint16_t)request->service_id;
	ip->source_port = (uint16_t)(header[AT_PORT] << 8 | header[AT_PORT + 1]);
	get_address(header + AT_SOURCE, ip->source, ip->is_ipv6);
	get_address(header + AT_DESTINATION, ip->destination, ip->is_ipv6);
	return true;
}
