/* XRC SRQs on side A, and sends to them from an initiator here or at the puppet. */
#pragma once

#include "harness/harness.h"

enum {
	XRC_LENGTH = 100,
	XRC_RECEIVES = 4,
};

struct xrc_srq {
	struct ibv_srq *srq;
	struct ibv_cq *cq;
	uint32_t number;
};

/* An SRQ with a CQ of its own and XRC_RECEIVES receives: wr_id n is SLOT bytes at n * SLOT of `mr`. */
struct xrc_srq xrc_srq(struct ibv_xrcd *xrcd, struct ibv_mr *mr, int first_id);

struct ibv_xrcd *private_xrcd(void);

/* May return NULL. */
struct ibv_qp *open_target(struct ibv_xrcd *xrcd, uint32_t qp_num);

/* A new initiator at the puppet, joined to `target`. */
struct puppet_qp xrc_join(struct ibv_qp *target);

/* Runs a request on a range of the puppet's buffer. */
enum ibv_wc_status xrc_run(struct puppet_qp initiator, uint32_t srq, struct ibv_send_wr wr, size_t offset,
			   uint32_t length);

/* Send XRC_LENGTH bytes meant for the receive with this wr_id: from the puppet, and from a QP of the caller's. */
enum ibv_wc_status xrc_send(struct puppet_qp initiator, uint32_t srq, int id);
enum ibv_wc_status xrc_send_from(struct ibv_qp *initiator, uint32_t srq, int id);

struct ibv_wc xrc_received(struct xrc_srq srq, int id);
