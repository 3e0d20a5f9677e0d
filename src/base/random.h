/* Seeded random numbers (SplitMix64): the same seed always gives the same stream. */
#pragma once

#include "base/compiler.h"

struct sv_random {
	uint64_t state;
};

/* A one-to-one scrambling of 64 bits, also good as a hash. */
static inline uint64_t sv_mix(uint64_t x)
{
	x = (x ^ (x >> 30)) * UINT64_C(0xbf58476d1ce4e5b9);
	x = (x ^ (x >> 27)) * UINT64_C(0x94d049bb133111eb);
	return x ^ (x >> 31);
}

static inline uint64_t sv_random_next(struct sv_random *random)
{
	random->state += UINT64_C(0x9e3779b97f4a7c15);
	return sv_mix(random->state);
}

/* A number in [0, bound). */
static inline uint32_t sv_random_below(struct sv_random *random, uint32_t bound)
{
	return (uint32_t)(((sv_random_next(random) >> 32) * bound) >> 32);
}
