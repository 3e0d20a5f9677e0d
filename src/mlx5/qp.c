/* A QP's rings, and the posting of what is in its send ring. */
#include "mlx5/cqe.h"
#include "mlx5/rings.h"

#include <stdlib.h>
#include <string.h>

enum {
	BLOCKS_PER_REQUEST = 4,
	MOST_BLOCKS = 1 << 15, /* so that counts of 16 bits can tell a full ring from an empty one */
	/* The front of the ring is copied here for an entry that wraps, which then lies in one piece. */
	OVERHANG = SV_WQE_MOST_BLOCKS * MLX5_SEND_WQE_BB,
};

static size_t send_bytes(const struct sv_qp_ring *qp)
{
	return (size_t)qp->blocks * MLX5_SEND_WQE_BB;
}

static uint8_t *block_at(const struct sv_qp_ring *qp, uint16_t counter)
{
	return qp->ring.entries + (size_t)(counter & (qp->blocks - 1)) * MLX5_SEND_WQE_BB;
}

static const uint8_t *in_one_piece(struct sv_qp_ring *qp, unsigned blocks)
{
	uint8_t *entry = block_at(qp, qp->source.counter), *end = qp->ring.entries + send_bytes(qp);
	ptrdiff_t wrapped = entry + (size_t)blocks * MLX5_SEND_WQE_BB - end;

	if (sv_unlikely(wrapped > 0))
		memcpy(end, qp->ring.entries, (size_t)wrapped);
	return entry;
}

/* Send slots come back only with a completion, so a queue that would fill with none to come gets one of our own. */
static unsigned signal_if_needed(const struct sv_qp_ring *qp, unsigned flags)
{
	bool fills = qp->posted + 1 - qp->freed >= qp->depth;

	return sv_unlikely(fills) && (int32_t)(qp->last_signaled - qp->freed) <= 0 ? flags | IBV_SEND_SIGNALED : flags;
}

static void note_posted(struct sv_qp_ring *qp, uint8_t opcode, unsigned asked_flags, unsigned flags)
{
	qp->slots[qp->source.counter & (qp->blocks - 1)] =
		(struct sv_send_slot){ ++qp->posted, opcode, asked_flags & IBV_SEND_SIGNALED };
	if (flags & IBV_SEND_SIGNALED)
		qp->last_signaled = qp->posted;
}

static int post_nop(struct sv_qp_ring *qp, uint8_t opcode, unsigned asked_flags, const struct sv_why *failure)
{
	unsigned flags = signal_if_needed(qp, asked_flags);
	int error = sv_rings.verbs->post_nop(qp->ring.object, sv_wr_id(&qp->ring, SV_ENTRY_SEND, qp->source.counter),
					     flags, failure);

	if (!error)
		note_posted(qp, opcode, asked_flags, flags);
	return error;
}

static int post_request(struct sv_qp_ring *qp, uint8_t opcode, struct sv_parsed_wqe *parsed, struct sv_why *why)
{
	struct ibv_send_wr *wr = &parsed->wr, *bad;
	unsigned asked_flags = wr->send_flags;
	int error;

	if (sv_unlikely((uint32_t)wr->num_sge > qp->max_sge))
		return sv_refuse(why, SV_LOCAL_OPERATION, "it has %d data segments; max_send_sge is %u", wr->num_sge,
				 qp->max_sge);
	if (qp->source.datagram && (error = sv_destination_find(qp, &parsed->av, &wr->wr.ud.ah, why)))
		return error;
	wr->wr_id = sv_wr_id(&qp->ring, SV_ENTRY_SEND, qp->source.counter);
	wr->send_flags = signal_if_needed(qp, asked_flags);
	error = ibv_post_send(qp->ring.object, wr, &bad);
	if (sv_unlikely(error))
		return sv_refuse(why, SV_LOCAL_OPERATION, "ibv_post_send refused it: %s", strerror(error));
	note_posted(qp, opcode, asked_flags, wr->send_flags);
	return 0;
}

static bool has_stopped(const struct sv_qp_ring *qp)
{
	return qp->failing || qp->stopped || qp->state == IBV_QPS_ERR;
}

static int execute(struct sv_qp_ring *qp, const struct mlx5_wqe_ctrl_seg *control, struct sv_why *why)
{
	uint8_t opcode = sv_wqe_opcode(control);
	struct sv_parsed_wqe parsed;
	int error = sv_wqe_parse(&qp->source, control, in_one_piece(qp, sv_wqe_blocks(control)), &parsed, why);

	if (sv_unlikely(error))
		return error;
	if (parsed.kind == SV_WQE_REQUEST)
		return post_request(qp, opcode, &parsed, why);
	/* A list operation takes no place in the send queue, unless it is to complete there or to be flushed. */
	if (parsed.kind == SV_WQE_LIST_OPERATION && !has_stopped(qp)) {
		error = sv_srq_ring_operate(qp->ring.object, qp->source.counter, &parsed, why);
		if (error || !(parsed.wr.send_flags & IBV_SEND_SIGNALED))
			return error;
	}
	error = post_nop(qp, opcode, parsed.wr.send_flags, NULL);
	return error ? sv_refuse(why, SV_LOCAL_OPERATION, "the send queue refused it: %s", strerror(error)) : 0;
}

/* The engine fails it when the requests before it have ended. A second one is flushed, so its text is not needed. */
static sv_cold void fail_in_turn(struct sv_qp_ring *qp, uint8_t opcode, const struct sv_why *why)
{
	if (!qp->failing)
		sv_refuse(&qp->failure, why->reason, "the entry at index %u of the mlx5 send ring is malformed: %s",
			  qp->source.counter, why->text);
	if (post_nop(qp, opcode, IBV_SEND_SIGNALED, &qp->failure))
		return;
	qp->failing = true;
	qp->failing_ordinal = qp->posted;
}

/* Returns the blocks that it used up, which is all that are announced if the record makes no sense. */
static unsigned take_send(struct sv_qp_ring *qp, unsigned announced)
{
	struct mlx5_wqe_ctrl_seg control;
	struct sv_why why;

	memcpy(&control, block_at(qp, qp->source.counter), sizeof(control));
	unsigned blocks = sv_wqe_blocks(&control);

	if (sv_unlikely(announced > qp->blocks)) {
		sv_refuse(&why, SV_LOCAL_OPERATION, "the doorbell record is %u blocks ahead, and the ring has %u",
			  announced, qp->blocks);
		blocks = announced;
	} else if (sv_unlikely(blocks > announced)) {
		sv_refuse(&why, SV_LOCAL_OPERATION, "it takes %u blocks, and the doorbell record announces %u", blocks,
			  announced);
		blocks = announced;
	} else if (sv_likely(!execute(qp, &control, &why))) {
		return blocks;
	}
	fail_in_turn(qp, sv_wqe_opcode(&control), &why);
	return blocks;
}

sv_noinline sv_flatten bool sv_qp_ring_take_sends(struct sv_qp_ring *qp)
{
	uint16_t end = (uint16_t)sv_doorbell_read(&qp->ring, MLX5_SND_DBR), first = qp->source.counter;

	if (qp->state < IBV_QPS_RTS)
		return false;
	while (qp->source.counter != end && qp->posted - qp->freed < qp->depth)
		qp->source.counter += (uint16_t)take_send(qp, (uint16_t)(end - qp->source.counter));
	return qp->source.counter != first;
}

bool sv_qp_ring_complete_send(struct sv_qp_ring *qp, const struct ibv_wc *wc, uint16_t counter, struct mlx5_cqe64 *cqe)
{
	const struct sv_send_slot *slot = qp->blocks ? &qp->slots[counter & (qp->blocks - 1)] : NULL;

	if (sv_unlikely(!slot))
		return false;
	qp->freed = slot->ordinal;
	if (sv_unlikely(wc->status)) {
		qp->stopped = true;
		qp->failing &= (int32_t)(qp->freed - qp->failing_ordinal) < 0;
	}
	sv_cqe_of_send(cqe, wc, counter, slot->opcode);
	return slot->signaled || wc->status;
}

void sv_qp_ring_modified(struct sv_qp_ring *qp, bool was_reset)
{
	qp->state = ((struct ibv_qp *)qp->ring.object)->state;
	if (!was_reset)
		return;
	atomic_store_explicit(&qp->ring.doorbells->record[MLX5_SND_DBR], 0, memory_order_relaxed);
	atomic_store_explicit(&qp->ring.doorbells->record[MLX5_RCV_DBR], 0, memory_order_relaxed);
	qp->source.counter = 0;
	qp->posted = qp->freed = qp->last_signaled = 0;
	qp->failing = qp->stopped = false;
	qp->receives.taken = 0;
	qp->receives.room = qp->receives.depth;
	sv_destinations_forget(qp, false);
}

void sv_qp_ring_end(struct sv_qp_ring *qp, bool with_context)
{
	sv_destinations_forget(qp, with_context);
	if (qp->region && !with_context)
		ibv_dereg_mr(qp->region);
	free(qp->slots);
}

static int map(struct sv_qp_ring *qp, struct ibv_qp *ibv)
{
	struct ibv_qp_init_attr init;
	struct ibv_qp_attr attr;
	int error = ibv_query_qp(ibv, &attr, IBV_QP_CAP, &init);

	if (error)
		return error;
	qp->source = (struct sv_wqe_source){ .qp_num = ibv->qp_num, .datagram = ibv->qp_type == IBV_QPT_UD };
	qp->state = ibv->state;
	qp->depth = attr.cap.max_send_wr;
	qp->max_sge = attr.cap.max_send_sge;
	if (qp->depth)
		qp->blocks = (uint32_t)sv_min(
			sv_max(sv_power_of_two_at_least(qp->depth * BLOCKS_PER_REQUEST), SV_WQE_MOST_BLOCKS),
			MOST_BLOCKS);
	if (!ibv->srq && attr.cap.max_recv_wr)
		sv_receives_size(&qp->receives, attr.cap.max_recv_wr, attr.cap.max_recv_sge, false);
	if (sv_ring_map(&qp->ring, send_bytes(qp) + OVERHANG + (size_t)qp->receives.count * qp->receives.stride))
		return ENOMEM;
	qp->receives.entries = qp->ring.entries + send_bytes(qp) + OVERHANG;
	if (!qp->blocks)
		return 0;
	qp->slots = calloc(qp->blocks, sizeof(*qp->slots));
	qp->region = qp->slots ? ibv_reg_mr(ibv->pd, qp->ring.entries, send_bytes(qp) + OVERHANG, 0) : NULL;
	if (!qp->region)
		return errno;
	qp->source.lkey = qp->region->lkey;
	return 0;
}

int sv_qp_ring_expose(struct ibv_qp *ibv, struct mlx5dv_qp *out)
{
	struct sv_qp_ring *qp = (struct sv_qp_ring *)sv_ring_find(SV_RING_QP, ibv);

	if (ibv->qp_type != IBV_QPT_RC && ibv->qp_type != IBV_QPT_UD)
		return EOPNOTSUPP;
	if (!qp) {
		qp = sv_ring_create(SV_RING_QP, sizeof(*qp), ibv, ibv->context);
		if (!qp)
			return ENOMEM;
		int error = map(qp, ibv);

		if (error) {
			sv_ring_destroy(&qp->ring, false);
			return error;
		}
	}
	out->dbrec = (__be32 *)qp->ring.doorbells->record;
	out->sq.buf = qp->ring.entries;
	out->sq.wqe_cnt = qp->blocks;
	out->sq.stride = MLX5_SEND_WQE_BB;
	out->rq.buf = qp->receives.entries;
	out->rq.wqe_cnt = qp->receives.count;
	out->rq.stride = qp->receives.stride;
	out->bf.reg = qp->ring.entries - SV_BLUEFLAME_BYTES;
	out->bf.size = 0;
	out->comp_mask = 0;
	return 0;
}
