/* The reverse of ibv_query_device_ex and ibv_query_port. */
#include "hardware/limits.h"

void sv_limits_from_device(struct sv_limits *limits, const struct ibv_device_attr_ex *device)
{
	const struct ibv_device_attr *attr = &device->orig_attr;

#define TAKE(field) (limits->field = (uint32_t)attr->field)
	TAKE(vendor_id);
	TAKE(vendor_part_id);
	TAKE(max_qp);
	TAKE(max_qp_wr);
	TAKE(max_sge);
	TAKE(max_sge_rd);
	TAKE(max_cq);
	TAKE(max_cqe);
	TAKE(max_pd);
	TAKE(max_mr);
	TAKE(max_mw);
	TAKE(max_ah);
	TAKE(max_srq);
	TAKE(max_srq_wr);
	TAKE(max_srq_sge);
	TAKE(max_mcast_grp);
	TAKE(max_mcast_qp_attach);
#undef TAKE
	/* Ours has one limit for both directions. */
	limits->max_qp_rd_atom = (uint32_t)sv_max((uint32_t)attr->max_qp_rd_atom, (uint32_t)attr->max_qp_init_rd_atom);
	limits->max_mr_size = attr->max_mr_size;
	limits->max_dm_size = device->max_dm_size;
	limits->max_num_tags = device->tm_caps.max_num_tags;
	limits->max_tag_ops = device->tm_caps.max_ops;
	limits->max_tag_sge = device->tm_caps.max_sge;
	limits->max_rndv_hdr_size = device->tm_caps.max_rndv_hdr_size;
	limits->xrc = attr->device_cap_flags & IBV_DEVICE_XRC;
	limits->atomics = attr->atomic_cap != IBV_ATOMIC_NONE;
	limits->global_atomics = attr->atomic_cap == IBV_ATOMIC_GLOB;
	limits->resize_srq = attr->device_cap_flags & IBV_DEVICE_SRQ_RESIZE;
	limits->on_demand_paging = device->odp_caps.general_caps & IBV_ODP_SUPPORT;
	limits->timestamps = device->completion_timestamp_mask;
}

void sv_limits_from_port(struct sv_limits *limits, const struct ibv_port_attr *port)
{
	if (port->max_mtu >= IBV_MTU_256 && port->max_mtu <= IBV_MTU_4096)
		limits->max_mtu = 128U << port->max_mtu;
	if (port->max_msg_sz)
		limits->max_msg_sz = port->max_msg_sz;
	limits->ethernet = port->link_layer == IBV_LINK_LAYER_ETHERNET;
}
