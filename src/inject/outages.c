/* Brings about the rules of sv_rt.faults in their turn. */
#include "inject/outages.h"

#include "core/qp.h"
#include "device/port.h"
#include "diag/log.h"
#include "os/system.h"

static struct {
	sv_time opened_at;
	uint64_t requests;
	uint32_t done; /* a bit for each timed rule */
	bool port_down, peer_lost;
} progress;

_Static_assert(SV_MAX_FAULT_RULES <= 32, "a bit for each rule");

static void set_ports(void)
{
	for (unsigned i = 0; i < sv_rt.settings.devices; i++) {
		if (progress.port_down && !sv_rt.devices[i].down)
			sv_log_explainf(SV_INJECTED, "%s port 1: IBV_EVENT_PORT_ERR\n--fault port=down took it down",
					sv_rt.devices[i].ibv.name);
		sv_port_set_down(&sv_rt.devices[i], progress.port_down);
	}
}

static void bring_about(enum sv_outage outage)
{
	if (outage == SV_PEER_LOST || outage == SV_PEER_BACK) {
		progress.peer_lost = outage == SV_PEER_LOST;
		sv_log_trace("--fault: peers are %s", progress.peer_lost ? "lost" : "back");
	} else {
		progress.port_down = outage == SV_PORT_DOWN;
		set_ports();
	}
}

/* The earliest timed rule that has not happened, or NULL. */
static const struct sv_outage_rule *next_timed(void)
{
	const struct sv_outage_rule *rules = sv_rt.faults.outages, *next = NULL;

	for (unsigned i = 0; i < sv_rt.faults.outage_count; i++)
		if (!rules[i].request && !(progress.done >> i & 1) && (!next || rules[i].after_ns < next->after_ns))
			next = &rules[i];
	return next;
}

static void catch_up(struct sv_timer *timer, sv_time now)
{
	const struct sv_outage_rule *rule;

	while ((rule = next_timed()) && progress.opened_at + rule->after_ns <= now) {
		progress.done |= 1U << (rule - sv_rt.faults.outages);
		bring_about(rule->outage);
	}
	if (rule)
		sv_timer_arm(&sv_rt.adapter.timers, timer, progress.opened_at + rule->after_ns);
}

int sv_outages_open(void)
{
	static struct sv_timer timer = { .fire = catch_up };
	sv_time now = sv_now();

	if (!progress.opened_at)
		progress.opened_at = now;
	set_ports();
	catch_up(&timer, now);
	/* The program may do nothing but wait for the event. */
	return timer.armed ? sv_runtime_activate() : 0;
}

void sv_outages_forget(void)
{
	memset(&progress, 0, sizeof(progress));
}

/* Hardware never learns what became of an unreliable request. */
static bool can_have(const struct sv_qp *qp, enum ibv_wc_status status)
{
	return sv_qp_is_reliable(qp) || status == IBV_WC_LOC_LEN_ERR || status == IBV_WC_LOC_QP_OP_ERR ||
	       status == IBV_WC_LOC_PROT_ERR || status == IBV_WC_WR_FLUSH_ERR || status == IBV_WC_FATAL_ERR ||
	       status == IBV_WC_GENERAL_ERR;
}

void sv_outages_count_request(const struct sv_qp *qp, struct sv_wqe *wqe)
{
	const struct sv_faults *faults = &sv_rt.faults;

	progress.requests++;
	for (unsigned i = 0; i < faults->outage_count; i++)
		if (faults->outages[i].request == progress.requests)
			bring_about(faults->outages[i].outage);
	for (unsigned i = 0; i < faults->request_count && !wqe->injected; i++) {
		if (sv_nth_includes(faults->requests[i].nth, progress.requests) &&
		    can_have(qp, faults->requests[i].status)) {
			wqe->injected = (uint8_t)faults->requests[i].status;
			wqe->flags |= SV_WQE_LOCAL;
		}
	}
}

bool sv_outages_peer_is_lost(void)
{
	return progress.peer_lost;
}
