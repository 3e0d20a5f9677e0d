/* Event channels, and the life of an event: reserved, posted, fetched, acknowledged. */
#include "cma/cma.h"

#include "datapath/locks.h"
#include "datapath/wait.h"
#include "os/system.h"

#include <linux/futex.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

/* How soon a hang is explained, against a false alarm about a peer that is only slow. */
#define SECONDS_BEFORE_HANG 3

static struct sv_cma_channel *channel_of(struct rdma_event_channel *channel)
{
	return sv_container_of(channel, struct sv_cma_channel, channel);
}

static bool has_event(void *channel)
{
	return !TAILQ_EMPTY(&((struct sv_cma_channel *)channel)->events);
}

static void update_descriptor(struct sv_cma_channel *channel)
{
	if (!channel->destroyed)
		sv_signal_fd_set(&channel->signal, has_event(channel));
}

int sv_cma_channel_create(struct sv_cma *cma, struct rdma_event_channel **made)
{
	struct sv_cma_channel *channel = calloc(1, sizeof(*channel));

	if (!channel)
		return sv_refuse(sv_thread_why(), SV_NO_MEMORY, "no memory for an event channel");

	int error = sv_signal_fd_open(&channel->signal, &cma->node->adapter);

	if (error) {
		free(channel);
		sv_refuse(sv_thread_why(), SV_SYSTEM, "an event channel needs a descriptor: %s", strerror(error));
		return error;
	}
	channel->cma = cma;
	TAILQ_INIT(&channel->events);
	channel->channel.fd = channel->signal.fd;
	*made = &channel->channel;
	return 0;
}

/* As with a kernel's channel, a thread that is waiting on it when it is destroyed goes on waiting. */
static void free_if_unused(struct sv_cma_channel *channel)
{
	if (!channel->destroyed || channel->readers)
		return;
	if (channel->channel.fd >= 0)
		sv_signal_fd_close(&channel->signal);
	channel->channel.fd = -1;
	if (!channel->ids)
		free(channel);
}

static struct sv_cma_id *open_id_on(const struct sv_cma_channel *channel, struct sv_cma_id *id)
{
	while (id && (id->channel != channel || id->phase == SV_CMA_ID_CLOSED))
		id = LIST_NEXT(id, in_service);
	return id;
}

void sv_cma_channel_destroy(struct rdma_event_channel *public)
{
	struct sv_cma_channel *channel = channel_of(public);

	/* Closing a listener frees other ids, so the next one is looked up only afterwards. */
	for (struct sv_cma_id *id = channel->ids ? LIST_FIRST(&channel->cma->ids) : NULL;
	     (id = open_id_on(channel, id));)
		sv_cma_id_close(&id->endpoint.id);
	channel->destroyed = true;
	free_if_unused(channel);
}

void sv_cma_migrate(struct rdma_cm_id *public, struct rdma_event_channel *to)
{
	struct sv_cma_id *id = sv_cma_id_of(public);
	struct sv_cma_channel *old = id->channel, *new = to ? channel_of(to) : NULL;
	struct sv_cma_event *event;

	TAILQ_FOREACH (event, &id->queued, in_owner) {
		TAILQ_REMOVE(&old->events, event, in_channel);
		TAILQ_INSERT_TAIL(&new->events, event, in_channel);
	}
	id->channel = new;
	public->channel = to;
	if (new) {
		new->ids++;
		update_descriptor(new);
	}
	if (old) {
		old->ids--;
		update_descriptor(old);
		free_if_unused(old);
	}
}

int sv_cma_events_reserve(struct sv_cma_id *id, unsigned count)
{
	struct sv_cma_event *event;

	TAILQ_FOREACH (event, &id->spares, in_owner)
		count -= count > 0;
	while (count--) {
		event = malloc(sizeof(*event));
		if (!event)
			return sv_refuse(sv_thread_why(), SV_NO_MEMORY, "no memory for an event");
		TAILQ_INSERT_TAIL(&id->spares, event, in_owner);
	}
	return 0;
}

struct sv_cma_event *sv_cma_event_new(struct sv_cma_id *id, enum rdma_cm_event_type type, int status)
{
	struct sv_cma_event *event = TAILQ_FIRST(&id->spares);

	TAILQ_REMOVE(&id->spares, event, in_owner);
	memset(event, 0, offsetof(struct sv_cma_event, private_data));
	event->event.id = &id->endpoint.id;
	event->event.event = type;
	event->event.status = status;
	return event;
}

/* The `conn` and `ud` parameters begin alike. */
void sv_cma_event_set_data(struct sv_cma_event *event, const uint8_t *data, size_t length)
{
	memcpy(event->private_data, data, length);
	event->event.param.conn.private_data = event->private_data;
	event->event.param.conn.private_data_len = (uint8_t)length;
}

void sv_cma_event_post(struct sv_cma_id *owner, struct sv_cma_event *event)
{
	event->owner = owner;
	TAILQ_INSERT_TAIL(&owner->queued, event, in_owner);
	TAILQ_INSERT_TAIL(&owner->channel->events, event, in_channel);
	if (!owner->channel->destroyed)
		sv_signal_fd_raise(&owner->channel->signal);
}

int sv_cma_event_write(struct rdma_cm_id *public, unsigned type, int status, uint64_t argument)
{
	struct sv_cma_id *id = sv_cma_id_of(public);
	struct sv_cma_event *event;
	int error = id->phase >= SV_CMA_ID_CLOSED ? sv_cma_refuse_state(id, "have an event channel")
						  : sv_cma_events_reserve(id, 1 + SV_CMA_EVENTS_PER_CONNECTION);

	if (error)
		return error;
	event = sv_cma_event_new(id, type, status);
	memcpy(&event->event.param, &argument, sizeof(argument)); /* param.arg, in newer headers */
	sv_cma_event_post(id, event);
	return 0;
}

static void dequeue(struct sv_cma_event *event)
{
	struct sv_cma_id *owner = event->owner;

	TAILQ_REMOVE(&owner->queued, event, in_owner);
	TAILQ_REMOVE(&owner->channel->events, event, in_channel);
	update_descriptor(owner->channel);
}

void sv_cma_event_withdraw(struct sv_cma_event *event)
{
	dequeue(event);
	free(event);
}

static void reader_cancelled(void *argument)
{
	struct sv_cma_channel *channel = argument;
	struct sv_datapath *datapath = channel->cma->datapath;

	sv_enter(datapath);
	channel->readers--;
	free_if_unused(channel);
	sv_leave(datapath);
}

/* GCC's AddressSanitizer trips over the frames that a cancellation has left, as it goes on from a clean-up handler. */
static __attribute__((no_sanitize("address"))) int await_event(struct sv_cma_channel *channel)
{
	int error;

	sv_cma_arm_timer(channel->cma);
	channel->readers++;
	pthread_cleanup_push(reader_cancelled, channel);
	error = sv_await_event(channel->cma->datapath, NULL, &channel->signal, has_event, channel);
	pthread_cleanup_pop(0);
	channel->readers--;
	/* Whatever is there came from others while we slept, and EAGAIN and EINTR need no explaining. */
	sv_thread_why()->text[0] = '\0';
	return error;
}

int sv_cma_event_get(struct rdma_event_channel *public, struct rdma_cm_event **fetched)
{
	struct sv_cma_channel *channel = channel_of(public);

	if (channel->destroyed) {
		sv_refuse(sv_thread_why(), SV_CM_STATE, "the event channel has been destroyed");
		return EBADF;
	}

	int error = has_event(channel) ? 0 : await_event(channel);

	if (error) {
		free_if_unused(channel);
		return error;
	}

	struct sv_cma_event *event = TAILQ_FIRST(&channel->events);

	dequeue(event);
	event->owner->unacknowledged++;
	if (event->event.listen_id)
		sv_cma_request_fetched(event->owner, sv_cma_id_of(event->event.id));
	*fetched = &event->event;
	return 0;
}

void sv_cma_event_ack(struct rdma_cm_event *public)
{
	struct sv_cma_event *event = sv_container_of(public, struct sv_cma_event, event);
	struct sv_cma_id *owner = event->owner;

	if (!--owner->unacknowledged && owner->awaiting_acks)
		syscall(SYS_futex, &owner->unacknowledged, FUTEX_WAKE_PRIVATE, INT_MAX, NULL);
	free(event);
}

void sv_cma_await_acks(struct rdma_cm_id *public, const char *call)
{
	struct sv_cma_id *id = sv_cma_id_of(public);
	sv_time explain_at = 0;

	for (uint32_t count; (count = id->unacknowledged) && id->phase != SV_CMA_ID_INHERITED;) {
		sv_time now = sv_now();

		if (!explain_at)
			explain_at = now + SECONDS_BEFORE_HANG * SV_SEC;
		if (now >= explain_at) {
			sv_refuse(sv_thread_why(), SV_HANG,
				  "%u of its events came from rdma_get_cm_event and have not been passed to "
				  "rdma_ack_cm_event",
				  count);
			sv_explain(&id->cma->node->adapter, "%s has waited %d s for id %p", call, SECONDS_BEFORE_HANG,
				   (void *)public);
			explain_at = SV_NEVER;
		}
		id->awaiting_acks = true;
		sv_cma_arm_timer(id->cma);
		struct sv_holds holds = sv_suspend(id->cma->datapath);

		syscall(SYS_futex, &id->unacknowledged, FUTEX_WAIT_PRIVATE, count,
			explain_at == SV_NEVER ? NULL : &(struct timespec){ .tv_sec = SECONDS_BEFORE_HANG });
		sv_resume(id->cma->datapath, &holds);
	}
	id->awaiting_acks = false;
}
