/* Which directory a fabric gets, and which it refuses. Runs in a scratch directory. */
#include "support/unit.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "os/fabric_dir.h"

static char path[PATH_MAX], error[PATH_MAX];

static int open_fabric(const char *fabric, const char *roce)
{
	struct sv_settings settings = { .fabric = fabric, .roce = roce };

	return sv_fabric_dir(&settings, path, sizeof(path), error, sizeof(error));
}

static void make(const char *name, mode_t mode)
{
	assert_int_equal(mkdir(name, mode), 0);
	assert_int_equal(chmod(name, mode), 0);
}

static void assert_private(void)
{
	struct stat st;

	assert_int_equal(lstat(path, &st), 0);
	assert_int_equal(st.st_mode & ~S_ISGID, S_IFDIR | 0700);
	assert_int_equal(st.st_uid, geteuid());
}

static void a_missing_directory_is_made_with_its_parents(sv_unused void **state)
{
	assert_int_equal(open_fabric("./a/b/c", NULL), 0);
	assert_string_equal(path, "./a/b/c");
	assert_private();
}

static void an_open_directory_gets_a_private_one_inside(sv_unused void **state)
{
	make("open", 0755);
	assert_int_equal(open_fabric("./open", NULL), 0);
	assert_non_null(strstr(path, "./open/softverbs-"));
	assert_private();
}

static void a_taken_name_is_passed_over_even_once_it_is_free(sv_unused void **state)
{
	char taken[PATH_MAX], fallback[PATH_MAX];

	make("shared", 01777);
	make("bait", 0700);
	assert_int_equal(open_fabric("./shared", NULL), 0);
	memcpy(taken, path, sizeof(path));
	assert_int_equal(rmdir(taken), 0);
	assert_int_equal(symlink("../bait", taken), 0);

	assert_int_equal(open_fabric("./shared", NULL), 0);
	assert_string_not_equal(path, taken);
	assert_private();
	memcpy(fallback, path, sizeof(path));
	assert_int_equal(unlink(taken), 0);
	assert_int_equal(open_fabric("./shared", NULL), 0);
	assert_string_equal(path, fallback);
}

static void what_cannot_be_trusted_or_used_is_refused(sv_unused void **state)
{
	make("loose", 0777);
	assert_int_equal(open_fabric("./loose", NULL), EACCES);
	assert_non_null(strstr(error, "other users"));
	assert_int_equal(close(creat("file", 0600)), 0);
	assert_int_equal(open_fabric("./file", NULL), ENOTDIR);
	assert_non_null(strstr(error, "./file"));
	assert_int_equal(sv_fabric_dir(&(struct sv_settings){ .fabric = "./too-long" }, path, 4, error, sizeof(error)),
			 ENAMETOOLONG);
}

static void under_roce_each_network_namespace_has_its_own(sv_unused void **state)
{
	char expected[64];
	struct stat st;

	assert_int_equal(stat("/proc/self/ns/net", &st), 0);
	snprintf(expected, sizeof(expected), "./hosts/net-%llu", (unsigned long long)st.st_ino);
	assert_int_equal(open_fabric("./hosts", "1"), 0);
	assert_string_equal(path, expected);
	assert_private();
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_missing_directory_is_made_with_its_parents),
		cmocka_unit_test(an_open_directory_gets_a_private_one_inside),
		cmocka_unit_test(a_taken_name_is_passed_over_even_once_it_is_free),
		cmocka_unit_test(what_cannot_be_trusted_or_used_is_refused),
		cmocka_unit_test(under_roce_each_network_namespace_has_its_own),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
