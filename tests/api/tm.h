/*
 * A tag-matching receiver on side A, fed by the puppet. Tagged buffer n is rx_slot(n) and has recv_wr_id n; untagged
 * buffer n has wr_id SPARE + n; list operations have wr_id OP. The sender's SENDs are SENT and its FIN receives FIN.
 */
#pragma once

#include "harness/harness.h"

#include <infiniband/tm_types.h>

enum {
	TMH = sizeof(struct ibv_tmh),
	RNDV_HEADERS = TMH + sizeof(struct ibv_rvh),
	APP_CTX = 0x0a0b0c0d,
	SENT = 1,
	FIN = 2,
	SPARE = 1000000,
	SPARES = 64,
	OP = 2000000,
	MAX_TAGS = 8,
	MATCH = IBV_WC_TM_MATCH,
	VALID = IBV_WC_TM_DATA_VALID,
	SYNC_REQ = IBV_WC_TM_SYNC_REQ,
	FIN_BUFFER = 2048, /* offsets in the sender's buffer */
	RNDV_DATA = 4096,
	RNDV_SEED = 9,
};

#define EXACT UINT64_MAX

struct tm_wc {
	uint64_t id;
	enum ibv_wc_status status;
	enum ibv_wc_opcode opcode;
	unsigned flags;
	uint32_t length, qp_num, imm;
	struct ibv_wc_tm_info info;
};

struct tm_link {
	struct puppet_qp sender;
	struct ibv_qp *receiver;
};

struct tm_rig {
	struct ibv_tm_caps caps;
	struct ibv_cq_ex *cq;
	struct ibv_srq *srq;
	struct ibv_mr *spare_mr;
	struct tm_link link; /* the one that messages take */
};

extern _Thread_local struct tm_rig tm;

struct ibv_srq_init_attr_ex tm_srq_attr(void);

/* The SRQ alone, with this many untagged buffers posted. */
void tm_open(uint32_t max_tags, int spares);

/* A QP in RESET on the SRQ, with every capability zero. */
struct ibv_qp *tm_receiver(void);
struct tm_link tm_connect(struct tuning sender);

/* MAX_TAGS, SPARES and one link. */
void tm_setup(void);

void tm_post_spare(int n);
uint8_t *tm_spare_bytes(uint64_t id);

/* Signaled, and reporting `handled` unexpected messages. */
struct ibv_ops_wr tm_op(enum ibv_ops_wr_opcode opcode, uint32_t handled);
struct ibv_ops_wr tm_add_op(uint64_t id, struct ibv_sge *sge, uint64_t tag, uint64_t mask, uint32_t handled);
struct ibv_ops_wr tm_delete_op(uint32_t handle, uint32_t handled);
int tm_post(struct ibv_srq *srq, struct ibv_ops_wr *wr);

/* These post, and expect a completion with these flags. Adding returns the handle. */
uint32_t tm_add_full(int slot, uint32_t length, uint64_t tag, uint64_t mask, uint32_t handled, unsigned flags);
uint32_t tm_add(int slot, uint64_t tag, uint64_t mask);
void tm_sync(uint32_t handled, unsigned flags);

void tm_post_delete(uint32_t handle);

void tm_write_header(uint8_t *at, unsigned opcode, uint64_t tag, uint32_t app_ctx);
void tm_write_range(uint8_t *at, struct target data, uint32_t length);

/* Posts the first bytes of here.tx: as they are, or under a header. */
void tm_transmit_raw(uint32_t length);
void tm_transmit(unsigned opcode, uint64_t tag, uint32_t length);

/* Sends a payload whose seed is the tag, and waits for the sender's completion. */
void tm_send(unsigned opcode, uint64_t tag, uint32_t payload);

/* Readies a rendezvous request for `length` bytes, and a receive for its FIN; tm_offer also posts it. */
void tm_prepare_offer(uint32_t length);
void tm_offer(uint64_t tag, uint32_t length);

bool tm_poll(struct tm_wc *wc, int ms);
struct tm_wc tm_next_at(struct place at);
struct tm_wc tm_expect_at(struct place at, uint64_t id, enum ibv_wc_opcode opcode, unsigned flags);

/* The message just sent is whole, headers included, in an untagged buffer. */
struct tm_wc tm_spare_at(struct place at, enum ibv_wc_opcode opcode, uint32_t length);

/* The completion that ends an entry, passing over a bare report of the match. */
struct tm_wc tm_outcome(uint64_t id);

#define TM_NEXT() tm_next_at(AT)
#define TM_EXPECT(id, opcode, flags) tm_expect_at(AT, id, opcode, flags)
#define TM_MATCHED(id) TM_EXPECT(id, IBV_WC_TM_RECV, MATCH | VALID)
#define TM_UNEXPECTED(length) tm_spare_at(AT, IBV_WC_TM_RECV, length)
#define TM_UNTAGGED(length) tm_spare_at(AT, IBV_WC_TM_NO_TAG, length)
#define TM_QUIET() CHECK(!start_batch(tm.cq, QUIET_MS))
