/* The reader of profiles: no text raises a limit, and a refused one changes nothing. */
#include "diag/profile.h"
#include "fuzz.h"

#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	const struct sv_limits *own = &sv_default_limits;
	struct sv_limits limits = *own;
	char error[256] = "";

	if (sv_profile_parse((const char *)data, size, &limits, error, sizeof(error))) {
		fuzz_check(limits.max_qp >= 1 && limits.max_qp <= own->max_qp);
		fuzz_check(limits.max_sge >= 1 && limits.max_sge <= SV_MAX_SGE && limits.max_sge_rd <= limits.max_sge);
		fuzz_check(limits.max_qp_rd_atom <= SV_MAX_RD_ATOMIC && limits.max_tag_sge <= SV_MAX_TAG_SGE);
		fuzz_check(limits.max_inline_data <= own->max_inline_data && limits.max_dm_size <= own->max_dm_size);
		fuzz_check(limits.max_mtu >= 256 && limits.max_mtu <= 4096 && !(limits.max_mtu & (limits.max_mtu - 1)));
		fuzz_check(!(limits.cq_wc_flags & ~own->cq_wc_flags));
	} else {
		fuzz_check(strncmp(error, "line ", 5) == 0 && !strpbrk(error, "\n\r\033"));
		fuzz_check(memcmp(&limits, own, offsetof(struct sv_limits, max_mtu)) == 0);
	}
	return 0;
}
