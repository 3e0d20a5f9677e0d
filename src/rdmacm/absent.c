/* The calls that are newer than the headers we build against. They read no argument, and refuse quietly. */
#include "base/compiler.h"

#include <errno.h>

static int refuse(void)
{
	errno = EOPNOTSUPP;
	return -1;
}

#define ABSENT(name) SV_EXPORT int name(void) __attribute__((alias("refuse")))

ABSENT(rdma_resolve_addrinfo);
ABSENT(rdma_query_addrinfo);
ABSENT(rdma_write_cm_event);
