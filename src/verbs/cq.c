/* Completion queues and their channels, apart from polling. */
#include "datapath/progress.h"
#include "datapath/wait.h"
#include "device/events.h"
#include "diag/call_faults.h"
#include "process/held_back.h"
#include "queue/stalls.h"
#include "verbs/call.h"
#include "verbs/checked.h"
#include "verbs/ops.h"
#include "verbs/strict.h"
#include "verbs/vendor.h"

#include <stdlib.h>

SV_EXPORT struct ibv_comp_channel *ibv_create_comp_channel(struct ibv_context *context)
{
	int error = sv_call_begin(__func__, context);
	struct sv_channel *channel = error ? NULL : calloc(1, sizeof(*channel));

	if (channel && !(error = sv_signal_fd_open(&channel->signal, &sv_rt.node.adapter))) {
		channel->ibv = (struct ibv_comp_channel){ .context = context, .fd = channel->signal.fd };
		sv_binding_init(&channel->core.binding, &sv_rt.node.adapter);
		TAILQ_INIT(&channel->cqs);
	} else if (channel || !error) {
		error = error ? error : ENOMEM;
		sv_refuse(sv_thread_why(), SV_SYSTEM, "cannot make the channel: %s", strerror(error));
		free(channel);
		channel = NULL;
	}
	return sv_call_end_with(__func__, error, channel);
}

SV_EXPORT int ibv_destroy_comp_channel(struct ibv_comp_channel *channel)
{
	int error = sv_call_begin(__func__, channel);

	if (!error)
		error = sv_object_check_unused(channel->context,
					       &(struct sv_object){ .users = (uint32_t)channel->refcnt }, channel,
					       "the channel with fd", (uint32_t)channel->fd);
	if (!error) {
		sv_binding_release(&sv_channel_of(channel)->core.binding);
		sv_signal_fd_close(&sv_channel_of(channel)->signal);
		sv_object_free(&sv_rt.node.adapter, &sv_channel_of(channel)->object, channel);
	}
	return sv_call_end(__func__, error);
}

static struct sv_cq *create(const char *verb, struct ibv_context *context, const struct ibv_cq_init_attr_ex *attr,
			    bool extended)
{
	struct sv_cq *cq = NULL;
	int error = sv_call_begin(verb, context);

	sv_held_back_describe(0, attr->cqe);
	if (!error && extended && !sv_rt.node.adapter.limits.extended_cq)
		error = sv_refuse(sv_thread_why(), SV_UNSUPPORTED, "the device has no extended CQs");
	if (!error)
		error = sv_strict_check_use(verb, SV_SUBJECT(attr->channel));
	if (!error && !(error = sv_cq_create(context, attr, extended, &cq))) {
		if (attr->channel)
			attr->channel->refcnt++;
		if (extended)
			sv_poll_install(cq);
		if (extended && sv_is_checked())
			sv_checked_poll_install(cq);
	}
	return sv_call_end_with(verb, error, cq);
}

SV_EXPORT struct ibv_cq *ibv_create_cq(struct ibv_context *context, int cqe, void *cq_context,
				       struct ibv_comp_channel *channel, int comp_vector)
{
	struct ibv_cq_init_attr_ex attr = {
		.cqe = (uint32_t)cqe, .cq_context = cq_context, .channel = channel, .comp_vector = (uint32_t)comp_vector
	};

	return (struct ibv_cq *)create(__func__, context, &attr, false);
}

static struct ibv_cq_ex *create_cq_ex(struct ibv_context *context, struct ibv_cq_init_attr_ex *attr)
{
	return (struct ibv_cq_ex *)create("ibv_create_cq_ex", context, attr, true);
}

SV_EXPORT int ibv_resize_cq(struct ibv_cq *ibv, int cqe)
{
	struct sv_cq *cq = sv_cq_of(ibv);
	int error;

	sv_lock(&cq->lock);
	error = sv_call_begin(__func__, ibv);
	if (!error)
		error = sv_rt.node.adapter.limits.resize_cq
				? sv_cq_resize(cq, cqe)
				: sv_refuse(sv_thread_why(), SV_UNSUPPORTED, "the device cannot resize a CQ");
	sv_unlock(&cq->lock);
	return sv_call_end(__func__, error);
}

static int modify_cq(struct ibv_cq *cq, struct ibv_modify_cq_attr *attr)
{
	static const char verb[] = "ibv_modify_cq";
	int error = sv_call_begin(verb, cq);

	return sv_call_end(verb, error ? error : sv_cq_moderate(sv_cq_of(cq), attr));
}

void sv_verbs_end_cq(struct sv_cq *cq)
{
	sv_async_events_withdraw(cq->ibv.context, cq);
	sv_completion_events_withdraw(cq);
	if (cq->ibv.channel)
		cq->ibv.channel->refcnt--;
	sv_cq_destroy(cq);
}

SV_EXPORT int ibv_destroy_cq(struct ibv_cq *ibv)
{
	sv_vendor_hold(ibv);
	struct sv_cq *cq = sv_cq_of(ibv);
	int error = sv_call_begin(__func__, ibv);

	if (!error && (error = sv_object_check_unused(ibv->context, &cq->object, cq, "CQ", ibv->handle)))
		sv_why_add(sv_thread_why(), "; it has %u entries", cq->depth);
	if (!error) {
		sv_completion_events_withdraw(cq);
		sv_cq_await_acknowledgements(cq);
		sv_verbs_end_cq(cq);
	}
	return sv_vendor_release(ibv, SV_VENDOR_DESTROYED, sv_call_end(__func__, error));
}

static int req_notify_cq(struct ibv_cq *ibv, int solicited_only)
{
	static const char verb[] = "ibv_req_notify_cq";
	struct sv_cq *cq = sv_cq_of(ibv);
	int error = sv_unlikely(sv_rt.node.settings.strict) ? sv_strict_check_use(verb, SV_SUBJECT(cq)) : 0;

	if (error || (error = sv_call_fault_on(verb, SV_SUBJECT(cq))))
		return error;
	struct sv_io *leader = sv_binding_lock(&cq->binding);

	if (cq->armed != SV_ARMED_ALL)
		cq->armed = solicited_only ? SV_ARMED_SOLICITED : SV_ARMED_ALL;
	sv_progress_note_armed(leader);
	if (sv_cq_fill(cq) && sv_stall_watch_cq(cq, __builtin_return_address(0)))
		sv_progress_flush(leader, false);
	sv_unlock(&leader->lock);
	return 0;
}

static int take_event(struct sv_channel *channel, struct ibv_cq **cq, void **cq_context)
{
	const struct sv_binding *binding = &channel->core.binding;
	int error;

	sv_vendor_catch_up();
	sv_binding_lock(binding);
	error = sv_await_event(&sv_rt.datapath, binding, &channel->signal, sv_completion_event_waits, channel);
	if (!error) {
		*cq = &sv_completion_event_take(channel)->ibv;
		*cq_context = (*cq)->cq_context;
	}
	sv_unlock(&sv_io_leader(sv_io_of(sv_binding_shard(binding)))->lock);
	if (!error)
		sv_vendor_catch_up();
	return error;
}

SV_EXPORT int ibv_get_cq_event(struct ibv_comp_channel *channel, struct ibv_cq **cq, void **cq_context)
{
	int error = sv_call_check(__func__, SV_SUBJECT(channel));

	if (!error)
		error = take_event(sv_channel_of(channel), cq, cq_context);
	sv_thread_why()->text[0] = 0;
	return sv_call_report(__func__, error) ? -1 : 0;
}

SV_EXPORT void ibv_ack_cq_events(struct ibv_cq *cq, unsigned nevents)
{
	sv_strict_check_use(__func__, SV_SUBJECT(cq));
	sv_completion_events_acknowledge(cq, nevents);
}

void sv_cq_ops(struct verbs_context *verbs)
{
	verbs->context.ops.req_notify_cq = req_notify_cq;
	verbs->create_cq_ex = create_cq_ex;
	verbs->modify_cq = modify_cq;
}
