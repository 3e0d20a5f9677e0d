/* RoCEv2's transport headers: between a decoded packet and the payload of a UDP datagram. */
#pragma once

#include "packet/icrc.h"
#include "packet/pkt.h"

#define SV_ROCE_MAX_PAYLOAD 4096
/* All but the payload, at most: BTH, XRCETH, RETH, ImmDt and ICRC. An atomic's longer header comes with no payload. */
#define SV_ROCE_OVERHEAD (SV_BTH_SIZE + 4 + 16 + 4 + SV_ICRC_SIZE)
#define SV_ROCE_MAX_SIZE (SV_ROCE_OVERHEAD + SV_ROCE_MAX_PAYLOAD)
#define SV_ROCE_MAX_FRAME (SV_ENVELOPE_MAX + SV_ROCE_MAX_SIZE)

/* The ECN field, in the traffic class. */
#define SV_ECN_MASK 3
#define SV_ECN_CAPABLE 2
#define SV_ECN_CONGESTED 3

/* Notices belong to the wire, and have no traits. Each is a BTH and 16 reserved bytes, for the QP that sent the data.
 */
enum sv_roce_notice {
	SV_CNP = 0x81,     /* a router marked a packet */
	SV_RECEIPT = 0xc0, /* a manufacturer's own opcode: the UC or UD packet `psn` has left the socket's buffer */
};

static inline bool sv_roce_is_notice(unsigned opcode)
{
	return opcode == SV_CNP || opcode == SV_RECEIPT;
}

static inline bool sv_roce_is_reliable(unsigned opcode)
{
	return (opcode & SV_TRANSPORT_MASK) == SV_RC || (opcode & SV_TRANSPORT_MASK) == SV_XRC;
}

/* For a packet from the wire. */
static inline bool sv_roce_is_marked(const struct sv_pkt *pkt)
{
	return (pkt->path->traffic_class & SV_ECN_MASK) == SV_ECN_CONGESTED;
}

static inline bool sv_roce_wants_receipt(const struct sv_pkt *pkt)
{
	return (pkt->flags & SV_PKT_ACK_REQUEST) && !sv_roce_is_reliable(pkt->opcode);
}

enum sv_roce_verdict {
	SV_ROCE_GOOD,
	SV_ROCE_MALFORMED,  /* its size or transport version is wrong */
	SV_ROCE_BAD_OPCODE, /* one that we do not know */
	SV_ROCE_BAD_PKEY,   /* it belongs to another partition */
};

/* From the BTH to the ICRC, inclusive. */
size_t sv_roce_size(const struct sv_pkt *pkt);

/*
 * Writes sv_roce_size() bytes, the ICRC included. The payload is at most SV_ROCE_MAX_PAYLOAD, and is left out if the
 * opcode has none. False if the payload's memory is gone.
 */
bool sv_roce_encode(const struct sv_pkt *pkt, const struct sv_envelope *envelope, uint8_t *out);

/* The same behind IP and UDP headers, in up to SV_ROCE_MAX_FRAME bytes. Returns the length, or 0. */
size_t sv_roce_encode_frame(const struct sv_pkt *pkt, const struct sv_envelope *envelope, uint8_t *out);

/* Takes any bytes at all. `out->data` points into them. The ICRC and `out->path` are left to the caller. */
enum sv_roce_verdict sv_roce_decode(const uint8_t *packet, size_t size, struct sv_pkt *out);
