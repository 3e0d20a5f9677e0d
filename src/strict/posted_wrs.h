/*
 * What --strict knows about posted work: a checksum of each buffer, and where it was posted from. The caller holds the
 * shards' lock. Only memory that cannot be allocated makes a check go unmade. No call's cost grows with the number of
 * requests that are posted, but for those that it checks.
 */
#pragma once

#include "queue/qp.h"

/* After a post: enters the requests from count `first` on. `call` is static. */
void sv_posted_wrs_add_sends(struct sv_qp *qp, uint32_t first, const char *call);
void sv_posted_wrs_add_receives(struct sv_qp *qp, uint32_t first);
void sv_posted_wrs_add_shared_receives(struct sv_srq *srq, uint32_t first);
/* After the list operations from `wr` up to `end` have run. */
void sv_posted_wrs_change_tags(struct sv_srq *srq, const struct ibv_ops_wr *wr, const struct ibv_ops_wr *end);

/* The program has polled one of the QP's completions: checks the send buffers that it gives back. */
void sv_posted_wrs_polled(struct sv_qp *qp, enum ibv_wc_status status);

/* A message is about to take the queue's oldest receive, or this entry of its tag list. */
void sv_posted_wrs_take_receive(const struct sv_object *queue);
void sv_posted_wrs_match(struct sv_srq *srq, uint32_t handle);

/* Checks the receives that are still posted to a QP or SRQ, and forgets its work. */
void sv_posted_wrs_close(struct sv_object *queue);

/* Forgets the work that refers to a region which `call` is about to take away, and reports it unless that is NULL. */
void sv_posted_wrs_check_region(const struct sv_mr *mr, const char *call);
