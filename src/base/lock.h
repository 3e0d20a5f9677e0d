/* A lock's state, for structures that pure code defines. os/lock.h takes and releases it. */
#pragma once

#include "base/compiler.h"

#include <stdatomic.h>

struct sv_lock {
	_Atomic uintptr_t owner; /* the holder's thread pointer, or 0 */
	uint32_t depth;          /* how many more times the holder has taken it */
	_Atomic uint32_t waiters;
	_Atomic uint32_t sleepers; /* those of the waiters that have given up spinning */
};
