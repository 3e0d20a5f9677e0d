/* Tag matching: the device reads a matched sender's data and sends the FIN. */
#include "tm.h"

static void expect_fin(uint64_t tag)
{
	struct ibv_wc wc = PUPPET_DONE(FIN);
	struct ibv_tmh fin;

	EQ(wc.opcode, IBV_WC_RECV);
	EQ(wc.byte_len, RNDV_HEADERS);
	EQ(wc.wc_flags, 0);
	puppet_get(FIN_BUFFER, RNDV_HEADERS);
	memcpy(&fin, here.tx + FIN_BUFFER, TMH);
	EQ(fin.opcode, IBV_TMH_FIN);
	EQ(be32toh(fin.app_ctx), APP_CTX);
	EQ(be64toh(fin.tag), tag);
	CHECK(!memcmp(here.tx + FIN_BUFFER + TMH, here.tx + TMH, RNDV_HEADERS - TMH));
}

static void expect_two_steps(int slot, uint64_t tag, uint32_t length)
{
	struct tm_wc wc = TM_EXPECT(slot, IBV_WC_TM_RECV, MATCH);

	EQ(wc.info.tag, tag);
	EQ(wc.info.priv, APP_CTX);
	EQ(wc.length, 0);
	EQ(wc.qp_num, tm.link.receiver->qp_num);
	wc = TM_EXPECT(slot, IBV_WC_TM_RECV, VALID);
	EQ(wc.length, length);
	EQ(wc.qp_num, tm.link.receiver->qp_num);
	CHECK(filled(here.rx + (size_t)slot * SLOT, length, RNDV_SEED));
}

/* One completion, with the request itself in the tagged buffer. */
static void expect_incomplete(int slot, uint32_t stored)
{
	const uint8_t *buffer = here.rx + (size_t)slot * SLOT;
	struct tm_wc wc = TM_NEXT();

	EQ(wc.id, slot);
	EQ(wc.status, IBV_WC_TM_RNDV_INCOMPLETE);
	EQ(wc.opcode, IBV_WC_TM_RECV);
	EQ(wc.flags, MATCH | VALID);
	EQ(wc.info.tag, 7);
	EQ(wc.info.priv, APP_CTX);
	EQ(wc.length, stored);
	CHECK(!memcmp(buffer, here.tx, stored) && untouched(buffer + stored, SLOT));
	PUPPET_DONE(SENT);
	PUPPET_QUIET(); /* the FIN is now the application's job */
	EQ(state_of(tm.link.receiver), IBV_QPS_RTS);
}

PUPPET_TEST(tm_rendezvous)
{
	static const uint32_t lengths[] = { 0, 1, 4096, 100001 };

	tm_setup();
	for (size_t i = 0; i < COUNT(lengths); i++) {
		trying("%u bytes", lengths[i]);
		tm_add_full(0, lengths[i] + 100, 7, EXACT, 0, 0);
		tm_offer(7, lengths[i]);
		PUPPET_DONE(SENT);
		expect_fin(7); /* it comes without the receiver polling */
		expect_two_steps(0, 7, lengths[i]);
		CHECK(untouched(here.rx + lengths[i], SLOT));
	}
	TM_QUIET(); /* the device's own READ and FIN give no completions */
}

PUPPET_TEST(tm_rendezvous_request_may_fill_max_rndv_hdr_size)
{
	tm_setup();
	tm_add_full(1, 10, 7, EXACT, 0, 0); /* only the data has to fit */
	tm_prepare_offer(10);
	tm_transmit(IBV_TMH_RNDV, 7, tm.caps.max_rndv_hdr_size);
	PUPPET_DONE(SENT);
	expect_fin(7);
	expect_two_steps(1, 7, 10);
	CHECK(untouched(here.rx + SLOT + 10, SLOT));
}

PUPPET_TEST(tm_rendezvous_too_short)
{
	tm_setup();
	tm_add(1, 7, EXACT);
	tm_offer(7, SLOT + 1);
	expect_incomplete(1, RNDV_HEADERS);
	tm_send(IBV_TMH_EAGER, 7, 8); /* the entry was used up */
	TM_UNEXPECTED(TMH + 8);
}

PUPPET_TEST(tm_rendezvous_too_short_keeps_the_extra_bytes_that_fit)
{
	tm_setup();
	tm_add_full(1, RNDV_HEADERS + 5, 7, EXACT, 0, 0);
	tm_prepare_offer(1000);
	fill(here.tx + RNDV_HEADERS, 20, 1);
	tm_transmit(IBV_TMH_RNDV, 7, RNDV_HEADERS + 20);
	expect_incomplete(1, RNDV_HEADERS + 5);
}

PUPPET_TEST(tm_rendezvous_request_above_the_limit_is_incomplete)
{
	uint32_t length;

	tm_setup();
	length = tm.caps.max_rndv_hdr_size + 1;
	tm_add_full(1, length + 10, 7, EXACT, 0, 0);
	tm_prepare_offer(8);
	fill(here.tx + RNDV_HEADERS, length - RNDV_HEADERS, 1);
	tm_transmit(IBV_TMH_RNDV, 7, length);
	expect_incomplete(1, length);
}

PUPPET_TEST(tm_rendezvous_request_of_many_packets_is_incomplete)
{
	tm_setup();
	tm_add_full(1, 70000, 7, EXACT, 0, 0);
	tm_prepare_offer(8);
	fill(here.tx + RNDV_HEADERS, 100000, 1);
	tm_transmit(IBV_TMH_RNDV, 7, 100000);
	expect_incomplete(1, 70000);
}

PUPPET_TEST(tm_rendezvous_without_room_for_its_headers_is_a_length_error)
{
	struct tm_wc wc;

	tm_setup();
	tm_add_full(1, RNDV_HEADERS - 1, 7, EXACT, 0, 0);
	tm_offer(7, 1000);
	wc = TM_NEXT();
	EQ(wc.id, 1);
	EQ(wc.status, IBV_WC_LOC_LEN_ERR);
	PUPPET_EXPECT(SENT, IBV_WC_REM_INV_REQ_ERR);
	EQ(state_of(tm.link.receiver), IBV_QPS_ERR);
}

static void expect_cancelled(int slot)
{
	struct tm_wc wc = TM_NEXT();

	EQ(wc.id, slot);
	EQ(wc.status, IBV_WC_TM_RNDV_INCOMPLETE);
}

PUPPET_TEST(tm_rendezvous_whose_read_fails_sends_no_fin)
{
	tm_setup();
	tm_add(1, 7, EXACT);
	tm_prepare_offer(100);
	tm_write_range(here.tx + TMH, offset_by(there.tx, BUF - 99), 100);
	tm_transmit(IBV_TMH_RNDV, 7, RNDV_HEADERS);
	TM_EXPECT(1, IBV_WC_TM_RECV, MATCH);
	expect_cancelled(1);
	PUPPET_DONE(SENT);
	PUPPET_EXPECT(FIN, IBV_WC_WR_FLUSH_ERR);
	TM_QUIET();
}

/* In RTR the receiver matches, but cannot read yet. */
static void match_in_rtr(void)
{
	tm_open(MAX_TAGS, SPARES);
	tm.link.receiver = tm_receiver();
	tm.link.sender = puppet_connect(IBV_QPT_RC, tm.link.receiver->qp_num, patient);
	bring_to(tm.link.receiver, IBV_QPS_RTR, tm.link.sender.qp_num, patient);
	tm_add(1, 7, EXACT);
	tm_add(2, 8, EXACT);
	tm_offer(7, 100);
	PUPPET_DONE(SENT);
	TM_EXPECT(1, IBV_WC_TM_RECV, MATCH);
}

PUPPET_TEST(tm_rendezvous_data_may_lag_behind_later_matches)
{
	match_in_rtr();
	tm_send(IBV_TMH_EAGER, 8, 8);
	TM_MATCHED(2);
	OK(move_qp(tm.link.receiver, IBV_QPS_RTS, rts_mask(IBV_QPT_RC), 0, patient));
	EQ(TM_EXPECT(1, IBV_WC_TM_RECV, VALID).length, 100);
	PUPPET_DONE(FIN);
}

PUPPET_TEST(tm_rendezvous_is_cancelled_when_its_qp_fails)
{
	match_in_rtr();
	force_state(tm.link.receiver, IBV_QPS_ERR);
	expect_cancelled(1);
	PUPPET_QUIET();
	CHECK(!start_batch(tm.cq, 0));
}

PUPPET_TEST(tm_rendezvous_cut_off_by_destroying_its_qp_frees_its_entry)
{
	struct tm_wc wc;

	match_in_rtr();
	OK(ibv_destroy_qp(tm.link.receiver));
	while (tm_poll(&wc, 0))
		EQ(wc.status, IBV_WC_TM_RNDV_INCOMPLETE);
	for (int slot = 1; slot < MAX_TAGS; slot++)
		tm_add(slot, 9, EXACT);
}

/* None of them waits for the receiver to poll, or for the sender to take an earlier FIN. */
PUPPET_TEST(tm_rendezvous_many_at_once)
{
	enum {
		OFFERS = 200,
		FINS = 64 * 1024,
		REQUESTS = 128 * 1024,
	};
	int matched = 0, valid = 0;

	tm_open(OFFERS, 0);
	tm.link = tm_connect(patient);
	fill(here.tx, (size_t)OFFERS * SLOT, 3);
	for (size_t i = 0; i < OFFERS; i++) {
		uint8_t *offer = here.tx + REQUESTS + i * RNDV_HEADERS;

		tm_add((int)i, i, EXACT);
		tm_write_header(offer, IBV_TMH_RNDV, i, i);
		tm_write_range(offer + TMH, offset_by(there.tx, i * SLOT), SLOT);
	}
	puppet_put(0, BUF);
	for (size_t i = 0; i < OFFERS; i++)
		puppet_post(tm.link.sender, request(IBV_WR_SEND, SENT), REQUESTS + i * RNDV_HEADERS, RNDV_HEADERS);
	for (size_t i = 0; i < OFFERS; i++)
		PUPPET_DONE(SENT);
	for (size_t i = 0; i < OFFERS; i++)
		puppet_recv(tm.link.sender, FIN, FINS + i * RNDV_HEADERS, RNDV_HEADERS);
	for (size_t i = 0; i < OFFERS; i++)
		PUPPET_DONE(FIN);
	while (valid < OFFERS) {
		struct tm_wc wc = TM_NEXT();

		EQ(wc.status, IBV_WC_SUCCESS);
		CHECK(wc.flags == MATCH || (wc.flags == VALID && valid < matched));
		EQ(wc.id, wc.flags == MATCH ? matched++ : valid++);
	}
	CHECK(filled(here.rx, (size_t)OFFERS * SLOT, 3));
}

/* Both sides match tags, and the receiver's own send queue is full all the while. */
PAIR_TEST(tm_rendezvous_of_megabytes_between_two_tm_srqs)
{
	enum {
		LENGTH = 3 * 1024 * 1024 + 1,
	};
	struct ibv_mr *data = region(LENGTH, ACCESS_ALL);
	struct ibv_sge sge = span(data, 0, LENGTH);
	struct ibv_ops_wr add = tm_add_op(1, &sge, 7, EXACT, 0);
	struct conn conn;

	tm_open(MAX_TAGS, SPARES);
	conn = CONNECT(.srq = tm.srq, .depth = 4);
	if (on(B)) {
		for (uint32_t i = 0; i <= conn.cap.max_send_wr; i++)
			EQ(conn_post(&conn, rdma_request(IBV_WR_RDMA_WRITE, i, there.rx), tx_span(8)),
			   i < conn.cap.max_send_wr ? 0 : ENOMEM);
		OK(tm_post(tm.srq, &add));
		TM_EXPECT(OP, IBV_WC_TM_ADD, 0);
	}
	if (on(A)) {
		fill(data->addr, LENGTH, 5);
		tm_write_header(here.tx, IBV_TMH_RNDV, 7, APP_CTX);
		tm_write_range(here.tx + TMH, target_in(data, 0), LENGTH);
		EQ(conn_run(&conn, request(IBV_WR_SEND, SENT), tx_span(RNDV_HEADERS)), IBV_WC_SUCCESS);
		here.tx[0] = IBV_TMH_FIN;
		TM_UNTAGGED(RNDV_HEADERS);
	}
	if (on(B)) {
		TM_EXPECT(1, IBV_WC_TM_RECV, MATCH);
		EQ(TM_EXPECT(1, IBV_WC_TM_RECV, VALID).length, LENGTH);
		CHECK(filled(data->addr, LENGTH, 5));
		for (uint32_t i = 0; i < conn.cap.max_send_wr; i++)
			DONE(here.cq, i);
		QUIET(here.cq);
	}
}

PUPPET_TEST(tm_rendezvous_scatters_under_the_keys_of_the_srq)
{
	struct ibv_sge sges[] = { span(here.rx_mr, 50000, 30001), span(here.rx_mr, 0, 40000) };
	struct ibv_ops_wr add = tm_add_op(1, sges, 7, EXACT, 0);

	tm_open(MAX_TAGS, SPARES);
	here.pd = MADE(ibv_alloc_pd(here.ctx)); /* the QP's, which has no region */
	tm.link = tm_connect(patient);
	add.tm.add.num_sge = COUNT(sges);
	OK(tm_post(tm.srq, &add));
	TM_EXPECT(OP, IBV_WC_TM_ADD, 0);
	tm_offer(7, 60000);
	EQ(tm_outcome(1).length, 60000);
	CHECK(filled(here.rx + 50000, 30001, RNDV_SEED) && !memcmp(here.rx, here.tx + RNDV_DATA + 30001, 29999));
	CHECK(untouched(here.rx + 29999, SLOT));
}
