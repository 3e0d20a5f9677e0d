/* Posting under --strict, --chaos, a sanitizer or --fault. */
#include "datapath/progress.h"
#include "diag/call_faults.h"
#include "inject/outages.h"
#include "strict/accesses.h"
#include "strict/posted_wrs.h"
#include "strict/reads.h"
#include "verbs/call.h"
#include "verbs/checked.h"
#include "verbs/ops.h"
#include "verbs/strict.h"

/* The ordinary routines, which are the same for every context. */
static struct {
	int (*post_recv)(struct ibv_qp *, struct ibv_recv_wr *, struct ibv_recv_wr **);
	int (*post_srq_recv)(struct ibv_srq *, struct ibv_recv_wr *, struct ibv_recv_wr **);
	int (*post_srq_ops)(struct ibv_srq *, struct ibv_ops_wr *, struct ibv_ops_wr **);
} plain;

static int cancel_state; /* of the thread that holds the lock */

void sv_checked_lock(void)
{
	int state;

	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &state);
	if (!sv_io_lock(sv_rt.datapath.io)->lock.depth)
		cancel_state = state;
}

void sv_checked_unlock(void)
{
	struct sv_io *io = sv_rt.datapath.io;
	int state = io->lock.depth ? PTHREAD_CANCEL_DISABLE : cancel_state;

	if (!io->lock.depth)
		sv_progress_flush(io, true);
	sv_unlock_fairly(&io->lock);
	sv_datapath_unlocked(io->datapath);
	pthread_setcancelstate(state, NULL);
}

/* Takes the lock, so that no other thread polls a request before --strict has recorded it.
 */
static int begin(const char *verb, struct sv_subject queue)
{
	sv_checked_lock();
	int error = sv_strict_check_use(verb, queue);

	return error ? error : sv_call_fault_on(verb, queue);
}

static int end(int error)
{
	sv_checked_unlock();
	if (error)
		errno = error;
	return error;
}

static int check_named_objects(const char *verb, const struct sv_qp *qp, const struct ibv_send_wr *wr)
{
	int error = 0;

	/* Only a request that the QP takes has these fields filled in. */
	for (; wr && !error && (unsigned)wr->opcode < 32 && (qp->opcodes >> wr->opcode & 1); wr = wr->next) {
		if (qp->ibv.qp_type == IBV_QPT_UD)
			error = sv_strict_check_use(verb, SV_SUBJECT(wr->wr.ud.ah));
		else if (wr->opcode == IBV_WR_BIND_MW &&
			 !(error = sv_strict_check_use(verb, SV_SUBJECT(wr->bind_mw.mw))))
			error = sv_strict_check_use(verb, SV_SUBJECT(wr->bind_mw.bind_info.mr));
	}
	return error;
}

static void note_queued(const char *verb, struct sv_qp *qp, uint32_t first)
{
	for (uint32_t count = first; count != qp->sq.posted; count++)
		sv_outages_count_request(&sv_rt.inject, qp, sv_sq_at(&qp->sq, count));
	if (sv_rt.inject.observes)
		sv_accesses_post_sends(qp, first, verb);
	if (!sv_rt.node.settings.strict)
		return;
	sv_posted_wrs_add_sends(qp, first, verb);
	sv_reads_post(qp, first, verb);
}

int sv_checked_post_chain(const char *verb, struct sv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad,
			  bool whole)
{
	int error = begin(verb, SV_SUBJECT(qp));

	if (error || (error = check_named_objects(verb, qp, wr))) {
		*bad = wr;
		return end(error);
	}
	return end(sv_post_locked(verb, qp, wr, bad, whole, note_queued));
}

static int post_send(struct ibv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad)
{
	return sv_checked_post_chain("ibv_post_send", sv_qp_of(qp), wr, bad, false);
}

static int post_recv(struct ibv_qp *qp, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad)
{
	int error = begin("ibv_post_recv", SV_SUBJECT(qp));
	uint32_t first = sv_qp_of(qp)->rq.posted;

	if (error) {
		*bad = wr;
		return end(error);
	}
	error = plain.post_recv(qp, wr, bad);
	if (sv_qp_of(qp)->state != IBV_QPS_ERR)
		sv_chaos_poison_receives(&sv_rt.inject.chaos, &sv_rt.node.adapter, &sv_qp_of(qp)->rq, sv_qp_of(qp)->pd,
					 first);
	if (sv_rt.node.settings.strict)
		sv_posted_wrs_add_receives(sv_qp_of(qp), first);
	return end(error);
}

static int post_srq_recv(struct ibv_srq *srq, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad)
{
	int error = begin("ibv_post_srq_recv", SV_SUBJECT(srq));
	uint32_t first = sv_srq_of(srq)->rq.posted;

	if (error) {
		*bad = wr;
		return end(error);
	}
	error = plain.post_srq_recv(srq, wr, bad);
	sv_chaos_poison_receives(&sv_rt.inject.chaos, &sv_rt.node.adapter, &sv_srq_of(srq)->rq, srq->pd->handle, first);
	if (sv_rt.node.settings.strict)
		sv_posted_wrs_add_shared_receives(sv_srq_of(srq), first);
	return end(error);
}

static int post_srq_ops(struct ibv_srq *srq, struct ibv_ops_wr *wr, struct ibv_ops_wr **bad)
{
	int error = begin("ibv_post_srq_ops", SV_SUBJECT(srq));

	if (error) {
		*bad = wr;
		return end(error);
	}
	error = plain.post_srq_ops(srq, wr, bad);
	if (sv_rt.node.settings.strict)
		sv_posted_wrs_change_tags(sv_srq_of(srq), wr, error ? *bad : NULL);
	return end(error);
}

void sv_checked_post_ops(struct verbs_context *verbs)
{
	struct ibv_context_ops *ops = &verbs->context.ops;

	if (!plain.post_recv) {
		plain.post_recv = ops->post_recv;
		plain.post_srq_recv = ops->post_srq_recv;
		plain.post_srq_ops = verbs->post_srq_ops;
	}
	ops->post_send = post_send;
	ops->post_recv = post_recv;
	ops->post_srq_recv = post_srq_recv;
	verbs->post_srq_ops = post_srq_ops;
}
