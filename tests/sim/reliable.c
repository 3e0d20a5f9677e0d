/*
 * RC and XRC. Each request has one outcome, in order; memory ends as if each had been executed once, in order; and
 * nothing is stored outside a key or an SGE.
 */
#include "sim/scenarios.h"

#define TARGET_BYTES 24576
#define MOST_REQUESTS 48
#define MOST_FLOWS 4
#define NO_MISTAKE MOST_REQUESTS

struct request {
	struct ibv_send_wr wr;
	enum ibv_wc_opcode completion;
	struct sim_buffer *local, *receive;
	const uint8_t *bytes; /* what is sent, or what a READ or an atomic must bring back */
	uint32_t offset;      /* in the target */
};

/* The requests of one QP. */
struct flow {
	struct sv_qp *sender, *receiver;
	struct sv_srq *srq;
	struct sv_cq *recv_cq;
	struct sim_buffer *target;
	uint8_t *model; /* the target, once all planned requests are executed */
	unsigned count, mistake;
	enum ibv_wc_status mistake_status, receive_status;
	unsigned posted, completed, receives_posted, receives_completed; /* each an index of a request */
	bool failed;
	struct request requests[MOST_REQUESTS];
};

struct program {
	unsigned count;
	struct flow flows[MOST_FLOWS];
};

static struct sim_node *node_of(const struct sv_qp *qp)
{
	return sim_node_of(qp->adapter);
}

static bool is_answered(const struct request *request)
{
	return request->wr.opcode >= IBV_WR_RDMA_READ;
}

static void plan_atomic(struct sim *sim, struct flow *flow, struct request *request)
{
	uint64_t *word = (uint64_t *)(flow->model + request->offset), *old = (uint64_t *)sim_bytes(sim, 8);
	uint64_t operand = sv_random_next(&sim->random);

	*old = *word;
	request->bytes = (uint8_t *)old;
	request->wr.wr.atomic.rkey = flow->target->mr->rkey;
	if (request->wr.opcode == IBV_WR_ATOMIC_FETCH_AND_ADD) {
		request->completion = IBV_WC_FETCH_ADD;
		*word += request->wr.wr.atomic.compare_add = operand;
		return;
	}
	request->completion = IBV_WC_COMP_SWAP;
	request->wr.wr.atomic.compare_add = *old + sim_below(sim, 2);
	request->wr.wr.atomic.swap = operand;
	if (request->wr.wr.atomic.compare_add == *old)
		*word = operand;
}

/* Without a fence, a READ may see what a later request stores. */
static bool needs_fence(const struct flow *flow, const struct request *request)
{
	for (const struct request *read = flow->requests; read < request; read++)
		if (read->wr.opcode == IBV_WR_RDMA_READ && read->offset < request->offset + request->local->length &&
		    request->offset < read->offset + read->local->length)
			return true;
	return false;
}

static void plan_request(struct sim *sim, struct flow *flow, struct request *request, enum ibv_wr_opcode opcode,
			 uint32_t length)
{
	bool atomic = opcode > IBV_WR_RDMA_READ, write = opcode <= IBV_WR_RDMA_WRITE_WITH_IMM;
	uint8_t *bytes = sim_bytes(sim, length);

	request->offset = atomic ? 8 * sim_below(sim, 3) : sim_below(sim, TARGET_BYTES - length + 1);
	request->local = sim_buffer(node_of(flow->sender), atomic ? 8 : length, sim_any_sge_count(sim));
	request->bytes = bytes;
	request->wr = (struct ibv_send_wr){
		.wr_id = (uint64_t)(request - flow->requests),
		.sg_list = request->local->sge,
		.num_sge = request->local->sge_count,
		.opcode = opcode,
		.imm_data = (uint32_t)sv_random_next(&sim->random),
		.wr.rdma = { flow->target->sge[0].addr + request->offset, flow->target->mr->rkey },
		.qp_type.xrc.remote_srqn = flow->srq ? flow->srq->ibv.handle : 0,
	};
	if (((write || atomic) && needs_fence(flow, request)) || sim_chance(sim, 3))
		request->wr.send_flags |= IBV_SEND_FENCE;
	if (atomic) {
		plan_atomic(sim, flow, request);
	} else if (opcode == IBV_WR_RDMA_READ) {
		request->completion = IBV_WC_RDMA_READ;
		memcpy(bytes, flow->model + request->offset, length);
	} else {
		request->completion = write ? IBV_WC_RDMA_WRITE : IBV_WC_SEND;
		request->wr.send_flags |= length <= 128 && sim_chance(sim, 50) ? IBV_SEND_INLINE : 0;
		sim_buffer_fill(request->local, bytes);
		if (write)
			memcpy(flow->model + request->offset, bytes, length);
		if (opcode != IBV_WR_RDMA_WRITE)
			request->receive =
				sim_buffer(node_of(flow->receiver), (write ? 0 : length) + sim_below(sim, 2) * 50,
					   sim_any_sge_count(sim));
	}
}

static void plan_mistake(struct sim *sim, struct flow *flow, struct request *request)
{
	static const enum ibv_wr_opcode one_sided[] = { IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ };
	uint32_t length = 2 + sim_length(sim, flow->sender->attr.path_mtu, TARGET_BYTES - 2);
	unsigned kind = sim_below(sim, 6);

	plan_request(sim, flow, request,
		     kind < 3    ? one_sided[sim_below(sim, 2)]
		     : kind == 3 ? IBV_WR_ATOMIC_FETCH_AND_ADD
				 : IBV_WR_SEND,
		     length);
	request->wr.send_flags &= ~(unsigned)IBV_SEND_INLINE;
	flow->mistake_status = IBV_WC_REM_ACCESS_ERR;
	flow->receive_status = IBV_WC_WR_FLUSH_ERR;
	if (kind == 0) {
		request->wr.wr.rdma.rkey ^= 1;
	} else if (kind == 1) {
		request->wr.wr.rdma.remote_addr = flow->target->sge[0].addr + TARGET_BYTES - length + 1;
	} else if (kind == 2) {
		for (int i = 0; i < request->local->sge_count; i++)
			request->local->sge[i].lkey ^= 1;
		flow->mistake_status = IBV_WC_LOC_PROT_ERR;
	} else if (kind == 3) {
		request->wr.wr.atomic.remote_addr += 4;
		flow->mistake_status = IBV_WC_REM_INV_REQ_ERR;
	} else if (kind == 4) {
		request->receive = sim_buffer(node_of(flow->receiver), length - 1, sim_any_sge_count(sim));
		flow->mistake_status = IBV_WC_REM_INV_REQ_ERR;
		flow->receive_status = IBV_WC_LOC_LEN_ERR;
	} else {
		request->receive = sim_buffer(node_of(flow->receiver), length, 1);
		request->receive->sge[0].lkey ^= 1;
		flow->mistake_status = IBV_WC_REM_OP_ERR;
		flow->receive_status = IBV_WC_LOC_PROT_ERR;
	}
}

static void plan_flow(struct sim *sim, struct flow *flow, bool mistaken)
{
	uint32_t depth = flow->sender->attr.cap.max_send_wr, unsignaled = 0;
	uint8_t *final_model = flow->model = sim_bytes(sim, TARGET_BYTES);
	unsigned favourite = sim_below(sim, IBV_WR_ATOMIC_FETCH_AND_ADD + 1);

	flow->recv_cq = flow->srq && flow->srq->cq ? flow->srq->cq : flow->receiver->recv_cq;
	flow->target = sim_buffer(node_of(flow->receiver), TARGET_BYTES, 1);
	sim_buffer_fill(flow->target, flow->model);
	flow->count = 1 + sim_below(sim, MOST_REQUESTS);
	flow->mistake = mistaken ? sim_below(sim, flow->count) : NO_MISTAKE;
	for (unsigned i = 0; i < flow->count; i++) {
		struct request *request = &flow->requests[i];
		unsigned opcode = sim_chance(sim, 50) ? favourite : sim_below(sim, IBV_WR_ATOMIC_FETCH_AND_ADD + 1);

		if (i == flow->mistake) {
			flow->model = sim_bytes(sim, TARGET_BYTES); /* nothing from here on may take effect */
			plan_mistake(sim, flow, request);
		} else {
			plan_request(sim, flow, request, opcode,
				     sim_length(sim, flow->sender->attr.path_mtu, TARGET_BYTES));
		}
		/* A READ's bad lkey shows only with the response, so it stops only what waits for that. */
		if (i && i - 1 == flow->mistake && flow->mistake_status == IBV_WC_LOC_PROT_ERR)
			request->wr.send_flags |= IBV_SEND_FENCE;
		if (++unsignaled == depth || i == flow->count - 1 || sim_chance(sim, 60)) {
			request->wr.send_flags |= IBV_SEND_SIGNALED;
			unsignaled = 0;
		}
	}
	flow->model = final_model;
}

static void plan_pair(struct sim *sim, struct program *program, bool mistaken)
{
	bool xrc = sim_chance(sim, 25);
	uint32_t depth = 1U << sim_below(sim, 6);
	struct ibv_qp_attr attr = sim_attr(sim_any_mtu(sim));
	struct sv_srq *srqs[2] = { NULL, NULL };
	struct sv_qp *qps[2];

	for (int i = 0; i < 2; i++) {
		struct sim_node *node = &sim->nodes[i];

		if (xrc || sim_chance(sim, 25))
			srqs[i] = sim_srq(node, xrc ? IBV_SRQT_XRC : IBV_SRQT_BASIC, sim_cq(node), depth);
		qps[i] = sim_qp(node, !xrc ? IBV_QPT_RC : i ? IBV_QPT_XRC_RECV : IBV_QPT_XRC_SEND, srqs[i], depth);
	}
	attr.max_rd_atomic = attr.max_dest_rd_atomic = (uint8_t)(1U << sim_below(sim, 5));
	attr.min_rnr_timer = (uint8_t)(1 + sim_below(sim, 12));
	sim_connect(qps[0], qps[1], attr);
	for (int i = 0; i < (xrc || mistaken ? 1 : 2); i++) {
		struct flow *flow = &program->flows[program->count++];

		*flow = (struct flow){ .sender = qps[i], .receiver = qps[!i], .srq = srqs[!i] };
		plan_flow(sim, flow, mistaken);
	}
}

static void check_failure(struct sim *sim, struct flow *flow, const struct ibv_wc *wc)
{
	/* A responder that has stopped repeats nothing, so on a wire its last words can go missing. */
	bool unheard = sim->link.drop || sim->link.reorder;

	if (flow->failed)
		sim_check(wc->status == IBV_WC_WR_FLUSH_ERR && wc->wr_id == flow->completed);
	else if (wc->status == IBV_WC_RETRY_EXC_ERR)
		sim_check(unheard && flow->receiver->state == IBV_QPS_ERR && wc->wr_id <= flow->mistake);
	else
		sim_check(wc->wr_id == flow->mistake && wc->status == flow->mistake_status);
	flow->failed = true;
}

static void take_send(struct sim *sim, struct flow *flow, const struct ibv_wc *wc)
{
	sim_check(wc->wr_id >= flow->completed && wc->wr_id < flow->posted && wc->qp_num == flow->sender->ibv.qp_num);
	if (wc->status) {
		check_failure(sim, flow, wc);
	} else {
		sim_check(!flow->failed && wc->wr_id < flow->mistake &&
			  wc->opcode == flow->requests[wc->wr_id].completion);
		sim_check(flow->requests[wc->wr_id].wr.send_flags & IBV_SEND_SIGNALED);
	}
	for (; flow->completed <= wc->wr_id; flow->completed++) {
		struct request *request = &flow->requests[flow->completed];

		sim_check(flow->completed == wc->wr_id || !(request->wr.send_flags & IBV_SEND_SIGNALED));
		sim_check(sim_buffer_clean_after(request->local, request->local->length));
		if (flow->completed < wc->wr_id || !wc->status)
			sim_check(sim_buffer_begins(request->local, request->bytes, request->local->length));
		/* The buffer is the program's again, so the device must not read it any more. */
		if (!is_answered(request))
			sim_buffer_fill(request->local, flow->model);
	}
}

static unsigned next_receive(const struct flow *flow, unsigned index)
{
	while (index < flow->count && !flow->requests[index].receive)
		index++;
	return index;
}

static void take_receive(struct flow *flow, const struct ibv_wc *wc)
{
	unsigned index = next_receive(flow, flow->receives_completed);
	const struct request *request = &flow->requests[index];

	sim_check(wc->wr_id == index && index < flow->receives_posted && wc->qp_num == flow->receiver->ibv.qp_num);
	flow->receives_completed = index + 1;
	if (index >= flow->mistake) {
		sim_check(wc->status == (index == flow->mistake ? flow->receive_status : IBV_WC_WR_FLUSH_ERR));
		sim_check(sim_buffer_clean_after(request->receive,
						 index == flow->mistake ? request->receive->length : 0));
		return;
	}

	bool write = request->completion == IBV_WC_RDMA_WRITE, imm = request->wr.opcode != IBV_WR_SEND;
	uint32_t stored = write ? 0 : request->local->length;

	sim_check(!wc->status && wc->byte_len == request->local->length);
	sim_check(wc->opcode == (write ? IBV_WC_RECV_RDMA_WITH_IMM : IBV_WC_RECV));
	sim_check(wc->wc_flags == (imm ? IBV_WC_WITH_IMM : 0U) && (!imm || wc->imm_data == request->wr.imm_data));
	sim_check(sim_buffer_begins(request->receive, request->bytes, stored));
	sim_check(sim_buffer_clean_after(request->receive, stored));
}

static void poll_flow(struct sim *sim, struct flow *flow)
{
	struct ibv_wc wc;

	while (sim_poll(flow->sender->send_cq, &wc, NULL))
		take_send(sim, flow, &wc);
	while (sim_poll(flow->recv_cq, &wc, NULL))
		take_receive(flow, &wc);
}

static void post_some(struct sim *sim, struct flow *flow)
{
	for (unsigned burst = sim_below(sim, 8); burst && flow->posted < flow->count; burst--) {
		bool room = flow->posted - flow->completed < flow->sender->attr.cap.max_send_wr;

		sim_check(sim_post_send(flow->sender, flow->requests[flow->posted].wr) == (room ? 0 : ENOMEM));
		flow->posted += room;
	}
	for (unsigned burst = sim_below(sim, 4); burst; burst--) {
		unsigned index = next_receive(flow, flow->receives_posted);

		if (index < flow->count &&
		    !sim_post_recv(flow->receiver, flow->srq, index, flow->requests[index].receive))
			flow->receives_posted = index + 1;
	}
}

static bool act(struct sim *sim, void *argument)
{
	struct program *program = argument;
	struct flow *flow = &program->flows[sim_below(sim, program->count)];
	bool finished = true;

	(sim_chance(sim, 50) ? poll_flow : post_some)(sim, flow);
	for (flow = program->flows; flow < program->flows + program->count; flow++)
		finished &= flow->completed == flow->count;
	return finished;
}

static void run(struct sim *sim, bool mistaken)
{
	struct program program = { 0 };

	plan_pair(sim, &program, mistaken);
	if (sim_chance(sim, 30))
		plan_pair(sim, &program, false);
	sim_drive(sim, act, &program);
	for (struct flow *flow = program.flows; flow < program.flows + program.count; flow++) {
		poll_flow(sim, flow);
		sim_check(flow->failed == (flow->mistake != NO_MISTAKE));
		sim_check(next_receive(flow, flow->receives_completed) >= sv_min(flow->count, flow->mistake));
		sim_check(sim_buffer_clean_after(flow->target, TARGET_BYTES));
		sim_check(sim_buffer_begins(flow->target, flow->model, TARGET_BYTES));
	}
	sim_check(mistaken == (sim->nodes[0].explanations + sim->nodes[1].explanations > 0));
}

void sim_reliable(struct sim *sim)
{
	run(sim, false);
}

void sim_mistaken(struct sim *sim)
{
	run(sim, true);
}
