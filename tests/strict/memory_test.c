/* --strict knows the memory behind a key. */
#include "found.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>

enum {
	SIZE = 128 * 1024, /* two of the largest pages */
	HALF = SIZE / 2,
};

static void write_from(struct ibv_qp *qp, const struct ibv_mr *mr, size_t offset)
{
	OK(post(qp, rdma_request(IBV_WR_RDMA_WRITE, 7, there.rx), span(mr, offset, 64)));
	DONE(here.cq, 7);
}

static void write_to(struct ibv_qp *qp, struct target target)
{
	OK(post(qp, rdma_request(IBV_WR_RDMA_WRITE, 7, target), tx_span(64)));
	DONE(here.cq, 7);
}

static void map_over(void *address, size_t length)
{
	CHECK(mmap(address, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) == address);
}

static __attribute__((noinline)) void recycle(void *address, size_t length)
{
	OK(munmap(address, length));
	map_over(address, length);
}

BARE_TEST(strict_finds_a_key_whose_pages_were_replaced_but_only_where_it_is_used)
{
	struct ibv_qp *qp = strict_qp();
	struct ibv_mr *mr = region(SIZE, ACCESS_ALL);

	recycle((char *)mr->addr + HALF, HALF);
	write_from(qp, mr, 0);
	SILENT();
	write_from(qp, mr, HALF);
	FOUND("IBV_WR_RDMA_WRITE wr_id 7 uses memory that was");
	SAID("64 bytes at %p, with lkey 0x%x", (void *)((char *)mr->addr + HALF), mr->lkey);
	SAID("backtrace of the registration");
	SAID(" recycle");
}

BARE_TEST(strict_allows_a_late_deregistration_and_a_new_region_at_the_address)
{
	struct ibv_qp *qp = strict_qp();
	struct ibv_mr *old = region(SIZE, ACCESS_ALL);

	recycle(old->addr, SIZE);
	write_from(qp, MADE(ibv_reg_mr(here.pd, old->addr, SIZE, ACCESS_ALL)), 0);
	OK(ibv_dereg_mr(old));
	SILENT();
}

BARE_TEST(strict_finds_purged_pages_under_an_rkey_and_a_window)
{
	struct ibv_qp *qp = strict_qp();
	struct ibv_mr *mr = region(SIZE, ACCESS_ALL | IBV_ACCESS_MW_BIND);
	struct ibv_mw *mw = MADE(ibv_alloc_mw(here.pd, IBV_MW_TYPE_1));

	OK(madvise(mr->addr, HALF, MADV_DONTNEED));
	write_to(qp, target_in(mr, 0));
	FOUND("the peer's WRITE uses memory that was purged");
	SAID("rkey 0x%x", mr->rkey);
	OK(ibv_bind_mw(qp, mw,
		       &(struct ibv_mw_bind){ 1, IBV_SEND_SIGNALED, { mr, (uintptr_t)mr->addr, SIZE, REMOTE_ALL } }));
	DONE(here.cq, 1);
	OK((int)syscall(SYS_madvise, (char *)mr->addr + HALF, HALF, MADV_DONTNEED));
	write_to(qp, (struct target){ (uintptr_t)mr->addr + HALF, mw->rkey });
	SAID("rkey 0x%x", mw->rkey);
}

BARE_TEST(strict_allows_purging_shared_and_on_demand_memory)
{
	struct ibv_qp *qp = strict_qp();
	void *shared = mmap(NULL, SIZE, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	struct ibv_mr *mrs[] = { MADE(ibv_reg_mr(here.pd, shared, SIZE, ACCESS_ALL)),
				 region(SIZE, ACCESS_ALL | IBV_ACCESS_ON_DEMAND) };

	for (size_t i = 0; i < COUNT(mrs); i++) {
		OK(madvise(mrs[i]->addr, SIZE, MADV_DONTNEED));
		write_from(qp, mrs[i], 0);
	}
	SILENT();
}

BARE_TEST(strict_finds_a_receive_in_replaced_pages)
{
	struct ibv_qp *qp = strict_qp();
	struct ibv_mr *mr = region(SIZE, ACCESS_ALL);

	map_over(mr->addr, SIZE);
	post_recv(qp, 3, span(mr, 0, 64));
	FOUND("receive wr_id 3 uses memory that was replaced");
}

/* A sanitizer's allocator comes before the hooks. */
#if !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__)
static struct ibv_mr *freed_block(size_t size)
{
	void *block = MADE(malloc(size));
	struct ibv_mr *mr = MADE(ibv_reg_mr(here.pd, block, size, ACCESS_ALL));
	static void *volatile neighbour; /* keeps the block from joining the top of the heap */

	neighbour = malloc(size);
	CHECK(neighbour != NULL);
	free(mr->addr);
	return mr;
}

BARE_TEST(strict_finds_a_transfer_into_a_freed_block)
{
	struct ibv_qp *qp = strict_qp();

	write_to(qp, there.rx); /* so that the device has made its own allocations */
	write_to(qp, target_in(freed_block(HALF), HALF - 1024));
	FOUND("uses memory that was freed");
	SAID("backtrace of free");
}

BARE_TEST(strict_allows_a_cached_key_for_a_block_that_was_allocated_again)
{
	struct ibv_qp *qp = strict_qp();
	struct ibv_mr *mr = freed_block(1000);

	CHECK(malloc(1000) == mr->addr);
	write_from(qp, mr, 0);
	SILENT();
}

BARE_TEST(strict_finds_a_large_block_that_free_gave_back_to_the_kernel)
{
	struct ibv_qp *qp = strict_qp();
	struct ibv_mr *mr = freed_block(4 << 20);
	uintptr_t page = (uintptr_t)getpagesize();

	map_over((void *)((uintptr_t)mr->addr & ~(page - 1)), 2 * page);
	write_from(qp, mr, 0);
	FOUND("uses memory that was unmapped");
	SAID("backtrace of free");
}
#endif

BARE_TEST(strict_warns_once_of_more_than_memlock_allows)
{
	struct rlimit limit;

	strict_qp();
	OK(getrlimit(RLIMIT_MEMLOCK, &limit));
	limit.rlim_cur = 2 * BUF + 2 * SIZE;
	OK(setrlimit(RLIMIT_MEMLOCK, &limit));
	for (int i = 0; i < 3; i++)
		OK(ibv_dereg_mr(region(SIZE, ACCESS_ALL)));
	region(4 * SIZE, ACCESS_ALL | IBV_ACCESS_ON_DEMAND);
	SILENT();
	region(3 * SIZE, ACCESS_ALL);
	region(SIZE, ACCESS_ALL);
	WARNED("RLIMIT_MEMLOCK is %d", 2 * BUF + 2 * SIZE);
	EQ(times_said("RLIMIT_MEMLOCK"), 1);
}
