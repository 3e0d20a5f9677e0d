/* What a real device reports, as the limits of ours. What it does not report is left as it is. */
#pragma once

#include "core/limits.h"

#include <infiniband/verbs.h>

void sv_limits_from_device(struct sv_limits *limits, const struct ibv_device_attr_ex *device);
void sv_limits_from_port(struct sv_limits *limits, const struct ibv_port_attr *port);
