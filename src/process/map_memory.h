/* The owner's side of --map-memory. With it off, each of these does nothing. */
#pragma once

#include "core/keys.h"

/* Once the process has its public records. Where the system does not allow it, it stays off. */
void sv_map_memory_open(void);
/* Also in a forked child. */
void sv_map_memory_close(void);

/* The host's `cover`. */
void sv_map_memory_cover(struct sv_mr *mr, const struct sv_region *region);

void sv_map_memory_before_fork(void);
void sv_map_memory_after_fork(void);
