/* Each scenario plans random traffic in a fresh world, runs it, and checks every outcome against a plain model. */
#pragma once

#include "sim/world.h"

void sim_reliable(struct sim *sim);
/* Reliable traffic in which one request is wrong. */
void sim_mistaken(struct sim *sim);
void sim_unreliable(struct sim *sim);
void sim_tagged(struct sim *sim);

/*
 * Lets the program and the world take turns at random until `act` says that it is finished. Fails if the world has
 * long had nothing to do, or never stops.
 */
void sim_drive(struct sim *sim, bool (*act)(struct sim *sim, void *program), void *program);

static inline enum ibv_mtu sim_any_mtu(struct sim *sim)
{
	return (enum ibv_mtu)(IBV_MTU_256 + sim_below(sim, 5));
}

static inline int sim_any_sge_count(struct sim *sim)
{
	return 1 + (int)sim_below(sim, 3);
}
