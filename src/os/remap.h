/*
 * Moving pages between private memory and a shared file, with their addresses and contents kept. Nothing else in the
 * process may touch them meanwhile, except where noted, and the caller's own stack must not be among them. They
 * move in steps, and are whole and may be used while `between_steps` runs.
 */
#pragma once

#include "os/mappings.h"

/* How many threads the process has, or 0 if that cannot be told. */
unsigned sv_thread_count(void);

/* Moves writable pages to an unused part of the file. Returns how many bytes, from the front, were moved. */
uint64_t sv_remap_into_file(int fd, uint64_t offset, uint64_t address, uint64_t length, void (*between_steps)(void));

/* Makes a shared mapping of the file private again. Unless `alone`, other threads may be using it. */
bool sv_remap_out_of_file(int fd, const struct sv_mapping *mapping, bool alone, void (*between_steps)(void));

/* Gives the memory behind part of the file back to the system. */
void sv_remap_discard(int fd, uint64_t offset, uint64_t length);
