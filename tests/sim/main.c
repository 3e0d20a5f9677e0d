/* sim_engine [--seeds COUNT] [--first SEED] [--verbose]: runs every scenario over both links for each seed. */
#include "sim/scenarios.h"

#include <getopt.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#define MOST_TURNS 20000000
#define MOST_IDLE_TURNS 20000

static const struct {
	const char *name;
	void (*run)(struct sim *sim);
} scenarios[] = {
	{ "reliable", sim_reliable },
	{ "mistaken", sim_mistaken },
	{ "unreliable", sim_unreliable },
	{ "tagged", sim_tagged },
};

/* Faults that the engine must have met, or the run proved little. */
static const struct {
	const char *name;
	enum sv_counter counter;
} tallies[] = {
	{ "packets", SV_COUNT_TX_PACKETS },
	{ "retries", SV_COUNT_RETRIES },
	{ "RNR NAKs", SV_COUNT_RNR_RECEIVED },
	{ "duplicates", SV_COUNT_DUPLICATES },
	{ "out of sequence", SV_COUNT_OUT_OF_SEQUENCE },
	{ "errors", SV_COUNT_ERRORS },
};

void sim_drive(struct sim *sim, bool (*act)(struct sim *sim, void *program), void *program)
{
	unsigned eagerness = 2 + sim_below(sim, 90), idle_turns = 0;
	sv_time acted_at = sim->now;

	for (unsigned turns = 0;; turns++) {
		/* A program that dawdled for seconds would rightly be reported as hanging. */
		if (sim_chance(sim, eagerness) || sim->now - acted_at > SV_MS) {
			if (act(sim, program))
				break;
			acted_at = sim->now;
		}
		idle_turns = sim_step(sim) ? 0 : idle_turns + 1;
		sim_check(idle_turns < MOST_IDLE_TURNS && turns < MOST_TURNS);
	}
	sim_run_until_idle(sim);
}

struct totals {
	uint64_t tallies[SV_COUNT(tallies)];
	uint64_t fastpath_packets;
	uint64_t direct_copies;
};

static void run_seed(uint64_t seed, struct totals *totals)
{
	for (size_t i = 0; i < 2 * SV_COUNT(scenarios); i++) {
		struct sim *sim = sim_create(seed, i % 2);

		if (sim_verbose)
			fprintf(stderr, "== %s, %s\n", scenarios[i / 2].name, i % 2 ? "wire" : "shared memory");
		sim->random.state += i;
		sim_link_choose_faults(sim);
		scenarios[i / 2].run(sim);
		for (size_t t = 0; t < 2 * SV_COUNT(tallies); t++)
			totals->tallies[t / 2] += sv_counter_read(&sim->nodes[t % 2].counters, tallies[t / 2].counter);
		totals->fastpath_packets += sim->fastpath_packets;
		totals->direct_copies += sim->direct_copies;
		sim_destroy(sim);
	}
}

int main(int argc, char **argv)
{
	static const struct option options[] = {
		{ "seeds", required_argument, NULL, 's' },
		{ "first", required_argument, NULL, 'f' },
		{ "verbose", no_argument, NULL, 'v' },
		{ 0 },
	};
	uint64_t first = 1, count = 1;
	struct totals totals = { 0 };
	int status;

	for (int option; (option = getopt_long(argc, argv, "", options, NULL)) != -1;) {
		if (option == '?')
			return 2;
		if (option == 'v')
			sim_verbose = true;
		else
			*(option == 's' ? &count : &first) = strtoull(optarg, NULL, 0);
	}
	for (uint64_t seed = first; seed < first + count; seed++)
		run_seed(seed, &totals);
	printf("%" PRIu64 " seeds passed, %" PRIu64 " fast path packets, %" PRIu64 " direct copies", count,
	       totals.fastpath_packets, totals.direct_copies);
	status = (!totals.fastpath_packets || !totals.direct_copies) && count >= 100;
	for (size_t t = 0; t < SV_COUNT(tallies); t++) {
		printf(", %" PRIu64 " %s", totals.tallies[t], tallies[t].name);
		status |= !totals.tallies[t] && count >= 100;
	}
	printf("\n");
	return status;
}
