/*
 * The transport: requester, responder and completer, for every link. It does no I/O and reads no clock of its own: the
 * adapter's host (core/adapter.h) takes its packets and tells it the time, and runs each shard's timers and ready list.
 */
#pragma once

#include "packet/pkt.h"
#include "queue/qp.h"

/* Sends what the QP can: responses first, then requests. Call it after posting, modifying and sv_engine_input(). */
void sv_engine_transmit(struct sv_qp *qp);

/* Takes one packet for this QP. Every field is untrusted, but the payload must be `length` bytes long. */
void sv_engine_input(struct sv_qp *qp, const struct sv_pkt *pkt);

/*
 * Whether a packet should wait in its link: it would find no receive only because the program has yet to poll the
 * completions that it would repost after. Without `may_wait` it has waited for long enough.
 */
bool sv_engine_delays(struct sv_qp *qp, const struct sv_pkt *pkt, bool may_wait);

/* The peer sent a CNP, or a router marked one of its READ responses. */
void sv_engine_congested(struct sv_qp *qp);

/* On a lossless route: something in flight is lost, for this reason. Starts the retry timer. */
sv_cold void sv_engine_loss(struct sv_qp *qp, const char *why, size_t length);

/* Gives a turn to some of the QPs that wait for one, in rotation. Returns whether any of them sent something. */
bool sv_engine_run_ready(struct sv_shard *shard);
