/* The restartable sequences: exact when they run, and called off for good in a process that is stopped. */
#include "os/restartable.h"
#include "support/unit.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#define AREA (1 << 20)

static const _Atomic uintptr_t yes = 1, no = 0;

static void every_length_is_copied_exactly_and_only_if_allowed(void **state)
{
	static char from[4300], to[4400];

	(void)state;
	for (size_t i = 0; i < sizeof(from); i++)
		from[i] = (char)(1 + i % 127);
	for (size_t length = 1; length <= 4200; length++) {
		char *at = (char *)memset(to, 0, sizeof(to)) + 1 + length % 37;

		assert_false(sv_restartable_copy(at, from, length, &no));
		assert_int_equal(at[0] | at[length - 1], 0);
		while (!sv_restartable_copy(at, from + length % 11, length, &yes))
			assert_int_equal(at[length - 1], 0);
		assert_int_equal(memcmp(at, from + length % 11, length), 0);
		assert_int_equal(at[-1] | at[length], 0);
	}
}

static void compare_swap_returns_the_old_value(void **state)
{
	uint64_t word = 5, old = 4;

	(void)state;
	while (!sv_restartable_compare_swap(&word, 9, &old, &yes))
		;
	assert_true(old == 5 && word == 5);
	assert_false(sv_restartable_compare_swap(&word, 9, &old, &no));
	while (!sv_restartable_compare_swap(&word, 9, &old, &yes))
		;
	assert_true(old == 5 && word == 9);
}

static void on_fault(int number, siginfo_t *info, void *context)
{
	(void)number;
	(void)info;
	if (!sv_restartable_recover(context))
		abort();
}

static void a_fault_is_a_failure(void **state)
{
	char *hole = mmap(NULL, AREA, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), bytes[100] = "";

	(void)state;
	sigaction(SIGSEGV, &(struct sigaction){ .sa_sigaction = on_fault, .sa_flags = SA_SIGINFO }, NULL);
	for (size_t length = 1; length < sizeof(bytes); length++)
		assert_false(sv_restartable_copy(bytes, hole, length, &yes) ||
			     sv_restartable_copy(hole, bytes, length, &yes));
}

struct shared {
	_Atomic uintptr_t allowed;
	atomic_ulong calls, added;
	uint64_t word;
	char area[AREA];
};

static _Noreturn void keep_storing(struct shared *shared, bool copy)
{
	char *ones = memset(malloc(AREA), 1, AREA);
	uint64_t old;

	prctl(PR_SET_PDEATHSIG, SIGKILL);
	for (;; shared->calls++) {
		if (copy)
			sv_restartable_copy(shared->area, ones, AREA, &shared->allowed);
		else
			shared->added += sv_restartable_fetch_add(&shared->word, 1, &old, &shared->allowed);
	}
}

static void let_it_call(struct shared *shared)
{
	for (unsigned long before = shared->calls; shared->calls < before + 2;)
		usleep(100);
}

static void stop_and_call_off(bool copy)
{
	struct shared *shared = mmap(NULL, sizeof(*shared), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	pid_t child = fork();

	if (!child)
		keep_storing(shared, copy);
	for (int round = 0; round < 40; round++) {
		shared->allowed = 1;
		let_it_call(shared);
		kill(child, SIGSTOP);
		assert_int_equal(waitpid(child, NULL, WUNTRACED), child);
		shared->allowed = 0;

		uint64_t word = shared->word;

		memset(shared->area, 0, AREA);
		kill(child, SIGCONT);
		let_it_call(shared);
		assert_null(memchr(shared->area, 1, AREA));
		assert_true(shared->word == word && shared->added == word);
	}
	kill(child, SIGKILL);
	waitpid(child, NULL, 0);
}

static void a_stopped_copy_stores_nothing_more(void **state)
{
	(void)state;
	stop_and_call_off(true);
}

static void a_stopped_atomic_reports_exactly_what_it_did(void **state)
{
	(void)state;
	stop_and_call_off(false);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(every_length_is_copied_exactly_and_only_if_allowed),
		cmocka_unit_test(compare_swap_returns_the_old_value),
		cmocka_unit_test(a_fault_is_a_failure),
		cmocka_unit_test(a_stopped_copy_stores_nothing_more),
		cmocka_unit_test(a_stopped_atomic_reports_exactly_what_it_did),
	};

	if (!sv_restartable_works()) {
		puts("skipped: restartable sequences need x86-64, glibc 2.35 and Linux 4.18");
		return 77;
	}
	return cmocka_run_group_tests(tests, NULL, NULL);
}
