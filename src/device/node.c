/* What a node tells its launcher, and the failures of the system under it. */
#include "device/node.h"

#include "os/mark.h"

#include <string.h>

void sv_node_mark(const struct sv_node *node, const char *name)
{
	sv_leave_mark(node->settings.run_dir, name);
}

int sv_refuse_system(int error, const char *doing)
{
	sv_refuse(sv_thread_why(), SV_SYSTEM, "cannot %s: %s", doing, strerror(error));
	return error;
}
