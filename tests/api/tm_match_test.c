/* Tag matching: which buffer an eager or untagged message gets, and what its completion says. */
#include "tm.h"

PUPPET_TEST(tm_eager_match)
{
	const uint64_t tag = 0x0102030405060708;
	struct ibv_sge sge = rx_slot(2);
	struct ibv_ops_wr wr;
	struct tm_wc wc;

	tm_setup();
	tm_add(1, tag, EXACT);
	tm_send(IBV_TMH_EAGER, tag, 100);
	wc = TM_MATCHED(1);
	EQ(wc.length, 100);
	EQ(wc.info.tag, tag);
	EQ(wc.info.priv, APP_CTX);
	EQ(wc.qp_num, tm.link.receiver->qp_num);
	CHECK(filled(here.rx + SLOT, 100, (unsigned)tag));
	CHECK(untouched(here.rx, SLOT) && untouched(here.rx + SLOT + 100, SLOT));

	wr = tm_add_op(2, &sge, 5, EXACT, 0); /* an unsignaled ADD, and an empty payload */
	wr.flags = 0;
	OK(tm_post(tm.srq, &wr));
	tm_sync(0, 0);
	tm_send(IBV_TMH_EAGER, 5, 0);
	EQ(TM_MATCHED(2).length, 0);
	TM_QUIET();
	CHECK(untouched(tm.spare_mr->addr, tm.spare_mr->length));
}

/* The match and the data may be reported together or one after the other. Returns the latter. */
static struct tm_wc expect_long_match(uint64_t tag, unsigned data_flags)
{
	struct tm_wc wc = TM_NEXT();

	EQ(wc.status, IBV_WC_SUCCESS);
	EQ(wc.id, 0);
	EQ(wc.opcode, IBV_WC_TM_RECV);
	EQ(wc.info.tag, tag);
	if (wc.flags & VALID) {
		EQ(wc.flags, MATCH | VALID | data_flags);
		return wc;
	}
	EQ(wc.flags, MATCH);
	EQ(wc.length, 0);
	return TM_EXPECT(0, IBV_WC_TM_RECV, VALID | data_flags);
}

PUPPET_TEST(tm_eager_many_packets)
{
	static const uint32_t lengths[] = { 1008, 1009, 4080, 4081, 8192, 50001, BUF - 2 * SLOT };

	tm_setup();
	for (size_t i = 0; i < COUNT(lengths); i++) {
		trying("%u bytes", lengths[i]);
		tm_add_full(0, lengths[i], 7 + i, EXACT, 0, 0);
		tm_send(IBV_TMH_EAGER, 7 + i, lengths[i]);
		EQ(expect_long_match(7 + i, 0).length, lengths[i]);
		CHECK(filled(here.rx, lengths[i], 7 + i) && untouched(here.rx + lengths[i], SLOT));
	}
	TM_QUIET();
}

/* Their packets may mingle, but each message keeps the entry that its first packet took. */
PUPPET_TEST(tm_long_messages_of_several_qps_stay_apart)
{
	enum {
		QPS = 4,
		STRIDE = BUF / QPS,
	};
	struct tm_link links[QPS];
	uint64_t tags[QPS] = { 0 };
	int matched = 0;

	tm_open(MAX_TAGS, 0);
	for (int i = 0; i < QPS; i++) {
		links[i] = tm_connect(patient);
		tm_add_full(i * STRIDE / SLOT, STRIDE, 0, 0, 0, 0);
		tm_write_header(here.tx + i * STRIDE, IBV_TMH_EAGER, i, APP_CTX);
		fill(here.tx + i * STRIDE + TMH, STRIDE - TMH, i);
	}
	puppet_put(0, BUF);
	for (int i = 0; i < QPS; i++)
		puppet_post(links[i].sender, request(IBV_WR_SEND, SENT), i * STRIDE, STRIDE);
	for (int valid = 0; valid < QPS;) {
		struct tm_wc wc = TM_NEXT();
		uint64_t entry = wc.id * SLOT / STRIDE;

		EQ(wc.status, IBV_WC_SUCCESS);
		if (wc.flags & MATCH) {
			EQ(entry, matched++);
			tags[entry] = wc.info.tag;
		}
		EQ(wc.qp_num, links[tags[entry]].receiver->qp_num);
		if (wc.flags & VALID) {
			CHECK(filled(here.rx + entry * STRIDE, STRIDE - TMH, tags[entry]));
			valid++;
		}
	}
}

PUPPET_TEST(tm_eager_of_one_packet_is_one_completion)
{
	uint32_t payload = (128U << path_mtu()) - TMH;

	tm_setup();
	tm_add_full(0, payload, 7, EXACT, 0, 0);
	tm_send(IBV_TMH_EAGER, 7, payload);
	EQ(TM_MATCHED(0).length, payload);
}

PUPPET_TEST(tm_mask)
{
	tm_setup();
	tm_add(1, 0xab00000000000000, 0xff000000000000ff);
	tm_add(2, 0x1234, 0xffff);
	tm_send(IBV_TMH_EAGER, 0x7700000000001234, 8);
	EQ(TM_MATCHED(2).info.tag, 0x7700000000001234); /* the sender's tag, unmasked */
	tm_send(IBV_TMH_EAGER, 0xab00000000000001, 8);
	TM_UNEXPECTED(TMH + 8);
	tm_sync(1, 0);
	tm_send(IBV_TMH_EAGER, 0xab11223344556600, 8);
	TM_MATCHED(1);
}

PUPPET_TEST(tm_mask_applies_to_the_entry_too)
{
	tm_setup();
	tm_add(1, 0xffff1234, 0xffff);
	tm_send(IBV_TMH_EAGER, 0x55551234, 8);
	TM_MATCHED(1);
}

/* The oldest fitting entry wins, exact or not, and is used once; all QPs share the list. */
PUPPET_TEST(tm_order)
{
	static const struct {
		int tag, slot;
	} sends[] = { { 5, 1 }, { 5, 2 }, { 5, 3 }, { 6, 4 }, { 9, 0 } };
	struct tm_link links[2];

	tm_setup();
	links[0] = tm.link;
	links[1] = tm_connect(patient);
	tm_add(0, 9, EXACT);
	tm_add(1, 5, EXACT);
	tm_add(2, 0, 0);
	tm_add(3, 5, EXACT);
	tm_add(4, 0, 0);
	for (size_t i = 0; i < COUNT(sends); i++) {
		tm.link = links[i % 2];
		tm_send(IBV_TMH_EAGER, sends[i].tag, 8);
		EQ(TM_MATCHED(sends[i].slot).qp_num, tm.link.receiver->qp_num);
	}
	tm_send(IBV_TMH_EAGER, 5, 8);
	TM_UNEXPECTED(TMH + 8);
}

/* NO_TAG and FIN messages are neither matched nor counted. */
PUPPET_TEST(tm_no_tag)
{
	tm_setup();
	tm_add(1, 0, 0);
	tm_send(IBV_TMH_NO_TAG, 4, 50);
	TM_UNTAGGED(TMH + 50);
	tm_send(IBV_TMH_FIN, 4, RNDV_HEADERS - TMH);
	TM_UNTAGGED(RNDV_HEADERS);
	tm_add(2, 0, 0);
	for (int slot = 1; slot <= 2; slot++) {
		tm_send(IBV_TMH_EAGER, 4, 8);
		TM_MATCHED(slot);
	}
}

PUPPET_TEST(tm_malformed_message_is_untagged)
{
	static const struct {
		unsigned opcode, length;
	} messages[] = {
		{ IBV_TMH_EAGER, 0 },  { IBV_TMH_NO_TAG, 1 },
		{ IBV_TMH_EAGER, 1 },  { IBV_TMH_EAGER, TMH - 1 },
		{ IBV_TMH_RNDV, TMH }, { IBV_TMH_RNDV, RNDV_HEADERS - 1 },
		{ IBV_TMH_FIN, 5 },    { 4, 100 },
		{ 0x83, 100 },
	};

	tm_setup();
	tm_add(1, 0, 0);
	for (size_t i = 0; i < COUNT(messages); i++) {
		trying("opcode %u in %u bytes", messages[i].opcode, messages[i].length);
		tm_transmit(messages[i].opcode, 4, messages[i].length);
		PUPPET_DONE(SENT);
		EQ(TM_UNTAGGED(messages[i].length).qp_num, tm.link.receiver->qp_num);
	}
	tm_sync(0, 0);
}

PUPPET_TEST(tm_reserved_bytes_are_ignored)
{
	tm_setup();
	tm_add(1, 7, EXACT);
	tm_write_header(here.tx, IBV_TMH_EAGER, 7, APP_CTX);
	memset(here.tx + 1, 'c', 3);
	tm_transmit_raw(TMH + 8);
	EQ(TM_MATCHED(1).info.priv, APP_CTX);
}

PAIR_TEST(tm_header_may_be_gathered_or_inline)
{
	struct ibv_sge pieces[] = { span(here.tx_mr, 0, 3), span(here.tx_mr, 3, 8), span(here.tx_mr, 11, 45) };
	struct ibv_send_wr wr = request(IBV_WR_SEND, SENT);
	struct conn conn;

	if (am(B))
		tm_open(MAX_TAGS, 0);
	conn = CONNECT(.srq = tm.srq);
	for (int slot = 0; slot < 2; slot++) {
		if (on(B))
			tm_add(slot, 0x1122334455667788, EXACT);
		if (on(A)) {
			tm_write_header(here.tx, IBV_TMH_EAGER, 0x1122334455667788, APP_CTX);
			fill(here.tx + TMH, 40, slot);
			OK(conn_post_list(&conn, wr, pieces, COUNT(pieces)));
			DONE(here.cq, SENT);
			wr.send_flags |= IBV_SEND_INLINE;
		}
		if (on(B)) {
			EQ(TM_MATCHED(slot).length, 40);
			CHECK(filled(here.rx + (size_t)slot * SLOT, 40, slot));
			EMPTY(here.cq); /* the QP's own recv_cq */
		}
	}
}

static void send_with_immediate(unsigned opcode, uint32_t length)
{
	struct ibv_send_wr wr = request(IBV_WR_SEND_WITH_IMM, SENT);

	wr.imm_data = htobe32(length);
	tm_write_header(here.tx, opcode, 7, APP_CTX);
	puppet_put(0, length);
	puppet_post(tm.link.sender, wr, 0, length);
	PUPPET_DONE(SENT);
}

PUPPET_TEST(tm_immediate_comes_with_the_data)
{
	enum {
		LONG = 100000,
	};

	tm_setup();
	tm_add(1, 7, EXACT);
	send_with_immediate(IBV_TMH_EAGER, 50);
	EQ(TM_EXPECT(1, IBV_WC_TM_RECV, MATCH | VALID | IBV_WC_WITH_IMM).imm, 50);
	tm_add_full(0, LONG, 7, EXACT, 0, 0);
	send_with_immediate(IBV_TMH_EAGER, LONG);
	EQ(expect_long_match(7, IBV_WC_WITH_IMM).imm, LONG);

	tm_add(2, 7, EXACT);
	tm_prepare_offer(100);
	send_with_immediate(IBV_TMH_RNDV, RNDV_HEADERS);
	TM_EXPECT(2, IBV_WC_TM_RECV, MATCH);
	EQ(TM_EXPECT(2, IBV_WC_TM_RECV, VALID | IBV_WC_WITH_IMM).imm, RNDV_HEADERS);
	PUPPET_DONE(FIN);

	send_with_immediate(IBV_TMH_EAGER, 60);
	EQ(TM_EXPECT(SPARE, IBV_WC_TM_RECV, IBV_WC_WITH_IMM).imm, 60);
	send_with_immediate(IBV_TMH_NO_TAG, 70);
	EQ(TM_EXPECT(SPARE + 1, IBV_WC_TM_NO_TAG, IBV_WC_WITH_IMM).imm, 70);
}

PUPPET_TEST(tm_write_with_immediate_bypasses_matching)
{
	struct ibv_send_wr wr = rdma_request(IBV_WR_RDMA_WRITE_WITH_IMM, SENT, target_in(here.rx_mr, 0));
	struct tm_wc wc;

	tm_setup();
	tm_add(1, 0, 0);
	wr.imm_data = htobe32(42);
	tm_write_header(here.tx, IBV_TMH_EAGER, 7, APP_CTX);
	puppet_put(0, TMH);
	puppet_post(tm.link.sender, wr, 0, TMH);
	PUPPET_DONE(SENT);
	wc = TM_EXPECT(SPARE, IBV_WC_RECV_RDMA_WITH_IMM, IBV_WC_WITH_IMM);
	EQ(wc.imm, 42);
	EQ(wc.length, TMH);
	CHECK(!memcmp(here.rx, here.tx, TMH) && untouched(tm_spare_bytes(SPARE), SLOT));
	tm_sync(0, 0);
}

PUPPET_TEST(tm_only_a_match_does_without_an_untagged_buffer)
{
	struct tuning hasty = patient;

	hasty.rnr_retry = 0;
	tm_open(MAX_TAGS, 0);
	for (unsigned opcode = IBV_TMH_NO_TAG; opcode <= IBV_TMH_EAGER; opcode++) {
		trying("opcode %u", opcode);
		tm.link = tm_connect(hasty);
		tm_add(1, 7, EXACT);
		tm_send(IBV_TMH_EAGER, 7, 8);
		TM_MATCHED(1);
		tm_transmit(opcode, 8, RNDV_HEADERS);
		PUPPET_EXPECT(SENT, IBV_WC_RNR_RETRY_EXC_ERR);
	}
}

PUPPET_TEST(tm_eager_too_short)
{
	tm_setup();
	tm_add_full(1, 100, 7, EXACT, 0, 0);
	fill(here.tx + TMH, 101, 7);
	tm_transmit(IBV_TMH_EAGER, 7, TMH + 101);
	EQ(tm_outcome(1).status, IBV_WC_LOC_LEN_ERR);
	CHECK(untouched(here.rx + SLOT + 100, SLOT));
	PUPPET_EXPECT(SENT, IBV_WC_REM_INV_REQ_ERR);
	EQ(state_of(tm.link.receiver), IBV_QPS_ERR);
	EQ(puppet_state(tm.link.sender), IBV_QPS_ERR);
}

PUPPET_TEST(tm_long_eager_too_short)
{
	tm_setup();
	tm_add_full(0, 50000, 7, EXACT, 0, 0);
	tm_transmit(IBV_TMH_EAGER, 7, TMH + 50001);
	EQ(tm_outcome(0).status, IBV_WC_LOC_LEN_ERR);
	PUPPET_EXPECT(SENT, IBV_WC_REM_INV_REQ_ERR);
	TM_QUIET();
}

PUPPET_TEST(tm_bad_lkey_shows_at_the_match)
{
	static const unsigned opcodes[] = { IBV_TMH_EAGER, IBV_TMH_RNDV };

	tm_open(MAX_TAGS, SPARES);
	for (size_t i = 0; i < COUNT(opcodes); i++) {
		struct ibv_sge sge = { (uintptr_t)here.rx, SLOT, here.rx_mr->lkey + 1 };
		struct ibv_ops_wr wr = tm_add_op(1, &sge, 7, EXACT, 0);

		trying("opcode %u", opcodes[i]);
		tm.link = tm_connect(patient);
		OK(tm_post(tm.srq, &wr));
		TM_EXPECT(OP, IBV_WC_TM_ADD, 0);
		tm_write_range(here.tx + TMH, there.tx, 8);
		tm_transmit(opcodes[i], 7, RNDV_HEADERS);
		EQ(tm_outcome(1).status, IBV_WC_LOC_PROT_ERR);
		PUPPET_EXPECT(SENT, IBV_WC_REM_OP_ERR);
	}
	CHECK(untouched(here.rx, SLOT));
}

PUPPET_TEST(tm_failed_qp_flushes_no_entry)
{
	tm_setup();
	tm_add(1, 7, EXACT);
	force_state(tm.link.receiver, IBV_QPS_ERR);
	expect_event(IBV_EVENT_QP_LAST_WQE_REACHED);
	TM_QUIET();
	OK(ibv_destroy_qp(tm.link.receiver));
	tm.link = tm_connect(patient);
	tm_send(IBV_TMH_EAGER, 7, 8);
	TM_MATCHED(1);
}

PUPPET_TEST(tm_completions_reach_poll_cq_and_the_channel)
{
	struct ibv_cq_init_attr_ex attr = { .cqe = 16, .wc_flags = IBV_WC_STANDARD_FLAGS | IBV_WC_EX_WITH_TM_INFO };
	struct ibv_send_wr wr = request(IBV_WR_SEND, SENT);
	struct ibv_cq *cq;
	struct ibv_wc wc;

	attr.channel = MADE(ibv_create_comp_channel(here.ctx));
	tm.cq = MADE(ibv_create_cq_ex(here.ctx, &attr));
	cq = ibv_cq_ex_to_cq(tm.cq);
	tm_setup();
	OK(ibv_req_notify_cq(cq, 1));
	tm_add(1, 7, EXACT);
	CHECK(!readable_within(attr.channel->fd, 0));
	wr.send_flags |= IBV_SEND_SOLICITED;
	tm_write_header(here.tx, IBV_TMH_EAGER, 7, APP_CTX);
	puppet_put(0, TMH);
	puppet_post(tm.link.sender, wr, 0, TMH + 9);
	CHECK(readable_within(attr.channel->fd, WAIT_MS));
	wc = DONE(cq, 1);
	EQ(wc.opcode, IBV_WC_TM_RECV);
	EQ(wc.wc_flags, MATCH | VALID);
	EQ(wc.byte_len, 9);
}
