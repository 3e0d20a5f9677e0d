/* The receiving of one message: choosing its buffer from an RQ, an SRQ or a tag list, filling it, and completing it. */
#pragma once

#include "queue/qp.h"

/* The start of a SEND, as far as tag matching needs it. */
struct sv_message_front {
	struct sv_rendezvous_headers headers;
	uint32_t length; /* of the first packet */
	bool whole;      /* that packet is the only one */
};

/* What a completion says besides the buffer's own facts. */
struct sv_arrival {
	enum ibv_wc_opcode opcode;
	uint32_t length;
	uint32_t wc_flags, imm, src_qp;
	uint16_t slid;
	uint8_t sl;
	bool solicited;
};

/* Where the untagged buffers wait: in `srq`, or in the QP's own queue if that is NULL. */
static sv_always_inline const struct sv_rq *sv_recv_queue(const struct sv_qp *qp, const struct sv_srq *srq)
{
	return srq ? &srq->rq : &qp->rq;
}

/* Takes an untagged buffer from `srq`, or from the QP's own queue if that is NULL. False if there is none. */
bool sv_recv_begin(struct sv_qp *qp, struct sv_srq *srq);
/* The same for a SEND to a tag-matching SRQ, which may match an entry instead. */
bool sv_recv_begin_tagged(struct sv_qp *qp, const struct sv_message_front *front);
/* For a SEND of one packet that has been stored, before it completes. See struct sv_scatter_to_cqe. */
void sv_recv_show_whole(struct sv_qp *qp, const uint8_t *data, uint32_t length);
/* The packet must be sent again, and its buffer stays in hand. Later matches may not be reported before its own. */
void sv_recv_await_repeat(struct sv_qp *qp);

/*
 * Where the next `length` bytes of the message go, which start at `offset`. The pieces take them from byte *skip on,
 * and may be fewer. Returns an errno, with SV_LOCAL_LENGTH or SV_LOCAL_KEY in `why`.
 */
int sv_recv_place(struct sv_qp *qp, uint32_t offset, uint32_t length, uint32_t *skip, struct sv_pieces *pieces);

void sv_recv_complete(struct sv_qp *qp, const struct sv_arrival *arrival);
/* The same for a raw packet. Its two extra fields lie where a tagged message has its tag and its context. */
void sv_recv_complete_frame(struct sv_qp *qp, const struct sv_arrival *arrival, uint16_t cvlan, uint32_t flow_tag);

/*
 * All of the above at once, for a SEND that is whole in `data` and fits its buffer's first SGE. On false the caller
 * goes step by step. A tagged buffer may be in hand by then.
 */
bool sv_recv_whole(struct sv_qp *qp, struct sv_srq *srq, const uint8_t *data, const struct sv_arrival *arrival);
/* Where the message that comes `ahead` after the next would go, if it fits an untagged buffer's first SGE; or NULL. */
void *sv_recv_preview(struct sv_qp *qp, uint32_t ahead, uint32_t length);
/* Completes the next untagged buffer, which the caller knows to exist, and stores nothing in it. */
void sv_recv_notice(struct sv_qp *qp, struct sv_srq *srq, const struct sv_arrival *arrival);

/* Ends the message in progress, if there is one, with a failure. */
void sv_recv_abort(struct sv_qp *qp, enum ibv_wc_status status);
/* Ends it because the QP is being reset or destroyed: only a buffer from an SRQ completes. */
void sv_recv_abandon(struct sv_qp *qp);

/* Ends a matched rendezvous, and frees its entry. */
void sv_recv_complete_rendezvous(struct sv_qp *qp, struct sv_tag *tag, enum ibv_wc_status status);

/* Says in `why` which receive queue is empty. */
sv_cold void sv_recv_refuse_empty(struct sv_qp *qp, const struct sv_srq *srq);
