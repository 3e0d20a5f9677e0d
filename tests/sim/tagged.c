/*
 * Tag matching. Several QPs send eager, rendezvous and unexpected messages to one SRQ. Each is matched once, in its
 * QP's order, and arrives intact; each matched rendezvous is read by the device and answered with one FIN.
 */
#include "sim/scenarios.h"

#include <endian.h>

#define SENDERS 3
#define MESSAGES 24 /* from each, which is more rendezvous than a QP's send queue takes at once */
#define LONGEST 10000
#define UNTAGGED (SENDERS * MESSAGES) /* the first wr_id of an untagged buffer */
#define UNKNOWN_TAG 99

struct message {
	struct sv_rendezvous_headers headers;
	struct sim_buffer *sent, *source, *entry; /* a rendezvous has a source, and an expected message an entry */
	const uint8_t *wire_bytes, *payload;
	uint32_t length, handle;
	bool delivered, finished;
};

struct sender {
	struct sv_qp *qp, *receiver;
	unsigned posted, completed, decided;
	struct message messages[MESSAGES];
	struct sim_buffer *fins[MESSAGES];
};

struct program {
	struct sv_srq *srq;
	unsigned outcomes_left, untagged_posted, untagged_needed;
	struct sender senders[SENDERS];
	struct sim_buffer *untagged[SENDERS * MESSAGES];
};

static void add_entry(struct sim *sim, struct program *program, struct message *message, unsigned number)
{
	struct ibv_ops_wr wr = { .opcode = IBV_WR_TAG_ADD }, *bad;

	message->entry = sim_buffer(&sim->nodes[1], message->length + sim_below(sim, 9), sim_any_sge_count(sim));
	wr.tm.add.recv_wr_id = number;
	wr.tm.add.sg_list = message->entry->sge;
	wr.tm.add.num_sge = message->entry->sge_count;
	wr.tm.add.tag = number / MESSAGES;
	wr.tm.add.mask = sim_chance(sim, 30) ? 0xff : UINT64_MAX;
	sim_check(!sv_tags_post(program->srq, &wr, &bad));
	message->handle = wr.tm.handle;
}

static void plan_message(struct sim *sim, struct program *program, unsigned number, unsigned rendezvous_percent)
{
	struct sender *sender = &program->senders[number / MESSAGES];
	struct message *message = &sender->messages[number % MESSAGES];
	bool expected = sim_chance(sim, 80), rendezvous = sim_chance(sim, rendezvous_percent);
	uint32_t length = message->length = sim_length(sim, sender->qp->attr.path_mtu, LONGEST);
	uint32_t header = rendezvous ? sizeof(message->headers) : sizeof(struct ibv_tmh);
	uint8_t *bytes = sim_bytes(sim, header + length);

	message->wire_bytes = bytes;
	message->payload = bytes + header;
	message->headers.tmh = (struct ibv_tmh){ .opcode = rendezvous ? IBV_TMH_RNDV : IBV_TMH_EAGER,
						 .app_ctx = htobe32(number),
						 .tag = htobe64(expected ? number / MESSAGES : UNKNOWN_TAG) };
	if (rendezvous) {
		message->source = sim_buffer(&sim->nodes[0], length, 1);
		sim_buffer_fill(message->source, message->payload);
		message->headers.rvh = (struct ibv_rvh){ htobe64(message->source->sge[0].addr),
							 htobe32(message->source->mr->rkey), htobe32(length) };
	}
	memcpy(bytes, &message->headers, header);
	message->sent = sim_buffer(&sim->nodes[0], header + (rendezvous ? 0 : length), sim_any_sge_count(sim));
	sim_buffer_fill(message->sent, bytes);
	if (expected)
		add_entry(sim, program, message, number);
	program->untagged_needed += !expected;
	program->outcomes_left += 2 + (expected && rendezvous);
}

/* The sender's next message is the one that is now matched, or found unexpected. */
static struct message *decide(struct program *program, const struct ibv_wc *wc)
{
	struct sender *sender = program->senders;

	while (sender->receiver->ibv.qp_num != wc->qp_num)
		sim_check(++sender < program->senders + SENDERS);
	sim_check(sender->decided < sender->posted);
	return &sender->messages[sender->decided++];
}

static void take_receive(struct program *program, const struct ibv_wc *wc, uint64_t tag)
{
	sim_check(!wc->status && wc->opcode == IBV_WC_TM_RECV);
	if (wc->wr_id >= UNTAGGED) {
		const struct message *message = decide(program, wc);

		sim_check(!message->entry && !wc->wc_flags && wc->byte_len == message->sent->length);
		sim_check(
			sim_buffer_begins(program->untagged[wc->wr_id - UNTAGGED], message->wire_bytes, wc->byte_len));
		program->outcomes_left--;
		return;
	}

	struct sender *sender = &program->senders[wc->wr_id / MESSAGES];
	struct message *message = &sender->messages[wc->wr_id % MESSAGES];

	if (wc->wc_flags & IBV_WC_TM_MATCH)
		sim_check(decide(program, wc) == message && tag == wc->wr_id / MESSAGES);
	if (!(wc->wc_flags & IBV_WC_TM_DATA_VALID))
		return;
	sim_check(wc->wr_id % MESSAGES < sender->decided && !message->delivered && wc->byte_len == message->length);
	sim_check(sim_buffer_begins(message->entry, message->payload, message->length));
	sim_check(sim_buffer_clean_after(message->entry, message->length));
	message->delivered = true;
	program->outcomes_left--;
}

static void take_fin(struct sender *sender, const struct ibv_wc *wc)
{
	struct sv_rendezvous_headers fin;
	struct message *message;

	sim_check(!wc->status && wc->byte_len == sizeof(fin));
	memcpy(&fin, (void *)sender->fins[wc->wr_id]->sge[0].addr, sizeof(fin));
	message = &sender->messages[be32toh(fin.tmh.app_ctx) % MESSAGES];
	sim_check(fin.tmh.opcode == IBV_TMH_FIN && !memcmp(&fin.rvh, &message->headers.rvh, sizeof(fin.rvh)));
	sim_check(message->source && message->entry && !message->finished);
	sim_check(sim_buffer_begins(message->entry, message->payload, message->length));
	message->finished = true;
}

/* A match that waited for its data would be reported behind later ones. */
static void check_matches_are_reported(const struct program *program)
{
	for (const struct sender *sender = program->senders; sender < program->senders + SENDERS; sender++)
		for (unsigned i = sender->decided; i < sender->posted; i++)
			sim_check(!sender->messages[i].entry ||
				  sv_tags_is_listed(program->srq->tags, sender->messages[i].handle));
}

static bool act(struct sim *sim, void *argument)
{
	struct program *program = argument;
	struct sender *sender = &program->senders[sim_below(sim, SENDERS)];
	struct ibv_wc wc;
	uint64_t tag;

	for (unsigned burst = sim_below(sim, MESSAGES); burst && sender->posted < MESSAGES; burst--) {
		struct sim_buffer *sent = sender->messages[sender->posted].sent;

		sim_check(!sim_post_send(sender->qp, (struct ibv_send_wr){ .wr_id = sender->posted++,
									   .sg_list = sent->sge,
									   .num_sge = sent->sge_count,
									   .opcode = IBV_WR_SEND,
									   .send_flags = IBV_SEND_SIGNALED }));
	}
	if (program->untagged_posted < program->untagged_needed && sim_chance(sim, 30)) {
		unsigned index = program->untagged_posted++;

		program->untagged[index] = sim_buffer(&sim->nodes[1], sizeof(struct ibv_tmh) + LONGEST, 2);
		sim_check(!sim_post_recv(NULL, program->srq, UNTAGGED + index, program->untagged[index]));
	}
	while (sim_poll(program->srq->cq, &wc, &tag))
		take_receive(program, &wc, tag);
	check_matches_are_reported(program);
	for (; sim_poll(sender->qp->send_cq, &wc, NULL); program->outcomes_left--)
		sim_check(!wc.status && wc.wr_id == sender->completed++);
	for (; sim_poll(sender->qp->recv_cq, &wc, NULL); program->outcomes_left--)
		take_fin(sender, &wc);
	return !program->outcomes_left;
}

void sim_tagged(struct sim *sim)
{
	struct program program = { .srq = sim_srq(&sim->nodes[1], IBV_SRQT_TM, sim_cq(&sim->nodes[1]), UNTAGGED) };
	unsigned rendezvous_percent = sim_below(sim, 101);

	for (struct sender *sender = program.senders; sender < program.senders + SENDERS; sender++) {
		struct ibv_qp_attr attr = sim_attr(sim_any_mtu(sim));

		sender->qp = sim_qp(&sim->nodes[0], IBV_QPT_RC, NULL, MESSAGES);
		sender->receiver = sim_qp(&sim->nodes[1], IBV_QPT_RC, program.srq, 0);
		attr.max_rd_atomic = attr.max_dest_rd_atomic = (uint8_t)sim_below(sim, SV_MAX_RD_ATOMIC + 1);
		sim_connect(sender->qp, sender->receiver, attr);
		for (unsigned i = 0; i < MESSAGES; i++) {
			sender->fins[i] = sim_buffer(&sim->nodes[0], sizeof(struct sv_rendezvous_headers), 1);
			sim_check(!sim_post_recv(sender->qp, NULL, i, sender->fins[i]));
		}
	}
	for (unsigned number = 0; number < SENDERS * MESSAGES; number++)
		plan_message(sim, &program, number, rendezvous_percent);
	sim_drive(sim, act, &program);

	sim_check(!sv_cq_fill(program.srq->cq) && !sim->nodes[0].explanations && !sim->nodes[1].explanations);
	for (struct sender *sender = program.senders; sender < program.senders + SENDERS; sender++)
		sim_check(!sv_cq_fill(sender->qp->recv_cq) && !sv_cq_fill(sender->receiver->send_cq));
}
