/*
 * The script itself, for one thread in each process or for two. Transcripts go to the current directory.
 *
 * SCRIPT_SEED      picks the script
 * SCRIPT_EPISODES  how many episodes each thread plays
 * SCRIPT_FIRST     the first to play. An episode draws the same requests wherever the script starts, MTUs aside
 * SCRIPT_B         a setting for side B alone, as NAME=VALUE
 */
#include "script.h"

#include "base/random.h"

#include <pthread.h>
#include <sys/socket.h>

enum {
	MAX_THREADS = 2,
	AUDIT_EVERY = 100, /* episodes between two digests of all memory */
};

_Thread_local struct lane lane;

/* A lane, on its way from the thread that prepared it to the one that plays it. */
struct start {
	struct side here;
	struct far_side there;
	struct lane lane;
	enum role role;
	unsigned number, kinds;
};

static unsigned setting(const char *name, unsigned otherwise)
{
	const char *text = getenv(name);

	return text && *text ? (unsigned)strtoul(text, NULL, 10) : otherwise;
}

/* Takes `ticket` down by the weight of each episode that suits, and returns the one at which it runs out. */
static const struct episode *find_episode(enum kind kind, int *ticket)
{
	const struct episode *const tables[] = { working_episodes, failing_episodes };

	for (size_t i = 0; i < COUNT(tables); i++)
		for (const struct episode *episode = tables[i]; episode->name; episode++)
			if ((episode->kinds >> kind & 1) && (*ticket -= (int)episode->weight) < 0)
				return episode;
	return NULL;
}

static const struct episode *draw_episode(enum kind kind)
{
	int ticket = INT32_MAX;

	find_episode(kind, &ticket);
	ticket = (int)draw(INT32_MAX - ticket);
	return find_episode(kind, &ticket);
}

static void play_episode(unsigned number, unsigned kinds)
{
	static const char *const names[KINDS] = { "RC", "RC by ibv_wr_*", "RC with an SRQ", "XRC", "tagged RC", "UC" };
	struct link *link = &lane.links[draw(kinds)];
	const struct episode *episode = draw_episode(link->kind);

	trying("episode %u, %s, on %s", number, episode->name, names[link->kind]);
	note("episode %u: %s, on %s at MTU %u", number, episode->name, names[link->kind], 128U << link->mtu);
	episode->run(link, draw(2));
	meet();
	note_state(link);
	meet();
}

static void *play_lane(void *argument)
{
	const struct start *start = argument;
	uint64_t seed = sv_mix(setting("SCRIPT_SEED", 1) * MAX_THREADS + start->number);
	unsigned first = setting("SCRIPT_FIRST", 0), end = first + setting("SCRIPT_EPISODES", 200);
	char name[32];

	here = start->here;
	there = start->there;
	lane = start->lane;
	become(start->role, lane.sock);
	snprintf(name, sizeof(name), "transcript-%c%u", am(A) ? 'A' : 'B', start->number);
	lane.transcript = MADE(fopen(name, "w"));
	lane.random = seed;
	for (unsigned kind = 0; kind < start->kinds; kind++)
		open_link(&lane.links[kind], kind);
	for (unsigned number = first; number < end; number++) {
		alarm(CASE_SECONDS);
		lane.random = sv_mix(seed + number);
		lane.next_id = number * UINT64_C(1000);
		play_episode(number, start->kinds);
		for (int arena = 0; arena < ARENAS && (number % AUDIT_EVERY == 0 || number + 1 == end); arena++)
			note_memory(arena, 0, ARENA);
		CHECK(untouched(lane.closed->addr, lane.closed->length));
		OK(fflush(lane.transcript));
		meet();
	}
	OK(fclose(lane.transcript));
	return NULL;
}

static struct target far_end_of(const struct ibv_mr *mr)
{
	struct target target = target_in(mr, 0);

	swap(&target, sizeof(target));
	return target;
}

/* Each lane has a context, and so asynchronous events, of its own. */
static void prepare(struct start *start, int sock)
{
	struct sv_random contents = { start->role };
	struct lane *new = &start->lane;

	become(start->role, sock);
	open_side();
	swap(&there, sizeof(there));
	EQ(path_mtu(), IBV_MTU_4096);
	*new = (struct lane){
		.arena = { region(ARENA, IBV_ACCESS_REMOTE_READ), region(ARENA, IBV_ACCESS_LOCAL_WRITE),
			   region(ARENA, IBV_ACCESS_LOCAL_WRITE), region(ARENA, ACCESS_ALL | IBV_ACCESS_MW_BIND) },
		.closed = region(ANNEX, IBV_ACCESS_LOCAL_WRITE),
		.annex = guarded_pages(ANNEX),
		.sock = sock,
	};
	for (size_t i = 0; i < ARENA / 8; i++) {
		((uint64_t *)new->arena[ARENA_SOURCE]->addr)[i] = sv_random_next(&contents);
		((uint64_t *)new->arena[ARENA_REMOTE]->addr)[i] = i < WORDS / 8 ? 0 : sv_random_next(&contents);
	}
	new->far_source = far_end_of(new->arena[ARENA_SOURCE]);
	new->far_remote = far_end_of(new->arena[ARENA_REMOTE]);
	new->far_closed = far_end_of(new->closed);
	start->here = here;
	start->there = there;
}

/* All memory is registered before the first thread starts, as --map-memory needs. */
static void play_script(unsigned threads, unsigned kinds)
{
	struct start starts[MAX_THREADS];
	pthread_t others[MAX_THREADS];
	int socks[MAX_THREADS][2], sock;
	pid_t peer;

	for (unsigned i = 0; i < threads; i++)
		OK(socketpair(AF_UNIX, SOCK_STREAM, 0, socks[i]));
	peer = fork_peer(&sock);
	if (!peer && getenv("SCRIPT_B"))
		OK(putenv(getenv("SCRIPT_B")));
	for (unsigned i = 0; i < threads; i++) {
		starts[i] = (struct start){ .role = peer ? A : B, .number = i, .kinds = kinds };
		close(socks[i][!!peer]);
		prepare(&starts[i], socks[i][!peer]);
	}
	for (unsigned i = 1; i < threads; i++)
		OK(pthread_create(&others[i], NULL, play_lane, &starts[i]));
	play_lane(&starts[0]);
	for (unsigned i = 1; i < threads; i++)
		OK(pthread_join(others[i], NULL));
	if (peer)
		reap(peer);
}

BARE_TEST(one_thread)
{
	play_script(1, KINDS);
}

/* Without UC: on the wire, the other thread's traffic could fill the socket and make it lose a packet. */
BARE_TEST(two_threads)
{
	play_script(MAX_THREADS, KIND_UC);
}
