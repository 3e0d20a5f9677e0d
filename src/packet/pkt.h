/* The decoded packet that every link carries, and the table of opcodes. */
#pragma once

#include "base/copy.h"
#include "base/path.h"

/* An opcode is a transport plus an operation. */
enum sv_transport {
	SV_RC = 0x00,
	SV_UC = 0x20,
	SV_UD = 0x60,
	SV_XRC = 0xa0,
	SV_NOTE = 0xe0, /* between processes of one fabric; never on the wire */
	SV_TRANSPORT_MASK = 0xe0,
};

enum sv_operation {
	SV_SEND_FIRST,
	SV_SEND_MIDDLE,
	SV_SEND_LAST,
	SV_SEND_LAST_IMM,
	SV_SEND_ONLY,
	SV_SEND_ONLY_IMM,
	SV_WRITE_FIRST,
	SV_WRITE_MIDDLE,
	SV_WRITE_LAST,
	SV_WRITE_LAST_IMM,
	SV_WRITE_ONLY,
	SV_WRITE_ONLY_IMM,
	SV_READ_REQUEST,
	SV_READ_RESPONSE_FIRST,
	SV_READ_RESPONSE_MIDDLE,
	SV_READ_RESPONSE_LAST,
	SV_READ_RESPONSE_ONLY,
	SV_ACK,
	SV_ATOMIC_ACK,
	SV_COMPARE_SWAP,
	SV_FETCH_ADD,
	SV_SEND_LAST_INV = 0x16,
	SV_SEND_ONLY_INV,
	SV_FLUSH = 0x1c,
	SV_ATOMIC_WRITE,
	SV_OPERATION_MASK = 0x1f,
};

enum sv_note {
	SV_NOTE_DROPPED = SV_NOTE, /* the packet `psn` of QP `dest_qp` was dropped; the payload says why */
	SV_NOTE_TARGET_EVENT,      /* the XRC target `dest_qp` raised the asynchronous event `imm` */
	SV_NOTE_FRAME,             /* an Ethernet frame for raw QPs, behind the ids of the `imm` rules that took it */
};

/* What an opcode means. The headers follow the BTH in the order of their bits. */
enum sv_trait {
	SV_HAS_DETH = 1 << 0,
	SV_HAS_XRCETH = 1 << 1,
	SV_HAS_FETH = 1 << 2,
	SV_HAS_RETH = 1 << 3,
	SV_HAS_ATOMICETH = 1 << 4,
	SV_HAS_AETH = 1 << 5,
	SV_HAS_ATOMICACKETH = 1 << 6,
	SV_HAS_IMM = 1 << 7,
	SV_HAS_IETH = 1 << 8,
	SV_HAS_PAYLOAD = 1 << 9,
	SV_IS_REQUEST = 1 << 10,
	SV_IS_RESPONSE = 1 << 11,
	SV_IS_NOTE = 1 << 12,
	SV_STARTS = 1 << 13, /* a message's first packet */
	SV_ENDS = 1 << 14,
	SV_IS_SEND = 1 << 15,
	SV_IS_WRITE = 1 << 16,
	SV_IS_READ = 1 << 17,
};

/* By opcode; 0 for one that does not exist. */
extern const uint32_t sv_traits[256];

/* The AETH's syndrome: a kind, and five bits of credits, RNR timer or NAK code. */
enum sv_syndrome {
	SV_AETH_ACK = 0x00,
	SV_AETH_RNR = 0x20,
	SV_AETH_NAK = 0x60,
	SV_AETH_KIND = 0xe0,
	SV_AETH_VALUE = 0x1f,
	SV_ACK_NO_CREDITS = SV_AETH_ACK | 0x1f,
	SV_NAK_SEQUENCE = SV_AETH_NAK,
	SV_NAK_INVALID,
	SV_NAK_ACCESS,
	SV_NAK_OPERATION,
	SV_NAK_INVALID_RD,
};

enum sv_pkt_flag {
	SV_PKT_ACK_REQUEST = 1 << 0,
	SV_PKT_SOLICITED = 1 << 1,
	SV_PKT_FROM_WIRE = 1 << 2, /* it came over UDP, perhaps by way of another process */
	SV_PKT_BY_REF = 1 << 3,    /* the payload stays in the sender's memory: see `by_ref` */
	SV_PKT_OFFERED = 1 << 7,   /* the link has offered it before, and was told to keep it */
};

/* A payload that the receiver copies out of the sender's registered memory. Only on one host. */
struct sv_by_ref {
	uint64_t iova;
	uint32_t lkey;
	uint32_t version; /* of the sending QP's record: the reference lapses when that changes */
};

/* Fields of headers that the opcode lacks are undefined. All are in host order but `imm`. */
struct sv_pkt {
	uint8_t opcode;
	uint8_t flags;    /* enum sv_pkt_flag */
	uint8_t mtu;      /* the sender's enum ibv_mtu, if the packet may span several PSNs; 0 from the wire */
	uint8_t syndrome; /* AETH */
	/* On one host: which life of the requester a request comes from, or a response or note is for. */
	uint8_t life;
	uint32_t dest_qp, psn;
	uint32_t src_qp; /* DETH. Senders set it on every packet, and shared memory carries it. */
	uint32_t length; /* of the payload, without padding */
	union {
		uint32_t imm;        /* ImmDt, in network order as verbs has it */
		uint32_t invalidate; /* IETH */
		uint32_t msn;        /* AETH */
		uint32_t flush;      /* FETH: the selectivity level << 4, and the placement type */
	};
	union {
		uint32_t qkey; /* DETH */
		uint32_t srq;  /* XRCETH */
	};
	uint32_t rkey; /* RETH and AtomicETH */
	uint64_t va;
	uint32_t dma_length; /* RETH */
	uint32_t piece_count;
	uint64_t value; /* AtomicETH: swap or add; AtomicAckETH: the original */
	uint64_t compare;

	/*
	 * The payload. A received packet has `data`, or else SV_PKT_BY_REF. One being sent has `pieces` if `data` is
	 * NULL, and either may be application memory: copy it with sv_pkt_gather(). Between processes a NAK's payload
	 * is the responder's reason, as text; the wire leaves that out.
	 */
	const uint8_t *data;
	const struct iovec *pieces;
	struct sv_by_ref by_ref;
	/* For a received SV_PKT_BY_REF: copies from `offset` on into the pieces; false if the packet must be sent
	 * again.
	 */
	bool (*fetch)(const struct sv_pkt *pkt, uint32_t offset, const struct iovec *to, unsigned count);
	void *link;

	/* Of a received datagram, and of anything from the wire; otherwise NULL. Senders pass a route instead. */
	const struct sv_path *path;
};

/* What a link did with a packet. */
enum sv_sent {
	SV_SENT,
	SV_SEND_FULL,      /* not taken; try again later */
	SV_SEND_FAULT,     /* not taken: the payload's memory is gone */
	SV_SEND_LOST,      /* taken, and known to be lost */
	SV_SEND_MUST_COPY, /* not taken: the receiver cannot fetch an SV_PKT_BY_REF payload */
};

#define SV_PSN_MASK 0xffffffU

static inline uint32_t sv_psn_add(uint32_t psn, uint32_t n)
{
	return (psn + n) & SV_PSN_MASK;
}

/* How far `a` is ahead of `b`, from -2^23 to 2^23 - 1. */
static inline int32_t sv_psn_diff(uint32_t a, uint32_t b)
{
	return (int32_t)((a - b) << 8) >> 8;
}

/* The process that a packet is for. An XRC target belongs to none, so its requests go to the owner of their SRQ. */
static inline unsigned sv_pkt_slot(const struct sv_pkt *pkt)
{
	return sv_slot_of(sv_traits[pkt->opcode] & SV_HAS_XRCETH ? pkt->srq : pkt->dest_qp);
}

/* The shard there. The first serves XRC targets and multicast. */
static inline unsigned sv_pkt_shard(const struct sv_pkt *pkt)
{
	return (sv_traits[pkt->opcode] & SV_HAS_XRCETH) || pkt->dest_qp == SV_MULTICAST_QP ? 0
											   : sv_shard_of(pkt->dest_qp);
}

static inline bool sv_pkt_is_plain_ack(const struct sv_pkt *pkt)
{
	return (pkt->opcode == (SV_RC | SV_ACK) || pkt->opcode == (SV_XRC | SV_ACK)) &&
	       (pkt->syndrome & SV_AETH_KIND) == SV_AETH_ACK;
}

/* Copies out the payload of a packet that is being sent. False if its memory is gone. */
static inline bool sv_pkt_gather(const struct sv_pkt *pkt, void *to)
{
	if (!pkt->length)
		return true;
	return pkt->data ? sv_copy(to, pkt->data, pkt->length) : sv_copy_gather(to, pkt->pieces, pkt->piece_count);
}

/* Copies a received payload, from `offset` on, into pieces that it fills exactly. */
static inline bool sv_pkt_scatter(const struct sv_pkt *pkt, uint32_t offset, const struct iovec *to, unsigned count)
{
	if (sv_unlikely(pkt->flags & SV_PKT_BY_REF))
		return pkt->fetch(pkt, offset, to, count);
	if (sv_likely(count == 1 && sv_is_address(to->iov_base)))
		return sv_copy(to->iov_base, pkt->data + offset, to->iov_len);
	return sv_copy_scatter(to, count, pkt->data + offset);
}
