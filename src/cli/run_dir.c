/* The directory of one run: its marks and its private fabric. */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <libgen.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "cli/cli.h"
#include "os/fabric_dir.h"

#define PREFIX "run-"
/* Directly in /dev/shm or /tmp, since other users must pass through it. */
#define ANY_USER_PREFIX "softverbs-any-user-"

/* Between looks for a command's descendants, where the kernel cannot say that one has ended. */
#define LOOK_AGAIN_MS 200
/* A process shows no environment while it is in exec. */
#define EXEC_MS 50

static int open_locked(const char *path)
{
	int fd = open(path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);

	if (fd >= 0 && flock(fd, LOCK_EX | LOCK_NB) != 0) {
		close(fd);
		return -1;
	}
	return fd;
}

/* A launcher that was killed leaves its directory, but not its lock. */
static void remove_abandoned(const char *parent, const char *prefix)
{
	DIR *listing = opendir(parent);

	for (struct dirent *entry; listing && (entry = readdir(listing));) {
		char path[PATH_MAX];
		struct stat status;

		if (strncmp(entry->d_name, prefix, strlen(prefix)) != 0 ||
		    snprintf(path, sizeof(path), "%s/%s", parent, entry->d_name) >= PATH_MAX)
			continue;
		int fd = open_locked(path);

		if (fd < 0)
			continue;
		if (fstat(fd, &status) == 0 && status.st_uid == geteuid())
			sv_remove_tree(AT_FDCWD, path);
		close(fd);
	}
	if (listing)
		closedir(listing);
}

static int make_in(struct sv_run_dir *dir, const char *parent, const char *prefix)
{
	if (snprintf(dir->top, sizeof(dir->top), "%s/%sXXXXXX", parent, prefix) >= PATH_MAX)
		return ENAMETOOLONG;
	remove_abandoned(parent, prefix);
	dir->fd = mkdtemp(dir->top) ? open_locked(dir->top) : -1;
	memcpy(dir->path, dir->top, sizeof(dir->path));
	return dir->fd < 0 ? errno : 0;
}

static bool make_for_all(const char *path)
{
	return mkdir(path, 0700) == 0 && chmod(path, 01777) == 0;
}

/* Anyone may pass through `top`, but only its owner may list it. The name inside travels in the environment alone. */
static int open_to_descendants(struct sv_run_dir *dir)
{
	char fabric[PATH_MAX + sizeof("/fabric")];
	uint64_t secret[2];

	if (getrandom(secret, sizeof(secret), 0) != sizeof(secret))
		return errno;
	if (snprintf(dir->path, sizeof(dir->path), "%s/" SV_SECRET_PREFIX "%016" PRIx64 "%016" PRIx64, dir->top,
		     secret[0], secret[1]) >= PATH_MAX)
		return ENAMETOOLONG;
	snprintf(fabric, sizeof(fabric), "%s/fabric", dir->path);
	return make_for_all(dir->path) && make_for_all(fabric) && fchmod(dir->fd, 0711) == 0 ? 0 : errno;
}

/* Launchers have a folder to themselves, so that a sweep can never meet a user's files. */
static int runs_folder(const struct sv_settings *settings, char *path, char *error, size_t error_size)
{
	bool given = settings->fabric && strchr(settings->fabric, '/');
	int err = sv_user_dir(path, PATH_MAX, error, error_size);

	if (err && given && !settings->any_user)
		err = sv_fabric_dir(settings, path, PATH_MAX, error, error_size);
	if (err)
		return err;
	size_t used = strlen(path);

	snprintf(path + used, PATH_MAX - used, "/softverbs-runs");
	mkdir(path, 0700);
	return 0;
}

int sv_run_dir_make(struct sv_run_dir *dir, const struct sv_settings *settings)
{
	char parent[PATH_MAX], error[2 * PATH_MAX];

	if (runs_folder(settings, parent, error, sizeof(error)))
		return sv_cli_fail(SV_EXIT_SETUP, "%s", error);
	int runs = open(parent, O_RDONLY | O_DIRECTORY | O_CLOEXEC), err = runs < 0 ? errno : 0;

	/* Keeps other launchers from sweeping our directory away before we have locked it. */
	if (!err)
		flock(runs, LOCK_EX);
	if (!err && settings->any_user)
		dirname(dirname(parent)); /* which holds the user's directory */
	if (!err)
		err = make_in(dir, parent, settings->any_user ? ANY_USER_PREFIX : PREFIX);
	if (!err && settings->any_user && (err = open_to_descendants(dir)))
		sv_run_dir_remove(dir);
	if (runs >= 0)
		close(runs);
	return err ? sv_cli_fail(SV_EXIT_SETUP, "cannot make a directory in %s: %s", parent, strerror(err)) : 0;
}

bool sv_run_dir_has(const struct sv_run_dir *dir, const char *mark)
{
	char path[PATH_MAX + NAME_MAX];

	snprintf(path, sizeof(path), "%s/%s", dir->path, mark);
	return access(path, F_OK) == 0;
}

void sv_run_dir_remove(struct sv_run_dir *dir)
{
	sv_remove_tree(AT_FDCWD, dir->top);
	close(dir->fd);
}

static bool environment_names(int process, const void *path)
{
	int fd = openat(process, "environ", O_RDONLY | O_CLOEXEC);
	FILE *file = fd < 0 ? NULL : fdopen(fd, "r");
	char *variable = NULL;
	bool found = false;
	size_t room = 0;

	while (file && !found && getdelim(&variable, &room, '\0', file) > 0)
		found = strstr(variable, path);
	free(variable);
	if (file)
		fclose(file);
	else if (fd >= 0)
		close(fd);
	return found;
}

/* A process that uses the fabric, or could come to: its pid, 0 if that cannot be seen, or -1. */
static pid_t find_user(const struct sv_run_dir *dir)
{
	char fabric[PATH_MAX + sizeof("/fabric")];
	pid_t pid = sv_find_process(environment_names, dir->path);

	snprintf(fabric, sizeof(fabric), "%s/fabric", dir->path);
	return pid > 0 ? pid : sv_member_below(AT_FDCWD, fabric);
}

static void await_users(const struct sv_run_dir *dir)
{
	for (bool none_before = false;;) {
		pid_t pid = find_user(dir);
		int pidfd = pid > 0 ? (int)syscall(SYS_pidfd_open, pid, 0) : -1;

		if (pid < 0 && none_before)
			return;
		none_before = pid < 0;
		poll(&(struct pollfd){ .fd = pidfd, .events = POLLIN }, 1,
		     pidfd >= 0 ? -1
		     : pid < 0  ? EXEC_MS
				: LOOK_AGAIN_MS);
		if (pidfd >= 0)
			close(pidfd);
	}
}

/* It holds nothing that the launcher's caller could be waiting for: no pipe, terminal or directory. */
static void detach(int kept)
{
	DIR *listing = opendir("/proc/self/fd");
	sigset_t none;

	for (struct dirent *entry; listing && (entry = readdir(listing));) {
		int fd = (int)strtol(entry->d_name, NULL, 10);

		if (fd != kept && fd != dirfd(listing))
			close(fd);
	}
	if (listing)
		closedir(listing);
	setsid();
	(void)!chdir("/");
	sigemptyset(&none);
	sigprocmask(SIG_SETMASK, &none, NULL);
}

void sv_run_dir_remove_later(struct sv_run_dir *dir)
{
	if (fork() != 0)
		return;
	detach(dir->fd);
	await_users(dir);
	sv_run_dir_remove(dir);
	_exit(0);
}
