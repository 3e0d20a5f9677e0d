/* The directory of one run: its marks and its private fabric. */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

#include "cli/cli.h"
#include "os/fabric_dir.h"

#define PREFIX "run-"

static int remove_entry(const char *path, sv_unused const struct stat *st, sv_unused int type,
			sv_unused struct FTW *walk)
{
	remove(path);
	return 0;
}

static void remove_tree(const char *path)
{
	nftw(path, remove_entry, 8, FTW_DEPTH | FTW_PHYS | FTW_MOUNT);
}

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
static void remove_abandoned(DIR *listing, const char *parent)
{
	for (struct dirent *entry; (entry = readdir(listing));) {
		char path[PATH_MAX];

		if (strncmp(entry->d_name, PREFIX, strlen(PREFIX)) != 0 ||
		    snprintf(path, sizeof(path), "%s/%s", parent, entry->d_name) >= PATH_MAX)
			continue;
		int fd = open_locked(path);

		if (fd >= 0) {
			remove_tree(path);
			close(fd);
		}
	}
}

static int make_in(struct sv_run_dir *dir, const char *parent)
{
	if (snprintf(dir->path, sizeof(dir->path), "%s/" PREFIX "XXXXXX", parent) >= PATH_MAX)
		return ENAMETOOLONG;
	DIR *listing = opendir(parent);

	if (!listing)
		return errno;
	/* Keeps other launchers from sweeping our directory away before we have locked it. */
	flock(dirfd(listing), LOCK_EX);
	remove_abandoned(listing, parent);
	dir->fd = mkdtemp(dir->path) ? open_locked(dir->path) : -1;
	int err = dir->fd < 0 ? errno : 0;

	closedir(listing);
	return err;
}

/* Launchers have a folder to themselves, so that a sweep can never meet a user's files. */
static int runs_folder(const struct sv_settings *settings, char *path, char *error, size_t error_size)
{
	bool given = settings->fabric && strchr(settings->fabric, '/');
	int err = sv_user_dir(path, PATH_MAX, error, error_size);

	if (err && given)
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
	int err = make_in(dir, parent);

	return err ? sv_cli_fail(SV_EXIT_SETUP, "cannot make a directory in %s: %s", parent, strerror(err)) : 0;
}

bool sv_run_dir_has(const struct sv_run_dir *dir, const char *mark)
{
	return faccessat(dir->fd, mark, F_OK, 0) == 0;
}

void sv_run_dir_remove(struct sv_run_dir *dir)
{
	remove_tree(dir->path);
	close(dir->fd);
}
