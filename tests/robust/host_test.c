/* Hosts that are crowded, mean or walled off. */
#include "crowd.h"

#include <sched.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>

static void limit(int resource, rlim_t most)
{
	OK(setrlimit(resource, &(struct rlimit){ most, most }));
}

BARE_TEST(crowded_host_with_64_busy_processes_1024_descriptors_and_no_locked_memory)
{
	limit(RLIMIT_NOFILE, 1024);
	limit(RLIMIT_MEMLOCK, 0);
	run_crowd(64, 3);
}

BARE_TEST(host_with_one_core)
{
	keep_to_one_core();
	run_crowd(4, 100);
}

BARE_TEST(host_whose_umask_is_for_secret_files)
{
	char fabric[512];

	snprintf(fabric, sizeof(fabric), "%s-umask", MADE(getenv("SOFTVERBS_FABRIC")));
	OK(setenv("SOFTVERBS_FABRIC", fabric, 1));
	umask(0177);
	ibv_free_device_list(MADE(ibv_get_device_list(NULL)));
	run_crowd(3, 2);
}

/* The sanitizers cannot live with a limit on address space. */
BARE_TEST(host_with_a_low_limit_on_file_size_or_address_space_gets_an_error)
{
	static const int resources[] = { RLIMIT_FSIZE, RLIMIT_AS };
	static const int errors[] = { EFBIG, ENOMEM };
	struct ibv_device **list = MADE(ibv_get_device_list(NULL));

	for (size_t i = 0; i < (*MADE(getenv("SV_SANITIZE")) ? 1 : COUNT(resources)); i++) {
		struct rlimit plenty;

		OK(getrlimit(resources[i], &plenty));
		OK(setrlimit(resources[i], &(struct rlimit){ 1 << 20, plenty.rlim_max }));
		REFUSED(ibv_open_device(list[0]), errors[i]);
		OK(setrlimit(resources[i], &plenty));
	}
	run_crowd(2, 1);
}

static void move_large_messages(void)
{
	struct conn conn = CONNECT();

	fill(here.tx, BUF, am(A));
	meet();
	EQ(conn_run(&conn, rdma_request(IBV_WR_RDMA_WRITE, 1, there.rx), tx_span(BUF)), IBV_WC_SUCCESS);
	meet();
	CHECK(filled(here.rx, BUF, !am(A)));
	memset(here.rx, 0, BUF);
	EQ(conn_run(&conn, rdma_request(IBV_WR_RDMA_READ, 2, there.tx), span(here.rx_mr, 0, BUF)), IBV_WC_SUCCESS);
	CHECK(filled(here.rx, BUF, !am(A)));
	conn_prove(&conn);
}

/* ThreadSanitizer starts a thread in a forked child, and only a process with one thread may unshare. */
#ifndef __SANITIZE_THREAD__
/* Forked twins have their buffers at the same addresses, so a copy into the wrong process would succeed. */
static void play_in_own_pid_namespace(enum role role, int sock)
{
	OK(unshare(CLONE_NEWUSER | CLONE_NEWPID | CLONE_NEWNS));
	pid_t first = fork();

	if (first) {
		reap(first);
		_exit(0);
	}
	die_with_parent();
	EQ(getpid(), 1);
	become(role, sock);
	open_side();
	swap(&there, sizeof(there));
	move_large_messages();
	_exit(0);
}

BARE_TEST(host_where_both_ends_have_pid_1)
{
	int sock;
	pid_t peer = fork_peer(&sock);

	if (!peer)
		play_in_own_pid_namespace(B, sock);
	play_in_own_pid_namespace(A, sock);
}
#endif

static void refuse_and_move(void)
{
	refuse_cross_memory_attach();
	move_large_messages();
}

TEST(host_that_starts_refusing_cross_memory_attach_after_the_device_is_open)
{
	struct peer peer = start_peer(refuse_and_move);

	move_large_messages();
	reap(peer.pid);
}

static void stop_being_dumpable_midway(void)
{
	move_large_messages();
	OK(prctl(PR_SET_DUMPABLE, 0));
	move_large_messages();
}

TEST(host_where_a_peer_stops_being_dumpable)
{
	struct peer peer = start_peer(stop_being_dumpable_midway);

	move_large_messages();
	move_large_messages();
	reap(peer.pid);
}

static long long cpu_time_us(void)
{
	struct rusage usage;

	OK(getrusage(RUSAGE_SELF, &usage));
	return (usage.ru_utime.tv_sec + usage.ru_stime.tv_sec) * 1000000LL + usage.ru_utime.tv_usec +
	       usage.ru_stime.tv_usec;
}

PROCESS_PAIR_TEST(host_is_not_kept_busy_by_an_idle_connection)
{
	move_large_messages();
	usleep(100000);
	long long before_us = cpu_time_us();

	usleep(500000);
	CHECK(cpu_time_us() - before_us < 10000);
}
