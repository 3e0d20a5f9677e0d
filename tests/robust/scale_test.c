/* Very many QPs, regions and processes, and the largest messages. */
#include "crowd.h"

enum {
	QPS = 60000,
	REGIONS = 1000000,
	BATCH = 500,
	LONG_CASE_SECONDS = 240
};

PROCESS_PAIR_TEST(scale_60000_connected_qps_each_carry_a_message)
{
	struct ibv_qp_init_attr attr = {
		.send_cq = here.cq, .recv_cq = here.cq, .qp_type = IBV_QPT_RC, .cap = { 1, 1, 1, 1, 0 }
	};
	static struct ibv_qp *qps[QPS];
	uint32_t numbers[BATCH];

	connect_and_prove();
	int descriptors = count_entries("/proc/self/fd");
	long long memory = resident();

	for (int first = 0; first < QPS; first += BATCH) {
		for (int i = 0; i < BATCH; i++)
			numbers[i] = (qps[first + i] = MADE(ibv_create_qp(here.pd, &attr)))->qp_num;
		swap(numbers, sizeof(numbers));
		for (int i = 0; i < BATCH; i++)
			bring_up(qps[first + i], numbers[i], patient);
	}
	CHECK(resident() - memory <= QPS * 4096LL);
	for (int first = 0; first < QPS; first += BATCH) {
		for (int i = first; i < first + BATCH; i++)
			post_recv(qps[i], i, rx_slot(0));
		meet();
		for (int i = first; i < first + BATCH; i++) {
			struct ibv_send_wr wr = request(IBV_WR_SEND_WITH_IMM, i);

			wr.imm_data = (uint32_t)i;
			OK(post(qps[i], wr, tx_span(8)));
		}
		for (int i = 0; i < 2 * BATCH; i++) {
			struct ibv_wc wc = NEXT(here.cq);

			EQ(wc.status, IBV_WC_SUCCESS);
			CHECK(wc.opcode == IBV_WC_SEND || wc.imm_data == wc.wr_id);
		}
	}
	CHECK(count_entries("/proc/self/fd") <= descriptors);
	meet();
	for (int i = 0; i < QPS; i++)
		OK(ibv_destroy_qp(qps[i]));
}

/* More QPs than a shard has numbers for, on a CQ whose neighbours are in use too. */
PROCESS_PAIR_TEST(scale_qps_of_many_cqs_overflow_into_other_shards)
{
	enum {
		CQS = 3,
		QPS = 40000
	};
	struct ibv_qp_init_attr attr = { .cap = { 2, 1, 1, 1, 0 }, .qp_type = IBV_QPT_RC };
	struct ibv_cq *cqs[CQS];

	for (int i = 0; i < QPS; i++) {
		uint32_t number;

		attr.send_cq = attr.recv_cq = i < CQS ? cqs[i] = plain_cq(4) : cqs[CQS - 1];
		struct ibv_qp *qp = MADE(ibv_create_qp(here.pd, &attr));

		if (i >= CQS && i % 1000)
			continue;
		number = qp->qp_num;
		swap(&number, sizeof(number));
		bring_up(qp, number, patient);
		post_recv(qp, i, rx_slot(0));
		meet();
		OK(post(qp, rdma_request(IBV_WR_RDMA_WRITE, i, there.rx), tx_span(8)));
		OK(post(qp, request(IBV_WR_SEND, i), tx_span(8)));
		for (int completions = 0; completions < 3; completions++)
			DONE(attr.send_cq, i);
	}
	meet();
}

PROCESS_PAIR_TEST(scale_a_million_regions_each_guard_their_own_byte)
{
	static struct ibv_mr *regions[REGIONS];
	uint8_t *bytes = guarded_pages(REGIONS);
	struct conn conn = CONNECT();
	struct target target = { 0 };

	for (int i = 0; am(B) && i < REGIONS; i++)
		regions[i] = MADE(ibv_reg_mr(here.pd, bytes + i, 1, ACCESS_ALL));
	here.tx[0] = 1;
	for (int i = REGIONS - 1; i >= 0; i -= 999) {
		if (am(B))
			target = target_in(regions[i], 0);
		SHARE(B, target);
		if (am(A))
			EQ(conn_run(&conn, rdma_request(IBV_WR_RDMA_WRITE, 1, target), tx_span(1)), IBV_WC_SUCCESS);
	}
	if (on(A))
		EQ(conn_run(&conn, rdma_request(IBV_WR_RDMA_WRITE, 2, target), tx_span(2)), IBV_WC_REM_ACCESS_ERR);
	if (on(B)) {
		for (int i = 0; i < REGIONS; i++) {
			OK(ibv_dereg_mr(regions[i]));
			EQ(bytes[i], (REGIONS - 1 - i) % 999 ? GUARD : 1);
		}
	}
}

BARE_TEST(scale_128_processes_all_to_all)
{
	alarm(LONG_CASE_SECONDS);
	run_crowd(128, 2);
}

/* Returns a region of 2 GiB and a page, in huge pages where the system has them, since those are quicker to touch. */
static struct ibv_mr *huge_region(size_t length)
{
	size_t mapped = length + getpagesize();
	void *bytes = mmap(NULL, mapped, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	CHECK(bytes != MAP_FAILED);
	madvise(bytes, mapped, MADV_HUGEPAGE);
	return MADE(ibv_reg_mr(here.pd, bytes, mapped, ACCESS_ALL));
}

PROCESS_PAIR_TEST(scale_2_gib_write_read_and_send_arrive_intact)
{
	const uint32_t length = UINT32_C(1) << 31;
	struct ibv_mr *mr = huge_region(length);
	struct target far = target_in(mr, 0);
	struct ibv_sge all = span(mr, 0, length);
	struct conn conn = CONNECT();
	uint8_t *bytes = mr->addr;

	alarm(LONG_CASE_SECONDS);
	EQ(here.port.max_msg_sz, length);
	swap(&far, sizeof(far));
	if (on(A)) {
		fill(bytes, length, 1);
		EQ(conn_run(&conn, rdma_request(IBV_WR_RDMA_WRITE, 1, far), all), IBV_WC_SUCCESS);
		fill(bytes, length, 2);
	}
	if (on(B)) {
		CHECK(filled(bytes, length, 1));
		EQ(conn_run(&conn, rdma_request(IBV_WR_RDMA_READ, 2, far), all), IBV_WC_SUCCESS);
		CHECK(filled(bytes, length, 2));
		conn_recv(&conn, 3, all);
	}
	if (on(A)) {
		fill(bytes, length, 3);
		EQ(conn_run(&conn, request(IBV_WR_SEND, 4), all), IBV_WC_SUCCESS);
	}
	if (on(B)) {
		EQ(DONE(here.cq, 3).byte_len, length);
		CHECK(filled(bytes, length, 3));
		EQ(bytes[length], 0);
	}
	if (on(A) && conn_post(&conn, rdma_request(IBV_WR_RDMA_WRITE, 5, far), span(mr, 0, length + 1)) != EINVAL)
		EXPECT(here.cq, 5, IBV_WC_LOC_LEN_ERR);
}
