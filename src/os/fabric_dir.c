/* Names, makes and verifies fabric directories. The environment plays no part, so that every process agrees. */
#include "os/fabric_dir.h"

#include "os/descriptor.h"
#include "os/system.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/vfs.h>
#include <unistd.h>

/* How many names are tried in a shared directory, where another user may have taken some. */
#define CANDIDATES 8

/* Enough for a fabric and its view of sysfs. */
#define ROOM_BYTES (1 << 20)

static const char *const parents[] = { "/dev/shm", "/tmp" };

struct path {
	char *text;
	size_t size;
};

static sv_printf(2, 3) int append(struct path path, const char *format, ...)
{
	size_t used = strlen(path.text);
	va_list args;

	va_start(args, format);
	int length = vsnprintf(path.text + used, path.size - used, format, args);
	va_end(args);
	return length >= 0 && (size_t)length < path.size - used ? 0 : ENAMETOOLONG;
}

/* The user's number outside its user namespace, so that `unshare -r` does not make everyone root. */
static unsigned long outer_uid(void)
{
	unsigned long uid = geteuid();
	/* Not stdio, which needs memory: a process that had none would come to another answer. */
	int fd = open("/proc/self/uid_map", O_RDONLY | O_CLOEXEC);
	char map[4096] = "";

	if (fd < 0)
		return uid;
	ssize_t length = read(fd, map, sizeof(map) - 1);

	close(fd);
	for (char *line = length > 0 ? map : NULL; line; line = strchr(line, '\n')) {
		unsigned long inside = strtoul(line, &line, 10);
		unsigned long outside = strtoul(line, &line, 10);

		if (uid >= inside && uid - inside < strtoul(line, NULL, 10))
			return outside + (uid - inside);
		if (!*line || !line[1])
			break;
	}
	return uid;
}

/* Only the kernel's own file system for namespaces gives each one an inode. gVisor makes up a new one at every look. */
unsigned long long sv_network_namespace(void)
{
	static const char path[] = "/proc/thread-self/ns/net";
	static _Atomic unsigned long long last_seen;
	struct statfs system;
	struct stat st;

	if (statfs(path, &system) != 0 || system.f_type != NSFS_MAGIC || stat(path, &st) != 0)
		return last_seen;
	last_seen = st.st_ino;
	return st.st_ino;
}

/*
 * In a user namespace all unmapped owners show as one number, which may be ours too.
 * O_NOATIME, which only the owner may use, makes the kernel compare the real ones.
 */
static bool is_ours(const char *path, int flags, struct stat *st)
{
	int fd = open(path, O_RDONLY | O_DIRECTORY | O_NOATIME | O_CLOEXEC | flags);

	if (fd < 0)
		return false;
	bool ours = fstat(fd, st) == 0 && st->st_uid == geteuid();

	close(fd);
	return ours;
}

static bool is_private(const char *path, int flags)
{
	struct stat st;

	return is_ours(path, flags, &st) && (st.st_mode & 0777) == 0700;
}

static int make_directory(const char *path)
{
	if (mkdir(path, 0700) == 0)
		chmod(path, 0700); /* whatever the umask */
	else if (errno != EEXIST)
		return errno;
	return 0;
}

static int make_private(const char *path)
{
	int err = make_directory(path);

	if (err)
		return err;
	return is_private(path, O_NOFOLLOW) ? 0 : EEXIST;
}

static int name_candidate(struct path path, const char *parent, unsigned long uid, unsigned n)
{
	path.text[0] = '\0';
	return n ? append(path, "%s/softverbs-%lu.%u", parent, uid, n) : append(path, "%s/softverbs-%lu", parent, uid);
}

/* A directory in use wins over a free name, or a squatter could split a fabric by leaving. */
static int user_dir_in(struct path path, const char *const *among, size_t count)
{
	unsigned long uid = outer_uid();
	int err = 0;

	for (unsigned i = 0; i < count * CANDIDATES; i++)
		if (!name_candidate(path, among[i / CANDIDATES], uid, i % CANDIDATES) &&
		    is_private(path.text, O_NOFOLLOW) && access(path.text, W_OK) == 0)
			return 0;
	for (unsigned i = 0; i < count * CANDIDATES; i++) {
		err = name_candidate(path, among[i / CANDIDATES], uid, i % CANDIDATES);
		if (!err)
			err = make_private(path.text);
		if (!err && access(path.text, W_OK) != 0)
			err = errno;
		if (!err)
			break;
	}
	return err;
}

static const char *cause(int err)
{
	return err == EEXIST ? "the name is taken by something that is not this user's alone" : strerror(err);
}

static bool has_room(const char *path)
{
	struct statvfs space;

	return statvfs(path, &space) || !space.f_blocks || (uint64_t)space.f_bavail * space.f_frsize >= ROOM_BYTES;
}

static int usual_user_dir(struct path path, char *error, size_t error_size)
{
	int err = user_dir_in(path, parents, SV_COUNT(parents));

	if (err)
		snprintf(error, error_size,
			 "cannot make a fabric directory in /dev/shm or /tmp: %s; name one with --fabric DIR",
			 cause(err));
	return err == EEXIST ? EACCES : err;
}

int sv_user_dir(char *path, size_t size, char *error, size_t error_size)
{
	struct path out = { path, size };

	if (!has_room(parents[0]) && has_room(parents[1]) && !user_dir_in(out, &parents[1], 1))
		return 0;
	return usual_user_dir(out, error, error_size);
}

/* Whether the fabric that lies so far below this user's directory has been opened, and so needs no more room. */
static bool holds_fabric(struct path path, const char *below)
{
	size_t used = strlen(path.text);
	struct stat st;
	bool holds = !append(path, "%s/" SV_LOCK_FILE, below) && stat(path.text, &st) == 0 && st.st_blocks;

	path.text[used] = '\0';
	return holds;
}

/* A fabric stays where it was first opened, whether /dev/shm fills up or empties afterwards. */
static int user_dir_for(const char *below, struct path path, char *error, size_t error_size)
{
	unsigned long uid = outer_uid();

	for (unsigned i = 0; i < SV_COUNT(parents) * CANDIDATES; i++)
		if (!name_candidate(path, parents[i / CANDIDATES], uid, i % CANDIDATES) && holds_fabric(path, below) &&
		    is_private(path.text, O_NOFOLLOW) && access(path.text, W_OK) == 0)
			return 0;
	return sv_user_dir(path.text, path.size, error, error_size);
}

static int make_with_parents(char *path)
{
	for (char *slash = strchr(path + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
		*slash = '\0';
		make_directory(path);
		*slash = '/';
	}
	return make_directory(path);
}

/* Says why nothing inside this directory can be trusted, or returns NULL. */
static const char *distrust(const char *path, const struct stat *st)
{
	struct stat ours, root;

	/* The owner of / is root, by whatever number this user namespace shows it. */
	if (!is_ours(path, 0, &ours) && (stat("/", &root) != 0 || st->st_uid != root.st_uid))
		return "it belongs to another user";
	if ((st->st_mode & S_IWOTH) && !(st->st_mode & S_ISVTX))
		return "other users can replace what is in it (chmod o-w)";
	return NULL;
}

/* The directory that --fabric gave or, if others can look into it, a private one inside. */
static int given_dir(const char *given, struct path path, char *error, size_t error_size)
{
	const char *why = NULL;
	struct stat st;

	path.text[0] = '\0';
	int err = append(path, "%s", given);

	if (!err)
		err = make_with_parents(path.text);
	if (!err && is_private(given, 0))
		return 0;
	if (!err && stat(given, &st) != 0)
		err = errno;
	else if (!err && !S_ISDIR(st.st_mode))
		err = ENOTDIR;
	else if (!err) {
		why = distrust(given, &st);
		err = why ? EACCES : user_dir_in(path, &given, 1);
	}
	if (err)
		snprintf(error, error_size, "cannot use %s as the fabric directory: %s", given, why ? why : cause(err));
	return err == EEXIST ? EACCES : err;
}

static int descend(struct path path, const char *name, char *error, size_t error_size)
{
	int err = append(path, "/%s", name);

	if (!err)
		err = make_private(path.text);
	if (err)
		snprintf(error, error_size, "cannot make the fabric directory %s: %s", path.text, cause(err));
	return err == EEXIST ? EACCES : err;
}

/* With no descriptor to spare, every directory would look like another user's. */
static int check_descriptors(char *error, size_t error_size)
{
	int fd = open("/", O_PATH | O_CLOEXEC), err = errno;

	if (fd >= 0)
		close(fd);
	if (fd >= 0 || (err != EMFILE && err != ENFILE))
		return 0;
	snprintf(error, error_size, "cannot look for the fabric directory: %s", strerror(err));
	return err;
}

static bool is_for_any_user(const struct sv_settings *settings)
{
	return settings->fabric && settings->any_user_fabric && !strcmp(settings->fabric, settings->any_user_fabric);
}

/* The launcher has made it. What keeps others out is that they cannot learn its name. */
static int any_user_dir(const char *fabric, const char *below, struct path path, char *error, size_t error_size)
{
	path.text[0] = '\0';
	int err = append(path, "%s%s", fabric, below);

	if (!err && mkdir(path.text, 0700) == 0)
		sv_open_to_all(AT_FDCWD, path.text, 01777);
	/* Another user may be between those two calls. */
	for (unsigned i = 0; !err && i < 1000 && access(path.text, W_OK) != 0 && errno == EACCES; i++)
		sv_nap(SV_MS);
	if (!err && access(path.text, W_OK) != 0)
		err = errno;
	if (err)
		snprintf(error, error_size, "cannot use the fabric of the --any-user command: %s", strerror(err));
	return err;
}

int sv_fabric_dir(const struct sv_settings *settings, char *path, size_t size, char *error, size_t error_size)
{
	struct path out = { path, size };
	const char *fabric = settings->fabric;
	bool given = fabric && strchr(fabric, '/');
	char below[128] = "";
	int err = check_descriptors(error, error_size);

	if (err)
		return err;
	if (fabric && !given)
		append((struct path){ below, sizeof(below) }, "/" SV_NAMED_PREFIX "%s", fabric);
	/* Under --roce a network namespace is a host, with addresses and a UDP port of its own. */
	if (!fabric || settings->roce)
		append((struct path){ below, sizeof(below) }, "/" SV_NAMESPACE_PREFIX "%llu", sv_network_namespace());
	if (is_for_any_user(settings))
		return any_user_dir(fabric, below, out, error, error_size);
	err = given ? given_dir(fabric, out, error, error_size) : user_dir_for(below, out, error, error_size);
	for (char *rest = below, *name; !err && (name = strtok_r(rest, "/", &rest));)
		err = descend(out, name, error, error_size);
	return err;
}

int sv_view_dir(const struct sv_settings *settings, const char *fabric, char *path, size_t size)
{
	struct path out = { path, size };
	char unused[1];

	if (!has_room(fabric))
		return sv_user_dir(path, size, unused, sizeof(unused));
	if (is_for_any_user(settings))
		return user_dir_in(out, &fabric, 1);
	path[0] = '\0';
	return append(out, "%s", fabric);
}
