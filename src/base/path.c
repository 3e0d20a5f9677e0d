/* GIDs as text. */
#include "base/path.h"

#include <stdio.h>

static unsigned group_at(const uint8_t gid[16], size_t i)
{
	return (unsigned)gid[2 * i] << 8 | gid[2 * i + 1];
}

struct sv_gid_text sv_gid_text(const uint8_t gid[16])
{
	struct sv_gid_text out = { "" };
	size_t gap = 8, gap_length = 1, used = 0;

	if (sv_gid_is_ipv4(gid)) {
		snprintf(out.text, sizeof(out.text), "::ffff:%u.%u.%u.%u", gid[12], gid[13], gid[14], gid[15]);
		return out;
	}
	for (size_t i = 0, run = 0; i < 8; i++) {
		run = group_at(gid, i) ? 0 : run + 1;
		if (run > gap_length) {
			gap = i + 1 - run;
			gap_length = run;
		}
	}
	for (size_t i = 0; i < 8; i++) {
		if (i == gap) {
			used += (size_t)snprintf(out.text + used, sizeof(out.text) - used, "::");
			i += gap_length - 1;
		} else {
			used += (size_t)snprintf(out.text + used, sizeof(out.text) - used, "%s%x",
						 i && i != gap + gap_length ? ":" : "", group_at(gid, i));
		}
	}
	return out;
}
