/* RoCEv2's transport headers: between a decoded packet and the payload of a UDP datagram. */
#pragma once

#include "packet/icrc.h"
#include "packet/pkt.h"

#define SV_ROCE_MAX_PAYLOAD 4096
/* All but the payload, at most: BTH, XRCETH, RETH, ImmDt and ICRC. An atomic's longer header comes with no payload. */
#define SV_ROCE_OVERHEAD (SV_BTH_SIZE + 4 + 16 + 4 + SV_ICRC_SIZE)
#define SV_ROCE_MAX_SIZE (SV_ROCE_OVERHEAD + SV_ROCE_MAX_PAYLOAD)
#define SV_ROCE_MAX_FRAME (SV_ENVELOPE_MAX + SV_ROCE_MAX_SIZE)

enum sv_roce_verdict {
	SV_ROCE_GOOD,
	SV_ROCE_MALFORMED,  /* its size or transport version is wrong */
	SV_ROCE_BAD_OPCODE, /* one that we do not know, such as a congestion notice */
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
