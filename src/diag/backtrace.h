/* Where in the program a call came from. */
#pragma once

#include "base/compiler.h"

#define SV_BACKTRACE_DEPTH 14

struct sv_backtrace {
	int count;
	void *frames[SV_BACKTRACE_DEPTH];
};

void sv_backtrace_take(struct sv_backtrace *trace);

/* Appends the title, and a line for each frame outside this library, to the string in `text`. */
void sv_backtrace_append(const struct sv_backtrace *trace, const char *title, char *text, size_t size);
