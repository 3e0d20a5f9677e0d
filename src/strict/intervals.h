/* A set of address ranges that finds those which overlap another in logarithmic time. It allocates nothing. */
#pragma once

#include "base/compiler.h"

struct sv_interval {
	uintptr_t start, end;
	uintptr_t furthest; /* the highest `end` here and below */
	struct sv_interval *child[2];
};

void sv_intervals_add(struct sv_interval **root, struct sv_interval *interval);
void sv_intervals_remove(struct sv_interval **root, struct sv_interval *interval);

/* Calls `visit`, unless it is NULL, for each that overlaps the range. Returns whether any does. */
bool sv_intervals_visit(struct sv_interval *root, uintptr_t start, uintptr_t end,
			void (*visit)(struct sv_interval *interval, void *argument), void *argument);
