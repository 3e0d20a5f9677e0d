/* What a device says of itself. */
#include "device/port.h"
#include "diag/call_faults.h"
#include "os/system.h"
#include "raw/raw.h"
#include "verbs/call.h"
#include "verbs/ops.h"

#include <endian.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

/* Capabilities that older headers do not name. */
#define DEVICE_FLUSH_GLOBAL (UINT64_C(1) << 38)
#define DEVICE_ATOMIC_WRITE (UINT64_C(1) << 40)
#define ODP_FLUSH (1 << 6)
#define ODP_ATOMIC_WRITE (1 << 7)

#define ODP_MESSAGES (IBV_ODP_SUPPORT_SEND | IBV_ODP_SUPPORT_RECV | IBV_ODP_SUPPORT_SRQ_RECV)
#define ODP_ALL (ODP_MESSAGES | IBV_ODP_SUPPORT_WRITE | IBV_ODP_SUPPORT_READ | IBV_ODP_SUPPORT_ATOMIC)

enum {
	CLOCK_KHZ = 1000000,
	ACK_DELAY = 12 /* 17 ms */
};

static unsigned capabilities(const struct sv_limits *limits)
{
	return IBV_DEVICE_BAD_QKEY_CNTR | IBV_DEVICE_CURR_QP_STATE_MOD | IBV_DEVICE_PORT_ACTIVE_EVENT |
	       IBV_DEVICE_SYS_IMAGE_GUID | IBV_DEVICE_RC_RNR_NAK_GEN |
	       (limits->max_srq && limits->resize_srq ? IBV_DEVICE_SRQ_RESIZE : 0) |
	       (limits->xrc ? IBV_DEVICE_XRC : 0) |
	       (limits->max_mw ? IBV_DEVICE_MEM_WINDOW | IBV_DEVICE_MEM_WINDOW_TYPE_2B | IBV_DEVICE_MEM_MGT_EXTENSIONS
			       : 0);
}

static void describe(const struct sv_device *device, struct ibv_device_attr *attr)
{
	const struct sv_limits *limits = &device->adapter->limits;

	memset(attr, 0, sizeof(*attr));
	sv_firmware_version(attr->fw_ver, sizeof(attr->fw_ver));
	attr->node_guid = attr->sys_image_guid = htobe64(device->guid);
	attr->max_mr_size = limits->max_mr_size;
	attr->page_size_cap = ~((uint64_t)getpagesize() - 1);
	attr->vendor_id = limits->vendor_id;
	attr->vendor_part_id = limits->vendor_part_id;
	attr->hw_ver = 1;
	attr->device_cap_flags = capabilities(limits);
	if (sv_has_raw_packets(device))
		attr->device_cap_flags |=
			IBV_DEVICE_RAW_IP_CSUM | (limits->max_flows ? IBV_DEVICE_MANAGED_FLOW_STEERING : 0);
	attr->max_qp = (int)limits->max_qp;
	attr->max_qp_wr = (int)limits->max_qp_wr;
	attr->max_sge = (int)limits->max_sge;
	attr->max_sge_rd = (int)limits->max_sge_rd;
	attr->max_cq = (int)limits->max_cq;
	attr->max_cqe = (int)limits->max_cqe;
	attr->max_mr = (int)limits->max_mr;
	attr->max_mw = (int)limits->max_mw;
	attr->max_pd = (int)limits->max_pd;
	attr->max_ah = (int)limits->max_ah;
	attr->max_qp_rd_atom = attr->max_qp_init_rd_atom = (int)limits->max_qp_rd_atom;
	attr->max_res_rd_atom = (int)(limits->max_qp_rd_atom * limits->max_qp);
	attr->atomic_cap = !limits->atomics         ? IBV_ATOMIC_NONE
			   : limits->global_atomics ? IBV_ATOMIC_GLOB
						    : IBV_ATOMIC_HCA;
	attr->max_mcast_grp = (int)limits->max_mcast_grp;
	attr->max_mcast_qp_attach = (int)limits->max_mcast_qp_attach;
	attr->max_total_mcast_qp_attach = (int)(limits->max_mcast_grp * limits->max_mcast_qp_attach);
	attr->max_srq = (int)limits->max_srq;
	attr->max_srq_wr = (int)limits->max_srq_wr;
	attr->max_srq_sge = (int)limits->max_srq_sge;
	attr->max_pkeys = 1;
	attr->local_ca_ack_delay = ACK_DELAY;
	attr->phys_port_cnt = (uint8_t)sv_rt.node.adapter.limits.phys_port_cnt;
}

static void describe_extensions(const struct sv_limits *limits, struct ibv_device_attr_ex *attr)
{
	attr->device_cap_flags_ex = attr->orig_attr.device_cap_flags |
				    (limits->atomic_write ? DEVICE_ATOMIC_WRITE | DEVICE_FLUSH_GLOBAL : 0);
	attr->cq_mod_caps = (struct ibv_cq_moderation_caps){ UINT16_MAX, UINT16_MAX };
	attr->max_dm_size = limits->max_dm_size;
	SV_PHYS_PORT_CNT_EX(attr) = 1;
	if (limits->on_demand_paging) {
		uint32_t reliable = ODP_ALL | (limits->atomic_write ? ODP_FLUSH | ODP_ATOMIC_WRITE : 0);

		attr->odp_caps.general_caps = IBV_ODP_SUPPORT | IBV_ODP_SUPPORT_IMPLICIT;
		attr->odp_caps.per_transport_caps.rc_odp_caps = reliable;
		attr->odp_caps.per_transport_caps.uc_odp_caps = limits->uc ? ODP_MESSAGES | IBV_ODP_SUPPORT_WRITE : 0;
		attr->odp_caps.per_transport_caps.ud_odp_caps = ODP_MESSAGES;
		attr->xrc_odp_caps = limits->xrc ? reliable : 0;
	}
	if (limits->timestamps) {
		attr->completion_timestamp_mask = UINT64_MAX;
		attr->hca_core_clock = CLOCK_KHZ;
	}
	if (limits->max_num_tags)
		attr->tm_caps = (struct ibv_tm_caps){
			.max_rndv_hdr_size = limits->max_rndv_hdr_size,
			.max_num_tags = limits->max_num_tags,
			.flags = IBV_TM_CAP_RC,
			.max_ops = limits->max_tag_ops,
			.max_sge = limits->max_tag_sge,
		};
}

SV_EXPORT int ibv_query_device(struct ibv_context *context, struct ibv_device_attr *device_attr)
{
	int error = sv_call_begin(__func__, context);

	if (!error)
		describe(sv_context_of(context)->device, device_attr);
	return sv_call_end(__func__, error);
}

/* The caller's structure may be of an older or a newer release. */
static int query_device_ex(struct ibv_context *context, const struct ibv_query_device_ex_input *input,
			   struct ibv_device_attr_ex *out, size_t size)
{
	static const char verb[] = "ibv_query_device_ex";
	struct ibv_device_attr_ex attr;
	int error = sv_call_begin(verb, context);

	if (!error && input)
		error = sv_check_mask(&sv_rt.node.adapter, SV_BAD_ARGUMENT, "input->comp_mask", input->comp_mask, 0);
	if (!error) {
		memset(&attr, 0, sizeof(attr));
		describe(sv_context_of(context)->device, &attr.orig_attr);
		describe_extensions(&sv_rt.node.adapter.limits, &attr);
		sv_raw_describe(sv_context_of(context)->device, &attr);
		memcpy(memset(out, 0, size), &attr, sv_min(size, sizeof(attr)));
	}
	return sv_call_end(verb, error);
}

static int query_rt_values(struct ibv_context *context, struct ibv_values_ex *values)
{
	int error = sv_call_fault("ibv_query_rt_values_ex");
	sv_time now = sv_now();

	if (error)
		return error;
	if (!sv_adapter_of(context)->limits.timestamps)
		return EOPNOTSUPP;
	if (values->comp_mask & ~(uint32_t)IBV_VALUES_MASK_RAW_CLOCK)
		return EINVAL;
	/* Providers put the whole count of ticks in tv_nsec, and programs read it from there. */
	if (values->comp_mask)
		values->raw_clock = (struct timespec){ .tv_nsec = (long)now };
	return 0;
}

void sv_device_ops(struct verbs_context *verbs)
{
	verbs->context.ops._compat_query_device = ibv_query_device;
	verbs->query_device_ex = query_device_ex;
	verbs->query_rt_values = query_rt_values;
}
