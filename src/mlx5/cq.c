/* Completion rings: filling them from the verbs CQ, and arming. */
#include "mlx5/cqe.h"
#include "mlx5/rings.h"
#include "os/lock.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

enum {
	CONSUMER_RECORD = 0,
	INDEX_MASK = 0xffffff,
	BATCH = 16,
};

static int (*arm_verbs_cq)(struct ibv_cq *cq, int solicited_only);

static uint8_t *entry_at(const struct sv_cq_ring *cq, uint32_t index)
{
	return cq->ring.entries + (size_t)((index & (cq->count - 1)) + 1) * cq->entry_size - sizeof(struct mlx5_cqe64);
}

static void publish(struct sv_cq_ring *cq, const struct mlx5_cqe64 *cqe)
{
	uint8_t *entry = entry_at(cq, cq->produced);
	uint8_t owner = (cq->produced++ & cq->count) != 0;

	memcpy(entry, cqe, offsetof(struct mlx5_cqe64, op_own));
	/* Pairs with the barrier that the program puts after its test of the owner bit. */
	atomic_store_explicit((_Atomic uint8_t *)entry + offsetof(struct mlx5_cqe64, op_own), cqe->op_own | owner,
			      memory_order_release);
}

/* Its place in a ring is not known, for it never had one. */
static sv_cold void describe_foreign(const struct sv_cq_ring *cq, const struct ibv_wc *wc, struct mlx5_cqe64 *cqe)
{
	char headline[128];
	struct sv_why why;

	snprintf(headline, sizeof(headline), "CQ %u: the entry for wr_id %" PRIu64 " of QP %u has no wqe_counter",
		 ((struct ibv_cq *)cq->ring.object)->handle, wc->wr_id, wc->qp_num);
	sv_refuse(&why, SV_UNSUPPORTED,
		  "the request was posted by a verb, but mlx5dv_init_obj has given its CQ a ring; use rings for both");
	sv_rings.verbs->explain(headline, &why);
	if (!wc->status && (wc->opcode & IBV_WC_RECV))
		sv_cqe_of_receive(cqe, wc, 0);
	else
		sv_cqe_of_send(cqe, wc, 0, MLX5_OPCODE_NOP);
}

static void describe_shared(struct sv_srq_ring *srq, enum sv_entry_use use, uint16_t index, struct ibv_wc *wc,
			    const struct ibv_wc_tm_info *tag, struct mlx5_cqe64 *cqe)
{
	if (use == SV_ENTRY_RECEIVE) {
		srq->receives.room++;
		srq->unexpected += !wc->status && wc->opcode == IBV_WC_TM_RECV;
		sv_cqe_of_receive(cqe, wc, index);
	} else if (use == SV_ENTRY_TAG) {
		sv_cqe_of_match(cqe, wc, tag, index);
	} else {
		wc->qp_num = srq->command_qp;
		if (wc->status == IBV_WC_TM_ERR)
			sv_ucx_hide_failed_removal(wc);
		sv_cqe_of_list_operation(cqe, wc, index, (uint16_t)srq->unexpected);
	}
	cqe->srqn_uidx = htobe32(((struct ibv_srq *)srq->ring.object)->handle);
}

/* An entry of 128 bytes carries a short matched message in its first half. */
static void scatter(struct sv_cq_ring *cq, const struct sv_tag_slot *slot, const struct ibv_wc *wc,
		    struct mlx5_cqe64 *cqe)
{
	const unsigned one_step = IBV_WC_TM_MATCH | IBV_WC_TM_DATA_VALID;

	if (cq->entry_size == sizeof(*cqe) || wc->status || (wc->wc_flags & one_step) != one_step ||
	    wc->byte_len > sizeof(slot->message))
		return;
	memcpy(entry_at(cq, cq->produced) - sizeof(slot->message), slot->message, wc->byte_len);
	cqe->op_own |= MLX5_INLINE_SCATTER_64;
}

static void deliver(struct sv_cq_ring *cq, struct ibv_wc *wc, const struct ibv_wc_tm_info *tag)
{
	struct sv_ring *ring = sv_table_get(&sv_rings.by_id, (uint32_t)sv_min(wc->wr_id / SV_WR_ID_RING, UINT32_MAX));
	enum sv_entry_use use = (enum sv_entry_use)(wc->wr_id % SV_WR_ID_RING / SV_WR_ID_USE);
	uint16_t index = (uint16_t)(wc->wr_id % SV_WR_ID_USE);
	struct sv_qp_ring *qp = (struct sv_qp_ring *)ring;
	struct mlx5_cqe64 cqe = { 0 };

	if (ring && ring->kind == SV_RING_SRQ) {
		struct sv_srq_ring *srq = (struct sv_srq_ring *)ring;

		describe_shared(srq, use, index, wc, tag, &cqe);
		if (use == SV_ENTRY_TAG && srq->tags)
			scatter(cq, &srq->tags[index], wc, &cqe);
		sv_rings.busiest = cq;
	} else if (sv_unlikely(!ring || ring->kind != SV_RING_QP || qp->source.qp_num != wc->qp_num)) {
		describe_foreign(cq, wc, &cqe);
	} else if (use == SV_ENTRY_RECEIVE) {
		qp->receives.room++;
		sv_cqe_of_receive(&cqe, wc, index);
		sv_rings.busiest = cq;
	} else if (!sv_qp_ring_complete_send(qp, wc, index, &cqe)) {
		return;
	}
	publish(cq, &cqe);
}

static unsigned fill_plain(struct sv_cq_ring *cq, unsigned most)
{
	struct ibv_wc wc[BATCH];
	int count = ibv_poll_cq(cq->ring.object, (int)most, wc);

	for (int i = 0; i < count; i++)
		deliver(cq, &wc[i], &(struct ibv_wc_tm_info){ 0 });
	return count < 0 ? 0 : (unsigned)count;
}

static void deliver_current(struct sv_cq_ring *cq, struct ibv_cq_ex *ex)
{
	struct ibv_wc wc = { .wr_id = ex->wr_id, .status = ex->status, .qp_num = ibv_wc_read_qp_num(ex) };
	struct ibv_wc_tm_info tag = { 0 };

	wc.opcode = ibv_wc_read_opcode(ex);
	wc.wc_flags = ibv_wc_read_wc_flags(ex);
	wc.byte_len = ibv_wc_read_byte_len(ex);
	wc.src_qp = ibv_wc_read_src_qp(ex);
	wc.slid = (uint16_t)ibv_wc_read_slid(ex);
	wc.sl = ibv_wc_read_sl(ex);
	if (wc.wc_flags & (IBV_WC_WITH_IMM | IBV_WC_WITH_INV))
		wc.imm_data = ibv_wc_read_imm_data(ex);
	if (wc.wc_flags & IBV_WC_TM_MATCH)
		ibv_wc_read_tm_info(ex, &tag);
	deliver(cq, &wc, &tag);
}

/* Only extended polling gives a match's tag. */
static unsigned fill_with_tags(struct sv_cq_ring *cq, unsigned most)
{
	struct ibv_cq_ex *ex = cq->ring.object;
	unsigned count = 0;

	if (ibv_start_poll(ex, &(struct ibv_poll_cq_attr){ 0 }))
		return 0;
	do
		deliver_current(cq, ex);
	while (++count < most && !ibv_next_poll(ex));
	ibv_end_poll(ex);
	return count;
}

static uint32_t unread(const struct sv_cq_ring *cq, uint32_t consumer_index)
{
	return (cq->produced - consumer_index) & INDEX_MASK;
}

/* What does not fit stays in the verbs CQ, which reports an overrun when it is full in its turn. */
unsigned sv_cq_ring_fill(struct sv_cq_ring *cq)
{
	uint32_t used = cq->ignores_overrun ? 0 : unread(cq, sv_doorbell_read(&cq->ring, CONSUMER_RECORD));
	unsigned most = (unsigned)sv_min(BATCH, cq->count - sv_min(used, cq->count));

	if (!most)
		return 0;
	return cq->reads_tags ? fill_with_tags(cq, most) : fill_plain(cq, most);
}

static void fill_all(struct sv_cq_ring *cq)
{
	while (!sv_rings.verbs->cq_is_empty(cq->ring.object) && sv_cq_ring_fill(cq))
		continue;
}

/* The verbs CQ raises the event for what comes later, and ibv_get_cq_event fills the ring before it returns. */
void sv_cq_ring_take_doorbell(struct sv_cq_ring *cq)
{
	uint64_t doorbell = be64toh(atomic_exchange_explicit(&cq->ring.doorbells->arm, 0, memory_order_acquire));
	uint32_t command = (uint32_t)(doorbell >> 32);

	if (arm_verbs_cq(cq->ring.object, (command & MLX5_CQ_DB_REQ_NOT_SOL) != 0))
		return;
	fill_all(cq);
	if (unread(cq, command))
		sv_rings.verbs->notify(cq->ring.object);
}

/*
 * The verb has no consumer index, and UCX publishes none, yet it counts on an event if entries wait. So any entry
 * since the last arming may be unread, unless the record says otherwise.
 */
static int req_notify_cq(struct ibv_cq *ibv, int solicited_only)
{
	int error = arm_verbs_cq(ibv, solicited_only);

	if (error)
		return error;
	sv_lock(&sv_rings.lock);
	struct sv_cq_ring *cq = (struct sv_cq_ring *)sv_ring_find(SV_RING_CQ, ibv);

	if (cq && cq->ring.doorbells) {
		fill_all(cq);
		if (cq->produced != cq->produced_when_armed && unread(cq, sv_doorbell_read(&cq->ring, CONSUMER_RECORD)))
			sv_rings.verbs->notify(ibv);
		cq->produced_when_armed = cq->produced;
	}
	sv_unlock(&sv_rings.lock);
	return 0;
}

static int map(struct sv_cq_ring *cq, struct ibv_cq *ibv)
{
	struct ibv_context_ops *ops = &ibv->context->ops;

	cq->entry_size = cq->entry_size ? cq->entry_size : sizeof(struct mlx5_cqe64);
	cq->count = sv_power_of_two_at_least((uint32_t)ibv->cqe + 1);
	cq->ignores_overrun = sv_rings.verbs->ignores_overrun(ibv);
	if (sv_ring_map(&cq->ring, (size_t)cq->count * cq->entry_size))
		return ENOMEM;
	for (uint32_t i = 0; i < cq->count; i++)
		entry_at(cq, i)[offsetof(struct mlx5_cqe64, op_own)] = MLX5_CQE_INVALID << 4;
	if (!arm_verbs_cq)
		arm_verbs_cq = ops->req_notify_cq;
	if (ops->req_notify_cq != req_notify_cq)
		ops->req_notify_cq = req_notify_cq;
	return 0;
}

int sv_cq_ring_expose(struct ibv_cq *ibv, struct mlx5dv_cq *out)
{
	struct sv_cq_ring *cq = (struct sv_cq_ring *)sv_ring_find(SV_RING_CQ, ibv);

	if (!cq)
		cq = sv_ring_create(SV_RING_CQ, sizeof(*cq), ibv, ibv->context);
	if (!cq || (!cq->ring.doorbells && map(cq, ibv)))
		return ENOMEM;
	out->buf = cq->ring.entries;
	out->dbrec = (__be32 *)cq->ring.doorbells->record;
	out->cqe_cnt = cq->count;
	out->cqe_size = cq->entry_size;
	out->cq_uar = cq->ring.doorbells->uar;
	out->cqn = ibv->handle;
	out->comp_mask = 0;
	return 0;
}
