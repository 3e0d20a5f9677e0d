/*
 * All that passes between libibverbs and a vendor's library, which is libmlx5, apart from the public verbs. The two
 * must come from one build. Neither holds a lock of libibverbs when it calls the other, but for scatter-to-CQE.
 */
#pragma once

#include "base/reason.h"
#include "base/scatter_to_cqe.h"

enum sv_vendor_outcome {
	SV_VENDOR_KEPT,
	SV_VENDOR_RESET,
	SV_VENDOR_DESTROYED,
};

/* What libibverbs calls. */
struct sv_vendor_hooks {
	/* May raise the capacities of a QP that is about to be made. */
	void (*size_qp)(struct ibv_qp_init_attr_ex *attr, uint32_t max_sge);
	/* Before and after a verb that changes or destroys a QP, CQ, SRQ or context. Between them it is left alone. */
	void (*hold)(const void *object);
	void (*release)(const void *object, enum sv_vendor_outcome outcome);
	/* Before a wait for a completion event, and after it. */
	void (*catch_up)(void);
};

/* What the vendor's library calls. */
struct sv_vendor_services {
	/* False, and nothing is installed, if the run did not ask for the vendor's interface. */
	bool (*attach)(const struct sv_vendor_hooks *hooks);
	/* The progress thread calls this about once a millisecond, and again while it is true. NULL ends that. */
	void (*set_ticker)(bool (*tick)(void));
	bool (*is_strict)(void);
	void (*explain)(const char *headline, const struct sv_why *why);

	/*
	 * Posts a request that sends nothing. It ends in its turn: with success, or else as `failure` says, which must
	 * stay unchanged until then.
	 */
	int (*post_nop)(struct ibv_qp *qp, uint64_t wr_id, unsigned send_flags, const struct sv_why *failure);
	/* Unlike a poll, this does not make the caller the one who receives. */
	bool (*cq_is_empty)(const struct ibv_cq *cq);
	/* A hint, about 40 ns ahead, that a send to the peer last heard from may follow. */
	void (*expect_reply)(void);
	/* Raises the CQ's event, if it is armed. */
	void (*notify)(struct ibv_cq *cq);
	/* For a tag-matching SRQ, from now until it is destroyed. */
	void (*scatter_to_cqe)(struct ibv_srq *srq, struct sv_scatter_to_cqe *scatter);

	/* What the verbs cannot be asked. */
	bool (*ignores_overrun)(const struct ibv_cq *cq);
	struct ibv_cq *(*tag_cq)(struct ibv_srq *srq); /* NULL unless the SRQ matches tags */
	void (*describe_ah)(struct ibv_ah *ah, struct ibv_ah_attr *attr);
};

#define SV_VENDOR_SIZE (sizeof(struct sv_vendor_services) << 16 | sizeof(struct sv_vendor_hooks))

/* NULL for a different build. */
SV_EXPORT const struct sv_vendor_services *sv_vendor_table(const char *build, size_t size);

/* The rest is for libibverbs itself, and does nothing until hooks are attached. */
void sv_vendor_size_qp(struct ibv_qp_init_attr_ex *attr);
void sv_vendor_hold(const void *object);
/* The object was kept if there is an error. Returns `error`, and keeps errno. */
int sv_vendor_release(const void *object, enum sv_vendor_outcome outcome, int error);
void sv_vendor_catch_up(void);
