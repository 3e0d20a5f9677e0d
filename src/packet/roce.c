/* The BTH and the extended headers. The opcode table says which a packet has. */
#include "packet/roce.h"

#include "packet/wire_order.h"

#define LOW_24 0xffffffU

/* The BTH's first word, below the opcode, and its third. */
#define BTH_SOLICITED (1U << 23)
#define BTH_MIGRATED (1U << 22) /* MigReq: a QP with no alternate path is in that state */
#define BTH_PAD_SHIFT 20
#define BTH_VERSION (0xfU << 16)
#define BTH_DEFAULT_PKEY 0xffffU
#define BTH_PARTITION 0x7fffU /* the P_Key without its membership bit */
#define BTH_BECN (1U << 30)   /* in the second word */
#define BTH_ACK_REQUEST (1U << 31)

#define FETH_FIELDS 0x3fU
#define NOTICE_RESERVED 16

static size_t headers_size(unsigned opcode)
{
	uint32_t traits = sv_traits[opcode];

	if (sv_unlikely(!traits))
		return SV_BTH_SIZE + NOTICE_RESERVED;
	return SV_BTH_SIZE + (traits & SV_HAS_DETH ? 8 : 0) + (traits & SV_HAS_XRCETH ? 4 : 0) +
	       (traits & SV_HAS_FETH ? 4 : 0) + (traits & SV_HAS_RETH ? 16 : 0) + (traits & SV_HAS_ATOMICETH ? 28 : 0) +
	       (traits & SV_HAS_AETH ? 4 : 0) + (traits & SV_HAS_ATOMICACKETH ? 8 : 0) +
	       (traits & (SV_HAS_IMM | SV_HAS_IETH) ? 4 : 0);
}

static uint32_t payload_size(const struct sv_pkt *pkt)
{
	return sv_traits[pkt->opcode] & SV_HAS_PAYLOAD ? pkt->length : 0;
}

size_t sv_roce_size(const struct sv_pkt *pkt)
{
	return headers_size(pkt->opcode) + sv_round_up(payload_size(pkt), 4) + SV_ICRC_SIZE;
}

static uint8_t *put_headers(const struct sv_pkt *pkt, uint32_t pad, uint8_t *at)
{
	uint32_t traits = sv_traits[pkt->opcode];

	sv_put32(&at, (uint32_t)pkt->opcode << 24 | (pkt->flags & SV_PKT_SOLICITED ? BTH_SOLICITED : 0) |
			      (traits ? BTH_MIGRATED : 0) | pad << BTH_PAD_SHIFT | BTH_DEFAULT_PKEY);
	sv_put32(&at, (pkt->opcode == SV_CNP ? BTH_BECN : 0) | (pkt->dest_qp & LOW_24));
	sv_put32(&at, (pkt->flags & SV_PKT_ACK_REQUEST ? BTH_ACK_REQUEST : 0) | (pkt->psn & LOW_24));
	if (sv_unlikely(!traits))
		sv_put_bytes(&at, (const uint8_t[NOTICE_RESERVED]){ 0 }, NOTICE_RESERVED);
	if (traits & SV_HAS_DETH) {
		sv_put32(&at, pkt->qkey);
		sv_put32(&at, pkt->src_qp & LOW_24);
	}
	if (traits & SV_HAS_XRCETH)
		sv_put32(&at, pkt->srq & LOW_24);
	if (traits & SV_HAS_FETH)
		sv_put32(&at, pkt->flush & FETH_FIELDS);
	if (traits & (SV_HAS_RETH | SV_HAS_ATOMICETH)) {
		sv_put64(&at, pkt->va);
		sv_put32(&at, pkt->rkey);
	}
	if (traits & SV_HAS_RETH)
		sv_put32(&at, pkt->dma_length);
	if (traits & SV_HAS_ATOMICETH) {
		sv_put64(&at, pkt->value);
		sv_put64(&at, pkt->compare);
	}
	if (traits & SV_HAS_AETH)
		sv_put32(&at, (uint32_t)pkt->syndrome << 24 | (pkt->msn & LOW_24));
	if (traits & SV_HAS_ATOMICACKETH)
		sv_put64(&at, pkt->value);
	if (traits & SV_HAS_IMM)
		sv_put_bytes(&at, &pkt->imm, sizeof(pkt->imm));
	if (traits & SV_HAS_IETH)
		sv_put32(&at, pkt->invalidate);
	return at;
}

bool sv_roce_encode(const struct sv_pkt *pkt, const struct sv_envelope *envelope, uint8_t *out)
{
	uint32_t length = payload_size(pkt), pad = -length % 4;
	uint8_t *payload = put_headers(pkt, pad, out);

	if (length && !sv_pkt_gather(pkt, payload))
		return false;
	/* Four zeros always fit, since the ICRC follows the padding. */
	memset(payload + length, 0, 4);
	sv_icrc_seal(envelope, out, (size_t)(payload - out) + length + pad + SV_ICRC_SIZE);
	return true;
}

size_t sv_roce_encode_frame(const struct sv_pkt *pkt, const struct sv_envelope *envelope, uint8_t *out)
{
	size_t size = sv_roce_size(pkt), outer = sv_envelope_write(envelope, size, out);

	return sv_roce_encode(pkt, envelope, out + outer) ? outer + size : 0;
}

static void take_extended_headers(const uint8_t *at, uint32_t traits, struct sv_pkt *pkt)
{
	if (traits & SV_HAS_DETH) {
		pkt->qkey = sv_take32(&at);
		pkt->src_qp = sv_take32(&at) & LOW_24;
	}
	if (traits & SV_HAS_XRCETH)
		pkt->srq = sv_take32(&at) & LOW_24;
	if (traits & SV_HAS_FETH)
		pkt->flush = sv_take32(&at) & FETH_FIELDS;
	if (traits & (SV_HAS_RETH | SV_HAS_ATOMICETH)) {
		pkt->va = sv_take64(&at);
		pkt->rkey = sv_take32(&at);
	}
	if (traits & SV_HAS_RETH)
		pkt->dma_length = sv_take32(&at);
	if (traits & SV_HAS_ATOMICETH) {
		pkt->value = sv_take64(&at);
		pkt->compare = sv_take64(&at);
	}
	if (traits & SV_HAS_AETH) {
		uint32_t aeth = sv_take32(&at);

		pkt->syndrome = (uint8_t)(aeth >> 24);
		pkt->msn = aeth & LOW_24;
	}
	if (traits & SV_HAS_ATOMICACKETH)
		pkt->value = sv_take64(&at);
	if (traits & SV_HAS_IMM)
		sv_take_bytes(&at, &pkt->imm, sizeof(pkt->imm));
	if (traits & SV_HAS_IETH)
		pkt->invalidate = sv_take32(&at);
}

enum sv_roce_verdict sv_roce_decode(const uint8_t *packet, size_t size, struct sv_pkt *out)
{
	const uint8_t *at = packet;

	if (size < SV_BTH_SIZE + SV_ICRC_SIZE || size % 4)
		return SV_ROCE_MALFORMED;

	uint32_t first = sv_take32(&at), dest_qp = sv_take32(&at), third = sv_take32(&at);
	uint32_t traits = sv_traits[first >> 24];
	size_t headers = headers_size(first >> 24), overhead = headers + (first >> BTH_PAD_SHIFT & 3) + SV_ICRC_SIZE;

	if (first & BTH_VERSION)
		return SV_ROCE_MALFORMED;
	if (traits ? traits & SV_IS_NOTE : !sv_roce_is_notice(first >> 24))
		return SV_ROCE_BAD_OPCODE;
	if (size < overhead || size - headers - SV_ICRC_SIZE > (traits & SV_HAS_PAYLOAD ? SV_ROCE_MAX_PAYLOAD : 0))
		return SV_ROCE_MALFORMED;
	if ((first & BTH_PARTITION) != BTH_PARTITION)
		return SV_ROCE_BAD_PKEY;

	/* Older kernels' rxe sets AckReq on UC and UD too, and must get no receipt. It never sets MigReq. */
	if (!(first & BTH_MIGRATED) && !sv_roce_is_reliable(first >> 24))
		third &= ~BTH_ACK_REQUEST;
	*out = (struct sv_pkt){
		.opcode = (uint8_t)(first >> 24),
		.flags = SV_PKT_FROM_WIRE | (first & BTH_SOLICITED ? SV_PKT_SOLICITED : 0) |
			 (third & BTH_ACK_REQUEST ? SV_PKT_ACK_REQUEST : 0),
		.dest_qp = dest_qp & LOW_24,
		.psn = third & LOW_24,
		.length = (uint32_t)(size - overhead),
		.data = packet + headers,
	};
	take_extended_headers(at, traits, out);
	return SV_ROCE_GOOD;
}
