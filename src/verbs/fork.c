/* Fork protection. Nothing is pinned, so a fork cannot take registered pages from the device and none is needed. */
#include <infiniband/verbs.h>

#include "verbs/call.h"

SV_EXPORT int ibv_fork_init(void)
{
	/* It comes before any other verb, so --fault and --trace have yet to be read. */
	sv_runtime_enter();
	sv_runtime_configure();
	sv_runtime_leave();
	return sv_call_end(__func__, sv_call_begin_on(__func__, (struct sv_subject){ 0 }));
}

SV_EXPORT enum ibv_fork_status ibv_is_fork_initialized(void)
{
	return IBV_FORK_UNNEEDED;
}

SV_EXPORT int ibv_dontfork_range(sv_unused void *base, sv_unused size_t size)
{
	return 0;
}

SV_EXPORT int ibv_dofork_range(sv_unused void *base, sv_unused size_t size)
{
	return 0;
}
