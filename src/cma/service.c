/* Starts the connection manager, runs its timers, and sees it through the death of peers and through fork. */
#include "cma/cma.h"

#include "diag/log.h"
#include "os/system.h"

#include <unistd.h>

struct sv_cma sv_cma;

static void timer_fired(struct sv_timer *timer sv_unused, sv_time now)
{
	sv_cm_tick(&sv_cma.cm, now);
	sv_cma_arm_timer();
}

void sv_cma_prepare(void)
{
	static struct sv_cm_ops ops = { .send = sv_cma_link_send, .admit = sv_cma_admit, .report = sv_cma_report };

	if (sv_cma.running)
		return;
	ops.trace = sv_log_tracing() ? sv_cma_trace : NULL;
	sv_cm_init(&sv_cma.cm, &ops, (uint8_t)sv_rt.fabric.slot, SV_CMA_DEVICE->guid, sv_secret());
}

int sv_cma_start(void)
{
	if (sv_cma.running)
		return 0;

	/* Like librdmacm's contexts, this hold lasts as long as the process. */
	int error = sv_runtime_hold();

	if (error)
		return error;
	sv_cma_prepare();
	sv_cma.timer = (struct sv_timer){ .fire = timer_fired };
	sv_cma.running = true;
	sv_cma.pid = getpid();
	return 0;
}

/* The timer only ever moves earlier. Firing for nothing is cheaper than waking the thread for each new connection. */
void sv_cma_arm_timer(void)
{
	struct sv_timer *timer = &sv_cma.timer;
	sv_time next = sv_timers_next(&sv_cma.cm.timers);

	if (next < (timer->armed ? timer->when : SV_NEVER))
		sv_timer_arm(&sv_rt.adapter.timers, timer, next);
}

void sv_cma_peer_died(unsigned slot)
{
	sv_cma_link_discard(slot);
	if (!sv_cma.running)
		return;
	sv_cm_peer_died(&sv_cma.cm, slot, sv_now());
	sv_cma_arm_timer();
}

void sv_cma_forget(void)
{
	struct sv_cma_id *id;

	sv_cma.running = false;
	sv_cma.epoch++;
	sv_cma.next_port = 0;
	sv_cma_link_forget();
	sv_cma_watch_forget();
	LIST_FOREACH (id, &sv_cma.ids, in_service)
		sv_cma_id_forget(id);
	sv_cm_clear(&sv_cma.cm);
}
