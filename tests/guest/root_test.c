/* Daemons that open the device as root, and then confine themselves, lock their memory or run in real time. */
#include "robust/crowd.h"

#include <sched.h>
#include <sys/stat.h>

enum {
	NOBODY = 65534
};

static void drop_root(void)
{
	OK(setgid(NOBODY));
	OK(setuid(NOBODY));
}

/* The first QP, the first link and the first XRC target all come afterwards. */
static void talk(void)
{
	struct conn rc = CONNECT(), xrc = CONNECT(.type = IBV_QPT_XRC_SEND);

	conn_prove(&rc);
	conn_prove(&xrc);
	fill(here.tx, BUF, am(A));
	meet();
	EQ(conn_run(&rc, rdma_request(IBV_WR_RDMA_WRITE, 1, there.rx), tx_span(BUF)), IBV_WC_SUCCESS);
	meet();
	CHECK(filled(here.rx, BUF, !am(A)));
	meet();
}

PROCESS_PAIR_TEST(setuid_of_one_side_after_the_device_is_open)
{
	if (am(B))
		drop_root();
	talk();
}

/* ThreadSanitizer does not know the thread that binds a socket where there is no /proc. */
#ifndef __SANITIZE_THREAD__
static void enter_jail(void)
{
	CHECK(!mkdir("jail", 0755) || errno == EEXIST);
	OK(chroot("jail"));
	OK(chdir("/"));
}

PROCESS_PAIR_TEST(chroot_and_setuid_of_both_sides)
{
	enter_jail();
	if (am(A))
		drop_root();
	talk();
}
#endif

TEST(setuid_in_a_child_that_inherited_the_device)
{
	int sock;
	pid_t child = fork_peer(&sock);

	become(child ? A : B, sock);
	if (!child) {
		drop_root();
		open_side();
	}
	swap(&there, sizeof(there));
	talk();
	if (child)
		reap(child);
}

/* The sanitizers' shadow memory cannot be locked. */
#if !defined(__SANITIZE_THREAD__) && !defined(__SANITIZE_ADDRESS__)
PROCESS_PAIR_TEST(mlockall_locks_little_of_ours_and_all_of_the_programs)
{
	uint8_t *own = mmap(NULL, BUF, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), present = 0;
	long long before = resident();

	OK(mlockall(MCL_CURRENT | MCL_FUTURE));
	OK(mincore(own + BUF - getpagesize(), 1, &present));
	CHECK(present & 1);
	talk();
	CHECK(resident() - before < 48 << 20);
}
#endif

/* The atomic needs the target's progress thread, which the target's own spinning must not keep out. */
PROCESS_PAIR_TEST(real_time_thread_that_watches_memory_is_served)
{
	volatile uint64_t *word = (volatile uint64_t *)(void *)here.rx;
	uint64_t before = *word;

	if (am(B)) {
		keep_to_one_core();
		OK(sched_setscheduler(0, SCHED_FIFO, &(struct sched_param){ 1 }));
	}
	struct conn conn = CONNECT();

	if (on(A)) {
		EQ(conn_run(&conn, rdma_request(IBV_WR_ATOMIC_FETCH_AND_ADD, 1, there.rx), tx_span(8)), IBV_WC_SUCCESS);
	} else {
		for (long long end = now_ms() + 3000; __atomic_load_n(word, __ATOMIC_RELAXED) == before;)
			CHECK(now_ms() < end);
	}
	meet();
}
