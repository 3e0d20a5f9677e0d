/* What a node tells its launcher, and the failures of the system under it. */
#include "device/node.h"

#include "os/system.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/syscall.h>
#include <unistd.h>

void sv_node_mark(const struct sv_node *node, const char *name)
{
	char path[PATH_MAX];
	long fd;

	if (!node->settings.run_dir)
		return;
	snprintf(path, sizeof(path), "%s/%s", node->settings.run_dir, name);
	fd = syscall(SYS_openat, AT_FDCWD, path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
	if (fd >= 0)
		sv_close((int)fd);
}

int sv_refuse_system(int error, const char *doing)
{
	sv_refuse(sv_thread_why(), SV_SYSTEM, "cannot %s: %s", doing, strerror(error));
	return error;
}
