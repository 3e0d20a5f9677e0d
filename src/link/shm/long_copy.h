/*
 * Copying a long payload into a ring. Where the two cores share a cache, ordinary stores are twice as fast as
 * non-temporal ones. Where they do not, each line must first be taken from the reader, and they are half as fast. The
 * scheduler can change that at any time, so a link times both kinds now and then.
 */
#pragma once

#include "base/compiler.h"

/* Below this, the fence after non-temporal stores costs what they could save. */
#define SV_LONG_COPY_BYTES 4096

struct sv_long_copy {
	uint32_t count;
	uint32_t ns_per_mib[2]; /* with ordinary stores, and with non-temporal ones; 0 until timed */
};

/* As sv_copy(), to the start of a cell. */
bool sv_long_copy(struct sv_long_copy *state, void *to, const void *from, uint32_t length);
