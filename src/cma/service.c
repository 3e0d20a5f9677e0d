/* Starts the connection manager, runs its timers, and sees it through the death of peers and through fork. */
#include "cma/cma.h"

#include "diag/log.h"
#include "os/system.h"

static void timer_fired(struct sv_timer *timer, sv_time now)
{
	struct sv_cma *cma = sv_container_of(timer, struct sv_cma, timer);

	sv_cm_tick(&cma->cm, now);
	sv_cma_arm_timer(cma);
}

void sv_cma_prepare(struct sv_cma *cma)
{
	if (cma->running)
		return;
	cma->ops = (struct sv_cm_ops){ .send = sv_cma_link_send,
				       .admit = sv_cma_admit,
				       .report = sv_cma_report,
				       .trace = sv_log_tracing() ? sv_cma_trace : NULL };
	sv_cm_init(&cma->cm, &cma->ops, (uint8_t)cma->node->fabric.slot, cma->node->devices[0].guid, sv_secret());
}

void sv_cma_start(struct sv_cma *cma)
{
	sv_cma_prepare(cma);
	cma->running = true;
}

/* The timer only ever moves earlier. Firing for nothing is cheaper than waking the thread for each new connection. */
void sv_cma_arm_timer(struct sv_cma *cma)
{
	sv_time next = sv_timers_next(&cma->cm.timers);

	if (next < (cma->timer.armed ? cma->timer.when : SV_NEVER))
		sv_timer_arm(sv_adapter_timers(&cma->node->adapter), &cma->timer, next);
}

void sv_cma_peer_died(struct sv_service *service, unsigned slot)
{
	struct sv_cma *cma = sv_container_of(service, struct sv_cma, service);

	sv_cma_link_discard(cma, slot);
	if (!cma->running)
		return;
	sv_cm_peer_died(&cma->cm, slot, sv_now());
	sv_cma_arm_timer(cma);
}

/* A process that has started it stays on the fabric, so only a forked child has ids to forget. */
static void forget(struct sv_service *service, bool forked)
{
	struct sv_cma *cma = sv_container_of(service, struct sv_cma, service);
	struct sv_cma_id *id;

	sv_cma_link_forget(cma);
	if (!forked)
		return;
	cma->running = false;
	cma->epoch++;
	cma->next_port = 0;
	sv_cma_watch_forget(cma);
	LIST_FOREACH (id, &cma->ids, in_service)
		sv_cma_id_forget(id);
	sv_cm_clear(&cma->cm);
}

void sv_cma_init(struct sv_cma *cma, struct sv_datapath *datapath)
{
	cma->service = (struct sv_service){ .input = sv_cma_input,
					    .peer_died = sv_cma_peer_died,
					    .exiting = sv_cma_end_remote_connections,
					    .close = forget };
	cma->datapath = datapath;
	cma->node = datapath->node;
	cma->node->device_removed = sv_cma_device_removed;
	cma->node->ports.address_left = sv_cma_address_left;
	cma->timer.fire = timer_fired;
	TAILQ_INIT(&cma->liveness.ids);
	datapath->services[SV_SERVICE_CM] = &cma->service;
}
