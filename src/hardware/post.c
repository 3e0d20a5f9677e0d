/* Posting, while the front watches it. */
#include "diag/suppressions.h"
#include "hardware/hooks.h"
#include "hardware/rules.h"

#include <limits.h>
#include <stdlib.h>

/* Some libraries post receives until one does not fit. */
static bool overfills_knowingly(const char *verb, int error)
{
	struct sv_backtrace here;

	if (error != ENOMEM || strcmp(verb, "ibv_post_recv") != 0)
		return false;
	sv_backtrace_take(&here);
	return sv_is_suppressed(SV_REFUSAL_QUEUE_FULL, (const struct sv_backtrace *[]){ &here }, 1);
}

int sv_front_post_refused(const char *verb, const struct sv_front_qp *qp, struct sv_front_queue *queue, uint64_t first,
			  uint64_t end, int error)
{
	int saved_errno = errno, cause = error == -1 ? errno : abs(error);
	const struct sv_request *request;
	bool expected = overfills_knowingly(verb, cause);
	struct sv_requests refused;

	sv_requests_withdraw(queue, first, end, &refused);
	sv_thread_why()->text[0] = '\0';
	sv_front_lock();
	pthread_mutex_lock(&queue->lock);
	uint32_t posted = queue->count;

	/* A post stops at its first bad request, but ibv_wr_complete does not say which that was. */
	TAILQ_FOREACH (request, &refused, link)
		if (!sv_thread_why()->text[0])
			sv_rules_request(qp, queue, request, posted++, cause);
	sv_requests_recycle(queue, &refused);
	pthread_mutex_unlock(&queue->lock);
	if (!expected)
		sv_front_explain(qp ? sv_qp_name_of(qp->number, qp->attr.dest_qp_num).text : queue->owner->name.text,
				 verb, cause);
	sv_front_unlock();
	errno = saved_errno;
	return error;
}

static void enter_send(struct sv_front_qp *qp, const struct ibv_send_wr *wr)
{
	struct sv_request *request = sv_request_new(&qp->sends, wr->wr_id, (int)(wr->opcode & INT_MAX), wr->send_flags);
	bool atomic = wr->opcode == IBV_WR_ATOMIC_CMP_AND_SWP || wr->opcode == IBV_WR_ATOMIC_FETCH_AND_ADD;

	if (!request) {
		qp->sends.serials++;
		return;
	}
	if (wr->opcode != IBV_WR_BIND_MW && wr->opcode != IBV_WR_LOCAL_INV)
		sv_request_set_sges(&qp->sends, request, wr->sg_list, (uint32_t)wr->num_sge);
	if (qp->type == IBV_QPT_UD) {
		request->has_ah = wr->wr.ud.ah;
		request->remote_qpn = wr->wr.ud.remote_qpn;
	} else if (atomic || wr->opcode <= IBV_WR_RDMA_WRITE_WITH_IMM || wr->opcode == IBV_WR_RDMA_READ) {
		request->remote_addr = wr->wr.rdma.remote_addr;
		request->rkey = atomic ? wr->wr.atomic.rkey : wr->wr.rdma.rkey;
	}
	sv_request_enter(&qp->sends, request, "ibv_post_send");
}

static int post_send(struct ibv_qp *ibv, struct ibv_send_wr *wr, struct ibv_send_wr **bad)
{
	int error = sv_front_admit("ibv_post_send", SV_SUBJECT(ibv));
	struct sv_front_qp *qp = sv_front.tracks_requests ? sv_front_qp_of(ibv) : NULL;
	uint64_t first = 0, end = 0;

	if (error) {
		*bad = wr;
		return error;
	}
	if (qp) {
		sv_requests_lock(&qp->sends);
		first = qp->sends.serials;
		for (const struct ibv_send_wr *each = wr; each; each = each->next)
			enter_send(qp, each);
		end = qp->sends.serials;
		sv_requests_unlock(&qp->sends);
	}
	error = SV_PROVIDER(ibv->context)->context.ops.post_send(ibv, wr, bad);
	if (sv_likely(!error) || !qp)
		return error;
	for (const struct ibv_send_wr *each = wr; bad && each && each != *bad; each = each->next)
		first++;
	/* Some providers do not set `bad`, and have then posted nothing. */
	if (first == end)
		for (const struct ibv_send_wr *each = wr; each; each = each->next)
			first--;
	return sv_front_post_refused("ibv_post_send", qp, &qp->sends, first, end, error);
}

struct entered {
	uint64_t first, end;
};

static struct entered enter_receives(const char *verb, struct sv_front_queue *queue, const struct ibv_recv_wr *wr)
{
	struct entered entered;

	sv_requests_lock(queue);
	for (entered.first = queue->serials; wr; wr = wr->next) {
		struct sv_request *request = sv_request_new(queue, wr->wr_id, SV_RECEIVE_OPCODE, IBV_SEND_SIGNALED);

		if (!request) {
			queue->serials++;
			continue;
		}
		sv_request_set_sges(queue, request, wr->sg_list, (uint32_t)wr->num_sge);
		sv_request_enter(queue, request, verb);
	}
	entered.end = queue->serials;
	sv_requests_unlock(queue);
	return entered;
}

static uint64_t first_refused(struct entered entered, const struct ibv_recv_wr *wr, struct ibv_recv_wr *const *bad)
{
	for (uint64_t serial = entered.first; bad && wr; wr = wr->next, serial++)
		if (wr == *bad)
			return serial;
	return entered.first;
}

static int post_recv(struct ibv_qp *ibv, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad)
{
	static const char verb[] = "ibv_post_recv";
	int error = sv_front_admit(verb, SV_SUBJECT(ibv));
	struct sv_front_qp *qp = sv_front.tracks_requests ? sv_front_qp_of(ibv) : NULL;

	if (error) {
		*bad = wr;
		return error;
	}
	struct entered entered = qp ? enter_receives(verb, &qp->receives, wr) : (struct entered){ 0 };

	error = SV_PROVIDER(ibv->context)->context.ops.post_recv(ibv, wr, bad);
	if (sv_likely(!error) || !qp)
		return error;
	return sv_front_post_refused(verb, qp, &qp->receives, first_refused(entered, wr, bad), entered.end, error);
}

static int post_srq_recv(struct ibv_srq *ibv, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad)
{
	static const char verb[] = "ibv_post_srq_recv";
	int error = sv_front_admit(verb, SV_SUBJECT(ibv));
	struct sv_front_srq *srq = sv_front.tracks_requests ? sv_front_find(SV_SUBJECT(ibv)) : NULL;

	if (error) {
		*bad = wr;
		return error;
	}
	struct entered entered = srq ? enter_receives(verb, &srq->receives, wr) : (struct entered){ 0 };

	error = SV_PROVIDER(ibv->context)->context.ops.post_srq_recv(ibv, wr, bad);
	if (sv_likely(!error) || !srq)
		return error;
	return sv_front_post_refused(verb, NULL, &srq->receives, first_refused(entered, wr, bad), entered.end, error);
}

static int post_srq_ops(struct ibv_srq *srq, struct ibv_ops_wr *wr, struct ibv_ops_wr **bad)
{
	int error = sv_front_admit("ibv_post_srq_ops", SV_SUBJECT(srq));

	if (error)
		*bad = wr;
	return error ? error : SV_PROVIDER(srq->context)->post_srq_ops(srq, wr, bad);
}

void sv_hook_posting(struct verbs_context *verbs)
{
	SV_HOOK(&verbs->context.ops, post_send);
	SV_HOOK(&verbs->context.ops, post_recv);
	SV_HOOK(&verbs->context.ops, post_srq_recv);
	SV_HOOK(verbs, post_srq_ops);
}
