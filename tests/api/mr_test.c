/* Memory regions: what can be registered, keys, iovas, re-registration and null regions. */
#include "harness/harness.h"

#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/shm.h>

static int reg_errno(void *addr, size_t length, unsigned access)
{
	struct ibv_mr *mr = ibv_reg_mr(here.pd, addr, length, access);

	if (!mr)
		return errno;
	CHECK(mr->addr == addr && mr->length == length && mr->pd == here.pd && mr->context == here.ctx);
	CHECK(mr->lkey != here.tx_mr->lkey && mr->rkey != here.tx_mr->rkey);
	return ibv_dereg_mr(mr);
}

TEST(mr_access_rules)
{
	size_t page = sysconf(_SC_PAGESIZE);
	uint8_t *pages = guarded_pages(3 * page);

	EQ(reg_errno(here.tx + 3, 100, 0), 0);
	EQ(reg_errno(here.tx, BUF, IBV_ACCESS_REMOTE_READ), 0);
	EQ(reg_errno(here.tx, 100, IBV_ACCESS_REMOTE_WRITE), EINVAL);
	EQ(reg_errno(here.tx, 100, IBV_ACCESS_REMOTE_ATOMIC), EINVAL);
	EQ(reg_errno(here.tx, 100, ACCESS_ALL | IBV_ACCESS_RELAXED_ORDERING), 0);
	EQ(reg_errno(here.tx, 100, IBV_ACCESS_OPTIONAL_FIRST << 5), 0);
	EQ(reg_errno(here.tx, 100, 1 << 15), EINVAL);
	EQ(reg_errno(here.tx, SIZE_MAX - 10, 0), EINVAL);
	EQ(reg_errno(NULL, 100, 0), EFAULT);
	OK(mprotect(pages + page, 2 * page, PROT_READ));
	EQ(reg_errno(pages, 3 * page, IBV_ACCESS_REMOTE_READ), 0);
	EQ(reg_errno(pages + page, page, IBV_ACCESS_LOCAL_WRITE), EFAULT);
	EQ(reg_errno(pages, page + 1, IBV_ACCESS_LOCAL_WRITE), EFAULT);
	OK(mprotect(pages + page, page, PROT_NONE));
	EQ(reg_errno(pages, 3 * page, 0), EFAULT);
	OK(munmap(pages + page, page));
	EQ(reg_errno(pages, 3 * page, 0), EFAULT);
	CHECK(untouched(pages, page));
}

static int compare_keys(const void *left, const void *right)
{
	uint32_t a = *(const uint32_t *)left, b = *(const uint32_t *)right;

	return (a > b) - (a < b);
}

TEST(mr_keys_differ_and_are_not_soon_reused)
{
	static uint32_t keys[2 * 2000];

	for (size_t i = 0; i < COUNT(keys); i += 2) {
		struct ibv_mr *mr = MADE(ibv_reg_mr(here.pd, here.tx, 8, ACCESS_ALL));

		keys[i] = mr->lkey;
		keys[i + 1] = mr->rkey;
		OK(ibv_dereg_mr(mr));
	}
	qsort(keys, COUNT(keys), sizeof(*keys), compare_keys);
	for (size_t i = 1; i < COUNT(keys); i++)
		CHECK(keys[i - 1] != keys[i]);
}

/* Both sides call it, B with the region. A writes all of it and reads it back. */
static void write_and_read_back(const struct conn *conn, struct target target, const void *bytes, uint32_t length)
{
	SHARE(B, target);
	if (on(A)) {
		fill(here.tx, length, length);
		EQ(conn_run(conn, rdma_request(IBV_WR_RDMA_WRITE, 1, target), tx_span(length)), IBV_WC_SUCCESS);
		EQ(conn_run(conn, rdma_request(IBV_WR_RDMA_READ, 2, target), span(here.rx_mr, 0, length)),
		   IBV_WC_SUCCESS);
		CHECK(filled(here.rx, length, length));
	}
	if (on(B))
		CHECK(filled(bytes, length, length));
}

static void *system_v_memory(size_t length)
{
	int id = shmget(IPC_PRIVATE, length, 0600);
	void *memory = shmat(id, NULL, 0);

	OK(shmctl(id, IPC_RMID, NULL));
	return memory;
}

PAIR_TEST(mr_covers_any_mapped_memory_in_place)
{
	enum {
		SIZE = 20000,
	};
	static uint8_t in_data[SIZE];
	uint8_t on_stack[SIZE], in_file[SIZE];
	int fd = scratch_file();
	uint8_t *heap = MADE(malloc(SIZE));
	uint8_t *places[] = {
		on_stack,
		heap,
		in_data,
		system_v_memory(SIZE),
		mmap(NULL, SIZE, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0),
	};
	struct conn conn = CONNECT(.type = IBV_QPT_RC);

	OK(ftruncate(fd, SIZE));
	OK(setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){ 0, 0 }));
	for (size_t i = 0; i < COUNT(places); i++) {
		struct ibv_mr *mr = am(B) ? MADE(ibv_reg_mr(here.pd, places[i] + 3, SIZE - 5, ACCESS_ALL)) : here.rx_mr;

		trying("place %zu", i);
		write_and_read_back(&conn, target_in(mr, 0), places[i] + 3, SIZE - 5);
		if (am(B)) {
			OK(ibv_dereg_mr(mr));
			CHECK(filled(places[i] + 3, SIZE - 5, SIZE - 5));
		}
	}
	EQ(pread(fd, in_file, SIZE, 0), SIZE);
	CHECK(am(A) || filled(in_file + 3, SIZE - 5, SIZE - 5));
	free(heap);
}

PROCESS_PAIR_TEST(mr_stays_with_both_parent_and_child_after_fork)
{
	struct conn conn = CONNECT(.type = IBV_QPT_RC);
	pid_t child;
	int sock;

	OK(ibv_fork_init());
	EQ(ibv_is_fork_initialized(), IBV_FORK_UNNEEDED);
	child = fork_peer(&sock);
	if (!child) {
		meet_over(sock);
		CHECK(untouched(here.rx, BUF));
		memset(here.rx, 0, BUF);
		_exit(0);
	}
	write_and_read_back(&conn, target_in(here.rx_mr, 0), here.rx, BUF);
	meet_over(sock);
	reap(child);
	CHECK(filled(here.rx, BUF, BUF));
	conn_prove(&conn);
}

/* Both sides call it. B's range is refused. */
static void expect_no_access(struct target target)
{
	struct conn conn = CONNECT(.type = IBV_QPT_RC);

	SHARE(B, target);
	if (on(A))
		EQ(conn_run(&conn, rdma_request(IBV_WR_RDMA_WRITE, 1, target), tx_span(8)), IBV_WC_REM_ACCESS_ERR);
	meet();
}

PAIR_TEST(mr_iova_replaces_the_address_at_both_ends)
{
	static const uint64_t iovas[] = { 0, 0x123000, UINT64_MAX - 2 * BUF + 1 };
	struct conn conn = CONNECT(.type = IBV_QPT_RC);

	for (size_t i = 0; i < COUNT(iovas); i++) {
		struct ibv_mr *mr = MADE(ibv_reg_mr_iova(here.pd, here.rx, BUF, iovas[i], ACCESS_ALL));

		CHECK(mr->addr == here.rx);
		write_and_read_back(&conn, (struct target){ iovas[i] + 100, mr->rkey }, here.rx + 100, 50000 + i);
		if (on(B))
			EQ(conn_run(&conn, rdma_request(IBV_WR_RDMA_WRITE, 1, there.tx),
				    (struct ibv_sge){ iovas[i] + 100, 77, mr->lkey }),
			   IBV_WC_SUCCESS);
		if (on(A))
			CHECK(filled(here.tx, 77, 50000 + i));
		expect_no_access(target_in(mr, 0));
	}
}

PAIR_TEST(mr_zero_based_counts_from_zero)
{
	struct ibv_mr *mr = region(8192, ACCESS_ALL | IBV_ACCESS_ZERO_BASED);
	struct conn conn = CONNECT(.type = IBV_QPT_RC);

	write_and_read_back(&conn, (struct target){ 0, mr->rkey }, mr->addr, 8192);
}

PAIR_TEST(mr_rereg_changes_range_rights_and_pd)
{
	struct ibv_pd *other = MADE(ibv_alloc_pd(here.ctx));
	struct ibv_mr *mr = region(8192, IBV_ACCESS_LOCAL_WRITE);
	struct conn conn = CONNECT(.type = IBV_QPT_RC);
	uint8_t *moved = guarded_pages(30000);
	struct target old = target_in(mr, 0);

	expect_no_access(old);
	OK(ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_ACCESS, NULL, NULL, 0, ACCESS_ALL));
	write_and_read_back(&conn, target_in(mr, 0), mr->addr, 8192);
	OK(ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_TRANSLATION, NULL, moved, 30000, 0));
	CHECK(mr->addr == moved && mr->length == 30000);
	write_and_read_back(&conn, target_in(mr, 0), moved, 30000);
	expect_no_access(old);
	OK(ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_PD, other, NULL, 0, 0));
	CHECK(mr->pd == other);
	EQ(ibv_dealloc_pd(other), EBUSY);
	expect_no_access(target_in(mr, 0));
	OK(ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_PD, here.pd, NULL, 0, 0));
	OK(ibv_dealloc_pd(other));

	EQ(ibv_rereg_mr(mr, 1 << 8, NULL, NULL, 0, 0), IBV_REREG_MR_ERR_INPUT);
	EQ(ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_TRANSLATION, NULL, NULL, 0, 0), IBV_REREG_MR_ERR_INPUT);
	CHECK(ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_ACCESS, NULL, NULL, 0, IBV_ACCESS_REMOTE_WRITE) < 0);
	write_and_read_back(&conn, target_in(mr, 0), moved, 29999);
}

PAIR_TEST(mr_null_reads_as_zeros_and_swallows_writes)
{
	enum {
		LENGTH = 70000,
	};
	struct ibv_mr *null = MADE(ibv_alloc_null_mr(here.pd));
	struct ibv_sge nowhere = { 0x1234, LENGTH, null->lkey };
	struct ibv_sge partly[] = { nowhere, rx_slot(0) };
	struct conn conn = CONNECT(.type = IBV_QPT_RC);

	EQ(null->length, SIZE_MAX);
	fill(here.tx, BUF, 1);
	conn_recv_list(&conn, 1, partly, COUNT(partly));
	if (on(A)) {
		EQ(conn_run(&conn, rdma_request(IBV_WR_RDMA_WRITE, 2, offset_by(there.rx, SLOT)), nowhere),
		   IBV_WC_SUCCESS);
		EQ(conn_run(&conn, rdma_request(IBV_WR_RDMA_READ, 3, there.tx), nowhere), IBV_WC_SUCCESS);
		EQ(conn_run(&conn, request(IBV_WR_SEND, 4), tx_span(LENGTH + SLOT)), IBV_WC_SUCCESS);
	}
	if (on(B)) {
		EQ(DONE(here.cq, 1).byte_len, LENGTH + SLOT);
		CHECK(!memcmp(here.rx, here.tx + LENGTH, SLOT));
		CHECK(!here.rx[SLOT] && !memcmp(here.rx + SLOT, here.rx + SLOT + 1, LENGTH - 1));
	}
	expect_no_access((struct target){ 0, null->rkey });
	OK(ibv_dereg_mr(null));
}

PAIR_TEST(mr_on_demand_follows_the_mapping)
{
	enum {
		SIZE = 65536,
	};
	uint8_t *pages = mmap(NULL, SIZE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	struct ibv_mr *explicit = MADE(ibv_reg_mr(here.pd, pages, SIZE, ACCESS_ALL | IBV_ACCESS_ON_DEMAND));
	struct ibv_mr *implicit = MADE(ibv_reg_mr(here.pd, NULL, SIZE_MAX, ACCESS_ALL | IBV_ACCESS_ON_DEMAND));
	struct conn conn = CONNECT(.type = IBV_QPT_RC);

	EQ(device_attr_ex().odp_caps.general_caps, IBV_ODP_SUPPORT | IBV_ODP_SUPPORT_IMPLICIT);
	for (int round = 0; round < 4; round++) {
		struct target target = { (uintptr_t)pages, (round % 2 ? implicit : explicit)->rkey };

		CHECK(mmap(pages, SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) ==
		      pages);
		write_and_read_back(&conn, target, pages, SIZE - round);
		meet();
		OK(mprotect(pages, SIZE, PROT_NONE));
		expect_no_access(target);
	}
}

TEST(mr_advice_is_only_for_on_demand_regions)
{
	struct ibv_mr *lazy = region(8192, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_ON_DEMAND);
	struct ibv_sge good = span(lazy, 0, 8192), outside = span(lazy, 1, 8192), pinned = tx_span(8);
	struct ibv_sge read_only = span(region(8192, IBV_ACCESS_ON_DEMAND), 0, 8);
	const uint32_t flush = IBV_ADVISE_MR_FLAG_FLUSH;

	OK(ibv_advise_mr(here.pd, IBV_ADVISE_MR_ADVICE_PREFETCH, 0, &good, 1));
	OK(ibv_advise_mr(here.pd, IBV_ADVISE_MR_ADVICE_PREFETCH_WRITE, flush, &good, 1));
	OK(ibv_advise_mr(here.pd, IBV_ADVISE_MR_ADVICE_PREFETCH_NO_FAULT, flush, &good, 1));
	CHECK(untouched(lazy->addr, 8192));
	EQ(ibv_advise_mr(here.pd, IBV_ADVISE_MR_ADVICE_PREFETCH, flush, &outside, 1), EFAULT);
	CHECK(ibv_advise_mr(here.pd, IBV_ADVISE_MR_ADVICE_PREFETCH, flush, &pinned, 1) > 0);
	CHECK(ibv_advise_mr(here.pd, IBV_ADVISE_MR_ADVICE_PREFETCH_WRITE, flush, &read_only, 1) > 0);
	EQ(ibv_advise_mr(here.pd, IBV_ADVISE_MR_ADVICE_PREFETCH, flush << 1, &good, 1), EINVAL);
	EQ(ibv_advise_mr(here.pd, 99, flush, &good, 1), EOPNOTSUPP);
}

PAIR_TEST(mr_over_device_memory)
{
	struct ibv_alloc_dm_attr attr = { .length = device_attr_ex().max_dm_size + 1 };
	struct conn conn = CONNECT(.type = IBV_QPT_RC);
	struct target target;
	struct ibv_dm *dm;
	struct ibv_mr *mr;

	CHECK(!ibv_alloc_dm(here.ctx, &attr));
	attr.length = 8192;
	dm = MADE(ibv_alloc_dm(here.ctx, &attr));
	REFUSED(ibv_reg_dm_mr(here.pd, dm, 0, 8192, ACCESS_ALL), EINVAL);
	REFUSED(ibv_reg_dm_mr(here.pd, dm, 4096, 4100, ACCESS_ALL | IBV_ACCESS_ZERO_BASED), EINVAL);
	mr = MADE(ibv_reg_dm_mr(here.pd, dm, 4096, 4096, ACCESS_ALL | IBV_ACCESS_ZERO_BASED));
	CHECK(ibv_memcpy_to_dm(dm, 8188, here.tx, 8) && ibv_memcpy_from_dm(here.rx, dm, UINT64_MAX - 3, 8));
	fill(here.tx, 4096, 1);
	OK(ibv_memcpy_to_dm(dm, 4096, here.tx, 4096));
	target = (struct target){ 0, mr->rkey };
	SHARE(B, target);
	if (on(A))
		EQ(conn_run(&conn, rdma_request(IBV_WR_RDMA_WRITE, 1, offset_by(target, 2000)),
			    (struct ibv_sge){ 0, 2000, mr->lkey }),
		   IBV_WC_SUCCESS);
	if (on(B)) {
		OK(ibv_memcpy_from_dm(here.rx, dm, 4096, 4096));
		CHECK(filled(here.rx, 2000, 1) && filled(here.rx + 2000, 2000, 1));
	}
	EQ(ibv_free_dm(dm), EBUSY);
	OK(ibv_dereg_mr(mr));
	OK(ibv_free_dm(dm));
}
