/* Finds our libraries relative to this program, and puts them in LD_PRELOAD. */
#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cli/cli.h"
#include "os/fabric_dir.h"

/* What the loader splits LD_PRELOAD at. */
#define SEPARATORS " :"

/*
 * Each is preloaded by name, since one that is only a dependency loses to the program's own RPATH.
 * Those without a number are empty aliases, for programs that dlopen that name.
 */
static const char *const libraries[] = { SOFTVERBS_PRELOAD };
#define STRICT_LIBRARY "libsoftverbs-strict.so"
#define MLX5_LIBRARY "mlx5/libmlx5.so.1"

int sv_find_libraries(char *folder)
{
	char self[PATH_MAX], relative[PATH_MAX + sizeof(SOFTVERBS_LIBRARY_DIR)];

	if (!realpath("/proc/self/exe", self))
		return sv_cli_fail(SV_EXIT_SETUP, "cannot find this program through /proc: %s", strerror(errno));
	snprintf(relative, sizeof(relative), "%s/%s", dirname(self), SOFTVERBS_LIBRARY_DIR);
	if (!realpath(relative, folder))
		return sv_cli_fail(SV_EXIT_SETUP, "cannot find the libraries in %s: %s", relative, strerror(errno));
	return 0;
}

/* LD_PRELOAD has no quoting, so a folder with a space or colon in its path is reached through a link. */
static int replace_with_link(char *folder)
{
	char link[PATH_MAX], target[PATH_MAX], error[PATH_MAX];
	uint64_t hash = 0;

	if (sv_user_dir(link, sizeof(link), error, sizeof(error)))
		return sv_cli_fail(SV_EXIT_SETUP, "%s", error);
	for (const char *c = folder; *c; c++)
		hash = hash * 1000003 + (unsigned char)*c;
	size_t used = strlen(link);

	snprintf(link + used, sizeof(link) - used, "/lib-%llx", (unsigned long long)hash);
	if ((symlink(folder, link) != 0 && errno != EEXIST) || !realpath(link, target) || strcmp(target, folder) != 0)
		return sv_cli_fail(SV_EXIT_SETUP, "cannot preload from '%s', whose path has a space or colon", folder);
	memcpy(folder, link, sizeof(link));
	return 0;
}

static bool is_one_of_ours(const char *path)
{
	const char *slash = strrchr(path, '/');

	for (size_t i = 0; i < SV_COUNT(libraries); i++)
		if (strcmp(slash ? slash + 1 : path, libraries[i]) == 0)
			return true;
	if (strcmp(slash ? slash + 1 : path, STRICT_LIBRARY) == 0)
		return true;
	/* The system's library has the same name, and the user may have preloaded it. */
	size_t length = strlen(path), ours = strlen("/" MLX5_LIBRARY);

	return length >= ours && strcmp(path + length - ours, "/" MLX5_LIBRARY) == 0;
}

/* The user's own come first, as a sanitizer's runtime must. Those of an outer run give way to ours. */
static void write_inherited(FILE *list)
{
	const char *inherited = getenv("LD_PRELOAD");
	char *copy = inherited ? strdup(inherited) : NULL;

	for (char *rest = copy, *path; (path = strsep(&rest, SEPARATORS));)
		if (*path && !is_one_of_ours(path))
			fprintf(list, "%s:", path);
	free(copy);
}

static int write_ours(FILE *list, const char *folder, const struct sv_settings *settings)
{
	const char *const names[] = { SOFTVERBS_PRELOAD, settings->mlx5 ? MLX5_LIBRARY : NULL,
				      settings->strict ? STRICT_LIBRARY : NULL };

	for (size_t i = 0; i < SV_COUNT(names); i++) {
		char path[PATH_MAX + NAME_MAX];

		if (!names[i])
			continue;
		snprintf(path, sizeof(path), "%s/%s", folder, names[i]);
		if (settings->hardware && i > 0 && access(path, F_OK) != 0)
			continue; /* only the libraries that the system has have a front */
		/* The loader would only warn, and the program would run without a device. */
		if (access(path, R_OK) != 0)
			return sv_cli_fail(SV_EXIT_SETUP, "cannot read %s: %s", path, strerror(errno));
		fprintf(list, "%s%s", i ? ":" : "", path);
	}
	return 0;
}

/* The user's own options come later, and so win. */
static int add_option(const char *variable, const char *option)
{
	const char *inherited = getenv(variable);

	if (!inherited)
		return setenv(variable, option, 1);
	return strstr(inherited, option) ? 0 : sv_setenv_joined(variable, option, ':', inherited);
}

/* ASan aborts unless it is the first library, and TSan when a forked child starts its own progress thread. */
static int calm_sanitizers(void)
{
	return add_option("ASAN_OPTIONS", "verify_asan_link_order=0") || add_option("TSAN_OPTIONS", "die_after_fork=0");
}

int sv_preload_nothing(void)
{
	char *value = NULL;
	size_t length;
	FILE *list = open_memstream(&value, &length);

	if (list)
		write_inherited(list);
	bool failed = !list || fclose(list) != 0 || setenv("LD_PRELOAD", value, 1) != 0;

	free(value);
	return failed ? sv_cli_fail(SV_EXIT_SETUP, "cannot set LD_PRELOAD: %s", strerror(errno)) : 0;
}

int sv_preload_libraries(const struct sv_settings *settings)
{
	char folder[PATH_MAX];
	char *value = NULL;
	size_t length;
	int status = sv_find_libraries(folder);

	if (!status && settings->hardware)
		status = sv_hardware_link_libraries(folder);
	if (!status && strpbrk(folder, SEPARATORS "$"))
		status = replace_with_link(folder);
	if (status)
		return status;
	FILE *list = open_memstream(&value, &length);

	if (!list)
		return sv_cli_fail(SV_EXIT_SETUP, "cannot set LD_PRELOAD: %s", strerror(errno));
	write_inherited(list);
	/* A sanitized build of our libraries works only behind the sanitizer's runtime. */
	if (*SOFTVERBS_SANITIZER_RUNTIME)
		fprintf(list, "%s:", SOFTVERBS_SANITIZER_RUNTIME);
	status = write_ours(list, folder, settings);
	if ((fclose(list) != 0 || setenv("LD_PRELOAD", value, 1) != 0 || calm_sanitizers() != 0) && !status)
		status = sv_cli_fail(SV_EXIT_SETUP, "cannot set LD_PRELOAD: %s", strerror(errno));
	free(value);
	return status;
}
