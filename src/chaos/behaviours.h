/* What --chaos can do, and the names by which a user picks among it. */
#pragma once

#include "base/compiler.h"

enum sv_behaviour {
	SV_CHAOS_LATE_READ = 1 << 0,
	SV_CHAOS_QP_ORDER = 1 << 1,
	SV_CHAOS_RELAXED = 1 << 2,
	SV_CHAOS_BYTE_ORDER = 1 << 3,
	SV_CHAOS_UNFENCED = 1 << 4,
	SV_CHAOS_LATE_FLUSH = 1 << 5,
	SV_CHAOS_POISON_WC = 1 << 6,
	SV_CHAOS_POISON_RECV = 1 << 7,
	SV_CHAOS_ALL = (1 << 8) - 1,
};

/*
 * Reads the setting: NULL for none, "1" for all, or names joined by commas. A name after "no-" is left out, of all if
 * the list begins so.
 */
bool sv_chaos_parse(const char *setting, unsigned *behaviours, char *error, size_t size);
