/* The warnings of --strict about objects, whichever device made them. */
#pragma once

#include "core/adapter.h"

/* The queues that feed the CQ hold `requests`, which is more than it does. */
void sv_warn_small_cq(const char *verb, const struct ibv_cq *cq, uint64_t requests);
void sv_warn_empty_region(const char *verb, struct ibv_mr *mr);
/* Says nothing unless a retry count or timer that the mask selects has more bits than the protocol. */
void sv_warn_wide_values(const char *verb, const struct ibv_qp_attr *attr, int mask);
/* At exit. Says nothing if all are 0. */
void sv_warn_left_over(const unsigned counts[SV_KINDS]);
