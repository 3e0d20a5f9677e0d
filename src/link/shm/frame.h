/* How a packet is laid out in a ring. Both processes are on one host, so the byte order is its own. */
#pragma once

#include "link/shm/ring.h"
#include "packet/pkt.h"

/* The rest of the ring is unused; the next frame is at its start. No packet has these opcodes. */
#define SV_FRAME_SKIP 0xff
/* Nothing but the ACK field. */
#define SV_FRAME_ACK 0xfe

enum sv_frame_flag {
	SV_FRAME_PKT_FLAGS = 0x0f, /* enum sv_pkt_flag */
	SV_FRAME_HAS_PATH = 0x10,
	SV_FRAME_MTU_SHIFT = 5,
};

/* Above the length: the packet's `life`, and that the writer is in a stream, so that nobody waits for this one frame.
 */
#define SV_FRAME_LIFE_SHIFT 23
#define SV_FRAME_STREAMING (1U << 31)

/* Then, as the opcode and flags say: target, remote, operands, a struct sv_by_ref, a struct sv_path, the payload. */
struct sv_frame {
	uint32_t stamp;
	uint32_t life_length;
	uint32_t opcode_dest_qp, flags_psn, device_src_qp; /* a byte above 24 bits */
	uint32_t imm;                                      /* with an AETH, the syndrome above the MSN */
	uint64_t ack;                                      /* for any QP, to be taken first; or 0 */
};

struct sv_frame_target {
	uint32_t qkey_or_srq;
	uint16_t slid;
	uint8_t sl, unused;
};

struct sv_frame_remote {
	uint64_t va;
	uint32_t rkey, dma_length;
};

struct sv_frame_operands {
	uint64_t value, compare;
};

#define SV_FRAME_TARGET (SV_HAS_DETH | SV_HAS_XRCETH)
#define SV_FRAME_REMOTE (SV_HAS_RETH | SV_HAS_ATOMICETH)
#define SV_FRAME_OPERANDS (SV_HAS_ATOMICETH | SV_HAS_ATOMICACKETH)

struct sv_frame_size {
	uint32_t header; /* where the payload starts */
	uint32_t cells;
};

/* `length` is the packet's. A long payload is aligned, which makes it faster to copy. */
static sv_always_inline struct sv_frame_size sv_frame_size(uint32_t traits, unsigned flags, uint32_t length)
{
	uint32_t stored = flags & SV_PKT_BY_REF ? 0 : length;
	uint32_t header = sizeof(struct sv_frame) + (traits & SV_FRAME_REMOTE ? sizeof(struct sv_frame_remote) : 0);

	if (sv_unlikely((traits & (SV_FRAME_TARGET | SV_FRAME_OPERANDS)) ||
			(flags & (SV_PKT_BY_REF | SV_FRAME_HAS_PATH))))
		header += (traits & SV_FRAME_TARGET ? sizeof(struct sv_frame_target) : 0) +
			  (traits & SV_FRAME_OPERANDS ? sizeof(struct sv_frame_operands) : 0) +
			  (flags & SV_PKT_BY_REF ? sizeof(struct sv_by_ref) : 0) +
			  (flags & SV_FRAME_HAS_PATH ? sizeof(struct sv_path) : 0);
	if (stored >= 256)
		header = (uint32_t)sv_round_up(header, SV_CACHE_LINE);
	return (struct sv_frame_size){ header, (header + stored + SV_CACHE_LINE - 1) / SV_CACHE_LINE };
}

static inline uint32_t sv_frame_length(const struct sv_frame *frame)
{
	return frame->life_length & ((1U << SV_FRAME_LIFE_SHIFT) - 1);
}

static inline uint8_t sv_frame_opcode(const struct sv_frame *frame)
{
	return (uint8_t)(frame->opcode_dest_qp >> 24);
}

static inline unsigned sv_frame_flags(const struct sv_frame *frame)
{
	return (frame->flags_psn >> 24) & (SV_FRAME_PKT_FLAGS | SV_FRAME_HAS_PATH);
}

static inline uint8_t sv_frame_device(const struct sv_frame *frame)
{
	return (uint8_t)(frame->device_src_qp >> 24);
}

/* The ACK field. The serial number tells two equal ACKs apart. */
static inline uint64_t sv_frame_ack(const struct sv_pkt *pkt, uint16_t serial)
{
	return UINT64_C(1) << 63 | (uint64_t)(serial & 0x3f) << 57 | (uint64_t)pkt->life << 49 |
	       (uint64_t)(pkt->opcode >> 7) << 48 | (uint64_t)pkt->dest_qp << 24 | pkt->psn;
}

static inline uint32_t sv_frame_ack_qp(uint64_t ack)
{
	return (ack >> 24) & 0xffffff;
}

static sv_always_inline void sv_frame_read_ack(uint64_t ack, struct sv_pkt *pkt)
{
	pkt->opcode = ack >> 48 & 1 ? SV_XRC | SV_ACK : SV_RC | SV_ACK;
	pkt->flags = pkt->mtu = 0;
	pkt->life = (uint8_t)(ack >> 49);
	pkt->syndrome = SV_ACK_NO_CREDITS;
	pkt->dest_qp = sv_frame_ack_qp(ack);
	pkt->psn = ack & SV_PSN_MASK;
	pkt->src_qp = pkt->length = pkt->msn = 0;
	pkt->data = NULL;
	pkt->path = NULL;
}
