/* `softverbs doctor`: what this machine allows, which path will be used, what to change, and a self-test. */
#include <dirent.h>
#include <errno.h>
#include <getopt.h>
#include <netinet/udp.h>
#include <sched.h>
#include <signal.h>
#include <stdarg.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/statvfs.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cli/cli.h"
#include "os/fabric_dir.h"
#include "os/netif.h"
#include "os/restartable.h"
#include "packet/envelope.h"

static const char usage[] =
	"Usage: softverbs doctor\n"
	"Say what this machine allows, which path will be used and what to change, and run a self-test.\n";

enum verdict {
	FINE,
	NOTE,
	BROKEN
};

static bool anything_broken;

static sv_printf(3, 4) void say(enum verdict verdict, const char *topic, const char *format, ...)
{
	static const char *const marks[] = { "ok", "note", "FAIL" };
	va_list args;

	printf("%-5s %-20s ", marks[verdict], topic);
	va_start(args, format);
	vprintf(format, args);
	va_end(args);
	putchar('\n');
	anything_broken |= verdict == BROKEN;
}

static void advise(const char *advice)
{
	printf("%-26s %s\n", "", advice);
}

long sv_read_sysctl(const char *path)
{
	FILE *file = fopen(path, "re");
	char line[32];
	long value = file && fgets(line, sizeof(line), file) ? strtol(line, NULL, 10) : -1;

	if (file)
		fclose(file);
	return value;
}

static void check_fabric(const struct sv_settings *settings)
{
	char path[PATH_MAX], error[2 * PATH_MAX];
	struct statvfs space;

	if (sv_fabric_dir(settings, path, sizeof(path), error, sizeof(error)))
		say(BROKEN, "fabric", "%s", error);
	else if (statvfs(path, &space) == 0 && space.f_blocks && space.f_bavail * space.f_frsize < (2 << 20))
		say(NOTE, "fabric", "%s has less than 2 MiB free; make room, or use --fabric DIR", path);
	else
		say(FINE, "fabric", "%s", path);
}

static int exit_status(pid_t child)
{
	int status;

	return child > 0 && waitpid(child, &status, 0) == child && WIFEXITED(status) ? WEXITSTATUS(status) : EPERM;
}

/* Has one child read the memory of its sibling, which has named this ptracer or 0. Returns 0 or an errno. */
static int try_cross_memory_attach(unsigned long ptracer)
{
	static char word;
	int ready[2];

	if (pipe(ready) != 0)
		return errno;
	pid_t target = fork();

	if (target == 0) {
		prctl(PR_SET_PDEATHSIG, SIGKILL);
		prctl(PR_SET_PTRACER, ptracer);
		close(ready[1]);
		sleep(60);
		_exit(0);
	}
	close(ready[1]);
	pid_t reader = target > 0 ? fork() : -1;

	if (reader == 0) {
		struct iovec byte = { &word, 1 };

		prctl(PR_SET_DUMPABLE, 0); /* a seccomp filter may kill instead of refusing */
		_exit(read(ready[0], &word, 1) == 0 && process_vm_readv(target, &byte, 1, &byte, 1, 0) == 1 ? 0
													    : errno);
	}
	close(ready[0]);
	int error = exit_status(reader);

	if (target > 0 && kill(target, SIGKILL) == 0)
		waitpid(target, NULL, 0);
	return error;
}

static void check_same_host_path(const struct sv_settings *settings)
{
	long scope = sv_read_sysctl(SV_YAMA_SCOPE);
	int error = try_cross_memory_attach(settings->allow_ptrace ? PR_SET_PTRACER_ANY : 0);

	if (!error) {
		say(FINE, "cross-memory attach", "allowed");
		say(FINE, "same-host path",
		    "shared-memory rings, with a single copy for one-sided and large transfers");
		return;
	}
	bool yama_admits = try_cross_memory_attach((unsigned long)getpid()) == 0;
	bool within_a_run = yama_admits && !settings->no_ptracer;

	if (within_a_run)
		say(NOTE, "cross-memory attach", "allowed only within one `softverbs run`, by Yama");
	else
		say(NOTE, "cross-memory attach", "refused (%s)", strerror(error));
	if (within_a_run)
		advise("start all ends from one `softverbs run`, or give each --allow-ptrace");
	else if (yama_admits)
		advise("Yama refuses it: drop --no-ptracer, and start all ends from one `softverbs run`");
	else if (scope >= 2)
		advise("Yama refuses it: have root set kernel.yama.ptrace_scope to 1");
	else
		advise("a seccomp filter or sandbox refuses it: allow process_vm_readv and process_vm_writev");
	say(NOTE, "same-host path", "shared-memory rings only%s", within_a_run ? ", between separate commands" : "");
	advise("everything works, but each byte is copied twice and the target's processor does half the work");
	advise("a lone WRITE or READ must wake a thread there, so it can take ten times as long");
	if (sv_restartable_works())
		advise("--map-memory makes WRITE, READ and atomics fast, and needs no permission");
}

static void check_resources(void)
{
	cpu_set_t cpus;
	struct rlimit files;

	if (sched_getaffinity(0, sizeof(cpus), &cpus) == 0) {
		say(CPU_COUNT(&cpus) > 1 ? FINE : NOTE, "processors", "%d", CPU_COUNT(&cpus));
		if (CPU_COUNT(&cpus) == 1)
			advise("programs that spin will take turns; give each end a core to measure latency");
	}
	if (getrlimit(RLIMIT_NOFILE, &files) == 0) {
		say(files.rlim_cur >= 1024 ? FINE : NOTE, "open files", "%llu", (unsigned long long)files.rlim_cur);
		if (files.rlim_cur < 1024)
			advise("each peer process takes a descriptor; raise `ulimit -n` for large jobs");
	}
	say(FINE, "memlock limit", "does not matter, since nothing is pinned");
}

static void check_real_devices(void)
{
	DIR *directory = opendir("/sys/class/infiniband");

	for (struct dirent *entry; directory && (entry = readdir(directory));)
		if (entry->d_name[0] != '.' && strncmp(entry->d_name, "softverbs", 9) != 0)
			say(NOTE, "real device", "%s is hidden by `softverbs run`, and used with --hardware",
			    entry->d_name);
	if (directory)
		closedir(directory);
}

/* Read from the kernel's table, since binding to find out would listen on the network. */
static bool port_is_bound(const char *table)
{
	FILE *file = fopen(table, "re");
	char line[256], local[64], port[8];
	bool bound = false;

	snprintf(port, sizeof(port), ":%04X", SV_ROCE_PORT);
	while (file && !bound && fgets(line, sizeof(line), file))
		bound = sscanf(line, "%*s %63s", local) == 1 && strstr(local, port);
	if (file)
		fclose(file);
	return bound;
}

/* As the wire does it, on a port of the kernel's choice. */
static bool bound_port_can_be_shared(void)
{
	struct sockaddr_in addr = { .sin_family = AF_INET, .sin_addr = { htonl(INADDR_LOOPBACK) } };
	int first = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0), on = 1;
	int second = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	socklen_t length = sizeof(addr);
	bool refused = !bind(first, (void *)&addr, length) && !getsockname(first, (void *)&addr, &length) &&
		       !setsockopt(first, SOL_SOCKET, SO_REUSEPORT, &on, sizeof(on)) &&
		       !setsockopt(second, SOL_SOCKET, SO_REUSEPORT, &on, sizeof(on)) &&
		       bind(second, (void *)&addr, length);

	close(first);
	close(second);
	return !refused;
}

static void check_roce(void)
{
	struct sv_netif_addr addresses[32];
	int count = sv_netif_list(NULL, addresses, SV_COUNT(addresses));
	int fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0), size = 1024, on = 1;
	bool batches = setsockopt(fd, SOL_UDP, UDP_SEGMENT, &size, sizeof(size)) == 0 &&
		       setsockopt(fd, SOL_UDP, UDP_GRO, &on, sizeof(on)) == 0;

	close(fd);
	if (!bound_port_can_be_shared()) {
		say(NOTE, "--roce", "cannot work: a bound UDP socket cannot share its port here, as under gVisor");
		return;
	}
	for (int i = 0; i < count; i++)
		if (!addresses[i].loopback && !sv_gid_is_link_local(addresses[i].gid))
			say(FINE, "--roce address", "%s on %s, MTU %u", sv_gid_text(addresses[i].gid).text,
			    addresses[i].name, addresses[i].mtu);
	if (count <= 0 || addresses[0].loopback)
		say(NOTE, "--roce address",
		    "only loopback: no other host can be reached, and libfabric finds no device");
	if (port_is_bound("/proc/net/udp") || port_is_bound("/proc/net/udp6")) {
		say(NOTE, "--roce UDP port", "%d is in use", SV_ROCE_PORT);
		advise("fine if by this fabric; if by the kernel's Soft-RoCE, unload rdma_rxe or use a network "
		       "namespace");
	} else {
		say(FINE, "--roce UDP port", "%d is free", SV_ROCE_PORT);
	}
	say(batches ? FINE : NOTE, "--roce batching", "%s",
	    batches ? "UDP GSO and GRO" : "no UDP GSO or GRO, so bandwidth is lower; Linux 5.0 has them");
}

static void check_map_memory(void)
{
	if (sv_restartable_works())
		say(FINE, "--map-memory", "works");
	else
		say(NOTE, "--map-memory", "has no effect: " SV_RESTARTABLE_NEEDS);
}

static void run_trials(void)
{
	char self[PATH_MAX];

	if (!realpath("/proc/self/exe", self)) {
		say(BROKEN, "self-test", "cannot find this program through /proc: %s", strerror(errno));
		return;
	}
	if (sv_try_shell(self))
		say(FINE, "shell", "starts under `softverbs run`, and finds the device in /sys and /dev");
	else
		say(BROKEN, "shell", "does not work under `softverbs run`; its messages are above");
	if (sv_try_two_commands(self))
		say(FINE, "self-test", "passed: SEND, WRITE, READ and an atomic between two separate commands");
	else
		say(BROKEN, "self-test", "did not pass; its messages are above");
}

int sv_cli_doctor(int argc, char **argv)
{
	static const struct option options[] = { { "help", no_argument, NULL, 'h' }, { 0 } };
	struct sv_settings settings;
	char error[PATH_MAX];
	int status = 0;

	if (sv_cli_option(argc, argv, "+:h", options, usage, &status))
		return status;
	if (!sv_settings_read(&settings, getenv, error, sizeof(error)))
		return sv_cli_fail(SV_EXIT_USAGE, "%s", error);
	signal(SIGCHLD, SIG_DFL);
	check_fabric(&settings);
	check_same_host_path(&settings);
	check_map_memory();
	check_resources();
	check_real_devices();
	check_roce();
	run_trials();
	return anything_broken ? SV_EXIT_CHECK_FAILED : 0;
}
