/* What the pure code asks of the process. */
#include "datapath/direct.h"
#include "datapath/routing.h"
#include "device/events.h"
#include "diag/log.h"
#include "diag/suppressions.h"
#include "os/neighbour.h"
#include "os/system.h"
#include "process/map_memory.h"
#include "process/runtime.h"
#include "strict/pinned.h"
#include "strict/posted_wrs.h"

static sv_time now(sv_unused struct sv_adapter *adapter)
{
	return sv_now();
}

static uint64_t wall_clock_ns(sv_unused struct sv_adapter *adapter)
{
	return sv_wall_clock_ns();
}

static struct sv_why *why(sv_unused const struct sv_adapter *adapter)
{
	return sv_thread_why();
}

static void cover(struct sv_mr *mr, const struct sv_region *region)
{
	sv_map_memory_cover(mr, region);
	if (!sv_rt.node.settings.strict)
		return;
	if (!region)
		sv_posted_wrs_check_region(mr, NULL);
	sv_pinned_cover(mr, region);
}

static bool strands_knowingly(void *caller)
{
	return sv_is_suppressed_at(SV_STALL_STRANDED, caller);
}

static void async_event(struct sv_context *context, const struct ibv_async_event *event)
{
	struct ibv_async_event shown = sv_raw_event_as_shown(event);

	if (context)
		sv_async_event_queue(context, &shown);
	else
		sv_target_event(sv_qp_of(event->element.qp)->target, event->event_type);
}

static void explain(sv_unused struct sv_adapter *adapter, enum sv_reason reason, const char *text)
{
	sv_log_explain(reason, text);
}

const struct sv_adapter_ops sv_adapter_ops = {
	.name_holder = sv_queue_name_holder,
	.now = now,
	.wall_clock_ns = wall_clock_ns,
	.why = why,
	.send = sv_datapath_send,
	.send_frame = sv_raw_send,
	.dropped = sv_datapath_dropped,
	.direct = sv_direct_offer,
	.copied = sv_direct_copied,
	.revoke = sv_datapath_revoke,
	.unlocked = sv_call_unlocked,
	.join_shards = sv_groups_join,
	.cover = cover,
	.route = sv_route_resolve,
	.is_routed = sv_neighbour_is_router,
	.strands_knowingly = strands_knowingly,
	.connect = sv_route_connect,
	.completion_event = sv_completion_event_queue,
	.async_event = async_event,
	.explain = explain,
};
