/* Receive queues: a QP's own, and shared ones of the basic, XRC and tag-matching types. */
#pragma once

#include "base/scatter_to_cqe.h"
#include "queue/cq.h"

struct sv_tags;

struct sv_rqe {
	uint64_t wr_id;
	uint32_t length; /* of all SGEs, saturated */
	uint32_t sge_count;
	struct ibv_sge sge[];
};

struct sv_rq {
	struct sv_buffer buffer;
	uint32_t posted, taken;
	uint32_t mask, depth, stride, max_sge;
	struct sv_gauge *gauge;
};

struct sv_srq {
	struct ibv_srq ibv; /* its handle is its number */
	struct sv_rq rq;
	struct sv_binding binding;
	uint32_t limit; /* 0 while unarmed */
	enum ibv_srq_type type;
	struct sv_cq *cq;                         /* XRC and tag matching */
	struct sv_xrcd *xrcd;                     /* XRC */
	struct sv_tags *tags;                     /* tag matching */
	struct sv_scatter_to_cqe *scatter_to_cqe; /* for a vendor's library; or NULL */
	struct sv_adapter *adapter;
	struct sv_object object;
};

/* Keeps a program's list. Returns its length, saturated. */
static sv_always_inline uint32_t sv_sges_copy(struct ibv_sge *to, const struct ibv_sge *from, uint32_t count)
{
	uint64_t length = 0;

	if (sv_likely(count == 1)) {
		*to = *from;
		return from->length;
	}
	for (uint32_t i = 0; i < count; i++) {
		to[i] = from[i];
		length += from[i].length;
	}
	return (uint32_t)sv_min(length, UINT32_MAX);
}

static inline struct sv_srq *sv_srq_of(struct ibv_srq *srq)
{
	return (struct sv_srq *)srq;
}

static inline struct sv_rqe *sv_rq_at(const struct sv_rq *rq, uint32_t count)
{
	return (struct sv_rqe *)((char *)rq->buffer.memory + (size_t)(count & rq->mask) * rq->stride);
}

static inline uint32_t sv_rq_fill(const struct sv_rq *rq)
{
	return rq->posted - rq->taken;
}

/* Removes the oldest entry, which stays readable until the next post. */
static inline const struct sv_rqe *sv_rq_take(struct sv_rq *rq)
{
	uint32_t at = rq->taken++;

	sv_gauge_set(&rq->gauge->out, at + 1);
	return sv_rq_at(rq, at);
}

int sv_rq_create(struct sv_adapter *adapter, struct sv_rq *rq, struct ibv_pd *pd, uint32_t depth, uint32_t max_sge,
		 enum sv_resource resource);
/* Posts a chain in order, up to the first bad request. */
int sv_rq_post(struct sv_adapter *adapter, struct sv_rq *rq, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad);

int sv_srq_check_attr(struct ibv_context *context, const struct ibv_srq_init_attr_ex *attr, enum ibv_srq_type type);
/* Writes the real sizes back into `attr`. */
int sv_srq_create(struct ibv_context *context, struct ibv_srq_init_attr_ex *attr, struct sv_srq **made);
int sv_srq_modify(struct sv_srq *srq, struct ibv_srq_attr *attr, int mask);
void sv_srq_destroy(struct sv_srq *srq);
/* Whether an XRC target in this domain may deliver to it. `srq` may be NULL. */
static inline bool sv_srq_is_in_domain(const struct sv_srq *srq, uint64_t domain)
{
	return srq && srq->xrcd && srq->xrcd->domain == domain;
}

/* One of this process's SRQs, or NULL. */
struct sv_srq *sv_srq_find(struct sv_adapter *adapter, uint32_t number);
