/*
 * Preloaded where our own libibverbs stands in for the system's. The settings are then meant for the front, so that
 * library sees only the fabric, is quiet, and takes STAND_IN_NAME for SOFTVERBS_NAME.
 */
#include <dlfcn.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static char *look_up(const char *name)
{
	size_t length = strlen(name);

	for (char **entry = environ; entry && *entry; entry++)
		if (strncmp(*entry, name, length) == 0 && (*entry)[length] == '=')
			return *entry + length + 1;
	return NULL;
}

static bool is_stand_in(const void *caller)
{
	Dl_info info;

	return dladdr(caller, &info) &&
	       (strstr(info.dli_fname, "-system-ibverbs") || strstr(info.dli_fname, "/softverbs/libibverbs.so"));
}

static char *look_up_for(const void *caller, const char *name)
{
	static const char prefix[] = "SOFTVERBS_";
	char other[64];

	if (strncmp(name, prefix, strlen(prefix)) != 0 || strcmp(name, "SOFTVERBS_FABRIC") == 0 || !is_stand_in(caller))
		return look_up(name);
	if (strcmp(name, "SOFTVERBS_QUIET") == 0)
		return "1";
	snprintf(other, sizeof(other), "STAND_IN_%s", name + strlen(prefix));
	return look_up(other);
}

__attribute__((visibility("default"))) char *getenv(const char *name)
{
	return look_up_for(__builtin_return_address(0), name);
}

__attribute__((visibility("default"))) char *secure_getenv(const char *name)
{
	return look_up_for(__builtin_return_address(0), name);
}
