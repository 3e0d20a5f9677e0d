#include "crowd.h"

#include <dirent.h>

enum {
	MAX_CROWD = 128,
	MAX_THREADS = 16
};

const struct tuning hasty = {
	.timeout = 6, .retry_cnt = 1, .rnr_retry = 7, .min_rnr_timer = 1, .rd_atomic = 4, .access = REMOTE_ALL
};

void face(const struct peer *peer)
{
	become(A, peer->sock);
	there = peer->far;
}

struct peer start_peer(void (*body)(void))
{
	struct peer peer;

	peer.pid = fork_peer(&peer.sock);
	become(peer.pid ? A : B, peer.sock);
	if (!peer.pid)
		open_side();
	there = (struct far_side){ here.gid, here.port.lid, here.port.active_mtu, target_in(here.tx_mr, 0),
				   target_in(here.rx_mr, 0) };
	swap(&there, sizeof(there));
	peer.far = there;
	if (peer.pid)
		return peer;
	body();
	_exit(0);
}

void kill_peer(const struct peer *peer)
{
	int status;

	OK(kill(peer->pid, SIGKILL));
	EQ(waitpid(peer->pid, &status, 0), peer->pid);
	EQ(status, SIGKILL);
	close(peer->sock);
}

void stop_peer(const struct peer *peer)
{
	int status;

	OK(kill(peer->pid, SIGSTOP));
	EQ(waitpid(peer->pid, &status, WUNTRACED), peer->pid);
	CHECK(WIFSTOPPED(status));
}

void connect_and_idle(void)
{
	CONNECT();
	for (;;)
		pause();
}

void connect_and_prove(void)
{
	struct conn conn = CONNECT();

	conn_prove(&conn);
}

void *shared_zeros(size_t length)
{
	void *bytes = mmap(NULL, length, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);

	CHECK(bytes != MAP_FAILED);
	return bytes;
}

struct crowd {
	pthread_barrier_t barrier;
	struct far_side sides[MAX_CROWD];
	uint32_t qp_nums[MAX_CROWD][MAX_CROWD];
};

/* Members spin on their CQ, as MPI ranks do. Each also talks to itself. */
static void trade_round(struct ibv_qp **qps, unsigned count, unsigned self, unsigned round)
{
	for (unsigned peer = 0; peer < count; peer++) {
		post_recv(qps[peer], peer, rx_slot(peer));
		fill(here.tx + (size_t)peer * SLOT, SLOT, self * 3 + peer + round);
		OK(post(qps[peer], request(IBV_WR_SEND, peer), span(here.tx_mr, (size_t)peer * SLOT, SLOT)));
	}
	for (unsigned left = 2 * count; left > 0;) {
		struct ibv_wc wc;
		int polled = ibv_poll_cq(here.cq, 1, &wc);

		CHECK(polled >= 0);
		left -= polled;
		if (polled)
			EQ(wc.status, IBV_WC_SUCCESS);
		if (polled && wc.opcode == IBV_WC_RECV)
			CHECK(filled(here.rx + wc.wr_id * SLOT, SLOT, (unsigned)wc.wr_id * 3 + self + round));
	}
}

static void take_part(struct crowd *crowd, unsigned count, unsigned self, unsigned rounds)
{
	struct ibv_qp *qps[MAX_CROWD];

	open_side();
	crowd->sides[self] = there;
	for (unsigned peer = 0; peer < count; peer++) {
		qps[peer] = plain_qp(here.pd, here.cq, IBV_QPT_RC);
		crowd->qp_nums[self][peer] = qps[peer]->qp_num;
	}
	pthread_barrier_wait(&crowd->barrier);
	for (unsigned peer = 0; peer < count; peer++) {
		there = crowd->sides[peer];
		bring_up(qps[peer], crowd->qp_nums[peer][self], patient);
	}
	pthread_barrier_wait(&crowd->barrier);
	for (unsigned round = 0; round < rounds; round++)
		trade_round(qps, count, self, round);
	pthread_barrier_wait(&crowd->barrier);
}

void run_crowd(unsigned count, unsigned rounds)
{
	struct crowd *crowd = shared_zeros(sizeof(*crowd));
	pthread_barrierattr_t between_processes;
	int status;

	CHECK(count <= MAX_CROWD);
	OK(pthread_barrierattr_init(&between_processes));
	OK(pthread_barrierattr_setpshared(&between_processes, PTHREAD_PROCESS_SHARED));
	OK(pthread_barrier_init(&crowd->barrier, &between_processes, count));
	for (unsigned self = 0; self < count; self++) {
		pid_t pid = fork();

		CHECK(pid >= 0);
		if (pid == 0) {
			die_with_parent();
			trying("member %u", self);
			take_part(crowd, count, self, rounds);
			_exit(0);
		}
	}
	for (unsigned i = 0; i < count; i++) {
		CHECK(wait(&status) > 0);
		EQ(status, 0);
	}
}

struct thread_start {
	pthread_t thread;
	void (*body)(unsigned index);
	unsigned index;
	struct side side;
	struct far_side far;
};

static void *run_thread(void *argument)
{
	const struct thread_start *start = argument;

	here = start->side;
	there = start->far;
	start->body(start->index);
	return NULL;
}

void run_threads(unsigned count, void (*body)(unsigned index))
{
	struct thread_start starts[MAX_THREADS];

	CHECK(count <= MAX_THREADS);
	for (unsigned i = 0; i < count; i++) {
		starts[i] = (struct thread_start){ .body = body, .index = i, .side = here, .far = there };
		OK(pthread_create(&starts[i].thread, NULL, run_thread, &starts[i]));
	}
	for (unsigned i = 0; i < count; i++)
		OK(pthread_join(starts[i].thread, NULL));
}

int count_entries(const char *directory)
{
	DIR *listing = MADE(opendir(directory));
	int count = 0;

	for (const struct dirent *entry; (entry = readdir(listing));)
		count += entry->d_name[0] != '.';
	closedir(listing);
	return count;
}

long long resident(void)
{
	FILE *file = MADE(fopen("/proc/self/statm", "re"));
	char line[128];

	CHECK(fgets(line, sizeof(line), file));
	fclose(file);
	return strtoll(strchr(line, ' '), NULL, 10) * getpagesize();
}
