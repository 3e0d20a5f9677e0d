/* Moving registered pages into the shared file and out again. A second mapping of the file plays the peer. */
#include "os/pages.h"
#include "os/remap.h"
#include "support/unit.h"

#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#define PAGE ((size_t)getpagesize())
#define PAGES 16

static struct sv_extents extents;
static struct sv_pages *pages;
static char *memory;
static bool held_off;
static unsigned background_threads; /* a sanitizer's */
static const char owner_a, owner_b;

static void hold_off(bool on)
{
	assert_int_not_equal(held_off, on);
	held_off = on;
}

static void between_steps(void)
{
}

static unsigned own_threads(void)
{
	return background_threads;
}

static char *map(void *address, size_t length, int flags)
{
	char *mapped = mmap(address, length, PROT_READ | PROT_WRITE, flags | MAP_ANONYMOUS, -1, 0);

	assert_ptr_not_equal(mapped, MAP_FAILED);
	return mapped;
}

static void *do_nothing(void *unused)
{
	return unused;
}

static int set_up(void **state)
{
	(void)state;
	while (sv_thread_count() > 1 + background_threads)
		usleep(1000); /* a joined thread is listed a little longer */
	extents.count = 0;
	pages = sv_pages_open(&extents, (struct sv_pages_user){ hold_off, own_threads, between_steps });
	memory = map(NULL, PAGES * PAGE, MAP_PRIVATE);
	for (size_t i = 0; i < PAGES; i++)
		memset(memory + i * PAGE, 'a' + (int)i, PAGE);
	return !pages;
}

static size_t file_bytes(void)
{
	struct stat status;

	assert_int_equal(fstat(pages->fd, &status), 0);
	return (size_t)status.st_blocks * 512;
}

static int tear_down(void **state)
{
	(void)state;
	sv_pages_release(pages, &owner_a);
	sv_pages_release(pages, &owner_b);
	assert_int_equal(extents.count, 0);
	assert_int_equal(pages->moved_bytes, 0);
	assert_false(held_off);
	sv_pages_close(pages);
	return munmap(memory, PAGES * PAGE);
}

static void hold(const void *owner, const void *address, size_t length)
{
	sv_pages_hold(pages, owner, (uintptr_t)address, length);
	assert_false(held_off);
}

/* One letter for each page of `memory`: m if it has moved. */
static void expect_moved(const char *picture)
{
	char seen[PAGES + 1] = "";

	for (size_t i = 0; i < PAGES; i++) {
		uintptr_t address = (uintptr_t)memory + i * PAGE;
		uint32_t index = sv_extents_search(&extents, extents.count, address);

		seen[i] = index < extents.count && extents.at[index].start <= address ? 'm' : '.';
	}
	assert_string_equal(seen, picture);
}

static void expect_letters(const char *at, size_t first, size_t count)
{
	for (size_t i = 0; i < count * PAGE; i++)
		assert_int_equal(at[i], 'a' + first + i / PAGE);
}

static char *peer_view(void)
{
	const struct sv_extent *extent = &extents.at[0];
	char *view = mmap(NULL, extent->end - extent->start, PROT_READ | PROT_WRITE, MAP_SHARED, pages->fd,
			  (off_t)sv_extent_offset(extent));

	assert_true(extents.count && view != MAP_FAILED);
	return view;
}

static struct sv_mapping mapping_at(const void *address)
{
	struct sv_mappings walk;
	struct sv_mapping mapping;

	sv_mappings_start(&walk, pages->mappings_fd, (uintptr_t)address);
	assert_true(sv_mappings_next(&walk, &mapping));
	return mapping;
}

static void only_inner_pages_move_and_a_peer_shares_them(void **state)
{
	(void)state;
	hold(&owner_a, memory + 1, 5 * PAGE);
	expect_moved(".mmmm...........");
	expect_letters(memory, 0, PAGES);

	char *view = peer_view();

	expect_letters(view, 1, 4);
	view[7] = '!';
	assert_int_equal(memory[PAGE + 7], '!');
}

static void release_leaves_one_plain_mapping_that_the_peer_cannot_reach(void **state)
{
	(void)state;
	hold(&owner_a, memory + 2 * PAGE, 4 * PAGE);

	char *view = peer_view();

	sv_pages_release(pages, &owner_a);
	assert_int_equal(file_bytes(), 0);
	assert_true(mapping_at(memory).plain && mapping_at(memory).end >= (uintptr_t)memory + PAGES * PAGE);

	/* Nor when the same pages are registered again. */
	hold(&owner_a, memory + 2 * PAGE, 4 * PAGE);
	memset(view, '!', 4 * PAGE);
	expect_letters(memory, 0, PAGES);
}

static void overlapping_regions_keep_exactly_their_own_pages(void **state)
{
	(void)state;
	hold(&owner_a, memory, 8 * PAGE);
	hold(&owner_b, memory + 6 * PAGE, 6 * PAGE);
	expect_moved("mmmmmmmmmmmm....");
	sv_pages_release(pages, &owner_a);
	expect_moved("......mmmmmm....");
	hold(&owner_a, memory + 6 * PAGE, 6 * PAGE);
	sv_pages_release(pages, &owner_b);
	expect_moved("......mmmmmm....");
	expect_letters(memory, 0, PAGES);
}

static void untouched_pages_take_no_memory(void **state)
{
	size_t length = 256 << 20;
	char *sparse = map(NULL, length, MAP_PRIVATE);

	(void)state;
	madvise(sparse, length, MADV_NOHUGEPAGE);
	sparse[0] = sparse[length / 2] = sparse[length - 1] = 1;
	hold(&owner_a, sparse, length);
	assert_int_equal(pages->moved_bytes, length);
	assert_in_range(file_bytes(), 3 * PAGE, length / 16);
	sv_pages_release(pages, &owner_a);
	assert_true(sparse[0] && sparse[length / 2] && sparse[length - 1] && !sparse[PAGE]);
	munmap(sparse, length);
}

static void stacks_and_shared_and_read_only_memory_stay(void **state)
{
	(void)state;
	hold(&owner_a, (char *)__builtin_frame_address(0) - 3 * PAGE, 3 * PAGE);
	assert_int_equal(extents.count, 0);
	map(memory + 2 * PAGE, 2 * PAGE, MAP_SHARED | MAP_FIXED);
	assert_int_equal(mprotect(memory + 6 * PAGE, PAGE, PROT_READ), 0);
	hold(&owner_b, memory, 10 * PAGE);
	expect_moved("mm..mm.mmm......");
}

static char *side_stack;
#define SIDE_STACK_BYTES (256 << 10)

static void hold_side_stack(int number)
{
	(void)number;
	sv_pages_hold(pages, &owner_a, (uintptr_t)side_stack, SIDE_STACK_BYTES);
}

static void a_running_stack_in_plain_memory_stays(void **state)
{
	struct sigaction action = { .sa_handler = hold_side_stack, .sa_flags = SA_ONSTACK };
	stack_t before;

	(void)state;
	side_stack = map(NULL, SIDE_STACK_BYTES, MAP_PRIVATE);
	assert_int_equal(sigaltstack(&(stack_t){ .ss_sp = side_stack, .ss_size = SIDE_STACK_BYTES }, &before), 0);
	sigaction(SIGUSR1, &action, NULL);
	raise(SIGUSR1);
	sigaltstack(&before, NULL);
	assert_int_equal(pages->hold_count, 1);
	assert_int_equal(extents.count, 0);
}

static atomic_bool stop;
static atomic_ulong rounds;

/* Counts in every page, by its own stores and by the kernel's. */
static void *count_everywhere(void *failed)
{
	int ends[2];

	*(bool *)failed = pipe(ends);
	for (; !stop; rounds++) {
		for (size_t i = 0; i < PAGES; i++) {
			unsigned long *count = (unsigned long *)(memory + i * PAGE), next = *count + 1;

			if (i % 2)
				*count = next;
			else if (write(ends[1], &next, sizeof(next)) < 0 || read(ends[0], count, sizeof(next)) < 0)
				*(bool *)failed = true;
		}
	}
	close(ends[0]);
	close(ends[1]);
	return NULL;
}

static void other_threads_lose_no_store(void **state)
{
	for (int attempt = 0; attempt < 20; attempt++) {
		pthread_t thread;
		bool failed;

		memset(memory, 0, PAGES * PAGE);
		stop = false;
		rounds = 0;
		hold(&owner_a, memory, 12 * PAGE);

		char *view = peer_view();

		assert_int_equal(pthread_create(&thread, NULL, count_everywhere, &failed), 0);
		while (!rounds)
			sched_yield();
		hold(&owner_b, memory + 12 * PAGE, 4 * PAGE);
		expect_moved("mmmmmmmmmmmm....");
		sv_pages_release(pages, &owner_a);
		assert_int_equal(file_bytes(), 0);
		memset(view, '!', 12 * PAGE);
		stop = true;
		pthread_join(thread, NULL);
		assert_false(failed);
		for (size_t i = 0; i < PAGES; i++)
			assert_int_equal(*(unsigned long *)(memory + i * PAGE), rounds);
		munmap(view, 12 * PAGE);
		tear_down(state);
		set_up(state);
	}
}

static volatile sig_atomic_t ticks;

static void tick(int number)
{
	(void)number;
	++*(volatile int *)memory;
	ticks++;
}

static void a_signal_handler_loses_no_store(void **state)
{
	(void)state;
	*(int *)memory = 0;
	signal(SIGALRM, tick);
	setitimer(ITIMER_REAL, &(struct itimerval){ { 0, 100 }, { 0, 100 } }, NULL);
	while (ticks < 300) {
		hold(&owner_a, memory, PAGES * PAGE);
		sv_pages_release(pages, &owner_a);
	}
	setitimer(ITIMER_REAL, &(struct itimerval){ 0 }, NULL);
	signal(SIGALRM, SIG_IGN);
	assert_int_equal(*(volatile int *)memory, ticks);
}

static void a_child_forked_while_parked_has_its_own_pages(void **state)
{
	int status;

	(void)state;
	hold(&owner_a, memory, 8 * PAGE);
	sv_pages_park(pages);
	assert_true(held_off);

	pid_t child = fork();

	if (!child) {
		bool kept = memory[PAGE] == 'b';

		memset(memory, '!', PAGES * PAGE);
		_exit(!kept);
	}
	sv_pages_unpark(pages);
	assert_int_equal(waitpid(child, &status, 0), child);
	assert_int_equal(status, 0);
	expect_moved("mmmmmmmm........");
	expect_letters(memory, 0, PAGES);
}

static void memory_mapped_in_a_regions_place_is_left_alone(void **state)
{
	(void)state;
	hold(&owner_a, memory, 8 * PAGE);
	memset(map(memory + 2 * PAGE, 2 * PAGE, MAP_PRIVATE | MAP_FIXED), '!', 2 * PAGE);
	assert_int_equal(munmap(memory + 6 * PAGE, PAGE), 0);
	sv_pages_release(pages, &owner_a);
	expect_letters(memory, 0, 2);
	assert_int_equal(memory[3 * PAGE], '!');
	expect_letters(memory + 4 * PAGE, 4, 2);
	expect_letters(memory + 7 * PAGE, 7, 9);
	assert_int_equal(file_bytes(), 0);
}

static void a_new_region_never_inherits_a_forgotten_ones_pages(void **state)
{
	(void)state;
	hold(&owner_a, memory, 4 * PAGE);
	map(memory, 4 * PAGE, MAP_PRIVATE | MAP_FIXED);
	hold(&owner_b, memory, 2 * PAGE);
	expect_moved("mm..............");
	peer_view()[0] = '!';
	assert_int_equal(memory[0], '!');

	map(memory, 4 * PAGE, MAP_PRIVATE | MAP_FIXED);
	sv_pages_verify(pages, (uintptr_t)memory + 100, 8);
	expect_moved("................");
}

static void a_changed_protection_is_kept(void **state)
{
	(void)state;
	hold(&owner_a, memory, 4 * PAGE);
	assert_int_equal(mprotect(memory + PAGE, PAGE, PROT_READ), 0);
	sv_pages_release(pages, &owner_a);
	assert_int_equal(mapping_at(memory + PAGE).protection, PROT_READ);
	assert_true(mapping_at(memory + PAGE).plain);
	expect_letters(memory, 0, PAGES);
}

static void a_region_grown_by_mremap_aliases_nothing(void **state)
{
	(void)state;
	hold(&owner_a, memory, 2 * PAGE);
	hold(&owner_b, memory + 2 * PAGE, 2 * PAGE);

	char *grown = mremap(memory, 2 * PAGE, 4 * PAGE, MREMAP_MAYMOVE);

	assert_ptr_not_equal(grown, MAP_FAILED);
	assert_int_equal(grown[2 * PAGE], 0);
	grown[2 * PAGE] = '!';
	expect_letters(memory + 2 * PAGE, 2, 2);
	sv_pages_release(pages, &owner_a);
	expect_letters(grown, 0, 2);
	assert_int_equal(grown[2 * PAGE], '!');
	assert_true(mapping_at(grown).plain);
}

static void realloc_and_free_work_on_a_registered_block(void **state)
{
	(void)state;
	for (size_t length = 5 * PAGE; length <= 500 * PAGE; length *= 10) {
		char *block = memset(malloc(length), '!', length);

		hold(&owner_a, block, length);
		assert_int_not_equal(extents.count, 0);
		block = realloc(block, 8 * length);
		sv_pages_release(pages, &owner_a);
		assert_true(block[0] == '!' && !memcmp(block, block + 1, length - 1));
		free(block);
	}
}

/* The difference from ordinary memory that remains, and that the manual names. */
static void madv_dontneed_keeps_the_data_until_release(void **state)
{
	(void)state;
	hold(&owner_a, memory, PAGE);
	assert_int_equal(madvise(memory, PAGE, MADV_DONTNEED), 0);
	assert_int_equal(memory[0], 'a');
	sv_pages_release(pages, &owner_a);
	assert_int_equal(madvise(memory, PAGE, MADV_DONTNEED), 0);
	assert_int_equal(memory[0], 0);
}

static void the_count_and_the_size_are_capped(void **state)
{
	size_t count = SV_MAX_HOLDS + 10, length = 6 * SV_MAX_EXTENT_BYTES;
	char *area = map(NULL, length, MAP_PRIVATE | MAP_NORESERVE);

	(void)state;
	for (size_t i = 0; i < count; i++)
		hold(area + i, area + 2 * i * PAGE, PAGE);
	assert_int_equal(extents.count, SV_MAX_EXTENTS);
	for (size_t i = 0; i < count; i++)
		sv_pages_release(pages, area + i);

	map(area, length, MAP_PRIVATE | MAP_NORESERVE | MAP_FIXED);
	hold(&owner_a, area, SV_MAX_EXTENT_BYTES + PAGE);
	assert_int_equal(extents.count, 0);
	for (size_t i = 0; i < 6; i++)
		hold(area + i, area + i * SV_MAX_EXTENT_BYTES, SV_MAX_EXTENT_BYTES);
	assert_int_equal(pages->moved_bytes, SV_MAX_MOVED_BYTES);
	for (size_t i = 0; i < 6; i++)
		sv_pages_release(pages, area + i);
	sv_pages_release(pages, &owner_a);
	munmap(area, length);
}

static void a_file_size_limit_turns_it_off_without_a_signal(void **state)
{
	struct rlimit before;

	(void)state;
	getrlimit(RLIMIT_FSIZE, &before);
	setrlimit(RLIMIT_FSIZE, &(struct rlimit){ 1 << 30, before.rlim_max });

	struct sv_pages *limited = sv_pages_open(&extents, pages->user);

	setrlimit(RLIMIT_FSIZE, &before);
	assert_null(limited);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(only_inner_pages_move_and_a_peer_shares_them),
		TEST(release_leaves_one_plain_mapping_that_the_peer_cannot_reach),
		TEST(overlapping_regions_keep_exactly_their_own_pages),
		TEST(untouched_pages_take_no_memory),
		TEST(stacks_and_shared_and_read_only_memory_stay),
		TEST(a_running_stack_in_plain_memory_stays),
		TEST(other_threads_lose_no_store),
		TEST(a_signal_handler_loses_no_store),
		TEST(a_child_forked_while_parked_has_its_own_pages),
		TEST(memory_mapped_in_a_regions_place_is_left_alone),
		TEST(a_new_region_never_inherits_a_forgotten_ones_pages),
		TEST(a_changed_protection_is_kept),
		TEST(a_region_grown_by_mremap_aliases_nothing),
		TEST(realloc_and_free_work_on_a_registered_block),
		TEST(madv_dontneed_keeps_the_data_until_release),
		TEST(the_count_and_the_size_are_capped),
		TEST(a_file_size_limit_turns_it_off_without_a_signal),
	};
	pthread_t thread;

#ifdef __SANITIZE_THREAD__
	background_threads = 1;
#endif
	/* TSan starts its own thread along with the program's first. */
	if (pthread_create(&thread, NULL, do_nothing, NULL) || pthread_join(thread, NULL))
		return 1;
	return cmocka_run_group_tests(tests, NULL, NULL);
}
