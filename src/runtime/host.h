/* The runtime as the adapter's host. */
#pragma once

#include "core/qp.h"

extern const struct sv_host sv_runtime_host;

/* The host's `send` and `dropped`, in routing.c. */
int sv_host_send(struct sv_qp *qp, const struct sv_route *route, const struct sv_pkt *pkt);
void sv_host_dropped(struct sv_qp *qp, const struct sv_pkt *pkt);

/* The host's `direct`, in shortcut.c. */
enum sv_direct sv_host_direct(struct sv_qp *qp, struct sv_wqe *wqe, bool idle);
