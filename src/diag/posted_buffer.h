/* What --strict knows of one SGE of one posted request. `queue` is the name of its QP or SRQ. */
#pragma once

#include "diag/findings.h"

#include <infiniband/verbs.h>

struct sv_checksum {
	uint32_t body, tail;
};

struct sv_posted_buffer {
	uint64_t wr_id;
	const char *what, *call; /* static */
	struct sv_backtrace posted;
	bool watched; /* the program must leave its bytes alone */
	struct ibv_sge sge;
	uintptr_t address;
	struct sv_checksum checksum;
	uint64_t moment;
};

/* The caller has filled in the members up to `watched`. `address` is where the SGE lies in memory. */
void sv_posted_buffer_start(struct sv_posted_buffer *buffer, const struct ibv_sge *sge, uintptr_t address);

/* Whether it is watched, and has been changed or unmapped since it was posted. */
bool sv_posted_buffer_differs(const struct sv_posted_buffer *buffer);

/* Reports such a change, unless the device made it. Returns whether it made a report. */
bool sv_posted_buffer_verify(struct sv_posted_buffer *buffer, const char *queue, enum sv_finding finding);

/* Reports that `call` takes its region away. */
void sv_posted_buffer_report_region(const struct sv_posted_buffer *buffer, const char *queue, const struct ibv_mr *mr,
				    const char *call);
