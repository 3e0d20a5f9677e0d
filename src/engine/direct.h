/* The rules of a direct copy: when a requester may do a one-sided request itself, and how that request then ends. */
#pragma once

#include "engine/internal.h"

static sv_always_inline unsigned sv_direct_access(unsigned opcode)
{
	return opcode == IBV_WR_RDMA_WRITE  ? IBV_ACCESS_REMOTE_WRITE
	       : opcode == IBV_WR_RDMA_READ ? IBV_ACCESS_REMOTE_READ
					    : IBV_ACCESS_REMOTE_ATOMIC;
}

/* What the host knows of the QP at the other end. */
struct sv_direct_target {
	const struct sv_qp_record *record;
	struct sv_copied *copied;
	uint32_t version, life; /* the host checks the version again once it has announced its copy */
};

static sv_always_inline struct sv_direct_target sv_direct_target(const struct sv_qp_record *record,
								 struct sv_copied *copied)
{
	/* Pairs with the release in sv_record_publish(). */
	uint32_t version = atomic_load_explicit(&record->version, memory_order_acquire);

	return (struct sv_direct_target){ record, copied, version, record->life };
}

/*
 * Whether the responder would take the next request. Unless all before it are complete (`idle`), the PSN cannot be
 * judged yet, and is taken to be right. An RC responder that once expected our PSN goes on doing so, which spares its
 * cache line.
 */
static sv_always_inline bool sv_direct_admits(struct sv_qp *qp, const struct sv_wqe *wqe, unsigned opcode,
					      const struct sv_direct_target *target, bool idle)
{
	const struct sv_qp_record *record = target->record;
	struct sv_message message = { qp->ibv.qp_num, qp->req.psn, wqe->length, sv_direct_access(opcode),
				      (uint8_t)qp->attr.path_mtu };
	bool unproven = idle && qp->direct.in_sequence != target->version;
	uint32_t expected = qp->req.psn;

	if (sv_unlikely(unproven)) {
		expected = atomic_load_explicit(&record->psn, memory_order_relaxed);
		expected =
			(expected & SV_IN_MESSAGE) | sv_psn_add(expected, sv_copied_psns(target->copied, target->life));
	}
	if (!(target->version & 1) || !record->open || record->qp_num != qp->attr.dest_qp_num ||
	    record->type != qp->ibv.qp_type ||
	    (qp->route.device != SV_ANY_DEVICE && qp->route.device != record->device) || qp->device->down ||
	    !sv_admits(record, expected, message))
		return false;
	if (sv_unlikely(unproven) && sv_qp_is_reliable(qp))
		qp->direct.in_sequence = target->version;
	return true;
}

/* All of the request has been copied. It takes its PSNs at both ends, and completes. */
static sv_always_inline enum sv_direct sv_direct_finish(struct sv_qp *qp, struct sv_wqe *wqe,
							const struct sv_direct_target *target)
{
	uint32_t psns = sv_psns_for(qp, wqe->length);

	sv_copied_add(target->copied, target->life, psns);
	sv_requester_advance(qp, wqe, psns);
	qp->req.unacked = qp->req.psn;
	sv_sq_complete(qp, IBV_WC_SUCCESS);
	return SV_DIRECT_DONE;
}
