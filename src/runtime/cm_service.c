/* Starts the connection manager, runs its timers, and sees it through the death of peers and through fork. */
#include "runtime/cm_service.h"

#include "diag/log.h"
#include "os/system.h"

#include <unistd.h>

struct sv_cm_service sv_cm_service;

static void timer_fired(struct sv_timer *timer sv_unused, sv_time now)
{
	sv_cm_tick(&sv_cm_service.cm, now);
	sv_cm_service_settle();
}

void sv_cm_service_prepare(void)
{
	static struct sv_cm_ops ops = { .send = sv_cm_link_send, .admit = sv_cm_admit, .report = sv_cm_report };

	if (sv_cm_service.running)
		return;
	ops.trace = sv_log_tracing() ? sv_cm_trace : NULL;
	sv_cm_init(&sv_cm_service.cm, &ops, (uint8_t)sv_rt.fabric.slot, SV_CM_DEVICE->guid, sv_secret());
}

int sv_cm_service_start(void)
{
	if (sv_cm_service.running)
		return 0;

	/* Like librdmacm's contexts, this hold lasts as long as the process. */
	int error = sv_runtime_hold();

	if (error)
		return error;
	sv_cm_service_prepare();
	sv_cm_service.timer = (struct sv_timer){ .fire = timer_fired };
	sv_cm_service.running = true;
	sv_cm_service.pid = getpid();
	return 0;
}

/* The timer only ever moves earlier. Firing for nothing is cheaper than waking the thread for each new connection. */
void sv_cm_service_settle(void)
{
	struct sv_timer *timer = &sv_cm_service.timer;
	sv_time next = sv_timers_next(&sv_cm_service.cm.timers);

	if (next < (timer->armed ? timer->when : SV_NEVER))
		sv_timer_arm(&sv_rt.adapter.timers, timer, next);
}

void sv_cm_service_peer_died(unsigned slot)
{
	sv_cm_link_discard(slot);
	if (!sv_cm_service.running)
		return;
	sv_cm_peer_died(&sv_cm_service.cm, slot, sv_now());
	sv_cm_service_settle();
}

void sv_cm_service_forget(void)
{
	struct sv_cm_id *id;

	sv_cm_service.running = false;
	sv_cm_service.epoch++;
	sv_cm_service.next_port = 0;
	sv_cm_link_forget();
	sv_cm_watch_forget();
	LIST_FOREACH (id, &sv_cm_service.ids, in_service)
		sv_cm_id_forget(id);
	sv_cm_clear(&sv_cm_service.cm);
}
