/*
 * Random users on a network that loses, repeats and reorders, or on a fabric whose processes die. Once the network has
 * healed, nobody may still be waiting, and the two sides of each connection must agree.
 *
 * Usage: cm_simulation [SEEDS [FIRST]]
 */
#include "cm/network.h"

#include <stdio.h>
#include <stdlib.h>

#define STEPS 120
#define MAX_REQUESTS 16

static struct network net;
static unsigned long established, disconnected, rejected;

static unsigned below(unsigned bound)
{
	return sv_random_below(&net.random, bound);
}

static void start_something(void)
{
	unsigned from = below(NODES), to = below(NODES), kind = below(10);

	if (kind < 8)
		network_connect(&net, from, to);
	else
		network_request(&net, from, to,
				(struct sv_mad){ .kind = kind == 8 ? SV_MAD_SIDR_REQ : SV_MAD_REQ,
						 .service_id = SERVICE + below(2) });
}

static void stir(void)
{
	unsigned requests = 0;

	for (int step = 0; step < STEPS; step++) {
		unsigned choice = below(100);

		if (!net.end_count || (choice < 12 && requests++ < MAX_REQUESTS))
			start_something();
		else if (choice < 70)
			network_act(&net, &net.ends[below(net.end_count)], below(12));
		else if (choice == 70 && net.lossless)
			network_kill(&net, NODES - 1);
		else
			network_run(&net, below(4) ? below(50) * SV_US : below(1000) * SV_MS);
	}
}

static void heal(void)
{
	net.loss = net.repeats = 0;
	for (int round = 0; round < 6; round++) {
		for (unsigned i = 0; i < net.end_count; i++)
			network_oblige(&net, &net.ends[i]);
		network_run(&net, 2 * SV_SEC);
	}
}

static bool is_established(const struct end *end)
{
	return end->conn && end->conn->state == SV_CM_ESTABLISHED;
}

static void check_outcome(const struct end *end)
{
	unsigned partners = 0;

	established += is_established(end);
	disconnected += end->heard[SV_CM_NEWS_DISCONNECTED];
	rejected += end->heard[SV_CM_NEWS_REJECTED];
	if (!end->conn)
		return;
	if (!is_established(end)) {
		enum sv_cm_state state = end->conn->state;

		network_check(&net, state == SV_CM_CLOSED || state == SV_CM_ANSWERED || state == SV_CM_DISCONNECTED);
		network_check(&net, end->heard[SV_CM_NEWS_DISCONNECTED] == end->heard[SV_CM_NEWS_TIMEWAIT_EXIT]);
		return;
	}
	for (const struct end *other = net.ends; other < net.ends + net.end_count; other++) {
		if (other->origin != end->origin || other->passive == end->passive || !is_established(other))
			continue;
		network_check(&net, other->conn->local_id == end->conn->remote_id);
		network_check(&net, other->conn->local_qp == end->conn->remote_qp);
		partners++;
	}
	network_check(&net, partners == 1);
}

static void simulate(uint64_t seed)
{
	network_open(&net, seed % 4 == 0, seed);
	if (!net.lossless) {
		net.loss = below(30);
		net.repeats = below(30);
		net.jitter = below(2) ? 100 * SV_US : 300 * SV_MS;
	}
	stir();
	heal();
	/* Only a probe can tell an end that its peer's last word, a REJ, was lost. */
	for (unsigned i = 0; !net.lossless && i < net.end_count; i++) {
		if (net.ends[i].conn)
			sv_cm_probe(net.ends[i].conn);
	}
	network_run(&net, 3 * SV_SEC);
	for (unsigned i = 0; i < net.end_count; i++)
		check_outcome(&net.ends[i]);
	network_close(&net);
}

int main(int argc, char **argv)
{
	uint64_t seeds = argc > 1 ? strtoull(argv[1], NULL, 0) : 2000;
	uint64_t first = argc > 2 ? strtoull(argv[2], NULL, 0) : 1;

	for (uint64_t seed = first; seed < first + seeds; seed++)
		simulate(seed);
	printf("%lu ends stayed established, %lu were disconnected and %lu rejected\n", established, disconnected,
	       rejected);
	return seeds >= 100 && !(established && disconnected && rejected);
}
