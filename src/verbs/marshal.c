/* Conversions between the kernel's structures and those of the verbs API. */
#include <infiniband/sa.h>
#include <infiniband/verbs.h>
#include <rdma/ib_user_sa.h>
#include <string.h>

#include "base/compiler.h"

SV_EXPORT void ibv_copy_ah_attr_from_kern(struct ibv_ah_attr *to, struct ib_uverbs_ah_attr *from)
{
	*to = (struct ibv_ah_attr){
		.grh.flow_label = from->grh.flow_label,
		.grh.sgid_index = from->grh.sgid_index,
		.grh.hop_limit = from->grh.hop_limit,
		.grh.traffic_class = from->grh.traffic_class,
		.dlid = from->dlid,
		.sl = from->sl,
		.src_path_bits = from->src_path_bits,
		.static_rate = from->static_rate,
		.is_global = from->is_global,
		.port_num = from->port_num,
	};
	memcpy(&to->grh.dgid, from->grh.dgid, sizeof(to->grh.dgid));
}

/* The caller has chosen qp_state, and it stays. */
SV_EXPORT void ibv_copy_qp_attr_from_kern(struct ibv_qp_attr *to, struct ib_uverbs_qp_attr *from)
{
	to->cur_qp_state = from->cur_qp_state;
	to->path_mtu = from->path_mtu;
	to->path_mig_state = from->path_mig_state;
	to->qkey = from->qkey;
	to->rq_psn = from->rq_psn;
	to->sq_psn = from->sq_psn;
	to->dest_qp_num = from->dest_qp_num;
	to->qp_access_flags = from->qp_access_flags;
	to->pkey_index = from->pkey_index;
	to->alt_pkey_index = from->alt_pkey_index;
	to->en_sqd_async_notify = from->en_sqd_async_notify;
	to->sq_draining = from->sq_draining;
	to->max_rd_atomic = from->max_rd_atomic;
	to->max_dest_rd_atomic = from->max_dest_rd_atomic;
	to->min_rnr_timer = from->min_rnr_timer;
	to->port_num = from->port_num;
	to->timeout = from->timeout;
	to->retry_cnt = from->retry_cnt;
	to->rnr_retry = from->rnr_retry;
	to->alt_port_num = from->alt_port_num;
	to->alt_timeout = from->alt_timeout;
	to->cap = (struct ibv_qp_cap){
		.max_send_wr = from->max_send_wr,
		.max_recv_wr = from->max_recv_wr,
		.max_send_sge = from->max_send_sge,
		.max_recv_sge = from->max_recv_sge,
		.max_inline_data = from->max_inline_data,
	};
	ibv_copy_ah_attr_from_kern(&to->ah_attr, &from->ah_attr);
	ibv_copy_ah_attr_from_kern(&to->alt_ah_attr, &from->alt_ah_attr);
}

/* The two forms of a path record have the same fields, in another order and width. */
#define COPY_PATH_RECORD(to, from)                                                                                     \
	do {                                                                                                           \
		memcpy(&(to)->dgid, &(from)->dgid, sizeof((to)->dgid));                                                \
		memcpy(&(to)->sgid, &(from)->sgid, sizeof((to)->sgid));                                                \
		(to)->dlid = (from)->dlid;                                                                             \
		(to)->slid = (from)->slid;                                                                             \
		(to)->raw_traffic = (from)->raw_traffic;                                                               \
		(to)->flow_label = (from)->flow_label;                                                                 \
		(to)->hop_limit = (from)->hop_limit;                                                                   \
		(to)->traffic_class = (from)->traffic_class;                                                           \
		(to)->reversible = (from)->reversible;                                                                 \
		(to)->numb_path = (from)->numb_path;                                                                   \
		(to)->pkey = (from)->pkey;                                                                             \
		(to)->sl = (from)->sl;                                                                                 \
		(to)->mtu_selector = (from)->mtu_selector;                                                             \
		(to)->mtu = (from)->mtu;                                                                               \
		(to)->rate_selector = (from)->rate_selector;                                                           \
		(to)->rate = (from)->rate;                                                                             \
		(to)->packet_life_time_selector = (from)->packet_life_time_selector;                                   \
		(to)->packet_life_time = (from)->packet_life_time;                                                     \
		(to)->preference = (from)->preference;                                                                 \
	} while (0)

SV_EXPORT void ibv_copy_path_rec_from_kern(struct ibv_sa_path_rec *to, struct ib_user_path_rec *from)
{
	COPY_PATH_RECORD(to, from);
}

SV_EXPORT void ibv_copy_path_rec_to_kern(struct ib_user_path_rec *to, struct ibv_sa_path_rec *from)
{
	COPY_PATH_RECORD(to, from);
}
