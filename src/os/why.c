/* Each thread's record of its last failure. */
#include "os/why.h"

sv_noinline struct sv_why *sv_thread_why(void)
{
	static _Thread_local struct sv_why why;

	return &why;
}
