/* One-sided requests that the requester copies itself. */
#pragma once

#include "queue/qp.h"

struct sv_peer;

/* The adapter's `copied` and `direct`. */
uint32_t sv_direct_copied(const struct sv_qp *qp);
enum sv_direct sv_direct_offer(struct sv_qp *qp, struct sv_wqe *wqe, bool idle);
/*
 * For a peer that has mappings. The first starts to take the line that a WRITE is for. The second does the next
 * request, a WRITE or a READ, to its completion; false leaves it for sv_direct_offer().
 */
void sv_direct_prefetch(const struct sv_peer *peer, uint64_t iova);
bool sv_direct_map_at_once(struct sv_qp *qp, struct sv_wqe *wqe, struct sv_peer *peer, bool write);
/* The same by cross-memory attach, for a short one that is no part of a stream. */
bool sv_direct_copy_at_once(struct sv_qp *qp, struct sv_wqe *wqe, struct sv_peer *peer);
/* Whether the next request, a small WRITE, is sure to be declined by sv_direct_offer(). It is then counted so. */
bool sv_direct_joins_stream(struct sv_qp *qp, const struct sv_peer *peer);
