/* Each behaviour of --chaos, named alone, bites the program that relies on its absence, and spares the correct one. */
#include "diag/said.h"

#include <stdlib.h>

enum {
	ROUNDS = 30,       /* of a correct program */
	MOST_TRIES = 2000, /* of a race, which a busy machine may often hide */
	SIZE = 16384,
};

static struct ibv_qp *chaotic_qp(const char *behaviour)
{
	OK(setenv("SOFTVERBS_SEED", "1", 1));
	open_with("CHAOS", behaviour);
	return looped_qp(here.cq, IBV_QPT_RC);
}

static void post_to(struct ibv_qp *qp, enum ibv_wr_opcode opcode, struct ibv_sge sge, struct target target,
		    unsigned flags)
{
	struct ibv_send_wr wr = rdma_request(opcode, 1, target);

	wr.send_flags |= flags;
	OK(post(qp, wr, sge));
}

static void finish(int count)
{
	while (count--)
		DONE(here.cq, 1);
}

/* These look at memory that the device may be writing, as the programs at fault do. */
static __attribute__((no_sanitize("thread"))) bool holds(const volatile uint8_t *bytes, size_t length, uint8_t value)
{
	while (length && bytes[length - 1] == value)
		length--;
	return !length;
}

static void await_flag(const uint8_t *flag, uint8_t value)
{
	for (long long end = now_ms() + WAIT_MS; !holds(flag, 1, value); usleep(20))
		CHECK(now_ms() < end);
}

/* A round returns whether it saw a wrong result. */
static void expect_to_bite(bool (*round)(struct ibv_qp *qp, uint8_t value, bool correct), struct ibv_qp *qp)
{
	uint8_t value = 0;
	int tries = 0;

	while (!round(qp, ++value, false))
		CHECK(++tries < MOST_TRIES);
	for (int i = 0; i < ROUNDS; i++)
		CHECK(!round(qp, ++value, true));
	SILENT();
}

static bool use_read_buffer(struct ibv_qp *qp, uint8_t value, bool correct)
{
	memset(here.rx, value, SIZE);
	post_to(qp, IBV_WR_RDMA_READ, tx_span(SIZE), there.rx, 0);
	usleep(correct ? 0 : 30000);
	finish(correct);

	bool wrong = !holds(here.tx, SIZE, value);

	finish(!correct);
	return wrong;
}

BARE_TEST(chaos_starts_a_read_only_when_it_is_waited_for)
{
	expect_to_bite(use_read_buffer, chaotic_qp("late-read"));
}

BARE_TEST(chaos_finishes_a_read_for_a_program_that_sleeps_or_never_polls)
{
	OK(setenv("SOFTVERBS_SEED", "1", 1));
	open_with("CHAOS", "1");

	struct ibv_comp_channel *channel = MADE(ibv_create_comp_channel(here.ctx));
	struct ibv_cq *cq = MADE(ibv_create_cq(here.ctx, 64, NULL, channel, 0));
	struct ibv_qp *qp = looped_qp(cq, IBV_QPT_RC);

	memset(here.rx, 1, 64);
	post_to(qp, IBV_WR_RDMA_READ, tx_span(64), there.rx, 0);
	await_flag(here.tx, 1);
	DONE(cq, 1);
	OK(ibv_req_notify_cq(cq, 0));
	post_to(qp, IBV_WR_RDMA_READ, tx_span(64), there.rx, 0);
	CHECK(readable_within(channel->fd, WAIT_MS));
}

static struct ibv_qp *flag_qp;
static struct ibv_mr *regions[2]; /* for the program at fault, and for the correct one */

static bool write_data_then_flag(struct ibv_qp *qp, uint8_t value, bool correct)
{
	const struct ibv_mr *mr = regions[correct];
	bool waits = correct && flag_qp != qp;

	memset(here.tx, value, SIZE);
	post_to(qp, IBV_WR_RDMA_WRITE, tx_span(SIZE), target_in(mr, 0), 0);
	finish(waits);
	post_to(flag_qp, IBV_WR_RDMA_WRITE, tx_span(1), target_in(mr, SIZE), 0);
	await_flag((uint8_t *)mr->addr + SIZE, value);

	bool wrong = !holds(mr->addr, SIZE, value);

	finish(2 - waits);
	return wrong;
}

BARE_TEST(chaos_lets_one_qp_overtake_another)
{
	struct ibv_qp *qp = chaotic_qp("qp-order");

	flag_qp = looped_qp(here.cq, IBV_QPT_RC);
	regions[0] = regions[1] = here.rx_mr;
	expect_to_bite(write_data_then_flag, qp);
}

BARE_TEST(chaos_reorders_writes_only_in_a_relaxed_region)
{
	flag_qp = chaotic_qp("relaxed");
	regions[0] = region(2 * SIZE, ACCESS_ALL | IBV_ACCESS_RELAXED_ORDERING);
	regions[1] = here.rx_mr;
	expect_to_bite(write_data_then_flag, flag_qp);
}

static bool watch_last_byte(struct ibv_qp *qp, uint8_t value, bool correct)
{
	memset(here.tx, value, SIZE);
	if (correct)
		post_recv(qp, 1, span(here.rx_mr, SIZE, 8));
	post_to(qp, correct ? IBV_WR_RDMA_WRITE_WITH_IMM : IBV_WR_RDMA_WRITE, tx_span(SIZE), there.rx, 0);
	finish(correct);
	await_flag(here.rx + SIZE - 1, value);

	bool wrong = !holds(here.rx, SIZE, value);

	finish(1);
	return wrong;
}

BARE_TEST(chaos_stores_the_last_byte_of_a_write_first)
{
	expect_to_bite(watch_last_byte, chaotic_qp("byte-order"));
}

static bool overwrite_after_read(struct ibv_qp *qp, uint8_t value, bool correct)
{
	memset(here.tx + SIZE, value, 64);
	post_to(qp, IBV_WR_RDMA_READ, tx_span(64), there.rx, 0);
	post_to(qp, IBV_WR_RDMA_WRITE, span(here.tx_mr, SIZE, 64), there.rx, correct ? IBV_SEND_FENCE : 0);
	finish(2);
	return here.tx[0] == value;
}

BARE_TEST(chaos_lets_an_unfenced_write_pass_a_read)
{
	expect_to_bite(overwrite_after_read, chaotic_qp("unfenced"));
}

static bool count_on_flushes(struct ibv_qp *qp, uint8_t value, bool correct)
{
	struct ibv_wc wc;

	post_recv(qp, value, rx_slot(0));
	force_state(qp, IBV_QPS_ERR);

	bool wrong = !correct && ibv_poll_cq(here.cq, 1, &wc) == 0;

	if (correct || wrong)
		FLUSHED(here.cq, value);
	force_state(qp, IBV_QPS_RESET);
	bring_up(qp, qp->qp_num, patient);
	return wrong;
}

BARE_TEST(chaos_flushes_after_the_move_to_err_has_returned)
{
	expect_to_bite(count_on_flushes, chaotic_qp("late-flush"));
}

BARE_TEST(chaos_poisons_only_the_undefined_fields_of_a_failure)
{
	struct ibv_qp *qp = chaotic_qp("poison-wc");
	struct ibv_cq_ex *cq = extended_cq(IBV_WC_EX_WITH_BYTE_LEN, 0);
	struct ibv_qp *other = looped_qp(ibv_cq_ex_to_cq(cq), IBV_QPT_RC);

	post_to(qp, IBV_WR_RDMA_WRITE, tx_span(8), there.rx, 0);
	EQ(DONE(here.cq, 1).opcode, IBV_WC_RDMA_WRITE);
	post_recv(qp, 7, rx_slot(0));
	force_state(qp, IBV_QPS_ERR);

	struct ibv_wc wc = FLUSHED(here.cq, 7);

	EQ(wc.qp_num, qp->qp_num);
	EQ(wc.opcode & IBV_WC_RECV, 0);
	EQ(wc.byte_len, 0xa5a5a5a5);
	post_recv(other, 8, rx_slot(0));
	force_state(other, IBV_QPS_ERR);
	CHECK(start_batch(cq, WAIT_MS));
	EQ(cq->wr_id, 8);
	EQ(ibv_wc_read_byte_len(cq), 0xa5a5a5a5);
	ibv_end_poll(cq);
}

BARE_TEST(chaos_poisons_a_posted_receive_without_a_finding)
{
	OK(setenv("SOFTVERBS_STRICT", "1", 1));

	struct ibv_qp *qp = chaotic_qp("poison-recv");

	post_recv(qp, 1, rx_slot(1));
	CHECK(holds(here.rx + SLOT, SLOT, 0xa5) && untouched(here.rx, SLOT) && untouched(here.rx + 2 * SLOT, SLOT));
	fill(here.tx, 100, 3);
	OK(post(qp, request(IBV_WR_SEND, 1), tx_span(100)));
	finish(2);
	CHECK(filled(here.rx + SLOT, 100, 3) && holds(here.rx + SLOT + 100, SLOT - 100, 0xa5));
	SILENT();
}

BARE_TEST(chaos_leaves_out_what_is_named_after_no)
{
	struct ibv_qp *qp = chaotic_qp("no-poison-recv");

	post_recv(qp, 1, rx_slot(0));
	CHECK(untouched(here.rx, SLOT));
}

BARE_TEST(chaos_stores_nothing_after_a_region_is_deregistered)
{
	struct ibv_qp *qp = chaotic_qp("byte-order");

	for (uint8_t value = 1; value < (uint8_t)ROUNDS; value++) {
		struct ibv_mr *mr = MADE(ibv_reg_mr(here.pd, here.rx, SIZE, ACCESS_ALL));

		memset(here.tx, value, SIZE);
		post_to(qp, IBV_WR_RDMA_WRITE, tx_span(SIZE), target_in(mr, 0), 0);
		await_flag(here.rx + SIZE - 1, value);
		OK(ibv_dereg_mr(mr));
		memset(here.rx, 0, SIZE);
		finish(1);
		CHECK(holds(here.rx, SIZE, 0));
	}
}
