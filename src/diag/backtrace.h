/* Where in the program a call came from. */
#pragma once

#include "base/compiler.h"

#define SV_BACKTRACE_DEPTH 14

struct sv_backtrace {
	int count;
	void *frames[SV_BACKTRACE_DEPTH];
};

void sv_backtrace_take(struct sv_backtrace *trace);

/* The index of the first frame outside this library, or the count. */
int sv_backtrace_first(const struct sv_backtrace *trace);

/* Its names are empty where they are unknown. */
struct sv_frame {
	char function[160];
	const char *object; /* the path of the program or library */
	uintptr_t offset;   /* of the call, as addr2line takes it */
};

/* Finding the function may read the object's file. */
struct sv_frame sv_frame_describe(void *address, bool with_function);

/* Appends the title, and a line for each frame outside this library, to the string in `text`. */
void sv_backtrace_append(const struct sv_backtrace *trace, const char *title, char *text, size_t size);
