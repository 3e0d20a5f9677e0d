/* `softverbs sysfs`: a directory that stands in for /sys, for programs whose system calls do not go through libc. */
#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <getopt.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/sysfs_view.h"
#include "cli/cli.h"

static const char usage[] = "Usage: softverbs sysfs [--follow] [--fabric NAME-OR-DIR]\n"
			    "Print a directory that is like /sys, with the software device in it.\n"
			    "Its counters are those of this moment. --follow stays, and renews them every second.\n";

/* Links to whatever the real folder has and ours has not, so that the program still sees the rest of the machine. */
static void link_the_rest(const char *root, const char *folder)
{
	DIR *directory = opendir(folder);

	for (struct dirent *entry; directory && (entry = readdir(directory));) {
		char real[PATH_MAX], link[2 * PATH_MAX];

		snprintf(real, sizeof(real), "%s/%s", folder, entry->d_name);
		snprintf(link, sizeof(link), "%s%s", root, real);
		if (symlink(real, link) != 0 && errno != EEXIST)
			sv_cli_fail(0, "cannot link to %s: %s", real, strerror(errno));
	}
	if (directory)
		closedir(directory);
}

static int show(bool follow)
{
	char folder[PATH_MAX], library[PATH_MAX + NAME_MAX], root[PATH_MAX];
	int status = sv_find_libraries(folder);

	if (status)
		return status;
	snprintf(library, sizeof(library), "%s/libibverbs.so.1", folder);
	void *verbs = dlopen(library, RTLD_NOW);
	__typeof__(&sv_view_redirect) refresh = verbs ? dlsym(verbs, "sv_view_redirect") : NULL;

	if (!refresh)
		return sv_cli_fail(SV_EXIT_SETUP, "%s", dlerror());
	if (refresh(SV_VIEW_SYS, root, sizeof(root)) != root)
		return sv_cli_fail(SV_EXIT_SETUP, "cannot make the view of sysfs; try 'softverbs doctor'");
	root[strlen(root) - strlen(SV_VIEW_SYS)] = '\0';
	link_the_rest(root, "/sys");
	link_the_rest(root, "/sys/class");
	link_the_rest(root, "/sys/devices");
	printf("%s/sys\n", root);
	fclose(stdout); /* whoever reads it need not wait for our end */
	while (follow && sleep(1) == 0)
		refresh(SV_VIEW_SYS, root, sizeof(root));
	return 0;
}

int sv_cli_sysfs(int argc, char **argv)
{
	static const struct option options[] = { { "follow", no_argument, NULL, 'F' },
						 { "fabric", required_argument, NULL, 'f' },
						 { "help", no_argument, NULL, 'h' },
						 { 0 } };
	struct sv_settings settings;
	char error[PATH_MAX];
	bool follow = false;
	int status = 0;

	for (int code; (code = sv_cli_option(argc, argv, "+:h", options, usage, &status));) {
		if (code == SV_OPTION_STOP)
			return status;
		if (code == 'F')
			follow = true;
		else if (setenv("SOFTVERBS_FABRIC", optarg, 1))
			return sv_cli_fail(SV_EXIT_SETUP, "cannot set the environment: %s", strerror(errno));
	}
	if (!sv_settings_read(&settings, getenv, error, sizeof(error)))
		return sv_cli_fail(SV_EXIT_USAGE, "%s", error);
	return show(follow);
}
