/*
 * The pages that an adapter would have pinned for each region, and what the program has done to them since. An adapter
 * goes on using the old pages, where this device uses whatever is at the address. The caller holds the shards' lock.
 */
#pragma once

#include "core/diagnostics.h"
#include "queue/qp.h"

/* As the adapter's `cover`. Warns of more than RLIMIT_MEMLOCK allows. */
void sv_pinned_cover(struct sv_mr *mr, const struct sv_region *region);

/* Who uses a region, for a report. */
struct sv_region_user {
	const struct sv_qp *qp; /* or else `srq` */
	const struct sv_srq *srq;
	const char *what; /* such as "IBV_WR_SEND" */
	const char *call; /* the verb in progress, or NULL for a packet */
	uint64_t wr_id;   /* unless it is `remote` */
	uint32_t key;
	bool remote;
};

/* Reports a use of memory that has been released since it was registered. */
void sv_pinned_check_use(struct sv_located memory, size_t length, const struct sv_region_user *user);

/* "QP 65537 (dest_qp_num 131073)" or, without a QP, "SRQ 65537". */
struct sv_qp_name sv_queue_name(const struct sv_qp *qp, const struct sv_srq *srq);
