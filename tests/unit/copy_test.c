/* The guarded copies: exact at every length, and a fault is only a failure. */
#include "base/copy.h"
#include "support/unit.h"

#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define LONGEST 4200

static void every_length_and_alignment_is_copied_exactly(void **state)
{
	static uint8_t from[LONGEST + 64], to[LONGEST + 64], expected[LONGEST + 64];

	(void)state;
	for (size_t i = 0; i < sizeof(from); i++)
		from[i] = (uint8_t)(1 + i % 251);
	for (size_t length = 0; length <= LONGEST; length++) {
		size_t source = length * 7 % 32, destination = 1 + length * 13 % 31;

		memset(to, 0, sizeof(to));
		memset(expected, 0, sizeof(expected));
		memcpy(expected + destination, from + source, length);
		assert_true(sv_copy(to + destination, from + source, length));
		assert_int_equal(memcmp(to, expected, sizeof(to)), 0);
	}
}

static void non_temporal_copies_are_exact_too(void **state)
{
	static _Alignas(SV_CACHE_LINE) uint8_t from[LONGEST + 64], to[LONGEST + 64];

	(void)state;
	for (size_t i = 0; i < sizeof(from); i++)
		from[i] = (uint8_t)(1 + i % 251);
	for (size_t length = 0; length <= LONGEST; length++) {
		memset(to, 0, sizeof(to));
		assert_true(sv_copy_non_temporal(to, from + length % 61, length));
		assert_int_equal(memcmp(to, from + length % 61, length), 0);
		assert_int_equal(to[length], 0);
	}
}

static void nowhere_reads_as_zeros_and_discards(void **state)
{
	char first[] = "ab", last[] = "cd", joined[] = "......";
	struct iovec pieces[] = { { first, 2 }, { SV_NOWHERE, 2 }, { last, 2 } };

	(void)state;
	assert_true(sv_copy_gather(joined, pieces, 3));
	assert_memory_equal(joined, "ab\0\0cd", 6);
	assert_true(sv_copy_scatter(pieces, 3, "123456"));
	assert_string_equal(first, "12");
	assert_string_equal(last, "56");
}

static void atomics_return_the_old_value(void **state)
{
	uint64_t word = UINT64_MAX, old;

	(void)state;
	assert_true(sv_copy_fetch_add(&word, 3, &old));
	assert_true(old == UINT64_MAX && word == 2);
	assert_true(sv_copy_compare_swap(&word, 1, 9, &old));
	assert_true(old == 2 && word == 2);
	assert_true(sv_copy_compare_swap(&word, 2, 9, &old));
	assert_true(old == 2 && word == 9);
}

static void on_fault(int number, siginfo_t *info, void *context)
{
	(void)number;
	(void)info;
	if (!sv_copy_recover(context))
		abort();
}

static void a_fault_on_either_side_fails_the_call_and_leaves_the_last_byte(void **state)
{
	struct sigaction action = { .sa_sigaction = on_fault, .sa_flags = SA_SIGINFO | SA_NODEFER };
	size_t page = (size_t)getpagesize();
	char *pages = mmap(NULL, 4 * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	char *hole = pages + page, *ones = memset(malloc(page), 1, page);
	uint64_t old;

	(void)state;
	assert_int_equal(mprotect(hole, page, PROT_NONE), 0);
	assert_int_equal(sigaction(SIGSEGV, &action, NULL), 0);
	for (size_t length = 2; length <= page; length += 1 + length / 4) {
		assert_false(sv_copy(hole + page - 1, ones, length));
		assert_int_equal(hole[page + length - 2], 0);
		assert_false(sv_copy(hole + 2 * page, hole - length + 1, length));
		assert_false(sv_copy_non_temporal(hole + 2 * page, hole - length + 1, length));
	}
	assert_false(sv_copy_fetch_add((uint64_t *)hole, 1, &old));
	assert_false(sv_copy_compare_swap((uint64_t *)hole, 0, 1, &old));
	assert_true(sv_copy(pages, ones, page));
	free(ones);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(every_length_and_alignment_is_copied_exactly),
		cmocka_unit_test(non_temporal_copies_are_exact_too),
		cmocka_unit_test(nowhere_reads_as_zeros_and_discards),
		cmocka_unit_test(atomics_return_the_old_value),
		cmocka_unit_test(a_fault_on_either_side_fails_the_call_and_leaves_the_last_byte),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
