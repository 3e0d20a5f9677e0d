/* The limits that UCX needs of a device which offers mlx5's rings. They hold under --strict too. */
#pragma once

#include "core/limits.h"

static inline void sv_quirk_mlx5_limits(struct sv_limits *limits)
{
	/* UCX masks its indexes with twice the number of tags, plus one, and takes at most 1024 tags. */
	const uint32_t most_tags = 1023;

	limits->max_num_tags = sv_power_of_two_at_least((uint32_t)sv_min(limits->max_num_tags, most_tags) + 2) / 2 - 1;
	/* UCX 1.13 would write to device memory by its address, which mlx5dv_init_obj() does not give. */
	limits->max_dm_size = 0;
}
