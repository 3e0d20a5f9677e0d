/* The episode of tag matching: eager and rendezvous messages that match, unexpected ones, and untagged ones. */
#include "script.h"

#include <infiniband/tm_types.h>
#include <inttypes.h>

enum {
	MAX_MESSAGES = 16,
};

struct headers {
	struct ibv_tmh tmh;
	struct ibv_rvh rvh;
};

struct message {
	uint64_t id; /* also its tag */
	enum ibv_tmh_op opcode;
	bool expected;
	struct buffer data, receive, fin;
};

/* A match may be reported in one completion or in two, so those of a receive are merged. */
struct outcome {
	uint64_t id;
	enum ibv_wc_opcode opcode;
	unsigned flags, length;
	struct ibv_wc_tm_info info;
};

static uint32_t header_bytes(const struct message *message)
{
	return message->opcode == IBV_TMH_RNDV ? sizeof(struct headers) : sizeof(struct ibv_tmh);
}

static bool gets_fin(const struct message *message)
{
	return message->expected && message->opcode == IBV_TMH_RNDV;
}

static struct message draw_message(const struct link *link, uint32_t *used)
{
	static const enum ibv_tmh_op opcodes[] = { IBV_TMH_EAGER, IBV_TMH_EAGER, IBV_TMH_RNDV, IBV_TMH_NO_TAG };
	struct message message = { .id = ++lane.next_id, .opcode = opcodes[draw(COUNT(opcodes))] };
	uint32_t length = draw_length(link);

	message.expected = message.opcode != IBV_TMH_NO_TAG && draw(4);
	message.data = (struct buffer){ draw(ANNEX), length, length != 0 };
	message.receive = draw_buffer(used, length + (message.expected ? 0 : sizeof(struct headers)));
	message.fin = draw_buffer(used, sizeof(struct headers));
	return message;
}

static void post_untagged(const struct link *link, uint64_t id, struct buffer buffer)
{
	struct ibv_sge sges[MAX_PIECES];

	conn_recv_list(&link->conn, id, sges, sges_of(ARENA_INBOX, buffer, sges));
}

static void post_tagged(const struct link *link, const struct message *message)
{
	struct ibv_sge sges[MAX_PIECES];
	struct ibv_ops_wr *bad, wr = {
		.opcode = IBV_WR_TAG_ADD,
		.flags = IBV_OPS_TM_SYNC,
		.tm.unexpected_cnt = link->unexpected,
		.tm.add = { message->id, sges, sges_of(ARENA_INBOX, message->receive, sges), message->id, UINT64_MAX },
	};

	OK(ibv_post_srq_ops(link->conn.srq, &wr, &bad));
}

static void send_message(const struct link *link, const struct message *message, size_t slot)
{
	const struct ibv_mr *source = lane.arena[ARENA_SOURCE];
	struct headers headers = {
		{ .opcode = message->opcode, .app_ctx = htobe32(slot), .tag = htobe64(message->id) },
		{ htobe64((uintptr_t)source->addr + message->data.offset), htobe32(source->rkey),
		  htobe32(message->data.length) },
	};
	struct ibv_sge sges[] = { span(here.tx_mr, slot * SLOT, header_bytes(message)),
				  span(source, message->data.offset, message->data.length) };
	int count = message->opcode == IBV_TMH_RNDV ? 1 : 1 + (int)message->data.pieces;

	memcpy(here.tx + slot * SLOT, &headers, sizeof(headers));
	/* The fast path takes only a message in one piece. */
	if (count == 2 && sges[0].length + sges[1].length <= SLOT) {
		memcpy(here.tx + slot * SLOT + sges[0].length, (void *)(uintptr_t)sges[1].addr, sges[1].length);
		sges[0].length += sges[--count].length;
	}
	OK(conn_post_list(&link->conn, request(IBV_WR_SEND, message->id), sges, count));
}

static void take_outcomes(const struct link *link, unsigned count)
{
	struct outcome outcomes[MAX_MESSAGES] = { 0 }, *outcome;
	struct ibv_cq_ex *cq = link->recv_cq;

	for (unsigned ended = 0; ended < count;) {
		CHECK(start_batch(cq, WAIT_MS));
		EQ(cq->status, IBV_WC_SUCCESS);
		for (outcome = outcomes; outcome->id && outcome->id != cq->wr_id;)
			CHECK(++outcome < outcomes + count);
		outcome->id = cq->wr_id;
		outcome->opcode = ibv_wc_read_opcode(cq);
		outcome->flags |= ibv_wc_read_wc_flags(cq);
		outcome->length = ibv_wc_read_byte_len(cq);
		if (ibv_wc_read_wc_flags(cq) & IBV_WC_TM_MATCH)
			ibv_wc_read_tm_info(cq, &outcome->info);
		ended += ibv_wc_read_wc_flags(cq) != IBV_WC_TM_MATCH;
		ibv_end_poll(cq);
	}
	for (outcome = outcomes; outcome < outcomes + count; outcome++)
		note("  tagged %" PRIu64 ": opcode %d, %u bytes, flags %#x, tag %" PRIu64 ", app_ctx %u", outcome->id,
		     outcome->opcode, outcome->length, outcome->flags, outcome->info.tag, outcome->info.priv);
}

/* A rendezvous header has an address and a key in it. */
static void forget(struct buffer buffer)
{
	memset((uint8_t *)lane.arena[ARENA_INBOX]->addr + buffer.offset, GUARD, extent_of(buffer));
}

static void be_sender(const struct link *link, const struct message *messages, unsigned count)
{
	unsigned fins = 0;

	for (unsigned i = 0; i < count; i++) {
		if (gets_fin(&messages[i]))
			post_untagged(link, messages[i].id, messages[i].fin);
		fins += gets_fin(&messages[i]);
	}
	meet();
	for (unsigned i = 0; i < count; i++)
		send_message(link, &messages[i], i);
	for (unsigned i = 0; i < count; i++)
		DONE(link->send_cq, messages[i].id);
	take_outcomes(link, fins);
	for (unsigned i = 0; i < count; i++)
		forget(messages[i].fin);
}

static void be_receiver(struct link *link, const struct message *messages, unsigned count)
{
	for (unsigned i = 0; i < count; i++) {
		if (messages[i].expected)
			post_tagged(link, &messages[i]);
		else
			post_untagged(link, messages[i].id, messages[i].receive);
	}
	meet();
	take_outcomes(link, count);
	for (const struct message *message = messages; message < messages + count; message++) {
		link->unexpected += !message->expected && message->opcode != IBV_TMH_NO_TAG;
		if (!message->expected && message->opcode == IBV_TMH_RNDV)
			forget(message->receive);
	}
	for (unsigned i = 0; i < count; i++)
		note_memory(ARENA_INBOX, messages[i].receive.offset, extent_of(messages[i].receive));
}

void tagged_messages(struct link *link, enum role from)
{
	struct message messages[MAX_MESSAGES];
	unsigned count = 1 + draw(MAX_MESSAGES);
	uint32_t used = draw(ANNEX);

	for (unsigned i = 0; i < count; i++) {
		messages[i] = draw_message(link, &used);
		note("  message %" PRIu64 ": opcode %d, %u bytes, %sexpected", messages[i].id, messages[i].opcode,
		     messages[i].data.length, messages[i].expected ? "" : "un");
	}
	if (am(from))
		be_sender(link, messages, count);
	else
		be_receiver(link, messages, count);
	meet();
}
