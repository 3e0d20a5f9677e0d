/* Brings about the rules of --fault in their turn. */
#include "inject/outages.h"

#include "device/events.h"
#include "device/port.h"
#include "diag/log.h"
#include "os/system.h"
#include "queue/qp.h"

_Static_assert(SV_MAX_FAULT_RULES <= 32, "a bit for each rule");

static void set_ports(struct sv_inject *inject)
{
	const struct sv_outages *outages = &inject->outages;

	for (unsigned i = 0; i < inject->node->settings.devices; i++) {
		struct sv_device *device = &inject->node->devices[i];

		if ((outages->ports_down >> i & 1) && !device->down)
			sv_log_explainf(SV_INJECTED, "%s port 1: IBV_EVENT_PORT_ERR\n--fault port=down took it down",
					device->ibv.name);
		sv_port_set_down(device, (outages->ports_down | outages->removed) >> i & 1);
	}
}

static void stop_qps(struct sv_device *device)
{
	struct sv_open_context *context;
	struct sv_object *object;

	LIST_FOREACH (context, &sv_node_of(device->adapter)->contexts, link) {
		LIST_FOREACH (object, &context->core.objects[SV_KIND_QP], link) {
			struct sv_qp *qp = sv_container_of(object, struct sv_qp, object);

			if (context->core.device == device && !qp->xrcd && qp->state != IBV_QPS_RESET)
				sv_qp_apply(qp, &(struct ibv_qp_attr){ .qp_state = IBV_QPS_ERR }, IBV_QP_STATE);
		}
	}
}

static void remove_devices(struct sv_inject *inject, unsigned devices)
{
	struct sv_node *node = inject->node;

	devices &= ~inject->outages.removed;
	inject->outages.removed |= devices;
	for (unsigned i = 0; i < node->settings.devices; i++) {
		if (!(devices >> i & 1))
			continue;
		sv_log_explainf(SV_INJECTED, "%s: IBV_EVENT_DEVICE_FATAL\n--fault device=removed took it away",
				node->devices[i].ibv.name);
		sv_port_event(&node->devices[i], IBV_EVENT_DEVICE_FATAL);
		stop_qps(&node->devices[i]);
		node->device_removed(&node->devices[i]);
	}
}

static void bring_about(struct sv_inject *inject, const struct sv_outage_rule *rule)
{
	struct sv_outages *outages = &inject->outages;

	switch (rule->outage) {
	case SV_PORT_DOWN:
		outages->ports_down |= rule->devices;
		break;
	case SV_PORT_UP:
		outages->ports_down &= ~rule->devices;
		break;
	case SV_PEER_LOST:
		outages->peers_lost |= rule->devices;
		sv_log_trace("--fault: peers are lost");
		break;
	case SV_PEER_BACK:
		outages->peers_lost &= ~rule->devices;
		sv_log_trace("--fault: peers are back");
		break;
	case SV_DEVICE_REMOVED:
		remove_devices(inject, rule->devices);
		break;
	case SV_TIMEWAIT_LOST:
		inject->node->timewait_lost |= rule->devices;
		break;
	}
	set_ports(inject);
}

/* The earliest timed rule that has not happened, or NULL. */
static const struct sv_outage_rule *next_timed(const struct sv_inject *inject)
{
	const struct sv_outage_rule *rules = inject->faults.outages, *next = NULL;

	for (unsigned i = 0; i < inject->faults.outage_count; i++)
		if (!rules[i].request && !(inject->outages.done >> i & 1) &&
		    (!next || rules[i].after_ns < next->after_ns))
			next = &rules[i];
	return next;
}

static void catch_up(struct sv_timer *timer, sv_time now)
{
	struct sv_inject *inject = sv_container_of(timer, struct sv_inject, outages.timer);
	const struct sv_outage_rule *rule;

	while ((rule = next_timed(inject)) && inject->outages.opened_at + rule->after_ns <= now) {
		inject->outages.done |= 1U << (rule - inject->faults.outages);
		bring_about(inject, rule);
	}
	if (rule)
		sv_timer_arm(sv_adapter_timers(&inject->node->adapter), timer,
			     inject->outages.opened_at + rule->after_ns);
}

int sv_outages_open(struct sv_inject *inject)
{
	struct sv_timer *timer = &inject->outages.timer;
	sv_time now = sv_now();

	if (!inject->outages.opened_at)
		inject->outages.opened_at = now;
	set_ports(inject);
	timer->fire = catch_up;
	catch_up(timer, now);
	/* The program may do nothing but wait for the event. */
	return timer->armed ? sv_datapath_activate(inject->datapath) : 0;
}

sv_time sv_outages_elapsed(const struct sv_inject *inject)
{
	return inject->outages.opened_at ? sv_now() - inject->outages.opened_at : 0;
}

void sv_outages_drop_past(struct sv_inject *inject)
{
	struct sv_faults *faults = &inject->faults;
	unsigned kept = 0;

	for (unsigned i = 0; i < faults->outage_count; i++)
		if (faults->outages[i].request ? faults->outages[i].request > inject->outages.requests
					       : !(inject->outages.done >> i & 1))
			faults->outages[kept++] = faults->outages[i];
	faults->outage_count = kept;
	inject->outages.done = 0;
}

void sv_outages_end(struct sv_inject *inject)
{
	struct sv_outages *outages = &inject->outages;

	sv_timer_cancel(sv_adapter_timers(&inject->node->adapter), &outages->timer);
	outages->done = outages->ports_down = outages->peers_lost = outages->removed = inject->node->timewait_lost = 0;
	if (inject->node->joined)
		set_ports(inject);
}

/* Hardware never learns what became of an unreliable request. */
static bool can_have(const struct sv_qp *qp, enum ibv_wc_status status)
{
	return sv_qp_is_reliable(qp) || status == IBV_WC_LOC_LEN_ERR || status == IBV_WC_LOC_QP_OP_ERR ||
	       status == IBV_WC_LOC_PROT_ERR || status == IBV_WC_WR_FLUSH_ERR || status == IBV_WC_FATAL_ERR ||
	       status == IBV_WC_GENERAL_ERR;
}

void sv_outages_count_request(struct sv_inject *inject, const struct sv_qp *qp, struct sv_wqe *wqe)
{
	const struct sv_faults *faults = &inject->faults;

	inject->outages.requests++;
	for (unsigned i = 0; i < faults->outage_count; i++)
		if (faults->outages[i].request == inject->outages.requests)
			bring_about(inject, &faults->outages[i]);
	for (unsigned i = 0; i < faults->request_count && !wqe->injected; i++) {
		if (sv_nth_includes(faults->requests[i].nth, inject->outages.requests) &&
		    (faults->requests[i].devices >> qp->device->index & 1) &&
		    can_have(qp, faults->requests[i].status)) {
			wqe->injected = (uint8_t)faults->requests[i].status;
			wqe->flags |= SV_WQE_LOCAL;
		}
	}
}
