/* Making queues, and walking QPs through their states towards `there`. */
#pragma once

#include <infiniband/verbs.h>

enum {
	QKEY = 0x11223344,
	FIRST_PSN = 0xfffff0, /* the 24-bit PSN soon wraps */
};

struct tuning {
	uint8_t timeout, retry_cnt, rnr_retry, min_rnr_timer, rd_atomic;
	unsigned access;
};

/* Outlasts a loaded machine, retries RNR without end, and allows every remote operation. */
extern const struct tuning patient;

/* Exactly the attributes that each step requires. */
int init_mask(enum ibv_qp_type type);
int rtr_mask(enum ibv_qp_type type);
int rts_mask(enum ibv_qp_type type);

/* Every field sensible; the mask picks what counts. */
struct ibv_qp_attr qp_attr(const struct ibv_qp *qp, enum ibv_qp_state to, uint32_t peer, struct tuning tuning);
int move_qp(struct ibv_qp *qp, enum ibv_qp_state to, int mask, uint32_t peer, struct tuning tuning);

/* From RESET as far as INIT, RTR or RTS. */
void bring_to(struct ibv_qp *qp, enum ibv_qp_state to, uint32_t peer, struct tuning tuning);
void bring_up(struct ibv_qp *qp, uint32_t peer, struct tuning tuning);

/* A transition that needs nothing but the state. */
void force_state(struct ibv_qp *qp, enum ibv_qp_state to);
enum ibv_qp_state state_of(struct ibv_qp *qp);

/* 16 requests of one SGE each way. */
struct ibv_qp *plain_qp(struct ibv_pd *pd, struct ibv_cq *cq, enum ibv_qp_type type);

/* A plain QP in RTS that talks to itself. Not for pairs. */
struct ibv_qp *looped_qp(struct ibv_cq *cq, enum ibv_qp_type type);

struct ibv_cq *plain_cq(int size);
struct ibv_cq_ex *extended_cq(uint64_t wc_flags, uint32_t flags);
struct ibv_srq *plain_srq(uint32_t max_wr, uint32_t max_sge);
struct ibv_ah *ah_there(void);

/* May return NULL. */
struct ibv_xrcd *open_xrcd(int fd, int oflags);

struct ibv_qp *xrc_initiator(void);
struct ibv_qp *xrc_target(struct ibv_xrcd *xrcd);
struct ibv_srq_init_attr_ex xrc_srq_attr(struct ibv_xrcd *xrcd, struct ibv_pd *pd, struct ibv_cq *cq);
