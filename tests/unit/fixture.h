/* A fresh simulated adapter for each test of core/. */
#pragma once

#include "sim/world.h"
#include "support/unit.h"

static struct sim *sim;
static struct sim_node *node;

static int set_up(void **state)
{
	(void)state;
	sim = sim_create(1, false);
	node = &sim->nodes[0];
	return 0;
}

static int tear_down(void **state)
{
	(void)state;
	sim_destroy(sim);
	return 0;
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)
