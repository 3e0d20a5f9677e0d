/* Finds out what is no longer in use, and removes it. */
#include <dirent.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cli/cli.h"
#include "os/fabric_dir.h"

/* Deeper than any tree of ours. */
#define MOST_LEVELS 16

static DIR *open_listing(int parent, const char *name)
{
	int fd = openat(parent, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
	DIR *listing = fd < 0 ? NULL : fdopendir(fd);

	if (fd >= 0 && !listing)
		close(fd);
	return listing;
}

static const char *next_name(DIR *listing)
{
	const struct dirent *entry;

	while ((entry = readdir(listing)) && (!strcmp(entry->d_name, ".") || !strcmp(entry->d_name, "..")))
		continue;
	return entry ? entry->d_name : NULL;
}

static bool begins(const char *name, const char *prefix)
{
	return !strncmp(name, prefix, strlen(prefix));
}

/* NOLINTNEXTLINE(misc-no-recursion) */
static void remove_entry(int parent, const char *name, dev_t device, unsigned level)
{
	DIR *listing = !unlinkat(parent, name, 0) || level == MOST_LEVELS ? NULL : open_listing(parent, name);
	struct stat status;

	if (!listing)
		return;
	if (!fstat(dirfd(listing), &status) && (!level || status.st_dev == device))
		for (const char *inner; (inner = next_name(listing));)
			remove_entry(dirfd(listing), inner, status.st_dev, level + 1);
	closedir(listing);
	unlinkat(parent, name, AT_REMOVEDIR);
}

void sv_remove_tree(int parent, const char *name)
{
	remove_entry(parent, name, 0, 0);
}

static pid_t member_of(int fabric)
{
	int fd = openat(fabric, SV_LOCK_FILE, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
	struct flock lock = { .l_type = F_WRLCK, .l_whence = SEEK_SET };
	bool locked = fd >= 0 && !fcntl(fd, F_GETLK, &lock) && lock.l_type != F_UNLCK;

	if (fd >= 0)
		close(fd);
	return !locked ? -1 : lock.l_pid > 0 ? lock.l_pid : 0;
}

pid_t sv_member_below(int parent, const char *name)
{
	DIR *listing = open_listing(parent, name);
	pid_t member = listing ? member_of(dirfd(listing)) : -1;

	for (const char *inner; listing && member < 0 && (inner = next_name(listing));) {
		DIR *host = begins(inner, SV_NAMESPACE_PREFIX) ? open_listing(dirfd(listing), inner) : NULL;

		if (host) {
			member = member_of(dirfd(host));
			closedir(host);
		}
	}
	if (listing)
		closedir(listing);
	return member;
}

pid_t sv_find_process(bool (*test)(int process, const void *argument), const void *argument)
{
	DIR *listing = open_listing(AT_FDCWD, "/proc");
	pid_t found = -1;

	for (const char *name; listing && found < 0 && (name = next_name(listing));) {
		pid_t pid = (pid_t)strtol(name, NULL, 10);
		int process = pid > 0 && pid != getpid() ? openat(dirfd(listing), name, O_PATH | O_CLOEXEC) : -1;

		if (process >= 0 && test(process, argument))
			found = pid;
		if (process >= 0)
			close(process);
	}
	if (listing)
		closedir(listing);
	return found;
}

static bool is_in_namespace(int process, const void *number)
{
	struct stat status;

	return !fstatat(process, "ns/net", &status, 0) && status.st_ino == *(const unsigned long long *)number;
}

/* `ip netns` keeps a namespace alive by a mount. */
static bool is_mounted(unsigned long long number)
{
	FILE *mounts = fopen("/proc/self/mountinfo", "re");
	char wanted[40], *line = NULL;
	bool found = false;
	size_t room = 0;

	snprintf(wanted, sizeof(wanted), " net:[%llu] ", number);
	while (mounts && !found && getline(&line, &room, mounts) > 0)
		found = strstr(line, wanted);
	free(line);
	if (mounts)
		fclose(mounts);
	return found;
}

static bool is_gone(unsigned long long number)
{
	return number && number != sv_network_namespace() && !is_mounted(number) &&
	       sv_find_process(is_in_namespace, &number) < 0;
}

static void sweep_entry(DIR *listing, const char *name)
{
	if ((begins(name, SV_NAMESPACE_PREFIX) || begins(name, "sysfs-")) &&
	    sv_member_below(dirfd(listing), name) < 0 && is_gone(strtoull(strrchr(name, '-') + 1, NULL, 10)))
		sv_remove_tree(dirfd(listing), name);
}

/* A new namespace may get a gone one's number. Its launcher is then either seen by this sweep, or waits for it. */
void sv_sweep_namespaces(void)
{
	char path[PATH_MAX], unused[1];
	DIR *listing = !sv_network_namespace() || sv_user_dir(path, sizeof(path), unused, sizeof(unused))
			       ? NULL
			       : open_listing(AT_FDCWD, path);

	if (!listing)
		return;
	flock(dirfd(listing), LOCK_EX);
	for (const char *name; (name = next_name(listing));) {
		DIR *named = begins(name, SV_NAMED_PREFIX) ? open_listing(dirfd(listing), name) : NULL;

		for (const char *inner; named && (inner = next_name(named));)
			sweep_entry(named, inner);
		if (named)
			closedir(named);
		sweep_entry(listing, name);
	}
	closedir(listing);
}
