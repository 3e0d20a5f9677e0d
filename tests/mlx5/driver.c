#include "driver.h"

#include <endian.h>

enum {
	SEGMENT = 16
};

struct ring_cq expose_cq(struct ibv_cq *ibv)
{
	struct ring_cq cq = { .ibv = ibv };

	OK(mlx5dv_init_obj(&(struct mlx5dv_obj){ .cq = { ibv, &cq.dv } }, MLX5DV_OBJ_CQ));
	return cq;
}

struct ring_cq ring_cq(uint32_t depth, uint16_t entry_size, struct ibv_comp_channel *channel)
{
	struct ibv_cq_init_attr_ex attr = { .cqe = depth, .channel = channel };
	struct mlx5dv_cq_init_attr dv = { .comp_mask = MLX5DV_CQ_INIT_ATTR_MASK_CQE_SIZE, .cqe_size = entry_size };

	return expose_cq(ibv_cq_ex_to_cq(MADE(mlx5dv_create_cq(here.ctx, &attr, &dv))));
}

struct ring_qp ring_qp(const struct ring_cq *cq, enum ibv_qp_type type, struct ibv_srq *srq)
{
	struct ibv_qp_init_attr_ex attr = {
		.send_cq = cq->ibv,
		.recv_cq = cq->ibv,
		.srq = srq,
		.cap = { DEPTH, srq ? 0 : DEPTH, 1, 1, 0 },
		.qp_type = type,
		.comp_mask = IBV_QP_INIT_ATTR_PD,
		.pd = here.pd,
	};
	struct ring_qp qp = { .ibv = MADE(mlx5dv_create_qp(here.ctx, &attr, NULL)) };

	OK(mlx5dv_init_obj(&(struct mlx5dv_obj){ .qp = { qp.ibv, &qp.dv } }, MLX5DV_OBJ_QP));
	return qp;
}

struct ring_qp looped_ring_qp(const struct ring_cq *cq, enum ibv_qp_type type, struct ibv_srq *srq)
{
	struct ring_qp qp = ring_qp(cq, type, srq);

	bring_up(qp.ibv, qp.ibv->qp_num, patient);
	return qp;
}

struct ring_qp joined_qp(const struct ring_cq *cq, enum ibv_qp_type type, struct ibv_srq *srq)
{
	struct ring_qp qp = ring_qp(cq, type, srq);
	uint32_t peer = qp.ibv->qp_num;

	swap(&peer, sizeof(peer));
	bring_up(qp.ibv, peer, patient);
	meet();
	return qp;
}

struct ring_srq expose_srq(struct ibv_srq *ibv)
{
	struct ring_srq srq = { .ibv = ibv };

	OK(mlx5dv_init_obj(&(struct mlx5dv_obj){ .srq = { ibv, &srq.dv } }, MLX5DV_OBJ_SRQ));
	return srq;
}

struct entry entry(uint8_t opcode, uint8_t flags)
{
	return (struct entry){ .opcode = opcode, .flags = flags, .size = SEGMENT };
}

void add_segment(struct entry *entry, const void *bytes, size_t size)
{
	memcpy(entry->bytes + entry->size, bytes, size);
	entry->size += (size + SEGMENT - 1) / SEGMENT * SEGMENT;
}

void add_inline(struct entry *entry, const void *bytes, uint32_t length)
{
	uint8_t segment[sizeof(entry->bytes)];
	__be32 count = htobe32(length | MLX5_INLINE_SEG);

	memcpy(mempcpy(segment, &count, sizeof(count)), bytes, length);
	add_segment(entry, segment, sizeof(count) + length);
}

void add_pointer(struct entry *entry, struct ibv_sge sge)
{
	struct mlx5_wqe_data_seg segment;

	mlx5dv_set_data_seg(&segment, sge.length, sge.lkey, sge.addr);
	add_segment(entry, &segment, sizeof(segment));
}

void add_target(struct entry *entry, struct target target)
{
	struct mlx5_wqe_raddr_seg segment = { htobe64(target.addr), htobe32(target.rkey), 0 };

	add_segment(entry, &segment, sizeof(segment));
}

void seal(const struct ring_qp *qp, struct entry *entry)
{
	struct mlx5_wqe_ctrl_seg control = { 0 };

	mlx5dv_set_ctrl_seg(&control, qp->sent, entry->opcode, 0, qp->ibv->qp_num, entry->flags,
			    (uint8_t)(entry->size / SEGMENT), 0, entry->immediate);
	memcpy(entry->bytes, &control, sizeof(control));
}

/* NOLINTNEXTLINE(readability-non-const-parameter): the builtin writes through it. */
void set_doorbell_record(__be32 *record, uint32_t value)
{
	__atomic_store_n(record, htobe32(value), __ATOMIC_RELEASE);
}

uint16_t send_sealed(struct ring_qp *qp, const struct entry *entry)
{
	uint16_t first = qp->sent;

	for (unsigned at = 0; at < entry->size; at += MLX5_SEND_WQE_BB)
		memcpy((char *)qp->dv.sq.buf + (size_t)(qp->sent++ % qp->dv.sq.wqe_cnt) * qp->dv.sq.stride,
		       entry->bytes + at, MLX5_SEND_WQE_BB);
	set_doorbell_record(&qp->dv.dbrec[MLX5_SND_DBR], qp->sent);
	memcpy(qp->dv.bf.reg, entry->bytes, sizeof(uint64_t));
	return first;
}

uint16_t send_entry(struct ring_qp *qp, struct entry *entry)
{
	seal(qp, entry);
	return send_sealed(qp, entry);
}

uint16_t send_pointer(struct ring_qp *qp, uint8_t flags, struct ibv_sge sge)
{
	struct entry send = entry(MLX5_OPCODE_SEND, flags);

	add_pointer(&send, sge);
	return send_entry(qp, &send);
}

void receive_into(struct ring_qp *qp, struct ibv_sge sge)
{
	void *segment = (char *)qp->dv.rq.buf + (size_t)(qp->received++ % qp->dv.rq.wqe_cnt) * qp->dv.rq.stride;

	mlx5dv_set_data_seg(segment, sge.length, sge.lkey, sge.addr);
	set_doorbell_record(&qp->dv.dbrec[MLX5_RCV_DBR], qp->received);
}

void share_receive(struct ring_srq *srq, uint16_t index, uint16_t next, struct ibv_sge sge)
{
	struct mlx5_wqe_srq_next_seg *link = (void *)((char *)srq->dv.buf + (size_t)index * srq->dv.stride);
	struct mlx5_wqe_data_seg *segments = (void *)(link + 1);

	link->next_wqe_index = htobe16(next);
	mlx5dv_set_data_seg(segments, sge.length, sge.lkey, sge.addr);
	if (srq->dv.stride > 2 * SEGMENT)
		mlx5dv_set_data_seg(segments + 1, 0, MLX5_INVALID_LKEY, 0);
	set_doorbell_record(srq->dv.dbrec, ++srq->posted);
}

const struct mlx5_cqe64 *peek(const struct ring_cq *cq)
{
	const char *end = (char *)cq->dv.buf + (size_t)(cq->taken % cq->dv.cqe_cnt + 1) * cq->dv.cqe_size;
	const struct mlx5_cqe64 *cqe = (const struct mlx5_cqe64 *)end - 1;
	uint8_t op_own = __atomic_load_n(&cqe->op_own, __ATOMIC_ACQUIRE);

	return op_own >> 4 != MLX5_CQE_INVALID && (op_own & 1) == (cq->taken / cq->dv.cqe_cnt & 1) ? cqe : NULL;
}

struct mlx5_cqe64 take_at(struct place at, struct ring_cq *cq)
{
	for (long long end = now_ms() + WAIT_MS; !peek(cq); usleep(100))
		check_at(at, "an entry comes", now_ms() < end);
	struct mlx5_cqe64 cqe = *peek(cq);

	set_doorbell_record(cq->dv.dbrec, ++cq->taken & 0xffffff);
	return cqe;
}

uint8_t syndrome_of(const struct mlx5_cqe64 *cqe)
{
	struct mlx5_err_cqe error;

	memcpy(&error, cqe, sizeof(error));
	return error.syndrome;
}

struct mlx5_cqe64 expect_entry_at(struct place at, struct ring_cq *cq, uint8_t opcode, uint16_t counter)
{
	struct mlx5_cqe64 cqe = take_at(at, cq);

	equal_at(at, "the entry's opcode", mlx5dv_get_cqe_opcode(&cqe), opcode);
	equal_at(at, "wqe_counter", be16toh(cqe.wqe_counter), counter);
	return cqe;
}

void expect_error_at(struct place at, struct ring_cq *cq, uint8_t opcode, uint16_t counter, uint8_t syndrome)
{
	struct mlx5_cqe64 cqe = expect_entry_at(at, cq, opcode, counter);

	equal_at(at, "the syndrome", syndrome_of(&cqe), syndrome);
}
