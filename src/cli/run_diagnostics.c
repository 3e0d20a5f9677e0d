/* What `softverbs run` does for --fault, --chaos, --seed, --suppress, --profile and --pcap before the command starts.
 */
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <unistd.h>

#include "chaos/behaviours.h"
#include "cli/cli.h"
#include "diag/fault_spec.h"
#include "diag/pcap.h"
#include "diag/profile.h"
#include "diag/suppressions.h"

/* One seed serves every process of the command. */
static int choose_seed(const char *what)
{
	uint32_t seed;
	char text[16];

	if (getrandom(&seed, sizeof(seed), GRND_NONBLOCK) != sizeof(seed))
		seed = (uint32_t)getpid();
	snprintf(text, sizeof(text), "%" PRIu32, seed);
	if (setenv("SOFTVERBS_SEED", text, 1))
		return sv_cli_fail(SV_EXIT_SETUP, "cannot set the environment: %s", strerror(errno));
	fprintf(stderr, "softverbs: to repeat %s, add --seed %s\n", what, text);
	return 0;
}

int sv_run_prepare_diagnostics(const struct sv_run *run)
{
	const struct sv_settings *settings = &run->settings;
	struct sv_limits limits = sv_default_limits;
	char error[2 * PATH_MAX];
	struct sv_faults faults;
	unsigned behaviours;

	if (!sv_chaos_parse(settings->chaos, &behaviours, error, sizeof(error)))
		return sv_cli_fail(SV_EXIT_USAGE, "%s", error);
	if (!sv_suppressions_load(settings->suppress, error, sizeof(error)))
		return sv_cli_fail(SV_EXIT_USAGE, "--suppress: %s", error);
	if (!sv_faults_parse(settings->fault, &faults, error, sizeof(error)) ||
	    (!settings->device_per_interface &&
	     !sv_faults_check_devices(&faults, settings->devices, error, sizeof(error))))
		return sv_cli_fail(SV_EXIT_USAGE, "--fault: %s", error);
	if (settings->profile && !sv_profile_load(settings->profile, &limits, error, sizeof(error)))
		return sv_cli_fail(SV_EXIT_USAGE, "--profile: %s", error);
	if (settings->pcap) {
		int fd = sv_pcap_open(settings->pcap, run->starts_capture, error, sizeof(error));

		if (fd < 0)
			return sv_cli_fail(SV_EXIT_USAGE, "--pcap: %s", error);
		close(fd);
	}
	if (settings->has_seed || (!behaviours && !sv_faults_are_random(&faults)))
		return 0;
	return choose_seed(behaviours ? "this chaos" : "these faults");
}
