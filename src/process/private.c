/* The table that librdmacm calls through. */
#include "process/private.h"

#include "core/pd.h"
#include "diag/call_faults.h"
#include "diag/log.h"
#include "diag/trace.h"
#include "process/held_back.h"
#include "process/runtime.h"
#include "queue/cq.h"
#include "strict/tombstones.h"

#include <stdio.h>

static int enter(const char *call)
{
	sv_runtime_enter();
	sv_thread_why()->text[0] = '\0';

	/* Like librdmacm's contexts, this hold lasts as long as the process. */
	int error = sv_rt.cma.running ? 0 : sv_runtime_hold();

	if (error)
		return error;
	sv_cma_start(&sv_rt.cma);
	return sv_call_fault(call);
}

static bool asks_for_a_port(const char *call)
{
	return call &&
	       (!strcmp(call, "rdma_bind_addr") || !strcmp(call, "rdma_listen") || !strcmp(call, "rdma_create_ep"));
}

static int check_use(const char *call, const struct rdma_cm_id *public)
{
	const struct sv_cma_id *id = sv_cma_id_of((struct rdma_cm_id *)public);
	char name[32];

	if (public && asks_for_a_port(call))
		sv_held_back_describe(public->ps, 0);
	if (!sv_rt.node.settings.strict || !public ||
	    (!sv_object_tombstone(&id->object) && id->phase != SV_CMA_ID_INHERITED))
		return 0;
	snprintf(name, sizeof(name), "id %p", (const void *)public);
	return sv_tombstones_report_use(call, name, sv_object_tombstone(&id->object));
}

static void explain(const char *call, int error)
{
	if (error && sv_thread_why()->text[0])
		sv_explain(&sv_rt.node.adapter, "%s failed with %s", call, strerrorname_np(error));
}

static void trace_event(const struct rdma_cm_event *event, const char *name)
{
	sv_trace_cm_event(name, event->status, event->id);
}

static void leave(const char *call, int error)
{
	if (asks_for_a_port(call))
		sv_held_back_settle(call, error);
	explain(call, error);
	/* A program that polls its channel would fill the trace. */
	if (call && sv_log_tracing() && error != EAGAIN)
		sv_log_trace("%s: %s", call, error ? strerrorname_np(error) : "ok");
	sv_cma_arm_timer(&sv_rt.cma);
	sv_runtime_leave();
}

static void unlocked(void (*call)(void *), void *argument)
{
	sv_cma_arm_timer(&sv_rt.cma);
	sv_call_unlocked(&sv_rt.node.adapter, call, argument);
}

static int create_channel(struct rdma_event_channel **made)
{
	return sv_cma_channel_create(&sv_rt.cma, made);
}

static int create_id(struct rdma_event_channel *channel, enum rdma_port_space space, enum ibv_qp_type qp_type,
		     struct rdma_cm_id **made)
{
	return sv_cma_id_create(&sv_rt.cma, channel, space, qp_type, made);
}

static uint32_t epoch(void)
{
	return sv_rt.cma.epoch;
}

static bool pd_in_use(struct ibv_pd *pd)
{
	return sv_pd_of(pd)->object.users;
}

static bool cq_in_use(struct ibv_cq *cq)
{
	return sv_cq_of(cq)->object.users;
}

static bool xrcd_in_use(struct ibv_xrcd *xrcd)
{
	return sv_xrcd_of(xrcd)->object.users;
}

static bool expects_event(struct rdma_cm_id *public)
{
	const struct sv_cma_id *id = sv_cma_id_of(public);

	return !TAILQ_EMPTY(&id->queued) || (id->conn && (id->grace.armed || sv_cm_awaits_peer(id->conn)));
}

static const struct sv_cma_group *group_of_event(struct rdma_cm_event *event)
{
	return &sv_container_of(event, struct sv_cma_event, event)->group;
}

static const struct sv_private table = {
	.enter = enter,
	.enter_to_release = sv_runtime_enter,
	.check_use = check_use,
	.leave = leave,
	.unlocked = unlocked,
	.explain = explain,
	.trace_event = trace_event,
	.why = sv_thread_why,
	.epoch = epoch,
	.pd_in_use = pd_in_use,
	.cq_in_use = cq_in_use,
	.xrcd_in_use = xrcd_in_use,
	.create_channel = create_channel,
	.destroy_channel = sv_cma_channel_destroy,
	.get_event = sv_cma_event_get,
	.ack_event = sv_cma_event_ack,
	.write_event = sv_cma_event_write,
	.expects_event = expects_event,
	.await_acks = sv_cma_await_acks,
	.migrate = sv_cma_migrate,
	.create_id = create_id,
	.close_id = sv_cma_id_close,
	.free_id = sv_cma_id_free,
	.set_option = sv_cma_set_option,
	.bind = sv_cma_bind,
	.resolve_addr = sv_cma_resolve_addr,
	.resolve_route = sv_cma_resolve_route,
	.listen = sv_cma_listen,
	.connect = sv_cma_id_connect,
	.prepare_accept = sv_cma_id_prepare_accept,
	.accept = sv_cma_id_accept,
	.reject = sv_cma_id_reject,
	.establish = sv_cma_id_establish,
	.notify = sv_cma_id_notify,
	.disconnect = sv_cma_id_disconnect,
	.init_qp_attr = sv_cma_init_qp_attr,
	.join = sv_cma_join,
	.leave_group = sv_cma_leave,
	.group_of_event = group_of_event,
};

SV_EXPORT const struct sv_private *sv_private_table(const char *build, size_t size)
{
	return !strcmp(build, SV_PRIVATE_BUILD) && size == SV_PRIVATE_SIZE ? &table : NULL;
}
