/* soak BLOWS SEED [OTHER-NETWORK-NAMESPACE]: starts the workers, deals the blows, and sees that traffic goes on. */
#include "api/harness/host.h"
#include "soak.h"

#include <sched.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/wait.h>

enum {
	NOBODY = WORKERS,
	LONGEST_PAUSE_US = 20000,
	/* Well below what the retries of a connection between hosts add up to. */
	OVERSTAY_MS = 500,
	BLOWS_BETWEEN_CHECKS = 5,
};

struct board *board;
unsigned self;
uint32_t own_life;

static pid_t pids[WORKERS];
static int other_host = -1;

static void start(unsigned worker)
{
	uint32_t life = board->posts[worker].life;

	pids[worker] = fork();
	CHECK(pids[worker] >= 0);
	if (pids[worker] > 0)
		return;
	die_with_parent();
	self = worker;
	own_life = life;
	trying("worker %u in life %u", self, own_life);
	if (host_of(worker) == 1)
		OK(setns(other_host, CLONE_NEWNET));
	work();
	_exit(0);
}

static void check_nobody_has_ended(void)
{
	int status, ended = 0;

	for (unsigned worker = 0; worker < WORKERS; worker++) {
		if (waitpid(pids[worker], &status, WNOHANG) == 0)
			continue;
		fprintf(stderr, "worker %u ended by itself, with wait status %#x\n", worker, status);
		ended++;
	}
	EQ(ended, 0);
}

static void await_count(const _Atomic uint64_t *count, uint64_t before, unsigned stopped, long long since_ms)
{
	/* The first may be a round that had all but ended. */
	while (*count < before + 2) {
		check_nobody_has_ended();
		if (stopped != NOBODY && now_ms() - since_ms > OVERSTAY_MS)
			board->posts[stopped].overstays |= 1;
		if (now_ms() - since_ms > HANG_MS)
			FAIL("no progress");
		usleep(500);
	}
}

/* Every pair of workers, but for one that is stopped, must get on with its traffic. */
static void await_progress(unsigned stopped)
{
	uint64_t before[WORKERS][WORKERS][2];
	long long since_ms = now_ms();

	for (unsigned i = 0; i < WORKERS * WORKERS; i++) {
		before[i / WORKERS][i % WORKERS][0] = board->posts[i / WORKERS].rounds[i % WORKERS];
		before[i / WORKERS][i % WORKERS][1] = board->posts[i / WORKERS].xrc_rounds[i % WORKERS];
	}
	for (unsigned i = 0; i < WORKERS * WORKERS; i++) {
		unsigned from = i / WORKERS, to = i % WORKERS;

		if (from == to || from == stopped || to == stopped)
			continue;
		trying("RC from worker %u to %u, with %d stopped", from, to, stopped == NOBODY ? -1 : (int)stopped);
		await_count(&board->posts[from].rounds[to], before[from][to][0], stopped, since_ms);
		trying("XRC from worker %u to %u, with %d stopped", from, to, stopped == NOBODY ? -1 : (int)stopped);
		if (host_of(from) == host_of(to))
			await_count(&board->posts[from].xrc_rounds[to], before[from][to][1], stopped, since_ms);
	}
}

static void kill_and_restart(unsigned worker)
{
	int status;

	board->posts[worker].life++;
	OK(kill(pids[worker], SIGKILL));
	EQ(waitpid(pids[worker], &status, 0), pids[worker]);
	if (!WIFSIGNALED(status) || WTERMSIG(status) != SIGKILL)
		FAIL("worker %u ended by itself, with wait status %#x", worker, status);
	start(worker);
}

/* A stop is brief, lasts until the others have shown that they go on, or ends in death. */
static void stop_for_a_while(unsigned worker, struct sv_random *random)
{
	struct post *post = &board->posts[worker];
	unsigned kind = sv_random_below(random, 4);
	long long since_ms = now_ms();

	OK(kill(pids[worker], SIGSTOP));
	if (kind == 0)
		await_progress(worker);
	else
		usleep(sv_random_below(random, LONGEST_PAUSE_US));
	if (now_ms() - since_ms > OVERSTAY_MS)
		post->overstays |= 1;
	if (kind == 1)
		kill_and_restart(worker);
	else
		OK(kill(pids[worker], SIGCONT));
	post->overstays += post->overstays % 2;
}

static void finish(unsigned blows, unsigned kills)
{
	uint64_t rounds = 0, bytes = 0;

	await_progress(NOBODY);
	for (unsigned worker = 0; worker < WORKERS; worker++)
		board->posts[worker].life++;
	board->finished = true;
	for (unsigned worker = 0; worker < WORKERS; worker++) {
		reap(pids[worker]);
		bytes += board->posts[worker].bytes;
		for (unsigned to = 0; to < WORKERS; to++)
			rounds += board->posts[worker].rounds[to] + board->posts[worker].xrc_rounds[to];
	}
	printf("%u kills and %u stops, %llu rounds and %llu MiB checked, seed %llu\n", kills, blows - kills,
	       (unsigned long long)rounds, (unsigned long long)(bytes >> 20), (unsigned long long)board->seed);
}

int main(int argc, char **argv)
{
	if (argc != 3 && argc != 4)
		FAIL("usage: soak BLOWS SEED [OTHER-NETWORK-NAMESPACE]");
	unsigned blows = (unsigned)strtoul(argv[1], NULL, 10), kills = 0;
	struct sv_random random = { strtoull(argv[2], NULL, 10) };

	board = mmap(NULL, sizeof(*board), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	CHECK(board != MAP_FAILED);
	board->seed = random.state;
	board->two_hosts = argc == 4;
	if (board->two_hosts)
		CHECK((other_host = open(argv[3], O_RDONLY | O_CLOEXEC)) >= 0);
	if (getenv("API_REFUSE_CMA"))
		refuse_cross_memory_attach();
	if (getenv("API_ONE_CORE"))
		keep_to_one_core();
	/* Nothing has been published yet, and that must look like the word of a life that is over. */
	for (unsigned worker = 0; worker < WORKERS; worker++)
		board->posts[worker].life = 1;
	for (unsigned worker = 0; worker < WORKERS; worker++)
		start(worker);
	for (unsigned blow = 0; blow < blows; blow++) {
		unsigned worker = sv_random_below(&random, WORKERS);

		if (blow % BLOWS_BETWEEN_CHECKS == 0)
			await_progress(NOBODY);
		usleep(length_for(sv_random_next(&random), LONGEST_PAUSE_US));
		if (sv_random_below(&random, 2)) {
			kill_and_restart(worker);
			kills++;
		} else {
			stop_for_a_while(worker, &random);
		}
	}
	finish(blows, kills);
	return 0;
}
