/* Option handling for the subcommands that take no operands. */
#include <getopt.h>

#include "cli/cli.h"

int sv_cli_option(int argc, char **argv, const char *letters, const struct option *options, const char *usage,
		  int *status)
{
	const char *word = argv[optind];
	int code = getopt_long(argc, argv, letters, options, NULL);

	if (code == -1 && optind == argc)
		return 0;
	if (code == 'h')
		fputs(usage, stdout);
	else if (code == ':')
		*status = sv_cli_fail(SV_EXIT_USAGE, "%s needs a value", word);
	else if (code == '?' || code == -1)
		*status = sv_cli_fail(SV_EXIT_USAGE, "unknown %s '%s'; try 'softverbs %s --help'",
				      code == -1 ? "argument" : "option", code == -1 ? argv[optind] : word, argv[0]);
	else
		return code;
	return SV_OPTION_STOP;
}
