/* Timers, tables, reasons and addresses. The seeded tests compare with a plain array or with libc. */
#include "base/path.h"
#include "base/random.h"
#include "base/reason.h"
#include "base/table.h"
#include "base/timer.h"
#include "support/unit.h"

#include <arpa/inet.h>

#define TIMERS 64

static struct sv_timer timers[TIMERS];
static sv_time due[TIMERS], last_fired;

static void fired(struct sv_timer *timer, sv_time now)
{
	sv_time *when = &due[timer - timers];

	assert_false(timer->armed);
	assert_in_range(*when, last_fired, now);
	last_fired = *when;
	*when = SV_NEVER;
}

static void timers_fire_once_and_in_order(void **state)
{
	struct sv_random random = { 1 };
	struct sv_timers heap = { 0 };
	sv_time now = 0;

	(void)state;
	for (size_t i = 0; i < TIMERS; i++) {
		timers[i].fire = fired;
		due[i] = SV_NEVER;
	}
	for (int step = 0; step < 100000; step++) {
		uint32_t i = sv_random_below(&random, TIMERS), action = sv_random_below(&random, 8);
		sv_time earliest = SV_NEVER;

		if (action < 5) {
			due[i] = now + sv_random_below(&random, 1000);
			sv_timer_arm(&heap, &timers[i], due[i]);
		} else if (action < 7) {
			due[i] = SV_NEVER;
			sv_timer_cancel(&heap, &timers[i]);
		} else {
			now += sv_random_below(&random, 100);
			sv_timers_run(&heap, now);
			assert_true(sv_timers_next(&heap) > now);
		}
		for (i = 0; i < TIMERS; i++)
			earliest = sv_min(earliest, due[i]);
		assert_int_equal(sv_timers_next(&heap), earliest);
	}
}

static void a_table_reuses_the_oldest_index_and_only_after_the_quarantine(void **state)
{
	struct sv_table table = { 0 };
	int object;

	(void)state;
	for (uint32_t index = 1; index <= 200; index++)
		assert_int_equal(sv_table_add(&table, &object, 1000, 2), index);
	sv_table_remove(&table, 7);
	sv_table_remove(&table, 3);
	assert_null(sv_table_get(&table, 7));
	assert_int_equal(sv_table_add(&table, &object, 1000, 2), 201);
	sv_table_remove(&table, 9);
	assert_int_equal(sv_table_add(&table, &object, 1000, 2), 7);
	assert_ptr_equal(sv_table_get(&table, 7), &object);
	assert_null(sv_table_get(&table, 0));
	assert_null(sv_table_get(&table, 202));
	sv_table_clear(&table);
}

static void a_table_at_its_limit_reuses_at_once_and_then_refuses(void **state)
{
	struct sv_table table = { 0 };
	int object;

	(void)state;
	while (sv_table_add(&table, &object, 5, 100))
		;
	assert_int_equal(table.used, 5);
	sv_table_remove(&table, 2);
	assert_int_equal(sv_table_add(&table, &object, 5, 100), 2);
	assert_int_equal(sv_table_add(&table, &object, 5, 100), 0);
	sv_table_clear(&table);
}

static void every_reason_has_an_errno_and_advice_and_a_long_text_is_cut(void **state)
{
	struct sv_why why;

	(void)state;
	for (enum sv_reason reason = 0; reason < SV_REASON_COUNT; reason++) {
		assert_int_not_equal(sv_refuse(&why, reason, "%d", 7), 0);
		assert_int_equal(why.reason, reason);
		assert_true(strlen(sv_reasons[reason].advice) > 10);
	}
	for (int i = 0; i < SV_WHY_TEXT; i++)
		sv_why_add(&why, "%s", "ab");
	assert_int_equal(strlen(why.text), SV_WHY_TEXT - 1);
	assert_memory_equal(why.text, "7abab", 5);
}

static void a_gid_reads_back_from_its_text(void **state)
{
	struct sv_random random = { 2 };

	(void)state;
	for (int i = 0; i < 20000; i++) {
		uint16_t groups[8];
		uint8_t parsed[16];

		for (size_t g = 0; g < 8; g++) {
			uint32_t kind = sv_random_below(&random, 5);

			groups[g] = kind < 3 ? 0 : kind == 3 ? 0xffff : (uint16_t)sv_random_next(&random);
		}
		assert_int_equal(inet_pton(AF_INET6, sv_gid_text((const uint8_t *)groups).text, parsed), 1);
		assert_memory_equal(parsed, groups, 16);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(timers_fire_once_and_in_order),
		cmocka_unit_test(a_table_reuses_the_oldest_index_and_only_after_the_quarantine),
		cmocka_unit_test(a_table_at_its_limit_reuses_at_once_and_then_refuses),
		cmocka_unit_test(every_reason_has_an_errno_and_advice_and_a_long_text_is_cut),
		cmocka_unit_test(a_gid_reads_back_from_its_text),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
