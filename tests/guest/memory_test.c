/* Under --map-memory, registered memory still behaves as an allocator and fork() expect. */
#include "robust/crowd.h"

enum {
	MIB = 1 << 20
};

static void open_mapped(void)
{
	OK(setenv("SOFTVERBS_MAP_MEMORY", "1", 1));
	open_side();
}

static bool is_zero(const uint8_t *bytes, size_t length)
{
	return !bytes[0] && !memcmp(bytes, bytes + 1, length - 1);
}

BARE_TEST(mapped_pages_that_are_discarded_read_as_zeros)
{
	open_mapped();
	OK(madvise(here.rx + BUF / 4, BUF / 2, MADV_DONTNEED));
	CHECK(untouched(here.rx, BUF / 4) && untouched(here.rx + BUF - BUF / 4, BUF / 4));
	CHECK(is_zero(here.rx + BUF / 4, BUF / 2));
}

BARE_TEST(mapped_pages_that_a_file_has_replaced_are_not_discarded)
{
	int fd = scratch_file();

	open_mapped();
	OK(ftruncate(fd, BUF));
	CHECK(mmap(here.rx, BUF, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, fd, 0) == here.rx);
	fill(here.rx, BUF, 1);
	OK(madvise(here.rx, BUF, MADV_DONTNEED));
	CHECK(filled(here.rx, BUF, 1));
}

/* A registration cache keeps the region after free(). preloads.sh runs this with jemalloc. */
BARE_TEST(mapped_block_that_was_freed_comes_from_calloc_as_zeros)
{
	open_mapped();
	for (int round = 0; round < 4; round++) {
		uint8_t *volatile block = MADE(malloc(16UL * MIB));

		memset(block, GUARD, 16UL * MIB);
		MADE(ibv_reg_mr(here.pd, block, 16UL * MIB, ACCESS_ALL));
		free(block);
		block = MADE(calloc(16, MIB));
		CHECK(is_zero(block, 16UL * MIB));
		free(block);
	}
}

static void *sleep_for_ever(void *unused)
{
	for (;;)
		pause();
	return unused;
}

BARE_TEST(mapped_sparse_region_stays_sparse_in_a_fork)
{
	size_t length = 512UL * MIB;
	uint8_t *sparse = mmap(NULL, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	open_mapped();
	MADE(ibv_reg_mr(here.pd, sparse, length, ACCESS_ALL));
	sparse[MIB] = 1;
	OK(pthread_create(&(pthread_t){ 0 }, NULL, sleep_for_ever, NULL));

	long long before = resident();
	pid_t child = fork();

	if (!child) {
		sparse[0] = 2;
		_exit(sparse[MIB]++ != 1);
	}
	reap(child);
	CHECK(resident() - before < 64LL * MIB);
	CHECK(sparse[0] == 0 && sparse[MIB] == 1);
}
