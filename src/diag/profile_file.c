/* Finds a profile by its name or path, and brings its text to the parser. */
#include "diag/profile.h"

#include <ctype.h>
#include <dlfcn.h>
#include <errno.h>
#include <iconv.h>
#include <libgen.h>
#include <limits.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define LARGEST_FILE ((size_t)1 << 20)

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

/* `text` has room for LARGEST_FILE bytes. Returns 0 or an errno. */
static int read_file(const char *path, char *text, size_t *length)
{
	FILE *file = fopen(path, "rbe");

	if (!file)
		return errno;
	*length = fread(text, 1, LARGEST_FILE, file);
	int error = ferror(file) ? errno : *length == LARGEST_FILE ? EFBIG : 0;

	fclose(file);
	return error;
}

/* Windows saves "Unicode" as UTF-16. The result goes behind the original, where there is room for twice as much. */
static int decode_utf16(char **text, size_t *length)
{
	char *in = *text, *start = in + LARGEST_FILE, *out = start;
	size_t room = 2 * LARGEST_FILE;

	if (*length < 2 || (memcmp(in, "\xff\xfe", 2) != 0 && memcmp(in, "\xfe\xff", 2) != 0))
		return 0;
	iconv_t converter = iconv_open("UTF-8", "UTF-16");

	if ((intptr_t)converter == -1)
		return EILSEQ;
	int error = iconv(converter, &in, length, &out, &room) == (size_t)-1 ? EILSEQ : 0;

	iconv_close(converter);
	*text = start;
	*length = (size_t)(out - start);
	return error;
}

bool sv_profile_load(const char *name_or_file, struct sv_limits *limits, char *error, size_t size)
{
	char shipped[PATH_MAX], wrong[256];
	const char *path = find_shipped(name_or_file, shipped) ? shipped : name_or_file;
	char *buffer = malloc(3 * LARGEST_FILE), *text = buffer;
	size_t length = 0;
	int err = buffer ? read_file(path, text, &length) : ENOMEM;

	if (!err)
		err = decode_utf16(&text, &length);
	bool good = !err && length > 0 && sv_profile_parse(text, length, limits, wrong, sizeof(wrong));

	if (err == ENOENT && !strchr(path, '/'))
		snprintf(error, size, "no profile or file named '%s'; the profiles are %s", path, SOFTVERBS_PROFILES);
	else if (err)
		snprintf(error, size, "cannot read the profile %s: %s", path, strerror(err));
	else if (length == 0)
		snprintf(error, size, "the profile %s is empty", path);
	else if (!good)
		snprintf(error, size, "%s: %s", path, wrong);
	free(buffer);
	return good;
}
