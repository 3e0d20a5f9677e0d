/*
 * Takes our libraries out of LD_PRELOAD for a child that could not load them, such as one built for musl. It would
 * otherwise die before main(), even if it has nothing to do with RDMA.
 */
#include <alloca.h>
#include <errno.h>
#include <spawn.h>
#include <stdarg.h>
#include <string.h>
#include <unistd.h>

#include "os/executable.h"
#include "shim/explain.h"
#include "shim/next.h"

#define VARIABLE "LD_PRELOAD="

DEFINE_NEXT(execve)
DEFINE_NEXT(execvpe)
DEFINE_NEXT(posix_spawn)
DEFINE_NEXT(posix_spawnp)

/* Where our libraries are, as LD_PRELOAD spells it. */
static const char *folder;
static size_t folder_length;

__attribute__((constructor)) static void find_folder(void)
{
	Dl_info self;

	if (dladdr(&folder, &self) && strchr(self.dli_fname, '/')) {
		folder = self.dli_fname;
		folder_length = strrchr(folder, '/') + 1 - folder;
	}
}

/* The entry of the environment that preloads us, or NULL. */
static const char *find_preload(char *const *environment)
{
	for (; folder && environment && *environment; environment++)
		if (strncmp(*environment, VARIABLE, strlen(VARIABLE)) == 0)
			return memmem(*environment, strlen(*environment), folder, folder_length) ? *environment : NULL;
	return NULL;
}

static bool cannot_load_us(const char *file, bool search)
{
	int saved_errno = errno;
	struct sv_executable program;

	sv_executable_examine(&program, file, search);
	if (program.cannot_load && sv_executable_mentions(&program, "libibverbs.so"))
		sv_shim_explain("%s runs without the device: %s", file, program.obstacle);
	errno = saved_errno;
	return program.cannot_load;
}

static size_t count_words(char *const *words)
{
	size_t count = 0;

	while (words[count])
		count++;
	return count;
}

static char *const *copy_without_us(char *const *environment, const char *preload, char **copy, char *entry)
{
	char *end = stpcpy(entry, VARIABLE);

	for (const char *path = preload + strlen(VARIABLE); *path;) {
		size_t length = strcspn(path, " :");

		length += path[length] != '\0';
		if (strncmp(path, folder, folder_length) != 0)
			end = mempcpy(end, path, length);
		path += length;
	}
	*end = '\0';
	for (size_t i = 0; (copy[i] = environment[i] == preload ? entry : environment[i]);)
		i++;
	return copy;
}

/* On the caller's stack, since this may be the child of a vfork. */
#define ADJUST(environment, file, search)                                                                              \
	do {                                                                                                           \
		const char *preload = find_preload(environment);                                                       \
		if (preload && cannot_load_us(file, search)) {                                                         \
			char **copy = alloca((count_words(environment) + 1) * sizeof(char *));                         \
			char *entry = alloca(strlen(preload) + 1);                                                     \
			(environment) = copy_without_us(environment, preload, copy, entry);                            \
		}                                                                                                      \
	} while (0)

SV_EXPORT int execve(const char *path, char *const argv[], char *const environment[])
{
	ADJUST(environment, path, false);
	return NEXT(execve)(path, argv, environment);
}

SV_EXPORT int execvpe(const char *file, char *const argv[], char *const environment[])
{
	ADJUST(environment, file, true);
	return NEXT(execvpe)(file, argv, environment);
}

SV_EXPORT int posix_spawn(pid_t *pid, const char *path, const posix_spawn_file_actions_t *actions,
			  const posix_spawnattr_t *attributes, char *const argv[], char *const environment[])
{
	ADJUST(environment, path, false);
	return NEXT(posix_spawn)(pid, path, actions, attributes, argv, environment);
}

SV_EXPORT int posix_spawnp(pid_t *pid, const char *file, const posix_spawn_file_actions_t *actions,
			   const posix_spawnattr_t *attributes, char *const argv[], char *const environment[])
{
	ADJUST(environment, file, true);
	return NEXT(posix_spawnp)(pid, file, actions, attributes, argv, environment);
}

/* The C library's own versions of the rest would not call the wrappers above. */
SV_EXPORT int execv(const char *path, char *const argv[])
{
	return execve(path, argv, environ);
}

SV_EXPORT int execvp(const char *file, char *const argv[])
{
	return execvpe(file, argv, environ);
}

#define DEFINE_EXECL(name, call, environment)                                                                          \
	SV_EXPORT int name(const char *file, const char *first, ...)                                                   \
	{                                                                                                              \
		size_t count = 0;                                                                                      \
		va_list rest;                                                                                          \
		va_start(rest, first);                                                                                 \
		for (const char *word = first; word; word = va_arg(rest, const char *))                                \
			count++;                                                                                       \
		va_end(rest);                                                                                          \
		char *argv[count + 1];                                                                                 \
		argv[0] = (char *)first;                                                                               \
		va_start(rest, first);                                                                                 \
		for (size_t i = 1; i <= count; i++)                                                                    \
			argv[i] = va_arg(rest, char *);                                                                \
		char *const *chosen = environment;                                                                     \
		va_end(rest);                                                                                          \
		return call(file, argv, chosen);                                                                       \
	}
DEFINE_EXECL(execl, execve, environ)
DEFINE_EXECL(execlp, execvpe, environ)
DEFINE_EXECL(execle, execve, va_arg(rest, char *const *))
