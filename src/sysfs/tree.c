/* Keeps the files that stand in for sysfs. Nothing is made until a program looks, and then only what it looks at. */
#include "sysfs/tree.h"

#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/sysfs_view.h"
#include "os/fabric_dir.h"

#define LINE_SIZE 128
#define COMPLETE "complete"

void sv_sysfs_enter(struct sv_sysfs *sysfs, const char *format, ...)
{
	va_list args;

	va_start(args, format);
	vsnprintf(sysfs->folder, sizeof(sysfs->folder), format, args);
	va_end(args);
}

bool sv_sysfs_wants_folder(const struct sv_sysfs *sysfs)
{
	return sv_path_is_within(sysfs->folder, sysfs->wanted) || sv_path_is_within(sysfs->wanted, sysfs->folder);
}

/* Writes the real path of an entry, and says whether it is wanted. */
static bool locate(const struct sv_sysfs *sysfs, const char *name, char *path)
{
	return snprintf(path, PATH_MAX, "%s%s/%s", sysfs->root, sysfs->folder, name) < PATH_MAX &&
	       sv_path_is_within(path + strlen(sysfs->root), sysfs->wanted);
}

static void make_parents(const struct sv_sysfs *sysfs, char *path)
{
	for (char *slash = path + strlen(sysfs->root); slash; slash = strchr(slash + 1, '/')) {
		*slash = '\0';
		mkdir(path, 0755);
		*slash = '/';
	}
}

static bool holds(const char *path, const char *line)
{
	char present[LINE_SIZE + 1];
	int fd = open(path, O_RDONLY | O_CLOEXEC);

	if (fd < 0)
		return false;
	ssize_t length = read(fd, present, sizeof(present));

	close(fd);
	return length == (ssize_t)strlen(line) && memcmp(present, line, length) == 0;
}

/* By renaming, so that a reader in another process sees the old line or the new one. */
static bool replace(const struct sv_sysfs *sysfs, char *path, const char *line)
{
	char draft[PATH_MAX];

	if (snprintf(draft, sizeof(draft), "%s/draft-XXXXXX", sysfs->root) >= PATH_MAX)
		return false;
	make_parents(sysfs, path);
	int fd = mkostemp(draft, O_CLOEXEC);

	if (fd < 0)
		return false;
	bool done = write(fd, line, strlen(line)) > 0 && fchmod(fd, 0444) == 0 && rename(draft, path) == 0;

	close(fd);
	if (!done)
		unlink(draft);
	return done;
}

void sv_sysfs_file(struct sv_sysfs *sysfs, const char *name, const char *format, ...)
{
	char path[PATH_MAX], line[LINE_SIZE];
	va_list args;

	if (!locate(sysfs, name, path))
		return;
	va_start(args, format);
	vsnprintf(line, sizeof(line) - 1, format, args);
	va_end(args);
	memcpy(line + strlen(line), "\n", 2);
	if (!holds(path, line) && !replace(sysfs, path, line))
		sysfs->failed = true;
}

void sv_sysfs_link(struct sv_sysfs *sysfs, const char *name, const char *target)
{
	char path[PATH_MAX];

	if (!locate(sysfs, name, path))
		return;
	make_parents(sysfs, path);
	if (symlink(target, path) != 0 && errno != EEXIST)
		sysfs->failed = true;
}

/* The link is relative, as the kernel's are: hwloc reads the device's place from its text. */
void sv_sysfs_link_folder(struct sv_sysfs *sysfs, const char *name, const char *folder)
{
	char path[PATH_MAX], target[2 * sizeof(sysfs->folder)] = "";
	char *end = target;

	if (!locate(sysfs, name, path) || snprintf(path, PATH_MAX, "%s%s/", sysfs->root, folder) >= PATH_MAX)
		return;
	make_parents(sysfs, path);
	for (const char *slash = strchr(sysfs->folder + 1, '/'); slash; slash = strchr(slash + 1, '/'))
		end = stpcpy(end, "../");
	snprintf(end, target + sizeof(target) - end, "%s", strchr(folder + 1, '/') + 1);
	sv_sysfs_link(sysfs, name, target);
}

void sv_sysfs_remove(struct sv_sysfs *sysfs, const char *name)
{
	char path[PATH_MAX];

	if (locate(sysfs, name, path))
		unlink(path);
}

/* By the text alone, so the parent of a device's link is the class, not the folder that the link leads to. */
void sv_sysfs_simplify(const char *path, char *out)
{
	char *end = out;

	while (*(path += strspn(path, "/"))) {
		size_t length = strcspn(path, "/");

		if (length == 2 && memcmp(path, "..", 2) == 0) {
			while (end > out && *--end != '/')
				continue;
		} else if (length != 1 || *path != '.') {
			*end++ = '/';
			end = mempcpy(end, path, length);
		}
		path += length;
	}
	if (end == out)
		*end++ = '/';
	*end = '\0';
}

static uint64_t mix(uint64_t hash, const char *text)
{
	for (; text && *text; text++)
		hash = hash * 1000003 + (unsigned char)*text;
	return hash * 1000003;
}

/* Processes that share a fabric may see different devices and interfaces, and each kind gets its own tree. */
static bool name_root(struct sv_sysfs *sysfs)
{
	const struct sv_settings *settings = &sysfs->node->settings;
	uint64_t hash =
		mix(mix(mix(2 * settings->devices + settings->device_per_interface, SOFTVERBS_VERSION), settings->roce),
		    settings->profile);

	hash = mix(hash, settings->mlx5 ? "mlx5" : NULL);
	size_t used;

	if (sv_view_dir(settings, sysfs->fabric, sysfs->root, PATH_MAX))
		return false;
	used = strlen(sysfs->root);
	return (size_t)snprintf(sysfs->root + used, PATH_MAX - used, "/sysfs-%llx-%llu",
				(unsigned long long)mix(hash, sysfs->fabric), sv_network_namespace()) < PATH_MAX - used;
}

bool sv_sysfs_refresh(const struct sv_node *node, const struct sv_device *devices, const char *wanted, char *buffer,
		      size_t size)
{
	struct sv_sysfs sysfs = { .node = node, .devices = devices, .fabric = buffer, .wanted = "" };
	char complete[PATH_MAX], unused[1];

	if (sv_fabric_dir(&node->settings, buffer, size, unused, sizeof(unused)) || !name_root(&sysfs) ||
	    !locate(&sysfs, COMPLETE, complete))
		return false;
	bool is_new = access(complete, F_OK) != 0;

	mkdir(sysfs.root, 0755);
	sysfs.wanted = is_new ? "" : wanted;
	sv_sysfs_describe(&sysfs);
	if (is_new && !sysfs.failed)
		replace(&sysfs, complete, "\n");
	return (size_t)snprintf(buffer, size, "%s%s", sysfs.root, wanted) < size;
}
