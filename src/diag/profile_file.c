/* Finds a profile by its name or path, and brings its text to the parser. */
#include "diag/profile.h"

#include "diag/text_file.h"

#include <ctype.h>
#include <dlfcn.h>
#include <errno.h>
#include <libgen.h>
#include <limits.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* The build directory and an installation both have bin/, lib/softverbs/ and share/softverbs/profiles/. */
static bool find_shipped(const char *name, char path[PATH_MAX])
{
	char self[PATH_MAX], lower[NAME_MAX] = "";
	struct link_map *module;
	Dl_info info;

	if (strchr(name, '/') || !dladdr1(&sv_default_limits, &info, (void **)&module, RTLD_DL_LINKMAP))
		return false;
	bool in_library = module->l_name[0];

	if (!realpath(in_library ? module->l_name : "/proc/self/exe", self))
		return false;
	for (size_t i = 0; name[i] && i < sizeof(lower) - 1; i++)
		lower[i] = (char)tolower((unsigned char)name[i]);
	return snprintf(path, PATH_MAX, "%s/%s/share/softverbs/profiles/%s.profile", dirname(self),
			in_library ? "../.." : "..", lower) < PATH_MAX &&
	       access(path, F_OK) == 0;
}

bool sv_profile_load(const char *name_or_file, struct sv_limits *limits, char *error, size_t size)
{
	char shipped[PATH_MAX], wrong[256];
	const char *path = find_shipped(name_or_file, shipped) ? shipped : name_or_file;
	struct sv_slice text;
	char *buffer;
	int err = sv_text_file_read(path, &buffer, &text);
	bool good = !err && text.size > 0 && sv_profile_parse(text.at, text.size, limits, wrong, sizeof(wrong));

	if (err == ENOENT && !strchr(path, '/'))
		snprintf(error, size, "no profile or file named '%s'; the profiles are %s", path, SOFTVERBS_PROFILES);
	else if (err)
		snprintf(error, size, "cannot read the profile %s: %s", path, strerror(err));
	else if (text.size == 0)
		snprintf(error, size, "the profile %s is empty", path);
	else if (!good)
		snprintf(error, size, "%s: %s", path, wrong);
	free(buffer);
	return good;
}
