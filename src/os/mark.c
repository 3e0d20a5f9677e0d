/* The marks of base/settings.h. */
#include "os/mark.h"

#include "os/system.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <sys/syscall.h>
#include <unistd.h>

void sv_leave_mark(const char *run_dir, const char *name)
{
	char path[PATH_MAX];
	long fd;

	if (!run_dir)
		return;
	snprintf(path, sizeof(path), "%s/%s", run_dir, name);
	fd = syscall(SYS_openat, AT_FDCWD, path, O_WRONLY | O_CREAT | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC, 0600);
	if (fd >= 0)
		sv_close((int)fd);
}
