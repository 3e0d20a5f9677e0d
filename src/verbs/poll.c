/*
 * Polling. An extended CQ's routines are chosen when it is made, with or without the lock. Timestamps and tag
 * information are taken by the producer, and only for a CQ that asked, so the routines are the same for those.
 */
#include "datapath/progress.h"
#include "verbs/ops.h"

static sv_always_inline bool has_any(const struct sv_cq *cq)
{
	return sv_cq_has(cq, sv_cq_oldest(cq));
}

static sv_always_inline int take(struct sv_cq *cq, int most, struct ibv_wc *wc)
{
	uint32_t at = sv_cq_oldest(cq), count = sv_cq_waiting(cq, at), end;

	if (sv_unlikely(most < 1 || !count))
		return 0;
	count = count < (uint32_t)most ? count : (uint32_t)most;
	end = at + count;
	do
		*wc++ = sv_cq_visit(cq, at)->wc;
	while (++at != end);
	sv_cq_consume(cq, end);
	return (int)count;
}

static sv_noinline int take_after_waiting(struct sv_cq *cq, int most, struct ibv_wc *wc)
{
	int count;

	sv_lock(&cq->lock);
	count = take(cq, most, wc);
	sv_unlock(&cq->lock);
	return count;
}

/* Each call here is in tail position, so the usual path saves no registers. */
static sv_always_inline int take_locked(struct sv_cq *cq, int most, struct ibv_wc *wc)
{
	int count;

	if (cq->single_threaded)
		return take(cq, most, wc);
	if (sv_unlikely(!sv_lock_try(&cq->lock)))
		return take_after_waiting(cq, most, wc);
	count = take(cq, most, wc);
	sv_unlock_outermost(&cq->lock);
	return count;
}

/* An empty CQ is the program's turn to receive. */
static sv_noinline int poll_empty(struct sv_cq *cq, int most, struct ibv_wc *wc)
{
	sv_progress_poll(sv_io_of(sv_binding_shard(&cq->binding)));
	return has_any(cq) ? take_locked(cq, most, wc) : 0;
}

static int poll_cq(struct ibv_cq *ibv, int most, struct ibv_wc *wc)
{
	struct sv_cq *cq = sv_cq_of(ibv);

	return has_any(cq) ? take_locked(cq, most, wc) : poll_empty(cq, most, wc);
}

static sv_always_inline int move_to(struct sv_cq *cq, uint32_t at)
{
	const struct sv_cqe *cqe = sv_cq_visit(cq, at);

	cq->cursor = at;
	cq->current = cqe;
	cq->ex.wr_id = cqe->wc.wr_id;
	cq->ex.status = cqe->wc.status;
	return 0;
}

static sv_always_inline int open_batch(struct sv_cq *cq, uint32_t at)
{
	cq->in_batch = true;
	return move_to(cq, at);
}

/* Another thread may have emptied the CQ before this one had the lock. */
static sv_always_inline int open_locked_batch(struct sv_cq *cq)
{
	uint32_t at = sv_cq_oldest(cq);

	if (sv_likely(sv_cq_has(cq, at)))
		return open_batch(cq, at);
	sv_unlock(&cq->lock);
	return ENOENT;
}

static sv_noinline int start_slowly(struct sv_cq *cq, bool locked)
{
	if (!has_any(cq))
		sv_progress_poll(sv_io_of(sv_binding_shard(&cq->binding)));
	if (!has_any(cq))
		return ENOENT;
	if (!locked)
		return open_batch(cq, sv_cq_oldest(cq));
	sv_lock(&cq->lock);
	return open_locked_batch(cq);
}

static sv_always_inline int start_poll(struct sv_cq *cq, const struct ibv_poll_cq_attr *attr, bool locked)
{
	uint32_t at = sv_cq_oldest(cq);

	if (sv_likely(attr != NULL) && sv_unlikely(attr->comp_mask))
		return EINVAL;
	if (!sv_cq_has(cq, at) || (locked && sv_unlikely(!sv_lock_try(&cq->lock))))
		return start_slowly(cq, locked);
	return locked ? open_locked_batch(cq) : open_batch(cq, at);
}

static int start_poll_shared(struct ibv_cq_ex *cq, struct ibv_poll_cq_attr *attr)
{
	return start_poll(sv_cq_of(cq), attr, true);
}

static int start_poll_owned(struct ibv_cq_ex *cq, struct ibv_poll_cq_attr *attr)
{
	return start_poll(sv_cq_of(cq), attr, false);
}

/* A program may wait inside a batch, and the progress thread serves it then. */
static int next_poll(struct ibv_cq_ex *ex)
{
	struct sv_cq *cq = sv_cq_of(ex);
	uint32_t at = cq->cursor + 1;

	return sv_likely(sv_cq_has(cq, at)) ? move_to(cq, at) : ENOENT;
}

static sv_always_inline void end_poll(struct sv_cq *cq, bool locked)
{
	if (sv_unlikely(!cq->in_batch))
		return;
	cq->in_batch = false;
	sv_cq_consume(cq, cq->cursor + 1);
	if (locked)
		sv_unlock(&cq->lock);
}

static void end_poll_shared(struct ibv_cq_ex *cq)
{
	end_poll(sv_cq_of(cq), true);
}

static void end_poll_owned(struct ibv_cq_ex *cq)
{
	end_poll(sv_cq_of(cq), false);
}

static const struct ibv_wc *current(struct ibv_cq_ex *ex)
{
	return &sv_cq_of(ex)->current->wc;
}

static struct sv_cqe_extra current_extra(struct ibv_cq_ex *ex, uint64_t wc_flag)
{
	const struct sv_cq *cq = sv_cq_of(ex);

	return cq->wc_flags & wc_flag ? cq->extras[cq->cursor & cq->mask] : (struct sv_cqe_extra){ 0 };
}

static enum ibv_wc_opcode read_opcode(struct ibv_cq_ex *cq)
{
	return current(cq)->opcode;
}

static uint32_t read_vendor_err(struct ibv_cq_ex *cq)
{
	return current(cq)->vendor_err;
}

static unsigned read_wc_flags(struct ibv_cq_ex *cq)
{
	return current(cq)->wc_flags;
}

static uint32_t read_byte_len(struct ibv_cq_ex *cq)
{
	return current(cq)->byte_len;
}

static __be32 read_imm_data(struct ibv_cq_ex *cq)
{
	return current(cq)->imm_data;
}

static uint32_t read_qp_num(struct ibv_cq_ex *cq)
{
	return current(cq)->qp_num;
}

static uint32_t read_src_qp(struct ibv_cq_ex *cq)
{
	return current(cq)->src_qp;
}

static uint32_t read_slid(struct ibv_cq_ex *cq)
{
	return current(cq)->slid;
}

static uint8_t read_sl(struct ibv_cq_ex *cq)
{
	return current(cq)->sl;
}

static uint8_t read_dlid_path_bits(struct ibv_cq_ex *cq)
{
	return current(cq)->dlid_path_bits;
}

/* See sv_recv_complete_frame(). */
static uint16_t read_cvlan(struct ibv_cq_ex *cq)
{
	return current(cq)->opcode == IBV_WC_RECV ? (uint16_t)current_extra(cq, IBV_WC_EX_WITH_CVLAN).tag : 0;
}

static uint32_t read_flow_tag(struct ibv_cq_ex *cq)
{
	return current(cq)->opcode == IBV_WC_RECV ? current_extra(cq, IBV_WC_EX_WITH_FLOW_TAG).app_ctx : 0;
}

static uint64_t read_completion_ts(struct ibv_cq_ex *cq)
{
	return current_extra(cq, IBV_WC_EX_WITH_COMPLETION_TIMESTAMP).timestamp;
}

static uint64_t read_completion_wallclock_ns(struct ibv_cq_ex *cq)
{
	return current_extra(cq, IBV_WC_EX_WITH_COMPLETION_TIMESTAMP_WALLCLOCK).wall_clock_ns;
}

static void read_tm_info(struct ibv_cq_ex *cq, struct ibv_wc_tm_info *info)
{
	struct sv_cqe_extra extra = current_extra(cq, IBV_WC_EX_WITH_TM_INFO);

	*info = (struct ibv_wc_tm_info){ extra.tag, extra.app_ctx };
}

void sv_poll_install(struct sv_cq *cq)
{
	struct ibv_cq_ex *ex = &cq->ex;

	ex->start_poll = cq->single_threaded ? start_poll_owned : start_poll_shared;
	ex->next_poll = next_poll;
	ex->end_poll = cq->single_threaded ? end_poll_owned : end_poll_shared;
	ex->read_opcode = read_opcode;
	ex->read_vendor_err = read_vendor_err;
	ex->read_wc_flags = read_wc_flags;
	ex->read_byte_len = read_byte_len;
	ex->read_imm_data = read_imm_data;
	ex->read_qp_num = read_qp_num;
	ex->read_src_qp = read_src_qp;
	ex->read_slid = read_slid;
	ex->read_sl = read_sl;
	ex->read_dlid_path_bits = read_dlid_path_bits;
	ex->read_cvlan = read_cvlan;
	ex->read_flow_tag = read_flow_tag;
	ex->read_completion_ts = read_completion_ts;
	ex->read_completion_wallclock_ns = read_completion_wallclock_ns;
	ex->read_tm_info = read_tm_info;
}

void sv_poll_ops(struct verbs_context *verbs)
{
	verbs->context.ops.poll_cq = poll_cq;
}
