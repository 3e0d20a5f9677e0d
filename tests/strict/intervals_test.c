/* The set of ranges, against a plain list. */
#include "base/random.h"
#include "strict/intervals.h"
#include "support/unit.h"

static void count_visit(sv_unused struct sv_interval *interval, void *count)
{
	++*(unsigned *)count;
}

static void finds_exactly_the_overlapping_ranges(sv_unused void **state)
{
	static struct sv_interval ranges[300];
	struct sv_random random = { 1 };
	struct sv_interval *root = NULL;

	for (int round = 0; round < 20000; round++) {
		struct sv_interval *range = &ranges[sv_random_below(&random, SV_COUNT(ranges))];
		uintptr_t start = sv_random_below(&random, 2000), end = start + 1 + sv_random_below(&random, 50);
		unsigned visited = 0, expected = 0;

		for (size_t i = 0; i < SV_COUNT(ranges); i++)
			expected += ranges[i].start < end && start < ranges[i].end;
		assert_int_equal(sv_intervals_visit(root, start, end, count_visit, &visited), expected > 0);
		assert_int_equal(visited, expected);
		if (range->end) {
			sv_intervals_remove(&root, range);
			range->end = 0;
		} else {
			*range = (struct sv_interval){ .start = start, .end = round % 50 ? end : end + 1000 };
			sv_intervals_add(&root, range);
		}
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = { cmocka_unit_test(finds_exactly_the_overlapping_ranges) };

	return cmocka_run_group_tests(tests, NULL, NULL);
}
