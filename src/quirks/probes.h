/* Refusals that working programs provoke and expect, which are therefore not explained. The caller holds the lock. */
#pragma once

#include "device/node.h"

#include <infiniband/verbs.h>
#include <stdbool.h>

/* Notes an attempt to create a QP, as it was asked for. Returns whether it is a step in a search for the inline limit.
 */
bool sv_probes_inline_limit(const struct sv_node *node, const struct ibv_qp_init_attr_ex *attr);
