/* Loads the library by its path, leaves its thread running, unloads it, and does so again. */
#include <dlfcn.h>
#include <infiniband/verbs.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static void *need(void *object, const char *what)
{
	if (!object) {
		fprintf(stderr, "%s failed\n", what);
		exit(1);
	}
	return object;
}

#define CALL(library, name, ...) need(((typeof(name) *)need(dlsym(library, #name), #name))(__VA_ARGS__), #name)

static void load_use_and_unload(const char *path)
{
	static char bytes[64];
	void *library = need(dlopen(path, RTLD_NOW), path);
	struct ibv_device **list = CALL(library, ibv_get_device_list, NULL);
	struct ibv_context *context = CALL(library, ibv_open_device, list[0]);
	struct ibv_pd *pd = CALL(library, ibv_alloc_pd, context);
	struct ibv_cq *cq = CALL(library, ibv_create_cq, context, 4, NULL, NULL, 0);
	struct ibv_qp_init_attr attr = {
		.send_cq = cq, .recv_cq = cq, .qp_type = IBV_QPT_UD, .cap = { 1, 1, 1, 1, 0 }
	};

	CALL(library, ibv_reg_mr, pd, bytes, sizeof(bytes), 0);
	CALL(library, ibv_create_qp, pd, &attr);
	if (dlclose(library) != 0)
		need(NULL, "dlclose");
	/* The thread, and the handlers for faults and forks, still need its code. */
	need(dlopen(path, RTLD_NOW | RTLD_NOLOAD), "finding the library still mapped");
}

int main(void)
{
	char path[4096];

	snprintf(path, sizeof(path), "%s/lib/softverbs/libibverbs.so.1", (char *)need(getenv("SV_BUILD"), "SV_BUILD"));
	load_use_and_unload(path);
	load_use_and_unload(path);
	_exit(0);
}
