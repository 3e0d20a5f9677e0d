/*
 * How `softverbs fault` reaches a running process. Each request is a symbolic link in the fabric, whose target is its
 * text, so it appears whole. The fabric's page counts those that each process was asked, and those that it has taken.
 */
#pragma once

#include "link/fabric.h"

#define SV_CLEAR_FAULTS "clear"
#define SV_FAULT_REQUEST_SIZE 1024

/* The asker's side. Returns 0 or an errno, and gives the request its number. */
int sv_fault_request_post(struct sv_fabric *fabric, unsigned slot, const char *text, uint16_t *number);
/* Makes the process's progress thread look. False if it has none, and will look at its next control call. */
bool sv_fault_request_ring(const struct sv_fabric *fabric, unsigned slot);
bool sv_fault_request_is_taken(const struct sv_fabric *fabric, unsigned slot, uint16_t number);
/* Of one that is taken. */
bool sv_fault_request_was_refused(const struct sv_fabric *fabric, unsigned slot, uint16_t number);

/* The rest is for a member. This needs no lock. */
static inline bool sv_fault_request_waits(const struct sv_fabric *fabric)
{
	return atomic_load_explicit(&fabric->page->faults_asked[fabric->slot], memory_order_relaxed) !=
	       atomic_load_explicit(&fabric->page->faults_taken[fabric->slot], memory_order_relaxed);
}

/* Reads the oldest that waits. The text is empty if it is gone. */
void sv_fault_request_read(const struct sv_fabric *fabric, char text[SV_FAULT_REQUEST_SIZE]);
void sv_fault_request_finish(struct sv_fabric *fabric, bool accepted);
