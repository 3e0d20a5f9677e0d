/* Reading the settings, and naming constants. */
#include "support/unit.h"

#include <infiniband/verbs.h>
#include <string.h>

#include "base/names.h"
#include "base/settings.h"

static const char *variable;
static char *value;
static struct sv_settings settings;
static char error[256];

static char *lookup(const char *name)
{
	return strcmp(name, variable) == 0 ? value : NULL;
}

static bool read_with(const char *name, char *text)
{
	variable = name;
	value = text;
	return sv_settings_read(&settings, lookup, error, sizeof(error));
}

static void empty_means_unset(sv_unused void **state)
{
	for (size_t i = 0; i < SV_SETTING_COUNT; i++) {
		assert_true(read_with(sv_setting_table[i].variable, ""));
		assert_int_equal(settings.devices, 1);
		assert_false(settings.fabric || settings.roce || settings.strict || settings.has_seed);
	}
}

static void flags_take_the_usual_words(sv_unused void **state)
{
	assert_true(read_with("SOFTVERBS_STRICT", "yes") && settings.strict);
	assert_true(read_with("SOFTVERBS_STRICT", "0") && !settings.strict);
	assert_false(read_with("SOFTVERBS_STRICT", "1,yes"));
	assert_string_equal(error, "--strict (SOFTVERBS_STRICT) must be 1 or 0, not '1,yes'");
}

static void numbers_are_whole_and_in_range(sv_unused void **state)
{
	static char *const wrong[] = { "0", "9", "-1", "2x", " 2", "0x", "4294967297" };

	assert_true(read_with("SOFTVERBS_DEVICES", "8") && settings.devices == 8);
	for (size_t i = 0; i < SV_COUNT(wrong); i++)
		assert_false(read_with("SOFTVERBS_DEVICES", wrong[i]));
	assert_true(read_with("SOFTVERBS_SEED", "0") && settings.has_seed && settings.seed == 0);
	assert_true(read_with("SOFTVERBS_SEED", "0xfF") && settings.seed == 255);
	assert_true(read_with("SOFTVERBS_SEED", "18446744073709551615") && settings.seed == UINT64_MAX);
	assert_false(read_with("SOFTVERBS_SEED", "18446744073709551616"));
}

static void roce_is_a_flag_or_a_list(sv_unused void **state)
{
	assert_true(read_with("SOFTVERBS_ROCE", "0") && !settings.roce);
	assert_true(read_with("SOFTVERBS_ROCE", "true"));
	assert_string_equal(settings.roce, "1");
	assert_true(read_with("SOFTVERBS_ROCE", "eth0,eth1"));
	assert_string_equal(settings.roce, "eth0,eth1");
	assert_false(read_with("SOFTVERBS_ROCE", "eth0,"));
	assert_false(read_with("SOFTVERBS_WIRE_ONLY", "1"));
}

static void flag_names_keep_unknown_bits_and_fit_the_buffer(sv_unused void **state)
{
	char text[SV_FLAG_NAMES_SIZE];

	assert_string_equal(sv_access_names(0, text, sizeof(text)), "0");
	assert_string_equal(sv_qp_mask_names(IBV_QP_STATE | IBV_QP_AV | 1U << 30, text, sizeof(text)),
			    "IBV_QP_STATE|IBV_QP_AV|0x40000000");
	assert_true(strlen(sv_qp_mask_names(~0U, text, sizeof(text))) < sizeof(text) - 1);
	assert_string_equal(sv_access_names(~0U, text, 8), "IBV_ACC");
	assert_string_equal(sv_status_name(IBV_WC_REM_ACCESS_ERR), "IBV_WC_REM_ACCESS_ERR");
	assert_string_equal(sv_qp_type_name(77), "unknown");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(empty_means_unset),
		cmocka_unit_test(flags_take_the_usual_words),
		cmocka_unit_test(numbers_are_whole_and_in_range),
		cmocka_unit_test(roce_is_a_flag_or_a_list),
		cmocka_unit_test(flag_names_keep_unknown_bits_and_fit_the_buffer),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
