/* A small driver for mlx5 rings, as a program that uses <infiniband/mlx5dv.h> would write it. */
#pragma once

#include "diag/said.h"

#include <infiniband/mlx5dv.h>

enum {
	DEPTH = 16,
	SIGNALED = MLX5_WQE_CTRL_CQ_UPDATE,
};

struct ring_cq {
	struct ibv_cq *ibv;
	struct mlx5dv_cq dv;
	uint32_t taken;
};

struct ring_qp {
	struct ibv_qp *ibv;
	struct mlx5dv_qp dv;
	uint16_t sent, received;
};

struct ring_srq {
	struct ibv_srq *ibv;
	struct mlx5dv_srq dv;
	uint16_t posted;
};

/* A send entry that is being built. The first segment is left for the control segment. */
struct entry {
	uint8_t opcode, flags;
	__be32 immediate;
	unsigned size;
	uint8_t bytes[1024];
};

struct ring_cq ring_cq(uint32_t depth, uint16_t entry_size, struct ibv_comp_channel *channel);
struct ring_cq expose_cq(struct ibv_cq *cq);
/* In RESET. */
struct ring_qp ring_qp(const struct ring_cq *cq, enum ibv_qp_type type, struct ibv_srq *srq);
/* In RTS, and joined to itself or to the other side's. */
struct ring_qp looped_ring_qp(const struct ring_cq *cq, enum ibv_qp_type type, struct ibv_srq *srq);
struct ring_qp joined_qp(const struct ring_cq *cq, enum ibv_qp_type type, struct ibv_srq *srq);
struct ring_srq expose_srq(struct ibv_srq *srq);

struct entry entry(uint8_t opcode, uint8_t flags);
void add_segment(struct entry *entry, const void *bytes, size_t size);
void add_inline(struct entry *entry, const void *bytes, uint32_t length);
void add_pointer(struct entry *entry, struct ibv_sge sge);
void add_target(struct entry *entry, struct target target);

/* Fills in the control segment for the next place in the ring. */
void seal(const struct ring_qp *qp, struct entry *entry);
/* Both return the counter of the entry's first block. */
uint16_t send_sealed(struct ring_qp *qp, const struct entry *entry);
uint16_t send_entry(struct ring_qp *qp, struct entry *entry);
uint16_t send_pointer(struct ring_qp *qp, uint8_t flags, struct ibv_sge sge);
void set_doorbell_record(__be32 *record, uint32_t value);

void receive_into(struct ring_qp *qp, struct ibv_sge sge);
/* Fills in an entry and announces one more. */
void share_receive(struct ring_srq *srq, uint16_t index, uint16_t next, struct ibv_sge sge);

/* The next entry, or NULL. It stays in the ring. */
const struct mlx5_cqe64 *peek(const struct ring_cq *cq);
struct mlx5_cqe64 take_at(struct place at, struct ring_cq *cq);
struct mlx5_cqe64 expect_entry_at(struct place at, struct ring_cq *cq, uint8_t opcode, uint16_t counter);
void expect_error_at(struct place at, struct ring_cq *cq, uint8_t opcode, uint16_t counter, uint8_t syndrome);
uint8_t syndrome_of(const struct mlx5_cqe64 *cqe);

#define TAKE(cq) take_at(AT, cq)
#define ENTRY(cq, opcode, counter) expect_entry_at(AT, cq, opcode, counter)
#define SENT(cq, counter) ENTRY(cq, MLX5_CQE_REQ, counter)
#define SEND_FAILS(cq, counter, syndrome)                                                                              \
	expect_error_at(AT, cq, MLX5_CQE_REQ_ERR, counter, MLX5_CQE_SYNDROME_##syndrome)
#define RECEIVE_FAILS(cq, counter, syndrome)                                                                           \
	expect_error_at(AT, cq, MLX5_CQE_RESP_ERR, counter, MLX5_CQE_SYNDROME_##syndrome)
#define STAYS_EMPTY(cq) (usleep(QUIET_MS * 1000), CHECK(!peek(cq)))
