/* Addresses: where a packet comes from and goes to, and how object numbers name a process. */
#pragma once

#include "base/compiler.h"

#include <string.h>

#define SV_MAX_DEVICES 8
#define SV_ANY_DEVICE 0xff

/* The top byte of a 24-bit QP or SRQ number is its process's slot on the fabric. No process owns slot 0. */
#define SV_SLOTS 256
#define SV_NUMBERS_PER_SLOT 65536
#define SV_GSI_QP 1
#define SV_GSI_QKEY 0x80010000U
#define SV_MULTICAST_QP 0xffffffU
#define SV_FIRST_MULTICAST_LID 0xc000

static inline unsigned sv_slot_of(uint32_t number)
{
	return (number >> 16) & 0xff;
}

static inline unsigned sv_index_of(uint32_t number)
{
	return number & 0xffff;
}

/* The next three bits of a QP's number name a shard of that process: its own, or one that has lent it the number. */
#define SV_SHARDS 8
#define SV_QPS_PER_SHARD (SV_NUMBERS_PER_SLOT / SV_SHARDS)
#define SV_ENDPOINTS (SV_SLOTS * SV_SHARDS)

static inline unsigned sv_shard_of(uint32_t qp_num)
{
	return qp_num / SV_QPS_PER_SHARD % SV_SHARDS;
}

/* An endpoint is one shard of one process, and so one end of a link. */
static inline unsigned sv_endpoint(unsigned slot, unsigned shard)
{
	return slot * SV_SHARDS + shard;
}

static inline unsigned sv_endpoint_of(uint32_t qp_num)
{
	return qp_num / SV_QPS_PER_SHARD % SV_ENDPOINTS;
}

static inline unsigned sv_endpoint_slot(unsigned endpoint)
{
	return endpoint / SV_SHARDS;
}

/* In the direction of travel: the source is always the sender. */
struct sv_path {
	uint8_t sgid[16], dgid[16];
	uint32_t flow_label;
	uint32_t ifindex; /* the interface of the local address; 0 if unknown */
	uint16_t slid, dlid;
	uint8_t sl, hop_limit, traffic_class;
	uint8_t global; /* the GIDs count */
};

enum sv_route_kind {
	SV_ROUTE_NONE,  /* nothing has that address */
	SV_ROUTE_LOCAL, /* a process on this fabric */
	SV_ROUTE_WIRE,  /* another host */
	SV_ROUTE_GROUP, /* multicast */
};

struct sv_route {
	struct sv_path path;
	uint8_t kind;   /* enum sv_route_kind */
	uint8_t device; /* of a local destination, or SV_ANY_DEVICE when an IP address names it */
};

static inline bool sv_gid_is_ipv4(const uint8_t gid[16])
{
	static const uint8_t prefix[12] = { [10] = 0xff, [11] = 0xff };

	return !memcmp(gid, prefix, sizeof(prefix));
}

/* Both forms of an IPv4 group: ::ffff:a.b.c.d and ff0e::ffff:a.b.c.d. */
static inline bool sv_gid_is_ipv4_group(const uint8_t gid[16])
{
	static const uint8_t prefix[12] = { 0xff, 0x0e, [10] = 0xff, [11] = 0xff };

	return (sv_gid_is_ipv4(gid) || !memcmp(gid, prefix, sizeof(prefix))) && (gid[12] & 0xf0) == 0xe0;
}

static inline bool sv_gid_is_group(const uint8_t gid[16])
{
	return gid[0] == 0xff || sv_gid_is_ipv4_group(gid);
}

static inline bool sv_gid_is_link_local(const uint8_t gid[16])
{
	static const uint8_t prefix[8] = { 0xfe, 0x80 };

	return !memcmp(gid, prefix, sizeof(prefix));
}

static inline bool sv_gid_equal(const uint8_t a[16], const uint8_t b[16])
{
	return !memcmp(a, b, 16);
}

struct sv_gid_text {
	char text[48];
};

/* For messages: dotted for IPv4, otherwise IPv6's short form. */
struct sv_gid_text sv_gid_text(const uint8_t gid[16]);
