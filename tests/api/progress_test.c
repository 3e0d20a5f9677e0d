/* The device works while the application makes no call, and rests when there is nothing to do. */
#include "harness/harness.h"

#include <sched.h>
#include <sys/resource.h>

/* Hardware writes are no data race, so a sanitizer must not see these reads. */
__attribute__((no_sanitize("thread"))) static void spin_until(const volatile uint8_t *byte, uint8_t value, bool yield)
{
	for (long long end = now_ms() + WAIT_MS; *byte != value;) {
		CHECK(now_ms() < end);
		if (yield)
			sched_yield();
	}
}

__attribute__((no_sanitize("thread"))) static bool all_equal(const volatile uint8_t *bytes, size_t length,
							     uint8_t value)
{
	while (length && bytes[length - 1] == value)
		length -= length > 64 ? 61 : 1;
	return !length;
}

/* As ib_write_lat does: neither side calls the library while it waits. */
PAIR_TEST(progress_write_reaches_a_spinning_target_last_byte_last)
{
	static const uint32_t lengths[] = { 1, 8, 100, 4096, 5001, 65536, BUF - 1 };
	struct conn conn = CONNECT(.type = IBV_QPT_RC);

	for (unsigned round = 1; round <= 4 * COUNT(lengths); round++) {
		uint32_t length = lengths[round / 2 % COUNT(lengths)];

		trying("round %u", round);
		if (am(round % 2)) {
			memset(here.tx, round, length);
			OK(conn_post(&conn, rdma_request(IBV_WR_RDMA_WRITE, round, there.rx), tx_span(length)));
			continue;
		}
		spin_until(here.rx + length - 1, round, round > 2 * COUNT(lengths));
		CHECK(all_equal(here.rx, length, round));
		if (round > 1)
			DONE(here.cq, round - 1);
	}
}

PAIR_TEST(progress_a_full_queue_drains_while_both_sides_sleep)
{
	struct conn conn = CONNECT(.type = IBV_QPT_RC);

	memset(here.tx, 1, BUF);
	for (int id = 0; am(B) && id < CONN_DEPTH; id++)
		conn_recv(&conn, id, span(here.rx_mr, 0, BUF / 2));
	if (on(A)) {
		for (int id = 0; id < CONN_DEPTH - 1; id++)
			OK(conn_post(&conn, rdma_request(id % 3 ? IBV_WR_SEND : IBV_WR_RDMA_READ, id, there.tx),
				     span(here.tx_mr, id % 3 ? 0 : BUF / 2, BUF / 2)));
		OK(conn_post(&conn, rdma_request(IBV_WR_RDMA_WRITE, 0, offset_by(there.rx, BUF - 1)), tx_span(1)));
	} else {
		spin_until(here.rx + BUF - 1, 1, true);
	}
}

/* A target that has just been polling hard must still answer once it stops. */
PAIR_TEST(progress_resumes_when_the_target_stops_polling)
{
	struct conn conn = CONNECT(.type = IBV_QPT_RC);
	struct ibv_wc wc;

	for (int round = 0; round < 20; round++) {
		conn_prove(&conn);
		for (int i = 0; am(B) && i < 100; i++)
			EQ(ibv_poll_cq(here.cq, 1, &wc), 0);
		if (on(A))
			EQ(conn_run(&conn, rdma_request(IBV_WR_ATOMIC_FETCH_AND_ADD, 1, there.rx), tx_span(8)),
			   IBV_WC_SUCCESS);
	}
}

/* A receiver that takes its message and leaves at once has still acknowledged it. */
PAIR_TEST(progress_last_message_is_acknowledged_before_its_qp_goes)
{
	for (int round = 0; round < 20; round++) {
		struct conn conn = CONNECT(.type = IBV_QPT_RC);

		conn_recv(&conn, 1, rx_slot(0));
		if (on(A))
			OK(conn_post(&conn, request(IBV_WR_SEND, 1), tx_span(8)));
		DONE(here.cq, 1);
		if (round % 2)
			force_state(conn.qp, IBV_QPS_ERR);
		OK(ibv_destroy_qp(conn.qp));
	}
}

struct usage {
	long long cpu_us, wakeups;
};

static struct usage usage_now(void)
{
	struct rusage usage;

	OK(getrusage(RUSAGE_SELF, &usage));
	return (struct usage){
		(usage.ru_utime.tv_sec + usage.ru_stime.tv_sec) * 1000000LL + usage.ru_utime.tv_usec +
			usage.ru_stime.tv_usec,
		usage.ru_nvcsw,
	};
}

static struct usage usage_over(int ms)
{
	struct usage before = usage_now(), after;

	usleep(ms * 1000);
	after = usage_now();
	return (struct usage){ after.cpu_us - before.cpu_us, after.wakeups - before.wakeups };
}

/* Neighbours on the fabric and timers left from the traffic may wake it for a while. */
static bool rests(void)
{
	struct usage usage = usage_over(300);

	return usage.cpu_us < 2000 && usage.wakeups <= (getenv("SV_SANITIZE") && *getenv("SV_SANITIZE") ? 8 : 2);
}

PROCESS_PAIR_TEST(progress_idle_connection_uses_no_cpu)
{
	struct conn conn = CONNECT(.type = IBV_QPT_RC);

	conn_prove(&conn);
	conn_recv(&conn, 1, rx_slot(0));
	EVENTUALLY(rests());
}

PROCESS_PAIR_TEST(progress_endless_rnr_does_not_spin)
{
	struct conn conn = CONNECT(.type = IBV_QPT_RC);

	if (am(A))
		OK(conn_post(&conn, request(IBV_WR_SEND, 1), tx_span(8)));
	EVENTUALLY(usage_over(300).cpu_us < 60000);
	conn_recv(&conn, 1, rx_slot(0));
	DONE(here.cq, 1);
}

PAIR_TEST(progress_survives_1500_connections)
{
	struct ibv_qp *qps[1500];
	uint32_t numbers[COUNT(qps)];
	struct ibv_cq *cq = plain_cq(2 * COUNT(qps));

	for (size_t i = 0; i < COUNT(qps); i++) {
		qps[i] = plain_qp(here.pd, cq, IBV_QPT_RC);
		numbers[i] = qps[i]->qp_num;
	}
	swap(numbers, sizeof(numbers));
	for (size_t i = 0; i < COUNT(qps); i++) {
		bring_up(qps[i], numbers[i], patient);
		post_recv(qps[i], i, rx_slot(0));
	}
	meet();
	for (size_t i = 0; i < COUNT(qps); i++)
		OK(post(qps[i], request(IBV_WR_SEND, i), tx_span(SLOT)));
	for (size_t i = 0; i < 2 * COUNT(qps); i++) {
		struct ibv_wc wc = NEXT(cq);

		EQ(wc.status, IBV_WC_SUCCESS);
		EQ(wc.qp_num, qps[wc.wr_id]->qp_num);
	}
}
