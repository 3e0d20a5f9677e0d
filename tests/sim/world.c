/* The simulated host of an adapter, and the passing of time. */
#include "sim/world.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

#define MOST_STEPS 5000000

bool sim_verbose;
static uint64_t running_seed;

void sim_fail(const char *file, int line, const char *condition)
{
	fprintf(stderr, "%s:%d: with seed %" PRIu64 ", this does not hold: %s\n", file, line, running_seed, condition);
	abort();
}

static sv_time now(struct sv_adapter *adapter)
{
	return sim_node_of(adapter)->sim->now;
}

static struct sv_why *why(const struct sv_adapter *adapter)
{
	return &sim_node_of((struct sv_adapter *)adapter)->why;
}

static void revoke(sv_unused struct sv_adapter *adapter, sv_unused uint32_t key_index, sv_unused const struct sv_qp *qp,
		   sv_unused bool may_unlock)
{
}

static void unlocked(sv_unused struct sv_adapter *adapter, void (*call)(void *), void *argument)
{
	call(argument);
}

static void join_shards(struct sv_shard *a, struct sv_shard *b)
{
	sim_check(a == b);
}

static void cover(sv_unused struct sv_mr *mr, sv_unused const struct sv_region *region)
{
}

static void route(struct sv_device *device, struct sv_route *to)
{
	to->kind = sim_node_of(device->adapter)->sim->link.wire ? SV_ROUTE_WIRE : SV_ROUTE_LOCAL;
}

static void choose_link_caps(struct sv_qp *qp)
{
	const struct sim_link *link = &sim_node_of(qp->adapter)->sim->link;

	qp->link_caps = (struct sv_link_caps){
		.max_payload = link->wire ? 1U << qp->mtu_shift : 8192,
		.max_window = link->max_window,
		.read_psns = link->read_psns,
		.by_ref_bytes = link->by_ref && sv_qp_is_reliable(qp) ? 4096 : 0,
		.lossy = link->wire,
		.direct = link->direct && (qp->ibv.qp_type == IBV_QPT_RC || qp->ibv.qp_type == IBV_QPT_UC),
		.fastpath = link->fastpath && sv_qp_is_reliable(qp),
	};
}

static void completion_event(struct sv_cq *cq)
{
	sim_node_of(cq->adapter)->completion_events++;
}

static void async_event(struct sv_context *context, const struct ibv_async_event *event)
{
	struct sv_adapter *adapter = context ? context->device->adapter : sv_qp_of(event->element.qp)->adapter;

	sim_node_of(adapter)->async_events[event->event_type]++;
}

static void explain(struct sv_adapter *adapter, sv_unused enum sv_reason reason, const char *text)
{
	sim_node_of(adapter)->explanations++;
	if (sim_verbose)
		fprintf(stderr, "%s\n", text);
}

static const struct sv_adapter_ops host = {
	.name_holder = sv_queue_name_holder,
	.now = now,
	.wall_clock_ns = now,
	.why = why,
	.send = sim_link_send,
	.dropped = sim_link_dropped,
	.direct = sim_direct_offer,
	.copied = sim_direct_copied,
	.revoke = revoke,
	.unlocked = unlocked,
	.join_shards = join_shards,
	.cover = cover,
	.route = route,
	.connect = choose_link_caps,
	.completion_event = completion_event,
	.async_event = async_event,
	.explain = explain,
};

static void start_node(struct sim *sim, struct sim_node *node, uint8_t slot)
{
	struct sv_records *records = mmap(NULL, sizeof(*records), PROT_READ | PROT_WRITE,
					  MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
	struct sv_pd *pd;

	sim_check(records != MAP_FAILED);
	madvise(records, sizeof(*records), MADV_NOHUGEPAGE);
	node->sim = sim;
	node->adapter.ops = &host;
	node->adapter.limits = sv_default_limits;
	sv_shard_init(&node->shard, &node->adapter, 0);
	node->shard.counters = &node->counters;
	sv_adapter_start(&node->adapter, records, slot, sv_random_next(&sim->random));
	node->device = (struct sv_device){ .adapter = &node->adapter,
					   .counters = &node->counters,
					   .lid = slot,
					   .ethernet = sim->link.wire,
					   .active_mtu = IBV_MTU_4096,
					   .gids[0].raw = { 0xfe, 0x80, [15] = slot } };
	node->from_peer = (struct sv_path){ .sgid = { 0xfe, 0x80, [15] = 3 - slot },
					    .dgid = { 0xfe, 0x80, [15] = slot },
					    .global = true };
	node->context.device = &node->device;
	node->verbs = &node->context.verbs.context;
	node->verbs->num_comp_vectors = 1;
	node->xrcd = (struct sv_xrcd){ .ibv.context = node->verbs, .domain = slot };
	sim_check(!sv_pd_create(node->verbs, &pd));
	node->pd = &pd->ibv;
}

struct sim *sim_create(uint64_t seed, bool wire)
{
	struct sim *sim = calloc(1, sizeof(*sim));

	sim_check(sim);
	running_seed = sim->seed = seed;
	sim->random.state = sv_mix(seed);
	sim->now = SV_SEC;
	sim->link =
		(struct sim_link){ .wire = wire, .capacity = 1024, .max_window = 64, .read_psns = 64, .drop_next = -1 };
	start_node(sim, &sim->nodes[0], 1);
	start_node(sim, &sim->nodes[1], 2);
	return sim;
}

/* An XRC target's responder belongs to no context. */
static void destroy_target(struct sv_qp *qp)
{
	sv_qp_apply(qp, &(struct ibv_qp_attr){ .qp_state = IBV_QPS_RESET }, IBV_QP_STATE);
	free(qp->object.diagnostics);
	free(qp);
}

#define FIRST(node, kind, type) sv_container_of(LIST_FIRST(&(node)->context.objects[kind]), type, object)

static void stop_node(struct sim_node *node)
{
	const uint32_t *left = node->device.objects;

	for (uint32_t index = 1; index < node->shard.qps.used; index++) {
		struct sv_qp *qp = sv_table_get(&node->shard.qps, index);

		if (qp)
			(qp->ibv.qp_type == IBV_QPT_XRC_RECV ? destroy_target : sv_qp_destroy)(qp);
	}
	while (left[SV_KIND_SRQ])
		sv_srq_destroy(FIRST(node, SV_KIND_SRQ, struct sv_srq));
	while (left[SV_KIND_MW])
		sv_mw_destroy(FIRST(node, SV_KIND_MW, struct sv_mw));
	while (left[SV_KIND_MR])
		sim_check(!sv_mr_destroy(FIRST(node, SV_KIND_MR, struct sv_mr)));
	while (left[SV_KIND_AH])
		sv_ah_destroy(FIRST(node, SV_KIND_AH, struct sv_ah));
	while (left[SV_KIND_CQ])
		sv_cq_destroy(FIRST(node, SV_KIND_CQ, struct sv_cq));
	while (left[SV_KIND_PD])
		sim_check(!sv_pd_destroy(FIRST(node, SV_KIND_PD, struct sv_pd)));
	sim_check(!sv_shard_has_work(&node->shard) && !node->shard.timers.first);
	sv_adapter_stop(&node->adapter);
	munmap(node->adapter.records, sizeof(struct sv_records));
}

void sim_destroy(struct sim *sim)
{
	stop_node(&sim->nodes[0]);
	stop_node(&sim->nodes[1]);
	/* A QP that goes may send its peer a last note. */
	sim_link_clear(&sim->nodes[0]);
	sim_link_clear(&sim->nodes[1]);
	for (struct sim_buffer *next; sim->buffers; sim->buffers = next) {
		next = sim->buffers->next;
		free(sim->buffers->memory);
		free(sim->buffers);
	}
	free(sim);
}

static bool work(struct sim_node *node)
{
	struct sim *sim = node->sim;
	bool arrived = sim_link_next_arrival(node) <= sim->now;

	if (arrived && sim_chance(sim, 70)) {
		sim_link_deliver(node);
		return true;
	}
	return sv_engine_run_ready(&node->shard) || sv_timers_run(&node->shard.timers, sim->now) || arrived;
}

bool sim_step(struct sim *sim)
{
	struct sim_node *first = &sim->nodes[sim_below(sim, 2)];
	sv_time next = SV_NEVER;

	if (work(first) || work(sim_peer_of(first)))
		return true;
	for (struct sim_node *node = sim->nodes; node < sim->nodes + 2; node++) {
		next = sv_min(next, sv_min(sim_link_next_arrival(node), sv_timers_next(&node->shard.timers)));
		if (sv_shard_has_work(&node->shard))
			next = sv_min(next, sim->now + 5 * SV_US);
	}
	if (next == SV_NEVER)
		return false;
	sim->now = sv_max(sim->now, next);
	return true;
}

void sim_run_until_idle(struct sim *sim)
{
	for (unsigned steps = 0; sim_step(sim); steps++)
		sim_check(steps < MOST_STEPS);
}
