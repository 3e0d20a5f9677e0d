/* Posting. A send goes out inside the call, as far as its link allows. */
#include "datapath/fastpath.h"
#include "datapath/progress.h"
#include "verbs/call.h"
#include "verbs/ops.h"

sv_noinline int sv_post_locked(const char *verb, struct sv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad,
			       bool whole, void (*queued)(const char *verb, struct sv_qp *qp, uint32_t first))
{
	struct sv_peer *peer = queued ? NULL : sv_fastpath_peer(qp);
	uint32_t first = qp->sq.posted;
	int error = sv_sq_post(qp, wr, bad, whole);

	if (sv_unlikely(error))
		sv_post_refused(verb, "QP", qp->ibv.qp_num, error);
	if (queued)
		queued(verb, qp, first);
	sv_fastpath_transmit(qp, peer);
	sv_progress_flush(sv_io_leader(sv_io_of(qp->shard)), false);
	return error;
}

static sv_always_inline int post_chain(const char *verb, struct sv_qp *qp, struct ibv_send_wr *wr,
				       struct ibv_send_wr **bad, bool whole)
{
	struct sv_io *leader = sv_io_lock(sv_io_of(qp->shard));
	int error = sv_likely(sv_fastpath_post(qp, wr)) ? 0 : sv_post_locked(verb, qp, wr, bad, whole, NULL);

	sv_unlock_fairly(&leader->lock);
	return error;
}

sv_flatten int sv_post_chain(const char *verb, struct sv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad,
			     bool whole)
{
	return post_chain(verb, qp, wr, bad, whole);
}

static sv_flatten int post_send(struct ibv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad)
{
	return post_chain("ibv_post_send", sv_qp_of(qp), wr, bad, false);
}

static sv_flatten int post_recv(struct ibv_qp *ibv, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad)
{
	struct sv_qp *qp = sv_qp_of(ibv);
	struct sv_io *leader = sv_io_lock(sv_io_of(qp->shard));
	int error = sv_qp_post_recv(qp, wr, bad);

	if (sv_unlikely(error))
		sv_post_refused("ibv_post_recv", "QP", ibv->qp_num, error);
	if (sv_unlikely(qp->state == IBV_QPS_ERR))
		sv_progress_flush(leader, false); /* its flush may have started a moderation timer */
	sv_unlock(&leader->lock);

	return error;
}

static struct sv_io *io_of_srq(struct ibv_srq *srq)
{
	return sv_io_of(sv_binding_shard(&sv_srq_of(srq)->binding));
}

static sv_flatten int post_srq_recv(struct ibv_srq *srq, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad)
{
	struct sv_io *io = io_of_srq(srq), *leader = sv_io_lock(io);
	int error = sv_rq_post(io->shard.adapter, &sv_srq_of(srq)->rq, wr, bad);

	if (sv_unlikely(error))
		sv_post_refused("ibv_post_srq_recv", "SRQ", srq->handle, error);
	sv_unlock(&leader->lock);

	return error;
}

static sv_flatten int post_srq_ops(struct ibv_srq *ibv, struct ibv_ops_wr *wr, struct ibv_ops_wr **bad)
{
	struct sv_srq *srq = sv_srq_of(ibv);
	struct sv_io *leader = sv_io_lock(io_of_srq(ibv));
	int error = sv_tags_post(srq, wr, bad);

	if (sv_unlikely(error))
		sv_post_refused("ibv_post_srq_ops", "SRQ", ibv->handle, error);
	if (srq->cq && sv_unlikely(srq->cq->withheld))
		sv_progress_flush(leader, false);
	sv_unlock(&leader->lock);
	return error;
}

void sv_post_ops(struct verbs_context *verbs)
{
	verbs->context.ops.post_send = post_send;
	verbs->context.ops.post_recv = post_recv;
	verbs->context.ops.post_srq_recv = post_srq_recv;
	verbs->post_srq_ops = post_srq_ops;
}
