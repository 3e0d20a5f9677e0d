/* The IP CM service (IBA annex A11): how a REQ or SIDR_REQ carries IP addresses and ports. */
#pragma once

#include "packet/mad.h"

/* The header takes this much from the front of the request's private data. */
#define SV_MAD_IP_BYTES 36

struct sv_mad_ip {
	bool is_ipv6;
	uint16_t port_space;
	uint16_t source_port, destination_port;
	uint8_t source[16], destination[16]; /* IPv4 addresses are in their IPv6-mapped form */
};

/* Sets the request's service ID and the front of its private data. */
void sv_mad_ip_put(const struct sv_mad_ip *ip, struct sv_mad *request);

/* False if the request is for some other kind of service. */
bool sv_mad_ip_get(const struct sv_mad *request, struct sv_mad_ip *ip);
