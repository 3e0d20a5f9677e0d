/* The runtime as the adapter's host. */
#pragma once

#include "core/qp.h"

struct sv_peer;

extern const struct sv_host sv_runtime_host;

/* The host's `send` and `dropped`, in routing.c. */
int sv_host_send(struct sv_qp *qp, const struct sv_route *route, const struct sv_pkt *pkt);
void sv_host_dropped(struct sv_qp *qp, const struct sv_pkt *pkt);

/* The host's `direct`, in shortcut.c. */
enum sv_direct sv_host_direct(struct sv_qp *qp, struct sv_wqe *wqe, bool idle);
/*
 * For a peer that has views. The first starts to take the line that a WRITE is for. The second does the next request, a
 * WRITE or a READ, if the last full check allowed it already; false leaves it for sv_host_direct().
 */
void sv_shortcut_warm(const struct sv_peer *peer, uint64_t iova);
bool sv_shortcut_map_at_once(struct sv_qp *qp, struct sv_wqe *wqe, struct sv_peer *peer, bool write);
/* Whether the next request, a small WRITE, is sure to be declined by sv_host_direct(). It is then counted so. */
bool sv_shortcut_joins_stream(struct sv_qp *qp, const struct sv_peer *peer);
