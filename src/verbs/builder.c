/*
 * ibv_wr_*. The calls only gather a chain of ordinary requests, without the shard's lock; ibv_wr_complete() posts it
 * as ibv_post_send() would, whole or not at all.
 */
#include "base/alloc.h"
#include "base/names.h"
#include "verbs/call.h"
#include "verbs/checked.h"
#include "verbs/ops.h"

#include <inttypes.h>
#include <stdlib.h>

/* A request, and room for its SGEs, or for one SGE and the inline bytes that it points to. */
struct draft {
	struct ibv_send_wr wr;
	struct ibv_sge sge[];
};

struct sv_builder {
	struct sv_lock lock; /* held from ibv_wr_start() to the end of the batch */
	bool shared;         /* false under a thread domain */
	uint32_t opcodes;
	uint32_t count, room, stride;
	struct draft *current;
	int error; /* the first, which ibv_wr_complete() returns */
	struct sv_why *why;
	char *drafts;
	int (*post)(const char *, struct sv_qp *, struct ibv_send_wr *, struct ibv_send_wr **, bool);
};

/* The opcode that each bit of send_ops_flags allows. */
static const uint8_t opcode_of_flag[] = {
	IBV_WR_RDMA_WRITE,
	IBV_WR_RDMA_WRITE_WITH_IMM,
	IBV_WR_SEND,
	IBV_WR_SEND_WITH_IMM,
	IBV_WR_RDMA_READ,
	IBV_WR_ATOMIC_CMP_AND_SWP,
	IBV_WR_ATOMIC_FETCH_AND_ADD,
	IBV_WR_LOCAL_INV,
	IBV_WR_BIND_MW,
	IBV_WR_SEND_WITH_INV,
	IBV_WR_TSO,
	SV_WR_FLUSH,
	SV_WR_ATOMIC_WRITE,
};

/* Only the first mistake of a batch is kept. */
#define FAIL_BATCH(builder, reason, ...)                                                                               \
	do {                                                                                                           \
		if (!(builder)->error && ((builder)->why = malloc(sizeof(struct sv_why))))                             \
			sv_refuse((builder)->why, reason, __VA_ARGS__);                                                \
		(builder)->error = (builder)->error ? (builder)->error : sv_reasons[reason].error;                     \
	} while (0)

static struct sv_builder *builder_of(struct ibv_qp_ex *qp)
{
	return sv_qp_of(qp)->builder;
}

static struct draft *draft_at(const struct sv_builder *builder, uint32_t index)
{
	return (struct draft *)(builder->drafts + (size_t)index * builder->stride);
}

static void wr_start(struct ibv_qp_ex *qp)
{
	struct sv_builder *builder = builder_of(qp);

	if (builder->shared)
		sv_lock(&builder->lock);
	builder->count = 0;
	builder->current = draft_at(builder, builder->room);
}

static void wr_abort(struct ibv_qp_ex *qp)
{
	struct sv_builder *builder = builder_of(qp);

	if (sv_unlikely(builder->error)) {
		free(builder->why);
		builder->why = NULL;
		builder->error = 0;
	}
	builder->count = 0;
	if (builder->shared && sv_lock_is_mine(&builder->lock))
		sv_unlock(&builder->lock);
}

static int wr_complete(struct ibv_qp_ex *qp)
{
	static const char verb[] = "ibv_wr_complete";
	struct sv_builder *builder = builder_of(qp);
	struct ibv_send_wr *bad;
	int error = builder->error;

	if (sv_unlikely(error) && builder->why) {
		struct sv_io *leader = sv_io_lock(sv_io_of(sv_qp_of(qp)->shard));

		*sv_thread_why() = *builder->why;
		sv_post_refused(verb, "QP", qp->qp_base.qp_num, error);
		sv_unlock(&leader->lock);
	} else if (!error && builder->count) {
		error = builder->post(verb, sv_qp_of(qp), &draft_at(builder, 0)->wr, &bad, true);
	}
	wr_abort(qp);
	return error;
}

/* The draft after the last is a spare, for the calls that follow a mistake. */
static struct ibv_send_wr *begin(struct ibv_qp_ex *qp, unsigned opcode)
{
	struct sv_builder *builder = builder_of(qp);
	struct draft *draft = draft_at(builder, builder->count);

	if (sv_unlikely(!(builder->opcodes >> opcode & 1)))
		FAIL_BATCH(builder, SV_BAD_ARGUMENT, "wr_id %" PRIu64 " is an %s, which send_ops_flags did not ask for",
			   qp->wr_id, sv_wr_opcode_name(opcode));
	if (sv_likely(builder->count < builder->room))
		builder->count++;
	else
		FAIL_BATCH(builder, SV_QUEUE_FULL,
			   "wr_id %" PRIu64 " does not fit: the batch has %u; max_send_wr is %u", qp->wr_id,
			   builder->count, builder->room);
	builder->current->wr.next = &draft->wr;
	builder->current = draft;
	draft->wr.wr_id = qp->wr_id;
	draft->wr.next = NULL;
	draft->wr.sg_list = draft->sge;
	draft->wr.num_sge = 0;
	draft->wr.opcode = (enum ibv_wr_opcode)opcode;
	draft->wr.send_flags = qp->wr_flags & ~(unsigned)IBV_SEND_INLINE;
	draft->wr.imm_data = 0;
	memset(&draft->wr.wr, 0, sizeof(draft->wr.wr));
	draft->wr.qp_type.xrc.remote_srqn = 0;
	return &draft->wr;
}

static struct ibv_send_wr *begin_rdma(struct ibv_qp_ex *qp, unsigned opcode, uint32_t rkey, uint64_t address)
{
	struct ibv_send_wr *wr = begin(qp, opcode);

	wr->wr.rdma.remote_addr = address;
	wr->wr.rdma.rkey = rkey;
	return wr;
}

static struct ibv_send_wr *begin_atomic(struct ibv_qp_ex *qp, unsigned opcode, uint32_t rkey, uint64_t address,
					uint64_t compare_add)
{
	struct ibv_send_wr *wr = begin(qp, opcode);

	wr->wr.atomic.remote_addr = address;
	wr->wr.atomic.rkey = rkey;
	wr->wr.atomic.compare_add = compare_add;
	return wr;
}

static void wr_set_sge_list(struct ibv_qp_ex *qp, size_t count, const struct ibv_sge *list)
{
	struct sv_builder *builder = builder_of(qp);
	uint32_t most = sv_qp_of(qp)->attr.cap.max_send_sge;

	if (sv_unlikely(count > most)) {
		FAIL_BATCH(builder, SV_OVER_LIMIT, "wr_id %" PRIu64 " has num_sge %zu; max_send_sge is %u", qp->wr_id,
			   count, most);
		return;
	}
	for (size_t i = 0; i < count; i++)
		builder->current->sge[i] = list[i];
	builder->current->wr.num_sge = (int)count;
}

static void wr_set_sge(struct ibv_qp_ex *qp, uint32_t lkey, uint64_t address, uint32_t length)
{
	wr_set_sge_list(qp, 1, &(struct ibv_sge){ address, length, lkey });
}

static void wr_set_inline_data_list(struct ibv_qp_ex *qp, size_t count, const struct ibv_data_buf *list)
{
	struct sv_builder *builder = builder_of(qp);
	struct draft *draft = builder->current;
	uint32_t most = sv_qp_of(qp)->attr.cap.max_inline_data;
	char *bytes = (char *)&draft->sge[1];
	uint64_t length = 0;

	for (size_t i = 0; i < count; length += sv_min(list[i++].length, UINT32_MAX))
		if (list[i].length && length + sv_min(list[i].length, UINT32_MAX) <= most)
			memcpy(bytes + length, list[i].addr, list[i].length);
	/* If they do not fit, the post refuses them by their length, before it reads any. */
	draft->sge[0] = (struct ibv_sge){ (uintptr_t)bytes, (uint32_t)sv_min(length, UINT32_MAX), 0 };
	draft->wr.num_sge = 1;
	draft->wr.send_flags |= IBV_SEND_INLINE;
}

static void wr_set_inline_data(struct ibv_qp_ex *qp, void *address, size_t length)
{
	wr_set_inline_data_list(qp, 1, &(struct ibv_data_buf){ address, length });
}

static void wr_set_ud_addr(struct ibv_qp_ex *qp, struct ibv_ah *ah, uint32_t qp_num, uint32_t qkey)
{
	struct ibv_send_wr *wr = &builder_of(qp)->current->wr;

	wr->wr.ud.ah = ah;
	wr->wr.ud.remote_qpn = qp_num;
	wr->wr.ud.remote_qkey = qkey;
}

static void wr_set_xrc_srqn(struct ibv_qp_ex *qp, uint32_t srq_num)
{
	builder_of(qp)->current->wr.qp_type.xrc.remote_srqn = srq_num;
}

static void wr_send(struct ibv_qp_ex *qp)
{
	begin(qp, IBV_WR_SEND);
}

static void wr_send_imm(struct ibv_qp_ex *qp, __be32 imm_data)
{
	begin(qp, IBV_WR_SEND_WITH_IMM)->imm_data = imm_data;
}

static void wr_send_inv(struct ibv_qp_ex *qp, uint32_t rkey)
{
	begin(qp, IBV_WR_SEND_WITH_INV)->invalidate_rkey = rkey;
}

static void wr_send_tso(struct ibv_qp_ex *qp, sv_unused void *header, sv_unused uint16_t size, sv_unused uint16_t mss)
{
	begin(qp, IBV_WR_TSO);
}

static void wr_rdma_write(struct ibv_qp_ex *qp, uint32_t rkey, uint64_t address)
{
	begin_rdma(qp, IBV_WR_RDMA_WRITE, rkey, address);
}

static void wr_rdma_write_imm(struct ibv_qp_ex *qp, uint32_t rkey, uint64_t address, __be32 imm_data)
{
	begin_rdma(qp, IBV_WR_RDMA_WRITE_WITH_IMM, rkey, address)->imm_data = imm_data;
}

static void wr_rdma_read(struct ibv_qp_ex *qp, uint32_t rkey, uint64_t address)
{
	begin_rdma(qp, IBV_WR_RDMA_READ, rkey, address);
}

static void wr_atomic_cmp_swp(struct ibv_qp_ex *qp, uint32_t rkey, uint64_t address, uint64_t compare, uint64_t swap)
{
	begin_atomic(qp, IBV_WR_ATOMIC_CMP_AND_SWP, rkey, address, compare)->wr.atomic.swap = swap;
}

static void wr_atomic_fetch_add(struct ibv_qp_ex *qp, uint32_t rkey, uint64_t address, uint64_t add)
{
	begin_atomic(qp, IBV_WR_ATOMIC_FETCH_AND_ADD, rkey, address, add);
}

static void wr_atomic_write(struct ibv_qp_ex *qp, uint32_t rkey, uint64_t address, const void *value)
{
	begin_rdma(qp, SV_WR_ATOMIC_WRITE, rkey, address);
	wr_set_inline_data(qp, (void *)value, sizeof(uint64_t));
}

static void wr_flush(struct ibv_qp_ex *qp, uint32_t rkey, uint64_t address, size_t length, uint8_t type, uint8_t level)
{
	begin_atomic(qp, SV_WR_FLUSH, rkey, address, length)->invalidate_rkey = (level & 3U) << 4 | (type & 0xfU);
}

static void wr_local_inv(struct ibv_qp_ex *qp, uint32_t rkey)
{
	begin(qp, IBV_WR_LOCAL_INV)->invalidate_rkey = rkey;
}

static void wr_bind_mw(struct ibv_qp_ex *qp, struct ibv_mw *mw, uint32_t rkey, const struct ibv_mw_bind_info *info)
{
	struct ibv_send_wr *wr = begin(qp, IBV_WR_BIND_MW);

	wr->bind_mw.mw = mw;
	wr->bind_mw.rkey = rkey;
	wr->bind_mw.bind_info = *info;
}

static void install_calls(struct sv_qp *qp)
{
	struct ibv_qp_ex *ex = &qp->ex;

	ex->wr_start = wr_start;
	ex->wr_complete = wr_complete;
	ex->wr_abort = wr_abort;
	ex->wr_send = wr_send;
	ex->wr_send_imm = wr_send_imm;
	ex->wr_send_inv = wr_send_inv;
	ex->wr_send_tso = wr_send_tso;
	ex->wr_rdma_write = wr_rdma_write;
	ex->wr_rdma_write_imm = wr_rdma_write_imm;
	ex->wr_rdma_read = wr_rdma_read;
	ex->wr_atomic_cmp_swp = wr_atomic_cmp_swp;
	ex->wr_atomic_fetch_add = wr_atomic_fetch_add;
	ex->wr_local_inv = wr_local_inv;
	ex->wr_bind_mw = wr_bind_mw;
	ex->wr_set_sge = wr_set_sge;
	ex->wr_set_sge_list = wr_set_sge_list;
	ex->wr_set_inline_data = wr_set_inline_data;
	ex->wr_set_inline_data_list = wr_set_inline_data_list;
	ex->wr_set_ud_addr = wr_set_ud_addr;
	ex->wr_set_xrc_srqn = wr_set_xrc_srqn;
	qp->newer.wr_atomic_write = wr_atomic_write;
	qp->newer.wr_flush = wr_flush;
}

int sv_builder_install(struct sv_qp *qp, uint64_t send_ops_flags)
{
	const struct ibv_qp_cap *cap = &qp->attr.cap;
	uint32_t data = (uint32_t)sv_max(cap->max_send_sge * sizeof(struct ibv_sge),
					 sizeof(struct ibv_sge) + sv_round_up(cap->max_inline_data, sizeof(uint64_t)));
	struct sv_builder *builder;
	uint64_t possible = 0;
	uint32_t opcodes = 0;
	int error;

	for (unsigned bit = 0; bit < SV_COUNT(opcode_of_flag); bit++) {
		possible |= (uint64_t)(qp->opcodes >> opcode_of_flag[bit] & 1) << bit;
		opcodes |= (uint32_t)(send_ops_flags >> bit & 1) << opcode_of_flag[bit];
	}
	if ((error = sv_check_mask(qp->adapter, SV_UNSUPPORTED, "send_ops_flags", send_ops_flags, possible)))
		return error;
	builder = sv_calloc_lines(sizeof(*builder));
	if (builder) {
		builder->room = cap->max_send_wr;
		builder->stride = sizeof(struct draft) + data;
		builder->drafts = sv_malloc_lines((builder->room + (size_t)1) * builder->stride);
	}
	if (!builder || !builder->drafts) {
		free(builder);
		return sv_refuse(sv_thread_why(), SV_NO_MEMORY, "cannot allocate room for a batch");
	}
	builder->current = draft_at(builder, builder->room);
	builder->opcodes = opcodes;
	builder->post = sv_is_checked() ? sv_checked_post_chain : sv_post_chain;
	builder->shared = !sv_pd_of(qp->ibv.pd)->parent.td;
	qp->builder = builder;
	install_calls(qp);
	return 0;
}

void sv_builder_destroy(struct sv_qp *qp)
{
	struct sv_builder *builder = qp->builder;

	if (!builder)
		return;
	free(builder->why);
	builder->why = NULL;
	/* Under --strict a late batch must get as far as ibv_wr_complete(), which reports it. */
	sv_object_free(qp->adapter, &(struct sv_object){ 0 }, builder->drafts);
	sv_object_free(qp->adapter, &(struct sv_object){ 0 }, builder);
}

void sv_builder_check_posts(struct sv_qp *qp)
{
	if (qp->builder)
		qp->builder->post = sv_checked_post_chain;
}
