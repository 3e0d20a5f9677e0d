/* Both ways of walking the process's mappings. */
#include "os/mappings.h"
#include "support/unit.h"

#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

static struct sv_mapping mapping_at(void **state, const void *address)
{
	int fd = sv_mappings_open();
	struct sv_mappings walk;
	struct sv_mapping mapping;

	sv_mappings_start(&walk, fd, (uintptr_t)address);
	walk.as_text = *state != NULL;
	assert_true(sv_mappings_next(&walk, &mapping));
	close(fd);
	return mapping;
}

static void anonymous_memory_is_plain_and_the_stack_is_not(void **state)
{
	size_t page = (size_t)getpagesize();
	char *memory = mmap(NULL, 3 * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	assert_int_equal(mprotect(memory + page, page, PROT_READ | PROT_WRITE), 0);

	struct sv_mapping mapping = mapping_at(state, memory + page + 5);

	assert_ptr_equal(mapping.start, memory + page);
	assert_ptr_equal(mapping.end, memory + 2 * page);
	assert_int_equal(mapping.protection, PROT_READ | PROT_WRITE);
	assert_true(mapping.plain);
	assert_false(mapping_at(state, __builtin_frame_address(0)).plain);
	munmap(memory, 3 * page);
}

static void a_file_with_a_long_name_is_identified(void **state)
{
	size_t page = (size_t)getpagesize();
	char name[240] = "";
	struct stat status;
	int fd = memfd_create(memset(name, 'n', sizeof(name) - 1), 0);
	char *memory = mmap(NULL, page, PROT_READ, MAP_SHARED, fd, (off_t)(7 * page));
	struct sv_mapping mapping = mapping_at(state, memory);

	assert_int_equal(fstat(fd, &status), 0);
	assert_int_equal(mapping.inode, status.st_ino);
	assert_int_equal(mapping.device, status.st_dev);
	assert_int_equal(mapping.offset, 7 * page);
	assert_int_equal(mapping.protection, PROT_READ);
	assert_true(mapping.shared && !mapping.plain);
	munmap(memory, page);
	close(fd);
}

static void a_whole_walk_ascends_and_ends(void **state)
{
	int fd = sv_mappings_open();
	struct sv_mappings walk;
	struct sv_mapping mapping;
	uint64_t last = 0;

	sv_mappings_start(&walk, fd, 0);
	walk.as_text = *state != NULL;
	while (sv_mappings_next(&walk, &mapping)) {
		assert_true(last <= mapping.start && mapping.start < mapping.end);
		last = mapping.end;
	}
	assert_false(walk.failed);
	assert_true(last > (uintptr_t)__builtin_frame_address(0));
	close(fd);
}

static int read_as_text(void **state)
{
	*state = state;
	return 0;
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(anonymous_memory_is_plain_and_the_stack_is_not),
		cmocka_unit_test(a_file_with_a_long_name_is_identified),
		cmocka_unit_test(a_whole_walk_ascends_and_ends),
	};

	return cmocka_run_group_tests_name("by query", tests, NULL, NULL) +
	       cmocka_run_group_tests_name("as text", tests, read_as_text, NULL);
}
