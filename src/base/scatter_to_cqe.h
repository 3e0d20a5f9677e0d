/* How a vendor's library gets the data that an adapter would put in a completion. */
#pragma once

#include <stdint.h>

#define SV_MAX_SCATTER_TO_CQE 64

/* Is shown the data of each short eager message as it matches, under the shard's lock. */
struct sv_scatter_to_cqe {
	void (*keep)(struct sv_scatter_to_cqe *self, uint64_t wr_id, const void *data, uint32_t length);
};
