/* Naming the root of a command, and making it this process's ptracer. */
#include "os/ptracer.h"

#include "base/ptracer.h"
#include "os/tasks.h"

#include <fcntl.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
	NAME_FIELD = 2, /* of /proc/PID/stat, counted from 1 */
	START_TIME_FIELD = 22,
};

/* A pid rather than a flag, because a forked child does not inherit its parent's ptracer. */
static atomic_int chosen_by;

void sv_ptracer_note_choice(void)
{
	chosen_by = getpid();
}

static bool read_start_time(int pid, unsigned long long *ticks)
{
	char path[32], line[1024] = "";
	const char *field;
	int fd;

	snprintf(path, sizeof(path), "/proc/%d/stat", pid);
	fd = open(path, O_RDONLY | O_CLOEXEC);
	if (fd < 0)
		return false;
	field = read(fd, line, sizeof(line) - 1) > 0 ? strrchr(line, ')') : NULL;
	close(fd);
	for (int number = NAME_FIELD; field && number < START_TIME_FIELD; number++)
		field = strchr(field + 1, ' ');
	if (field)
		*ticks = strtoull(field, NULL, 10);
	return field != NULL;
}

bool sv_root_describe(int pid, char text[SV_ROOT_SIZE])
{
	unsigned long long ticks;
	struct stat namespace;

	if (!sv_tasks_are_visible() || !read_start_time(pid, &ticks) || stat("/proc/self/ns/pid", &namespace) != 0)
		return false;
	snprintf(text, SV_ROOT_SIZE, "%d:%llu:%llu", pid, (unsigned long long)namespace.st_ino, ticks);
	return true;
}

int sv_root_find(const char *text)
{
	int pid = text ? (int)strtol(text, NULL, 10) : 0;
	char now[SV_ROOT_SIZE];

	return pid > 0 && sv_root_describe(pid, now) && strcmp(text, now) == 0 ? pid : 0;
}

void sv_ptracer_admit(const struct sv_settings *settings)
{
	int root;

	if (settings->allow_ptrace)
		prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
	else if (!settings->no_ptracer && chosen_by != getpid() && (root = sv_root_find(settings->root)))
		prctl(PR_SET_PTRACER, (unsigned long)root);
}
