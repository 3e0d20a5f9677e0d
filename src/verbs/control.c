/* What the installed softverbs.h calls. */
#include "device/port.h"
#include "verbs/call.h"

/* The header's struct softverbs_control. */
struct sv_control {
	int (*fault)(const char *specs);
	int (*clear_faults)(void);
	int (*counter)(const char *name, uint64_t *value);
};

static int begin(void)
{
	sv_runtime_enter();
	return sv_runtime_configure();
}

static int fault(const char *specs)
{
	int error = begin();

	return sv_call_end("softverbs_fault", error ? error : sv_live_add(&sv_rt.live, specs));
}

static int clear_faults(void)
{
	int error = begin();

	if (!error)
		sv_live_clear(&sv_rt.live);
	return sv_call_end("softverbs_clear_faults", error);
}

static int read_counter(const char *name, uint64_t *value)
{
#define NAME(identifier, name, meaning) name,
	static const char *const names[] = { SV_COUNTERS(NAME) };
	enum sv_counter which = 0;

	while (which < SV_COUNTERS_USED && strcmp(names[which], name) != 0)
		which++;
	if (which == SV_COUNTERS_USED)
		return sv_refuse(sv_thread_why(), SV_BAD_ARGUMENT,
				 "no counter is named '%.60s'; `softverbs ls --json` lists them", name);
	*value = 0;
	for (unsigned i = 0; i < sv_rt.node.settings.devices; i++)
		*value += sv_device_count(&sv_rt.node.devices[i], which);
	return 0;
}

static int counter(const char *name, uint64_t *value)
{
	int error = begin();

	return sv_call_end("softverbs_counter", error ? error : read_counter(name, value));
}

SV_EXPORT const struct sv_control sv_control_1 = { fault, clear_faults, counter };
