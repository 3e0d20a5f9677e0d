/* UC and UD. Every send completes in order, and what is received is one whole message; a sound link loses none. */
#include "sim/scenarios.h"

#define MESSAGES 32
#define LONGEST 12000

struct message {
	struct sim_buffer *local, *target; /* a WRITE has a target */
	const uint8_t *bytes;
};

struct program {
	struct sv_qp *sender, *receiver;
	struct ibv_ah *ah;
	uint32_t longest, header;
	unsigned posted, completed, received, next_expected;
	struct message messages[MESSAGES];
	struct sim_buffer *receives[MESSAGES];
};

static void post(struct sim *sim, struct program *program)
{
	struct message *message = &program->messages[program->posted];
	uint32_t length = sim_length(sim, program->sender->attr.path_mtu, program->longest);
	struct ibv_send_wr wr = { .wr_id = program->posted,
				  .opcode = IBV_WR_SEND_WITH_IMM,
				  .send_flags = IBV_SEND_SIGNALED,
				  .imm_data = program->posted++,
				  .wr.ud = { program->ah, program->receiver->ibv.qp_num, 0 } };

	message->bytes = sim_bytes(sim, length);
	message->local = sim_buffer(&sim->nodes[0], length, sim_any_sge_count(sim));
	sim_buffer_fill(message->local, message->bytes);
	wr.sg_list = message->local->sge;
	wr.num_sge = message->local->sge_count;
	if (!program->ah && sim_chance(sim, 40)) {
		message->target = sim_buffer(&sim->nodes[1], length, 1);
		wr.opcode = IBV_WR_RDMA_WRITE_WITH_IMM;
		wr.wr.rdma.remote_addr = message->target->sge[0].addr;
		wr.wr.rdma.rkey = message->target->mr->rkey;
	}
	sim_check(!sim_post_send(program->sender, wr));
}

static bool act(struct sim *sim, void *argument)
{
	struct program *program = argument;
	struct ibv_wc wc;

	if (program->posted < MESSAGES)
		post(sim, program);
	while (sim_poll(program->sender->send_cq, &wc, NULL))
		sim_check(!wc.status && wc.wr_id == program->completed++);
	return program->completed == MESSAGES;
}

static void take_receive(struct sim *sim, struct program *program, const struct ibv_wc *wc)
{
	sim_check(!wc->status && wc->wr_id == program->received++ && wc->imm_data < MESSAGES);

	const struct message *message = &program->messages[wc->imm_data];
	struct sim_buffer payload = message->target ? *message->target : *program->receives[wc->wr_id];

	sim_check(wc->opcode == (message->target ? IBV_WC_RECV_RDMA_WITH_IMM : IBV_WC_RECV));
	sim_check(wc->byte_len == program->header + message->local->length);
	sim_check(sim_buffer_clean_after(&payload, payload.length));
	payload.sge[0].addr += program->header;
	sim_check(sim_buffer_begins(&payload, message->bytes, message->local->length));
	sim_check(sim->link.repeat || sim->link.reorder || wc->imm_data >= program->next_expected);
	program->next_expected = wc->imm_data + 1;
}

void sim_unreliable(struct sim *sim)
{
	enum ibv_qp_type type = sim_chance(sim, 30) ? IBV_QPT_UD : IBV_QPT_UC;
	struct ibv_qp_attr attr = sim_attr(sim_any_mtu(sim));
	struct program program = { .sender = sim_qp(&sim->nodes[0], type, NULL, MESSAGES),
				   .receiver = sim_qp(&sim->nodes[1], type, NULL, MESSAGES),
				   .longest = LONGEST };
	struct ibv_wc wc;

	sim_connect(program.sender, program.receiver, attr);
	if (type == IBV_QPT_UD) {
		struct sv_ah *ah;

		memcpy(attr.ah_attr.grh.dgid.raw, sim->nodes[1].device.gids[0].raw, 16);
		sim_check(!sv_ah_create(sim->nodes[0].pd, &attr.ah_attr, &ah));
		program.ah = &ah->ibv;
		program.longest = sv_mtu_bytes(IBV_MTU_4096);
		program.header = SV_GRH_BYTES;
	}
	for (unsigned i = 0; i < MESSAGES; i++) {
		program.receives[i] = sim_buffer(&sim->nodes[1], program.header + program.longest, 1);
		sim_check(!sim_post_recv(program.receiver, NULL, i, program.receives[i]));
	}
	sim_drive(sim, act, &program);
	while (sim_poll(program.receiver->recv_cq, &wc, NULL))
		take_receive(sim, &program, &wc);
	sim_check(sim->link.drop || sim->link.repeat || sim->link.reorder || program.received == MESSAGES);
	sim_check(program.receiver->state == IBV_QPS_RTS && !sim->nodes[1].explanations);
}
