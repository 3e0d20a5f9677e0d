/* The shim's way into the tree that stands in for sysfs. */
#include "base/sysfs_view.h"
#include "device/port.h"
#include "process/runtime.h"
#include "sysfs/tree.h"

#include <stdlib.h>

static bool refresh(const char *wanted, char *buffer, size_t size)
{
	struct sv_device *devices = sv_runtime_configure() ? NULL : malloc(sizeof(sv_rt.node.devices));
	struct sv_holds holds;
	bool done;

	if (!devices)
		return false;
	sv_ports_refresh(&sv_rt.node);
	memcpy(devices, sv_rt.node.devices, sizeof(sv_rt.node.devices));
	holds = sv_unlock_shards(&sv_rt.datapath);
	done = sv_sysfs_refresh(&sv_rt.node, devices, wanted, buffer, size);
	sv_relock_shards(&sv_rt.datapath, &holds);
	free(devices);
	return done;
}

const char *sv_view_redirect(const char *path, char *buffer, size_t size)
{
	static _Thread_local bool refreshing; /* a setting may itself name a covered path */
	char wanted[PATH_MAX];
	int saved_errno = errno;
	bool done = false;

	if (strlen(path) >= sv_min(size, sizeof(wanted)))
		return path;
	sv_sysfs_simplify(path, wanted);
	if (!sv_view_covers(wanted))
		return memcpy(buffer, wanted, strlen(wanted) + 1);
	if (!refreshing) {
		refreshing = true;
		sv_runtime_enter();
		done = refresh(wanted, buffer, size);
		sv_runtime_leave();
		refreshing = false;
	}
	errno = saved_errno;
	return done ? buffer : path;
}
