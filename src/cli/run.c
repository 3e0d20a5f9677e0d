/* `softverbs run`: checks the settings, starts the command, and judges the run. */
#include <errno.h>
#include <fcntl.h>
#include <net/if.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cli/cli.h"
#include "os/fabric_dir.h"
#include "os/ptracer.h"

static int check_interfaces(const char *list)
{
	while (list && *list) {
		int length = (int)strcspn(list, ",");
		char name[IF_NAMESIZE];

		if (snprintf(name, sizeof(name), "%.*s", length, list) != length || !if_nametoindex(name))
			return sv_cli_fail(SV_EXIT_USAGE, "--roce: there is no network interface '%.*s'", length, list);
		list += length + (list[length] == ',');
	}
	return 0;
}

static int check_log(const char *path)
{
	if (!path)
		return 0;
	int fd = open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666);

	if (fd < 0)
		return sv_cli_fail(SV_EXIT_USAGE, "--log: cannot write %s: %s", path, strerror(errno));
	close(fd);
	return 0;
}

static int check_fabric(const struct sv_settings *settings)
{
	char path[PATH_MAX], error[2 * PATH_MAX];

	if (!settings->fabric || !strchr(settings->fabric, '/'))
		sv_sweep_namespaces();
	if (!settings->private_fabric && sv_fabric_dir(settings, path, sizeof(path), error, sizeof(error)))
		return sv_cli_fail(SV_EXIT_SETUP, "%s", error);
	return 0;
}

/* Whatever the library would refuse later, and less clearly, is refused before the command starts. */
static int check_settings(const struct sv_settings *settings)
{
	int status = check_interfaces(sv_settings_interfaces(settings));

	if (!status)
		status = check_log(settings->log);
	if (!status)
		status = check_fabric(settings);
	return status;
}

/* This process stays the ancestor of all the command's others. A nested run is part of the outer one's command. */
static int export_root(const struct sv_settings *settings)
{
	char root[SV_ROOT_SIZE];

	if (!sv_root_find(settings->root) && sv_root_describe(getpid(), root) && setenv("SOFTVERBS_ROOT", root, 1))
		return sv_cli_fail(SV_EXIT_SETUP, "cannot set the environment: %s", strerror(errno));
	return 0;
}

/* An outer run answers for everything under it. */
static bool take_mark(const struct sv_run_dir *dir, const char *outer_dir, const char *mark)
{
	char path[PATH_MAX];

	if (!sv_run_dir_has(dir, mark))
		return false;
	if (outer_dir && snprintf(path, sizeof(path), "%s/%s", outer_dir, mark) < PATH_MAX) {
		int fd = open(path, O_WRONLY | O_CREAT | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC, 0600);

		if (fd >= 0)
			close(fd);
	}
	return true;
}

static int export_run_dir(const struct sv_run_dir *dir, const struct sv_settings *settings)
{
	char fabric[sizeof(dir->path) + sizeof("/fabric")];

	if (setenv("SOFTVERBS_RUN_DIR", dir->path, 1))
		return errno;
	if (!settings->private_fabric)
		return 0;
	/* Children inherit the fabric rather than the request, so that a nested run joins it. */
	snprintf(fabric, sizeof(fabric), "%s/fabric", dir->path);
	if (settings->any_user && (setenv("SOFTVERBS_ANY_USER_FABRIC", fabric, 1) || unsetenv("SOFTVERBS_ANY_USER")))
		return errno;
	return setenv("SOFTVERBS_FABRIC", fabric, 1) || unsetenv("SOFTVERBS_PRIVATE") ? errno : 0;
}

static int run_and_judge(const struct sv_run *run)
{
	const struct sv_settings *settings = &run->settings;
	struct sv_run_dir dir;
	int status = sv_run_dir_make(&dir, settings);

	if (status)
		return status;
	int err = export_run_dir(&dir, settings);

	if (err) {
		sv_run_dir_remove(&dir);
		return sv_cli_fail(SV_EXIT_SETUP, "cannot set the environment: %s", strerror(err));
	}
	int wait_status = sv_supervise_command(run->command);
	bool traffic = take_mark(&dir, settings->run_dir, SV_MARK_TRAFFIC);
	bool findings = take_mark(&dir, settings->run_dir, SV_MARK_STRICT);

	if (settings->private_fabric && sv_command_left_descendants())
		sv_run_dir_remove_later(&dir);
	else
		sv_run_dir_remove(&dir);
	status = sv_end_like(wait_status);
	if (!status && findings && settings->strict)
		return sv_cli_fail(SV_EXIT_CHECK_FAILED, "--strict: failing the run because of what was reported");
	if (!status && !traffic && run->checks_traffic)
		return sv_cli_fail(SV_EXIT_CHECK_FAILED,
				   "--expect-traffic: no traffic went through the device; %s may have used another "
				   "transport",
				   run->command[0]);
	return status;
}

int sv_cli_run(int argc, char **argv)
{
	struct sv_run run;
	int status = sv_run_parse(&run, argc, argv);

	if (!status && run.help) {
		sv_run_print_help(stdout);
		return 0;
	}
	if (!status && run.settings.hardware)
		status = sv_hardware_check(&run);
	if (!status)
		status = check_settings(&run.settings);
	if (!status)
		status = sv_run_prepare_diagnostics(&run);
	if (!status && sv_run_warn(&run))
		status = sv_preload_libraries(&run.settings);
	if (!status)
		status = export_root(&run.settings);
	if (status)
		return status;
	/* With nothing to do afterwards we become the command, so that even SIGKILL and SIGSTOP reach it. */
	if (!run.settings.private_fabric && !run.settings.strict && !run.checks_traffic)
		return sv_exec_command(run.command);
	return run_and_judge(&run);
}
