/* The verbs that the system's headers reach through a context's tables, each file's own; and what closing destroys. */
#pragma once

#include "queue/qp.h"

void sv_device_ops(struct verbs_context *verbs);
void sv_port_ops(struct verbs_context *verbs);
void sv_pd_ops(struct verbs_context *verbs);
void sv_mr_ops(struct verbs_context *verbs);
void sv_cq_ops(struct verbs_context *verbs);
void sv_poll_ops(struct verbs_context *verbs);
void sv_srq_ops(struct verbs_context *verbs);
void sv_qp_ops(struct verbs_context *verbs);
void sv_post_ops(struct verbs_context *verbs);
void sv_raw_ops(struct verbs_context *verbs);
void sv_dm_ops(struct ibv_dm *dm);

/* The bodies of verbs that others share. The first three are for a control call, and leave their facts in the `why`. */
struct ibv_buf;
int sv_buf_check_range(const struct ibv_pd *pd, const struct ibv_buf *buf, const void *addr, size_t length);
int sv_verbs_register(struct ibv_pd *pd, struct sv_region *region, struct sv_mr **made);
int sv_verbs_create_qp(struct ibv_context *context, struct ibv_qp_init_attr_ex *attr, struct sv_qp **made);
int sv_verbs_destroy_qp(const char *verb, struct ibv_qp *qp);

/* Chooses the poll routines of an extended CQ. */
void sv_poll_install(struct sv_cq *cq);

/* Gives a QP ibv_wr_*. Returns an errno, with the facts in sv_thread_why(). */
int sv_builder_install(struct sv_qp *qp, uint64_t send_ops_flags);
void sv_builder_destroy(struct sv_qp *qp);
/* From now on its batches go through sv_checked_post_chain(). */
void sv_builder_check_posts(struct sv_qp *qp);

/* The one way into a send queue. Without the lock. */
int sv_post_chain(const char *verb, struct sv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad, bool whole);

/* Its general case, under the shard's lock. `queued` may be NULL, or sees the requests from count `first` on before
 * they are sent. */
int sv_post_locked(const char *verb, struct sv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad, bool whole,
		   void (*queued)(const char *verb, struct sv_qp *qp, uint32_t first));

/* These end an object that nothing holds, without waiting for acknowledgements. */
void sv_verbs_end_qp(struct sv_qp *qp);
void sv_verbs_end_srq(struct sv_srq *srq);
void sv_verbs_end_cq(struct sv_cq *cq);
