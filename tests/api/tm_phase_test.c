/* Tag matching: counting unexpected messages, and holding entries until the application has seen them all. */
#include "tm.h"

static void send_unexpected(uint64_t tag)
{
	tm_send(IBV_TMH_EAGER, tag, 8);
	TM_UNEXPECTED(TMH + 8);
}

static void send_matching(uint64_t tag, int slot)
{
	tm_send(IBV_TMH_EAGER, tag, 8);
	TM_MATCHED(slot);
}

/* Unexpected messages of both kinds are counted; entries older than them go on matching. */
PUPPET_TEST(tm_unexpected)
{
	tm_setup();
	tm_add(1, 1, EXACT);
	tm_send(IBV_TMH_EAGER, 2, 100);
	TM_UNEXPECTED(TMH + 100);
	tm_offer(3, 5000);
	PUPPET_DONE(SENT);
	TM_UNEXPECTED(RNDV_HEADERS);
	PUPPET_QUIET(); /* no FIN */
	CHECK(untouched(here.rx, BUF));
	send_matching(1, 1);
	tm_add_full(2, SLOT, 2, EXACT, 2, 0);
	send_matching(2, 2);
}

/* An entry added with a stale count asks for a sync and matches nothing until it comes. */
PUPPET_TEST(tm_sync_phase)
{
	tm_setup();
	send_unexpected(1);
	tm_add_full(1, SLOT, 2, EXACT, 0, SYNC_REQ);
	send_unexpected(2);
	tm_sync(1, SYNC_REQ); /* one short */
	send_unexpected(2);
	tm_sync(3, 0);
	send_matching(2, 1);
}

PUPPET_TEST(tm_held_entries_go_live_in_order)
{
	tm_setup();
	tm_add(0, 5, EXACT);
	send_unexpected(1);
	tm_add_full(1, SLOT, 5, EXACT, 0, SYNC_REQ);
	tm_add_full(2, SLOT, 0, 0, 0, SYNC_REQ);
	tm_add_full(3, SLOT, 5, EXACT, 0, SYNC_REQ);
	tm_add_full(4, SLOT, 5, EXACT, 1, 0); /* its count frees the others, which stay ahead of it */
	for (int slot = 0; slot <= 4; slot++)
		send_matching(5, slot);
}

PUPPET_TEST(tm_held_entry_can_be_deleted)
{
	struct ibv_ops_wr wr;

	tm_setup();
	send_unexpected(1);
	tm_post_delete(tm_add_full(1, SLOT, 5, EXACT, 0, SYNC_REQ));
	TM_EXPECT(OP, IBV_WC_TM_DEL, SYNC_REQ);
	wr = tm_delete_op(tm_add_full(2, SLOT, 5, EXACT, 0, SYNC_REQ), 1);
	tm_add_full(3, SLOT, 5, EXACT, 0, SYNC_REQ);
	OK(tm_post(tm.srq, &wr));
	TM_EXPECT(OP, IBV_WC_TM_DEL, 0);
	send_matching(5, 3);
}

PUPPET_TEST(tm_count_is_read_only_with_its_flag)
{
	struct ibv_ops_wr wr = tm_op(IBV_WR_TAG_SYNC, 1);

	tm_setup();
	wr.flags = IBV_OPS_SIGNALED;
	OK(tm_post(tm.srq, &wr));
	TM_EXPECT(OP, IBV_WC_TM_SYNC, 0);
	send_unexpected(1);
	OK(tm_post(tm.srq, &wr));
	TM_EXPECT(OP, IBV_WC_TM_SYNC, SYNC_REQ);
	tm_add_full(1, SLOT, 5, EXACT, 0, SYNC_REQ);
	wr.flags = IBV_OPS_TM_SYNC; /* unsignaled, yet it counts */
	OK(tm_post(tm.srq, &wr));
	send_matching(5, 1);
}

PUPPET_TEST(tm_counts_are_compared_in_32_bits)
{
	tm_setup();
	send_unexpected(1);
	tm_sync(0x10001, SYNC_REQ);
	tm_sync(0x80000001, SYNC_REQ);
	tm_sync(1, 0);
}

PUPPET_TEST(tm_arrival_that_evens_the_counts_frees_held_entries)
{
	tm_setup();
	tm_add_full(1, SLOT, 5, EXACT, 1, SYNC_REQ);
	send_unexpected(5);
	send_matching(5, 1);
}

PUPPET_TEST(tm_unexpected_asks_for_a_sync_only_when_far_behind)
{
	tm_setup();
	tm_sync(-0x3ffeU, SYNC_REQ); /* the counts wrap, so this is 0x3ffe behind */
	send_unexpected(1);
	tm_send(IBV_TMH_EAGER, 1, 8);
	TM_EXPECT(SPARE + 1, IBV_WC_TM_RECV, SYNC_REQ);
	tm_send(IBV_TMH_NO_TAG, 1, 8);
	TM_UNTAGGED(TMH + 8);
}

PUPPET_TEST(tm_failed_unexpected_message_is_not_counted)
{
	static const uint32_t lengths[] = { SLOT + 1, 100000 };
	struct tm_wc wc;

	tm_open(MAX_TAGS, SPARES);
	for (size_t i = 0; i < COUNT(lengths); i++) {
		tm.link = tm_connect(patient);
		tm_transmit(IBV_TMH_EAGER, 1, lengths[i]);
		wc = TM_NEXT();
		EQ(wc.id, SPARE + i);
		EQ(wc.status, IBV_WC_LOC_LEN_ERR);
		PUPPET_EXPECT(SENT, IBV_WC_REM_INV_REQ_ERR);
		tm_sync(0, 0);
	}
}

PUPPET_TEST(tm_rnr_refusal_counts_nothing)
{
	tm_open(MAX_TAGS, 0);
	tm.link = tm_connect(patient);
	tm_transmit(IBV_TMH_EAGER, 1, TMH + 8);
	PUPPET_QUIET();
	tm_add(1, 1, EXACT); /* live at once, and the retry finds it */
	TM_MATCHED(1);
	PUPPET_DONE(SENT);

	tm_transmit(IBV_TMH_EAGER, 1, TMH + 8);
	PUPPET_QUIET();
	tm_post_spare(0);
	TM_UNEXPECTED(TMH + 8);
	tm_sync(1, 0);
}

PUPPET_TEST(tm_long_unexpected_message_is_stored_whole_and_counted_once)
{
	enum {
		PAYLOAD = 100000,
	};

	tm_open(MAX_TAGS, 0);
	tm.link = tm_connect(patient);
	post_srq(tm.srq, SPARE, span(here.rx_mr, 0, BUF));
	tm_send(IBV_TMH_EAGER, 1, PAYLOAD);
	EQ(TM_EXPECT(SPARE, IBV_WC_TM_RECV, 0).length, TMH + PAYLOAD);
	CHECK(!memcmp(here.rx, here.tx, TMH + PAYLOAD));
	tm_sync(1, 0);
}
