/* The IP and UDP headers around a RoCEv2 packet. The kernel writes them; we need them for the ICRC and for captures. */
#pragma once

#include "base/path.h"

#define SV_ROCE_PORT 4791
#define SV_IPV4_HEADER 20
#define SV_IPV6_HEADER 40
#define SV_UDP_HEADER 8
#define SV_FLOW_LABEL_MASK 0xfffffU
#define SV_ENVELOPE_MAX (SV_IPV6_HEADER + SV_UDP_HEADER)

struct sv_envelope {
	const struct sv_path *path;
	uint16_t src_port;
	uint16_t id; /* the IPv4 identification */
};

static inline bool sv_path_is_ipv4(const struct sv_path *path)
{
	return sv_gid_is_ipv4(path->dgid) || (path->dgid[0] == 0xff && sv_gid_is_ipv4_group(path->dgid));
}

/* Writes the headers for a UDP payload of `size` bytes, with no UDP checksum, and returns their length. */
size_t sv_envelope_write(const struct sv_envelope *envelope, size_t size, uint8_t *out);

/* The same, with all ones in each field that a router may change, as the ICRC wants them. */
size_t sv_envelope_write_masked(const struct sv_envelope *envelope, size_t size, uint8_t *out);
