/*
 * chaos_model SEEDS: random requests under --chaos in the simulator, with the target's memory inspected after every
 * step and held against the ordering rules. Each WRITE stores its own number, so a byte says which was there last.
 */
#include "chaos/chaos.h"
#include "sim/world.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

enum {
	LANES = 2, /* connections */
	REQUESTS = 40,
	AREA = 1024,
	STRONG = 0,
	RELAXED = 1,
	MOST_STEPS = 2000000,
};

struct request {
	enum ibv_wr_opcode opcode;
	unsigned area, offset, length;
	bool fenced;
	struct sim_buffer *local;
};

/* Requests count from 1. */
struct lane {
	struct sv_qp *sender, *receiver;
	struct sim_buffer *areas[2];
	uint8_t seen[2][AREA];
	struct request requests[REQUESTS + 1];
	unsigned posted, completed, received;
};

/* What the rules allow, and a tidy device never does. */
enum anomaly {
	BYTES_OUT_OF_ORDER,
	WRITE_PASSED_WRITE,
	WRITE_PASSED_READ,
	QP_PASSED_QP,
	READ_WAITED_FOR_POLL,
	FLUSH_CAME_LATE,
	ANOMALIES
};

static const struct {
	const char *name;
	unsigned behaviour;
	bool only_by_it; /* loss and a full link cannot cause it */
} anomalies[ANOMALIES] = {
	{ "bytes out of order", SV_CHAOS_BYTE_ORDER | SV_CHAOS_RELAXED, true },
	{ "a WRITE passed a WRITE", SV_CHAOS_RELAXED, true },
	{ "a WRITE passed a READ", SV_CHAOS_UNFENCED, false },
	{ "a QP passed a QP", SV_CHAOS_QP_ORDER, false },
	{ "a READ waited for a poll", SV_CHAOS_LATE_READ, true },
	{ "a flush came late", SV_CHAOS_LATE_FLUSH, true },
};

static struct sv_chaos chaos[2];
static uint64_t counts[ANOMALIES];

static void note(enum anomaly anomaly)
{
	sim_check(!anomalies[anomaly].only_by_it || (chaos[0].behaviours & anomalies[anomaly].behaviour));
	counts[anomaly] += (chaos[0].behaviours & anomalies[anomaly].behaviour) != 0;
}

static uint8_t *bytes_of(const struct sim_buffer *buffer)
{
	return (uint8_t *)buffer->sge[0].addr;
}

static bool writes(const struct request *request)
{
	return request->opcode == IBV_WR_RDMA_WRITE || request->opcode == IBV_WR_RDMA_WRITE_WITH_IMM;
}

static bool has_landed(const struct lane *lane, unsigned number)
{
	const struct request *request = &lane->requests[number];

	for (unsigned i = 0; writes(request) && i < request->length; i++)
		if (bytes_of(lane->areas[request->area])[request->offset + i] < number)
			return false;
	return true;
}

static bool all_landed_before(const struct lane *lane, unsigned number)
{
	while (--number)
		if (!has_landed(lane, number))
			return false;
	return true;
}

static void inspect(struct lane *lane, unsigned area)
{
	const uint8_t *now = bytes_of(lane->areas[area]);
	unsigned checked = 0;

	if (memcmp(now, lane->seen[area], AREA) == 0)
		return;
	for (unsigned at = 0; at < AREA; at++) {
		unsigned number = now[at];

		if (number == lane->seen[area][at])
			continue;
		/* A byte only ever gets a later WRITE's value, from a WRITE that covers it. */
		sim_check(number > lane->seen[area][at] && number <= lane->posted);

		const struct request *request = &lane->requests[number];

		sim_check(writes(request) && request->area == area && at - request->offset < request->length);
		/* Nothing is stored after its completion. */
		sim_check(number > lane->completed);
		if (at > request->offset && now[at - 1] < number)
			note(BYTES_OUT_OF_ORDER);
		if (number == checked)
			continue;
		checked = number;
		if (!all_landed_before(lane, number)) {
			sim_check(area == RELAXED && !request->fenced);
			note(WRITE_PASSED_WRITE);
		}
	}
	memcpy(lane->seen[area], now, AREA);
}

/* A READ sees every earlier WRITE, and no later one from the next fence on. */
static void check_read(const struct lane *lane, unsigned number)
{
	const struct request *read = &lane->requests[number];
	unsigned fence = number + 1;

	while (fence <= lane->posted && !lane->requests[fence].fenced)
		fence++;
	for (unsigned i = 0; i < read->length; i++) {
		unsigned got = bytes_of(read->local)[i], at = read->offset + i, least = 0;

		for (unsigned earlier = 1; earlier < number; earlier++) {
			const struct request *write = &lane->requests[earlier];

			if (writes(write) && write->area == read->area && at - write->offset < write->length)
				least = earlier;
		}
		sim_check(got == least || (got > number && got < fence));
		if (got > number && !i)
			note(WRITE_PASSED_READ);
	}
}

static void post(struct sim *sim, struct lane *lane)
{
	static const enum ibv_wr_opcode opcodes[] = { IBV_WR_RDMA_WRITE,          IBV_WR_RDMA_WRITE,
						      IBV_WR_RDMA_WRITE,          IBV_WR_RDMA_WRITE,
						      IBV_WR_RDMA_READ,           IBV_WR_RDMA_READ,
						      IBV_WR_RDMA_WRITE_WITH_IMM, IBV_WR_SEND_WITH_IMM };
	unsigned number = ++lane->posted;
	struct request *request = &lane->requests[number];

	request->opcode = opcodes[sim_below(sim, SV_COUNT(opcodes))];
	request->area = sim_below(sim, 2);
	request->length = 1 + sim_below(sim, sim_chance(sim, 50) ? 64 : AREA);
	request->offset = sim_below(sim, AREA - request->length + 1);
	request->fenced = number > 1 && request[-1].opcode == IBV_WR_RDMA_READ && sim_chance(sim, 50);
	request->local = sim_buffer(&sim->nodes[0], request->length, 1);
	memset(bytes_of(request->local), (int)number, request->length);

	const struct sim_buffer *area = lane->areas[request->area];

	sim_check(!sim_post_send(lane->sender,
				 (struct ibv_send_wr){
					 .wr_id = number,
					 .opcode = request->opcode,
					 .send_flags = IBV_SEND_SIGNALED | (request->fenced ? IBV_SEND_FENCE : 0),
					 .imm_data = number,
					 .sg_list = request->local->sge,
					 .num_sge = 1,
					 .wr.rdma = { area->sge[0].addr + request->offset, area->mr->rkey },
				 }));
}

/* Completions are taken as soon as they exist, so each is checked against the memory of that moment. */
static void observe(struct lane *lane)
{
	struct ibv_wc wc;

	inspect(lane, STRONG);
	inspect(lane, RELAXED);
	while (sim_poll(lane->receiver->recv_cq, &wc, NULL))
		sim_check(!wc.status && wc.wr_id == lane->received++ && all_landed_before(lane, wc.imm_data + 1));
	while (sim_poll(lane->sender->send_cq, &wc, NULL)) {
		sim_check(!wc.status && wc.wr_id == ++lane->completed && all_landed_before(lane, lane->completed + 1));
		if (wc.opcode == IBV_WC_RDMA_READ)
			check_read(lane, lane->completed);
	}
}

static void open_lane(struct sim *sim, struct lane *lane, enum ibv_mtu mtu)
{
	*lane = (struct lane){ .sender = sim_qp(&sim->nodes[0], IBV_QPT_RC, NULL, REQUESTS),
			       .receiver = sim_qp(&sim->nodes[1], IBV_QPT_RC, NULL, REQUESTS + 1) };
	sim_connect(lane->sender, lane->receiver, sim_attr(mtu));
	for (unsigned area = 0; area < 2; area++) {
		lane->areas[area] = sim_buffer(&sim->nodes[1], AREA, 1);
		memset(bytes_of(lane->areas[area]), 0, AREA);
	}

	struct sv_mr *relaxed = sv_mr_of(lane->areas[RELAXED]->mr);
	struct sv_region region = sv_mr_region(relaxed);

	region.relaxed = true;
	sim_check(!sv_mr_change(relaxed, relaxed->ibv.pd, &region));
	for (unsigned i = 0; i <= REQUESTS; i++)
		sim_check(!sim_post_recv(lane->receiver, NULL, i, sim_buffer(&sim->nodes[1], AREA, 1)));
}

/* Every receive that is left is flushed, in order, whether or not the program polls meanwhile. */
static void close_lane(struct sim *sim, struct lane *lane)
{
	struct ibv_wc wc;

	sim_check(!sv_qp_modify(lane->receiver, &(struct ibv_qp_attr){ .qp_state = IBV_QPS_ERR }, IBV_QP_STATE));
	if (!sv_cq_fill(lane->receiver->recv_cq))
		note(FLUSH_CAME_LATE);
	if (sim_chance(sim, 50))
		sv_chaos_note_wait(&chaos[1], lane->receiver->recv_cq);
	sim_run_until_idle(sim);
	while (sim_poll(lane->receiver->recv_cq, &wc, NULL))
		sim_check(wc.status == IBV_WC_WR_FLUSH_ERR && wc.wr_id == lane->received++);
	sim_check(lane->received == REQUESTS + 1);
}

static bool is_idle(const struct lane *lane)
{
	return lane->completed == lane->posted;
}

static void play(struct sim *sim, struct lane lanes[LANES])
{
	unsigned burst = 1 + sim_below(sim, 6);
	int first_to_start = -1;

	for (unsigned steps = 0; lanes[0].completed + lanes[1].completed < LANES * REQUESTS; steps++) {
		unsigned which = sim_below(sim, LANES);
		struct lane *lane = &lanes[which];

		sim_check(steps < MOST_STEPS);
		if (lane->posted < REQUESTS && lane->posted - lane->completed < burst && sim_chance(sim, 10)) {
			if (is_idle(&lanes[0]) && is_idle(&lanes[1]))
				first_to_start = (int)which;
			post(sim, lane);
		}
		if (sv_chaos_awaits_poll(&chaos[0]) && sim_chance(sim, 5)) {
			note(READ_WAITED_FOR_POLL);
			sv_chaos_note_wait(&chaos[0], lane->sender->send_cq);
		}
		sim_step(sim);
		for (int i = 0; i < LANES; i++) {
			unsigned before = lanes[i].completed;

			observe(&lanes[i]);
			if (lanes[i].completed != before && first_to_start == !i)
				note(QP_PASSED_QP);
			if (lanes[i].completed != before)
				first_to_start = -1;
		}
	}
}

static const struct sv_pkt *intercept(struct sv_qp *qp, const struct sv_pkt *pkt)
{
	static struct sv_chaos_input room;
	struct sim_node *node = sim_node_of(qp->adapter);

	return sv_chaos_input(&chaos[node - node->sim->nodes], qp, pkt, &room);
}

static void run(uint64_t seed, bool wire)
{
	struct sim *sim = sim_create(seed, wire);
	unsigned behaviours = sim_chance(sim, 50) ? SV_CHAOS_ALL : sim_below(sim, SV_CHAOS_ALL + 1);
	enum ibv_mtu mtu = sim_chance(sim, 50) ? IBV_MTU_256 : IBV_MTU_1024;
	static struct lane lanes[LANES];

	sim_link_choose_faults(sim);
	sim->link.fastpath = false;
	sim->link.direct = 0;
	sim->intercept = intercept;
	for (int i = 0; i < 2; i++) {
		chaos[i] = (struct sv_chaos){ .behaviours = behaviours, .seed = seed };
		sv_chaos_start(&chaos[i], &sim->nodes[i].adapter);
	}
	for (int i = 0; i < LANES; i++)
		open_lane(sim, &lanes[i], mtu);
	play(sim, lanes);
	for (int i = 0; i < LANES; i++)
		close_lane(sim, &lanes[i]);
	for (int i = 0; i < 2; i++) {
		sim_check(!sim->nodes[i].explanations);
		sv_chaos_stop(&chaos[i], &sim->nodes[i].adapter);
	}
	sim_destroy(sim);
}

int main(int argc, char **argv)
{
	uint64_t seeds = argc > 1 ? strtoull(argv[1], NULL, 0) : 100;
	int status = 0;

	for (uint64_t seed = 1; seed <= seeds; seed++) {
		run(seed, false);
		run(seed, true);
	}
	/* A model that met none of them would have proved nothing. */
	for (int i = 0; i < ANOMALIES; i++) {
		printf("%s: %" PRIu64 " times\n", anomalies[i].name, counts[i]);
		status |= !counts[i];
	}
	return status;
}
