/* What the parts of the softverbs command share. */
#pragma once

#include <limits.h>
#include <stdio.h>
#include <sys/types.h>

#include "base/settings.h"

/* The command's own exit statuses; the last three are those of env(1). */
enum {
	SV_EXIT_CHECK_FAILED = 1,
	SV_EXIT_USAGE = 2,
	SV_EXIT_SETUP = 125,
	SV_EXIT_CANNOT_RUN = 126,
	SV_EXIT_NOT_FOUND = 127,
};

/* The width that tables keep to. */
#define SV_CLI_COLUMNS 80

/* Prints one line on stderr, after "softverbs: ", and returns `status`. */
sv_printf(2, 3) int sv_cli_fail(int status, const char *format, ...);

/* Subcommands. argv[0] is the subcommand's name, and the result is the exit status. */
int sv_cli_run(int argc, char **argv);
int sv_cli_ls(int argc, char **argv);
int sv_cli_top(int argc, char **argv);
int sv_cli_fault(int argc, char **argv);
int sv_cli_sysfs(int argc, char **argv);
int sv_cli_doctor(int argc, char **argv);
int sv_cli_profile(int argc, char **argv);

/* The trials of `doctor`, each through `softverbs run`. `self` is this program. They return whether it worked. */
bool sv_try_two_commands(char *self);
bool sv_try_shell(char *self);

#define SV_OPTION_STOP (-1)
struct option;

/*
 * The next option's letter, or 0 after the last. For --help it prints `usage`, and for a mistake it sets `status`; both
 * give SV_OPTION_STOP.
 */
int sv_cli_option(int argc, char **argv, const char *letters, const struct option *options, const char *usage,
		  int *status);

/* What `softverbs run` was asked to do. */
struct sv_run {
	struct sv_settings settings; /* the options, over what was inherited */
	bool help;
	bool checks_traffic; /* this run, not only an outer one, expects traffic */
	bool starts_capture; /* likewise for --pcap, whose file it therefore empties */
	bool names_fabric;   /* rather than inheriting it */
	char **command;
};

/* Puts the options into the environment and reads the settings back. Returns 0 or an exit status. */
int sv_run_parse(struct sv_run *run, int argc, char **argv);
void sv_run_print_help(FILE *out);

/* setenv, with a value in two parts. */
int sv_setenv_joined(const char *variable, const char *first, char separator, const char *second);

/* Checks --fault and --profile, starts the capture and picks a seed. Returns 0 or an exit status. */
int sv_run_prepare_diagnostics(const struct sv_run *run);

/* Says what cannot work here. Returns whether the command can load our libraries at all. */
bool sv_run_warn(const struct sv_run *run);

#define SV_YAMA_SCOPE "/proc/sys/kernel/yama/ptrace_scope"
/* -1 if there is no such file. */
long sv_read_sysctl(const char *path);

/* Writes the folder of our libraries, in PATH_MAX bytes. Returns 0 or an exit status. */
int sv_find_libraries(char *folder);

/* Makes every program started from now on load our libraries. Returns 0 or an exit status. */
int sv_preload_libraries(const struct sv_settings *settings);
/* Takes those of an outer run away. */
int sv_preload_nothing(void);

/* Refuses what needs our own device. Returns 0 or an exit status. */
int sv_hardware_check(const struct sv_run *run);
/* Replaces the folder of our libraries with one that has the fronts instead. Returns 0 or an exit status. */
int sv_hardware_link_libraries(char *folder);

/* Becomes the command. Returns an exit status only if it cannot. */
int sv_exec_command(char **command);

/* Runs the command as a child, passes signals on, and returns its wait status. */
int sv_supervise_command(char **command);
/* After that: whether any of them lives on, as a daemon does. */
bool sv_command_left_descendants(void);

/* The exit status for a wait status. If a signal ended the command, that signal ends this process too. */
int sv_end_like(int wait_status);

/* A directory that lasts as long as one command. */
struct sv_run_dir {
	char top[PATH_MAX];
	char path[PATH_MAX]; /* `top`, or under --any-user a directory with a secret name inside it */
	int fd;              /* of `top`; locked, which tells later runs that the directory is in use */
};

int sv_run_dir_make(struct sv_run_dir *dir, const struct sv_settings *settings);
bool sv_run_dir_has(const struct sv_run_dir *dir, const char *mark);
void sv_run_dir_remove(struct sv_run_dir *dir);
/* Leaves a process behind to do so once the command's descendants have ended. */
void sv_run_dir_remove_later(struct sv_run_dir *dir);

/* Follows no link and enters no other file system, even if the tree changes meanwhile. */
void sv_remove_tree(int parent, const char *name);
/* Removes the fabrics and views that this user has left in network namespaces that are gone. */
void sv_sweep_namespaces(void);
/* Some process that is a member of a fabric at or below this directory, 0 for one out of sight, or -1. */
pid_t sv_member_below(int parent, const char *name);
/* Some other process for whose directory in /proc the test holds, or -1. */
pid_t sv_find_process(bool (*test)(int process, const void *argument), const void *argument);
