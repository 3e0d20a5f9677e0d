/* Entering requests, and finding the one that a completion ends. */
#include "hardware/requests.h"

#include "base/names.h"
#include "hardware/failures.h"
#include "hardware/strict.h"

#include <stdlib.h>

enum {
	BUCKETS = 256,
	/* A queue's real depth may be rounded up. Beyond twice it and this, completions must be going unseen. */
	SLACK = 1024
};

/* While its lock is held, a bucket's QPs and their SRQs stay. */
static struct bucket {
	_Alignas(SV_CACHE_LINE) pthread_mutex_t lock;
	LIST_HEAD(, sv_front_qp) qps;
} buckets[BUCKETS];

const char *sv_request_name(const struct sv_request *request)
{
	return request->opcode == SV_RECEIVE_OPCODE ? "receive" : sv_wr_opcode_name((unsigned)request->opcode);
}

void sv_requests_open(struct sv_front_queue *queue, const struct sv_front_object *owner, const struct ibv_pd *pd,
		      uint32_t depth, uint32_t max_sge)
{
	*queue = (struct sv_front_queue){
		.owner = owner, .depth = depth, .max_sge = max_sge, .pd = pd ? pd->handle : 0
	};
	pthread_mutex_init(&queue->lock, NULL);
	TAILQ_INIT(&queue->posted);
	TAILQ_INIT(&queue->spare);
}

void sv_requests_enter_qp(struct sv_front_qp *qp)
{
	struct bucket *bucket = &buckets[qp->number % BUCKETS];

	pthread_mutex_lock(&bucket->lock);
	LIST_INSERT_HEAD(&bucket->qps, qp, by_number);
	pthread_mutex_unlock(&bucket->lock);
}

/* Another thread may have held any of the locks. */
void sv_requests_enter_child(void)
{
	struct sv_front_object *object;

	memset(buckets, 0, sizeof(buckets));
	SV_EACH_OBJECT(object, SV_KIND_QP)
	{
		struct sv_front_qp *qp = (struct sv_front_qp *)object;

		sv_requests_open(&qp->sends, object, NULL, qp->sends.depth, qp->sends.max_sge);
		sv_requests_open(&qp->receives, object, NULL, qp->receives.depth, qp->receives.max_sge);
		qp->by_number.le_prev = NULL;
	}
	SV_EACH_OBJECT(object, SV_KIND_SRQ)
	{
		struct sv_front_queue *queue = &((struct sv_front_srq *)object)->receives;

		sv_requests_open(queue, object, NULL, queue->depth, queue->max_sge);
	}
}

void sv_requests_lock(struct sv_front_queue *queue)
{
	if (sv_front.settings.strict)
		sv_front_lock();
	pthread_mutex_lock(&queue->lock);
}

void sv_requests_unlock(struct sv_front_queue *queue)
{
	pthread_mutex_unlock(&queue->lock);
	if (sv_front.settings.strict)
		sv_front_unlock();
}

static void make_spare(struct sv_front_queue *queue, struct sv_requests *from, struct sv_request *request)
{
	TAILQ_REMOVE(from, request, link);
	free(request->buffers);
	TAILQ_INSERT_HEAD(&queue->spare, request, link);
}

static void drop(struct sv_front_queue *queue, struct sv_request *request)
{
	make_spare(queue, &queue->posted, request);
	queue->count--;
}

void sv_requests_recycle(struct sv_front_queue *queue, struct sv_requests *requests)
{
	while (!TAILQ_EMPTY(requests))
		make_spare(queue, requests, TAILQ_FIRST(requests));
}

void sv_requests_clear(struct sv_front_queue *queue)
{
	pthread_mutex_lock(&queue->lock);
	while (!TAILQ_EMPTY(&queue->posted)) {
		sv_front_check_ended(queue, TAILQ_FIRST(&queue->posted), false);
		drop(queue, TAILQ_FIRST(&queue->posted));
	}
	for (struct sv_request *request = TAILQ_FIRST(&queue->spare), *next; request; request = next) {
		next = TAILQ_NEXT(request, link);
		free(request);
	}
	TAILQ_INIT(&queue->spare);
	pthread_mutex_unlock(&queue->lock);
}

void sv_requests_close(struct sv_front_object *object)
{
	if (object->kind == SV_KIND_SRQ) {
		sv_requests_clear(&((struct sv_front_srq *)object)->receives);
		return;
	}
	struct sv_front_qp *qp = (struct sv_front_qp *)object;
	struct bucket *bucket = &buckets[qp->number % BUCKETS];

	pthread_mutex_lock(&bucket->lock);
	if (qp->by_number.le_prev)
		LIST_REMOVE(qp, by_number);
	pthread_mutex_unlock(&bucket->lock);
	sv_requests_clear(&qp->sends);
	sv_requests_clear(&qp->receives);
	free(qp->builder);
	free(qp->first_error);
}

struct sv_request *sv_request_new(struct sv_front_queue *queue, uint64_t wr_id, int opcode, unsigned flags)
{
	struct sv_request *request = TAILQ_FIRST(&queue->spare);

	if (request)
		TAILQ_REMOVE(&queue->spare, request, link);
	else if (!(request = malloc(sizeof(*request) + queue->max_sge * sizeof(*request->sge))))
		queue->incomplete = true;
	if (request)
		*request =
			(struct sv_request){ .wr_id = wr_id, .opcode = opcode, .flags = flags | queue->always_flags };
	return request;
}

void sv_request_set_sges(const struct sv_front_queue *queue, struct sv_request *request, const struct ibv_sge *sges,
			 size_t count)
{
	request->num_sge = (uint32_t)count;
	request->kept_sges = count <= queue->max_sge && sges ? (uint32_t)count : 0;
	request->length = 0;
	for (uint32_t i = 0; i < request->kept_sges; i++) {
		request->sge[i] = sges[i];
		request->length += sges[i].length;
	}
}

void sv_request_enter(struct sv_front_queue *queue, struct sv_request *request, const char *verb)
{
	if (sv_unlikely(queue->count > 2 * (uint64_t)queue->depth + SLACK)) {
		queue->incomplete = true;
		drop(queue, TAILQ_FIRST(&queue->posted));
	}
	request->serial = queue->serials++;
	TAILQ_INSERT_TAIL(&queue->posted, request, link);
	queue->count++;
	if (sv_unlikely(sv_front.settings.strict))
		sv_front_check_posted(queue, request, verb);
}

void sv_requests_withdraw(struct sv_front_queue *queue, uint64_t first, uint64_t end, struct sv_requests *refused)
{
	TAILQ_INIT(refused);
	sv_requests_lock(queue);
	for (struct sv_request *request = TAILQ_LAST(&queue->posted, sv_requests), *earlier;
	     request && request->serial >= first; request = earlier) {
		earlier = TAILQ_PREV(request, sv_requests, link);
		if (request->serial >= end)
			continue;
		TAILQ_REMOVE(&queue->posted, request, link);
		TAILQ_INSERT_HEAD(refused, request, link);
		queue->count--;
	}
	sv_requests_unlock(queue);
}

/* A completion also ends the unsignaled requests before its own. */
static void retire(struct sv_front_queue *queue, struct sv_request *last, bool succeeded)
{
	for (struct sv_request *request = TAILQ_FIRST(&queue->posted), *next;; request = next) {
		next = TAILQ_NEXT(request, link);
		if (request == last || !(request->flags & IBV_SEND_SIGNALED)) {
			if (sv_unlikely(request->buffers))
				sv_front_check_ended(queue, request, succeeded);
			drop(queue, request);
		}
		if (request == last)
			return;
	}
}

static void complete(struct sv_front_queue *queue, uint64_t wr_id)
{
	struct sv_request *request;

	pthread_mutex_lock(&queue->lock);
	TAILQ_FOREACH (request, &queue->posted, link)
		if (request->wr_id == wr_id && (request->flags & IBV_SEND_SIGNALED))
			break;
	if (request)
		retire(queue, request, true);
	else
		queue->incomplete = true;
	pthread_mutex_unlock(&queue->lock);
}

static struct sv_front_queue *receives_of(struct sv_front_qp *qp)
{
	return qp->srq ? &qp->srq->receives : &qp->receives;
}

/*
 * A failure has no opcode, and programs repeat wr_ids, so several requests may fit: any send up to the first signaled
 * one, and the oldest such receive.
 */
static void find_suspects(struct sv_front_queue *queue, const struct ibv_wc *wc, struct sv_suspects *suspects)
{
	struct sv_request *request;

	TAILQ_FOREACH (request, &queue->posted, link) {
		if (request->wr_id != wc->wr_id)
			continue;
		sv_suspects_add(suspects, queue, request, wc);
		if (request->flags & IBV_SEND_SIGNALED)
			return;
	}
}

static sv_cold void fail(struct sv_front_qp *qp, const struct ibv_cq *cq, const struct ibv_wc *wc)
{
	struct sv_front_queue *receives = receives_of(qp);
	struct sv_suspects suspects = { 0 };

	pthread_mutex_lock(&qp->sends.lock);
	pthread_mutex_lock(&receives->lock);
	if (cq == qp->send_cq)
		find_suspects(&qp->sends, wc, &suspects);
	if (cq == qp->recv_cq)
		find_suspects(receives, wc, &suspects);
	sv_failure_explain(qp, wc, &suspects);
	if (suspects.request)
		retire(suspects.queue, suspects.request, false);
	pthread_mutex_unlock(&receives->lock);
	pthread_mutex_unlock(&qp->sends.lock);
}

void sv_requests_complete(const struct ibv_cq *cq, const struct ibv_wc *wc)
{
	struct bucket *bucket = &buckets[wc->qp_num % BUCKETS];
	bool needs_lock = wc->status || sv_front.settings.strict;
	int saved_errno = errno;
	struct sv_front_qp *qp;

	if (needs_lock)
		sv_front_lock();
	pthread_mutex_lock(&bucket->lock);
	LIST_FOREACH (qp, &bucket->qps, by_number)
		if (qp->number == wc->qp_num && qp->object.context == cq->context)
			break;
	if (sv_likely(qp && !wc->status))
		complete(wc->opcode & IBV_WC_RECV ? receives_of(qp) : &qp->sends, wc->wr_id);
	else if (qp)
		fail(qp, cq, wc);
	else if (wc->status)
		sv_failure_explain_unknown(wc);
	pthread_mutex_unlock(&bucket->lock);
	if (needs_lock)
		sv_front_unlock();
	errno = saved_errno;
}
