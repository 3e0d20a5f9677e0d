/* Reading threads' states from /proc. */
#include "os/tasks.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

bool sv_tasks_are_visible(void)
{
	char self[32] = "";

	return readlink("/proc/self", self, sizeof(self) - 1) > 0 && strtol(self, NULL, 10) == getpid();
}

static bool is_gone(int error)
{
	return error == ENOENT || error == ESRCH;
}

static bool is_active(int tasks, const char *name)
{
	char path[sizeof(((struct dirent *)NULL)->d_name) + 8], stat[128] = "";
	const char *end_of_name;
	int fd;

	snprintf(path, sizeof(path), "%s/stat", name);
	fd = openat(tasks, path, O_RDONLY | O_CLOEXEC);
	if (fd < 0)
		return !is_gone(errno);
	end_of_name = read(fd, stat, sizeof(stat) - 1) > 0 ? strrchr(stat, ')') : NULL;
	close(fd);
	return end_of_name && end_of_name[1] && (end_of_name[2] == 'R' || end_of_name[2] == 'D');
}

bool sv_tasks_any_active(pid_t pid)
{
	const struct dirent *entry;
	bool active = false;
	int cancel_state;
	char path[40];
	DIR *tasks;

	snprintf(path, sizeof(path), "/proc/%d/task", pid);
	tasks = opendir(path);
	if (!tasks)
		return !is_gone(errno);
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
	while (!active && (entry = readdir(tasks)))
		active = entry->d_name[0] != '.' && is_active(dirfd(tasks), entry->d_name);
	pthread_setcancelstate(cancel_state, NULL);
	closedir(tasks);
	return active;
}
