/* Brings about the rules of --fault in their turn. */
#include "inject/outages.h"

#include "core/qp.h"
#include "device/port.h"
#include "diag/log.h"
#include "os/system.h"

_Static_assert(SV_MAX_FAULT_RULES <= 32, "a bit for each rule");

static void set_ports(struct sv_inject *inject)
{
	for (unsigned i = 0; i < inject->node->settings.devices; i++) {
		if (inject->outages.port_down && !inject->node->devices[i].down)
			sv_log_explainf(SV_INJECTED, "%s port 1: IBV_EVENT_PORT_ERR\n--fault port=down took it down",
					inject->node->devices[i].ibv.name);
		sv_port_set_down(&inject->node->devices[i], inject->outages.port_down);
	}
}

static void bring_about(struct sv_inject *inject, enum sv_outage outage)
{
	if (outage == SV_PEER_LOST || outage == SV_PEER_BACK) {
		inject->outages.peer_lost = outage == SV_PEER_LOST;
		sv_log_trace("--fault: peers are %s", inject->outages.peer_lost ? "lost" : "back");
	} else {
		inject->outages.port_down = outage == SV_PORT_DOWN;
		set_ports(inject);
	}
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
		bring_about(inject, rule->outage);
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
			bring_about(inject, faults->outages[i].outage);
	for (unsigned i = 0; i < faults->request_count && !wqe->injected; i++) {
		if (sv_nth_includes(faults->requests[i].nth, inject->outages.requests) &&
		    can_have(qp, faults->requests[i].status)) {
			wqe->injected = (uint8_t)faults->requests[i].status;
			wqe->flags |= SV_WQE_LOCAL;
		}
	}
}
