/* Episodes in which every request succeeds. */
#include "script.h"

static void draw_burst(struct burst *burst, const struct link *link)
{
	begin_burst(burst);
	add_random_ops(burst, link, 1 + draw(draw(3) ? 8 : MAX_BURST));
	end_burst(burst, link);
}

void one_way(struct link *link, enum role from)
{
	struct burst burst;

	if (link->kind == KIND_TAGGED) {
		tagged_messages(link, from);
		return;
	}
	draw_burst(&burst, link);
	EQ(play(link, from, &burst), IBV_WC_SUCCESS);
}

static void both_ways(struct link *link, enum role from)
{
	struct burst bursts[2];
	const struct burst *mine = &bursts[!am(from)], *theirs = &bursts[am(from)];
	unsigned receives;

	draw_burst(&bursts[0], link);
	draw_burst(&bursts[1], link);
	note_burst(am(A) ? A : B, mine);
	receives = post_receives(link, theirs);
	meet();
	EQ(post_burst(link, mine), IBV_WC_SUCCESS);
	EQ(finish_burst(link, mine), IBV_WC_SUCCESS);
	take_receives(link, receives);
	meet();
	note_requester_memory(mine);
	note_responder_memory(theirs);
}

/* Longer than a ring, and than what is copied in one piece, between small requests that must keep their places. */
static void huge_message(struct link *link, enum role from)
{
	static const enum ibv_wr_opcode opcodes[] = { IBV_WR_SEND, IBV_WR_RDMA_WRITE, IBV_WR_RDMA_WRITE_WITH_IMM,
						      IBV_WR_RDMA_READ };
	struct burst burst;

	begin_burst(&burst);
	add_random_ops(&burst, link, draw(3));
	add_op(&burst, opcodes[draw(COUNT(opcodes))], (256U << 10 << 2 * draw(3)) - 1 + draw(3));
	add_random_ops(&burst, link, draw(3));
	end_burst(&burst, link);
	EQ(play(link, from, &burst), IBV_WC_SUCCESS);
}

static void receives_come_late(struct link *link, enum role from)
{
	struct burst burst;
	unsigned receives = 0;

	begin_burst(&burst);
	burst.pace = draw(2) ? PACE_STREAM : PACE_CHAIN;
	add_random_ops(&burst, link, 1 + draw(8));
	end_burst(&burst, link);
	note_burst(from, &burst);
	if (am(from))
		post_burst(link, &burst);
	if (on(!from)) {
		usleep(500);
		receives = post_receives(link, &burst);
	} else {
		EQ(finish_burst(link, &burst), IBV_WC_SUCCESS);
		note_requester_memory(&burst);
	}
	if (on(!from)) {
		take_receives(link, receives);
		note_responder_memory(&burst);
	}
}

static void both_ends_reset(struct link *link, enum role from)
{
	one_way(link, from);
	reconnect(link, fresh_terms(link));
	one_way(link, from);
}

static void one_end_reset(struct link *link, enum role from)
{
	enum role end = draw(2);
	struct terms terms;

	one_way(link, from);
	note_state(link);
	terms = current_terms(link);
	if (on(end)) {
		reset_end(link);
		connect_end(link, terms);
	}
	meet();
	one_way(link, from);
	one_way(link, !from);
}

/* The first request raises IBV_EVENT_COMM_EST, whatever its kind. */
static void responder_in_rtr(struct link *link, enum role from)
{
	struct terms terms = fresh_terms(link);

	terms.stay_in_rtr = !am(from);
	reconnect(link, terms);
	one_way(link, from);
	CHECK(am(from) || readable_within(here.ctx->async_fd, WAIT_MS));
	one_way(link, from);
	note_state(link);
	reconnect(link, fresh_terms(link));
}

/*
 * The responder takes the first request for a repeat: it is acknowledged, and not executed. It has one packet, since a
 * requester may wait for an ACK after any, and would not take one for a PSN that it has yet to send.
 */
static void psn_behind_by_one_request(struct link *link, enum role from)
{
	struct terms terms = fresh_terms(link);
	struct burst burst;

	if (am(from))
		terms.sq_psn--;
	reconnect(link, terms);
	begin_burst(&burst);
	add_op(&burst, draw(2) ? IBV_WR_RDMA_WRITE : IBV_WR_SEND, (128U << link->mtu) - draw(250))->has_receive = false;
	add_random_ops(&burst, link, draw(4));
	end_burst(&burst, link);
	EQ(play(link, from, &burst), IBV_WC_SUCCESS);
}

/* UC takes up the sender's PSN with the first packet of a message. */
static void uc_at_any_psn(struct link *link, enum role from)
{
	struct terms terms = fresh_terms(link);

	terms.sq_psn += draw(2000) - 1000;
	reconnect(link, terms);
	one_way(link, from);
	one_way(link, !from);
}

/* UC drops a WRITE that it refuses, tells nobody, and goes on. */
static void uc_write_refused(struct link *link, enum role from)
{
	struct burst burst;
	struct op *op;

	begin_burst(&burst);
	add_op(&burst, IBV_WR_RDMA_WRITE, draw(2000));
	op = add_op(&burst, IBV_WR_RDMA_WRITE, 2 + draw(draw(2) ? 100 : 9000));
	op->target = draw(2) ? lane.far_closed : offset_by(lane.far_remote, ARENA - 1);
	add_op(&burst, IBV_WR_RDMA_WRITE, draw(2000));
	end_burst(&burst, link);
	EQ(play(link, from, &burst), IBV_WC_SUCCESS);
}

const struct episode working_episodes[] = {
	{ "one way", one_way, ON_RELIABLE | ON(UC) | ON(TAGGED), 40 },
	{ "both ways", both_ways, ON_RELIABLE, 16 },
	{ "a huge message", huge_message, ON_RELIABLE, 2 },
	{ "receives come late", receives_come_late, ON_RELIABLE, 4 },
	{ "both ends reset", both_ends_reset, ON_RELIABLE | ON(UC) | ON(TAGGED), 4 },
	{ "one end reset", one_end_reset, ON_RELIABLE | ON(UC) | ON(TAGGED), 6 },
	{ "the responder in RTR", responder_in_rtr, ON_RELIABLE | ON(UC), 2 },
	{ "a PSN behind by one request", psn_behind_by_one_request, ON_RELIABLE, 3 },
	{ "UC at any PSN", uc_at_any_psn, ON(UC), 4 },
	{ "a UC WRITE refused", uc_write_refused, ON(UC), 4 },
	{ 0 },
};
