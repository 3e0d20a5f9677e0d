/* Address handles, and the rules that turn an ibv_ah_attr into a route and a GRH into an ibv_ah_attr. */
#pragma once

#include "core/pd.h"

#define SV_GRH_BYTES 40

struct sv_ah {
	struct ibv_ah ibv;
	struct sv_route route;
	struct sv_object object;
};

static inline struct sv_ah *sv_ah_of(struct ibv_ah *ah)
{
	return (struct sv_ah *)ah;
}

static inline bool sv_gid_in_use(const struct sv_gid *gid)
{
	return !sv_gid_equal(gid->raw, (const uint8_t[16]){ 0 });
}

/* The index of a GID in the port's table, or -1. */
int sv_gid_index(const struct sv_device *device, const uint8_t gid[16]);

int sv_check_port(struct sv_adapter *adapter, const char *name, uint32_t port);
int sv_check_port_of(struct sv_adapter *adapter, const char *name, uint32_t port, unsigned count);
int sv_route_create(struct sv_device *device, const struct ibv_ah_attr *attr, struct sv_route *route);
int sv_ah_create(struct ibv_pd *pd, const struct ibv_ah_attr *attr, struct sv_ah **made);
void sv_ah_destroy(struct sv_ah *ah);

/* The 40 bytes that precede a datagram. Over IPv4 on Ethernet they end in an IPv4 header. */
void sv_grh_write(const struct sv_device *device, const struct sv_path *path, uint32_t payload_length, bool immediate,
		  uint8_t grh[SV_GRH_BYTES]);
/* The way back to the sender of a datagram. */
int sv_grh_reverse(struct sv_device *device, const struct ibv_wc *wc, const struct ibv_grh *grh,
		   struct ibv_ah_attr *attr);
