/* Posting work requests and expecting their completions. */
#pragma once

#include "check.h"
#include "side.h"

enum {
	GRH = 40,
	SLOT = 256,
};

struct ibv_sge span(const struct ibv_mr *mr, size_t offset, uint32_t length);

/* The start of here.tx, and the nth SLOT bytes of here.rx. */
struct ibv_sge tx_span(uint32_t length);
struct ibv_sge rx_slot(size_t n);

/* Signaled requests without their SGEs. An atomic adds, or compares with, 1. */
struct ibv_send_wr request(enum ibv_wr_opcode opcode, uint64_t id);
struct ibv_send_wr rdma_request(enum ibv_wr_opcode opcode, uint64_t id, struct target target);
struct ibv_send_wr datagram(uint64_t id, struct ibv_ah *ah, uint32_t qp_num, uint32_t qkey);

/* Each posts one request, in which an empty span means no SGE at all. Those that return a value may be refused. */
int post(struct ibv_qp *qp, struct ibv_send_wr wr, struct ibv_sge sge);
int try_recv(struct ibv_qp *qp, uint64_t id, struct ibv_sge sge);
int try_srq(struct ibv_srq *srq, uint64_t id, struct ibv_sge sge);
void post_recv(struct ibv_qp *qp, uint64_t id, struct ibv_sge sge);
void post_srq(struct ibv_srq *srq, uint64_t id, struct ibv_sge sge);

/* Spells a request in ibv_wr_* calls, between the caller's ibv_wr_start and ibv_wr_complete. */
void build(struct ibv_qp_ex *qp, const struct ibv_send_wr *wr);

bool poll_for(struct ibv_cq *cq, struct ibv_wc *wc, int ms);

/* Returns true inside a batch, or false outside one if nothing came in time. */
bool start_batch(struct ibv_cq_ex *cq, int ms);

struct ibv_wc next_at(struct place at, struct ibv_cq *cq);
struct ibv_wc expect_at(struct place at, struct ibv_cq *cq, uint64_t id, enum ibv_wc_status status);
void quiet_at(struct place at, struct ibv_cq *cq, int ms);

#define NEXT(cq) next_at(AT, cq)
#define EXPECT(cq, id, status) expect_at(AT, cq, id, status)
#define DONE(cq, id) EXPECT(cq, id, IBV_WC_SUCCESS)
#define FLUSHED(cq, id) EXPECT(cq, id, IBV_WC_WR_FLUSH_ERR)

/* No completion comes for a while; none is there now. */
#define QUIET(cq) quiet_at(AT, cq, QUIET_MS)
#define EMPTY(cq) quiet_at(AT, cq, 0)
