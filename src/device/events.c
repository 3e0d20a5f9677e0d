/* The queues of events, and the counts that make a destroy wait. */
#include "device/events.h"

#include <stdlib.h>
#include <time.h>

enum {
	HANG_SECONDS = 3
};

struct sv_queued_event {
	STAILQ_ENTRY(sv_queued_event) link;
	struct ibv_async_event event;
};

/* Where an object counts one kind of event. The verbs structure has the program's half, under its own mutex. */
struct tally {
	pthread_mutex_t *mutex;
	pthread_cond_t *changed;
	uint32_t *acknowledged;
	struct sv_object *object;
};

static struct tally qp_tally(struct ibv_qp *qp)
{
	return (struct tally){ &qp->mutex, &qp->cond, &qp->events_completed, &sv_qp_of(qp)->object };
}

static struct tally srq_tally(struct ibv_srq *srq)
{
	return (struct tally){ &srq->mutex, &srq->cond, &srq->events_completed, &sv_srq_of(srq)->object };
}

static struct tally cq_tally(struct ibv_cq *cq, uint32_t *acknowledged)
{
	return (struct tally){ &cq->mutex, &cq->cond, acknowledged, &sv_cq_of(cq)->object };
}

/* Its object is NULL for an event of the port. */
static struct tally tally_of(const struct ibv_async_event *event)
{
	switch (event->event_type) {
	case IBV_EVENT_CQ_ERR:
		return cq_tally(event->element.cq, &event->element.cq->async_events_completed);
	case IBV_EVENT_QP_FATAL:
	case IBV_EVENT_QP_REQ_ERR:
	case IBV_EVENT_QP_ACCESS_ERR:
	case IBV_EVENT_COMM_EST:
	case IBV_EVENT_SQ_DRAINED:
	case IBV_EVENT_QP_LAST_WQE_REACHED:
		return qp_tally(event->element.qp);
	case IBV_EVENT_SRQ_LIMIT_REACHED:
		return srq_tally(event->element.srq);
	default:
		return (struct tally){ 0 };
	}
}

bool sv_async_event_waits(void *context)
{
	return !STAILQ_EMPTY(&((struct sv_open_context *)context)->events);
}

void sv_async_event_queue(struct sv_context *core, const struct ibv_async_event *event)
{
	struct sv_open_context *context = sv_container_of(core, struct sv_open_context, core);
	struct sv_queued_event *queued = malloc(sizeof(*queued));
	struct sv_lock *lock = &sv_node_of(core->device->adapter)->events_lock;

	if (!queued)
		return;
	queued->event = *event;
	sv_lock(lock);
	STAILQ_INSERT_TAIL(&context->events, queued, link);
	sv_signal_fd_raise(&context->signal);
	sv_unlock(lock);
}

void sv_port_event(struct sv_device *device, enum ibv_event_type type)
{
	const struct sv_limits *limits = &device->adapter->limits;
	struct sv_open_context *context;

	for (unsigned port = 1; port <= limits->phys_port_cnt; port++) {
		if (type == IBV_EVENT_DEVICE_FATAL ? port > 1 : sv_port_is_unplugged(limits, port))
			continue;
		LIST_FOREACH (context, &sv_node_of(device->adapter)->contexts, link)
			if (context->core.device == device)
				sv_async_event_queue(
					&context->core,
					&(struct ibv_async_event){ .element.port_num = (int)port, .event_type = type });
	}
}

void sv_async_event_take(struct sv_open_context *context, struct ibv_async_event *event)
{
	struct sv_queued_event *queued = STAILQ_FIRST(&context->events);

	STAILQ_REMOVE_HEAD(&context->events, link);
	*event = queued->event;
	free(queued);
	if (tally_of(event).object)
		tally_of(event).object->events_fetched++;
	sv_signal_fd_set(&context->signal, sv_async_event_waits(context));
}

void sv_async_events_withdraw(struct ibv_context *ibv, const void *element)
{
	struct sv_open_context *context = sv_open_context_of(ibv);
	struct sv_queued_event *queued = STAILQ_FIRST(&context->events), *next;

	STAILQ_INIT(&context->events);
	for (; queued; queued = next) {
		next = STAILQ_NEXT(queued, link);
		if (!element || (const void *)queued->event.element.qp == element)
			free(queued);
		else
			STAILQ_INSERT_TAIL(&context->events, queued, link);
	}
	sv_signal_fd_set(&context->signal, sv_async_event_waits(context));
}

bool sv_completion_event_waits(void *channel)
{
	return !TAILQ_EMPTY(&((struct sv_channel *)channel)->cqs);
}

void sv_completion_event_queue(struct sv_cq *cq)
{
	struct sv_channel *channel = sv_channel_of(cq->ibv.channel);

	if (!channel)
		return;
	if (!cq->events_waiting++)
		TAILQ_INSERT_TAIL(&channel->cqs, cq, channel_link);
	sv_signal_fd_raise(&channel->signal);
}

struct sv_cq *sv_completion_event_take(struct sv_channel *channel)
{
	struct sv_cq *cq = TAILQ_FIRST(&channel->cqs);

	TAILQ_REMOVE(&channel->cqs, cq, channel_link);
	if (--cq->events_waiting)
		TAILQ_INSERT_TAIL(&channel->cqs, cq, channel_link);
	cq->events_fetched++;
	sv_signal_fd_set(&channel->signal, sv_completion_event_waits(channel));
	return cq;
}

void sv_completion_events_withdraw(struct sv_cq *cq)
{
	struct sv_channel *channel = sv_channel_of(cq->ibv.channel);

	if (!cq->events_waiting)
		return;
	cq->events_waiting = 0;
	TAILQ_REMOVE(&channel->cqs, cq, channel_link);
	sv_signal_fd_set(&channel->signal, sv_completion_event_waits(channel));
}

static void acknowledge(struct tally tally, unsigned count)
{
	pthread_mutex_lock(tally.mutex);
	*tally.acknowledged += count;
	pthread_cond_broadcast(tally.changed);
	pthread_mutex_unlock(tally.mutex);
}

void sv_async_event_acknowledge(const struct ibv_async_event *event)
{
	if (tally_of(event).object)
		acknowledge(tally_of(event), 1);
}

void sv_completion_events_acknowledge(struct ibv_cq *cq, unsigned count)
{
	acknowledge(cq_tally(cq, &cq->comp_events_completed), count);
}

/* Returns how many are still to be acknowledged, after waiting at most that long. */
static int32_t outstanding(struct tally tally, uint32_t fetched, unsigned seconds)
{
	struct timespec deadline = { 0 };
	int cancel_state;
	int32_t left;

	if (seconds) {
		clock_gettime(CLOCK_REALTIME, &deadline);
		deadline.tv_sec += seconds;
	}
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
	pthread_mutex_lock(tally.mutex);
	while ((left = (int32_t)(fetched - *tally.acknowledged)) > 0 && seconds &&
	       !pthread_cond_timedwait(tally.changed, tally.mutex, &deadline))
		continue;
	pthread_mutex_unlock(tally.mutex);
	pthread_setcancelstate(cancel_state, NULL);
	return left;
}

struct wait {
	struct tally tally;
	uint32_t fetched;
	int32_t left;
};

static void wait_for_acknowledgements(void *argument)
{
	struct wait *wait = argument;

	wait->left = outstanding(wait->tally, wait->fetched, HANG_SECONDS);
}

/* Returns whether it had to wait. A forked child lacks the thread that would acknowledge. */
static bool await(struct sv_adapter *adapter, struct tally tally, const uint32_t *fetched, const char *what,
		  uint32_t number, const char *verb)
{
	bool waited = false, explained = false;

	while (*fetched && !sv_object_is_inherited(adapter, tally.object) && outstanding(tally, *fetched, 0) > 0) {
		struct wait wait = { tally, *fetched, 0 };

		adapter->ops->unlocked(adapter, wait_for_acknowledgements, &wait);
		waited = true;
		if (wait.left <= 0 || explained)
			continue;
		explained = true;
		sv_refuse(sv_thread_why(), SV_HANG, "%d of its %u events were fetched but never acknowledged with %s",
			  wait.left, wait.fetched, verb);
		sv_explain(adapter, "%s %u has been waiting for %d seconds", what, number, HANG_SECONDS);
	}
	return waited;
}

void sv_qp_await_acknowledgements(struct sv_qp *qp)
{
	await(qp->adapter, qp_tally(&qp->ibv), &qp->object.events_fetched, "ibv_destroy_qp of QP", qp->ibv.qp_num,
	      "ibv_ack_async_event");
}

void sv_srq_await_acknowledgements(struct sv_srq *srq)
{
	await(srq->adapter, srq_tally(&srq->ibv), &srq->object.events_fetched, "ibv_destroy_srq of SRQ",
	      srq->ibv.handle, "ibv_ack_async_event");
}

void sv_cq_await_acknowledgements(struct sv_cq *cq)
{
	struct ibv_cq *ibv = &cq->ibv;

	do
		await(cq->adapter, cq_tally(ibv, &ibv->comp_events_completed), &cq->events_fetched,
		      "ibv_destroy_cq of CQ", ibv->handle, "ibv_ack_cq_events");
	while (await(cq->adapter, cq_tally(ibv, &ibv->async_events_completed), &cq->object.events_fetched,
		     "ibv_destroy_cq of CQ", ibv->handle, "ibv_ack_async_event"));
}
