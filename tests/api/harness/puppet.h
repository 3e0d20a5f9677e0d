/*
 * A far side that does as it is told, for cases whose interest is all at the receiver. It sends from, and receives
 * into, its own tx buffer (`there.tx`), of which here.tx is the caller's mirror. Between orders it sleeps.
 */
#pragma once

#include "check.h"
#include "qp.h"

enum {
	PUPPET_DEPTH = 256,
};

struct puppet_qp {
	struct ibv_qp *far; /* means nothing on this side */
	uint32_t qp_num;
};

/* Runs the body on side A, and takes orders on side B until it ends. */
void puppet_play(void (*body)(void));

/* Makes an RC QP or an XRC initiator, in RTS towards the caller's QP `peer`. */
struct puppet_qp puppet_connect(enum ibv_qp_type type, uint32_t peer, struct tuning tuning);

/* Copy a range of here.tx to the puppet's buffer, and back. */
void puppet_put(size_t offset, size_t length);
void puppet_get(size_t offset, size_t length);

void puppet_post(struct puppet_qp qp, struct ibv_send_wr wr, size_t offset, uint32_t length);
void puppet_recv(struct puppet_qp qp, uint64_t id, size_t offset, uint32_t length);
enum ibv_qp_state puppet_state(struct puppet_qp qp);
bool puppet_poll(struct ibv_wc *wc, int ms);

struct ibv_wc puppet_expect_at(struct place at, uint64_t id, enum ibv_wc_status status);

#define PUPPET_EXPECT(id, status) puppet_expect_at(AT, id, status)
#define PUPPET_DONE(id) PUPPET_EXPECT(id, IBV_WC_SUCCESS)
#define PUPPET_QUIET() CHECK(!puppet_poll(&(struct ibv_wc){ 0 }, QUIET_MS))
