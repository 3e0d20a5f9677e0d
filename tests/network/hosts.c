#include "hosts.h"

#include <ifaddrs.h>
#include <net/if.h>
#include <sched.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>

enum {
	STOCK_BUFFER = 212992
};

const struct tuning usual = {
	.timeout = 14, .retry_cnt = 7, .rnr_retry = 7, .min_rnr_timer = 12, .rd_atomic = 16, .access = REMOTE_ALL
};
bool refuse_steering;
pid_t other_host;
static bool stock_buffers;

/* Stands in for the sysctls, which a network namespace cannot lower. */
__attribute__((visibility("default"))) int setsockopt(int fd, int level, int optname, const void *optval,
						      socklen_t optlen)
{
	static const int stock = STOCK_BUFFER;

	if (stock_buffers && level == SOL_SOCKET && (optname == SO_RCVBUF || optname == SO_SNDBUF))
		optval = &stock;
	if (refuse_steering && level == SOL_SOCKET && optname == SO_ATTACH_REUSEPORT_CBPF)
		optname = -1;
	return (int)syscall(SYS_setsockopt, fd, level, optname, optval, optlen);
}

void shell(const char *format, ...)
{
	char command[512];
	va_list arguments;
	pid_t pid;

	va_start(arguments, format);
	vsnprintf(command, sizeof(command), format, arguments);
	va_end(arguments);
	if (!(pid = fork())) {
		/* A sanitizer that is preloaded for us would report the leaks of ip and tc. */
		unsetenv("LD_PRELOAD");
		execlp("sh", "sh", "-c", command, NULL);
		_exit(1);
	}
	reap(pid);
}

void become_a_host(void)
{
	char fabric[PATH_MAX];

	OK(unshare(CLONE_NEWNET));
	snprintf(fabric, sizeof(fabric), "%s/host-%d", MADE(getenv("SV_TMP")), getpid());
	OK(setenv("SOFTVERBS_FABRIC", fabric, 1));
	shell("ip link set lo up");
}

static bool has_flag(const char *name, unsigned flag)
{
	struct ifaddrs *all;
	bool found = false;

	OK(getifaddrs(&all));
	for (const struct ifaddrs *entry = all; entry; entry = entry->ifa_next)
		found |= !strcmp(entry->ifa_name, name) && (entry->ifa_flags & flag);
	freeifaddrs(all);
	return found;
}

void await_link(const char *name)
{
	EVENTUALLY(has_flag(name, IFF_RUNNING));
}

static void start_delay_line(int round_trip_ms)
{
	char program[PATH_MAX], milliseconds[16], own[16], pid[16];

	snprintf(program, sizeof(program), "%s/bench/delay_line", MADE(getenv("SV_BUILD")));
	snprintf(milliseconds, sizeof(milliseconds), "%d", round_trip_ms);
	snprintf(pid, sizeof(pid), "%d", other_host);
	snprintf(own, sizeof(own), "%d", getpid());
	if (fork())
		return;
	die_with_parent();
	execl(program, program, "wire", "1500", milliseconds, own, pid, NULL);
	FAIL("cannot run %s", program);
}

void two_hosts(struct network network)
{
	int sock;

	stock_buffers = network.stock_buffers;
	other_host = fork_peer(&sock);
	become(other_host ? A : B, sock);
	become_a_host();
	if (on(A) && network.round_trip_ms)
		start_delay_line(network.round_trip_ms);
	else if (am(A))
		shell("ip link add name wire type veth peer name wire netns %d", other_host);
	EVENTUALLY(if_nametoindex("wire"));
	shell("ip link set wire addrgenmode none && ip address add 10.77.0.%d/24 dev wire && "
	      "ip link set wire mtu %d up",
	      am(A) ? 1 : 2, network.mtu ? network.mtu : 1500);
	await_link("wire");
	meet();
	if (!network.unopened)
		open_both(0);
}

void open_both(int device_index)
{
	open_side_on(device_index);
	swap(&there, sizeof(there));
}

void part(void)
{
	if (on(B))
		_exit(0);
	reap(other_host);
}

uint64_t counter(const char *name)
{
	char path[128], text[32];
	FILE *file;

	snprintf(path, sizeof(path), "/sys/class/infiniband/softverbs0/ports/1/hw_counters/%s", name);
	file = MADE(fopen(path, "re"));
	CHECK(fgets(text, sizeof(text), file));
	fclose(file);
	return strtoull(text, NULL, 10);
}

struct ibv_mr *share_region(size_t length, struct target *far)
{
	struct ibv_mr *mr = region(length, ACCESS_ALL);

	*far = target_in(mr, 0);
	swap(far, sizeof(*far));
	return mr;
}
