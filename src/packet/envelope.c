/* IPv4, IPv6 and UDP headers. */
#include "packet/envelope.h"

#include "packet/wire_order.h"

#define PROTOCOL_UDP 17
#define IPV4_DONT_FRAGMENT 0x4000
#define IPV4_CHECKSUM_AT 10

/* `mask` is all ones or zero, and covers the fields that change in flight. */
static sv_always_inline size_t write_headers(const struct sv_envelope *envelope, size_t size, uint8_t *out,
					     uint32_t mask)
{
	const struct sv_path *path = envelope->path;
	uint8_t traffic_class = path->traffic_class | (uint8_t)mask, hop_limit = path->hop_limit | (uint8_t)mask;
	uint8_t *at = out;

	if (sv_path_is_ipv4(path)) {
		sv_put16(&at, 0x4500 | traffic_class);
		sv_put16(&at, (uint16_t)(SV_IPV4_HEADER + SV_UDP_HEADER + size));
		sv_put16(&at, envelope->id);
		sv_put16(&at, IPV4_DONT_FRAGMENT);
		sv_put16(&at, (uint16_t)(hop_limit << 8 | PROTOCOL_UDP));
		sv_put16(&at, (uint16_t)mask);
		sv_put_bytes(&at, path->sgid + 12, 4);
		sv_put_bytes(&at, path->dgid + 12, 4);
	} else {
		sv_put32(&at,
			 6U << 28 | (uint32_t)traffic_class << 20 | ((path->flow_label | mask) & SV_FLOW_LABEL_MASK));
		sv_put16(&at, (uint16_t)(SV_UDP_HEADER + size));
		sv_put16(&at, PROTOCOL_UDP << 8 | hop_limit);
		sv_put_bytes(&at, path->sgid, 16);
		sv_put_bytes(&at, path->dgid, 16);
	}
	sv_put16(&at, envelope->src_port);
	sv_put16(&at, SV_ROCE_PORT);
	sv_put16(&at, (uint16_t)(SV_UDP_HEADER + size));
	sv_put16(&at, (uint16_t)mask);
	return (size_t)(at - out);
}

static uint16_t ipv4_checksum(const uint8_t header[SV_IPV4_HEADER])
{
	uint32_t sum = 0;

	for (size_t i = 0; i < SV_IPV4_HEADER; i += 2)
		sum += (uint32_t)header[i] << 8 | header[i + 1];
	while (sum >> 16)
		sum = (sum & 0xffff) + (sum >> 16);
	return (uint16_t)~sum;
}

size_t sv_envelope_write(const struct sv_envelope *envelope, size_t size, uint8_t *out)
{
	size_t length = write_headers(envelope, size, out, 0);
	uint8_t *checksum = out + IPV4_CHECKSUM_AT;

	if (sv_path_is_ipv4(envelope->path))
		sv_put16(&checksum, ipv4_checksum(out));
	return length;
}

size_t sv_envelope_write_masked(const struct sv_envelope *envelope, size_t size, uint8_t *out)
{
	return write_headers(envelope, size, out, UINT32_MAX);
}
