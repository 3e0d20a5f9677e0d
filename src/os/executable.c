/* Reads a program's ELF headers. The calls go straight to the kernel, past other wrappers and cancellation points. */
#include "os/executable.h"

#include <fcntl.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/syscall.h>
#include <unistd.h>

/* As many scripts as Linux lets stand before a program. */
#define SCRIPT_DEPTH 4
#define NAME_SIZE 256

extern const ElfW(Ehdr) __ehdr_start __attribute__((visibility("hidden")));

static int open_file(const char *path)
{
	return (int)syscall(SYS_openat, AT_FDCWD, path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
}

static bool read_at(int fd, void *to, size_t size, uint64_t offset)
{
	return syscall(SYS_pread64, fd, to, size, offset) > 0;
}

/* Whether the file has `text`. `after` gets the bytes that follow it. */
static bool find_in_file(const char *path, const char *text, char *after, size_t size)
{
	int fd = open_file(path);
	struct stat st;

	if (fd < 0)
		return false;
	char *bytes = fstat(fd, &st) == 0 ? mmap(NULL, st.st_size, PROT_READ, MAP_PRIVATE, fd, 0) : MAP_FAILED;
	const char *found = bytes == MAP_FAILED ? NULL : memmem(bytes, st.st_size, text, strlen(text));

	if (found && size)
		read_at(fd, after, size, found - bytes + strlen(text));
	if (bytes != MAP_FAILED)
		munmap(bytes, st.st_size);
	syscall(SYS_close, fd);
	return found;
}

bool sv_executable_mentions(const struct sv_executable *program, const char *text)
{
	return find_in_file(program->path, text, NULL, 0);
}

static const char *last_part(const char *path)
{
	const char *slash = strrchr(path, '/');

	return slash ? slash + 1 : path;
}

/*
 * Up to 2.33 the loader's file is named for the release. Later ones have it inside, which takes longer to find, and so
 * is looked for only in a loader that is not the system's.
 */
static bool is_older_glibc(const char *loader)
{
	static const char old_name[] = "ld-2.";
	char target[NAME_SIZE] = "", minor[4] = "";
	const char *name =
		last_part(syscall(SYS_readlinkat, AT_FDCWD, loader, target, sizeof(target) - 1) > 0 ? target : loader);

	if (strncmp(name, old_name, strlen(old_name)) == 0)
		return strtol(name + strlen(old_name), NULL, 10) < __GLIBC_MINOR__;
	return strncmp(loader, "/lib", 4) != 0 &&
	       find_in_file(loader, "release version 2.", minor, sizeof(minor) - 1) &&
	       strtol(minor, NULL, 10) < __GLIBC_MINOR__;
}

static void judge_loader(struct sv_executable *program, const char *loader)
{
	if (strstr(last_part(loader), "musl") || strstr(last_part(loader), "uClibc"))
		program->obstacle = "it is built for another C library than glibc";
	else if (is_older_glibc(loader))
		program->obstacle =
			"its glibc is older than this build of softverbs needs; `make package` builds for 2.28";
	program->cannot_load = program->obstacle != NULL;
}

/* The loader ignores LD_PRELOAD's paths in a program that gains privileges. */
static bool gains_privileges(int fd)
{
	struct statvfs mount;
	struct stat st;

	if (fstat(fd, &st) != 0)
		return false;
	bool marked = ((st.st_mode & S_ISUID) && st.st_uid != getuid()) ||
		      ((st.st_mode & S_ISGID) && st.st_gid != getgid()) ||
		      (getuid() != 0 && syscall(SYS_fgetxattr, fd, "security.capability", NULL, 0) > 0);

	return marked && fstatvfs(fd, &mount) == 0 && !(mount.f_flag & ST_NOSUID);
}

static void judge_elf(struct sv_executable *program, int fd, const ElfW(Ehdr) * header)
{
	char loader[NAME_SIZE] = "";

	if (header->e_ident[EI_CLASS] != __ehdr_start.e_ident[EI_CLASS] ||
	    header->e_machine != __ehdr_start.e_machine) {
		program->obstacle = "it is built for another architecture";
		program->cannot_load = true;
		return;
	}
	for (unsigned i = 0; i < header->e_phnum && !*loader; i++) {
		ElfW(Phdr) segment = { 0 };

		if (!read_at(fd, &segment, sizeof(segment), header->e_phoff + i * sizeof(segment)))
			return;
		if (segment.p_type == PT_INTERP && !read_at(fd, loader, sizeof(loader) - 1, segment.p_offset))
			return;
	}
	const char *name = last_part(program->path);
	bool is_loader = strncmp(name, "ld-", 3) == 0 || strncmp(name, "ld.so", 5) == 0;

	program->is_static = !*loader && !is_loader;
	if (program->is_static)
		program->obstacle = "it is statically linked";
	else
		judge_loader(program, *loader ? loader : program->path);
	if (!program->obstacle && gains_privileges(fd))
		program->obstacle = "it is setuid or setgid, or has file capabilities";
}

/* Returns true for a script, with the path replaced by its interpreter's. */
static bool judge_file(struct sv_executable *program)
{
	union {
		ElfW(Ehdr) elf;
		char text[NAME_SIZE];
	} start = { .text = "" };
	int fd = open_file(program->path);

	if (fd < 0)
		return false;
	if (read_at(fd, &start, sizeof(start) - 1, 0) && memcmp(start.text, ELFMAG, SELFMAG) == 0)
		judge_elf(program, fd, &start.elf);
	syscall(SYS_close, fd);
	if (memcmp(start.text, "#!", 2) != 0)
		return false;
	const char *interpreter = start.text + 2 + strspn(start.text + 2, " \t");

	snprintf(program->path, sizeof(program->path), "%.*s", (int)strcspn(interpreter, " \t\n"), interpreter);
	return true;
}

static bool is_runnable(const char *path)
{
	struct stat st;

	return syscall(SYS_newfstatat, AT_FDCWD, path, &st, 0) == 0 && S_ISREG(st.st_mode) &&
	       syscall(SYS_faccessat, AT_FDCWD, path, X_OK) == 0;
}

static bool search_path(char path[PATH_MAX], const char *file)
{
	const char *list = getenv("PATH");

	for (list = list ? list : "/bin:/usr/bin";; list++) {
		int length = (int)strcspn(list, ":");

		if (snprintf(path, PATH_MAX, "%.*s%s%s", length, list, length ? "/" : "", file) < PATH_MAX &&
		    is_runnable(path))
			return true;
		list += length;
		if (!*list)
			return false;
	}
}

void sv_executable_examine(struct sv_executable *program, const char *file, bool search)
{
	program->obstacle = NULL;
	program->is_static = program->cannot_load = false;
	/* The kernel looks at the name first, so that a bad pointer still ends in the caller's EFAULT. */
	bool found = search && !strchr(file, '/')
			     ? search_path(program->path, file)
			     : is_runnable(file) && snprintf(program->path, PATH_MAX, "%s", file) < PATH_MAX;

	for (unsigned depth = 0; found && depth <= SCRIPT_DEPTH; depth++)
		found = judge_file(program) && is_runnable(program->path);
}
