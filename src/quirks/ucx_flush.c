/*
 * The one departure from the key check. UCX 1.22 fences with a READ of 8 bytes at address 0, under a key that only
 * mlx5 gives it. Release builds skip the test for that, and send the placeholder. Zeros do all that the fence needs.
 */
#include "quirks/ucx_flush.h"

#include <infiniband/verbs.h>

#define UCX_INVALID_FLUSH_RKEY 0xff

bool sv_quirk_ucx_flush(const struct sv_key_use *use, struct iovec *piece)
{
	static const uint64_t zeros;

	*piece = (struct iovec){ (void *)&zeros, sizeof(zeros) };
	return use->key == UCX_INVALID_FLUSH_RKEY && use->access == IBV_ACCESS_REMOTE_READ && !use->iova &&
	       use->length == sizeof(zeros);
}
