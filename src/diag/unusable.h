/* The refusal of a region whose memory cannot be used. */
#pragma once

#include "core/keys.h"
#include "os/recovery.h"

/* `memory` and `where` are what sv_memory_check() said. Fills in sv_thread_why(), and returns the errno. */
int sv_refuse_unusable(const struct sv_region *region, enum sv_memory memory, uint64_t where);

/* An adapter translates whole pages, so Linux takes neither a range of no pages nor an iova that is shifted in one. */
int sv_check_pages(const struct sv_region *region);
