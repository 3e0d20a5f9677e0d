/* Replaces the allocator and mmap for the whole program, to count what is held and to fail on demand. */
#pragma once

#include <stdbool.h>

/* Lets `count` more requests succeed. The next fails, and if `lasting` so do all after it. */
void famine_after(long count, bool lasting);

/* Returns whether any request was failed. */
bool famine_end(void);

long blocks_held(void);
long bytes_mapped(void);
