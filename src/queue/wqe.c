/* Work requests: checking and queueing them, for ibv_post_send and ibv_wr_* alike, and completing them. */
#include "queue/qp.h"

#include "base/names.h"

#include <inttypes.h>

#define BIT(opcode) (1U << (opcode))
#define SENDS (BIT(IBV_WR_SEND) | BIT(IBV_WR_SEND_WITH_IMM))
#define WRITES (BIT(IBV_WR_RDMA_WRITE) | BIT(IBV_WR_RDMA_WRITE_WITH_IMM))
#define ATOMICS (BIT(IBV_WR_ATOMIC_CMP_AND_SWP) | BIT(IBV_WR_ATOMIC_FETCH_AND_ADD))
#define WINDOWS (BIT(IBV_WR_BIND_MW) | BIT(IBV_WR_LOCAL_INV) | BIT(IBV_WR_SEND_WITH_INV))
#define MAY_BE_INLINE (SENDS | WRITES | BIT(IBV_WR_SEND_WITH_INV) | BIT(SV_WR_ATOMIC_WRITE))
#define PROGRAM_FLAGS (IBV_SEND_FENCE | IBV_SEND_SIGNALED | IBV_SEND_SOLICITED)

static const struct {
	uint8_t flags;
	uint8_t completion;
} opcodes[16] = {
	[IBV_WR_RDMA_WRITE] = { SV_WQE_ONE_SIDED, IBV_WC_RDMA_WRITE },
	[IBV_WR_RDMA_WRITE_WITH_IMM] = { 0, IBV_WC_RDMA_WRITE },
	[IBV_WR_SEND] = { 0, IBV_WC_SEND },
	[IBV_WR_SEND_WITH_IMM] = { 0, IBV_WC_SEND },
	[IBV_WR_SEND_WITH_INV] = { 0, IBV_WC_SEND },
	[IBV_WR_RDMA_READ] = { SV_WQE_ONE_SIDED | SV_WQE_RD_ATOMIC, IBV_WC_RDMA_READ },
	[IBV_WR_ATOMIC_CMP_AND_SWP] = { SV_WQE_ONE_SIDED | SV_WQE_RD_ATOMIC, IBV_WC_COMP_SWAP },
	[IBV_WR_ATOMIC_FETCH_AND_ADD] = { SV_WQE_ONE_SIDED | SV_WQE_RD_ATOMIC, IBV_WC_FETCH_ADD },
	[IBV_WR_LOCAL_INV] = { SV_WQE_LOCAL, IBV_WC_LOCAL_INV },
	[IBV_WR_BIND_MW] = { SV_WQE_LOCAL, IBV_WC_BIND_MW },
	[SV_WR_FLUSH] = { SV_WQE_RD_ATOMIC, SV_WC_FLUSH },
	[SV_WR_ATOMIC_WRITE] = { SV_WQE_RD_ATOMIC, SV_WC_ATOMIC_WRITE },
};

uint32_t sv_sq_opcodes(const struct sv_adapter *adapter, enum ibv_qp_type type)
{
	const struct sv_limits *limits = &adapter->limits;
	uint32_t windows = limits->max_mw ? WINDOWS : 0;

	if (type == IBV_QPT_XRC_RECV)
		return 0;
	if (type == IBV_QPT_RAW_PACKET)
		return BIT(IBV_WR_SEND);
	if (type == IBV_QPT_UD)
		return SENDS;
	if (type == IBV_QPT_UC)
		return SENDS | WRITES | windows;
	return SENDS | WRITES | BIT(IBV_WR_RDMA_READ) | windows | (limits->atomics ? ATOMICS : 0) |
	       (limits->atomic_write ? BIT(SV_WR_ATOMIC_WRITE) | BIT(SV_WR_FLUSH) : 0);
}

static sv_cold int refuse_full(struct sv_qp *qp, const struct ibv_send_wr *wr)
{
	const struct sv_sq *sq = &qp->sq;
	uint32_t freed = atomic_load_explicit(&sq->program_freed, memory_order_relaxed);
	uint32_t posted = sq->program_posted - freed, unsignaled = 0, unpolled = 0;

	for (uint32_t back = 1; back <= sv_min(posted, sq->mask + 1); back++)
		unsignaled += !(sv_sq_at(sq, sq->posted - back)->flags & IBV_SEND_SIGNALED);
	for (uint32_t at = sv_cq_oldest(qp->send_cq); sv_cq_has(qp->send_cq, at); at++)
		unpolled += qp->send_cq->entries[at & qp->send_cq->mask].release == &sq->program_freed;
	return sv_refuse(sv_why(qp->adapter), SV_QUEUE_FULL,
			 "wr_id %" PRIu64
			 " does not fit: max_send_wr is %u, and the send queue holds %u posted requests; "
			 "%u are unsignaled, and %u completions are unpolled",
			 wr->wr_id, qp->attr.cap.max_send_wr, posted, unsignaled, unpolled);
}

static sv_cold int refuse_request(struct sv_qp *qp, const struct ibv_send_wr *wr)
{
	struct sv_why *why = sv_why(qp->adapter);

	if (sv_object_check_own(qp->adapter, &qp->object, "QP"))
		return EINVAL;
	if ((unsigned)wr->opcode >= SV_COUNT(opcodes) || !(qp->opcodes & BIT(wr->opcode)))
		return sv_refuse(why, SV_BAD_ARGUMENT,
				 "wr_id %" PRIu64 " has opcode %s (%d), which this %s QP does not take", wr->wr_id,
				 sv_wr_opcode_name(wr->opcode), wr->opcode, sv_qp_type_name(qp->ibv.qp_type));
	if (qp->state < IBV_QPS_RTS)
		return sv_refuse(why, SV_BAD_STATE, "wr_id %" PRIu64 " is posted in %s; sending needs IBV_QPS_RTS",
				 wr->wr_id, sv_qp_state_name(qp->state));
	if ((uint32_t)wr->num_sge > qp->attr.cap.max_send_sge)
		return sv_refuse(why, SV_OVER_LIMIT, "wr_id %" PRIu64 " has num_sge %d; max_send_sge is %u", wr->wr_id,
				 wr->num_sge, qp->attr.cap.max_send_sge);
	return refuse_full(qp, wr);
}

static sv_cold int refuse_inline(struct sv_qp *qp, const struct ibv_send_wr *wr)
{
	uint64_t length = 0;

	for (int i = 0; i < wr->num_sge; i++)
		length += wr->sg_list[i].length;
	if (length <= qp->attr.cap.max_inline_data)
		return sv_refuse(sv_why(qp->adapter), SV_UNMAPPED,
				 "wr_id %" PRIu64 " has inline data that is not mapped", wr->wr_id);
	return sv_refuse(sv_why(qp->adapter), SV_OVER_LIMIT,
			 "wr_id %" PRIu64 " has %" PRIu64 " bytes with IBV_SEND_INLINE; max_inline_data is %u",
			 wr->wr_id, length, qp->attr.cap.max_inline_data);
}

static sv_always_inline int take_data(struct sv_qp *qp, const struct ibv_send_wr *wr, struct sv_wqe *wqe)
{
	const struct ibv_sge *sge = wr->sg_list;
	uint32_t count = (uint32_t)wr->num_sge, length = 0;

	if ((wr->send_flags & IBV_SEND_INLINE) && (MAY_BE_INLINE & BIT(wr->opcode))) {
		for (uint32_t i = 0; i < count; length += sge[i++].length)
			if (sv_unlikely((uint64_t)length + sge[i].length > qp->attr.cap.max_inline_data ||
					!sv_copy((char *)wqe->sge + length, (void *)sge[i].addr, sge[i].length)))
				return refuse_inline(qp, wr);
		wqe->flags |= IBV_SEND_INLINE;
		count = 0;
	} else {
		length = sv_sges_copy(wqe->sge, sge, count);
	}
	wqe->sge_count = (uint8_t)count;
	wqe->length = length;
	/* Hardware takes a request of a bad length, and fails it in its turn. */
	if (sv_unlikely(length > qp->adapter->limits.max_msg_sz))
		wqe->flags |= SV_WQE_LOCAL;
	return 0;
}

/* The engine hands a frame to the host whole, in its turn. */
static int take_frame(const struct ibv_send_wr *wr, struct sv_wqe *wqe)
{
	wqe->flags |= SV_WQE_LOCAL;
	wqe->fills_checksums = wr->send_flags & IBV_SEND_IP_CSUM;
	return 0;
}

static int take_datagram(struct sv_qp *qp, const struct ibv_send_wr *wr, struct sv_wqe *wqe)
{
	if (sv_unlikely(!wr->wr.ud.ah))
		return sv_refuse(sv_why(qp->adapter), SV_BAD_ARGUMENT, "wr_id %" PRIu64 " has no wr.ud.ah", wr->wr_id);
	*sv_wqe_route(qp, wqe) = sv_ah_of(wr->wr.ud.ah)->route;
	wqe->ud.qp = wr->wr.ud.remote_qpn & 0xffffff;
	/* A Q_Key with its high bit set stands for the QP's own. */
	wqe->ud.qkey = wr->wr.ud.remote_qkey >> 31 ? qp->attr.qkey : wr->wr.ud.remote_qkey;
	wqe->ud.pd = wr->wr.ud.ah->pd->handle;
	if (sv_unlikely(wqe->length > 1U << qp->mtu_shift || wqe->ud.pd != qp->pd))
		wqe->flags |= SV_WQE_LOCAL;
	return 0;
}

static int take_bind(struct sv_qp *qp, const struct ibv_send_wr *wr, struct sv_wqe *wqe)
{
	const struct ibv_mw_bind_info *info = &wr->bind_mw.bind_info;

	if (!wr->bind_mw.mw || (!info->mr && info->length))
		return sv_refuse(sv_why(qp->adapter), SV_BAD_ARGUMENT, "wr_id %" PRIu64 " binds with a NULL mw or mr",
				 wr->wr_id);
	wqe->length = wqe->sge_count = 0;
	memcpy(wqe->sge,
	       &(struct sv_bind){
		       .iova = info->addr,
		       .length = info->length,
		       .window_rkey = wr->bind_mw.mw->rkey,
		       .new_rkey = wr->bind_mw.rkey,
		       .region_lkey = info->mr ? info->mr->lkey : 0,
		       .access = info->mw_access_flags,
	       },
	       sizeof(struct sv_bind));
	return 0;
}

/* For a READ or an atomic, whose SGEs say where the response goes. */
static sv_cold int refuse_response_buffer(struct sv_qp *qp, const struct ibv_send_wr *wr)
{
	if (wr->send_flags & IBV_SEND_INLINE)
		return sv_refuse(sv_why(qp->adapter), SV_BAD_ARGUMENT,
				 "wr_id %" PRIu64 " is an %s with IBV_SEND_INLINE, which is only for SEND and WRITE",
				 wr->wr_id, sv_wr_opcode_name(wr->opcode));
	return sv_refuse(sv_why(qp->adapter), SV_OVER_LIMIT,
			 "wr_id %" PRIu64 " is a READ with num_sge %d; max_sge_rd is %u", wr->wr_id, wr->num_sge,
			 qp->adapter->limits.max_sge_rd);
}

static bool is_inline(const struct ibv_send_wr *wr)
{
	return (wr->send_flags & IBV_SEND_INLINE) && wr->num_sge;
}

/* A FLUSH has no place in ibv_send_wr, so ibv_wr_flush() lends it an atomic's fields: compare_add is its length. */
static int take_rare(struct sv_qp *qp, const struct ibv_send_wr *wr, struct sv_wqe *wqe)
{
	if (wr->opcode == IBV_WR_BIND_MW)
		return take_bind(qp, wr, wqe);
	if ((BIT(wr->opcode) & ATOMICS) && sv_unlikely(is_inline(wr)))
		return refuse_response_buffer(qp, wr);
	if (BIT(wr->opcode) & (ATOMICS | BIT(SV_WR_FLUSH))) {
		wqe->rkey = wr->wr.atomic.rkey;
		wqe->atomic.compare_add = wr->wr.atomic.compare_add;
		wqe->atomic.swap = wr->wr.atomic.swap;
	}
	if (BIT(wr->opcode) & (ATOMICS | BIT(SV_WR_ATOMIC_WRITE))) {
		if (wqe->length < sizeof(uint64_t))
			wqe->flags |= SV_WQE_LOCAL;
		else
			wqe->length = sizeof(uint64_t);
	} else {
		wqe->length = 0;
	}
	return 0;
}

int sv_sq_append(struct sv_qp *qp, const struct ibv_send_wr *wr, struct sv_wqe **made)
{
	bool datagram = qp->ibv.qp_type == IBV_QPT_UD || qp->ibv.qp_type == IBV_QPT_RAW_PACKET;
	struct sv_sq *sq = &qp->sq;
	unsigned opcode = wr->opcode;
	struct sv_wqe *wqe;
	int error;

	if (sv_unlikely(opcode >= SV_COUNT(opcodes) || !(qp->opcodes & BIT(opcode)) || qp->state < IBV_QPS_RTS ||
			(uint32_t)wr->num_sge > qp->attr.cap.max_send_sge ||
			sq->program_posted - atomic_load_explicit(&sq->program_freed, memory_order_relaxed) >=
				qp->attr.cap.max_send_wr))
		return refuse_request(qp, wr);
	*made = wqe = sv_sq_at(sq, sq->posted);
	wqe->wr_id = wr->wr_id;
	wqe->remote_addr = wr->wr.rdma.remote_addr;
	wqe->rkey = wr->wr.rdma.rkey;
	wqe->imm = wr->imm_data;
	wqe->srq = wr->qp_type.xrc.remote_srqn & 0xffffff;
	wqe->ordinal = sq->program_posted + 1;
	wqe->opcode = (uint8_t)opcode;
	wqe->flags = (uint8_t)((wr->send_flags & PROGRAM_FLAGS) | qp->always_flags | opcodes[opcode].flags);
	wqe->injected = 0;
	error = take_data(qp, wr, wqe);
	if (datagram && !error)
		error = qp->ibv.qp_type == IBV_QPT_UD ? take_datagram(qp, wr, wqe) : take_frame(wr, wqe);
	else if (opcode > IBV_WR_RDMA_READ && opcode != IBV_WR_SEND_WITH_INV && !error)
		error = take_rare(qp, wr, wqe);
	else if (opcode == IBV_WR_RDMA_READ &&
		 sv_unlikely(is_inline(wr) || (uint32_t)wr->num_sge > qp->adapter->limits.max_sge_rd))
		error = refuse_response_buffer(qp, wr);
	if (sv_unlikely(error))
		return error;
	sq->program_posted++;
	sv_gauge_set(&qp->record->sends.in, ++sq->posted);
	return 0;
}

sv_flatten int sv_sq_post(struct sv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad, bool whole)
{
	struct sv_sq *sq = &qp->sq;
	uint32_t before = sq->posted;
	struct sv_wqe *wqe;
	int error = 0;

	while (wr && !(error = sv_sq_append(qp, wr, &wqe)))
		wr = wr->next;
	if (sv_unlikely(error)) {
		*bad = wr;
		if (whole) {
			sq->program_posted -= sq->posted - before;
			sq->posted = before;
			sv_gauge_set(&qp->record->sends.in, before);
		}
		if (sq->posted == before)
			return error;
	}
	if (sv_unlikely(qp->state >= IBV_QPS_SQE))
		sv_qp_flush(qp);
	return error;
}

void sv_sq_complete(struct sv_qp *qp, enum ibv_wc_status status)
{
	uint32_t done = qp->sq.done++;
	const struct sv_wqe *wqe = sv_sq_at(&qp->sq, done);
	struct sv_cq *cq = qp->send_cq;
	struct sv_cqe *cqe;

	sv_gauge_set(&qp->record->sends.out, done + 1);
	if (!(wqe->flags & (IBV_SEND_SIGNALED | SV_WQE_DEVICE)) && !status)
		return;
	if (sv_unlikely(wqe->flags & SV_WQE_DEVICE)) {
		sv_rendezvous_step(qp, wqe, status);
		return;
	}
	cqe = sv_qp_next_cqe(qp, cq);
	if (sv_unlikely(!cqe))
		return;
	cqe->wc.wr_id = wqe->wr_id;
	cqe->wc.status = status;
	cqe->wc.opcode = (enum ibv_wc_opcode)opcodes[wqe->opcode].completion;
	cqe->wc.byte_len = wqe->length;
	cqe->wc.qp_num = qp->ibv.qp_num;
	cqe->release = &qp->sq.program_freed;
	cqe->release_to = wqe->ordinal;
	sv_cq_produce(cq, status != IBV_WC_SUCCESS, NULL);
}

static sv_cold int refuse_receive(struct sv_qp *qp, const struct ibv_recv_wr *wr)
{
	if (sv_object_check_own(qp->adapter, &qp->object, "QP"))
		return EINVAL;
	if (!qp->rq.max_sge)
		return sv_refuse(sv_why(qp->adapter), SV_BAD_ARGUMENT,
				 "wr_id %" PRIu64 " is for a QP with no receive queue: post it to the SRQ", wr->wr_id);
	return sv_refuse(sv_why(qp->adapter), SV_BAD_STATE,
			 "wr_id %" PRIu64 " is posted in IBV_QPS_RESET; receives need IBV_QPS_INIT or later",
			 wr->wr_id);
}

int sv_qp_post_recv(struct sv_qp *qp, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad)
{
	int error;

	if (sv_unlikely(qp->state == IBV_QPS_RESET || !qp->rq.max_sge) && wr) {
		*bad = wr;
		return refuse_receive(qp, wr);
	}
	error = sv_rq_post(qp->adapter, &qp->rq, wr, bad);
	if (sv_unlikely(qp->state == IBV_QPS_ERR))
		sv_qp_flush(qp);
	return error;
}
