/* What the engine's roles share. The requester sends requests, the completer takes their responses. */
#pragma once

#include "engine/admission.h"
#include "engine/engine.h"
#include "queue/recv.h"

/* How a turn at sending ended. */
enum sv_turn {
	SV_TURN_MORE,    /* one step was made */
	SV_TURN_WAIT,    /* a response or a timer will bring the next */
	SV_TURN_BLOCKED, /* the link is full */
	SV_TURN_YIELD,   /* a long step was made; let others run */
};

static inline uint8_t sv_transport_of(const struct sv_qp *qp)
{
	static const uint8_t transports[] = {
		[IBV_QPT_RC] = SV_RC,        [IBV_QPT_UC] = SV_UC,        [IBV_QPT_UD] = SV_UD,
		[IBV_QPT_XRC_SEND] = SV_XRC, [IBV_QPT_XRC_RECV] = SV_XRC, [IBV_QPT_RAW_PACKET] = SV_NOTE,
	};

	return transports[qp->ibv.qp_type];
}

/* Where the requests for an XRC SRQ go. */
static inline unsigned sv_srq_endpoint(uint32_t srq_num)
{
	return sv_endpoint(sv_slot_of(srq_num), 0);
}

/* How many PSNs lie from `from` up to `to`. */
static inline uint32_t sv_psn_span(uint32_t from, uint32_t to)
{
	return (to - from) & SV_PSN_MASK;
}

static inline sv_time sv_engine_now(struct sv_qp *qp)
{
	return qp->adapter->ops->now(qp->adapter);
}

/* Fills in what every response has. The other headers' fields are left for the caller. */
static sv_always_inline void sv_pkt_begin(struct sv_pkt *pkt, const struct sv_qp *qp, unsigned opcode, uint32_t psn)
{
	pkt->opcode = (uint8_t)opcode;
	pkt->flags = 0;
	pkt->mtu = (uint8_t)qp->attr.path_mtu;
	pkt->syndrome = SV_ACK_NO_CREDITS;
	pkt->life = qp->resp.life;
	pkt->dest_qp = qp->attr.dest_qp_num;
	pkt->psn = psn;
	pkt->src_qp = qp->ibv.qp_num;
	pkt->length = 0;
	pkt->data = NULL;
	pkt->path = NULL;
}

/* The same for a request, with the fields that its work request gives. */
static sv_always_inline void sv_request_begin(struct sv_pkt *pkt, const struct sv_qp *qp, const struct sv_wqe *wqe,
					      unsigned opcode)
{
	sv_pkt_begin(pkt, qp, opcode, qp->req.psn);
	pkt->life = qp->life;
	pkt->imm = wqe->imm;
	pkt->srq = wqe->srq;
	pkt->rkey = wqe->rkey;
	pkt->va = wqe->remote_addr;
	pkt->dma_length = wqe->length;
}

/* The same for a plain ACK of all that the responder has executed. */
static sv_always_inline void sv_ack_begin(struct sv_pkt *ack, const struct sv_qp *qp, uint8_t transport)
{
	sv_pkt_begin(ack, qp, transport | SV_ACK, sv_psn_add(qp->resp.psn, SV_PSN_MASK));
	ack->msn = qp->resp.msn;
}

/* For a packet of a SEND or a WRITE. `opcode` is an enum ibv_wr_opcode. */
static sv_always_inline uint8_t sv_operation_of(unsigned opcode, bool first, bool last)
{
	/* clang-format off */
	static const uint8_t operations[][2][2] = { /* by opcode, first, last */
		[IBV_WR_RDMA_WRITE]          = { { SV_WRITE_MIDDLE, SV_WRITE_LAST },     { SV_WRITE_FIRST, SV_WRITE_ONLY } },
		[IBV_WR_RDMA_WRITE_WITH_IMM] = { { SV_WRITE_MIDDLE, SV_WRITE_LAST_IMM }, { SV_WRITE_FIRST, SV_WRITE_ONLY_IMM } },
		[IBV_WR_SEND]                = { { SV_SEND_MIDDLE, SV_SEND_LAST },       { SV_SEND_FIRST, SV_SEND_ONLY } },
		[IBV_WR_SEND_WITH_IMM]       = { { SV_SEND_MIDDLE, SV_SEND_LAST_IMM },   { SV_SEND_FIRST, SV_SEND_ONLY_IMM } },
		[IBV_WR_SEND_WITH_INV]       = { { SV_SEND_MIDDLE, SV_SEND_LAST_INV },   { SV_SEND_FIRST, SV_SEND_ONLY_INV } },
	};
	/* clang-format on */

	return operations[opcode][first][last];
}

static sv_always_inline bool sv_wqe_solicits(const struct sv_wqe *wqe, unsigned opcode)
{
	return (wqe->flags & IBV_SEND_SOLICITED) && opcode != IBV_WR_RDMA_WRITE;
}

static sv_always_inline void sv_pkt_carry(struct sv_pkt *pkt, const struct iovec *pieces, unsigned count)
{
	pkt->pieces = pieces;
	pkt->piece_count = count;
	if (count == 1 && sv_is_address(pieces->iov_base))
		pkt->data = pieces->iov_base;
}

static sv_always_inline void sv_count_sent(const struct sv_qp *qp, uint32_t bytes)
{
	struct sv_counters *counters = qp->counters;

	sv_count(counters, SV_COUNT_TX_PACKETS, 1);
	sv_count(counters, SV_COUNT_TX_BYTES, bytes);
}

static sv_always_inline void sv_count_received(const struct sv_qp *qp, uint32_t bytes)
{
	struct sv_counters *counters = qp->counters;

	sv_count(counters, SV_COUNT_RX_PACKETS, 1);
	sv_count(counters, SV_COUNT_RX_BYTES, bytes);
}

static sv_always_inline enum sv_sent sv_engine_send(struct sv_qp *qp, const struct sv_route *route,
						    const struct sv_pkt *pkt)
{
	enum sv_sent sent = (enum sv_sent)qp->adapter->ops->send(qp, route, pkt);

	if (sv_likely(sent == SV_SENT))
		sv_count_sent(qp, pkt->length);
	return sent;
}

enum sv_turn sv_requester_step(struct sv_qp *qp);

void sv_completer_input(struct sv_qp *qp, const struct sv_pkt *pkt, uint32_t traits);

/*
 * How many PSNs a READ asks for next. The parts' bounds are fixed, because a responder replays only what lies within
 * one earlier request.
 */
static inline uint32_t sv_read_part(const struct sv_qp *qp, const struct sv_wqe *wqe, uint32_t done_psns)
{
	uint32_t part = qp->link_caps.read_psns;

	return (uint32_t)sv_min(wqe->psns - done_psns, part - (done_psns & (part - 1)));
}

/* pacing.c. Whether a reliable QP on a lossy route may send its next packet. If not, it is given a turn later. */
sv_noinline bool sv_pacing_admits(struct sv_qp *qp, const struct sv_wqe *wqe);

static inline void sv_pacing_charge(struct sv_qp *qp)
{
	sv_cc_charge(&qp->req.flow, sv_psn_span(qp->req.unacked, qp->req.psn) << qp->mtu_shift);
}

/* retry.c */
sv_noinline void sv_retry_open_window(struct sv_qp *qp);
/* On a lossy route, after each packet. A `timeable` one is new and will be answered; `was_idle`: all was acknowledged.
 */
sv_noinline void sv_retry_sent(struct sv_qp *qp, uint32_t psns, bool timeable, bool was_idle);
/* `psns` more are acknowledged. `whole` is false for one packet out of a longer response. */
void sv_retry_progress(struct sv_qp *qp, uint32_t psns, bool whole);
/* The responder, or a gap in its responses, shows that the oldest request in flight was lost. */
sv_noinline void sv_retry_after_gap(struct sv_qp *qp);
sv_noinline void sv_retry_after_rnr(struct sv_qp *qp, unsigned timer_code);
/* Fails the oldest request, with the far end's word if there is one. */
sv_cold void sv_retry_fail_remote(struct sv_qp *qp, enum sv_reason reason);

void sv_responder_input(struct sv_qp *qp, const struct sv_pkt *pkt, uint32_t traits);

/* response.c */
enum sv_turn sv_response_step(struct sv_qp *qp);
/* False if the queue is full. */
bool sv_response_queue(struct sv_qp *qp, const struct sv_response *response);
/* Makes a NAK due, with the text in `why`. */
void sv_response_nak(struct sv_qp *qp, uint8_t syndrome, uint32_t psn);
/* Says in `why` that the memory under a remote access is gone. */
sv_cold void sv_response_refuse_fault(struct sv_qp *qp, uint32_t rkey, uint64_t va, uint32_t length);

void sv_datagram_input(struct sv_qp *qp, const struct sv_pkt *pkt, uint32_t traits);

/* The part of a completion that a message's last packet gives. */
static sv_always_inline struct sv_arrival sv_arrival_of(const struct sv_pkt *pkt, uint32_t traits, uint32_t length)
{
	return (struct sv_arrival){
		.opcode = traits & SV_IS_WRITE ? IBV_WC_RECV_RDMA_WITH_IMM : IBV_WC_RECV,
		.length = length,
		.wc_flags = (traits & SV_HAS_IMM ? IBV_WC_WITH_IMM : 0) | (traits & SV_HAS_IETH ? IBV_WC_WITH_INV : 0),
		.imm = traits & (SV_HAS_IMM | SV_HAS_IETH) ? pkt->imm : 0,
		.solicited = pkt->flags & SV_PKT_SOLICITED,
	};
}

/* The same on a connected QP, with what the connection gives. */
static sv_always_inline struct sv_arrival sv_connected_arrival(const struct sv_qp *qp, const struct sv_pkt *pkt,
							       uint32_t traits, uint32_t length)
{
	struct sv_arrival arrival = sv_arrival_of(pkt, traits, length);

	arrival.src_qp = traits & SV_HAS_XRCETH ? pkt->srq : qp->attr.dest_qp_num;
	arrival.slid = qp->route.path.dlid;
	arrival.sl = qp->route.path.sl;
	return arrival;
}
