/* The options of `softverbs run`, which only set the variables of base/settings.h. */
#include <errno.h>
#include <getopt.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cli/cli.h"

/* getopt_long returns this plus the setting's index. */
#define FIRST_SETTING 256

static bool value_is_optional(const struct sv_setting *setting)
{
	return setting->kind == SV_SETTING_INTERFACES || setting->kind == SV_SETTING_BEHAVIOURS;
}

void sv_run_print_help(FILE *out)
{
	fputs("Usage: softverbs run [OPTION]... -- PROGRAM [ARGUMENT]...\n\nOptions of run:\n", out);
	for (size_t i = 0; i < SV_SETTING_COUNT; i++) {
		const struct sv_setting *setting = &sv_setting_table[i];
		char usage[64];

		if (!setting->option)
			continue;
		snprintf(usage, sizeof(usage), value_is_optional(setting) ? "%s[=%s]" : "%s %s", setting->option,
			 setting->argument ? setting->argument : "");
		fprintf(out, "  --%-21s %s\n", usage, setting->help);
	}
	fputs("\nEach option is also a variable, such as SOFTVERBS_EXPECT_TRAFFIC=1. See softverbs(1).\n", out);
}

static void describe_options(struct option *options)
{
	for (int i = 0; i < SV_SETTING_COUNT; i++) {
		const struct sv_setting *setting = &sv_setting_table[i];
		int argument = setting->argument ? required_argument : no_argument;

		if (value_is_optional(setting))
			argument = optional_argument;
		if (setting->option)
			*options++ = (struct option){ setting->option, argument, NULL, FIRST_SETTING + i };
	}
	*options++ = (struct option){ "help", no_argument, NULL, 'h' };
	*options = (struct option){ 0 };
}

int sv_setenv_joined(const char *variable, const char *first, char separator, const char *second)
{
	char *value;

	if (asprintf(&value, "%s%c%s", first, separator, second) < 0)
		return -1;
	int result = setenv(variable, value, 1);

	free(value);
	return result;
}

/* The first use of an option replaces what was inherited; a list grows with each further one. */
static int apply(const struct sv_setting *setting, const char *value, bool repeated)
{
	bool is_list =
		setting->kind == SV_SETTING_LIST || setting->kind == SV_SETTING_FILES || value_is_optional(setting);
	const char *before = getenv(setting->variable);

	if (value && !*value)
		return sv_cli_fail(SV_EXIT_USAGE, "--%s needs a value (%s)", setting->option, setting->argument);
	bool adds = is_list && repeated && value && before && strcmp(before, "1") != 0;

	if (adds ? sv_setenv_joined(setting->variable, before, ',', value)
		 : setenv(setting->variable, value ? value : "1", 1))
		return sv_cli_fail(SV_EXIT_SETUP, "cannot set %s: %s", setting->variable, strerror(errno));
	return 0;
}

static bool names_a_path(const struct sv_setting *setting, const char *value)
{
	switch (setting->kind) {
	case SV_SETTING_FILE:
		return true;
	case SV_SETTING_FABRIC:
		return strchr(value, '/') || strcmp(value, ".") == 0 || strcmp(value, "..") == 0;
	case SV_SETTING_NAME_OR_PATH:
	case SV_SETTING_FILES:
		return strchr(value, '/') || access(value, F_OK) == 0;
	default:
		return false;
	}
}

/* A list's items are taken one by one. Returns 0 or -1. */
static int make_absolute(const struct sv_setting *setting, const char *value)
{
	char *copy = strdup(value), *rest = copy, *joined = NULL, here[PATH_MAX];
	size_t length;
	FILE *out = copy ? open_memstream(&joined, &length) : NULL;
	bool good = out != NULL;

	for (char *item; good && (item = strsep(&rest, setting->kind == SV_SETTING_FILES ? "," : ""));) {
		if (*item != '/' && names_a_path(setting, item) && (good = getcwd(here, sizeof(here)) != NULL))
			fprintf(out, "%s/", here);
		fprintf(out, "%s%s", item, rest ? "," : "");
	}
	good = out && fclose(out) == 0 && good && setenv(setting->variable, joined, 1) == 0;
	free(joined);
	free(copy);
	return good ? 0 : -1;
}

/* The command and its children may change directory. */
static int make_paths_absolute(void)
{
	for (size_t i = 0; i < SV_SETTING_COUNT; i++) {
		const struct sv_setting *setting = &sv_setting_table[i];
		const char *value = getenv(setting->variable);

		if (value && *value && make_absolute(setting, value))
			return sv_cli_fail(SV_EXIT_SETUP, "cannot resolve '%s': %s", value, strerror(errno));
	}
	return 0;
}

static int refuse_option(int code, const char *word)
{
	if (optopt >= FIRST_SETTING) {
		const struct sv_setting *setting = &sv_setting_table[optopt - FIRST_SETTING];

		if (code == ':')
			return sv_cli_fail(SV_EXIT_USAGE, "--%s needs a value (%s)", setting->option,
					   setting->argument);
		return sv_cli_fail(SV_EXIT_USAGE, "--%s takes no value", setting->option);
	}
	return sv_cli_fail(SV_EXIT_USAGE, "unknown option '%s'; try 'softverbs run --help'", word);
}

static bool was_given(const bool *given, const char *option)
{
	for (size_t i = 0; i < SV_SETTING_COUNT; i++)
		if (given[i] && strcmp(sv_setting_table[i].option, option) == 0)
			return true;
	return false;
}

int sv_run_parse(struct sv_run *run, int argc, char **argv)
{
	struct option options[SV_SETTING_COUNT + 2];
	bool given[SV_SETTING_COUNT] = { false };
	char error[PATH_MAX];
	int status;

	*run = (struct sv_run){ 0 };
	describe_options(options);
	for (;;) {
		const char *word = argv[optind];
		int code = getopt_long(argc, argv, "+:h", options, NULL);

		if (code == -1)
			break;
		if (code == 'h') {
			run->help = true;
			return 0;
		}
		if (code < FIRST_SETTING)
			return refuse_option(code, word);
		/* In "--log -- PROGRAM" the value was forgotten. */
		bool forgotten = optarg && strcmp(optarg, "--") == 0;

		status = apply(&sv_setting_table[code - FIRST_SETTING], forgotten ? "" : optarg,
			       given[code - FIRST_SETTING]);
		if (status)
			return status;
		given[code - FIRST_SETTING] = true;
	}
	run->command = argv + optind;
	if (!run->command[0])
		return sv_cli_fail(SV_EXIT_USAGE, "missing command; usage: softverbs run [OPTION]... -- PROGRAM");
	if (was_given(given, "fabric")) {
		if (was_given(given, "private"))
			return sv_cli_fail(SV_EXIT_USAGE, "--fabric and --private each pick the fabric; give only one");
		unsetenv("SOFTVERBS_PRIVATE");
	}
	status = make_paths_absolute();
	if (status)
		return status;
	if (!sv_settings_read(&run->settings, getenv, error, sizeof(error)))
		return sv_cli_fail(SV_EXIT_USAGE, "%s", error);
	run->names_fabric = was_given(given, "fabric");
	run->starts_capture = was_given(given, "pcap");
	run->checks_traffic =
		was_given(given, "expect-traffic") || (run->settings.expect_traffic && !run->settings.run_dir);
	return 0;
}
