/* What the device allows, and what it refuses. A profile overlays the defaults, and but for adding ports may only lower
 * a limit. */
#pragma once

#include "base/compiler.h"

/* Sizes that the code is built for. */
#define SV_MAX_SGE 32
#define SV_MAX_RD_ATOMIC 16
#define SV_MAX_GIDS 32
#define SV_MAX_TAG_SGE 4
#define SV_MAX_PORTS 8
#define SV_MAX_FLOWS 4096
#define SV_MAX_RATE_KBPS 100000000

/* The protocol has 3 bits for a retry count, and 5 for a timer. */
#define SV_MAX_RETRY_COUNT 7
#define SV_MAX_TIMER 31

struct sv_limits {
	uint32_t vendor_id, vendor_part_id;
	uint32_t max_qp, max_qp_wr, max_sge, max_sge_rd, max_inline_data, max_qp_rd_atom;
	uint32_t max_inline_data_ud;
	uint32_t phys_port_cnt, ports_down; /* the second has a bit for each, the lowest for port 1 */
	uint32_t max_cq, max_cqe;
	uint32_t max_pd, max_mr, max_mw, max_ah;
	uint32_t max_srq, max_srq_wr, max_srq_sge; /* max_srq 0: no SRQs */
	uint32_t max_mcast_grp, max_mcast_qp_attach;
	uint32_t max_num_tags, max_tag_ops, max_tag_sge, max_rndv_hdr_size; /* max_num_tags 0: no tag matching */
	uint32_t max_mtu;                                                   /* in bytes */
	uint32_t max_msg_sz;
	uint32_t max_flows, max_rwq_indirection_tables; /* the second 0: no work queues either */
	uint32_t cq_wc_flags;                           /* those that ibv_create_cq_ex accepts */
	uint64_t max_mr_size, max_dm_size;

	bool uc, xrc, atomics, atomic_write, on_demand_paging, timestamps, extended_cq, extended_qp;
	bool cq_ignore_overrun, parent_domains, resize_cq, resize_srq, rereg_mr, null_mr;
	bool global_atomics; /* they are said to be atomic against the processor too, as here they always are */
	bool raw_packets, flow_counters, dmabuf, dma_handles, shared_objects;
	bool ethernet;                 /* the port is Ethernet even without --roce */
	bool timestamps_exclude_lid;   /* a CQ cannot have timestamps together with slid or sl */
	bool link_local_or_ipv4_peers; /* address handles refuse routed IPv6 */
};

extern const struct sv_limits sv_default_limits;

static inline uint32_t sv_max_inline(const struct sv_limits *limits, bool datagram)
{
	return (uint32_t)sv_min(limits->max_inline_data, datagram ? limits->max_inline_data_ud : UINT32_MAX);
}

/* Whether the profile leaves this port without a cable. */
static inline bool sv_port_is_unplugged(const struct sv_limits *limits, unsigned port)
{
	return port >= 1 && port <= SV_MAX_PORTS && (limits->ports_down >> (port - 1) & 1);
}

/* The port that rdma_cm uses. */
static inline uint8_t sv_first_plugged_port(const struct sv_limits *limits)
{
	unsigned port = (unsigned)__builtin_ctz(~limits->ports_down) + 1;

	return port <= limits->phys_port_cnt ? (uint8_t)port : 1;
}
