/* What `softverbs run` can tell beforehand will not work here. Each gets one line, and the command runs all the same.
 */
#include <stdlib.h>
#include <string.h>

#include "cli/cli.h"
#include "diag/log.h"
#include "os/executable.h"
#include "os/restartable.h"

/* An option that is dropped leaves the environment, so that no nested run or child says it again. */
static void drop_option(const char *variable, const char *option, const char *why)
{
	sv_log_explainf(SV_LOG_SETUP, "%s has no effect: %s", option, why);
	unsetenv(variable);
}

static void check_options(const struct sv_settings *settings)
{
	if (settings->map_memory && !sv_restartable_works())
		drop_option("SOFTVERBS_MAP_MEMORY", "--map-memory", SV_RESTARTABLE_NEEDS);
	if (settings->allow_ptrace && sv_read_sysctl(SV_YAMA_SCOPE) >= 2)
		drop_option("SOFTVERBS_ALLOW_PTRACE", "--allow-ptrace", "kernel.yama.ptrace_scope is above 1");
}

bool sv_run_warn(const struct sv_run *run)
{
	struct sv_executable program;

	sv_log_open(&run->settings);
	check_options(&run->settings);
	sv_executable_examine(&program, run->command[0], true);
	/* A static program that knows our variables has been linked with libsoftverbs.a. */
	if (program.obstacle && !(program.is_static && sv_executable_mentions(&program, "SOFTVERBS_FABRIC")))
		sv_log_explainf(SV_LOG_SETUP, "%s runs without the device: %s%s", program.path, program.obstacle,
				program.is_static ? "; other programs that it starts still get the device" : "");
	return !program.cannot_load;
}
