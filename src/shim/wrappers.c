/*
 * Wraps the C library's calls that take a path, to show /sys/class/infiniband and /dev/infiniband without root.
 * This is loaded into every child process, so any other path costs one comparison and is passed on untouched.
 */
#undef _FORTIFY_SOURCE
#undef _FILE_OFFSET_BITS
#undef _TIME_BITS

#include <alloca.h>
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "base/sysfs_view.h"
#include "shim/next.h"

/* By naming this, a program that is linked with -lsoftverbs keeps the shim. */
SV_EXPORT const char softverbs_shim[] = SOFTVERBS_VERSION;

/* X(result, name, parameters, arguments) for each call that needs only its `path` replaced. */
#define PLAIN_CALLS(X)                                                                                                 \
	X(int, access, (const char *path, int mode), (path, mode))                                                     \
	X(int, eaccess, (const char *path, int mode), (path, mode))                                                    \
	X(int, euidaccess, (const char *path, int mode), (path, mode))                                                 \
	X(int, faccessat, (int dir, const char *path, int mode, int flags), (dir, path, mode, flags))                  \
	X(int, statx, (int dir, const char *path, int flags, unsigned mask, struct statx *st),                         \
	  (dir, path, flags, mask, st))                                                                                \
	X(int, __open_2, (const char *path, int flags), (path, flags))                                                 \
	X(int, __open64_2, (const char *path, int flags), (path, flags))                                               \
	X(int, __openat_2, (int dir, const char *path, int flags), (dir, path, flags))                                 \
	X(int, __openat64_2, (int dir, const char *path, int flags), (dir, path, flags))                               \
	X(FILE *, fopen, (const char *path, const char *mode), (path, mode))                                           \
	X(FILE *, fopen64, (const char *path, const char *mode), (path, mode))                                         \
	X(FILE *, freopen, (const char *path, const char *mode, FILE *file), (path, mode, file))                       \
	X(FILE *, freopen64, (const char *path, const char *mode, FILE *file), (path, mode, file))                     \
	X(DIR *, opendir, (const char *path), (path))                                                                  \
	X(int, scandir,                                                                                                \
	  (const char *path, struct dirent ***list, int (*keep)(const struct dirent *),                                \
	   int (*order)(const struct dirent **, const struct dirent **)),                                              \
	  (path, list, keep, order))                                                                                   \
	X(int, scandir64,                                                                                              \
	  (const char *path, struct dirent64 ***list, int (*keep)(const struct dirent64 *),                            \
	   int (*order)(const struct dirent64 **, const struct dirent64 **)),                                          \
	  (path, list, keep, order))                                                                                   \
	X(int, chdir, (const char *path), (path))                                                                      \
	X(char *, realpath, (const char *path, char *out), (path, out))                                                \
	X(char *, __realpath_chk, (const char *path, char *out, size_t size), (path, out, size))                       \
	X(char *, canonicalize_file_name, (const char *path), (path))                                                  \
	X(ssize_t, readlink, (const char *path, char *out, size_t size), (path, out, size))                            \
	X(ssize_t, readlinkat, (int dir, const char *path, char *out, size_t size), (dir, path, out, size))            \
	X(ssize_t, getxattr, (const char *path, const char *name, void *out, size_t size), (path, name, out, size))    \
	X(ssize_t, lgetxattr, (const char *path, const char *name, void *out, size_t size), (path, name, out, size))   \
	X(ssize_t, listxattr, (const char *path, char *out, size_t size), (path, out, size))                           \
	X(ssize_t, llistxattr, (const char *path, char *out, size_t size), (path, out, size))

/* Those whose last argument, the mode, is there only if the flags call for it. */
#define OPEN_CALLS(X)                                                                                                  \
	X(int, open, (const char *path, int flags, ...), (path, flags, mode))                                          \
	X(int, open64, (const char *path, int flags, ...), (path, flags, mode))                                        \
	X(int, openat, (int dir, const char *path, int flags, ...), (dir, path, flags, mode))                          \
	X(int, openat64, (int dir, const char *path, int flags, ...), (dir, path, flags, mode))

#define GLOB_CALLS(X)                                                                                                  \
	X(int, glob, (const char *path, int flags, int (*on_error)(const char *, int), glob_t *found), )               \
	X(int, glob64, (const char *path, int flags, int (*on_error)(const char *, int), glob64_t *found), )

#define ALL_CALLS(X) PLAIN_CALLS(X) OPEN_CALLS(X) GLOB_CALLS(X)

#define DEFINE_SLOT(result, name, parameters, arguments) DEFINE_NEXT(name)
ALL_CALLS(DEFINE_SLOT)

/* The stack may be a signal handler's small one, so the buffer exists only when it is needed. */
#define REDIRECTED(path) (sv_view_covers(path) ? sv_view_redirect(path, alloca(PATH_MAX), PATH_MAX) : (path))

/* NOLINTBEGIN(bugprone-macro-parentheses): the lists bring their own */
#define DEFINE_PLAIN(result, name, parameters, arguments)                                                              \
	SV_EXPORT result name parameters                                                                               \
	{                                                                                                              \
		path = REDIRECTED(path);                                                                               \
		return NEXT(name) arguments;                                                                           \
	}
PLAIN_CALLS(DEFINE_PLAIN)

#define DEFINE_OPEN(result, name, parameters, arguments)                                                               \
	SV_EXPORT result name parameters                                                                               \
	{                                                                                                              \
		va_list rest;                                                                                          \
		va_start(rest, flags);                                                                                 \
		mode_t mode = (flags & O_CREAT) || (flags & O_TMPFILE) == O_TMPFILE ? va_arg(rest, mode_t) : 0;        \
		va_end(rest);                                                                                          \
		path = REDIRECTED(path);                                                                               \
		return NEXT(name) arguments;                                                                           \
	}
OPEN_CALLS(DEFINE_OPEN)

/*
 * glibc has had stat() since 2.33. Before, programs called __xstat(), and a newer glibc keeps that for them, but hides
 * it from dlsym. So both forms are wrapped, and each goes to the other where its own is absent. Version 0 is the
 * kernel's struct, the only one on 64-bit Linux.
 */
#define LIST(...) __VA_ARGS__
#define DEFINE_STAT(name, old, parameters, arguments)                                                                  \
	SV_EXPORT int name parameters;                                                                                 \
	SV_EXPORT int old(int version, LIST parameters);                                                               \
	DEFINE_NEXT(name)                                                                                              \
	DEFINE_NEXT(old)                                                                                               \
	int name parameters                                                                                            \
	{                                                                                                              \
		path = REDIRECTED(path);                                                                               \
		return NEXT(name) ? NEXT(name) arguments : NEXT(old)(0, LIST arguments);                               \
	}                                                                                                              \
	int old(int version, LIST parameters)                                                                          \
	{                                                                                                              \
		path = REDIRECTED(path);                                                                               \
		return NEXT(old) ? NEXT(old)(version, LIST arguments) : NEXT(name) arguments;                          \
	}
DEFINE_STAT(stat, __xstat, (const char *path, struct stat *st), (path, st))
DEFINE_STAT(stat64, __xstat64, (const char *path, struct stat64 *st), (path, st))
DEFINE_STAT(lstat, __lxstat, (const char *path, struct stat *st), (path, st))
DEFINE_STAT(lstat64, __lxstat64, (const char *path, struct stat64 *st), (path, st))
DEFINE_STAT(fstatat, __fxstatat, (int dir, const char *path, struct stat *st, int flags), (dir, path, st, flags))
DEFINE_STAT(fstatat64, __fxstatat64, (int dir, const char *path, struct stat64 *st, int flags), (dir, path, st, flags))
/* NOLINTEND(bugprone-macro-parentheses) */

static void *open_for_glob(const char *path)
{
	return opendir(path);
}

static void close_for_glob(void *dir)
{
	closedir(dir);
}

static struct dirent *read_for_glob(void *dir)
{
	return readdir(dir);
}

static struct dirent64 *read_for_glob64(void *dir)
{
	return readdir64(dir);
}

/* glob does not call our wrappers unless it is handed them, and its results must keep the caller's prefix. */
#define DEFINE_GLOB(result, name, parameters, arguments)                                                               \
	SV_EXPORT result name parameters                                                                               \
	{                                                                                                              \
		if (sv_view_covers(path) && !(flags & GLOB_ALTDIRFUNC)) {                                              \
			flags |= GLOB_ALTDIRFUNC;                                                                      \
			found->gl_opendir = open_for_glob;                                                             \
			found->gl_closedir = close_for_glob;                                                           \
			found->gl_readdir = read_for_##name;                                                           \
			found->gl_stat = _Generic(found, glob_t * : stat, glob64_t * : stat64);                        \
			found->gl_lstat = _Generic(found, glob_t * : lstat, glob64_t * : lstat64);                     \
		}                                                                                                      \
		return NEXT(name)(path, flags, on_error, found);                                                       \
	}
GLOB_CALLS(DEFINE_GLOB)
