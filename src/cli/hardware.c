/* Real devices: what `softverbs run --hardware` refuses and preloads, and `softverbs profile`. */
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/random.h"
#include "cli/cli.h"
#include "diag/fault_spec.h"
#include "hardware/system.h"
#include "os/fabric_dir.h"

#define NEEDS_OUR_DEVICE "needs softverbs' own device, and cannot be used with --hardware"

/* Every other option is refused, and so is each that is added later. */
static bool works_on_hardware(const char *option)
{
	static const char *const options[] = { "hardware", "expect-traffic", "quiet", "log",     "trace",
					       "strict",   "fault",          "seed",  "suppress" };

	for (size_t i = 0; i < SV_COUNT(options); i++)
		if (strcmp(option, options[i]) == 0)
			return true;
	return false;
}

static bool is_set(const struct sv_settings *settings, const struct sv_setting *setting)
{
	const void *field = (const char *)settings + setting->offset;
	const char *value = getenv(setting->variable);

	if (setting->kind == SV_SETTING_FLAG)
		return *(const bool *)field;
	if (setting->kind == SV_SETTING_INTERFACES || setting->kind == SV_SETTING_BEHAVIOURS)
		return *(const char *const *)field != NULL;
	return value && *value;
}

static int check_faults(const char *specs)
{
	for (size_t length; specs && *specs; specs += length + (specs[length] == ',')) {
		char spec[256], error[512];
		struct sv_faults faults;

		length = strcspn(specs, ",");
		snprintf(spec, sizeof(spec), "%.*s", (int)length, specs);
		if (sv_faults_parse(spec, &faults, error, sizeof(error)) && !faults.call_count)
			return sv_cli_fail(SV_EXIT_USAGE,
					   "--fault %s " NEEDS_OUR_DEVICE "; only calls can be made to fail", spec);
	}
	return 0;
}

int sv_hardware_check(const struct sv_run *run)
{
	for (const struct sv_setting *setting = sv_setting_table; setting < sv_setting_table + SV_SETTING_COUNT;
	     setting++) {
		/* A fabric that is only inherited, as from an outer run, asks for nothing. */
		if (!setting->option || works_on_hardware(setting->option) ||
		    (setting->kind == SV_SETTING_FABRIC && !run->names_fabric))
			continue;
		if (is_set(&run->settings, setting))
			return sv_cli_fail(SV_EXIT_USAGE, "--%s (%s) " NEEDS_OUR_DEVICE, setting->option,
					   setting->variable);
	}
	return check_faults(run->settings.fault);
}

/* Runs the probe on the system's libraries, with its output on `out`. Returns an exit status. */
static int run_probe(const char *task, const char *device, int out)
{
	char folder[PATH_MAX], probe[PATH_MAX + sizeof("/hardware/probe")];
	int status = sv_find_libraries(folder);

	if (status || (status = sv_preload_nothing()))
		return status;
	snprintf(probe, sizeof(probe), "%s/hardware/probe", folder);
	sighandler_t inherited = signal(SIGCHLD, SIG_DFL);
	pid_t child = fork();

	if (child == 0) {
		dup2(out, STDOUT_FILENO);
		execl(probe, probe, task, device, NULL);
		_exit(sv_cli_fail(SV_EXIT_SETUP, "cannot run %s: %s", probe, strerror(errno)));
	}
	bool ended = child > 0 && waitpid(child, &status, 0) == child;

	signal(SIGCHLD, inherited);
	if (!ended)
		return sv_cli_fail(SV_EXIT_SETUP, "cannot run %s: %s", probe, strerror(errno));
	if (WIFSIGNALED(status))
		return sv_cli_fail(SV_EXIT_SETUP, "%s died in the system's libibverbs: %s", probe,
				   strsignal(WTERMSIG(status)));
	if (WEXITSTATUS(status) == SV_EXIT_NOT_FOUND)
		return sv_cli_fail(SV_EXIT_SETUP, "real devices need the system's libibverbs, which cannot be loaded");
	return WEXITSTATUS(status);
}

/* The answer is two short lines, which a pipe holds. */
static int find_system_libraries(char *answer, size_t size)
{
	int ends[2];

	if (pipe2(ends, O_CLOEXEC))
		return sv_cli_fail(SV_EXIT_SETUP, "cannot make a pipe: %s", strerror(errno));
	int status = run_probe("libraries", NULL, ends[1]);

	close(ends[1]);
	ssize_t length = read(ends[0], answer, size - 1);

	close(ends[0]);
	answer[length > 0 ? length : 0] = '\0';
	return status;
}

/* Another run may be making the same link. */
static bool make_link(const char *directory, const char *name, const char *target, const char *target_name)
{
	char from[2 * PATH_MAX], to[2 * PATH_MAX];

	snprintf(from, sizeof(from), "%s/%s", directory, name);
	snprintf(to, sizeof(to), "%s%s", target, target_name);
	return symlink(to, from) == 0 || errno == EEXIST;
}

/*
 * A front has its library's soname, so it can depend on that library only under another name. Both are reached through
 * a directory of links, which is named after what they lead to.
 */
int sv_hardware_link_libraries(char *folder)
{
	char answer[2 * PATH_MAX + 2], links[PATH_MAX], error[PATH_MAX], *rest = answer;
	uint64_t hash = 0;
	int status = find_system_libraries(answer, sizeof(answer));

	if (status)
		return status;
	if (sv_user_dir(links, sizeof(links), error, sizeof(error)))
		return sv_cli_fail(SV_EXIT_SETUP, "%s", error);
	for (const char *c = folder; *c; c++)
		hash = sv_mix(hash + (unsigned char)*c);
	for (const char *c = answer; *c; c++)
		hash = sv_mix(hash + (unsigned char)*c);
	size_t used = strlen(links);
	const char *ibverbs = strsep(&rest, "\n"), *rdmacm = strsep(&rest, "\n");

	snprintf(links + used, sizeof(links) - used, "/hardware-%llx", (unsigned long long)hash);
	bool made = (mkdir(links, 0700) == 0 || errno == EEXIST) && make_link(links, SV_SYSTEM_IBVERBS, ibverbs, "") &&
		    make_link(links, "libibverbs.so.1", folder, "/hardware/libibverbs.so.1") &&
		    make_link(links, "libibverbs-alias.so", folder, "/libibverbs-alias.so");

	if (made && rdmacm && *rdmacm)
		made = make_link(links, SV_SYSTEM_RDMACM, rdmacm, "") &&
		       make_link(links, "librdmacm.so.1", folder, "/hardware/librdmacm.so.1") &&
		       make_link(links, "librdmacm-alias.so", folder, "/librdmacm-alias.so");
	if (!made)
		return sv_cli_fail(SV_EXIT_SETUP, "cannot make links in %s: %s", links, strerror(errno));
	memcpy(folder, links, sizeof(links));
	return 0;
}

int sv_cli_profile(int argc, char **argv)
{
	if (argc == 2 && (strcmp(argv[1], "--help") == 0 || strcmp(argv[1], "-h") == 0)) {
		puts("Usage: softverbs profile [DEVICE]\n"
		     "Print a real adapter's limits as a profile, for `softverbs run --profile FILE`.");
		return 0;
	}
	if (argc > 1 && argv[1][0] == '-')
		return sv_cli_fail(SV_EXIT_USAGE, "unknown option '%s'; try 'softverbs profile --help'", argv[1]);
	if (argc > 2)
		return sv_cli_fail(SV_EXIT_USAGE, "unknown argument '%s'; try 'softverbs profile --help'", argv[2]);
	return run_probe("profile", argv[1], STDOUT_FILENO);
}
