#include "runner.h"

#include "check.h"
#include "host.h"
#include "peer.h"
#include "puppet.h"
#include "side.h"

#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/wait.h>

enum {
	DEFAULT_JOBS = 6, /* cases mostly sleep, watching for things that must not happen */
	MAX_JOBS = 32,
	MAX_OUTPUT = 1 << 16,
};

struct job {
	const struct test_case *test;
	pid_t pid;
	int output;
	long long start_ms;
};

struct side_start {
	const struct test_case *test;
	enum role role;
	int sock;
};

static struct test_case *cases, **last_case = &cases;

/* ThreadSanitizer would otherwise wait a second at the end of every process of every case. */
__attribute__((visibility("default"))) const char *__tsan_default_options(void)
{
	return "atexit_sleep_ms=0";
}

void register_case(struct test_case *test)
{
	*last_case = test;
	last_case = &test->next;
}

static const char *read_output(int fd)
{
	static _Thread_local char text[MAX_OUTPUT];
	ssize_t length = pread(fd, text, sizeof(text) - 1, 0);

	text[length > 0 ? length : 0] = 0;
	return text;
}

const char *case_output(void)
{
	return read_output(STDERR_FILENO);
}

static void *run_side(void *argument)
{
	const struct side_start *start = argument;

	become(start->role, start->sock);
	open_side();
	swap(&there, sizeof(there));
	if (start->test->shape == SHAPE_PUPPET || start->test->shape == SHAPE_PROCESS_PUPPET)
		puppet_play(start->test->body);
	else
		start->test->body();
	meet(); /* neither side's objects vanish while the other still works */
	return NULL;
}

/* Side B as a new program behind a command, such as "nsenter ... softverbs run --roce --". */
static _Noreturn void exec_peer(const char *prefix, const struct side_start *start)
{
	char self[1024] = "", sock[16], *script;

	CHECK(readlink("/proc/self/exe", self, sizeof(self) - 1) > 0);
	snprintf(sock, sizeof(sock), "%d", start->sock);
	CHECK(asprintf(&script, "exec %s \"$@\"", prefix) > 0);
	execl("/bin/sh", "sh", "-c", script, "sh", self, "--side-b", sock, start->test->name, NULL);
	FAIL("/bin/sh: %s", strerror(errno));
}

static void run_in_threads(const struct test_case *test)
{
	struct side_start a = { test, A, -1 }, b = { test, B, -1 };
	pthread_t thread;
	int ends[2];

	OK(socketpair(AF_UNIX, SOCK_STREAM, 0, ends));
	a.sock = ends[0];
	b.sock = ends[1];
	OK(pthread_create(&thread, NULL, run_side, &b));
	run_side(&a);
	OK(pthread_join(thread, NULL));
}

static void run_in_processes(const struct test_case *test, const char *prefix)
{
	struct side_start start = { .test = test };
	pid_t peer = fork_peer(&start.sock);

	start.role = peer ? A : B;
	if (!peer && prefix)
		exec_peer(prefix, &start);
	run_side(&start);
	if (peer)
		reap(peer);
}

static void run_case(const struct test_case *test)
{
	const char *peer = getenv("API_PEER");
	bool threads = peer && !strcmp(peer, "thread");
	bool forked = !peer || !*peer || threads || !strcmp(peer, "process");

	alarm(CASE_SECONDS);
	if (test->shape == SHAPE_SOLO)
		open_side();
	if (test->shape == SHAPE_BARE || test->shape == SHAPE_SOLO)
		test->body();
	else if (threads && (test->shape == SHAPE_PAIR || test->shape == SHAPE_PUPPET))
		run_in_threads(test);
	else
		run_in_processes(test, forked ? NULL : peer);
}

#define ONE_HOST "needs one host: "

void needs_one_host(const char *why)
{
	if (!getenv("SOFTVERBS_WIRE_ONLY"))
		return;
	dprintf(STDOUT_FILENO, ONE_HOST "%s\n", why);
	_exit(0);
}

static struct job start_job(const struct test_case *test)
{
	struct job job = { test, 0, memfd_create("case output", MFD_CLOEXEC), now_ms() };

	CHECK(job.output >= 0);
	OK(fcntl(job.output, F_SETFL, O_APPEND));
	job.pid = fork();
	CHECK(job.pid >= 0);
	if (!job.pid) {
		die_with_parent();
		dup2(job.output, STDOUT_FILENO);
		dup2(job.output, STDERR_FILENO);
		run_case(test);
		_exit(0);
	}
	return job;
}

static void report(const struct job *job, int status)
{
	bool left_out = !status && !strncmp(read_output(job->output), ONE_HOST, strlen(ONE_HOST));

	printf("%s %s (%lld ms)",
	       status     ? "FAIL"
	       : left_out ? "left out"
			  : "ok",
	       job->test->name, now_ms() - job->start_ms);
	if (WIFSIGNALED(status))
		printf(": %s", WTERMSIG(status) == SIGALRM ? "timed out" : strsignal(WTERMSIG(status)));
	printf("\n%s", status || left_out || getenv("API_VERBOSE") ? read_output(job->output) : "");
	fflush(stdout);
}

/* Waits for any of the jobs and takes it out of the array. Returns whether it passed. */
static bool finish_job(struct job *jobs, int *running)
{
	int status = 0, i = 0;
	pid_t pid = wait(&status);

	while (i < *running && jobs[i].pid != pid)
		i++;
	CHECK(i < *running);
	report(&jobs[i], status);
	close(jobs[i].output);
	jobs[i] = jobs[--*running];
	return !status;
}

static bool is_selected(const char *name, char **prefixes)
{
	if (!*prefixes)
		return true;
	for (; *prefixes; prefixes++)
		if (!strncmp(name, *prefixes, strlen(*prefixes)))
			return true;
	return false;
}

static int run_cases(char **prefixes)
{
	const char *setting = getenv("API_JOBS");
	long limit = setting ? strtol(setting, NULL, 10) : DEFAULT_JOBS;
	int running = 0, attempted = 0, passed = 0;
	struct job jobs[MAX_JOBS];

	if (limit < 1 || limit > MAX_JOBS)
		FAIL("API_JOBS must be from 1 to %d", MAX_JOBS);
	for (const struct test_case *test = cases; test; test = test->next) {
		if (!is_selected(test->name, prefixes))
			continue;
		if (running == limit)
			passed += finish_job(jobs, &running);
		jobs[running++] = start_job(test);
		attempted++;
	}
	while (running)
		passed += finish_job(jobs, &running);
	printf("%d of %d\n", passed, attempted);
	return !attempted || passed != attempted;
}

static _Noreturn void run_side_b(const char *sock, const char *name)
{
	struct side_start start = { cases, B, (int)strtol(sock, NULL, 10) };

	while (start.test && strcmp(start.test->name, name) != 0)
		start.test = start.test->next;
	CHECK(start.test);
	alarm(CASE_SECONDS);
	run_side(&start);
	_exit(0);
}

int main(int argc, char **argv)
{
	if (argc == 4 && !strcmp(argv[1], "--side-b"))
		run_side_b(argv[2], argv[3]);
	if (getenv("API_REFUSE_CMA"))
		refuse_cross_memory_attach();
	if (getenv("API_ONE_CORE"))
		keep_to_one_core();
	return run_cases(argv + 1);
}
