/*
 * The one departure from the key check. UCX 1.22 fences with a READ of 8 bytes at address 0, under a key that only
 * mlx5 gives it. Release builds skip the test for that, and send the placeholder. Zeros do all that the fence needs.
 */
#include "core/keys.h"

#define UCX_INVALID_FLUSH_RKEY 0xff

int sv_key_resolve_without_region(struct sv_adapter *adapter, const struct sv_key_use *use, bool remote,
				  struct iovec *piece)
{
	static const uint64_t zeros;

	if (remote && use->key == UCX_INVALID_FLUSH_RKEY && use->access == IBV_ACCESS_REMOTE_READ && !use->iova &&
	    use->length == sizeof(zeros)) {
		*piece = (struct iovec){ (void *)&zeros, sizeof(zeros) };
		return 0;
	}
	*piece = (struct iovec){ 0 };
	return sv_key_refuse(adapter, use, remote);
}
