/* Gives our libraries to a program that opens the system's by path, or by a name with the whole version in it. */
#include <link.h>
#include <string.h>

#include "shim/explain.h"
#include "shim/next.h"

DEFINE_NEXT(dlopen)
DEFINE_NEXT(dlmopen)

/* The soname under which ours is loaded, or NULL if `path` names another library. */
static const char *our_soname(const char *path)
{
	static const char *const sonames[] = { "libibverbs.so.1", "librdmacm.so.1" };
	const char *slash = path ? strrchr(path, '/') : NULL, *name = slash ? slash + 1 : path;

	for (size_t i = 0; name && i < SV_COUNT(sonames); i++) {
		size_t stem = strlen(sonames[i]) - strlen(".1");

		if (strncmp(name, sonames[i], stem) == 0 && !name[stem + strspn(name + stem, ".0123456789")])
			return sonames[i];
	}
	return NULL;
}

/*
 * The loader takes RUNPATH and $ORIGIN from whoever called it, and finds that out by the return address. So these two
 * must end in a jump, which the build's options for this file ensure.
 */
SV_EXPORT void *dlopen(const char *path, int flags)
{
	const char *ours = our_soname(path);

	return NEXT(dlopen)(ours ? ours : path, flags);
}

SV_EXPORT void *dlmopen(Lmid_t namespace, const char *path, int flags)
{
	const char *ours = our_soname(path);

	if (ours && namespace != LM_ID_BASE)
		sv_shim_explain("dlmopen loads %s into another namespace, where there is no software device", path);
	return NEXT(dlmopen)(namespace, ours && namespace == LM_ID_BASE ? ours : path, flags);
}
