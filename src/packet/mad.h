/* The management datagrams of the InfiniBand communication manager (IBA volume 1, chapter 12), and their codec. */
#pragma once

#include "base/compiler.h"

#define SV_MAD_BYTES 256
#define SV_MAD_MAX_PRIVATE 224
#define SV_MAD_INFO_BYTES 72

/* Attribute IDs. */
enum sv_mad_kind {
	SV_MAD_REQ = 0x10,
	SV_MAD_MRA,
	SV_MAD_REJ,
	SV_MAD_REP,
	SV_MAD_RTU,
	SV_MAD_DREQ,
	SV_MAD_DREP,
	SV_MAD_SIDR_REQ,
	SV_MAD_SIDR_REP,
};

/* Which message an MRA or REJ answers. */
enum sv_mad_subject {
	SV_MAD_ABOUT_REQ,
	SV_MAD_ABOUT_REP,
	SV_MAD_ABOUT_OTHER,
};

enum sv_mad_transport {
	SV_MAD_TRANSPORT_RC,
	SV_MAD_TRANSPORT_UC,
	SV_MAD_TRANSPORT_RD,
	SV_MAD_TRANSPORT_EXTENDED,
};
#define SV_MAD_EXTENDED_XRC 1

enum sv_reject_reason {
	SV_REJECT_NO_RESOURCES = 3,
	SV_REJECT_TIMEOUT = 4,
	SV_REJECT_UNSUPPORTED = 5,
	SV_REJECT_INVALID_COMM_ID = 6,
	SV_REJECT_INVALID_SERVICE_ID = 8,
	SV_REJECT_INVALID_TRANSPORT = 9,
	SV_REJECT_STALE = 10,
	SV_REJECT_INVALID_GID = 12,
	SV_REJECT_INVALID_MTU = 26,
	SV_REJECT_CONSUMER = 28,
	SV_REJECT_VENDOR_OPTION = 35,
};

enum sv_sidr_status {
	SV_SIDR_SUCCESS,
	SV_SIDR_UNSUPPORTED,
	SV_SIDR_REJECTED,
};

/*
 * Any CM message, in host order. "Local" and "remote" are as its sender sees them. A field that the kind lacks is
 * ignored by the encoder and zeroed by the decoder. Timeouts are exponents: 4.096 us times two to that power.
 */
struct sv_mad {
	enum sv_mad_kind kind;
	uint64_t transaction;
	uint32_t local_id;  /* in a SIDR_REQ, the request ID */
	uint32_t remote_id; /* in a SIDR_REP, the request ID */
	uint64_t service_id;
	uint64_t guid;
	uint32_t ece_vendor, ece_options;

	uint32_t qp_num; /* in a DREQ, the receiver's */
	uint32_t eecn;   /* an XRC target's REP has its QP number here */
	uint32_t qkey;
	uint32_t psn; /* the first that the sender of this message expects to receive */
	uint8_t responder_resources, initiator_depth;
	uint8_t retry_count, rnr_retry_count;
	uint8_t transport, extended_transport;
	uint8_t flow_control, srq;
	uint8_t target_ack_delay, failover;

	uint8_t remote_response_timeout, local_response_timeout, max_retries;

	uint16_t pkey;
	uint16_t local_lid, remote_lid;
	uint8_t local_gid[16], remote_gid[16];
	uint32_t flow_label;
	uint8_t mtu, rate, traffic_class, hop_limit, sl, subnet_local, ack_timeout;

	uint8_t subject; /* enum sv_mad_subject */
	uint8_t service_timeout;
	uint16_t reason; /* enum sv_reject_reason, or in a SIDR_REP enum sv_sidr_status */
	uint8_t info_length;
	uint8_t info[SV_MAD_INFO_BYTES];

	uint8_t private_data[SV_MAD_MAX_PRIVATE];
};

void sv_mad_encode(const struct sv_mad *mad, uint8_t bytes[SV_MAD_BYTES]);

/* False for anything but a whole CM message of a kind listed above. */
bool sv_mad_decode(const uint8_t *bytes, size_t length, struct sv_mad *mad);

/* The size of the kind's private data field. */
size_t sv_mad_private_bytes(enum sv_mad_kind kind);

const char *sv_mad_name(enum sv_mad_kind kind);

static inline bool sv_mad_is_request(const struct sv_mad *mad)
{
	return mad->kind == SV_MAD_REQ || mad->kind == SV_MAD_SIDR_REQ;
}

/* The QP that a REQ or REP offers. */
static inline uint32_t sv_mad_qp(const struct sv_mad *mad)
{
	return mad->qp_num ? mad->qp_num : mad->eecn;
}
