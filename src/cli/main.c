/* The softverbs command: picks the subcommand. */
#include <stdarg.h>
#include <string.h>

#include "cli/cli.h"

static const struct subcommand {
	const char *name;
	int (*main)(int argc, char **argv);
	const char *help;
} subcommands[] = {
	{ "run", sv_cli_run, "run a program with a software RDMA device" },
	{ "ls", sv_cli_ls, "list a fabric's processes, queues, regions and listeners" },
	{ "top", sv_cli_top, "show live rates, RNRs, retries and errors" },
	{ "fault", sv_cli_fault, "set or clear faults in running programs" },
	{ "sysfs", sv_cli_sysfs, "print a directory like /sys that shows the device" },
	{ "profile", sv_cli_profile, "print a real adapter's limits as a profile" },
	{ "doctor", sv_cli_doctor, "check what this machine allows, and run a self-test" },
};

int sv_cli_fail(int status, const char *format, ...)
{
	char line[2 * PATH_MAX];
	va_list args;

	va_start(args, format);
	vsnprintf(line, sizeof(line), format, args);
	va_end(args);
	fprintf(stderr, "softverbs: %s\n", line);
	return status;
}

static void print_help(void)
{
	puts("Usage: softverbs COMMAND [OPTION]...\n\nCommands:");
	for (size_t i = 0; i < SV_COUNT(subcommands); i++)
		printf("  %-8s %s\n", subcommands[i].name, subcommands[i].help);
	puts("\nOptions:\n  --help     show this help\n  --version  show the version\n");
	sv_run_print_help(stdout);
}

int main(int argc, char **argv)
{
	if (argc < 2)
		return sv_cli_fail(SV_EXIT_USAGE, "missing command; try 'softverbs --help'");

	const char *name = argv[1];

	if (strcmp(name, "--help") == 0 || strcmp(name, "-h") == 0 || strcmp(name, "help") == 0) {
		print_help();
		return 0;
	}
	if (strcmp(name, "--version") == 0 || strcmp(name, "-V") == 0) {
		puts("softverbs " SOFTVERBS_VERSION);
		return 0;
	}
	for (size_t i = 0; i < SV_COUNT(subcommands); i++)
		if (strcmp(name, subcommands[i].name) == 0)
			return subcommands[i].main(argc - 1, argv + 1);
	return sv_cli_fail(SV_EXIT_USAGE, "unknown %s '%s'; try 'softverbs --help'",
			   name[0] == '-' ? "option" : "command", name);
}
