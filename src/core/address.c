/* Address handles and global route headers. */
#include "core/address.h"

#include <endian.h>

enum {
	SL_MASK = 0xf, /* Linux does not look at the other bits */
	FLOW_LABEL_MASK = 0xfffff,
	IPV4_AT = 20, /* in the 40 bytes */
	IPV4_BYTES = 20,
	UDP_BYTES = 8,
	DATAGRAM_OVERHEAD = 12 + 8 + 4, /* BTH, DETH and ICRC */
	NEXT_HEADER_IBA = 0x1b,
	NEXT_HEADER_UDP = 17,
};

int sv_gid_index(const struct sv_device *device, const uint8_t gid[16])
{
	for (int i = 0; i < SV_MAX_GIDS; i++)
		if (sv_gid_in_use(&device->gids[i]) && sv_gid_equal(device->gids[i].raw, gid))
			return i;
	return -1;
}

int sv_check_port_of(struct sv_adapter *adapter, const char *name, uint32_t port, unsigned count)
{
	if (port >= 1 && port <= count)
		return 0;
	return sv_refuse(sv_why(adapter), SV_BAD_ARGUMENT, "%s is %u; ports count from 1, and phys_port_cnt is %u",
			 name, port, count);
}

int sv_check_port(struct sv_adapter *adapter, const char *name, uint32_t port)
{
	return sv_check_port_of(adapter, name, port, adapter->limits.phys_port_cnt);
}

static int with_gid_table(const struct sv_device *device, int error)
{
	sv_why_add(sv_why(device->adapter), "; the GID table has");
	for (int i = 0; i < SV_MAX_GIDS; i++)
		if (sv_gid_in_use(&device->gids[i]))
			sv_why_add(sv_why(device->adapter), " [%d] %s", i, sv_gid_text(device->gids[i].raw).text);
	return error;
}

static int check_grh(struct sv_device *device, const struct ibv_global_route *grh)
{
	struct sv_why *why = sv_why(device->adapter);
	const uint8_t *dgid = grh->dgid.raw;

	if (grh->sgid_index >= SV_MAX_GIDS || !sv_gid_in_use(&device->gids[grh->sgid_index]))
		return with_gid_table(device, sv_refuse(why, SV_BAD_ADDRESS,
							"grh.sgid_index is %u, which is not in use", grh->sgid_index));
	if (!device->ethernet || sv_gid_is_group(dgid))
		return 0;
	if (sv_gid_equal(dgid, (const uint8_t[16]){ 0 }))
		return with_gid_table(device, sv_refuse(why, SV_BAD_ADDRESS, "grh.dgid is all zeros"));
	if (device->adapter->limits.link_local_or_ipv4_peers && !sv_gid_is_ipv4(dgid) && !sv_gid_is_link_local(dgid))
		return sv_refuse(why, SV_BAD_ADDRESS, "grh.dgid is %s; this adapter takes only fe80::/64 and IPv4",
				 sv_gid_text(dgid).text);
	if (sv_gid_is_ipv4(dgid) != sv_gid_is_ipv4(device->gids[grh->sgid_index].raw))
		return with_gid_table(device,
				      sv_refuse(why, SV_BAD_ADDRESS,
						"grh.dgid is %s, and grh.sgid_index %u is of the other IP family",
						sv_gid_text(dgid).text, grh->sgid_index));
	return 0;
}

int sv_route_create(struct sv_device *device, const struct ibv_ah_attr *attr, struct sv_route *route)
{
	struct sv_adapter *adapter = device->adapter;
	struct sv_path *path = &route->path;
	int error;

	if ((error = sv_check_port(adapter, "ah_attr.port_num", attr->port_num)) ||
	    (attr->is_global && (error = check_grh(device, &attr->grh))))
		return error;
	if (device->ethernet && !attr->is_global)
		return with_gid_table(device,
				      sv_refuse(sv_why(adapter), SV_BAD_ADDRESS,
						"ah_attr.is_global is 0, but a GRH is required on an Ethernet port"));
	*route = (struct sv_route){ .path.sl = attr->sl & SL_MASK, .path.global = !!attr->is_global };
	if (!device->ethernet) {
		path->slid = device->lid;
		path->dlid = attr->dlid;
	}
	memcpy(path->sgid, device->gids[attr->is_global ? attr->grh.sgid_index : 0].raw, 16);
	if (attr->is_global) {
		memcpy(path->dgid, attr->grh.dgid.raw, 16);
		path->ifindex = device->gids[attr->grh.sgid_index].ifindex;
		path->flow_label = attr->grh.flow_label & FLOW_LABEL_MASK;
		path->hop_limit = attr->grh.hop_limit;
		path->traffic_class = attr->grh.traffic_class;
	}
	adapter->ops->route(device, route);
	return 0;
}

int sv_ah_create(struct ibv_pd *pd, const struct ibv_ah_attr *attr, struct sv_ah **made)
{
	struct sv_device *device = sv_context_of(pd->context)->device;
	struct sv_route route;
	int error = sv_route_create(device, attr, &route);
	struct sv_ah *ah = error ? NULL : SV_OBJECT_CREATE(pd->context, SV_KIND_AH, struct sv_ah, &error);

	if (!ah)
		return error;
	ah->ibv = (struct ibv_ah){ .context = pd->context, .pd = pd, .handle = ++device->adapter->last_handle };
	ah->route = route;
	sv_pd_of(pd)->object.users++;
	*made = ah;
	return 0;
}

void sv_ah_destroy(struct sv_ah *ah)
{
	sv_pd_of(ah->ibv.pd)->object.users--;
	sv_object_destroy(ah->ibv.context, SV_KIND_AH, &ah->object, ah);
}

static uint16_t ipv4_sum(const uint8_t *header)
{
	uint32_t sum = 0;

	for (unsigned i = 0; i < IPV4_BYTES; i += 2)
		sum += (uint32_t)header[i] << 8 | header[i + 1];
	sum = (sum & 0xffff) + (sum >> 16);
	return (uint16_t) ~(sum + (sum >> 16));
}

static void write_ipv4(const struct sv_path *path, uint32_t length, uint8_t *ip)
{
	uint16_t total = htobe16((uint16_t)(IPV4_BYTES + length)), sum;

	ip[0] = 0x45;
	ip[1] = path->traffic_class;
	memcpy(ip + 2, &total, 2);
	ip[6] = 0x40; /* don't fragment */
	ip[8] = path->hop_limit;
	ip[9] = NEXT_HEADER_UDP;
	memcpy(ip + 12, path->sgid + 12, 4);
	memcpy(ip + 16, path->dgid + 12, 4);
	sum = htobe16(ipv4_sum(ip));
	memcpy(ip + 10, &sum, 2);
}

void sv_grh_write(const struct sv_device *device, const struct sv_path *path, uint32_t payload_length, bool immediate,
		  uint8_t out[SV_GRH_BYTES])
{
	uint32_t length = (uint32_t)sv_round_up(payload_length, 4) + DATAGRAM_OVERHEAD + (immediate ? 4 : 0) +
			  (device->ethernet ? UDP_BYTES : 0);
	struct ibv_grh grh = {
		.version_tclass_flow = htobe32(6U << 28 | (uint32_t)path->traffic_class << 20 | path->flow_label),
		.paylen = htobe16((uint16_t)length),
		.next_hdr = device->ethernet ? NEXT_HEADER_UDP : NEXT_HEADER_IBA,
		.hop_limit = path->hop_limit,
	};

	if (device->ethernet && sv_gid_is_ipv4(path->sgid)) {
		memset(out, 0, SV_GRH_BYTES);
		write_ipv4(path, length, out + IPV4_AT);
		return;
	}
	memcpy(grh.sgid.raw, path->sgid, 16);
	memcpy(grh.dgid.raw, path->dgid, 16);
	memcpy(out, &grh, SV_GRH_BYTES);
}

static struct sv_path read_grh(const struct sv_device *device, const struct ibv_grh *grh)
{
	const uint8_t *ip = (const uint8_t *)grh + IPV4_AT;
	struct sv_path path = { .sgid = { [10] = 0xff, 0xff }, .dgid = { [10] = 0xff, 0xff } };
	uint32_t first = be32toh(grh->version_tclass_flow);

	if (device->ethernet && first >> 28 != 6 && ip[0] == 0x45 && !ipv4_sum(ip)) {
		memcpy(path.sgid + 12, ip + 12, 4);
		memcpy(path.dgid + 12, ip + 16, 4);
		path.traffic_class = ip[1];
	} else {
		memcpy(path.sgid, grh->sgid.raw, 16);
		memcpy(path.dgid, grh->dgid.raw, 16);
		path.traffic_class = (uint8_t)(first >> 20);
		path.flow_label = first & FLOW_LABEL_MASK;
	}
	return path;
}

/* A reply to a multicast goes from the first address of the sender's family. */
static int reply_gid_index(const struct sv_device *device, const struct sv_path *path)
{
	if (!sv_gid_is_group(path->dgid))
		return sv_gid_index(device, path->dgid);
	for (int i = 0; i < SV_MAX_GIDS; i++)
		if (sv_gid_in_use(&device->gids[i]) &&
		    sv_gid_is_ipv4(device->gids[i].raw) == sv_gid_is_ipv4(path->sgid))
			return i;
	return -1;
}

int sv_grh_reverse(struct sv_device *device, const struct ibv_wc *wc, const struct ibv_grh *grh,
		   struct ibv_ah_attr *attr)
{
	struct sv_path path;
	int index;

	*attr = (struct ibv_ah_attr){ .dlid = wc->slid, .src_path_bits = wc->dlid_path_bits, .port_num = 1 };
	attr->sl = device->ethernet ? 0 : wc->sl; /* on Ethernet wc->sl is the packet's type */
	if (!(wc->wc_flags & IBV_WC_GRH))
		return 0;
	if (!grh)
		return sv_refuse(sv_why(device->adapter), SV_BAD_ADDRESS, "wc_flags has IBV_WC_GRH, but grh is NULL");
	path = read_grh(device, grh);
	index = reply_gid_index(device, &path);
	if (index < 0)
		return with_gid_table(device, sv_refuse(sv_why(device->adapter), SV_BAD_ADDRESS,
							"the GRH's destination %s is not this port's",
							sv_gid_text(path.dgid).text));
	attr->is_global = 1;
	memcpy(attr->grh.dgid.raw, path.sgid, 16);
	attr->grh.sgid_index = (uint8_t)index;
	attr->grh.flow_label = path.flow_label;
	attr->grh.traffic_class = path.traffic_class;
	attr->grh.hop_limit = 0xff;
	return 0;
}
