/* The table of settings, and the parsing of their values. */
#include "base/settings.h"

#include <stdio.h>
#include <string.h>

#define MAX_FABRIC_NAME 48
#define FIELD(name) offsetof(struct sv_settings, name)

const struct sv_setting sv_setting_table[] = {
	{ "fabric", "SOFTVERBS_FABRIC", "NAME-OR-DIR", SV_SETTING_FABRIC, FIELD(fabric),
	  "join this fabric instead of the default one" },
	{ "private", "SOFTVERBS_PRIVATE", NULL, SV_SETTING_FLAG, FIELD(private_fabric),
	  "make a fresh fabric for this command" },
	{ "any-user", "SOFTVERBS_ANY_USER", NULL, SV_SETTING_FLAG, FIELD(any_user),
	  "with --private, let descendants change user" },
	{ "roce", "SOFTVERBS_ROCE", "IFACE", SV_SETTING_INTERFACES, FIELD(roce),
	  "reach other hosts by RoCEv2 on UDP port 4791" },
	{ "wire-only", "SOFTVERBS_WIRE_ONLY", NULL, SV_SETTING_FLAG, FIELD(wire_only),
	  "with --roce, reach even local peers by UDP" },
	{ "no-offload", "SOFTVERBS_NO_OFFLOAD", NULL, SV_SETTING_FLAG, FIELD(no_offload),
	  "with --roce, use neither GSO nor GRO" },
	{ "device-per-interface", "SOFTVERBS_DEVICE_PER_INTERFACE", NULL, SV_SETTING_FLAG, FIELD(device_per_interface),
	  "with --roce, make each interface a device" },
	{ "devices", "SOFTVERBS_DEVICES", "N", SV_SETTING_DEVICES, FIELD(devices), "show N devices, from 1 to 8" },
	{ "allow-ptrace", "SOFTVERBS_ALLOW_PTRACE", NULL, SV_SETTING_FLAG, FIELD(allow_ptrace),
	  "lift Yama's ptrace limit, for single-copy transfers" },
	{ "no-ptracer", "SOFTVERBS_NO_PTRACER", NULL, SV_SETTING_FLAG, FIELD(no_ptracer),
	  "keep Yama's limit even within this command" },
	{ "map-memory", "SOFTVERBS_MAP_MEMORY", NULL, SV_SETTING_FLAG, FIELD(map_memory),
	  "let local peers map registered memory" },
	{ "mlx5", "SOFTVERBS_MLX5", NULL, SV_SETTING_FLAG, FIELD(mlx5),
	  "offer mlx5's rings, so that UCX offloads tag matching" },
	{ "hardware", "SOFTVERBS_HARDWARE", NULL, SV_SETTING_FLAG, FIELD(hardware),
	  "use the machine's real devices instead of ours" },
	{ "expect-traffic", "SOFTVERBS_EXPECT_TRAFFIC", NULL, SV_SETTING_FLAG, FIELD(expect_traffic),
	  "fail if nothing went through the device" },
	{ "quiet", "SOFTVERBS_QUIET", NULL, SV_SETTING_FLAG, FIELD(quiet), "do not explain failures" },
	{ "log", "SOFTVERBS_LOG", "FILE", SV_SETTING_FILE, FIELD(log), "append explanations to FILE, not stderr" },
	{ "trace", "SOFTVERBS_TRACE", NULL, SV_SETTING_FLAG, FIELD(trace),
	  "also log every control call and CM transition" },
	{ "strict", "SOFTVERBS_STRICT", NULL, SV_SETTING_FLAG, FIELD(strict),
	  "report bugs that pass by luck, and fail the run" },
	{ "suppress", "SOFTVERBS_SUPPRESS", "FILE", SV_SETTING_FILES, FIELD(suppress),
	  "leave out the findings in FILE (repeatable)" },
	{ "chaos", "SOFTVERBS_CHAOS", "NAME", SV_SETTING_BEHAVIOURS, FIELD(chaos),
	  "behave as badly as the rules allow" },
	{ "fault", "SOFTVERBS_FAULT", "SPEC", SV_SETTING_LIST, FIELD(fault),
	  "inject a fault, such as drop=5% (repeatable)" },
	{ "seed", "SOFTVERBS_SEED", "N", SV_SETTING_SEED, FIELD(seed),
	  "repeat the faults and chaos of an earlier run" },
	{ "profile", "SOFTVERBS_PROFILE", "NAME-OR-FILE", SV_SETTING_NAME_OR_PATH, FIELD(profile),
	  "take on another adapter's limits and refusals" },
	{ "pcap", "SOFTVERBS_PCAP", "FILE", SV_SETTING_FILE, FIELD(pcap), "capture all traffic for Wireshark" },
	{ NULL, "SOFTVERBS_ROOT", "PROCESS", SV_SETTING_TEXT, FIELD(root), NULL },
	{ NULL, "SOFTVERBS_RUN_DIR", "DIR", SV_SETTING_FILE, FIELD(run_dir), NULL },
	{ NULL, "SOFTVERBS_ANY_USER_FABRIC", "DIR", SV_SETTING_FILE, FIELD(any_user_fabric), NULL },
};

static bool list_has(const char *list, const char *word)
{
	size_t length = strlen(word);

	for (;;) {
		size_t item = strcspn(list, ",");

		if (item == length && memcmp(list, word, length) == 0)
			return true;
		if (!list[item])
			return false;
		list += item + 1;
	}
}

static bool means_yes(const char *value)
{
	return list_has("1,yes,true,on,YES,TRUE,ON,True", value);
}

static bool means_no(const char *value)
{
	return list_has("0,no,false,off,NO,FALSE,OFF,False", value);
}

/* Decimal, or hexadecimal after 0x. Unlike strtoull, it takes no sign or space. */
static bool parse_number(const char *text, uint64_t *number)
{
	static const char digits[] = "0123456789abcdef";
	unsigned base = 10;

	if (text[0] == '0' && text[1] == 'x' && text[2]) {
		base = 16;
		text += 2;
	}
	for (*number = 0; *text; text++) {
		const char *digit = memchr(digits, *text >= 'A' ? *text | 0x20 : *text, base);

		if (!digit || __builtin_mul_overflow(*number, base, number) ||
		    __builtin_add_overflow(*number, digit - digits, number))
			return false;
	}
	return true;
}

/* Returns NULL, or what the value should have been. */
static const char *store(struct sv_settings *settings, const struct sv_setting *setting, const char *value)
{
	void *field = (char *)settings + setting->offset;
	uint64_t number;

	switch (setting->kind) {
	case SV_SETTING_FLAG:
		*(bool *)field = means_yes(value);
		return means_yes(value) || means_no(value) ? NULL : "1 or 0";
	case SV_SETTING_DEVICES:
		if (!parse_number(value, &number) || number < 1 || number > SV_MAX_DEVICES)
			return "a number from 1 to 8";
		settings->devices = number;
		return NULL;
	case SV_SETTING_SEED:
		settings->has_seed = true;
		return parse_number(value, &settings->seed) ? NULL : "a whole number below 2^64";
	case SV_SETTING_INTERFACES:
	case SV_SETTING_BEHAVIOURS:
		if (list_has(value, ""))
			return setting->kind == SV_SETTING_INTERFACES ? "interface names joined by commas"
								      : "names joined by commas";
		if (means_no(value))
			return NULL;
		if (means_yes(value))
			value = "1";
		break;
	case SV_SETTING_FABRIC:
		if (!strchr(value, '/') && strlen(value) > MAX_FABRIC_NAME)
			return "a name of at most 48 bytes, or a directory with a slash in it";
		break;
	default:
		break;
	}
	*(const char **)field = value;
	return NULL;
}

bool sv_settings_read(struct sv_settings *settings, char *(*lookup)(const char *), char *error, size_t size)
{
	*settings = (struct sv_settings){ .devices = 1 };
	for (size_t i = 0; i < SV_SETTING_COUNT; i++) {
		const struct sv_setting *setting = &sv_setting_table[i];
		const char *value = lookup(setting->variable);
		const char *expected = value && *value ? store(settings, setting, value) : NULL;

		if (expected) {
			snprintf(error, size, "--%s (%s) must be %s, not '%s'", setting->option, setting->variable,
				 expected, value);
			return false;
		}
	}
	if (settings->allow_ptrace && settings->no_ptracer) {
		snprintf(error, size,
			 "--allow-ptrace (SOFTVERBS_ALLOW_PTRACE) and --no-ptracer (SOFTVERBS_NO_PTRACER) "
			 "contradict each other");
		return false;
	}
	if (settings->device_per_interface && (!settings->roce || settings->devices > 1)) {
		snprintf(error, size, "--device-per-interface (SOFTVERBS_DEVICE_PER_INTERFACE) %s",
			 settings->roce ? "decides the number of devices, so leave out --devices" : "needs --roce");
		return false;
	}
	if (settings->any_user && !settings->private_fabric) {
		snprintf(error, size, "--any-user (SOFTVERBS_ANY_USER) needs --private");
		return false;
	}
	if (settings->wire_only && !settings->roce) {
		snprintf(error, size, "--wire-only (SOFTVERBS_WIRE_ONLY) needs --roce");
		return false;
	}
	return true;
}

const char *sv_settings_interfaces(const struct sv_settings *settings)
{
	return settings->roce && strcmp(settings->roce, "1") != 0 ? settings->roce : NULL;
}
