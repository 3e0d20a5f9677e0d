/* --map-memory between two processes, through the verbs. A is the initiator and B the target. */
#include "api/harness/harness.h"
#include "api/harness/host.h"
#include "os/restartable.h"
#include "os/tasks.h"

#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/mman.h>

enum {
	LENGTH = 100
};

static enum ibv_wc_status run(const struct conn *conn, enum ibv_wr_opcode opcode, struct target target, uint32_t length)
{
	return conn_run(conn, rdma_request(opcode, 0, target), tx_span(length));
}

/* The first use of an extent goes the ordinary way. */
static void start_using(const struct conn *conn, struct target target)
{
	for (int i = 0; i < 3; i++)
		EQ(conn_run(conn, rdma_request(IBV_WR_RDMA_READ, 0, target), rx_slot(0)), IBV_WC_SUCCESS);
}

static struct conn connect_and_use(void)
{
	struct conn conn = CONNECT(.type = IBV_QPT_RC);

	conn_prove(&conn);
	if (on(A))
		start_using(&conn, offset_by(there.rx, BUF / 2));
	meet();
	return conn;
}

static pid_t pid_of(enum role role)
{
	pid_t pid = getpid();

	SHARE(role, pid);
	return pid;
}

static bool is_stopped(pid_t pid)
{
	char path[40], stat[200] = "";
	FILE *file;

	snprintf(path, sizeof(path), "/proc/%d/stat", pid);
	file = MADE(fopen(path, "re"));
	CHECK(fgets(stat, sizeof(stat), file));
	fclose(file);
	return strstr(stat, ") T ") && !sv_tasks_any_active(pid);
}

static void stop(pid_t pid)
{
	OK(kill(pid, SIGSTOP));
	EVENTUALLY(is_stopped(pid));
}

/* With the target stopped and the kernel's copy refused, only mapped pages can serve. A sanitizer's thread or a system
 * without restartable sequences keeps pages from moving, and then the target must run. */
static void freeze(pid_t target)
{
	refuse_cross_memory_attach();
#ifndef __SANITIZE_THREAD__
	if (sv_restartable_works())
		stop(target);
#else
	(void)target;
#endif
}

PROCESS_PAIR_TEST(a_stopped_target_is_served_without_cross_memory_attach)
{
	struct conn conn = connect_and_use();
	pid_t target = pid_of(B);

	if (on(A)) {
		struct ibv_send_wr swap = rdma_request(IBV_WR_ATOMIC_CMP_AND_SWP, 0, there.rx);
		uint64_t *word = (uint64_t *)here.tx;

		freeze(target);
		fill(here.tx, BUF, 1);
		EQ(run(&conn, IBV_WR_RDMA_WRITE, there.rx, BUF), IBV_WC_SUCCESS);
		memset(here.tx, 0, BUF);
		EQ(run(&conn, IBV_WR_RDMA_READ, there.rx, BUF), IBV_WC_SUCCESS);
		CHECK(filled(here.tx, BUF, 1));
		*word = 0;
		EQ(run(&conn, IBV_WR_RDMA_WRITE, there.rx, 8), IBV_WC_SUCCESS);
		swap.wr.atomic.swap = 77;
		EQ(conn_run(&conn, swap, tx_span(8)), IBV_WC_SUCCESS);
		EQ(run(&conn, IBV_WR_ATOMIC_FETCH_AND_ADD, there.rx, 8), IBV_WC_SUCCESS);
		EQ(*word, 0);
		EQ(conn_run(&conn, swap, tx_span(8)), IBV_WC_SUCCESS);
		EQ(*word, 1);
		OK(kill(target, SIGCONT));
	}
	if (on(B))
		EQ(*(uint64_t *)here.rx, 77);
}

PROCESS_PAIR_TEST(the_edges_of_an_unaligned_region_arrive_too)
{
	static const struct {
		uint32_t offset, length;
	} ranges[] = { { 0, 8 },      { 8192, 8 },      { 0, 200000 }, { 4000, 200 },
		       { 0, 100000 }, { 9000, 191000 }, { 199999, 1 } };
	struct conn conn = connect_and_use();
	uint8_t *pages = guarded_pages(BUF), *start = pages + 33;
	struct target target = target_in(MADE(ibv_reg_mr(here.pd, start, 200000, ACCESS_ALL)), 0);

	SHARE(B, target);
	for (unsigned round = 0; round < 2 * COUNT(ranges); round++) {
		uint32_t offset = ranges[round % COUNT(ranges)].offset, length = ranges[round % COUNT(ranges)].length;

		trying("%u bytes at %u", length, offset);
		if (on(A)) {
			fill(here.tx, length, round);
			EQ(run(&conn, IBV_WR_RDMA_WRITE, offset_by(target, offset), length), IBV_WC_SUCCESS);
			memset(here.tx, 0, length);
			EQ(run(&conn, IBV_WR_RDMA_READ, offset_by(target, offset), length), IBV_WC_SUCCESS);
			CHECK(filled(here.tx, length, round));
		}
		if (on(B)) {
			CHECK(filled(start + offset, length, round));
			memset(start + offset, GUARD, length);
			CHECK(untouched(pages, BUF));
		}
	}
}

/* B registers a part of its mapped buffer again, with fewer rights, and A asks for more. */
static void expect_refusal(unsigned access, enum ibv_wr_opcode opcode, size_t offset, enum ibv_wc_status status)
{
	struct conn conn = connect_and_use();
	struct target target = target_in(MADE(ibv_reg_mr(here.pd, here.rx + BUF / 2, 4096, access)), offset);

	SHARE(B, target);
	if (on(A)) {
		memset(here.tx, 0, 8);
		EQ(run(&conn, opcode, target, 8), status);
	}
	if (on(B))
		CHECK(untouched(here.rx + BUF / 2, 8192));
}

PROCESS_PAIR_TEST(bounds_rights_and_alignment_are_still_checked)
{
	expect_refusal(ACCESS_ALL, IBV_WR_RDMA_WRITE, 4089, IBV_WC_REM_ACCESS_ERR);
	expect_refusal(IBV_ACCESS_REMOTE_READ, IBV_WR_RDMA_WRITE, 0, IBV_WC_REM_ACCESS_ERR);
	expect_refusal(ACCESS_ALL & ~IBV_ACCESS_REMOTE_ATOMIC, IBV_WR_ATOMIC_FETCH_AND_ADD, 0, IBV_WC_REM_ACCESS_ERR);
	expect_refusal(ACCESS_ALL, IBV_WR_ATOMIC_FETCH_AND_ADD, 4, IBV_WC_REM_INV_REQ_ERR);
}

PROCESS_PAIR_TEST(an_unmapped_local_buffer_is_an_error_and_no_crash)
{
	static const enum ibv_wr_opcode opcodes[] = { IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ,
						      IBV_WR_ATOMIC_FETCH_AND_ADD };

	for (size_t i = 0; i < COUNT(opcodes); i++) {
		struct conn conn = connect_and_use();

		if (on(A)) {
			struct ibv_mr *mr = region(4096, IBV_ACCESS_LOCAL_WRITE);

			OK(mprotect(mr->addr, 4096, PROT_NONE));
			EQ(conn_run(&conn, rdma_request(opcodes[i], 0, there.rx), span(mr, 0, 8)), IBV_WC_LOC_PROT_ERR);
		}
	}
}

PROCESS_PAIR_TEST(new_memory_at_a_forgotten_regions_address_gets_the_data)
{
	static const unsigned kinds[] = { ACCESS_ALL | IBV_ACCESS_ON_DEMAND, ACCESS_ALL };
	struct conn conn = connect_and_use();

	if (on(B))
		CHECK(mmap(here.rx, BUF, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) ==
		      here.rx);
	for (unsigned i = 0; i < COUNT(kinds); i++) {
		struct target target = target_in(MADE(ibv_reg_mr(here.pd, here.rx, LENGTH, kinds[i])), 0);

		SHARE(B, target);
		if (on(A)) {
			fill(here.tx, LENGTH, i);
			EQ(run(&conn, IBV_WR_RDMA_WRITE, target, LENGTH), IBV_WC_SUCCESS);
		}
		if (on(B))
			CHECK(filled(here.rx, LENGTH, i));
	}
}

/* Each fork moves the pages that A is working on out, and in again. */
PROCESS_PAIR_TEST(nothing_is_lost_while_pages_move_under_traffic)
{
	struct conn conn = connect_and_use();
	_Atomic uint64_t *counter = (_Atomic uint64_t *)here.rx, *finished = counter + 1;
	uint64_t added = 0;

	*counter = *finished = 0;
	meet();
	for (uint64_t *words = (uint64_t *)here.tx; am(A) && (!added || !words[1]); added++) {
		EQ(run(&conn, IBV_WR_ATOMIC_FETCH_AND_ADD, there.rx, 8), IBV_WC_SUCCESS);
		words[0] = added;
		EQ(run(&conn, IBV_WR_RDMA_WRITE, offset_by(there.rx, 16), 8), IBV_WC_SUCCESS);
		EQ(run(&conn, IBV_WR_RDMA_READ, there.rx, 24), IBV_WC_SUCCESS);
		EQ(words[2], added);
	}
	for (int round = 0; am(B) && round < 30; round++) {
		uint64_t before = *counter;
		pid_t child;

		EVENTUALLY(*counter > before + 10);
		for (int i = 0; i < 1000; i++, added++)
			++*counter;
		if (!(child = fork())) {
			memset(here.rx, 0xff, BUF);
			_exit(0);
		}
		reap(child);
	}
	*finished = am(B);

	uint64_t theirs = added;

	swap(&theirs, sizeof(theirs));
	if (on(B))
		EQ(*counter, added + theirs);
}

PROCESS_PAIR_TEST(a_writer_stopped_at_any_instant_stores_nothing_after_deregistration)
{
	pid_t writer = pid_of(A);

	for (int round = 0; round < 12; round++) {
		struct conn conn = CONNECT(.type = IBV_QPT_RC);
		/* Every other round, a second region keeps the pages mapped, so only the key stands in the writer's
		 * way. */
		struct ibv_mr *mr =
			round % 2 ? region(BUF, ACCESS_ALL) : MADE(ibv_reg_mr(here.pd, here.rx, BUF, ACCESS_ALL));
		volatile uint8_t *last = (uint8_t *)mr->addr + BUF - 1;
		struct target target = target_in(mr, 0);
		uint8_t *bytes = mr->addr;
		enum ibv_wc_status status;

		SHARE(B, target);
		if (am(A)) {
			memset(here.tx, 1, BUF);
			while (!(status = run(&conn, IBV_WR_RDMA_WRITE, target, BUF)))
				;
			EQ(status, IBV_WC_REM_ACCESS_ERR);
		} else {
			for (int seen = 0; seen < 4; seen++) {
				*last = 0;
				EVENTUALLY(*last == 1);
			}
			stop(writer);
			OK(ibv_dereg_mr(mr));
			memset(bytes, GUARD, BUF);
			OK(kill(writer, SIGCONT));
		}
		if (on(B))
			CHECK(untouched(bytes, BUF));
	}
}
