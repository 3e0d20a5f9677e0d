/* The settings. Each is an option of `softverbs run` and an environment variable, so that children inherit it. */
#pragma once

#include "base/path.h"

/* Strings point into what the lookup returned, and are NULL when unset or empty. */
struct sv_settings {
	const char *fabric; /* a name, or a directory if it has a slash */
	bool private_fabric;
	bool any_user;
	const char *any_user_fabric; /* the one that the launcher made for --any-user, which has no one owner */
	const char *roce;            /* "1" for every interface, or names joined by commas */
	bool wire_only;
	bool no_offload;
	bool device_per_interface; /* `devices` then follows from the interfaces */
	unsigned devices;          /* 1 to SV_MAX_DEVICES */
	bool allow_ptrace;
	bool no_ptracer;
	bool map_memory;
	bool mlx5;
	bool hardware;
	bool expect_traffic;
	bool quiet;
	const char *log;
	bool trace;
	bool strict;
	const char *suppress; /* files joined by commas */
	const char *chaos;    /* "1" for every behaviour, or names joined by commas */
	const char *fault;    /* specifications joined by commas */
	uint64_t seed;
	bool has_seed;
	const char *profile;
	const char *pcap;
	const char *root;    /* the command's first process, as os/ptracer.h names it */
	const char *run_dir; /* where a waiting launcher looks for the marks below */
};

/* Files that the library creates in run_dir. */
#define SV_MARK_TRAFFIC "traffic"
#define SV_MARK_STRICT "strict"

enum sv_setting_kind {
	SV_SETTING_FLAG,
	SV_SETTING_TEXT,
	SV_SETTING_FILE,
	SV_SETTING_NAME_OR_PATH,
	SV_SETTING_FABRIC,
	SV_SETTING_LIST,       /* a repeated option adds to it */
	SV_SETTING_INTERFACES, /* a flag, or a list */
	SV_SETTING_BEHAVIOURS, /* likewise */
	SV_SETTING_FILES,      /* a list of files and names */
	SV_SETTING_DEVICES,
	SV_SETTING_SEED,
};

struct sv_setting {
	const char *option; /* without dashes; NULL if only the launcher sets the variable */
	const char *variable;
	const char *argument; /* its name in the help; NULL for a flag */
	enum sv_setting_kind kind;
	size_t offset; /* in struct sv_settings */
	const char *help;
};

#define SV_SETTING_COUNT 27
extern const struct sv_setting sv_setting_table[SV_SETTING_COUNT];

/* Reads every variable through `lookup`, usually getenv. On a bad value, says why in `error` and returns false. */
bool sv_settings_read(struct sv_settings *settings, char *(*lookup)(const char *), char *error, size_t size);

/* The interfaces that --roce named, joined by commas; NULL for all. */
const char *sv_settings_interfaces(const struct sv_settings *settings);
