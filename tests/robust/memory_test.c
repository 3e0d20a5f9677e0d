/* Registered memory that goes away, and keys that are revoked under traffic. */
#include "crowd.h"

#include <setjmp.h>
#include <sys/prctl.h>

enum loss {
	UNMAPPED,
	TRUNCATED,
	PROTECTED,
	LOSSES
};

static const uint32_t lengths[] = { 8, 5000, BUF };

/* A region whose last page, where a request of `length` bytes ends, is gone. */
static struct ibv_mr *damaged_region(enum loss loss, uint32_t length)
{
	int file = scratch_file();
	size_t kept = (length - 1) / getpagesize() * getpagesize();

	OK(ftruncate(file, BUF));
	/* Between two pages that stay, a hole is too small for anything but a stray page to land in. */
	uint8_t *bytes = guarded_pages(BUF + 2 * getpagesize()) + getpagesize();

	if (loss == TRUNCATED)
		CHECK(mmap(bytes, BUF, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, file, 0) == bytes);
	struct ibv_mr *mr = MADE(ibv_reg_mr(here.pd, bytes, BUF, ACCESS_ALL));

	if (loss == UNMAPPED)
		OK(munmap(bytes + kept, getpagesize()));
	else if (loss == TRUNCATED)
		OK(ftruncate(file, (off_t)kept));
	else
		OK(mprotect(bytes + kept, getpagesize(), PROT_NONE));
	close(file);
	return mr;
}

static void for_each_loss(enum ibv_wr_opcode opcode, void (*attempt)(enum ibv_wr_opcode, enum loss, uint32_t))
{
	size_t sizes = opcode == IBV_WR_ATOMIC_FETCH_AND_ADD ? 1 : COUNT(lengths);

	for (size_t i = 0; i < sizes * LOSSES; i++) {
		trying("opcode %d, loss %zu, %u bytes", opcode, i % LOSSES, lengths[i / LOSSES]);
		here.cq = plain_cq(CQ_SIZE);
		attempt(opcode, i % LOSSES, lengths[i / LOSSES]);
	}
	here.cq = plain_cq(CQ_SIZE);
	connect_and_prove();
	CHECK(strstr(case_output(), "softverbs: ") && strstr(case_output(), "mapped"));
}

static void lose_own_buffer(enum ibv_wr_opcode opcode, enum loss loss, uint32_t length)
{
	struct conn conn = CONNECT();

	if (on(B))
		conn_recv(&conn, 1, span(here.rx_mr, 0, BUF));
	if (on(A))
		EQ(conn_run(&conn, rdma_request(opcode, 2, there.rx), span(damaged_region(loss, length), 0, length)),
		   IBV_WC_LOC_PROT_ERR);
	struct ibv_wc wc;

	if (on(B))
		CHECK(!poll_for(here.cq, &wc, 0) || wc.status != IBV_WC_SUCCESS);
}

static void lose_target(enum ibv_wr_opcode opcode, enum loss loss, uint32_t length)
{
	struct conn conn = CONNECT();
	struct target target = { 0 };

	if (on(B))
		target = target_in(damaged_region(loss, length), 0);
	SHARE(B, target);
	if (on(A)) {
		enum ibv_wc_status status = conn_run(&conn, rdma_request(opcode, 1, target), tx_span(length));

		CHECK(status == IBV_WC_REM_ACCESS_ERR || status == IBV_WC_REM_OP_ERR);
	}
	meet();
}

static void lose_receive_buffer(enum ibv_wr_opcode opcode, enum loss loss, uint32_t length)
{
	struct conn conn = CONNECT();

	if (on(B))
		conn_recv(&conn, 1, span(damaged_region(loss, length), 0, length));
	if (on(A))
		EQ(conn_run(&conn, request(opcode, 2), tx_span(length)), IBV_WC_REM_OP_ERR);
	if (on(B))
		EXPECT(here.cq, 1, IBV_WC_LOC_PROT_ERR);
}

PROCESS_PAIR_TEST(memory_lost_under_a_request_s_own_buffer_is_a_local_error)
{
	for_each_loss(IBV_WR_SEND, lose_own_buffer);
	for_each_loss(IBV_WR_RDMA_WRITE, lose_own_buffer);
	for_each_loss(IBV_WR_RDMA_READ, lose_own_buffer);
	for_each_loss(IBV_WR_ATOMIC_FETCH_AND_ADD, lose_own_buffer);
}

PROCESS_PAIR_TEST(memory_lost_under_a_target_is_a_remote_error)
{
	for_each_loss(IBV_WR_RDMA_WRITE, lose_target);
	for_each_loss(IBV_WR_RDMA_READ, lose_target);
	for_each_loss(IBV_WR_ATOMIC_FETCH_AND_ADD, lose_target);
}

PROCESS_PAIR_TEST(memory_lost_under_a_receive_fails_both_sides)
{
	for_each_loss(IBV_WR_SEND, lose_receive_buffer);
}

static sigjmp_buf after_fault;

static void own_handler(int number)
{
	siglongjmp(after_fault, number);
}

static void check_own_handler_gets_own_faults_only(void)
{
	struct ibv_mr *mr = damaged_region(PROTECTED, 8);

	if (sigsetjmp(after_fault, 1))
		FAIL("the application's handler got a fault of the device's");
	OK(post(looped_qp(here.cq, IBV_QPT_RC), rdma_request(IBV_WR_RDMA_WRITE, 1, there.rx), span(mr, 0, 8)));
	EXPECT(here.cq, 1, IBV_WC_LOC_PROT_ERR);
	if (sigsetjmp(after_fault, 1) == 0) {
		*(volatile uint8_t *)mr->addr = 1;
		FAIL("the application's own fault was swallowed");
	}
}

BARE_TEST(memory_faults_of_the_application_reach_its_own_handler)
{
	OK(sigaction(SIGSEGV, &(struct sigaction){ .sa_handler = own_handler }, NULL));
	open_side();
	check_own_handler_gets_own_faults_only();
}

BARE_TEST(memory_faults_of_the_application_still_kill_it)
{
	int sock, status;
	pid_t child = fork_peer(&sock);

	if (!child) {
		OK(prctl(PR_SET_DUMPABLE, 0));
		signal(SIGSEGV, SIG_DFL);
		open_side();
		*(volatile uint8_t *)damaged_region(PROTECTED, 8)->addr = 1;
		_exit(0);
	}
	EQ(waitpid(child, &status, 0), child);
	EQ(WTERMSIG(status), SIGSEGV);
}

/* Keeps several requests in flight until one fails, and returns once all have completed. */
static void hammer(const struct conn *conn, enum ibv_wr_opcode opcode, struct target target, uint32_t length)
{
	int in_flight = 0, done = 0;

	for (bool failed = false; !failed || in_flight > 0; in_flight--) {
		for (; !failed && in_flight < 4; in_flight++)
			OK(conn_post(conn, rdma_request(opcode, 1, target), tx_span(length)));
		failed |= NEXT(here.cq).status != IBV_WC_SUCCESS;
		if (++done == 2)
			meet();
	}
}

static void revoke_under_traffic(bool by_destroying_qp)
{
	static const enum ibv_wr_opcode opcodes[] = { IBV_WR_RDMA_WRITE, IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ,
						      IBV_WR_ATOMIC_FETCH_AND_ADD };

	for (size_t round = 0; round < 60; round++) {
		enum ibv_wr_opcode opcode = opcodes[round % COUNT(opcodes)];
		uint32_t length = opcode == IBV_WR_ATOMIC_FETCH_AND_ADD ? 8 : lengths[round % COUNT(lengths)];
		struct conn conn = CONNECT(.tuning = &hasty);
		struct ibv_mr *mr = region(BUF, ACCESS_ALL);
		uint8_t *bytes = memset(mr->addr, 1, BUF);
		struct target target = target_in(mr, 0);

		trying("opcode %d, %u bytes", opcode, length);
		memset(here.tx, 1, BUF);
		SHARE(B, target);
		if (am(A)) {
			hammer(&conn, opcode, target, length);
			/* Nothing that was stored after the revocation was read. */
			CHECK(opcode != IBV_WR_RDMA_READ || !memchr(here.tx, GUARD, length));
		} else {
			meet();
			OK(by_destroying_qp ? ibv_destroy_qp(conn.qp) : ibv_dereg_mr(mr));
			memset(bytes, GUARD, BUF);
		}
		if (on(B))
			CHECK(untouched(bytes, BUF));
	}
}

PROCESS_PAIR_TEST(memory_is_not_touched_once_it_is_deregistered)
{
	revoke_under_traffic(false);
}

PROCESS_PAIR_TEST(memory_is_not_touched_once_the_qp_is_destroyed)
{
	revoke_under_traffic(true);
}

/* A large SEND may be fetched by its receiver, so the sender's buffer needs the same promise. */
PROCESS_PAIR_TEST(memory_of_a_send_is_not_read_once_its_qp_is_destroyed)
{
	for (int round = 0; round < 40; round++) {
		struct conn conn = CONNECT(.recv_cq = plain_cq(CONN_DEPTH), .send_cq = plain_cq(CONN_DEPTH));

		memset(here.rx, 0, BUF);
		memset(here.tx, 1, BUF);
		if (on(B))
			conn_recv(&conn, 1, span(here.rx_mr, 0, BUF));
		if (on(A)) {
			OK(conn_post(&conn, request(IBV_WR_SEND, 2), tx_span(BUF)));
			OK(ibv_destroy_qp(conn.qp));
			memset(here.tx, GUARD, BUF);
		}
		if (on(B)) {
			usleep(1000);
			OK(ibv_destroy_qp(conn.qp));
			CHECK(!memchr(here.rx, GUARD, BUF));
		}
	}
}
