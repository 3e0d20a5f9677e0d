/* Completion channels and asynchronous events: their queues, and the wait for their acknowledgement. */
#pragma once

#include "device/node.h"
#include "device/signal_fd.h"
#include "queue/qp.h"

struct sv_open_context {
	LIST_ENTRY(sv_open_context) link;
	STAILQ_HEAD(, sv_queued_event) events;
	struct sv_signal_fd signal;
	uint64_t id;             /* the same in every context that was imported from it */
	struct sv_object object; /* only for its tombstone */
	struct sv_context core;
};

struct sv_channel {
	union {
		struct ibv_comp_channel ibv;
		struct sv_comp_channel core;
	};
	TAILQ_HEAD(, sv_cq) cqs; /* those with events waiting */
	struct sv_signal_fd signal;
	struct sv_object object; /* only for its tombstone */
};

static inline struct sv_open_context *sv_open_context_of(struct ibv_context *context)
{
	return sv_container_of(sv_context_of(context), struct sv_open_context, core);
}

static inline struct sv_channel *sv_channel_of(struct ibv_comp_channel *channel)
{
	return (struct sv_channel *)channel;
}

void sv_async_event_queue(struct sv_context *context, const struct ibv_async_event *event);
/* Tells every context of the device: once if it is fatal, and otherwise for each port that is plugged in. */
void sv_port_event(struct sv_device *device, enum ibv_event_type type);
void sv_completion_event_queue(struct sv_cq *cq);

/* Whether an event waits in a struct sv_open_context, or in a struct sv_channel, whose shard's lock covers its queue.
 */
bool sv_async_event_waits(void *context);
bool sv_completion_event_waits(void *channel);
/* One does. */
void sv_async_event_take(struct sv_open_context *context, struct ibv_async_event *event);
struct sv_cq *sv_completion_event_take(struct sv_channel *channel);

/* Without the lock. */
void sv_async_event_acknowledge(const struct ibv_async_event *event);
void sv_completion_events_acknowledge(struct ibv_cq *cq, unsigned count);

/* Drops the events that wait for an object, or with NULL all that wait in the context. */
void sv_async_events_withdraw(struct ibv_context *context, const void *element);
void sv_completion_events_withdraw(struct sv_cq *cq);

/* These leave every lock until the program has acknowledged every event that it fetched for the object. */
void sv_qp_await_acknowledgements(struct sv_qp *qp);
void sv_srq_await_acknowledgements(struct sv_srq *srq);
void sv_cq_await_acknowledgements(struct sv_cq *cq);
