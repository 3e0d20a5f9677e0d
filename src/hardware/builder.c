/* ibv_wr_*, while the front watches it. From start to complete the provider lets in one thread, which owns the batch.
 */
#include "hardware/hooks.h"

#include <stdlib.h>

struct sv_front_builder {
	struct ibv_qp_ex provider; /* only its functions are filled in */
	struct sv_requests batch;
	struct sv_request *current; /* NULL once it has its data, since a vendor's request may come next */
};

static struct sv_front_qp *record_of(struct ibv_qp_ex *ex)
{
	return sv_front_qp_of(&ex->qp_base);
}

/* Returns the provider's functions. */
static const struct ibv_qp_ex *begin(struct ibv_qp_ex *ex, int opcode, uint32_t rkey, uint64_t remote_addr)
{
	struct sv_front_qp *qp = record_of(ex);
	struct sv_front_builder *builder = qp->builder;
	struct sv_request *request = NULL;

	if (sv_front.tracks_requests) {
		sv_requests_lock(&qp->sends);
		request = sv_request_new(&qp->sends, ex->wr_id, opcode, ex->wr_flags & ~(unsigned)IBV_SEND_INLINE);
		sv_requests_unlock(&qp->sends);
	}
	if (request) {
		request->rkey = rkey;
		request->remote_addr = remote_addr;
		TAILQ_INSERT_TAIL(&builder->batch, request, link);
	}
	builder->current = opcode == IBV_WR_BIND_MW || opcode == IBV_WR_LOCAL_INV ? NULL : request;
	return &builder->provider;
}

static void wr_atomic_cmp_swp(struct ibv_qp_ex *ex, uint32_t rkey, uint64_t address, uint64_t compare, uint64_t swap)
{
	begin(ex, IBV_WR_ATOMIC_CMP_AND_SWP, rkey, address)->wr_atomic_cmp_swp(ex, rkey, address, compare, swap);
}

static void wr_atomic_fetch_add(struct ibv_qp_ex *ex, uint32_t rkey, uint64_t address, uint64_t add)
{
	begin(ex, IBV_WR_ATOMIC_FETCH_AND_ADD, rkey, address)->wr_atomic_fetch_add(ex, rkey, address, add);
}

static void wr_bind_mw(struct ibv_qp_ex *ex, struct ibv_mw *mw, uint32_t rkey, const struct ibv_mw_bind_info *info)
{
	begin(ex, IBV_WR_BIND_MW, 0, 0)->wr_bind_mw(ex, mw, rkey, info);
}

static void wr_local_inv(struct ibv_qp_ex *ex, uint32_t rkey)
{
	begin(ex, IBV_WR_LOCAL_INV, 0, 0)->wr_local_inv(ex, rkey);
}

static void wr_rdma_read(struct ibv_qp_ex *ex, uint32_t rkey, uint64_t address)
{
	begin(ex, IBV_WR_RDMA_READ, rkey, address)->wr_rdma_read(ex, rkey, address);
}

static void wr_rdma_write(struct ibv_qp_ex *ex, uint32_t rkey, uint64_t address)
{
	begin(ex, IBV_WR_RDMA_WRITE, rkey, address)->wr_rdma_write(ex, rkey, address);
}

static void wr_rdma_write_imm(struct ibv_qp_ex *ex, uint32_t rkey, uint64_t address, __be32 immediate)
{
	begin(ex, IBV_WR_RDMA_WRITE_WITH_IMM, rkey, address)->wr_rdma_write_imm(ex, rkey, address, immediate);
}

static void wr_send(struct ibv_qp_ex *ex)
{
	begin(ex, IBV_WR_SEND, 0, 0)->wr_send(ex);
}

static void wr_send_imm(struct ibv_qp_ex *ex, __be32 immediate)
{
	begin(ex, IBV_WR_SEND_WITH_IMM, 0, 0)->wr_send_imm(ex, immediate);
}

static void wr_send_inv(struct ibv_qp_ex *ex, uint32_t rkey)
{
	begin(ex, IBV_WR_SEND_WITH_INV, 0, 0)->wr_send_inv(ex, rkey);
}

static void wr_set_ud_addr(struct ibv_qp_ex *ex, struct ibv_ah *ah, uint32_t remote_qpn, uint32_t remote_qkey)
{
	struct sv_front_builder *builder = record_of(ex)->builder;
	struct sv_request *request = TAILQ_LAST(&builder->batch, sv_requests);

	if (request) {
		request->has_ah = ah;
		request->remote_qpn = remote_qpn;
	}
	builder->provider.wr_set_ud_addr(ex, ah, remote_qpn, remote_qkey);
}

static const struct ibv_qp_ex *take_sges(struct ibv_qp_ex *ex, const struct ibv_sge *sges, size_t count)
{
	struct sv_front_qp *qp = record_of(ex);

	if (qp->builder->current)
		sv_request_set_sges(&qp->sends, qp->builder->current, sges, count);
	qp->builder->current = NULL;
	return &qp->builder->provider;
}

static void wr_set_sge(struct ibv_qp_ex *ex, uint32_t lkey, uint64_t address, uint32_t length)
{
	take_sges(ex, &(struct ibv_sge){ address, length, lkey }, 1)->wr_set_sge(ex, lkey, address, length);
}

static void wr_set_sge_list(struct ibv_qp_ex *ex, size_t count, const struct ibv_sge *sges)
{
	take_sges(ex, sges, count)->wr_set_sge_list(ex, count, sges);
}

static const struct ibv_qp_ex *take_inline(struct ibv_qp_ex *ex, const struct ibv_data_buf *buffers, size_t count)
{
	struct sv_front_builder *builder = record_of(ex)->builder;

	for (size_t i = 0; builder->current && i < count; i++) {
		builder->current->flags |= IBV_SEND_INLINE;
		builder->current->length += buffers[i].length;
	}
	builder->current = NULL;
	return &builder->provider;
}

static void wr_set_inline_data(struct ibv_qp_ex *ex, void *address, size_t length)
{
	take_inline(ex, &(struct ibv_data_buf){ address, length }, 1)->wr_set_inline_data(ex, address, length);
}

static void wr_set_inline_data_list(struct ibv_qp_ex *ex, size_t count, const struct ibv_data_buf *buffers)
{
	take_inline(ex, buffers, count)->wr_set_inline_data_list(ex, count, buffers);
}

static void wr_abort(struct ibv_qp_ex *ex)
{
	struct sv_front_qp *qp = record_of(ex);

	sv_requests_lock(&qp->sends);
	sv_requests_recycle(&qp->sends, &qp->builder->batch);
	sv_requests_unlock(&qp->sends);
	qp->builder->current = NULL;
	qp->builder->provider.wr_abort(ex);
}

static int wr_complete(struct ibv_qp_ex *ex)
{
	static const char verb[] = "ibv_wr_complete";
	int error = sv_front_admit(verb, SV_SUBJECT(&ex->qp_base));
	struct sv_front_qp *qp = record_of(ex);
	struct sv_request *request;

	if (error) {
		if (qp)
			wr_abort(ex);
		return errno = error;
	}
	sv_requests_lock(&qp->sends);
	uint64_t first = qp->sends.serials;

	while ((request = TAILQ_FIRST(&qp->builder->batch))) {
		TAILQ_REMOVE(&qp->builder->batch, request, link);
		sv_request_enter(&qp->sends, request, verb);
	}
	uint64_t end = qp->sends.serials;

	sv_requests_unlock(&qp->sends);
	qp->builder->current = NULL;
	error = qp->builder->provider.wr_complete(ex);
	return sv_unlikely(error) ? sv_front_post_refused(verb, qp, &qp->sends, first, end, error) : 0;
}

void sv_hook_builder(struct sv_front_qp *qp)
{
	struct ibv_qp_ex *ex = qp->object.ibv;

#define TAKE(operation)                                                                                                \
	if (ex->operation && ex->operation != (operation)) {                                                           \
		qp->builder->provider.operation = ex->operation;                                                       \
		ex->operation = operation;                                                                             \
	}
	TAKE(wr_atomic_cmp_swp)
	TAKE(wr_atomic_fetch_add)
	TAKE(wr_bind_mw)
	TAKE(wr_local_inv)
	TAKE(wr_rdma_read)
	TAKE(wr_rdma_write)
	TAKE(wr_rdma_write_imm)
	TAKE(wr_send)
	TAKE(wr_send_imm)
	TAKE(wr_send_inv)
	TAKE(wr_set_ud_addr)
	TAKE(wr_set_sge)
	TAKE(wr_set_sge_list)
	TAKE(wr_set_inline_data)
	TAKE(wr_set_inline_data_list)
	TAKE(wr_complete)
	TAKE(wr_abort)
#undef TAKE
}

SV_EXPORT struct ibv_qp_ex *ibv_qp_to_qp_ex(struct ibv_qp *qp)
{
	struct ibv_qp_ex *ex = SV_REAL(ibv_qp_to_qp_ex)(qp);
	struct sv_front_qp *record = ex && sv_front.watches_data_path ? sv_front_qp_of(qp) : NULL;

	/* Some programs ask at every post, so the lock is only for the first time. */
	if (!record || atomic_load_explicit(&record->has_builder, memory_order_acquire))
		return ex;
	sv_front_lock();
	if (!record->builder && (record->builder = calloc(1, sizeof(*record->builder)))) {
		TAILQ_INIT(&record->builder->batch);
		sv_hook_builder(record);
		atomic_store_explicit(&record->has_builder, true, memory_order_release);
	}
	sv_front_unlock();
	return ex;
}
