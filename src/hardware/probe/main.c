/*
 * The part of the softverbs command that needs the system's libibverbs, which it is linked to as any program is.
 * `probe libraries` prints the files of libibverbs and, if there is one, librdmacm. `probe profile [DEVICE]` prints a
 * profile. Both fail, and say why, on a machine with no device.
 */
#include "hardware/probe/probe.h"

#include <dlfcn.h>
#include <errno.h>
#include <limits.h>
#include <link.h>
#include <stdarg.h>
#include <stdlib.h>

int sv_probe_fail(const char *format, ...)
{
	char line[PATH_MAX];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(line, sizeof(line), format, arguments);
	va_end(arguments);
	fprintf(stderr, "softverbs: %s\n", line);
	return SV_PROBE_FAILED;
}

/* `newest` is the latest function that the front passes on. */
static int print_library(const char *name, const char *newest)
{
	void *handle = dlopen(name, RTLD_LAZY);
	struct link_map *map;
	char path[PATH_MAX];

	if (!handle)
		return 0;
	if (dlinfo(handle, RTLD_DI_LINKMAP, (void *)&map) || !realpath(map->l_name, path))
		return sv_probe_fail("--hardware: cannot find the file of %s", name);
	if (!dlsym(handle, newest))
		return sv_probe_fail("--hardware needs rdma-core 34 or later, and %s is older", path);
	puts(path);
	return 0;
}

static int print_libraries(void)
{
	int status = print_library("libibverbs.so.1", "ibv_reg_dmabuf_mr");

	return status ? status : print_library("librdmacm.so.1", "rdma_set_local_ece");
}

static int print_profile(struct ibv_device **devices, const char *name)
{
	char names[512] = "";

	for (struct ibv_device **device = devices; *device; device++) {
		size_t used = strlen(names);

		if (name ? strcmp(ibv_get_device_name(*device), name) == 0 : !devices[1])
			return sv_probe_profile(*device, stdout);
		snprintf(names + used, sizeof(names) - used, "%s%s", used ? ", " : "", ibv_get_device_name(*device));
	}
	if (name)
		sv_probe_fail("profile: there is no device '%s'; this machine has %s", name, names);
	else
		sv_probe_fail("profile: name one of this machine's devices: %s", names);
	return SV_PROBE_MISUSED;
}

int main(int argc, char **argv)
{
	bool profile = argc > 1 && strcmp(argv[1], "profile") == 0;
	struct ibv_device **devices = ibv_get_device_list(NULL);
	int status;

	if (!devices || !*devices)
		status = sv_probe_fail("%s: the system's libibverbs finds no RDMA device on this machine%s",
				       profile ? "profile" : "--hardware",
				       devices ? "; is its provider installed (ibverbs-providers)?" : "");
	else
		status = profile ? print_profile(devices, argv[2]) : print_libraries();
	if (devices)
		ibv_free_device_list(devices);
	return fflush(stdout) && !status ? sv_probe_fail("cannot write the output: %s", strerror(errno)) : status;
}
